"""Runs the queries for reports and lists of clicks on DuckDB.

Text from users is always bound as a parameter. Only numbers are written into the SQL.
"""

import itertools
import time
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import (
    BOT,
    LABEL_SEPARATOR,
    TABLE_OF,
    TABLES,
    Cursor,
    DuckDbFile,
)
from hopline.clicks.models.reports import (
    MAX_TOP,
    NEWEST_FIRST,
    STEP,
    ClickFilter,
    ClickReport,
    Counts,
    Dimension,
    LabelFilter,
    StoredClick,
)
from hopline.clicks.periods import grain_of, series_by_link
from hopline.core.clock import DAY, END_OF_9999, MICROSECONDS, MINUTE, microseconds

# Up to this many link ids are written into the SQL, which lets DuckDB skip other links' row groups.
MAX_LISTED_LINKS = 100

# Distinct visitors are counted among about this many clicks at a time, to limit the memory it
# takes.
VISITORS_SLICE = 1_000_000
# The growing windows, in seconds, in which the newest clicks are sought until there are enough.
WINDOWS = [MINUTE * 8**power for power in range(9)]

_KEYS = [table.key for table in TABLES]

# `part` is the link or, for a single link, the variant. Each grouping set costs one pass.
_GROUPS = f"""
groups AS MATERIALIZED (
    SELECT {{step}} AS step, {{part}} AS part, {", ".join(_KEYS)}, count(*) AS clicks
    FROM people GROUP BY GROUPING SETS (step, part, {", ".join(_KEYS)})
    UNION ALL BY NAME
    SELECT {{step}} AS step, {{part}} AS part, sum(clicks)::BIGINT AS clicks
    FROM (SELECT *, 0 AS arm FROM summarised WHERE clicks > 0) GROUP BY GROUPING SETS (step, part)
)
"""

_LABELS_WITH_ONE_OF = f"""
SELECT labels FROM (
    SELECT labels, unnest(string_split(labels, chr({ord(LABEL_SEPARATOR)}))) AS label
    FROM (SELECT DISTINCT labels FROM mirrored_links)
) WHERE label IN (SELECT unnest(?::VARCHAR[]))
"""
_UNSWEPT = "SELECT link_id FROM erased_links WHERE NOT is_swept"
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

    def report(self, click_filter: ClickFilter, top: int) -> ClickReport:
        is_one_link = click_filter.is_one_link
        part = "nullif(arm, 0)" if is_one_link else "link_id"
        groups = _GROUPS.format(step=_step(STEP), part=part)
        query = f", {groups} {_rankings(top, MAX_TOP if is_one_link else top)}"
        found: dict[str, dict[Any, int]] = defaultdict(dict)
        with self._file.transaction() as cursor:
            filtered = _FilteredQuery(cursor, click_filter)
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
            filtered = _FilteredQuery(cursor, ClickFilter(list(ends), end=max(ends.values())))
            return dict(filtered.rows(_VISITS_BEFORE))

    def trends(self, link_ids: Sequence[int], bounds: Sequence[int]) -> dict[int, list[int]]:
        columns = f"link_id, {_step(grain_of(bounds))}"
        with self._file.transaction() as cursor:
            rows = _FilteredQuery(cursor, ClickFilter(link_ids, bounds[0], bounds[-1])).rows(
                f"SELECT {columns}, count(*) FROM people GROUP BY ALL "
                f"UNION ALL SELECT {columns}, clicks FROM summarised"
            )
        return series_by_link(link_ids, bounds, rows)

    def newest(
        self, click_filter: ClickFilter, limit: int, skip: int, with_bots: bool = False
    ) -> list[StoredClick]:
        joins = " ".join(f"JOIN {table.name} USING ({table.key})" for table in TABLES)
        view = _view(with_bots)
        with self._file.transaction() as cursor:
            filtered = _FilteredQuery(cursor, click_filter)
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
                f"AND microsecond BETWEEN {first} AND {last}) {joins} "
                f"ORDER BY {NEWEST_FIRST} LIMIT {limit:d} OFFSET {skip:d}"
            )
        return list(map(StoredClick._make, rows))

    def _rows(self, click_filter: ClickFilter, query: str) -> list[Any]:
        with self._file.transaction() as cursor:
            return _FilteredQuery(cursor, click_filter).rows(query)


