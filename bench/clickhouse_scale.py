"""The scenario that compares ClickHouse's reports with those on ten times the links and clicks.

The engine makes up the links' clicks by itself. A day has as many as in the scenario `scale`, but
there are fewer days, so that it takes minutes.
"""

import math
import statistics
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from more_itertools import chunked

from bench import report
from bench.clicks import START
from bench.measure import expect
from bench.samples import TAG
from bench.scale import FLAT, MAX_REPORT_SECONDS
from bench.scale_data import CLICKS_OF_A_LINK, GROUP_CLICKS, GROUP_LINKS, GROUP_TAG
from bench.servers import wait_until
from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse.mirror import ClickHouseMirror
from hopline.clicks.clickhouse.reader import ClickHouseClickReader
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.tables import CLICKS
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.mirror.follower import ROWS_IN_A_STEP
from hopline.clicks.mirror.models import ALL_LINKS, MirroredLink, MirrorProgress, labels_of
from hopline.clicks.models.reports import DEFAULT_TOP, ClickFilter, LabelFilter
from hopline.core.clock import DAY, HOUR, MICROSECONDS
from hopline.core.service_urls import CLICKHOUSE_SCHEMES, ServiceUrl
from tests.support.clickhouse import clickhouse_server

DAYS = 9
GENERATION = 1
BUSIEST = 1

_SPAN = DAYS * DAY * MICROSECONDS
_RAGGED = {"start": START + DAY + 25_873, "end": START + 7 * DAY + 60_761}
_KATHMANDU = 23 * HOUR // 4
_RANGES = {
    "": {},
    ", a ragged range": _RAGGED,
    ", a week in Kathmandu": {
        "start": START + DAY - _KATHMANDU,
        "end": START + 8 * DAY - _KATHMANDU,
    },
    ", a day in Shanghai": {"start": START + 112 * HOUR, "end": START + 136 * HOUR},
}
_GROUPS = {"team": "team:1", "tag": f"tag:{GROUP_TAG}", "campaign": "campaign:1"}

# The columns have about as many values as those of `bench.clicks`.
_MAKE_CLICKS = f"""
INSERT INTO {CLICKS} (
    link_id, microsecond, mark, clicks, bots, visitor, referrer, country, browser, os, device
)
WITH intHash64(number + link_id) AS dice,
    dice % 21 = 0 AS is_bot, intDiv(dice, 21) % 4 + 1 AS agent
SELECT link_id, {START * MICROSECONDS} + toInt64(progress * {_SPAN}),
    number, NOT is_bot, is_bot, toInt64(intHash64(dice)),
    concat('site', toString(intDiv(dice, 100) % 198), '.example.org'),
    char(65 + intDiv(dice, 100000) % 8, 65 + intDiv(dice, 1000000) % 8),
    if(is_bot, '', ['Chrome', 'Safari', 'WeChat', 'Firefox'][agent]),
    if(is_bot, '', ['Windows', 'iOS', 'Android', 'macOS'][agent]),
    if(is_bot, '', ['desktop', 'mobile', 'mobile', 'desktop'][agent])
FROM ({{clicks}}) SETTINGS min_insert_block_size_rows = {2**30}, min_insert_block_size_bytes = 0
"""


def clickhouse_scale(bench):
    """Measure the engine's CPU time for each report at both sizes, and print how much it grew."""
    sizes = (3 * bench.links, 30 * bench.links)
    report.note(f"At {sizes[0]:,} and {sizes[1]:,} links, with {CLICKS_OF_A_LINK} clicks a link:")
    with clickhouse_server() as engine, ExitStack() as stack:
        servers = [stack.enter_context(_filled(engine, size)) for size in sizes]
        wait_for_merges(engine)
        _compare_reports(engine, servers, bench.yardstick.rounds)


def wait_for_merges(engine):
    wait_until(lambda: not engine.run("SELECT 1 FROM system.merges"), "merges to end")


def _compare_reports(engine, servers, rounds):
    """Ask both servers for each report in turn, and print the medians."""
    readers = list(map(ClickHouseClickReader, servers))
    for name, wanted in _reports():
        turns = [[_turn(engine, reader, wanted) for reader in readers] for _ in range(rounds)]
        (small, _), (large, seconds) = (
            map(statistics.median, zip(*of_size, strict=True))
            for of_size in zip(*turns, strict=True)
        )
        costs = f"{name}, ms: {small * 1e3:,.0f}; {large * 1e3:,.0f}"
        report.figure(costs, large / small, "×", FLAT, digits=2)
        report.figure("  the larger takes", seconds, " s", MAX_REPORT_SECONDS, digits=2)


