"""The scenario of ten million links and a hundred million clicks, against a tenth of each.

A server of each size runs at the same time, and the two take turns.
"""

import itertools
import statistics
import time
from typing import NamedTuple

from bench import report
from bench.clicks import SPAN, START, month_of_clicks
from bench.measure import expect, median
from bench.samples import TAG, some_tagged
from bench.scale_data import (
    CLICKS_OF_A_LINK,
    GROUP_CLICKS,
    GROUP_TAG,
    RARE_TITLES,
    scaled_folder,
)
from bench.servers import Hopline, cpu_seconds, megabytes, peak_megabytes
from bench.stock import create_in_batches
from hopline.core.clock import DAY

# The factors by which figures may grow with ten times the data.
FLAT, VERY_FLAT = 2, 1.5
MAX_REPORT_SECONDS = 1
MAX_CREATION_COST = 12  # N
TURN_SECONDS = 0.5

# A range that begins and ends within a quarter of an hour, in a zone that is 5:45 ahead of UTC.
_RAGGED = {"from": "2026-01-03T07:11:13Z", "to": "2026-01-26T16:52:41Z", "tz": "Asia/Kathmandu"}
_ONE_DAY = {"from": "2026-01-14T16:00:00Z", "to": "2026-01-15T16:00:00Z", "tz": "Asia/Shanghai"}
# The longest kind of range that no rollup helps with, because it holds no whole hour.
_NO_WHOLE_HOUR = {"from": "2026-01-20T10:05:00Z", "to": "2026-01-20T11:55:00Z"}
_RANGES = {
    "": {},
    ", a ragged range": _RAGGED,
    ", a day in Shanghai": _ONE_DAY,
    ", 110 minutes": _NO_WHOLE_HOUR,
}


class _Site(NamedTuple):
    """A running server of one size, and the names of its special links."""

    size: int
    server: Hopline
    names: dict[str, str]


def scale(bench):
    """Measure the same figures at both sizes, and print how much each has grown."""
    sizes = (10 * bench.links, 100 * bench.links)
    folders, names = zip(*(scaled_folder(bench.stock, size) for size in sizes), strict=True)
    copies = [bench.stock.copy(folder, f"{folder.name}-copy") for folder in folders]
    report.note(f"At {sizes[0]:,} and {sizes[1]:,} links, with {CLICKS_OF_A_LINK} clicks a link:")
    _files(folders, sizes)
    _starts(copies)
    with Hopline(copies[0]) as small, Hopline(copies[1]) as large:
        sites = list(map(_Site, sizes, (small, large), names))
        for site in sites:
            site.server.rest()
        for measure in (_pages, _searches, _reports, _redirects, _storing, _creation):
            measure(bench, sites)
        _compare("the admin's peak, MB", [peak_megabytes(s.server.admin()) for s in sites], FLAT)


def _compare(name, values, limit):
    small, large = values
    report.figure(f"{name}: {small:,.2f}; {large:,.2f}", large / small, "×", limit, digits=2)


def _files(folders, sizes):
    for thing, name, count in [
        ("link", "links.db", 1),
        ("click", "clicks.duckdb", CLICKS_OF_A_LINK),
    ]:
        pairs = zip(folders, sizes, strict=True)
        each = [(folder / name).stat().st_size / size / count for folder, size in pairs]
        _compare(f"bytes of a {thing}", each, FLAT)


def _starts(folders):
    """Measure an edge's CPU time and memory at the moment when its filter answers."""

    def start(folder):
        with Hopline(folder) as server:
            return cpu_seconds(server.edge()), megabytes(server.edge())

    turns = [list(map(start, folders)) for _ in range(3)]
    for column, name, limit in [(0, "an edge's start, s", VERY_FLAT), (1, "its memory, MB", FLAT)]:
        medians = [statistics.median(turn[site][column] for turn in turns) for site in (0, 1)]
        _compare(name, medians, limit)


def _pages(bench, sites):
    pages = {"the newest links": {}, "a tag's most clicked": {"tag": TAG, "sort": "-clicks"}}
    for name, query in pages.items():
        _time(bench, sites, name, lambda site, query=query: _get(site, "/links", query))