class _FilteredQuery:
    """Runs queries on the rows that a `ClickFilter` selects.

    A query can read three views: `filtered` has the clicks, `people` has those that are not by
    bots, and `summarised` has the daily summaries.
    """

    def __init__(self, cursor: Cursor, click_filter: ClickFilter) -> None:
        self._cursor = cursor
        self._end = click_filter.end
        self._names = list(click_filter.filters.values())
        scope = self._links(click_filter)
        if click_filter.start is not None:
            scope += f" AND microsecond >= {microseconds(click_filter.start)}"
        if click_filter.end is not None:
            scope += f" AND microsecond < {microseconds(click_filter.end)}"
        filters = "".join(f" AND {_has_name(dimension)}" for dimension in click_filter.filters)
        if click_filter.arm is not None:
            filters += f" AND arm = {click_filter.arm:d}"
        self._views = f"""
            WITH filtered AS NOT MATERIALIZED (FROM clicks WHERE {scope}{filters}),
            people AS NOT MATERIALIZED (FROM filtered WHERE agent_id <> {BOT}),
            summarised AS NOT MATERIALIZED (FROM summaries WHERE {"false" if filters else scope})
        """

    def rows(self, query: str) -> list[Any]:
        return self._cursor.execute(self._views + query, self._names).fetchall()

    def start_of_newest(self, view: str, clicks: int) -> int:
        """Return a microsecond since which the view has at least this many clicks, or else 0.

        Older clicks then need no sorting.
        """
        for window in WINDOWS:
            start = microseconds((self._end or time.time()) - window)
            [(count,)] = self.rows(f"SELECT count(*) FROM {view} WHERE microsecond >= {start}")
            if count >= clicks:
                return start
        return 0

    def _links(self, click_filter: ClickFilter) -> str:
        """Return the condition that a row belongs to one of the filter's links."""
        if click_filter.labels:
            return self._with_labels(click_filter.labels)
        if click_filter.link_ids is not None:
            return self._among(click_filter.link_ids)
        condition = f"NOT ({self._among(click_filter.erased_ids)})"
        if self._cursor.execute(f"{_UNSWEPT} LIMIT 1").fetchall():
            condition += f" AND link_id NOT IN ({_UNSWEPT})"
        return condition

    def _with_labels(self, labels: LabelFilter) -> str:
        # An answer takes several queries, which share one pass over the mirror.
        conditions = f" AND labels IN ({_LABELS_WITH_ONE_OF})" * len(labels.choices)
        self._cursor.execute(
            "CREATE TEMPORARY TABLE labelled AS SELECT link_id FROM mirrored_links "
            f"WHERE generation = {labels.generation:d}{conditions}",
            list(map(list, labels.choices)),
        )
        few = self._cursor.execute(f"FROM labelled LIMIT {MAX_LISTED_LINKS + 1}").fetchall()
        if len(few) > MAX_LISTED_LINKS:
            return "link_id IN (FROM labelled)"
        return self._among([link_id for (link_id,) in few])

    def _among(self, ids: Sequence[int]) -> str:
        if len(ids) <= MAX_LISTED_LINKS:
            return f"link_id IN ({', '.join(f'{each:d}' for each in ids)})" if ids else "false"
        self._cursor.register("filtered_links", arrow_table(link_id=array("q", ids)))
        return "link_id IN (FROM filtered_links)"


def _view(with_bots: bool) -> str:
    return "filtered" if with_bots else "people"


def _has_name(dimension: Dimension) -> str:
    table, key, _ = TABLE_OF[dimension]
    return f"{key} IN (SELECT {key} FROM {table} WHERE lower({dimension}) = lower(?))"


def _step(length: int) -> str:
    """Return SQL for the second at which a click's step of `length` seconds begins."""
    return f"microsecond // {length * MICROSECONDS} * {length}"


def _counts(filtered: _FilteredQuery, steps: Mapping[int, int]) -> Counts:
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
    rankings = [steps, f"{parts} {order} LIMIT {top_parts:d}"] + [
        f"SELECT '{dimension}', NULL, {dimension}, sum(clicks) "
        f"FROM groups JOIN {table.name} USING ({table.key}) GROUP BY ALL {order} LIMIT {top:d}"
        for dimension, table in TABLE_OF.items()
    ]
    return " UNION ALL ".join(f"({ranking})" for ranking in rankings) + f" {order}"
