"""The races between an edge's cache and the database, each forced by pausing a real read."""

import asyncio

import pytest

from hopline.auth.models import OPERATOR
from hopline.cache import loaders
from hopline.cache.bloom import models as code_filter
from hopline.cache.memory import REFRESH_AFTER
from hopline.cache.models import Miss
from hopline.changefeed import follower
from hopline.changefeed.store import ChangeFeed
from hopline.domains.models import Domain
from tests.support.caches import NEW, OLD, Edge
from tests.support.links import create, draft, put_domain
from tests.support.waiting import PATIENCE, soon

pytestmark = pytest.mark.anyio


@pytest.fixture
def database(sqlite):
    return sqlite


@pytest.fixture
async def unstarted(database, clock, monkeypatch):
    monkeypatch.setattr("hopline.core.concurrency.DEADLINE", PATIENCE)
    edge = Edge(database, clock)
    yield edge
    await edge.stop()


@pytest.fixture
async def edge(unstarted, links):
    await create(links, OLD, code="a")
    await unstarted.start()
    await unstarted.filter_built()
    unstarted.loads.calls.clear()
    return unstarted


async def test_misses_of_one_turn_share_a_query_and_later_hits_need_none(edge, links):
    await create(links, NEW, code="b")
    await edge.feed_read()
    assert await asyncio.gather(*map(edge.look_up, "abab")) == [OLD, NEW, OLD, NEW]
    assert await edge.look_up("a") == OLD
    assert [sorted(keys) for (keys,) in edge.loads.calls] == [[(0, "a"), (0, "b")]]


async def test_a_request_joins_a_load_that_is_under_way(edge):
    edge.loads.hold()
    first = edge.look_up("a")
    await soon(lambda: edge.loads.is_holding)
    second = edge.look_up("a")
    edge.loads.release()
    assert (await first, await second, len(edge.loads.calls)) == (OLD, OLD, 1)


async def test_an_edit_is_live_after_one_read_of_the_feed(edge, links):
    assert follower.POLL_INTERVAL <= 0.25
    await edge.look_up("a")
    await links.edit("a", {"url": NEW})
    await edge.feed_read()
    assert await edge.look_up("a") == NEW
    await links.delete("a")
    await edge.feed_read()
    assert await edge.look_up("a") is Miss.DELETED


async def test_a_slow_load_cannot_bring_back_an_old_row(edge, links):
    edge.loads.hold()
    early = edge.look_up("a")
    await soon(lambda: edge.loads.is_holding)
    await links.edit("a", {"url": NEW})
    await edge.feed_read()
    late = edge.look_up("a")
    edge.loads.release()
    assert (await early, await late, await edge.look_up("a")) == (OLD, NEW, NEW)


async def test_an_absence_is_not_believed_of_a_load_that_began_before_the_request(edge, links):
    await links.delete("a")
    await edge.feed_read()
    edge.feed_reads.hold()
    edge.loads.hold()
    early = edge.look_up("a")
    await soon(lambda: edge.loads.is_holding and edge.feed_reads.is_holding)
    await create(links, NEW, code="a")
    late = edge.look_up("a")
    edge.loads.release()
    assert (await early, await late) == (Miss.DELETED, NEW)


async def test_the_filter_is_not_believed_of_a_feed_read_that_began_before_the_request(edge, links):
    edge.feed_reads.hold()
    await soon(lambda: edge.feed_reads.is_holding)
    await create(links, NEW, code="b")
    found = edge.look_up("b")
    edge.feed_reads.release()
    assert await found == NEW


async def test_a_link_behind_a_long_backlog_of_changes_is_found(edge, links, monkeypatch):
    monkeypatch.setattr(follower, "PAGE", 3)
    edge.feed_reads.hold()
    await soon(lambda: edge.feed_reads.is_holding)
    await links.create_many(OPERATOR, [draft(NEW, f"b{n}") for n in range(20)])
    found = edge.look_up("b19")
    edge.feed_reads.release()
    assert await found == NEW


async def test_unknown_codes_share_a_feed_read_and_stay_off_the_links(edge):
    edge.feed_reads.hold()
    await soon(lambda: edge.feed_reads.is_holding)
    reads = len(edge.feed_reads.calls)
    scan = asyncio.gather(*(edge.look_up(f"x{n}") for n in range(1000)))
    edge.feed_reads.release()
    assert set(await scan) == {Miss.ABSENT}
    assert len(edge.feed_reads.calls) - reads <= 2
    assert edge.loads.calls == []