def _searches(bench, sites):
    # Every target holds its link's number, so this one is in both stocks, and in each only once.
    number = f"/{sites[0].size - 12}?"
    code = bench.stock.codes(sites[0].size)[sites[0].size // 2]
    searches = {
        "nothing": ("no such text", 0),
        "a code": (code, 1),
        "a number in a target": (number, 1),
        "that and a common word": (f"example {number}", 1),
        "a Chinese word": ("促销", RARE_TITLES),
    }
    for name, (words, count) in searches.items():

        def search(site, words=words, count=count):
            page = _get(site, "/links", {"q": words})
            expect((len(page["items"]), page["next_cursor"]) == (count, None), f"{words}: {page}")

        _time(bench, sites, f"a search for {name}", search)


def _reports(bench, sites):
    paths = {"all links": "/stats", "the busiest link": "/links/{busiest}/stats"}
    for (name, path), (detail, query) in itertools.product(paths.items(), _RANGES.items()):

        def ask(site, path=path, query=query):
            expect(_get(site, path.format(**site.names), query)["clicks"] > 0, "an empty report")

        seconds = _time(bench, sites, name + detail, ask)
        report.figure("  the larger takes", seconds, " s", MAX_REPORT_SECONDS, digits=2)
    for group in ("team", "tag", "campaign"):

        def ask_for_group(site, group=group):
            stats = _get(site, "/stats", {group: site.names.get(group, GROUP_TAG)})
            expect(stats["clicks"] + stats["bots"] == GROUP_CLICKS, f"a {group} has other clicks")

        _time(bench, sites, f"the report of a {group}", ask_for_group)
    quiet = "/links/{quiet}/stats"
    _time(bench, sites, "a quiet link", lambda site: _get(site, quiet.format(**site.names), {}))


def _get(site, path, query):
    return site.server.api.get(path, params=query).raise_for_status().json()


def _time(bench, sites, name, ask):
    """Print the admin's CPU time for a request at both sizes, and return the larger's seconds."""
    turns = [[_turn(site, ask) for site in sites] for _ in range(bench.yardstick.rounds)]
    costs = [statistics.median(turn[site][0] for turn in turns) * 1e3 for site in (0, 1)]
    _compare(f"{name}, ms", costs, FLAT)
    return statistics.median(turn[1][1] for turn in turns)


def _turn(site, ask):
    """Repeat a request for `TURN_SECONDS`, and return the mean CPU and wall seconds of one."""
    admin = site.server.admin()
    count, before, began = 0, cpu_seconds(admin), time.monotonic()
    while (seconds := time.monotonic() - began) < TURN_SECONDS:
        ask(site)
        count += 1
    return (cpu_seconds(admin) - before) / count, seconds / count


def _redirects(bench, sites):
    for draw in ("log-uniform", "uniform"):
        costs = []
        for size, server, _ in sites:

            def visit(server=server, size=size, draw=draw):
                server.warm_up()
                return bench.visit(server, size, draw)

            costs.append(median(bench.yardstick.measure(server, visit)).cost)
        _compare(f"a redirect, {draw} over all, N", costs, VERY_FLAT)


def _storing(bench, sites):
    count = 30 * bench.links

    def store(site):
        site.server.spool(month_of_clicks(count, range(1, site.size), START + SPAN, DAY))

    _compare("storing a click, N", [_cost(bench, site, store) / count for site in sites], FLAT)


def _creation(bench, sites):
    count = 2 * bench.links

    def create(site):
        create_in_batches(site.server, range(site.size, site.size + count), some_tagged)

    for site in sites:
        cost = _cost(bench, site, create) / count
        name = f"making a link in a batch, with {site.size:,} stored"
        report.figure(name, cost, " N", MAX_CREATION_COST, digits=1)


def _cost(bench, site, work):
    """Return what some work costs a server in N, with all that follows it in the background."""
    site.server.rest()
    site.server.warm_up()
    n, before = bench.yardstick.n(), site.server.cpu_seconds()
    work(site)
    site.server.rest()
    return (site.server.cpu_seconds() - before) / statistics.mean([n, bench.yardstick.n()])
