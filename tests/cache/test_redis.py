"""Redis between real edges' caches, the worker's job and a real database."""

import asyncio
import sqlite3
from contextlib import ExitStack, closing

import pytest
from redis import Connection

from hopline.cache import jobs as cache_jobs
from hopline.cache import models as cache_models
from hopline.cache.backfill import by_shard, fill
from hopline.cache.jobs import RedisCacheSync
from hopline.cache.models import HOT_DUPLICATES, SHARDS, Miss, shard_of
from hopline.cache.redis import JITTER, LIFETIME, RedisCache
from hopline.cache.store import RedirectSource
from hopline.changefeed.store import ChangeFeed
from hopline.core.errors import UnavailableError
from hopline.hot.store import HotStore
from hopline.links.store.links import LinkStore
from tests.support import redis
from tests.support.caches import NEW, OLD, Tap, make_hot
from tests.support.links import create, create_all, draft
from tests.support.queues import patiently
from tests.support.waiting import PATIENCE, soon

pytestmark = pytest.mark.anyio

A = (0, "a")
on_every_kind = pytest.mark.parametrize(
    "server", ["single", "valkey", "sentinel", "cluster"], indirect=True
)


@pytest.fixture
def database(sqlite):
    return sqlite


@pytest.fixture
def connect(server, clock, monkeypatch):
    monkeypatch.setattr("hopline.cache.redis.TIMEOUT", PATIENCE)
    with ExitStack() as stack:
        yield lambda installation="ours": stack.enter_context(
            closing(RedisCache(redis.parsed(server.url), installation, clock))
        )


@pytest.fixture
def cache(connect):
    return connect()


@pytest.fixture
def keep(cache, database):
    """Runs a new worker's job until it has nothing left to do, or for some steps."""

    def run(warm_links=1000, steps=100):
        job = RedisCacheSync(
            cache,
            RedirectSource(database),
            ChangeFeed(database),
            HotStore(database),
            warm_links,
        )
        return any(job.keep_shared_cache() for _ in range(steps))

    return run


@pytest.fixture
def fresh_edge(connect, start_edge):
    return lambda: start_edge(shared=connect())


@pytest.fixture(autouse=True)
async def link(links, keep):
    link = await create(links, OLD, code="a")
    assert keep()
    return link


def held(cache, *codes):
    found = cache.read([(0, code) for code in codes])
    return {code: row.url for (_, code), (row, _) in found.items()}


def rows_in(server):
    return server.ask("KEYS", "*}0:*")


@on_every_kind
async def test_the_worker_adds_corrects_and_removes_links(links, keep, cache, fresh_edge):
    await create_all(links, [draft(OLD, code) for code in ("b", "c", "活动")])
    keep()
    await links.edit("b", {"url": NEW})
    await links.delete("c")
    keep()
    assert held(cache, "a", "b", "c", "活动") == {"a": OLD, "b": NEW, "活动": OLD}
    edge = await fresh_edge()
    assert [await edge.find(code) for code in "abc"] == [
        (OLD, "redis"),
        (NEW, "redis"),
        (Miss.DELETED,),
    ]


@on_every_kind
async def test_a_miss_fills_the_cache_for_other_edges(server, keep, cache, fresh_edge):
    server.flush()
    keep(warm_links=0)
    assert await (await fresh_edge()).find("a") == (OLD, "primary")
    await soon(lambda: held(cache, "a"))
    assert await (await fresh_edge()).find("a") == (OLD, "redis")


async def test_every_option_of_a_link_comes_through(links, keep, cache, database, clock):
    rules, split = (
        [{"when": {"os": ["ios"]}, "url": NEW}],
        [{"url": u, "weight": 1} for u in (OLD, NEW)],
    )
    options = {"title": "题🎉", "starts_at": clock.now + 0.5, "expires_at": clock.now + 9}
    options |= {"max_clicks": 3, "status_code": 308, "forward_query": True, "enabled": False}
    link = await create(links, **options, rules=rules, split=split)
    keep()
    assert (
        cache.read([link.key])[link.key][0] == RedirectSource(database).load([link.key])[link.key]
    )


async def test_a_row_lasts_about_a_day_and_never_past_its_link(server, links, keep, cache, clock):
    await create_all(links, [draft(OLD, f"b{number}") for number in range(20)])
    keep()
    lifetimes = [server.ask("TTL", name) for name in rows_in(server)]
    assert LIFETIME * (1 - JITTER) - 300 < min(lifetimes) < max(lifetimes) - 300 < LIFETIME
    await links.edit("a", {"expires_at": clock.now + 600})
    await links.edit("b0", {"expires_at": clock.now - 1})
    keep()
    assert 0 < server.ask("TTL", *server.ask("KEYS", "*}0:a")) <= 600
    assert held(cache, "b0") == {}