def _reports():
    for name, link_ids in [("all links", None), ("the busiest link", [BUSIEST])]:
        for detail, bounds in _RANGES.items():
            yield name + detail, ClickFilter(link_ids, **bounds)
    for name, label in _GROUPS.items():
        group = ClickFilter(labels=LabelFilter(GENERATION, [[label]]))
        yield f"a {name}", group
        if name == "team":
            yield "a team, a ragged range", replace(group, **_RAGGED)


def _turn(engine, reader, wanted):
    """Ask for a report as the API does, and return the engine's CPU seconds and the wall's."""
    before, began = engine.engine_seconds(), time.monotonic()
    counts = reader.report(wanted, DEFAULT_TOP).counts
    if not wanted.is_one_link:
        reader.results.tags(wanted, GENERATION, DEFAULT_TOP)
    seconds = time.monotonic() - began
    expect(counts.clicks > 0, "an empty report")
    if wanted.labels and not wanted.start:
        expect(counts.clicks + counts.bots == GROUP_CLICKS, "a group has other clicks")
    return engine.engine_seconds() - before, seconds


@contextmanager
def _filled(engine, size):
    with closing(SingleServer(ServiceUrl.parse(engine.new_url(), CLICKHOUSE_SCHEMES))) as server:
        add_links(server, size)
        add_clicks(server, size)
        store = ClickHouseClickStore(server, time.time)
        while store.compact():
            pass
        yield server


def add_links(server, size):
    """Mirror the links. Those of the team and the tag are spread evenly over all ids.

    Of the others, one in a hundred has another tag, and one in a hundred has been edited.
    """
    mirror, stride = ClickHouseMirror(server), size // GROUP_LINKS
    plain = labels_of(1, None, 0, (), None)

    def link(link_id):
        labels = plain
        if link_id > size:
            labels = labels_of(1, None, 0, (), 1)
        elif link_id % stride == stride - 2:
            labels = labels_of(1, 1, 0, (), None)
        elif link_id % stride == stride - 3:
            labels = labels_of(1, None, 0, [GROUP_TAG], None)
        elif link_id % 100 == 99:
            labels = labels_of(1, None, 0, [TAG], None)
        code = f"{link_id * 2_654_435_761 % 2**32:x}"
        return MirroredLink(0, code, link_id, link_id, labels, has_new_code=link_id % 100 != 50)

    last_id = size + GROUP_LINKS
    progress = MirrorProgress(GENERATION, FeedPosition(last_id, START), ALL_LINKS)
    for link_ids in chunked(range(1, last_id + 1), 10 * ROWS_IN_A_STEP):
        mirror.save(progress, list(map(link, link_ids)))


def add_clicks(server, size):
    """Store each group's clicks, and spread the rest log-uniformly over the other links.

    Each day becomes one part, in which its clicks lie as they do after all merges.
    """
    server.run(f"SYSTEM STOP MERGES {CLICKS}")
    stride, member = size // GROUP_LINKS, f"(number % {GROUP_LINKS} + 1)"
    drawn = f"toInt64(pow({size}, intHash32(number) / {2**32}))"
    other = f"if({drawn} % {stride} IN ({stride - 2}, {stride - 3}), {drawn} - 2, {drawn})"
    counts = {
        f"{member} * {stride} - 2": GROUP_CLICKS,
        f"{member} * {stride} - 3": GROUP_CLICKS,
        f"{member} + {size}": GROUP_CLICKS,
        other: size * CLICKS_OF_A_LINK - len(_GROUPS) * GROUP_CLICKS,
    }
    for day in range(DAYS):
        selects = []
        for link_id, count in counts.items():
            first, end = (math.ceil(count * each / DAYS) for each in (day, day + 1))
            selects.append(
                f"SELECT number, toInt64({link_id}) AS link_id, number / {count} AS progress "
                f"FROM numbers({first}, {end - first})"
            )
        server.run(_MAKE_CLICKS.format(clicks=" UNION ALL ".join(selects)))
