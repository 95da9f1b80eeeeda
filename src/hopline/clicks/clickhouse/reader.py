"""Runs the queries for reports and lists of clicks on ClickHouse."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.feed import ClickHouseFeed
from hopline.clicks.clickhouse.filtering import IS_PERSON, FilteredQuery, step_of, time_conditions
from hopline.clicks.clickhouse.results import ClickHouseResults
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    IS_CLICK,
    IS_COUNTED,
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
from hopline.clicks.ports import ClickFeed, ResultReader
from hopline.core.clock import DAY, HOUR, MICROSECONDS, MINUTE, Clock

# The growing windows, in seconds, in which the newest clicks are sought before all time is read.
WINDOWS = (MINUTE, HOUR, DAY, 30 * DAY)

_KINDS = ("step", "part", "rule", "visitor", *Dimension)
_KIND = ", ".join(f"grouping({kind}) = 0, '{kind}'" for kind in _KINDS)

# Visitors are counted as one more grouping, because a grouping can spill to disk and a set cannot.
# In each row, the keys of the other groupings are 0 or empty.
_REPORT = f"""
SELECT kind, number, name,
    sum(if(kind = 'visitor', 1, weight)) AS size,
    sum(all_bots), sum(all_clicks - people), sum(summarised_visitors)
FROM (
    SELECT multiIf({_KIND}, '') AS kind, step + part + rule AS number,
        concat({", ".join(Dimension)}) AS name,
        sum(clicks) AS all_clicks, countIf({IS_PERSON}) AS people,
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

    def __init__(self, server: ClickHouse, clock: Clock = time.time) -> None:
        self._server = server
        self.results: ResultReader = ClickHouseResults(server)
        self.feed: ClickFeed = ClickHouseFeed(server, clock)

    def report(self, click_filter: ClickFilter, top: int) -> ClickReport:
        is_one_link = click_filter.is_one_link
        query = _REPORT.format(
            step=step_of(STEP),
            part="arm" if is_one_link else "link_id",
            top=f"{top:d}",
            unlimited="'step', 'part', 'rule'" if is_one_link else "'step'",
        )
        found: dict[str, dict[Any, int]] = defaultdict(dict)
        sums: Counter[str] = Counter()
        for kind, number, name, size, bots, summarised, visitors in self._rows(click_filter, query):
            if size:
                found[kind][number if kind in ("step", "part", "rule") else name] = size
            if kind == "step":
                sums.update(clicks=size, visitors=visitors, bots=bots, without_details=summarised)
        sums["visitors"] += sum(found["visitor"].values())
        counts = Counts(sums["clicks"], sums["visitors"], sums["bots"], sums["without_details"])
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
        conditions = [IS_COUNTED, *time_conditions(ClickFilter(end=max(ends.values())))]
        rows = self._server.rows(
            _VISITS_BEFORE.format(conditions=" AND ".join(conditions)),
            given={"link_id": list(ends), "end_second": list(ends.values())},
        )
        return {row[0]: row[1] for row in rows}

    def trends(self, link_ids: Sequence[int], bounds: Sequence[int]) -> dict[int, list[int]]:
        rows = self._rows(
            ClickFilter(link_ids, bounds[0], bounds[-1]),
            f"SELECT link_id, {step_of(grain_of(bounds))} AS step, sum(clicks) "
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
        return FilteredQuery(self._server, click_filter).rows(query)


def _is_listed(with_bots: bool) -> str:
    return IS_CLICK if with_bots else IS_PERSON


def _starts_of_windows(click_filter: ClickFilter) -> list[float | None]:
    end = click_filter.end or time.time()
    starts = [end - window for window in WINDOWS if end - window > (click_filter.start or 0)]
    return [*starts, click_filter.start]