async def test_misses_of_one_turn_share_one_command(server, links, keep, fresh_edge):
    await create_all(links, [draft(OLD, code) for code in "bcd"])
    keep()
    edge = await fresh_edge()
    server.ask("CONFIG", "RESETSTAT")
    assert await asyncio.gather(*map(edge.look_up, "abcda")) == [OLD] * 5
    assert b"cmdstat_mget:calls=1," in server.ask("INFO", "commandstats")


async def test_an_edit_is_live_before_the_worker_has_corrected_redis(links, cache, fresh_edge):
    edge = await fresh_edge()
    await links.edit("a", {"url": NEW})
    await edge.feed_read()
    assert held(cache, "a") == {"a": OLD}
    assert await edge.find("a") == (NEW, "primary")


async def test_a_slow_read_of_redis_cannot_bring_back_an_old_row(links, cache, start_edge):
    reads = Tap(cache, "read")
    edge = await start_edge(shared=cache)
    reads.hold()
    found = edge.look_up("a")
    await soon(lambda: reads.is_holding)
    await links.edit("a", {"url": NEW})
    await edge.feed_read()
    reads.release()
    assert (await found, await edge.look_up("a")) == (NEW, NEW)


async def test_a_slow_fill_cannot_undo_a_correction(server, link, links, keep, cache, database):
    old_rows = RedirectSource(database).load([A])
    await links.delete("a")
    keep()
    fill(cache, by_shard(old_rows), link.version)
    assert rows_in(server) == []


async def test_a_correction_that_comes_between_a_fills_check_and_its_write_wins(
    server, link, links, keep, connect, database
):
    slow, old_rows = connect(), RedirectSource(database).load([A])
    checks = Tap(slow, "shards")
    checks.hold()
    filling = asyncio.create_task(asyncio.to_thread(fill, slow, by_shard(old_rows), link.version))
    await soon(lambda: checks.is_holding)
    await links.delete("a")
    keep()
    checks.release()
    await filling
    assert rows_in(server) == []


@pytest.mark.parametrize("later_changes", [0, 9], ids=["in its window", "before its window"])
async def test_a_fresh_edge_does_not_believe_a_redis_that_missed_an_edit(
    server, links, keep, cache, fresh_edge, monkeypatch, later_changes
):
    monkeypatch.setattr(cache_models, "MAX_CHANGES", 5)
    with server.killed():
        await links.edit("a", {"url": NEW})
        for number in range(later_changes):
            await create(links, code=f"b{number}")
        with pytest.raises(UnavailableError):
            keep()
    assert held(cache, "a") == {"a": OLD}
    assert await (await fresh_edge()).find("a") == (NEW, "primary")
    keep()
    assert await (await fresh_edge()).find("a") == (NEW, "redis")


async def test_a_redis_that_goes_back_to_a_snapshot_is_corrected_again(server, links, keep, cache):
    snapshot = {name: server.ask("GET", name) for name in server.ask("KEYS", "*")}
    await links.edit("a", {"url": NEW})
    keep()
    server.ask("MSET", *(part for pair in snapshot.items() for part in pair))
    assert held(cache, "a") == {"a": OLD}
    keep()
    assert held(cache, "a") == {"a": NEW}


async def test_rows_from_before_the_pruned_end_of_the_feed_no_longer_count(
    links, keep, cache, database, clock
):
    await links.edit("a", {"url": NEW})
    await create(links, code="b")
    ChangeFeed(database).prune(clock.now + 1, 100)
    keep(warm_links=0)
    assert held(cache, "a") == {}


async def test_rows_whose_shard_lost_its_state_no_longer_count(server, links, keep, cache):
    server.ask("DEL", *server.ask("KEYS", f"*{{{shard_of(A)}}}"))
    await links.edit("a", {"url": NEW})
    assert held(cache, "a") == {}
    keep(warm_links=0)
    assert (len(rows_in(server)), held(cache, "a")) == (1, {})


@pytest.mark.parametrize("later_links", [0, 1, 2])
async def test_what_a_rewound_feed_has_lost_is_not_served(
    links, keep, cache, fresh_edge, clock, tmp_path, later_links
):
    with (
        closing(sqlite3.connect(tmp_path / "links.db")) as live,
        closing(sqlite3.connect("")) as old,
    ):
        live.backup(old)
        await links.edit("a", {"url": "https://example.com/lost"})
        keep()
        old.backup(live)
    clock.now += 1
    for number in range(later_links):
        await create(links, code=f"b{number}")
    assert await (await fresh_edge()).find("a") == (OLD, "primary")
    keep()
    assert held(cache, "a") == {"a": OLD}


