"""Runs the queries for reports and lists of clicks on DuckDB."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import (
    BOT,
    NAME_JOINS,
    TABLE_OF,
    TABLES,
    DuckDbFile,
)
from hopline.clicks.duckdb.feed import DuckDbFeed
from hopline.clicks.duckdb.filtering import FilteredQuery, step_of
from hopline.clicks.duckdb.results import DuckDbResults
from hopline.clicks.models.reports import (
    MAX_TOP,
    NEWEST_FIRST,
    STEP,
    ClickFilter,
    ClickReport,
    Counts,
    StoredClick,
)
from hopline.clicks.periods import grain_of, series_by_link
from hopline.clicks.ports import ClickFeed, ResultReader
from hopline.core.clock import DAY, END_OF_9999, MICROSECONDS

# Distinct visitors are counted among about this many clicks at a time, to limit the memory it
# takes.
VISITORS_SLICE = 1_000_000

_KEYS = [table.key for table in TABLES]
# These three have few combinations, so they share one pass.
_GROUPINGS = "agent_id, referrer_id, place_id, (visit_id, utm_id, rule)"

# `part` is the link or, for a single link, the variant. Each grouping set costs one pass.
_GROUPS = f"""
groups AS MATERIALIZED (
    SELECT {{step}} AS step, {{part}} AS part, rule, {", ".join(_KEYS)}, count(*) AS clicks
    FROM people GROUP BY GROUPING SETS (step, part, {_GROUPINGS})
    UNION ALL BY NAME
    SELECT {{step}} AS step, {{part}} AS part, sum(clicks)::BIGINT AS clicks
    FROM (SELECT *, 0 AS arm FROM summarised WHERE clicks > 0) GROUP BY GROUPING SETS (step, part)
)
"""

_SUMMARISED = "SELECT sum(clicks), sum(visitors), sum(bots) FROM summarised"
_BOTS = f"""
SELECT link_id, 1 AS bots FROM filtered WHERE agent_id = {BOT}
UNION ALL SELECT link_id, bots FROM summarised WHERE bots > 0
"""
_VISITS_BEFORE = f"""
SELECT link_id, sum(visits) FROM (
    SELECT link_id, microsecond, 1 AS visits FROM filtered
    UNION ALL SELECT link_id, microsecond, clicks + bots FROM summarised
) JOIN ends USING (link_id) WHERE microsecond < end_second * {MICROSECONDS} GROUP BY link_id
"""


class DuckDbClickReader:
    """Implements `ClickReader` on DuckDB. Each answer is read in one transaction."""

    def __init__(self, file: DuckDbFile) -> None:
        self._file = file
        self.results: ResultReader = DuckDbResults(file)
        self.feed: ClickFeed = DuckDbFeed(file)

    def report(self, click_filter: ClickFilter, top: int) -> ClickReport:
        is_one_link = click_filter.is_one_link
        part = "nullif(arm, 0)" if is_one_link else "link_id"
        groups = _GROUPS.format(step=step_of(STEP), part=part)
        query = f", {groups} {_rankings(top, MAX_TOP if is_one_link else top)}"
        found: dict[str, dict[Any, int]] = defaultdict(dict)
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, click_filter)
            for kind, number, name, clicks in filtered.rows(query):
                found[kind][number if name is None else name] = clicks
            counts = _counts(filtered, found["step"])
        return ClickReport.of(click_filter, counts, found)

    def count(self, click_filter: ClickFilter, with_bots: bool = False) -> int:
        [(clicks,)] = self._rows(click_filter, f"SELECT count(*) FROM {_view(with_bots)}")
        return int(clicks)

    def bots(self, click_filter: ClickFilter) -> int:
        [(bots,)] = self._rows(click_filter, f"SELECT coalesce(sum(bots), 0) FROM ({_BOTS})")
        return int(bots)

    def bots_by_link(self, click_filter: ClickFilter, limit: int, after: int = 0) -> dict[int, int]:
        query = f"SELECT link_id, sum(bots) FROM ({_BOTS}) WHERE link_id > {after:d}"
        return dict(self._rows(click_filter, f"{query} GROUP BY 1 ORDER BY 1 LIMIT {limit:d}"))

    def visits_before(self, ends: Mapping[int, int]) -> dict[int, int]:
        table = arrow_table(link_id=array("q", ends), end_second=array("q", ends.values()))
        with self._file.transaction() as cursor:
            cursor.register("ends", table)
            filtered = FilteredQuery(cursor, ClickFilter(list(ends), end=max(ends.values())))
            return dict(filtered.rows(_VISITS_BEFORE))

    def trends(self, link_ids: Sequence[int], bounds: Sequence[int]) -> dict[int, list[int]]:
        columns = f"link_id, {step_of(grain_of(bounds))}"
        with self._file.transaction() as cursor:
            rows = FilteredQuery(cursor, ClickFilter(link_ids, bounds[0], bounds[-1])).rows(
                f"SELECT {columns}, count(*) FROM people GROUP BY ALL "
                f"UNION ALL SELECT {columns}, clicks FROM summarised"
            )
        return series_by_link(link_ids, bounds, rows)

    def newest(
        self, click_filter: ClickFilter, limit: int, skip: int, with_bots: bool = False
    ) -> list[StoredClick]:
        view = _view(with_bots)
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, click_filter)
            recent = (
                f"FROM {view} WHERE microsecond >= {filtered.start_of_newest(view, skip + limit)}"
            )
            # Find the page's range of times first, so that only its clicks are joined to names.
            times = f"SELECT microsecond {recent} ORDER BY 1 DESC LIMIT {limit:d} OFFSET {skip:d}"
            [(first, last)] = filtered.rows(
                f"SELECT min(microsecond), max(microsecond) FROM ({times})"
            )
            if first is None:
                return []
            if skip:
                skip -= filtered.rows(f"SELECT count(*) {recent} AND microsecond > {last}")[0][0]
            rows = filtered.rows(
                f"SELECT {', '.join(StoredClick._fields)} FROM ("
                f"SELECT *, agent_id = {BOT} AS is_bot {recent} "
                f"AND microsecond BETWEEN {first} AND {last}) {NAME_JOINS} "
                f"ORDER BY {NEWEST_FIRST} LIMIT {limit:d} OFFSET {skip:d}"
            )
        return list(map(StoredClick._make, rows))

    def _rows(self, click_filter: ClickFilter, query: str) -> list[Any]:
        with self._file.transaction() as cursor:
            return FilteredQuery(cursor, click_filter).rows(query)


def _view(with_bots: bool) -> str:
    return "filtered" if with_bots else "people"


def _counts(filtered: FilteredQuery, steps: Mapping[int, int]) -> Counts:
    """Work out a report's headline numbers, counting visitors a few days at a time."""
    visits = visitors = 0
    for start, end in itertools.pairwise(_slice_bounds(steps)):
        [(more_visits, more_visitors)] = filtered.rows(
            f"SELECT count(*), count(DISTINCT if(agent_id = {BOT}, NULL, visitor)) FROM filtered "
            f"WHERE microsecond >= {start * MICROSECONDS} AND microsecond < {end * MICROSECONDS}"
        )
        visits, visitors = visits + more_visits, visitors + more_visitors
    old_clicks, old_visitors, old_bots = (each or 0 for each in filtered.rows(_SUMMARISED)[0])
    clicks = sum(steps.values())
    bots = visits - (clicks - old_clicks)
    return Counts(clicks, visitors + old_visitors, bots + old_bots, without_details=old_clicks)


