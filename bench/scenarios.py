"""The list of all scenarios, and the basic ones for redirects, edits and creation.

A scenario is a function that takes a `Bench` and prints its figures, each with the most that it may
be.

Why some things cost what they do:

- Under a scan, the edge sleeps between reads of the change feed, and shares each read among only 64
  requests. It then runs with cold processor caches.
- An unknown or uncached code also pays for the rate limit on scanning.
- Most of a single creation is FastAPI's routing and validation. It also writes an audit entry.
- Nearly half of the busiest link's report is the exact count of its visitors.
"""

import itertools
import random
import statistics
import string
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.analytics import floods, reports
from bench.campaigns import campaigns
from bench.clickhouse_scale import clickhouse_scale
from bench.cluster import cluster, mysql, redis_cluster
from bench.feeds import feeds
from bench.latency import connections, latency
from bench.lists import lists, search
from bench.load import Wrk
from bench.measure import Yardstick, expect, median
from bench.options import options
from bench.overload import overload
from bench.parts import parts
from bench.restarts import restarts
from bench.rush import rush
from bench.samples import target
from bench.scale import MAX_CREATION_COST, scale
from bench.scans import scans
from bench.servers import Server, bare_fastapi, cpu_seconds, megabytes
from bench.soak import soak
from bench.stock import CODE_LENGTH, Stock, create_in_batches
from bench.teams import teams
from bench.tracking import tracking
from bench.transfers import imports
from bench.yourls import yourls


@dataclass(frozen=True)
class Bench:
    """What every scenario works with: the load generator, the test data and the nginx baseline."""

    folder: Path
    wrk: Wrk
    stock: Stock
    yardstick: Yardstick
    nginx: Server
    # the number of links that nginx serves, 100,000 by default; other sizes scale with it
    links: int

    def visit(self, server, size, draw, seconds=None):
        """Run wrk over the codes of the stock of this size, and require that none is refused."""
        load = self.wrk.visit(server.port, self.stock.codes_file(size), draw, seconds)
        expect(load.refused == 0, f"{load.refused} visits were not redirected")
        return load

    def warm(self, server, size):
        """Fill the cache with `size` links, in one run of wrk so that none is left out."""
        for seconds in (4, 8, 16, 32, 64):
            load = self.wrk.visit(server.port, self.stock.codes_file(size), "in-turn", seconds)
            if load.answered >= size:
                break
        expect(load.answered >= size, "the cache was not filled")
        server.settle()


def cached(bench):
    """Measure a redirect from memory, including the storing of its click."""
    size = bench.links
    with bench.stock.serve(size) as server:
        bench.warm(server, size)
        clicks, total, edge = (
            server.stored_clicks(),
            server.cpu_seconds(),
            cpu_seconds(server.edge()),
        )
        rounds = bench.yardstick.measure(server, lambda: bench.visit(server, size, "log-uniform"))
        share = (cpu_seconds(server.edge()) - edge) / (server.cpu_seconds() - total)
        report.nginx(bench.yardstick.nginx_rounds)
        report.figure("memory", bench.nginx.megabytes(), " MB")
        report.cost("Hopline, cached, every click stored", rounds, 1.1)
        report.figure("the edge's share of that", share * median(rounds).cost, " N", digits=2)
        report.figure("memory of all processes", server.megabytes(), " MB")
        report.figure(
            f"an edge's memory, {size:,} links cached", megabytes(server.edge()), " MB", 150
        )
        report.clicks(server.stored_clicks() - clicks, rounds)
    expect(server.event("stopped")["cached_links"] == size, "not every link was cached")


def python(bench):
    """Measure the same without the compiled path."""
    with bench.stock.serve(bench.links, HOPLINE_COMPILED="false") as server:
        bench.warm(server, bench.links)
        clicks = server.stored_clicks()
        rounds = bench.yardstick.measure(
            server, lambda: bench.visit(server, bench.links, "log-uniform")
        )
        report.cost("Hopline, cached, without the compiled path", rounds, 2.5)
        report.clicks(server.stored_clicks() - clicks, rounds)


def fastapi(bench):
    """Measure a bare FastAPI redirect, for comparison."""
    with bare_fastapi(bench.folder, bench.stock.links(bench.links)) as server:
        rounds = bench.yardstick.measure(
            server, lambda: bench.visit(server, bench.links, "log-uniform")
        )
        report.cost("bare FastAPI redirect, no clicks", rounds)
        report.figure("memory", server.megabytes(), " MB")