@pytest.mark.parametrize(("is_down", "kept"), [(False, 1), (True, 0)])
async def test_a_row_that_is_ahead_of_the_edge_is_kept_only_once_the_feed_bears_it_out(
    links, keep, fresh_edge, monkeypatch, is_down, kept
):
    monkeypatch.setattr("hopline.changefeed.follower.POLL_INTERVAL", 3600)
    edge = await fresh_edge()
    await soon(lambda: edge.feed_reads.calls)
    edge.feed_reads.is_down = is_down
    await links.edit("a", {"url": NEW})
    keep()
    assert (await edge.find("a"), edge.cache.counts()["cached_links"]) == ((NEW, "redis"), kept)


async def test_a_full_server_is_not_filled_further_nor_believed_of_what_it_missed(
    server, links, keep, cache, fresh_edge
):
    try:
        server.ask("CONFIG", "SET", "maxmemory", 1, "maxmemory-policy", "noeviction")
        await links.edit("a", {"url": NEW})
        with pytest.raises(UnavailableError):
            keep()
        edge = await fresh_edge()
        assert await edge.find("a") == (NEW, "primary")
        await edge.stop()
        server.flush()
        server.ask("CONFIG", "SET", "maxmemory", "32mb")
        server.ask("SETRANGE", "a backlog of clicks", 20 << 20, "x")
        assert (cache.has_room(), keep(), held(cache, "a")) == (False, True, {})
    finally:
        server.ask("CONFIG", "SET", "maxmemory", 0)


async def test_a_long_backlog_of_changes_is_worked_off(links, keep, cache, monkeypatch):
    monkeypatch.setattr(cache_jobs, "CHANGES_IN_A_STEP", 3)
    await create_all(links, [draft(NEW, code) for code in "bcdefgh"])
    keep()
    assert held(cache, *"bcdefgh") == dict.fromkeys("bcdefgh", NEW)


async def test_a_flush_is_refilled_with_the_most_clicked_links_even_if_the_worker_changes(
    server, links, keep, cache, database, monkeypatch
):
    monkeypatch.setattr(cache_jobs, "WARMED_IN_A_STEP", 2)
    made = await create_all(links, [draft(OLD, code) for code in "bcdefg"])
    LinkStore(database).set_clicks([(n, x.id) for n, x in zip([9, 5, 5, 5, 1], made, strict=False)])
    server.flush()
    assert not keep(warm_links=4, steps=2)
    assert keep(warm_links=4)
    assert list(held(cache, *"abcdefg")) == list("bcde")


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
async def test_a_shard_that_lost_its_data_is_refilled(server, links, keep, cache):
    codes = [f"b{number}" for number in range(60)]
    await create_all(links, [draft(OLD, code) for code in codes])
    keep()
    assert all(map(rows_in, server.nodes))
    server.nodes[0].flush()
    assert 0 < len(cache.shards(range(SHARDS))) < SHARDS
    keep()
    assert list(held(cache, *codes)) == codes


@pytest.fixture
async def spread(links, keep):
    """Cached links on every node of a cluster, each with a target of its own."""
    targets = {f"b{number}": f"{OLD}/{number}" for number in range(60)}
    await create_all(links, [draft(url, code) for code, url in targets.items()])
    keep()
    return targets


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
async def test_a_read_takes_one_write_to_each_node(server, spread, cache, monkeypatch):
    monkeypatch.delattr("redis.cluster.RedisCluster.pipeline")
    sent = []
    send = Connection.send_packed_command
    monkeypatch.setattr(
        Connection, "send_packed_command", lambda own, data: (sent.extend(data), send(own, data))
    )
    assert held(cache, *spread, "absent") == spread
    assert len(sent) == len(server.nodes)


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
async def test_a_read_follows_a_slot_while_it_moves_and_afterwards(server, spread, cache):
    source, target, _ = server.nodes
    slot = source.ask("CLUSTER", "KEYSLOT", rows_in(source)[0])
    for _ in range(2):  # there and back
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.ask("CLUSTER", "MYID"))
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.ask("CLUSTER", "MYID"))
        names = source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1000)
        source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 1000 * PATIENCE, "KEYS", *names)
        assert held(cache, *spread) == spread
        for node in (target, *server.nodes):
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.ask("CLUSTER", "MYID"))
        assert [held(cache, *spread) for _ in range(2)] == [spread] * 2
        source, target = target, source


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
async def test_replies_to_a_read_that_failed_answer_no_later_one(
    spread, connect, server, monkeypatch
):
    monkeypatch.setattr("hopline.cache.redis.TIMEOUT", 0.3)
    impatient, codes = connect(), list(spread)
    assert patiently(lambda: held(impatient, *codes)) == spread
    with server.nodes[0].frozen(), pytest.raises(UnavailableError):
        held(impatient, *codes)
    for _ in range(2):
        assert patiently(lambda: held(impatient, *reversed(codes))) == spread


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
async def test_edges_spread_their_reads_of_a_hot_link_and_an_edit_corrects_every_copy(
    server, link, links, keep, cache, database, fresh_edge
):
    make_hot(database, link)
    keep()
    names = [name for node in server.nodes for name in rows_in(node)]
    assert (
        len({server.nodes[0].ask("CLUSTER", "KEYSLOT", name) for name in names}) == HOT_DUPLICATES
    )
    await links.edit("a", {"url": NEW})
    keep()
    duplicates = [node.ask("GET", name) for node in server.nodes for name in rows_in(node)]
    assert [NEW.encode() in row for row in duplicates] == [True] * HOT_DUPLICATES
    edge = await fresh_edge()
    for node in server.nodes:
        node.ask("CONFIG", "RESETSTAT")
    for _ in range(100):
        edge.cache.forget(A)
        assert await edge.find("a") == (NEW, "redis")
    asked = [b"cmdstat_mget" in node.ask("INFO", "commandstats") for node in server.nodes]
    assert asked == [bool(rows_in(node)) for node in server.nodes]
    assert sum(asked) > 1


