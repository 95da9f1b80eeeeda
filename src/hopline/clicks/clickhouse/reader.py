"""Runs the queries for reports and lists of clicks on ClickHouse.

Text from users is always bound as a parameter. Only numbers are written into the SQL.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hopline.clicks.clickhouse.database import (
    CLICKS,
    ERASED_LINKS,
    IS_CLICK,
    IS_COUNTED,
    MIRRORED_LINKS,
    ClickHouse,
)
from hopline.clicks.models.reports import (
    NEWEST_FIRST,
    STEP,
    ClickFilter,
    ClickReport,
    Counts,
    Dimension,
    StoredClick,
)
from hopline.clicks.periods import grain_of, series_by_link
from hopline.core.clock import DAY, HOUR, MICROSECONDS, MINUTE, microseconds

# Up to this many link ids are written into the SQL. More are sent as an external table.
MAX_LISTED_LINKS = 100
# The growing windows, in seconds, in which the newest clicks are sought before all time is read.
WINDOWS = (MINUTE, HOUR, DAY, 30 * DAY)

_IS_PERSON = f"({IS_CLICK} AND bots = 0)"

_KINDS = ("step", "part", "visitor", *Dimension)
_KIND = ", ".join(f"grouping({kind}) = 0, '{kind}'" for kind in _KINDS)

# Visitors are counted as one more grouping, because a grouping can spill to disk and a set cannot.
# In each row, the keys of the other groupings are 0 or empty.
_REPORT = f"""
SELECT kind, number, name,
    sum(if(kind = 'visitor', 1, weight)) AS size,
    sum(all_bots), sum(all_clicks - people), sum(summarised_visitors)
FROM (
    SELECT multiIf({_KIND}, '') AS kind, step + part AS number,
        concat({", ".join(Dimension)}) AS name,
        sum(clicks) AS all_clicks, countIf({_IS_PERSON}) AS people,
        sum(bots) AS all_bots, sum(visitors) AS summarised_visitors,
        if(kind IN ('step', 'part'), all_clicks, people) AS weight
    FROM (SELECT *, {{step}} AS step, toInt64({{part}}) AS part FROM filtered)
    GROUP BY GROUPING SETS ({", ".join(f"({kind})" for kind in _KINDS)})
    HAVING weight > 0 OR kind = 'step'
)
GROUP BY kind, number, name
ORDER BY size DESC, number, name
LIMIT {{top}} BY kind, if(kind IN ({{unlimited}}), number, 0)
"""

_VISITS_BEFORE = f"""
SELECT link_id, sum(visits) FROM (
    SELECT link_id, microsecond, clicks + bots AS visits FROM {CLICKS} FINAL
    WHERE {{conditions}} AND link_id IN (SELECT link_id FROM given)
) AS filtered JOIN given USING (link_id)
WHERE microsecond < end_second * {MICROSECONDS} GROUP BY link_id
"""


class ClickHouseClickReader:
    """Implements `ClickReader` on ClickHouse.

    Each answer comes from one pass over one table, which is what makes it a consistent snapshot.
    """

    def __init__(self, server: ClickHouse) -> None:
        self._server = server

    def report(self, click_filter: ClickFilter, top: int) -> ClickReport:
        is_one_link = click_filter.is_one_link
        query = _REPORT.format(
            step=_step(STEP),
            part="arm" if is_one_link else "link_id",
            top=f"{top:d}",
            unlimited="'step', 'part'" if is_one_link else "'step'",
        )
        found: dict[str, dict[Any, int]] = defaultdict(dict)
        sums: Counter[str] = Counter()
        for kind, number, name, size, bots, summarised, visitors in self._rows(click_filter, query):
            if size:
                found[kind][number if kind in ("step", "part") else name] = size
            if kind == "step":
                sums.update(clicks=size, visitors=visitors, bots=bots, without_details=summarised)
        sums["visitors"] += sum(found["visitor"].values())
        counts = Counts._make(sums[name] for name in Counts._fields)
        return ClickReport.of(click_filter, counts, found)

    def count(self, click_filter: ClickFilter, with_bots: bool = False) -> int:
        [(clicks,)] = self._rows(
            click_filter, f"SELECT countIf({_is_listed(with_bots)}) FROM filtered"
        )
        return int(clicks)

    def bots(self, click_filter: ClickFilter) -> int:
        [(bots,)] = self._rows(click_filter, "SELECT sum(bots) FROM filtered")
        return int(bots)

    def bots_by_link(self, click_filter: ClickFilter, limit: int, after: int = 0) -> dict[int, int]:
        rows = self._rows(
            click_filter,
            f"SELECT link_id, sum(bots) FROM filtered WHERE bots > 0 AND link_id > {after:d} "
            f"GROUP BY link_id ORDER BY link_id LIMIT {limit:d}",
        )
        return {row[0]: row[1] for row in rows}

    def visits_before(self, ends: Mapping[int, int]) -> dict[int, int]:
        conditions = _conditions(ClickFilter(end=max(ends.values())))
        rows = self._server.rows(
            _VISITS_BEFORE.format(conditions=" AND ".join(conditions)),
            given={"link_id": list(ends), "end_second": list(ends.values())},
        )
        return {row[0]: row[1] for row in rows}

    def trends(self, link_ids: Sequence[int], bounds: Sequence[int]) -> dict[int, list[int]]:
        rows = self._rows(
            ClickFilter(link_ids, bounds[0], bounds[-1]),
            f"SELECT link_id, {_step(grain_of(bounds))} AS step, sum(clicks) "
            "FROM filtered GROUP BY link_id, step",
        )
        return series_by_link(link_ids, bounds, rows)

    def newest(
        self, click_filter: ClickFilter, limit: int, skip: int, with_bots: bool = False
    ) -> list[StoredClick]:
        query = (
            f"SELECT {', '.join(StoredClick._fields)} "
            f"FROM (SELECT *, toBool(bots) AS is_bot FROM filtered WHERE {_is_listed(with_bots)}) "
            f"ORDER BY {NEWEST_FIRST} LIMIT {limit:d} OFFSET {skip:d}"
        )
        # Most pages are found among the latest clicks, and older ones then need no reading.
        for start in _starts_of_windows(click_filter):
            rows = self._rows(replace(click_filter, start=start), query)
            if len(rows) == limit:
                break
        return list(map(StoredClick._make, rows))

    def _rows(self, click_filter: ClickFilter, query: str) -> Sequence[Sequence[Any]]:
        """Run a query that reads the filter's clicks and summaries from the view `filtered`."""
        links = _links(click_filter)
        conditions = " AND ".join([links.condition, *_conditions(click_filter)])
        names = {dimension.value: name for dimension, name in click_filter.filters.items()}
        return self._server.rows(
            f"WITH filtered AS (SELECT * FROM {CLICKS} FINAL WHERE {conditions}) {query}",
            {**names, **links.parameters},
            {"link_id": links.given} if links.given else None,
        )