def memory(bench):
    """Measure an edge's memory with many links stored, before and after its cache is full."""
    size = 10 * bench.links
    with bench.stock.serve(size) as server:
        bench.warm(server, bench.links)
        bench.visit(server, bench.links, "log-uniform")
        some_cached = megabytes(server.edge())
        filter_size = server.event("filter built")["bytes"] / 1e6
        report.note(f"With {size:,} links stored and a filter of {filter_size:.1f} MB:")
        limit = 150 + filter_size
        name = f"an edge's memory, {bench.links:,} links cached"
        report.figure(name, some_cached, " MB", limit)
        for _ in range(3):
            bench.visit(server, size, "uniform")
        bench.visit(server, bench.links, "log-uniform")
        full = megabytes(server.edge())
        report.figure("an edge's memory, cache full", full, " MB", limit)
    added = server.event("stopped")["cached_links"] - bench.links
    texts = CODE_LENGTH + statistics.mean(len(target(each)) for each in range(0, size, 7))
    name = f"each of {added:,} more links, beyond its code and target"
    report.figure(name, (full - some_cached) * 1e6 / added - texts, " bytes", 150)


def uncached(bench):
    """Measure redirects over far more links than the cache holds."""
    size = 20 * bench.links
    with bench.stock.serve(size) as server:
        rounds = bench.yardstick.measure(server, lambda: bench.visit(server, size, "uniform"))
        report.cost(f"Hopline, uniform over {size:,} links", rounds, 4)
        report.clicks(server.stored_clicks(), rounds)
    answered = sum(each.load.answered for each in rounds)
    report.figure(
        "loaded from the database", 100 * server.event("stopped")["primary_loads"] / answered, "%"
    )


def unknown(bench):
    """Measure a scan of unknown codes, and how much of it reaches the database."""
    size = 20 * bench.links
    codes_file = bench.folder / "unknown.txt"
    letters = random.Random(2).choices(string.ascii_letters + string.digits, k=CODE_LENGTH * 10**6)
    codes_file.write_text("".join(letters))
    with bench.stock.serve(size) as server:
        rounds = bench.yardstick.measure(
            server, lambda: bench.wrk.visit(server.port, codes_file, "uniform")
        )
    expect(all(r.load.refused >= r.load.answered * 0.9999 for r in rounds), "codes were known")
    report.cost("Hopline, unknown code", rounds, 3)
    answered = sum(each.load.answered for each in rounds)
    past_filter = 100 * server.event("stopped")["primary_loads"] / answered
    report.figure("getting past the filter", past_filter, "%", 0.1, digits=3)
    report.figure("feed reads a second", _feed_reads_under_scan(bench, codes_file), "", 100)


def _feed_reads_under_scan(bench, codes_file):
    """Return the edge's reads of the change feed in each second of a scan.

    The edge counts over its whole life, so every read is charged to the time of the scan.
    """
    with bench.stock.serve(bench.links) as server:
        began = time.monotonic()
        bench.wrk.visit(server.port, codes_file, "uniform", seconds=15)
        seconds = time.monotonic() - began
    return server.event("stopped")["feed_reads"] / seconds


def edits(bench):
    """Measure the time from an edit's response until a busy edge serves the new target."""
    with bench.stock.serve(bench.links) as server, ThreadPoolExecutor(1) as thread:
        code = bench.stock.codes(bench.links)[0]
        load = thread.submit(bench.visit, server, bench.links, "log-uniform")
        delays = []
        while not load.done():
            url = f"https://www.example.com/edit/{len(delays)}"
            server.api.patch(f"/links/{code}", json={"url": url}).raise_for_status()
            began = time.monotonic()
            while server.location(code) != url and time.monotonic() - began < 10:
                time.sleep(0.002)
            delays.append(time.monotonic() - began)
        load.result()
    name = f"slowest of {len(delays)} edits to show on a busy edge"
    report.note("Edits:")
    report.figure(name, max(delays) * 1e3, " ms", 1000)


def creation(bench):
    """Measure creating links in batches and one by one, in a small and a large database."""
    for size in (bench.links, 20 * bench.links):
        with bench.stock.serve(size) as server:
            _create(bench, server, size)


def _create(bench, server, size):
    count = bench.links // 2
    starts = itertools.count(size, count)

    def in_batches():
        start = next(starts)
        return create_in_batches(server, range(start, start + count))[1]

    def singly():
        load = bench.wrk.create(server.admin_port, server.KEY)
        expect(load.refused == 0, f"{load.refused} creations were refused")
        return load

    stored = f"{size:,} stored"
    rounds = bench.yardstick.measure(server, in_batches)
    report.cost(f"creation in batches of 1,000, {stored}", rounds, MAX_CREATION_COST)
    report.cost(f"creation by 64 clients, {stored}", bench.yardstick.measure(server, singly), 60)


_REDIRECTS = (
    cached,
    python,
    connections,
    latency,
    options,
    tracking,
    feeds,
    fastapi,
    memory,
    uncached,
    unknown,
)
_STRAIN = (overload, cluster, scans, restarts)
_MANAGEMENT = (edits, rush, creation, imports, campaigns, lists, teams, search, reports, floods)
USUAL = [scenario.__name__ for scenario in (*_REDIRECTS, *_STRAIN, *_MANAGEMENT)]
# These take long or need more servers, and run only by name.
_LONG = (soak, scale, clickhouse_scale, parts, mysql, redis_cluster, yourls)
SCENARIOS = {each.__name__: each for each in (*_REDIRECTS, *_STRAIN, *_MANAGEMENT, *_LONG)}
