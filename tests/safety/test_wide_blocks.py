"""Blocks that reach beyond one link: what they ask first, and which reports they settle."""

import pytest

from tests.support.console import text_of

pytestmark = pytest.mark.anyio


@pytest.fixture
def report(api, edge):
    """Creates a link with this code, and reports it."""

    async def create(code, url, **fields):
        await api.post("/links", json={"code": code, "url": url, **fields})
        await edge.visit("/report", "POST", f"link=sho.rt/{code}&reason=spam&details=Ana".encode())

    return create


async def waiting(api):
    return {
        each["short_url"].rpartition("/")[2] for each in (await api.get("/reports")).json()["items"]
    }


@pytest.mark.parametrize("value", ["com", "*.CN", "co.uk", "com.cn.", "中国"])
async def test_blocking_a_whole_ending_asks_first(api, console, value):
    form = {"kind": "domain", "value": value, "remark": ""}
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    for path in ("/blocks/1", "/blocks"):
        assert "Block every site under" in text_of(await console.submit(path, **form))
    assert [each["value"] for each in (await api.get("/blocks")).json()["items"]] == ["bad.example"]
    assert (await console.submit("/blocks", confirmed="", **form)).status_code == 303


@pytest.mark.parametrize("way", ["report", "api", "console"])
async def test_blocking_a_domain_closes_the_reports_that_it_settles(api, console, report, way):
    await report("first", "https://bad.example/1")
    await report("second", "https://www.bad.example/2")
    await report("other", "https://notbad.example/")
    await report("edited", "https://bad.example/3")
    rule = {"when": {"os": ["ios"]}, "url": "https://worse.example/"}
    await report("mixed", "https://bad.example/4", rules=[rule])
    await api.patch("/links/edited", json={"url": "https://new.example/"})
    if way == "report":
        await api.post("/reports/1/block", json={"kind": "domain"})
    elif way == "api":
        await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    else:
        await console.submit("/blocks", kind="domain", value="bad.example")
    assert await waiting(api) == {"other", "edited", "mixed"}


async def test_a_block_closes_no_report_for_one_who_may_not(api, staff, report):
    await report("first", "https://bad.example/1")
    blocker = await staff.join_with("blocks:write")
    assert await blocker.status("POST", "/blocks", kind="domain", value="bad.example") == 201
    assert await waiting(api) == {"first"}


async def test_the_report_of_an_erased_link_can_only_be_dismissed(api, console, report):
    await report("first", "https://private.example/ana")
    await api.delete("/links/first?erase=true")
    text = text_of(await console.get("/reports"))
    assert "has been erased" in text
    assert "Block URL" not in text
    assert (await api.post("/reports/1/block")).json()["code"] == "link_erased"
    assert (await api.post("/reports/1/dismiss")).json()["status"] == "dismissed"
    assert "private.example" not in (await api.get("/audit")).text


async def test_the_entry_for_a_report_belongs_to_its_links_team(api, team_with, report):
    team = await team_with("HR")
    await report("first", "https://example.com/", team=team)
    await api.post("/reports/1/dismiss")
    [entry] = (await api.get("/audit?kind=report")).json()["items"]
    assert entry["team_id"] == team


async def test_the_entry_for_a_report_moves_with_its_link(api, team_with, report):
    team = await team_with("HR")
    for number, code in enumerate(["moved", "left"], start=1):
        await report(code, "https://example.com/")
        await api.post(f"/reports/{number}/dismiss")
    await api.patch("/links/moved", json={"team": team})
    entries = (await api.get("/audit?kind=report")).json()["items"]
    assert {each["subject_id"]: each["team_id"] for each in entries} == {"1": team, "2": None}


@pytest.mark.parametrize("query", ["", "?erase=true"])
async def test_the_entry_for_a_deleted_links_report_keeps_the_team(api, team_with, report, query):
    team = await team_with("HR")
    await report("first", "https://example.com/", team=team)
    await api.delete(f"/links/first{query}")
    await api.post("/reports/1/dismiss")
    [entry] = (await api.get("/audit?kind=report")).json()["items"]
    assert entry["team_id"] == team
