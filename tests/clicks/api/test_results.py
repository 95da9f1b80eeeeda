"""Reports on tags, rules, campaigns and conversions, the comparison, and the feed's route."""

from zoneinfo import ZoneInfo

import pytest

from hopline.auth.models import OPERATOR
from hopline.clicks.mirror import follower
from hopline.clicks.service.selection import StatsRequest
from hopline.storage.schema import links
from tests.support.clicks import import_clicks, shares
from tests.support.visitors import BROWSER

pytestmark = pytest.mark.anyio

APP, A, B = (f"https://example.com/{name}" for name in ("app", "a", "b"))


@pytest.fixture
def stats(api):
    async def stats(path="/stats", **query):
        return (await api.get(path, params=query)).raise_for_status().json()

    return stats


@pytest.fixture
def order(api, edge):
    """Visits a link and reports an order for each amount. Returns the target."""

    async def order(*amounts, path="/a", **headers):
        location = (await edge.visit(path, user_agent=BROWSER, **headers)).location
        target, _, click_id = location.partition("hl_click=")
        for amount in amounts:
            body = {"click_id": click_id, "name": "order", "external_id": click_id + amount}
            money = {"amount": amount, "currency": "EUR"}
            (await api.post("/conversions", json=body | money)).raise_for_status()
        return target[:-1]

    return order


async def test_a_report_has_a_conversion_at_once_and_its_details_with_its_click(
    admin, edge, stats, order
):
    split = [{"url": A, "weight": 1}, {"url": B, "weight": 1}]
    await edge.create(track_conversions=True, split=split)
    target = await order("19.90", "0.10", accept_language="de")
    revenue = [{"currency": "EUR", "amount": "20.00"}]
    early = await stats()
    assert (early["conversions"], early["revenue"], early["conversion_rate"]) == (2, revenue, None)
    await order(accept_language="fr")
    await edge.hand_over(admin)
    expected = {"conversions": 2, "converted_clicks": 1, "conversion_rate": 0.5, "revenue": revenue}
    for path in ("/stats", "/links/a/stats"):
        report = await stats(path)
        for part in (report, *report["top_links"], *report["conversion_series"]):
            assert part.items() >= expected.items()
    by_arm = {arm["name"]: arm["conversions"] for arm in report["arms"]}
    assert by_arm == {A: 0, B: 0} | {target: 2}
    assert [(await stats(language=each))["conversions"] for each in ("de", "fr")] == [2, 0]


async def test_conversions_keep_to_the_scope_and_leave_with_an_erasure(
    api, edge, staff, stats, order
):
    await edge.create(track_conversions=True)
    await order("1")
    stranger = await staff.join("member")
    assert (await stranger("GET", "/stats")).json()["conversions"] == 0
    assert (await stats())["conversions"] == 1
    (await api.delete("/links/a?erase=true")).raise_for_status()
    assert (await stats())["conversions"] == 0


async def test_a_report_waits_rather_than_leave_conversions_out(api, edge, order, monkeypatch):
    monkeypatch.setattr(follower, "ROWS_IN_A_STEP", 2)
    monkeypatch.setattr(follower, "MAX_STEPS_FOR_A_REPORT", 2)
    await edge.create(track_conversions=True)
    await order(*"12345")
    assert (await api.get("/stats")).status_code == 503
    assert (await api.get("/stats")).json()["revenue"][0]["amount"] == "15"


async def test_a_click_counts_for_each_tag_that_its_link_has_now(api, edge, stats):
    await edge.create("a", tags=["Print", "春节"])
    await edge.create("b", tags=["print"])
    await edge.create("c")
    await import_clicks(api, *({"code": code} for code in "abbc"))
    assert shares((await stats())["tags"]) == {"Print": 3, "春节": 1}
    await edge.edit("/links/a", tags=["sale"])
    assert shares((await stats())["tags"]) == {"print": 2, "sale": 1}
    assert shares((await stats("/links/b/stats"))["tags"]) == {"print": 2}


async def test_rules_with_one_target_share_a_row_and_a_filter(admin, api, edge, stats):
    rules = [{"when": {"language": [each]}, "url": APP} for each in ("de", "fr", "it")]
    await edge.create(rules=rules, url=f"{A}?utm_source=007")
    for language in ("de", "fr", "fr", "it", "en"):
        await edge.visit(user_agent=BROWSER, accept_language=language)
    await edge.hand_over(admin)
    assert "'007" in (await api.get("/clicks?format=csv&language=en")).text
    await edge.edit("/links/a", rules=rules[:2])
    assert shares((await stats("/links/a/stats"))["rules"]) == {APP: 3, "": 1}
    listed = (await stats("/links/a/clicks", rule=APP))["items"]
    assert sorted((each["rule"], each["language"], each["trigger"]) for each in listed) == [
        (APP, language, "link") for language in ("de", "fr", "fr")
    ]
    assert (await api.get("/links/a/stats", params={"rule": B})).status_code == 422
    report = await admin.services.stats.report(OPERATOR, StatsRequest("a"), ZoneInfo("UTC"), None)
    assert list(report.rules.values()) == [1, 2, 1]


async def test_a_campaign_selects_its_links(admin, api, edge, stats):
    for code in "abc":
        await edge.create(code)
    with admin.worker.backends.database.writing() as connection:
        connection.execute(links.update().where(links.c.code != "c").values(campaign_id=7))
    await import_clicks(api, *({"code": code} for code in "aac"))
    assert [(await stats(campaign=each))["clicks"] for each in (7, 8)] == [2, 0]
    assert len((await stats("/clicks", campaign=7))["items"]) == 2
    reach = await admin.services.stats.reach(OPERATOR, StatsRequest(campaign="7"), ZoneInfo("UTC"))
    assert (reach.clicked, reach.converted, reach.clicked_series) == (1, 0, [1])


async def test_a_comparison_has_the_equally_long_range_before(api, edge, stats):
    await edge.create()
    await import_clicks(api, *(f"2026-03-0{day}T00:00:00+08:00" for day in (1, 2, 3, 3, 4, 6)))
    days = {
        "from": "2026-03-04T00:00:00+08:00",
        "to": "2026-03-06T00:00:00+08:00",
        "tz": "Asia/Shanghai",
    }
    assert "previous" not in await stats(**days)
    report = await stats(**days, compare="previous")
    previous = report["previous"]
    assert (report["clicks"], previous["clicks"]) == (1, 3)
    assert previous["series"] == [
        {"start": "2026-03-02T00:00:00+08:00", "clicks": 1},
        {"start": "2026-03-03T00:00:00+08:00", "clicks": 2},
    ]


async def test_the_feed_keeps_to_the_scope_and_its_last_cursor_continues(api, edge, staff):
    ann = await staff.join("member")
    await ann.shorten("hers")
    await edge.create("a")

    async def page(cursor=""):
        return (await ann("GET", f"/clicks?order=arrival&limit=1&cursor={cursor}")).json()

    await import_clicks(api, *({"code": code} for code in ("a", "hers", "a", "hers", "a")))
    first = await page()
    second = await page(first["next_cursor"])
    assert (first["has_more"], second["has_more"]) == (True, False)
    await import_clicks(api, {"code": "hers", "time": "2020-01-01T00:00:00Z"})
    clicks = first["items"] + second["items"] + (await page(second["next_cursor"]))["items"]
    assert [click["code"] for click in clicks] == ["hers"] * 3
    assert len({click["id"] for click in clicks}) == 3
    assert (await api.get("/clicks?order=arrival&format=csv")).status_code == 422
