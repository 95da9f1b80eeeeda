from types import SimpleNamespace

import pytest

from hopline.changefeed.models import HOT_SET
from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import DAY, HOUR, MINUTE
from hopline.hot import jobs as hot_jobs
from hopline.hot.jobs import RateCounter
from hopline.hot.models import HotLink, HotRules
from hopline.hot.store import HotStore
from tests.support.console import text_of

pytestmark = pytest.mark.anyio

RULES = HotRules(threshold=1000, limit=10, offers_to_cdn=True)


def clicks_at(time, *link_ids):
    return [SimpleNamespace(times=[time], link_ids=list(link_ids))]


async def test_a_link_is_hot_within_seconds_and_cools_when_traffic_falls(traffic, hot, shorten):
    a, b, c = await shorten(*"abc")
    traffic(6, (a, 1200), (b, 600), (c, 2400))
    assert list(await hot()) == ["c", "a"]
    traffic(8, (a, 1200), (b, 600), (c, 2400))
    assert await hot() == {"c": 2400, "a": 1200}
    traffic(25, (a, 600))
    assert list(await hot()) == ["a"]
    traffic(25)
    assert await hot() == {}


@pytest.mark.parametrize("settings", [{"archive_after": "1d"}])
async def test_an_archived_link_cannot_be_pinned(api, admin, clock):
    ended = {"url": "https://example.com/", "code": "a", "expires_at": "2020-01-01T00:00:00Z"}
    await api.post("/links", json=ended)
    clock.now += 2 * DAY
    admin.worker.archiving.archive_links()
    refusal = await api.put("/hot/a")
    assert (refusal.status_code, refusal.json()["code"]) == (409, "link_archived")


@pytest.mark.parametrize("settings", [{"hot_limit": 2, "hot_rate": 60}])
async def test_the_cap_keeps_pins_and_then_the_busiest(api, traffic, hot, shorten):
    _, b, c, _ = await shorten(*"abcd")
    assert (await api.put("/hot/a")).json()["pinned"]
    traffic(6, (b, 120), (c, 240))
    assert await hot("pinned") == {"c": False, "a": True}
    assert [(await api.put(f"/hot/{code}")).status_code for code in "abdx"] == [200, 200, 409, 404]
    assert (await api.put("/hot/d")).json()["code"] == "too_many_pins"
    assert await hot("pinned") == {"a": True, "b": True}


async def test_a_pin_lasts_until_it_is_taken_out_or_its_link_is_gone(
    api, admin, traffic, hot, shorten, clock
):
    await shorten(*"abc")
    for code in "abc":
        await api.put(f"/hot/{code}")
    assert (await api.delete("/hot/b")).status_code == 204
    await api.delete("/links/c")
    await shorten("c")
    clock.now += HOUR
    traffic(1)
    assert await hot() == {"a": 0}
    assert [link.code for link in admin.worker.backends.hot.links()] == ["a"]
    entries = (await api.get("/audit")).json()["items"]
    pins = [
        (x["subject"], x["changes"]["pinned"]["to"]) for x in entries if "pinned" in x["changes"]
    ]
    assert pins == [("b", False), ("c", True), ("b", True), ("a", True)]


async def test_a_member_sees_only_their_own_hot_links(api, staff, shorten):
    member = await staff.join("member")
    await shorten("theirs")
    await member.shorten("mine")
    for code in ("theirs", "mine"):
        await api.put(f"/hot/{code}")
    assert [item["code"] for item in (await member("GET", "/hot")).json()["items"]] == ["mine"]


async def test_the_shares_of_several_workers_add_up(admin, hot, shorten, clock):
    [link] = await shorten("a")
    for _ in range(3):
        counter = RateCounter(admin.worker.backends.hot, RULES, clock)
        counter.count(clicks_at(clock.now, *[int(link["id"])] * 30))
    admin.worker.ranking.rank_hot_links()
    assert await hot() == {"a": 1080}


def test_counting_keeps_the_busiest_in_bounded_memory(sqlite, clock, monkeypatch):
    monkeypatch.setattr(hot_jobs, "MIN_LINKS_IN_A_SECOND", 50)
    store = HotStore(sqlite)
    counter = RateCounter(store, RULES, clock)
    for step in range(200):
        clock.now += 0.25
        counter.count(clicks_at(clock.now, *[1] * 10, *range(2 + 90 * step, 92 + 90 * step)))
        assert sum(map(len, counter._seconds.values())) <= 100 * (hot_jobs.WINDOW + 1)
    assert store.reports_since(0) == [{1: pytest.approx(2400, rel=0.1)}]


def test_clicks_that_come_late_still_show_a_rush(sqlite, clock):
    store = HotStore(sqlite)
    RateCounter(store, RULES, clock).count(clicks_at(clock.now - MINUTE, *[1] * 100))
    assert store.reports_since(0) == [{1: 1200}]


def test_the_store_tells_edges_only_what_matters_and_forgets_dead_workers(database):
    store, link = HotStore(database), HotLink(1, 0, "活动", rate=5)
    for links in ([link], [HotLink(1, 0, "活动", rate=9)], [], [link]):
        with store.transaction() as transaction:
            transaction.replace(links, 1.0)
    changes = ChangeFeed(database).starting_at(1, 10)
    assert (store.links(), [change.key for change in changes]) == ([link], [(HOT_SET, "")] * 3)
    for worker, rates, time in [("dead", {1: 1}, 5), ("live", {1: 2}, 5), ("live", {2: 3}, 9)]:
        store.report(worker, rates, time)
    assert (store.reports_since(6), store.reports_since(0)) == ([{2: 3}], [{2: 3}])
    assert store.links() == [link]


@pytest.mark.parametrize(("rate", "hours"), [(0, 1), (1999, 1), (5000, 5), (10**6, 24)])
def test_the_time_in_a_cdn_grows_with_the_rate(rate, hours):
    assert RULES.offered_to_cdn(HotLink(1, 0, "a", rate), 0).cdn_until == hours * HOUR


async def test_the_console_pins_and_unpins(console, shorten, hot):
    await shorten("a")
    assert "No link is hot" in text_of(await console.get("/hot"))
    assert "No link has this code" in text_of(await console.submit("/hot", code="b"))
    assert "sho.rt/a Pinned 0" in text_of(
        await console.follow(await console.submit("/hot", code=" a "))
    )
    assert "Pinned No → Yes" in text_of(await console.get("/audit"))
    await console.follow(await console.submit("/hot/unpin", code="a"))
    assert await hot() == {}
