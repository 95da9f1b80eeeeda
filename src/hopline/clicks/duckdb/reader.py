"""Runs the queries for reports and lists of clicks on DuckDB."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, DuckDbFile
from hopline.clicks.duckdb.feed import DuckDbFeed
from hopline.clicks.duckdb.filtering import FilteredQuery
from hopline.clicks.duckdb.names import NAME_JOINS, TABLE_OF
from hopline.clicks.duckdb.results import DuckDbResults
from hopline.clicks.duckdb.rollups.coverage import Coverage
from hopline.clicks.duckdb.rollups.tables import rolled_up_to, step_of
from hopline.clicks.duckdb.rollups.top_links import top_links
from hopline.clicks.duckdb.rollups.visitors import count_visitors
from hopline.clicks.models.reports import (
    NEWEST_FIRST,
    STEP,
    ClickFilter,
    ClickReport,
    Counts,
    StoredClick,
)
from hopline.clicks.periods import grain_of, series_by_link
from hopline.clicks.ports import ClickFeed, ResultReader
from hopline.core.clock import MICROSECONDS

_SUMMARISED_DETAILS = f"""
SELECT if(grouping(link_id) = 0, 'link_id', 'step'), coalesce(link_id, step), sum(clicks)::BIGINT
FROM (SELECT *, {step_of(STEP)} AS step FROM summarised WHERE clicks > 0)
GROUP BY GROUPING SETS (step, link_id)
"""
# The table `counted` holds the counts of a report, by the kinds and ids of `details_of`.
_SUMMED = """
WITH summed AS MATERIALIZED (
    SELECT kind, id, sum(clicks)::BIGINT AS clicks FROM counted WHERE kind <> 'link_id'
    GROUP BY ALL HAVING sum(clicks) > 0
)
"""
_COUNTED_LINKS = "SELECT id AS link_id, clicks FROM counted WHERE kind = 'link_id'"
_IS_BOT = f"kind = 'agent_id' AND id = {BOT}"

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
        found: dict[str, dict[Any, int]] = defaultdict(dict)
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, click_filter)
            if is_one_link and _is_quiet(filtered):
                filtered.select_once()
            coverage = Coverage(filtered)
            details = coverage.details(() if is_one_link else ("link_id",))
            filtered.save("counted", f"{details} UNION ALL {_SUMMARISED_DETAILS}")
            for kind, number, name, clicks in cursor.execute(_rankings(top)).fetchall():
                found[kind][number if name is None else name] = clicks
            found["part"] = (
                found["arm"] if is_one_link else top_links(coverage, _COUNTED_LINKS, top)
            )
            counts = _counts(filtered, sum(found["step"].values()), found["bots"].get(BOT, 0))
        return ClickReport.of(click_filter, counts, found)

    def count(self, click_filter: ClickFilter, with_bots: bool = False) -> int:
        with self._file.transaction() as cursor:
            return _visits(
                FilteredQuery(cursor, click_filter), "true" if with_bots else f"agent_id <> {BOT}"
            )

    def bots(self, click_filter: ClickFilter) -> int:
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, click_filter)
            [(_, _, summarised)] = filtered.rows(_SUMMARISED)
            return _visits(filtered, f"agent_id = {BOT}") + (summarised or 0)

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


def _is_quiet(filtered: FilteredQuery) -> bool:
    """Return whether the filter's link has so few clicks that finding them is most of the work."""
    is_busy = filtered.cursor.execute(f"FROM busy_links WHERE {filtered.links}").fetchall()
    return not is_busy and rolled_up_to(filtered.cursor) > 0


def _visits(filtered: FilteredQuery, of_agents: str) -> int:
    """Count the single clicks that meet a condition on `agent_id`."""
    coverage = Coverage(filtered)
    query = f"SELECT count(*) FROM filtered WHERE {of_agents}"
    if not coverage.is_empty:
        agents = (
            f"SELECT id AS agent_id, clicks FROM ({coverage.details()}) WHERE kind = 'agent_id'"
        )
        query = f"SELECT sum(clicks) FROM ({agents}) WHERE {of_agents}"
    return int(filtered.rows(query)[0][0] or 0)


def _counts(filtered: FilteredQuery, clicks: int, single_bots: int) -> Counts:
    old_clicks, old_visitors, old_bots = (each or 0 for each in filtered.rows(_SUMMARISED)[0])
    visitors, is_estimated = count_visitors(filtered, clicks - old_clicks)
    return Counts(clicks, visitors + old_visitors, single_bots + old_bots, old_clicks, is_estimated)


def _rankings(top: int) -> str:
    """Return SQL for a report's rows: the kind of grouping, a number or a name, and the clicks."""
    order = "ORDER BY 4 DESC, 2, 3"
    rankings = [
        "SELECT kind, id, NULL, clicks FROM summed WHERE kind IN ('step', 'arm', 'rule')",
        f"SELECT 'bots', id, NULL, clicks FROM summed WHERE {_IS_BOT}",
    ] + [
        f"SELECT '{dimension}', NULL, {dimension}, sum(clicks) "
        f"FROM summed JOIN {table.name} ON id = {table.key} "
        f"WHERE kind = '{table.key}' AND NOT ({_IS_BOT}) GROUP BY ALL {order} LIMIT {top:d}"
        for dimension, table in TABLE_OF.items()
    ]
    return _SUMMED + " UNION ALL ".join(f"({ranking})" for ranking in rankings) + f" {order}"
