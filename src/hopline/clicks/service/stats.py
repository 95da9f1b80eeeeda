"""Builds reports and live counts from the clicks that a caller may see."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from hopline.auth.models import Caller
from hopline.clicks.live import LiveCounts, live_range
from hopline.clicks.mirror.models import MirrorView
from hopline.clicks.models.reports import (
    AGENT_DIMENSIONS,
    DEFAULT_TOP,
    ClickFilter,
    ClickReport,
    Counts,
    Dimension,
)
from hopline.clicks.models.results import ConversionReport, LinkOutcome, Reach, Results
from hopline.clicks.periods import (
    Calendar,
    Interval,
    Periods,
    by_period,
    series_of,
    start_of,
    start_of_previous,
)
from hopline.clicks.ports import ClickReader
from hopline.clicks.service.selection import ClickSelector, StatsRequest
from hopline.core.clock import MICROSECONDS, Clock
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import InvalidError, invalid_field
from hopline.links.models import Link
from hopline.links.service.read import LinkReadService

MAX_WAITING_REPORTS = 100
RECENT_DAYS = 30


@dataclass(frozen=True)
class Previous:
    """The totals and the series of the equally long range before a report's."""

    start: float
    end: float
    counts: Counts
    periods: Periods
    series: list[int]
    results: Results
    result_series: list[Results]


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
    tags: dict[str, int]  # a click counts for each tag that its link has now
    rules: dict[int, int]  # clicks by rule id, in the link's order; removed rules share the id 0
    results: Results
    result_series: list[Results]  # by the time of the clicks that converted
    link_results: dict[int, Results]  # for each of `top_links`, by link id
    arm_results: dict[str, Results]  # for each of `arms`
    knows_bots: bool  # False under a filter on something that is not kept for bots
    previous: Previous | None

    @property
    def rule_targets(self) -> dict[str, int]:
        """The clicks by the target URL of their rule. Removed rules share the empty name."""
        urls = {rule.rule_id: rule.url for rule in self.link.options.rules} if self.link else {}
        targets: Counter[str] = Counter()
        for rule_id, clicks in self.rules.items():
            targets[urls.get(rule_id, "")] += clicks
        return dict(targets)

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
        compare: bool = False,
    ) -> Stats:
        """Return the statistics for a request, with a time series in `zone`.

        The series uses `interval`, or else `default_interval`, or else one that fits the range. If
        the caller chose no interval and no range, too long a series falls back to months. With
        `compare`, the equally long range before the request's is reported as well.
        """
        click_filter, link = await self._selector.resolve(caller, request)
        if compare and request.start is None:
            raise invalid_field("from", "is required for a comparison")
        if request.start is not None:
            # This refuses too many periods before the scan.
            self._periods(request, (), zone, interval, default_interval)
        view = await self._selector.mirror_view()
        report, converted = await self._reports.run(self._read, click_filter, view, top)
        steps = {*report.steps, *converted.steps}
        periods = self._periods(request, steps, zone, interval, default_interval)
        links = [link] if link else await self._links.with_ids(caller, list(report.links))
        top_links = [(each, report.links[each.id]) for each in links if each.id in report.links]
        results = Results.sum_of(converted.steps.values())
        by_link = (
            dict.fromkeys(report.links, results) if click_filter.is_one_link else converted.parts
        )
        arms, arm_results = _by_variant(link, report.arms, converted.parts)
        calendar = Calendar(zone, periods.interval)
        return Stats(
            report=report,
            periods=periods,
            series=series_of(periods.bounds, report.steps.items()),
            link=link,
            top_links=top_links,
            arms=arms,
            imported_clicks=await self._imported_clicks(caller, request, link),
            tags=await self._tags(click_filter, view, link, report.counts.clicks, top),
            rules=_clicks_by_rule(link, report.rules),
            results=results,
            result_series=_result_series(periods, converted),
            link_results={each.id: by_link.get(each.id, Results()) for each, _ in top_links},
            arm_results=arm_results,
            knows_bots=AGENT_DIMENSIONS.isdisjoint(request.filters),
            previous=await self._previous(click_filter, view, calendar) if compare else None,
        )

    async def link_outcomes(self, link_ids: Sequence[int]) -> dict[int, LinkOutcome]:
        """Return the outcomes of those links that have any. The caller must check permissions.

        It takes some thousand ids, and is cheapest if they are close together.
        """
        view = await self._selector.mirror_view()
        return await self._reports.run(self._reader.results.outcomes, link_ids, view.generation)

    async def reach(
        self,
        caller: Caller,
        request: StatsRequest,
        zone: ZoneInfo,
        interval: Interval | None = None,
    ) -> Reach:
        """Count the links that were clicked and those that converted, also over time."""
        click_filter, _ = await self._selector.resolve(caller, request)
        view = await self._selector.mirror_view()
        clicked, converted = await self._reports.run(
            self._reader.results.first_steps, click_filter, view.generation
        )
        periods = self._periods(request, {*clicked, *converted}, zone, interval, None)
        series = (series_of(periods.bounds, each.items()) for each in (clicked, converted))
        return Reach(sum(clicked.values()), sum(converted.values()), periods, *series)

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

    def _read(
        self, click_filter: ClickFilter, view: MirrorView, top: int
    ) -> tuple[ClickReport, ConversionReport]:
        report = self._reader.report(click_filter, top)
        if not view.has_conversions:
            return report, ConversionReport()
        top_ids = list(report.links)
        return report, self._reader.results.conversions(click_filter, view.generation, top_ids)

    async def _tags(
        self, click_filter: ClickFilter, view: MirrorView, link: Link | None, clicks: int, top: int
    ) -> dict[str, int]:
        if link and clicks:
            return dict.fromkeys(sorted(link.options.tags)[:top], clicks)
        # While the mirror is being filled, no rows are better than counts that are too low.
        if not (clicks and view.has_all_labels):
            return {}
        return await self._reports.run(
            self._reader.results.tags, click_filter, view.generation, top
        )

    async def _imported_clicks(
        self, caller: Caller, request: StatsRequest, link: Link | None
    ) -> int:
        if link:
            return link.imported_clicks
        if request.campaign:
            return 0  # a campaign makes new links
        return await self._links.imported_clicks(caller, request.tags, request.domain, request.team)

    async def _previous(
        self, click_filter: ClickFilter, view: MirrorView, calendar: Calendar
    ) -> Previous:
        end = click_filter.start
        assert end is not None
        until = max(self._clock(), end) if click_filter.end is None else click_filter.end
        start = start_of_previous(end, until, calendar.zone)
        periods = calendar.periods(start, end - 1 / MICROSECONDS)
        earlier = replace(click_filter, start=start, end=end)
        report, converted = await self._reports.run(self._read, earlier, view, 1)
        series = series_of(periods.bounds, report.steps.items())
        results = Results.sum_of(converted.steps.values())
        return Previous(
            start, end, report.counts, periods, series, results, _result_series(periods, converted)
        )

    def _periods(
        self,
        request: StatsRequest,
        steps: Collection[int],
        zone: ZoneInfo,
        interval: Interval | None,
        default_interval: Interval | None,
    ) -> Periods:
        span = self._span(request, steps)
        try:
            return Calendar(zone, interval or default_interval).periods(*span)
        except InvalidError:
            if (interval, request.start, request.end) != (None, None, None):
                raise
            # Otherwise a single very old click would make the default report fail.
            return Calendar(zone, Interval.MONTH).periods(*span)

    def _span(self, request: StatsRequest, steps: Collection[int]) -> tuple[float, float]:
        """Return the first and the last moment of the series.

        Without a start, it begins at the first click. Without an end, it runs to the last click or,
        if it has a start and now is later, to now.
        """
        first, last = min(steps, default=math.inf), max(steps, default=-math.inf)
        if request.start is not None:
            first, last = request.start, max(last, self._clock())
        return first, last if request.end is None else request.end - 1 / MICROSECONDS


def _result_series(periods: Periods, converted: ConversionReport) -> list[Results]:
    return list(map(Results.sum_of, by_period(periods.bounds, converted.steps)))


def _by_variant(
    link: Link | None, clicks: Mapping[int, int], results: Mapping[int, Results]
) -> tuple[dict[str, int], dict[str, Results]]:
    """Name variants' clicks and results by their targets. Removed ones share the empty name."""
    if link is None:
        return {}, {}
    ids = {variant.url: {variant.variant_id} for variant in link.options.split}
    if removed := {*clicks, *results}.difference(*ids.values()):
        ids[""] = removed
    return (
        {url: sum(clicks.get(each, 0) for each in ids[url]) for url in ids},
        {url: Results.sum_of(results[each] for each in ids[url] & results.keys()) for url in ids},
    )


def _clicks_by_rule(link: Link | None, by_rule_id: Mapping[int, int]) -> dict[int, int]:
    if link is None:
        return {}
    rules = {rule.rule_id: by_rule_id.get(rule.rule_id, 0) for rule in link.options.rules}
    removed = sum(by_rule_id.values()) - sum(rules.values())
    return rules | {0: removed} if removed else rules
