"""Builds reports and live counts from the clicks that a caller may see."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from hopline.auth.models import Caller
from hopline.clicks.live import LiveCounts, live_range
from hopline.clicks.models.reports import DEFAULT_TOP, ClickReport, Dimension
from hopline.clicks.periods import Calendar, Interval, Periods, series_of, start_of
from hopline.clicks.ports import ClickReader
from hopline.clicks.service.selection import ClickSelector, StatsRequest
from hopline.core.clock import MICROSECONDS, Clock
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import InvalidError
from hopline.links.models import Link
from hopline.links.service.read import LinkReadService

MAX_WAITING_REPORTS = 100
RECENT_DAYS = 30


@dataclass(frozen=True)
class Stats:
    """A report, together with its time series and the links that it names."""

    report: ClickReport
    periods: Periods
    series: list[int]  # the clicks in each of the periods
    link: Link | None  # set if the report is about a single link
    top_links: list[tuple[Link, int]]  # with their clicks; deleted links are left out
    arms: dict[str, int]  # clicks by target URL; removed variants share the empty name
    imported_clicks: int  # the links' imported totals, which have no dates and are not in `report`

    def others(self, dimension: Dimension) -> int:
        """Return the clicks in the rows that did not fit into a breakdown."""
        counts = self.report.counts
        return (
            counts.clicks - counts.without_details - sum(self.report.breakdowns[dimension].values())
        )

    @property
    def other_links(self) -> int:
        """The clicks of all links that are not in `top_links`, deleted links included."""
        return self.report.counts.clicks - sum(clicks for _, clicks in self.top_links)


class StatsService:
    """Answers requests for statistics.

    Reports run in two threads. Each reads one snapshot, and takes no lock that the worker needs.
    """

    def __init__(
        self,
        reader: ClickReader,
        live: LiveCounts | None,
        selector: ClickSelector,
        links: LinkReadService,
        knows_places: bool,
        clock: Clock,
    ) -> None:
        self.knows_places = knows_places
        self._reader = reader
        self._live = live
        self._selector = selector
        self._links = links
        self._clock = clock
        self._reports = BoundedExecutor("reports", 2, MAX_WAITING_REPORTS)
        # Quick queries have their own thread, so that a list of links never waits for a report.
        self._quick_queries = BoundedExecutor("counts", 1, MAX_WAITING_REPORTS)

    async def report(
        self,
        caller: Caller,
        request: StatsRequest,
        zone: ZoneInfo,
        interval: Interval | None,
        top: int = DEFAULT_TOP,
        default_interval: Interval | None = None,
    ) -> Stats:
        """Return the statistics for a request, with a time series in `zone`.

        The series uses `interval`, or else `default_interval`, or else one that fits the range. If
        the caller chose no interval and no range, too long a series falls back to months.
        """
        click_filter, link = await self._selector.resolve(caller, request)
        calendar = Calendar(zone, interval or default_interval)
        if request.start is not None:
            calendar.periods(*self._span(request, ()))  # refuses too many periods before the scan
        report = await self._reports.run(self._reader.report, click_filter, top)
        span = self._span(request, report.steps)
        try:
            periods = calendar.periods(*span)
        except InvalidError:
            if (interval, request.start, request.end) != (None, None, None):
                raise
            # Otherwise a single very old click would make the default report fail.
            periods = Calendar(zone, Interval.MONTH).periods(*span)
        series = series_of(periods.bounds, report.steps.items())
        links = [link] if link else await self._links.with_ids(caller, list(report.links))
        top_links = [(each, report.links[each.id]) for each in links if each.id in report.links]
        imported = (
            link.imported_clicks
            if link
            else await self._links.imported_clicks(
                caller, request.tags, request.domain, request.team
            )
        )
        arms = _clicks_by_variant(link, report.arms)
        return Stats(report, periods, series, link, top_links, arms, imported)

    async def live(self, caller: Caller, request: StatsRequest) -> int:
        """Count the clicks of the last `LIVE_SPAN`. The request's own range is ignored."""
        request = replace(request, start=None, end=None)
        start, end = live_range(self._clock())
        if self._live and (counted := await self._selector.for_counters(caller, request, start)):
            clicks = await self._quick_queries.run(self._live.count, counted)
            if clicks is not None:
                return clicks
        click_filter, _ = await self._selector.resolve(caller, request)
        click_filter = replace(click_filter, start=start, end=end)
        return await self._quick_queries.run(self._reader.count, click_filter)

    async def recent_days(self, links: Sequence[Link], zone: ZoneInfo) -> dict[int, list[int]]:
        """Return, by link id, the clicks on each of the last `RECENT_DAYS` days, oldest first."""
        today = datetime.fromtimestamp(self._clock(), zone).date()
        bounds = [start_of(today + timedelta(days), zone) for days in range(1 - RECENT_DAYS, 2)]
        return await self._quick_queries.run(
            self._reader.trends, [link.id for link in links], bounds
        )

    def _span(self, request: StatsRequest, steps: Collection[int]) -> tuple[float, float]:
        """Return the first and the last moment of the series.

        Without a start, it begins at the first click. Without an end, it runs to the last click or,
        if it has a start and now is later, to now.
        """
        first, last = min(steps, default=math.inf), max(steps, default=-math.inf)
        if request.start is not None:
            first, last = request.start, max(last, self._clock())
        return first, last if request.end is None else request.end - 1 / MICROSECONDS


def _clicks_by_variant(link: Link | None, by_variant_id: Mapping[int, int]) -> dict[str, int]:
    if link is None:
        return {}
    arms = {variant.url: by_variant_id.get(variant.variant_id, 0) for variant in link.options.split}
    removed = sum(by_variant_id.values()) - sum(arms.values())
    return arms | {"": removed} if removed else arms
