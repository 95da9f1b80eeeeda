"""Runs the queries for reports and lists of clicks on ClickHouse."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hopline.clicks.clickhouse.database import ClickHouse, T
from hopline.clicks.clickhouse.feed import ClickHouseFeed
from hopline.clicks.clickhouse.filtering import IS_PERSON, FilteredQuery, step_of, time_conditions
from hopline.clicks.clickhouse.groups import grouped_clicks, largest_groups
from hopline.clicks.clickhouse.results import ClickHouseResults
from hopline.clicks.clickhouse.rollups.grouped import rows_for
from hopline.clicks.clickhouse.rollups.queries import RolledQuery, from_rollups
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    IS_CLICK,
    IS_COUNTED,
)
from hopline.clicks.models.reports import (
    MAX_EXACT_CLICKS,
    NEWEST_FIRST,
    STEP,
    ClickFilter,
    ClickReport,
    Counts,
    StoredClick,
)
from hopline.clicks.periods import grain_of, series_by_link
from hopline.clicks.ports import ClickFeed, ResultReader
from hopline.core.clock import DAY, HOUR, MICROSECONDS, MINUTE, Clock

# The growing windows, in seconds, in which the newest clicks are sought before all time is read.
WINDOWS = (MINUTE, HOUR, DAY, 30 * DAY)

_VISITS_BEFORE = f"""
SELECT link_id, sum(visits) FROM (
    SELECT link_id, microsecond, clicks + bots AS visits FROM {{clicks}} FINAL
    WHERE {{conditions}} AND link_id IN (SELECT link_id FROM given)
) AS filtered JOIN given USING (link_id)
WHERE microsecond < end_second * {MICROSECONDS} GROUP BY link_id
"""


class ClickHouseClickReader:
    """Implements `ClickReader` on ClickHouse.

    An answer's clicks are counted in one pass over `hopline_clicks`, and from rollups that never
    change. That is what makes it a consistent snapshot.
    """

    def __init__(self, server: ClickHouse, clock: Clock = time.time) -> None:
        self._server = server
        self.results: ResultReader = ClickHouseResults(server)
        self.feed: ClickFeed = ClickHouseFeed(server, clock)

    def report(self, click_filter: ClickFilter, top: int) -> ClickReport:
        rolled = self._from_breakdowns(click_filter, partial(self._rolled, click_filter, top))
        if rolled:
            return rolled
        is_one_link = click_filter.is_one_link
        groups = grouped_clicks("arm" if is_one_link else "link_id", with_visitors=True)
        rows = rows_for(self._server, click_filter, largest_groups(groups, top, is_one_link))
        return _report_of(click_filter, rows)

    def count(self, click_filter: ClickFilter, with_bots: bool = False) -> int:
        [(clicks,)] = self._rows(
            click_filter, f"SELECT countIf({_is_listed(with_bots)}) FROM filtered"
        )
        return int(clicks)

    def bots(self, click_filter: ClickFilter) -> int:
        if (bots := self._from_breakdowns(click_filter, RolledQuery.bots)) is None:
            [(bots,)] = rows_for(self._server, click_filter, "SELECT sum(bots) FROM filtered")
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
            _VISITS_BEFORE.format(
                clicks=self._server.source(CLICKS), conditions=" AND ".join(conditions)
            ),
            given={"link_id": list(ends), "end_second": list(ends.values())},
        )
        return {row[0]: row[1] for row in rows}

    def trends(self, link_ids: Sequence[int], bounds: Sequence[int]) -> dict[int, list[int]]:
        click_filter, grain = ClickFilter(link_ids, bounds[0], bounds[-1]), grain_of(bounds)
        rows = None
        if grain % STEP == 0:
            rows = from_rollups(self._server, click_filter, 0, lambda rolled: rolled.trends(grain))
        if rows is None:
            rows = self._rows(
                click_filter,
                f"SELECT link_id, {step_of(grain)} AS step, sum(clicks) "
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

    def _from_breakdowns(
        self, click_filter: ClickFilter, read: Callable[[RolledQuery], T]
    ) -> T | None:
        """Answer from the rollups that all links, or a single busy one, have of their own."""
        if click_filter.link_ids is None:
            return from_rollups(self._server, click_filter, 0, read)
        if click_filter.is_one_link:
            return from_rollups(self._server, click_filter, click_filter.link_ids[0], read)
        return None

    def _rolled(self, click_filter: ClickFilter, top: int, rolled: RolledQuery) -> ClickReport:
        report = _report_of(click_filter, rolled.groups(top))
        counts = report.counts
        is_estimated = counts.clicks > MAX_EXACT_CLICKS and counts.clicks > counts.without_details
        if is_estimated:
            visitors = rolled.estimate_visitors()
        else:
            query = f"SELECT uniqExact(visitor) FROM filtered WHERE {IS_PERSON}"
            [(visitors,)] = self._rows(click_filter, query)
        # An estimate may be too high, and more clicks may have come since they were counted.
        visitors = counts.visitors + min(visitors, counts.clicks - counts.without_details)
        counts = counts._replace(visitors=visitors, visitors_estimated=is_estimated)
        return replace(report, counts=counts)


def _report_of(click_filter: ClickFilter, groups: Sequence[Sequence[Any]]) -> ClickReport:
    """Build a report from the rows of `largest_groups`."""
    found: dict[str, dict[Any, int]] = defaultdict(dict)
    sums: Counter[str] = Counter()
    for kind, number, name, size, bots, summarised, visitors in groups:
        if size:
            found[kind][number if kind in ("step", "part", "rule") else name] = size
        if kind == "step":
            sums.update(clicks=size, visitors=visitors, bots=bots, without_details=summarised)
    sums["visitors"] += sum(found["visitor"].values())
    counts = Counts(sums["clicks"], sums["visitors"], sums["bots"], sums["without_details"])
    return ClickReport.of(click_filter, counts, found)


def _is_listed(with_bots: bool) -> str:
    return IS_CLICK if with_bots else IS_PERSON


def _starts_of_windows(click_filter: ClickFilter) -> list[float | None]:
    end = click_filter.end or time.time()
    starts = [end - window for window in WINDOWS if end - window > (click_filter.start or 0)]
    return [*starts, click_filter.start]
