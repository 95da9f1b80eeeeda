"""The dashboard's ways back, its comparison, its further breakdowns and its conversions."""

import html
import re
from datetime import datetime

import pytest

from tests.support.clicks import import_clicks
from tests.support.console import Console, text_of
from tests.support.shares import clicks_on
from tests.support.visitors import BROWSER

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def in_march(clock):
    clock.now = datetime.fromisoformat("2026-03-02T03:04Z").timestamp()


def address(page, pattern):
    return html.unescape(re.search(pattern, page.text, re.DOTALL)[1])


def row_address(page, name):
    rows = re.findall(r'<li><a href="([^"]*)">.*?title="([^"]*)"', page.text, re.DOTALL)
    return next(html.unescape(url) for url, title in rows if title == name)


def period_addresses(page):
    found = re.findall(r'<tr data-x[^>]*><td>(?:<a href="([^"]*)")?', page.text)
    return [sorted(re.findall(r"\d{4}-\d\d-\d\d", each)) for each in found]


async def test_the_way_back_from_a_link_keeps_the_filters_on_links(api, console, edge):
    await edge.create("a", tags=["print"])
    await edge.create("b")
    await import_clicks(api, {"code": "a"}, {"code": "b"})
    start = "/analytics?tag=print&tz=UTC&domain=sho.rt"
    of_link = await console.get(row_address(await console.get(start), "/a"))
    assert "Links with the tag print" in text_of(of_link)
    assert address(of_link, r'class="back" href="([^"]*)"') == start


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "from=2026-01-20&to=2026-03-01&interval=month",
            [["2026-01-20", "2026-01-31"], ["2026-02-01", "2026-02-28"], ["2026-03-01"] * 2],
        ),
        ("range=7d&interval=month", [["2026-02-24", "2026-02-28"], ["2026-03-01", "2026-03-02"]]),
        ("range=24h&interval=day", [[], ["2026-03-02"] * 2]),
    ],
)
async def test_a_period_opens_only_days_of_the_chosen_range(api, console, edge, query, expected):
    await edge.create("a")
    await import_clicks(api, "2026-03-01T12:00:00Z")
    assert period_addresses(await console.get(f"/analytics?{query}")) == expected


async def test_the_filter_offers_only_the_viewers_own_tags(console_of, staff, edge):
    member = await staff.join("member")
    await member.shorten(tags=['"print"'])
    await edge.create(tags=["secret"])
    page = await (await console_of(member)).get("/analytics")
    assert re.findall(r'<option value="([^"]*)"></option>', page.text) == ["&#34;print&#34;"]


async def test_bots_are_not_counted_as_none_under_a_filter_that_they_lack(api, console, edge):
    await edge.create("a")
    await import_clicks(api, {"user_agent": "Googlebot/2.1"}, {"user_agent": BROWSER})
    assert "Bots 1 " in text_of(await console.get("/analytics"))
    assert "Unknown under this filter" in text_of(await console.get("/analytics?device=mobile"))


async def test_a_download_without_a_sign_in_leads_back_to_the_dashboard(admin):
    refused = await Console(admin).get("/analytics/clicks.csv?tag=print")
    assert refused.headers["location"] == "/sign-in?next=%2Fanalytics%3Ftag%3Dprint"


async def test_a_comparison_is_in_the_totals_and_in_the_chart(api, console, edge):
    await edge.create("a")
    await import_clicks(api, *["2026-02-26T12:00:00Z"] * 2, *["2026-03-01T12:00:00Z"] * 3)
    query = "/analytics?from=2026-02-28&to=2026-03-01&interval=day"
    plain = await console.get(query)
    assert "before" not in text_of(plain)
    text = text_of(await console.get(address(plain, r'class="button compare" href="([^"]*)"')))
    assert "Clicks 3 By people +50% before: 2" in text
    assert "Sat, Feb 28, 2026 0 2 (Thu, Feb 26, 2026) Sun, Mar 1, 2026 3 0 (Fri, Feb 27" in text
    assert clicks_on(await console.get("/analytics?range=all&compare=previous")) == 5
    assert clicks_on(await console.get("/analytics?compare=next")) == 422


async def test_each_further_breakdown_is_named_and_filters(admin, console, edge):
    rule = {"when": {"language": ["de"]}, "url": "https://example.com/de"}
    await edge.create("a", "https://example.com/?utm_source=sms", tags=["print"], rules=[rule])
    await edge.create("b")
    await edge.visit("/a?hl_qr=1", accept_language="zh-TW")
    await edge.visit("/a", accept_language="de")
    await edge.visit("/b")
    await edge.hand_over(admin)
    page = await console.get("/analytics")
    expected = {"print": 2, "sms": 1, "Chinese (Taiwan)": 1, "German": 1, "Scanned as a QR code": 1}
    assert {
        name: clicks_on(await console.get(row_address(page, name))) for name in expected
    } == expected
    assert (
        clicks_on(
            await console.get(row_address(await console.get("/analytics?code=a"), rule["url"]))
        )
        == 1
    )
    assert "德语" in text_of(await console.get("/analytics?lang=zh-CN"))
    plain = text_of(await console.get("/analytics?code=b"))
    assert not re.search("UTM|QR|Cities|Rules|onversion|Revenue", plain)


async def test_conversions_have_rates_and_each_currency_its_own_revenue(admin, api, console, edge):
    split = [
        {"url": "https://example.com/only", "weight": 1},
        {"url": "https://example.com/no", "weight": 1},
    ]
    await edge.create("a", track_conversions=True, split=split)
    await edge.create("b")
    targets = [(await edge.visit(path)).location for path in ("/a", "/a", "/b", "/b")]
    for currency, amount in [("EUR", "0.105"), ("CNY", "1200")]:
        order = {"name": "order", "external_id": currency, "currency": currency, "amount": amount}
        click_id = targets[0].partition("hl_click=")[2]
        (await api.post("/conversions", json={"click_id": click_id, **order})).raise_for_status()
    await edge.hand_over(admin)
    admin.worker.run_inline()
    text = text_of(await console.get("/analytics"))
    assert "Conversions 2 From these clicks Conversion rate 25%" in text
    assert "Revenue CN¥1,200.00 Chinese Yuan Revenue €0.105 Euro" in text
    assert "/a 2 50% 2 conversions · rate 50% · CN¥1,200.00 · €0.105 /b 2 50% Referrers" in text
    of_link = text_of(await console.get("/analytics?code=a"))
    assert ("2 conversions · rate" in of_link, "0 conversions" in of_link) == (True, True)


async def test_the_refresh_leaves_out_the_frame_and_a_waiting_message(console):
    console.cookies["hopline_flash"] = "Saved"
    part = await console.get("/analytics", headers={"Hopline-Refresh": "true"})
    assert ('id="report"' in part.text, "<form" in part.text) == (True, False)
    assert "set-cookie" not in part.headers
