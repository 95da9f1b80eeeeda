"""Scenarios for listing and searching many links."""

import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

from bench import report
from bench.measure import expect
from bench.samples import TAG, target
from bench.steady import SteadyLoad
from hopline.links.lists import Cursor, Sort
from hopline.links.store.text_index.writer import IndexWriter
from hopline.storage.database import SqliteDatabase

PAGES = 60
PAGE_SIZE = 20
RATE = 3000


def lists(bench):
    """Measure how the cost of a page of links grows with ten times as many links."""
    sizes = (2 * bench.links, 20 * bench.links)
    with bench.stock.serve(sizes[0], "fewer") as fewer, bench.stock.serve(sizes[1]) as more:
        queries = []
        for server, size in zip((fewer, more), sizes, strict=True):
            bench.visit(server, size, "log-uniform")
            server.settle()
            queries.append(_queries(server, bench.stock.codes(size)[size // 2]))
        report.note(f"A page's cost at {sizes[1]:,} links, over its cost at {sizes[0]:,}:")
        for name in queries[0]:
            costs = [
                (_page_cost(fewer, queries[0][name]), _page_cost(more, queries[1][name]))
                for _ in range(bench.yardstick.rounds)
            ]
            ratio = statistics.median(large / small for small, large in costs)
            milliseconds = statistics.median(large for _, large in costs) * 1e3
            report.figure(f"{name} ({milliseconds:.1f} ms)", ratio, "×", 2, digits=2)


def _queries(server, middle_code):
    """Return a named query for each sort order and filter, for the first and a middle page."""
    link = server.api.get(f"/links/{middle_code}").raise_for_status().json()
    created_at = datetime.fromisoformat(link["created_at"]).timestamp()
    queries = {}
    for sort in Sort:
        value = link["clicks"] if sort is Sort.MOST_CLICKED else created_at
        middle = str(Cursor(sort, value, int(link["id"])))
        for scope, narrowed in [("all", {}), ("a tag", {"tag": TAG}), ("a word", {"q": "sale"})]:
            for place, cursor in [("first", ""), ("middle", middle)]:
                query = {"sort": sort, "cursor": cursor, "limit": PAGE_SIZE, **narrowed}
                queries[f"{scope} by {sort}, {place} page"] = query
    return queries


def _page_cost(server, query):
    before = server.cpu_seconds()
    for _ in range(PAGES):
        page = server.api.get("/links", params=query).raise_for_status().json()
    expect(len(page["items"]) == PAGE_SIZE, f"a page was short: {query}")
    return (server.cpu_seconds() - before) / PAGES


def search(bench):
    """Measure how a search's cost grows with ten times the links, and how it slows redirects."""
    sizes = (2 * bench.links, 20 * bench.links)
    with bench.stock.serve(sizes[0], "fewer") as fewer, bench.stock.serve(sizes[1]) as more:
        for server, name in ((fewer, "fewer"), (more, "data")):
            wait_for_search_index(bench.stock.folder / name)
            server.settle()
        texts = [_search_texts(bench.stock.codes(size)) for size in sizes]
        report.note(f"A search's cost at {sizes[1]:,} links, over its cost at {sizes[0]:,}:")
        for name in texts[0]:
            costs = [
                (_search_cost(fewer, *texts[0][name]), _search_cost(more, *texts[1][name]))
                for _ in range(bench.yardstick.rounds)
            ]
            ratio = statistics.median(large / small for small, large in costs)
            milliseconds = statistics.median(large for _, large in costs) * 1e3
            report.figure(f"{name} ({milliseconds:.1f} ms)", ratio, "×", 2, digits=2)
        _redirects_during_searches(bench, more, sizes[1])


def wait_for_search_index(data):
    """Wait until the server that runs on a data folder has indexed all of its links."""
    with closing(SqliteDatabase(data / "links.db", writes_much=False)) as database:
        while IndexWriter(database).backlog():
            time.sleep(0.5)


def _search_texts(codes):
    """Return each kind of search by name, with its text and whether it finds a link."""
    number = len(codes) * 7 // 9
    return {
        "words that no link has": ("no such text", False),
        "a Chinese word that no link has": ("促销", False),
        "a Chinese character that no link has": ("促", False),
        "common words that are never neighbours": ("sale/example", False),
        "a code": (codes[number], True),
        "a number": (str(number), True),
        "part of a URL": (target(number).split("/", 4)[4], True),
        "a common word and a code": (f"example {codes[number]}", True),
        "a common word": ("sale", True),
    }


def _search_cost(server, text, is_found):
    before = server.cpu_seconds()
    for _ in range(PAGES):
        page = server.api.get("/links", params={"q": text}).raise_for_status().json()
    expect(bool(page["items"]) == is_found, f"the search for {text} has a wrong result")
    return (server.cpu_seconds() - before) / PAGES


def _redirects_during_searches(bench, server, size):
    """Measure the redirects' p99 with and without searches that read every link."""
    seconds = bench.wrk.seconds
    with ThreadPoolExecutor(1) as thread:
        load = SteadyLoad(server.port, bench.stock.codes(size), RATE)
        load.p99(seconds)
        quiet, busy, durations = [], [], []
        for _ in range(bench.yardstick.rounds):
            quiet.append(load.p99(seconds))
            stop = threading.Event()
            searching = thread.submit(_search_in_vain, server, stop)
            try:
                busy.append(load.p99(seconds))
            finally:
                stop.set()
            durations += searching.result()
    report.note(f"At {RATE:,} redirects a second over {size:,} links:")
    report.figure("p99", statistics.median(quiet) * 1e3, " ms", digits=2)
    report.figure("p99 during searches", statistics.median(busy) * 1e3, " ms", digits=2)
    ratios = [during / before for before, during in zip(quiet, busy, strict=True)]
    name = f"the one over the other ({min(ratios):.2f}-{max(ratios):.2f})"
    report.figure(name, statistics.median(ratios), "×", 2, digits=2)
    report.figure("a search that reads every link", statistics.median(durations), " s", digits=1)


def _search_in_vain(server, stop):
    """Repeat a search that the index cannot help until stopped, and return each one's seconds."""
    durations = []
    while not stop.is_set():
        began = time.monotonic()
        page = server.api.get("/links", params={"q": "!!"}).raise_for_status().json()
        expect(page == {"items": [], "next_cursor": None}, "the search did not run to its end")
        durations.append(time.monotonic() - began)
    return durations
