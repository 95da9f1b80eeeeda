"""The scenario that counts a real primary's reads while many edges are scanned."""

import asyncio
import http.client
import random
import shutil
import statistics
import string
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import uvloop

from bench import report
from bench.measure import expect
from bench.servers import cpu_seconds, wait_until
from bench.stock import CODE_LENGTH
from hopline.changefeed.follower import FeedFollower
from hopline.changefeed.redis import RedisBroadcast, RedisRelay
from hopline.changefeed.store import ChangeFeed
from hopline.storage.installation import installation_in
from tests.support import engines, redis
from tests.support.processes import HOPLINE, Server

EDGES = 4
# Whole edges would need a core each. These stand-ins are only the part that follows the feed.
FOLLOWERS = 40
WARM_UP = 2  # seconds; PostgreSQL's counters can be a second behind
LONE_VISITS = 50
_TRANSACTIONS = """
    SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()
"""


def scans(bench):
    """Count the primary's reads with several edges, idle and under a scan of unknown codes."""
    codes_file = bench.folder / "unknown.txt"
    letters = random.Random(2).choices(string.ascii_letters + string.digits, k=CODE_LENGTH * 10**6)
    codes_file.write_text("".join(letters))
    with (
        engines.postgresql() as primary,
        redis.single("appendonly no") as cache,
        psycopg.connect(url := primary.new_url(), autocommit=True) as connection,
    ):
        (folder := bench.folder / "scans").mkdir()
        shutil.move(bench.stock.copy_to(bench.links, url), folder / "hopline-data")
        meter = _Meter(connection, bench.wrk.seconds)
        common = {"database_url": url, "workers": EDGES, "warm_links": 0, "scan_rate": 0}
        report.note(f"The primary's transactions a second, with {EDGES} edges and no Redis:")
        with Server(folder, command=HOPLINE, **common) as server:
            _scan_edges(bench, server, meter, codes_file)
        report.note("The same, with Redis:")
        with Server(folder, command=HOPLINE, **common, redis_url=cache.url) as server:
            _scan_edges(bench, server, meter, codes_file)
            report.note(f"With {FOLLOWERS} more followers of the feed, which alone are scanned:")
            _scan_followers(url, redis.parsed(cache.url), meter)


class _Meter:
    """Reads PostgreSQL's own count of transactions, which every statement of an edge is."""

    def __init__(self, connection, seconds):
        self._connection = connection
        self.seconds = seconds

    def rate_during(self, work):
        """Return the transactions a second, and the result of `work(seconds)` in that time."""
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(work, WARM_UP + self.seconds + 1)
            time.sleep(WARM_UP)
            before = self._count()
            time.sleep(self.seconds)
            return (self._count() - before) / self.seconds, running.result()

    def _count(self):
        return self._connection.execute(_TRANSACTIONS).fetchone()[0]


def _scan_edges(bench, server, meter, codes_file):
    wait_until(lambda: len(server.events("filter built")) >= EDGES, "the edges' filters")
    idle, _ = meter.rate_during(time.sleep)
    before = sum(map(cpu_seconds, server.children("edge")))
    scanned, load = meter.rate_during(
        lambda seconds: bench.wrk.visit(server.port, codes_file, "uniform", seconds)
    )
    cpu = sum(map(cpu_seconds, server.children("edge"))) - before
    expect(load.refused >= load.answered * 0.9999, "codes were known")
    report.figure("idle", idle, "")
    report.figure(f"added by {load.answered / load.seconds:,.0f} unknown codes", scanned - idle, "")
    report.figure("the edges' CPU time for each", cpu / load.answered * 1e6, " µs")
    report.figure("their p99", load.p99 * 1e3, " ms", digits=1)
    report.figure("a lone unknown code's median", _lone_wait(server) * 1e3, " ms", digits=1)


def _lone_wait(server):
    waits = []
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        for number in range(LONE_VISITS):
            time.sleep(0.03)
            began = time.perf_counter()
            connection.request("GET", f"/unknown{number}")
            with connection.getresponse() as response:
                expect(response.status == 404, f"an unknown code got {response.status}")
                response.read()
            waits.append(time.perf_counter() - began)
    return statistics.median(waits)


def _scan_followers(url, redis_url, meter):
    with engines.database_at(url) as database:

        def rate(is_scanned, has_relay):
            def work(seconds):
                uvloop.run(_follow(database, redis_url, is_scanned, has_relay, seconds))

            return meter.rate_during(work)[0]

        idle = rate(is_scanned=False, has_relay=True)
        direct = rate(is_scanned=True, has_relay=False) - idle
        relayed = rate(is_scanned=True, has_relay=True) - idle
    report.figure("idle", idle, "")
    report.figure("added by a scan, if each reads the primary", direct, "")
    report.figure("added by a scan, if each asks the worker", relayed, "", direct / 100)


async def _follow(database, redis_url, is_scanned, has_relay, seconds):
    """Run the followers. Under a scan, each always has a request that waits for a read."""
    installation = installation_in(database)

    async def ignore(changes):
        pass

    def start(opened):
        def ask_again(waiters, is_current):
            expect(is_current, "a read of the change feed failed")
            if is_scanned:
                follower.after_next_read(None)

        broadcast = opened.enter_context(closing(RedisBroadcast(redis_url, installation)))
        relay = opened.enter_context(closing(RedisRelay(redis_url, installation)))
        follower = FeedFollower(
            ChangeFeed(database), broadcast, ignore, ignore, ask_again, relay if has_relay else None
        )
        return follower.run()

    with ExitStack() as opened:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(start(opened)) for _ in range(FOLLOWERS)]
            await asyncio.sleep(seconds)
            for task in tasks:
                task.cancel()