class _Links(NamedTuple):
    """The condition that a row belongs to one of some links, with the data that it refers to."""

    condition: str
    parameters: Mapping[str, list[str]] = {}
    given: Sequence[int] = ()


def _links(click_filter: ClickFilter) -> _Links:
    if labels := click_filter.labels:
        choices = {f"labels_{index}": list(choice) for index, choice in enumerate(labels.choices)}
        conditions = "".join(f" AND hasAny(labels, {{{name}:Array(String)}})" for name in choices)
        labelled = (
            f"SELECT link_id FROM {MIRRORED_LINKS} FINAL "
            f"WHERE generation = {labels.generation:d}{conditions}"
        )
        return _Links(f"link_id IN ({labelled})", choices)
    if click_filter.link_ids is not None:
        return _among(click_filter.link_ids)
    erased = _among(click_filter.erased_ids)
    is_listed = f"link_id IN (SELECT link_id FROM {ERASED_LINKS})"
    return erased._replace(condition=f"NOT ({erased.condition} OR {is_listed})")


def _among(ids: Sequence[int]) -> _Links:
    if len(ids) > MAX_LISTED_LINKS:
        return _Links("link_id IN given", given=ids)
    return _Links(f"link_id IN ({', '.join(f'{each:d}' for each in ids)})" if ids else "0")


def _is_listed(with_bots: bool) -> str:
    return IS_CLICK if with_bots else _IS_PERSON


def _starts_of_windows(click_filter: ClickFilter) -> list[float | None]:
    end = click_filter.end or time.time()
    starts = [end - window for window in WINDOWS if end - window > (click_filter.start or 0)]
    return [*starts, click_filter.start]


def _conditions(click_filter: ClickFilter) -> list[str]:
    """Return a filter's SQL conditions, apart from that on its links."""
    conditions = [IS_CLICK if click_filter.filters or click_filter.arm is not None else IS_COUNTED]
    if click_filter.start is not None:
        conditions.append(_bound(">=", microseconds(click_filter.start)))
    if click_filter.end is not None:
        conditions.append(_bound("<=", microseconds(click_filter.end) - 1))
    if click_filter.arm is not None:
        conditions.append(f"arm = {click_filter.arm:d}")
    names = [
        f"{_lower(dimension)} = {_lower(f'{{{dimension}:String}}')}"
        for dimension in click_filter.filters
    ]
    return conditions + names


def _bound(comparison: str, microsecond: int) -> str:
    """Return SQL that bounds the time in each column of the key, so that the index is used."""
    lengths = {"day": DAY * MICROSECONDS, "hour": HOUR * MICROSECONDS, "microsecond": 1}
    return " AND ".join(
        f"{column} {comparison} {microsecond // length}" for column, length in lengths.items()
    )


def _lower(text: str) -> str:
    """Return SQL that lowers text letter by letter, as DuckDB does.

    ClickHouse's own function treats two letters differently, so they are replaced first.
    """
    return f"lowerUTF8(replaceAll(replaceAll({text}, 'İ', 'i'), 'Σ', 'σ'))"


def _step(length: int) -> str:
    """Return SQL for the second at which a click's step of `length` seconds begins."""
    return f"intDiv(microsecond, {length * MICROSECONDS}) * {length}"
