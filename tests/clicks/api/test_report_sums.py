"""A report accounts for every click: those cut off a breakdown, and those imported as totals."""

import re

import pytest

from tests.support.clicks import import_clicks
from tests.support.console import text_of

pytestmark = pytest.mark.anyio

E = "https://example.com"


@pytest.fixture
async def referred(api, edge):
    await edge.create("a")
    await import_clicks(
        api, *({"referer": f"https://site{number}.example"} for number in range(300))
    )


@pytest.fixture
async def imported(api, staff):
    """Import links with totals only, and return the member who owns one of them."""
    member = await staff.join("member")
    rows = [
        "code,url,clicks,tags,domain,owner",
        f"a,{E},1,spring,,",
        f"b,{E},20,spring,go.example,",
        f"c,{E},300,,,{member.user['email']}",
    ]
    summary = await api.post("/imports?add_domains=true", content="\n".join(rows))
    assert summary.json()["added"] == 3
    return member


async def test_the_clicks_cut_off_a_breakdown_are_its_others(api, edge, referred):
    assert (await api.get("/stats")).json()["others"] == {"referrers": 200}
    assert (await api.get("/links/a/stats?top=300")).json()["others"] == {}
    await edge.create("b")
    await import_clicks(api, {"code": "b", "user_agent": "Mozilla/5.0 (X11; Linux) Firefox/130.0"})
    cut = dict.fromkeys(("browsers", "systems", "devices", "top_links"), 1) | {"referrers": 300}
    assert (await api.get("/stats?top=1")).json()["others"] == cut


async def test_the_clicks_of_deleted_links_are_among_the_other_links(api, referred):
    await api.delete("/links/a")
    assert (await api.get("/stats")).json()["others"]["top_links"] == 300


async def test_the_dashboards_rows_sum_to_the_total(console, referred):
    page = await console.get("/analytics?range=all")
    referrers = re.search(r'id="by-referrer".*?</section>', page.text, re.DOTALL)[0]
    rows = re.findall(r'title="([^"]*)".*?"amount">(\d+)', referrers, re.DOTALL)
    assert (rows[-1], sum(int(clicks) for _, clicks in rows)) == (("Others", "200"), 300)
    assert text_of(page).count("Others") == 1


async def test_a_report_has_the_imported_totals_of_its_links(api, imported):
    expected = {
        "/stats": 321,
        "/stats?tag=spring": 21,
        "/stats?domain=go.example": 20,
        "/stats?domain=sho.rt": 301,
        "/stats?tag=other": 0,
        "/links/a/stats": 1,
    }
    assert {path: (await api.get(path)).json()["imported_clicks"] for path in expected} == expected
    assert (await imported("GET", "/stats")).json()["imported_clicks"] == 300


async def test_the_dashboard_names_imported_totals_instead_of_no_clicks(console, imported):
    for query, total in (("", 321), ("tag=spring", 21), ("code=c", 300)):
        text = text_of(await console.get(f"/analytics?{query}"))
        assert f"with {total} clicks that have no dates" in text
        assert "No clicks" not in text