async def test_on_sqlite_an_unknown_code_reads_the_feed_only_after_a_commit(
    sqlite, clock, monkeypatch
):
    monkeypatch.setattr(follower, "POLL_INTERVAL", PATIENCE)
    released = asyncio.Queue()

    async def ignore(changes):
        pass

    def release(waiters, is_current):
        if waiters:
            released.put_nowait(is_current)

    feed = follower.FeedFollower(ChangeFeed(sqlite), None, ignore, ignore, release)

    async def reads_for_a_waiter():
        before = feed.reads
        feed.after_next_read(None)
        assert await released.get()
        return feed.reads - before

    following = asyncio.create_task(feed.run())
    assert [await reads_for_a_waiter() for _ in range(3)] == [1, 0, 0]
    put_domain(sqlite, Domain(1, "other.example"))
    assert [await reads_for_a_waiter() for _ in range(3)] == [1, 0, 0]
    following.cancel()


async def test_links_are_found_while_the_filter_is_being_built_and_after(unstarted, links):
    edge = unstarted
    await create(links, OLD, code="m")
    edge.walks.hold()
    await edge.start()
    await soon(lambda: edge.walks.is_holding)
    assert await edge.look_up("m") == OLD
    await create(links, NEW, code="a")  # sorts before where the walk has got to
    await edge.feed_read()
    edge.walks.release()
    await edge.filter_built()
    assert await edge.look_up("a") == NEW


async def test_a_filter_that_fills_up_is_built_larger(unstarted, links, monkeypatch):
    monkeypatch.setattr(code_filter, "PIECE_CAPACITY", 10)
    edge = unstarted
    await edge.start()
    await edge.filter_built()
    codes = [f"b{n}" for n in range(1000)]
    await links.create_many(OPERATOR, [draft(NEW, code) for code in codes])
    await edge.feed_read()
    await edge.filter_built()
    assert set(await asyncio.gather(*map(edge.look_up, codes))) == {NEW}


async def test_an_edge_behind_the_pruned_end_of_the_feed_reloads(edge, links, database, clock):
    await edge.look_up("a")
    edge.feed_reads.hold()
    await soon(lambda: edge.feed_reads.is_holding)
    await links.edit("a", {"url": NEW})
    await create(links, NEW, code="b")
    await create(links, NEW, code="c")
    ChangeFeed(database).prune(before=clock.now + 1, limit=100)
    edge.feed_reads.release()
    assert await edge.look_up("b") == NEW
    assert await edge.look_up("a") == NEW


async def test_an_old_entry_is_served_while_it_is_refreshed(edge, database, clock):
    await edge.look_up("a")
    with database.writing() as connection:
        connection.exec_driver_sql("UPDATE links SET url = ?", (NEW,))
    assert await edge.look_up("a") == OLD
    clock.now += REFRESH_AFTER + 1
    assert edge.look_up("a").result() == OLD
    await soon(lambda: edge.look_up("a").result() == NEW)
    assert len(edge.loads.calls) == 2


async def test_an_outage_is_never_an_absence_and_memory_still_serves(edge, links, clock):
    await create(links, NEW, code="b")
    await edge.look_up("a")
    edge.loads.is_down = edge.feed_reads.is_down = True
    clock.now += 10**6
    found = [await edge.look_up(code) for code in ("a", "b", "unknown", "a")]
    assert found == [OLD, Miss.UNAVAILABLE, Miss.UNAVAILABLE, OLD]
    assert edge.cache.is_ready
    edge.loads.is_down = edge.feed_reads.is_down = False
    assert [await edge.look_up(code) for code in ("b", "unknown")] == [NEW, Miss.ABSENT]


async def test_a_frozen_database_is_an_outage_and_gets_no_more_queries(edge, monkeypatch):
    monkeypatch.setattr("hopline.core.concurrency.DEADLINE", 0.05)
    edge.loads.hold()
    assert [await edge.look_up("a") for _ in range(3)] == [Miss.UNAVAILABLE] * 3
    await soon(lambda: edge.loads.is_holding)
    assert len(edge.loads.calls) == 1


@pytest.mark.parametrize(("waiting_in", "code"), [(loaders, "a"), (follower, "unknown")])
async def test_waiting_requests_are_capped(edge, monkeypatch, waiting_in, code):
    monkeypatch.setattr(waiting_in, "MAX_WAITERS", 5)
    found = await asyncio.gather(*(edge.look_up(code) for _ in range(8)))
    assert [each is Miss.UNAVAILABLE for each in found] == [False] * 5 + [True] * 3


async def test_a_change_to_a_domain_is_not_lost_when_reading_it_fails(edge, database):
    edge.domain_reads.is_down = True
    put_domain(database, Domain(1, "go.example"))
    await edge.feed_read()
    assert edge.domains.resolve(b"go.example") == (0, False)
    edge.domain_reads.is_down = False
    await soon(lambda: edge.domains.resolve(b"go.example") == (1, False))