def _slice_bounds(steps: Mapping[int, int]) -> Iterator[int]:
    """Yield the bounds that divide all time into slices of about `VISITORS_SLICE` clicks.

    They fall on UTC midnights. A visitor's id changes with the UTC day, so none is in two slices.
    """
    yield 0
    midnight = clicks = 0
    for step in sorted(steps):
        if step >= midnight and clicks >= VISITORS_SLICE:
            yield midnight
            clicks = 0
        midnight, clicks = step // DAY * DAY + DAY, clicks + steps[step]
    yield int(END_OF_9999) + 1


def _rankings(top: int, top_parts: int) -> str:
    """Return SQL for a report's rows: the kind of grouping, a number or a name, and the clicks."""
    order = "ORDER BY 4 DESC, 2, 3"
    steps = "SELECT 'step', step, NULL, sum(clicks) FROM groups WHERE step IS NOT NULL GROUP BY ALL"
    parts = "SELECT 'part', part, NULL, sum(clicks) FROM groups WHERE part NOTNULL GROUP BY ALL"
    rules = "SELECT 'rule', rule, NULL, sum(clicks) FROM groups WHERE rule <> 0 GROUP BY ALL"
    rankings = [steps, *(f"{each} {order} LIMIT {top_parts:d}" for each in (parts, rules))] + [
        f"SELECT '{dimension}', NULL, {dimension}, sum(clicks) "
        f"FROM groups JOIN {table.name} USING ({table.key}) GROUP BY ALL {order} LIMIT {top:d}"
        for dimension, table in TABLE_OF.items()
    ]
    return " UNION ALL ".join(f"({ranking})" for ranking in rankings) + f" {order}"