async def test_hot_links_are_ranked_and_their_duplicates_go_when_they_change_later(
    server, link, links, keep, database
):
    make_hot(database, link, other := await create(links, code="b"))
    keep()
    [ranking] = server.ask("KEYS", "hopline:hot:*")
    assert server.ask("ZREVRANGE", ranking, 0, -1) == [b"0:b", b"0:a"]
    make_hot(database, other)
    await links.delete("a")
    await create(links, NEW, code="a")
    keep()
    assert (len(server.ask("KEYS", "*}0:a")), server.ask("ZCARD", ranking)) == (1, 1)


async def test_a_new_edge_has_the_hot_links_even_if_redis_runs_ahead_of_it(
    link, keep, cache, database, start_edge, monkeypatch
):
    make_hot(database, link)
    read = cache.read

    def read_after_a_change(keys):
        make_hot(database)
        keep()
        return read(keys)

    monkeypatch.setattr("hopline.cache.loaders.DEADLINE", 1)
    monkeypatch.setattr(cache, "read", read_after_a_change)
    edge = await start_edge(shared=cache)
    assert edge.cache.get(A, 0)


async def test_a_hot_link_without_duplicates_yet_is_read_from_its_own_shard(cache):
    cache.set_hot_keys(frozenset([A]))
    assert all(held(cache, "a") for _ in range(20))


async def test_links_come_from_redis_while_the_database_is_down(fresh_edge):
    edge = await fresh_edge()
    edge.loads.is_down = edge.feed_reads.is_down = True
    assert (await edge.find("a"), await edge.find("b")) == ((OLD, "redis"), (Miss.UNAVAILABLE,))


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_losing_redis_loses_only_speed(server, cache, start_edge, monkeypatch, fault):
    monkeypatch.setattr("hopline.core.backoff.FIRST_PAUSE", 3600)
    monkeypatch.setattr("hopline.cache.loaders.DEADLINE", 0.05)
    edge = await start_edge(shared=cache)
    with getattr(server, fault)():
        for _ in range(3):
            edge.cache.forget(A)
            assert await edge.find("a") == (OLD, "primary")
    assert edge.cache.counts()["redis_loads"] == 1


async def test_an_edge_returns_to_redis_by_itself(server, fresh_edge):
    edge = await fresh_edge()
    with server.killed():
        found = await edge.find("a")
    assert found == (OLD, "primary")
    while found != (OLD, "redis"):
        await asyncio.sleep(0.02)
        edge.cache.forget(A)
        found = await edge.find("a")


async def test_values_that_are_not_hoplines_count_as_lost(server, keep, cache):
    for name in rows_in(server):
        server.ask("SET", name, "junk")
    assert held(cache, "a") == {}
    server.ask("SET", *server.ask("KEYS", f"*{{{shard_of(A)}}}"), "junk")
    keep()
    assert held(cache, "a") == {"a": OLD}


async def test_installations_that_share_a_server_do_not_see_each_others_links(connect):
    assert held(connect("theirs"), "a") == {}


@on_every_kind
async def test_a_server_without_a_bound_on_memory_is_a_risk(cache):
    assert "set maxmemory" in cache.risks()[0]


@pytest.mark.parametrize(
    ("policy", "risks"), [("noeviction", 1), ("allkeys-lru", 1), ("volatile-lfu", 0)]
)
async def test_only_a_volatile_policy_suits_a_cache_beside_a_stream(server, cache, policy, risks):
    server.ask("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", policy)
    try:
        assert len(cache.risks()) == risks
    finally:
        server.ask("CONFIG", "SET", "maxmemory", "0")


async def test_a_link_from_redis_still_tracks_conversions(links, keep, cache):
    await links.edit("a", {"track_conversions": True})
    keep()
    row, _ = cache.read([A])[A]
    assert row.to_cached_link().policy.tracks_conversions
