"""The counters of live clicks: the port on every kind of Redis, and then the console."""

import pytest

from hopline.clicks import redis as adapter
from hopline.clicks.enrichment import Enricher
from hopline.clicks.jobs import Ingestion
from hopline.clicks.redis import RedisCounters
from hopline.wiring import clicks as wiring_clicks
from tests.support.clicks import NOON, batch, click
from tests.support.console import text_of

BOT = b"Googlebot/2.1"


class Salts:
    def secrets(self, names, expires_at, size):
        return [bytes(size) for _ in names]


def enriched(*clicks):
    return Enricher(None, Salts(), lambda: NOON, limits_new_headers=False).enrich(batch(*clicks))


@pytest.fixture
def counters(server):
    counters = RedisCounters(server)
    counters.restart(NOON - 300)
    return counters


def test_people_count_for_their_links_for_five_minutes(counters):
    counters.add(enriched(click(1), click(1), click(2), click(2, agent=BOT)), NOON)
    counters.add(enriched(click(3, agent=BOT)), NOON)
    older = click(1, NOON - 301), click(3, NOON - 300), click(3, NOON - 100, agent=BOT)
    counters.add(enriched(*older), NOON)
    selections = (None, [1], [1, 3, 4], [], range(1000))
    assert [counters.count(link_ids, NOON) for link_ids in selections] == [4, 2, 3, 0, 4]
    assert [counters.count(None, NOON + seconds) for seconds in (10, 300, 310)] == [3, 3, 0]


def test_a_batch_that_comes_again_counts_once(counters):
    twice = enriched(click(1), click(1, NOON - 20))
    for now in (NOON, NOON + 30):
        counters.add(twice, now)
    assert counters.count([1], NOON + 30) == 2


def test_after_a_flush_there_is_no_count_until_five_whole_minutes_are_there(counters, topology):
    topology.flush()
    assert counters.count(None, NOON) is None
    counters.add(enriched(click()), NOON)
    assert [counters.count(None, NOON + seconds) for seconds in (299, 300)] == [None, 1]


def test_an_evicted_slot_is_missed_even_when_it_is_written_again(counters, server):
    counters.add(enriched(click()), NOON)
    with server.connected() as client:
        assert client.delete(f"hopline:{{live}}:{NOON // 10:.0f}") == 1
    assert counters.count(None, NOON) is None
    counters.add(enriched(click()), NOON)
    assert [counters.count(None, NOON + seconds) for seconds in (0, 310)] == [None, 0]


def test_keys_expire_and_none_grows_without_a_bound(counters, server, monkeypatch):
    monkeypatch.setattr(adapter, "MAX_FIELDS", 3)
    counters.add(enriched(click(1, NOON - 400)), NOON - 400)
    for link_id in range(5):
        counters.add(enriched(click(link_id)), NOON)
    assert counters.count(None, NOON) is None
    with server.connected() as client:
        keys = sorted(client.scan_iter())
        assert all(key.startswith(b"hopline:") and client.ttl(key) > 0 for key in keys)
        assert [client.hlen(key) for key in keys] == [3, 3, 2]


@pytest.fixture
async def visit(admin, edge, clock):
    """Has a click stored by a worker that has run for five minutes.

    It comes through the spool, which stands where Kafka would: a broker that outlives Redis.
    """
    clicks = admin.worker.backends.clicks
    ingestion = Ingestion(
        clicks.spool, clicks.import_enricher, clicks.storage.store, [clicks.live.add]
    )
    ingestion.store_next()
    clock.now += 300
    link_ids = {code: int((await edge.create(code))["id"]) for code in "ab"}

    def visit(code, **fields):
        clicks.spool.append(batch(click(link_ids[code], clock.now, **fields)).encode())
        assert ingestion.store_next()

    return visit


@pytest.fixture
def queries(admin, monkeypatch):
    """Those for a live count that reached the click store."""
    reader, queries = admin.worker.backends.clicks.storage.reader, []
    count = reader.count
    monkeypatch.setattr(reader, "count", lambda asked: queries.append(asked) or count(asked))
    return queries


async def live_count(console, query=""):
    return int((await console.get(f"/analytics/live?{query}")).text)


@pytest.mark.anyio
async def test_the_console_asks_the_store_only_for_a_filter(
    console, console_of, staff, visit, queries
):
    visit("a", referrer=b"https://t.co/")
    visit("b")
    visit("b", agent=BOT)
    assert [await live_count(console, query) for query in ("", "code=b", "tag=none")] == [2, 1, 0]
    assert "Live 2 " in text_of(await console.get("/analytics"))
    assert await live_count(await console_of(await staff.join("member"))) == 0
    assert not queries
    assert (await live_count(console, "referrer=t.co"), len(queries)) == (1, 1)


@pytest.mark.anyio
async def test_the_store_answers_for_what_redis_missed_while_away(
    console, visit, node, queries, clock
):
    visit("a")
    with node.killed():
        visit("a")
        assert await live_count(console) == 2
    visit("a")
    assert (await live_count(console), len(queries)) == (3, 2)
    clock.now += 310
    visit("a")
    assert (await live_count(console), len(queries)) == (1, 2)


@pytest.mark.anyio
async def test_an_erased_link_leaves_the_live_count_at_once(api, console, visit, queries, clock):
    visit("a")
    visit("b")
    (await api.delete("/links/a?erase=true")).raise_for_status()
    assert (await live_count(console), len(queries)) == (1, 1)
    clock.now += 370
    visit("b")
    assert (await live_count(console), len(queries)) == (1, 1)


@pytest.fixture
def impatient(patient, monkeypatch):
    monkeypatch.setattr(wiring_clicks, "TIMEOUT", 0.05)


@pytest.mark.anyio
async def test_a_frozen_redis_fails_neither_worker_nor_console(impatient, console, visit, node):
    with node.frozen():
        visit("a")
        assert await live_count(console) == 1
