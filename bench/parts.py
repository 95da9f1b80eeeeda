"""The scenario that measures each part of a cluster. `bench.capacity` plans with its figures."""

import itertools
import random
import uuid
from collections import Counter
from contextlib import closing, contextmanager

import psutil
from more_itertools import sliced

from bench import report
from bench.clickhouse_scale import add_links, wait_for_merges
from bench.clicks import BATCH, BOTS, START, month_of_clicks
from bench.measure import expect
from bench.samples import REFERRERS, USER_AGENTS
from bench.servers import Hopline, wait_until
from bench.traffic import Traffic, memory_hits
from hopline.clicks.clickhouse.rollups.periods import QUIET_AFTER
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.tables import CLICKS, LINK_ROLLUPS
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.enrichment import referrer_host
from hopline.clicks.models.batches import (
    DictColumn,
    EnrichedBatch,
    Location,
    UserAgent,
    UtmStamp,
    Visit,
)
from hopline.clicks.user_agents import parse_user_agent
from hopline.core.clock import DAY, HOUR
from hopline.core.service_urls import CLICKHOUSE_SCHEMES, ServiceUrl
from tests.support import engines, redis
from tests.support.clickhouse import clickhouse_server
from tests.support.kafka import kafka

SMALL_CACHE = 8 << 20
CLICKS_OF_A_LINK = 20
PLANNED_BATCH = 3000  # the clicks of a fifth of a second, at an edge of the planned cluster
# The day on which ClickHouse is measured. An hour has ten rounds of `bench.links` clicks.
BUSY_HOURS = 12
ROUNDS_IN_AN_HOUR = 10


def parts(bench):
    """Measure what the edge, worker, admin and each backing server spend on a unit of work."""
    with engines.postgresql() as primary, redis.single("appendonly no") as cache:
        url = primary.new_url()
        data = bench.stock.copy_to(bench.links, url)

        def serve(**variables):
            return Hopline(data, HOPLINE_DATABASE_URL=url, **variables)

        with serve() as server:
            server.rest()  # builds the search index
        [(size,)] = primary.run(f"SELECT pg_database_size('{url.rpartition('/')[2]}')")
        report.figure("PostgreSQL's disk for a link", size / bench.links, " bytes")
        _check_simulation(bench, serve, cache)
        _reads(bench, serve, primary, cache)
        with kafka() as broker, clickhouse_server() as store, store.database() as store_url:
            urls = {"HOPLINE_KAFKA_SERVERS": broker.bootstrap, "HOPLINE_CLICKHOUSE_URL": store_url}
            with serve(**urls) as server:
                _clicks(bench, server, broker, store, store_url)
    clickhouse_day(bench)


def _check_simulation(bench, serve, cache):
    """Print measured hit rates beside those that `bench.traffic` predicts.

    The edge is new and has a small memory cache, and only visits fill Redis.
    """
    variables = {"HOPLINE_CACHE_SIZE": f"{SMALL_CACHE >> 20}MB", "HOPLINE_WARM_LINKS": "0"}
    with serve(HOPLINE_REDIS_URL=cache.url, **variables) as server:
        visits = sum(bench.visit(server, bench.links, "log-uniform").sent for _ in range(3))
    counts, traffic = server.event("stopped"), Traffic(bench.links)
    memory, database = memory_hits(traffic, SMALL_CACHE, visits), traffic.distinct(visits) / visits
    report.note(f"{visits:,} visits, log-uniform over {bench.links:,} links:")
    for tier, measured, simulated in [
        ("memory", 1 - counts["redis_loads"] / visits, memory),
        ("Redis", counts["redis_hits"] / visits, 1 - memory - database),
        ("the database", counts["primary_loads"] / visits, database),
    ]:
        report.figure(f"from {tier} (simulated: {simulated:.1%})", 100 * measured, "%", digits=1)


def _reads(bench, serve, primary, cache):
    """Measure a cache miss that PostgreSQL answers, and one that Redis answers.

    The worker is paused, so that its jobs do not use the database meanwhile.
    """

    def measure(server, tier, engine):
        meters = {
            f"an edge, a redirect from {tier}": _meter(server.edge()),
            f"{tier}, a read": _meter(engine),
        }
        server.admin().suspend()
        try:
            with _spending(bench, meters) as done:
                done += [bench.visit(server, bench.links, "uniform").answered]
        finally:
            server.admin().resume()

    with serve(HOPLINE_CACHE_SIZE="16KB") as server:
        measure(server, "PostgreSQL", _process_of(primary))
    cache.flush()
    with serve(HOPLINE_CACHE_SIZE="16KB", HOPLINE_REDIS_URL=cache.url) as server:
        wait_until(lambda: server.event("shared cache warmed"), "Redis to be filled")
        measure(server, "Redis", _process_of(cache))
    expect(server.event("stopped")["primary_loads"] < 1000, "links did not come from Redis")


def _clicks(bench, server, broker, store, store_url):
    """Measure what storing a click costs Kafka and a worker, and what importing one costs."""

    def await_stored(count):
        # A report would cost the engine more than this count, which reads no rows.
        query = f"SELECT count() FROM {store_url.rpartition('/')[2]}.{CLICKS}"
        wait_until(lambda: int(store.run(query)) >= count, "the clicks to be stored")
        server.rest()

    link_ids, count = range(1, bench.links), CLICKS_OF_A_LINK * bench.links
    server.spool(month_of_clicks(10 * BATCH, link_ids))
    await_stored(10 * BATCH)
    meters = {
        "Kafka, a click": _meter(_process_of(broker)),
        "a worker, a click": _meter(server.admin()),
    }
    with _spending(bench, meters) as done:
        server.spool(month_of_clicks(count, link_ids, span=60))
        await_stored(10 * BATCH + count)
        done += [count]
    expect(server.stored_clicks() == 10 * BATCH + count, "clicks were lost or doubled")
    sample = next(month_of_clicks(PLANNED_BATCH, link_ids, span=1))
    report.figure("a click in a broker", len(sample.encode()) / PLANNED_BATCH, " bytes")
    codes = bench.stock.codes(bench.links)
    with _spending(bench, {"an admin, a click from a CDN's log": _meter(server.admin())}) as done:
        for batch in month_of_clicks(5 * BATCH, range(1000), span=60):
            done += [_import(server, batch, codes, start) for start in range(0, BATCH, 5000)]


def clickhouse_day(bench):
    """Measure all that a day's clicks cost ClickHouse's engine, apart from the tests' HTTP front.

    This process does a worker's jobs, with a clock that it moves on. Each step lasts until the
    merges that it caused have ended.
    """
    spent, n = Counter(), bench.yardstick.n()
    with clickhouse_server() as engine:
        url = ServiceUrl.parse(engine.new_url(), CLICKHOUSE_SCHEMES)
        with closing(SingleServer(url)) as server:
            add_links(server, bench.links)
            before = engine.engine_seconds()
            for step in _steps_of_a_day(server, bench.links):
                wait_for_merges(engine)
                spent[step] += (after := engine.engine_seconds()) - before
                before = after
            [(count,)] = server.rows(f"SELECT sum(clicks + bots) FROM {LINK_ROLLUPS}")
    expect(count == BUSY_HOURS * ROUNDS_IN_AN_HOUR * bench.links, "the day was not rolled up")
    n = (n + bench.yardstick.n()) / 2
    report.figure("ClickHouse's engine, a click", spent.total() / count / n, " N", 0.3, digits=3)
    for step, seconds in spent.items():
        report.figure(f"  {step}", seconds / count * 1e6, " µs", digits=2)


def _steps_of_a_day(server, links):
    """Store a day's clicks and build their rollups. Yield the name of each step when it is done."""
    now = START
    store = ClickHouseClickStore(server, lambda: now)

    def build():
        while store.compact():
            pass

    build()
    for hour in range(BUSY_HOURS):
        for batches in _rounds(START + hour * HOUR, links):
            now = batches[-1].times[-1]
            store.add(batches)
            store.add_up_totals()
        yield "inserts, links' totals and merges"
        now += 2 * QUIET_AFTER
        build()
        yield "the hours' rollups"
    now = START + DAY + 2 * QUIET_AFTER
    build()
    yield "the day's rollups"


def _rounds(start, links):
    """Yield the batches of each round of an hour. They are like `month_of_clicks`, but enriched."""
    dice, pause = random.Random(start), HOUR / ROUNDS_IN_AN_HOUR / links
    agents = [UserAgent(is_bot=True)] * BOTS
    agents += [parse_user_agent(text.encode()) for text in USER_AGENTS]
    referrers = [referrer_host(text.encode()) for text in REFERRERS]
    places = [Location(first + second) for first, second in itertools.product("ABCDEFGH", repeat=2)]

    def batch(numbers):
        size = len(numbers)
        drawn = (
            DictColumn(values, dice.choices(range(len(values)), k=size))
            for values in (agents, referrers, places)
        )
        return EnrichedBatch(
            uuid.uuid4(),
            [start + (number + dice.random()) * pause for number in numbers],
            [int(links ** dice.random()) for _ in numbers],
            dice.randbytes(8 * size),
            *drawn,
            [0] * size,
            DictColumn([Visit("zh-CN", "link")], [0] * size),
            DictColumn([UtmStamp("sms")], [0] * size),
        )

    for numbers in sliced(range(ROUNDS_IN_AN_HOUR * links), links):
        yield list(map(batch, sliced(numbers, PLANNED_BATCH)))


def _import(server, batch, codes, start):
    clicks = [
        {"id": f"{batch.id}/{row}", "time": "2026-01-01T00:00:00Z", "ip": f"192.0.2.{row % 256}"}
        | {"code": codes[batch.link_ids[row]], "user_agent": USER_AGENTS[row % len(USER_AGENTS)]}
        for row in range(start, start + 5000)
    ]
    return server.api.post("/clicks", json={"clicks": clicks}).raise_for_status().json()["added"]


@contextmanager
def _spending(bench, meters):
    """Print each part's cost for a unit of the work done in the `with` block.

    A meter returns a part's CPU seconds. The block adds its counts of units to the yielded list.
    """
    n, done = bench.yardstick.n(), []
    before = [meter() for meter in meters.values()]
    yield done
    after = [meter() for meter in meters.values()]
    n = (n + bench.yardstick.n()) / 2
    for name, began, ended in zip(meters, before, after, strict=True):
        report.figure(name, (ended - began) / sum(done) / n, " N", digits=3)


def _meter(process):
    """Return a function that gives the CPU seconds of a process and its children."""

    def seconds():
        family = [process, *process.children(recursive=True)]
        return sum(sum(member.cpu_times()[:4]) for member in family)

    return seconds


def _process_of(server):
    return psutil.Process(server._process.pid)
