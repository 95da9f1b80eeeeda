"""Lays out the dashboard's chart. Coordinates are percentages, so that it fits any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from babel import dates

from hopline.clicks.periods import Interval, start_of
from hopline.clicks.service.stats import Stats
from hopline.clicks.views.ranges import ALL_TIME, TimeRange
from hopline.core.clock import DAY, HOUR
from hopline.web.translation import Formats
from hopline.web.viewer import Guest

GRID_STEPS = 4
MAX_TICKS = 6
# The viewer can switch to an interval if the number of points would be in this range.
READABLE_POINTS = range(2, 800)

_LENGTHS = {Interval.HOUR: HOUR, Interval.DAY: DAY, Interval.MONTH: 30 * DAY}
# These are CLDR date skeletons, which each locale turns into its own format.
_LONG_NAMES = {Interval.HOUR: "MMMEd Hm", Interval.DAY: "yMMMEd", Interval.MONTH: "yMMMM"}
_SHORT_NAMES = {Interval.HOUR: "Hm", Interval.DAY: "MMMd", Interval.MONTH: "yMMM"}


class ChartPoint(NamedTuple):
    """One hour, day or month of the chart."""

    name: str
    clicks: int
    x: float
    y: float
    drilldown_url: str | None  # the dashboard for this day or month alone
    conversions: int


class EarlierPoint(NamedTuple):
    """The period of the previous range that is drawn at the same place as a `ChartPoint`."""

    name: str
    clicks: int
    x: float
    y: float


@dataclass(frozen=True)
class Chart:
    """All that the template needs to draw the chart."""

    interval: Interval
    offered: list[Interval]  # the intervals that the viewer can choose
    points: list[ChartPoint]
    earlier_points: list[EarlierPoint]  # at most as many; none unless ranges are compared
    grid: list[tuple[float, int]]  # each grid line's y, and its number of clicks
    ticks: list[tuple[float, str]]  # each tick's x, and its label
    is_unfinished: bool  # the last period is still running, so its point may yet rise
    is_earlier_partial: bool  # the previous range begins in the middle of its first period

    @property
    def corners(self) -> list[str]:
        """The line's SVG points. It runs level to both sides, so even one point makes a line."""
        return _corners(self.points)

    @property
    def earlier_corners(self) -> list[str]:
        """The SVG points of the previous range's line, which stops early if it has fewer."""
        corners = _corners(self.earlier_points)
        return corners if len(self.earlier_points) == len(self.points) else corners[:-1]

    @property
    def has_conversions(self) -> bool:
        return any(point.conversions for point in self.points)


def chart_of(
    viewer: Guest,
    stats: Stats,
    now: float,
    span: TimeRange = ALL_TIME,
    is_navigable: bool = True,
    offers_intervals: bool = True,
) -> Chart | None:
    """Lay out the chart of a report's series, or return None if there are no clicks to draw.

    If it `is_navigable`, it links to the viewer's page with a shorter range within `span` and, if
    it `offers_intervals`, with other intervals.
    """
    count, previous = len(stats.series), stats.previous
    earlier = previous.series[:count] if previous else []
    if not (most := max(stats.series + earlier, default=0)):
        return None
    interval, bounds = stats.periods.interval, stats.periods.bounds
    step = _round_step(most / GRID_STEPS)
    top = math.ceil(most / step) * step

    def place(starts: Sequence[int], index: int, clicks: int) -> tuple[str, int, float, float]:
        name = _name(viewer.formats, starts[index], _LONG_NAMES[interval])
        return name, clicks, (index + 0.5) / count * 100, 100 - clicks / top * 100

    leads_closer = is_navigable and interval is not Interval.HOUR
    points = [
        ChartPoint(
            *place(bounds, index, clicks),
            _drilldown_url(viewer, span, *bounds[index : index + 2]) if leads_closer else None,
            results.conversions,
        )
        for index, (clicks, results) in enumerate(
            zip(stats.series, stats.result_series, strict=True)
        )
    ]
    earlier_bounds = previous.periods.bounds if previous else []
    length, stride = bounds[-1] - bounds[0], math.ceil(count / MAX_TICKS)
    names_days = interval is Interval.HOUR and length > 4 * DAY
    short = _SHORT_NAMES[Interval.DAY if names_days else interval]
    ticks = range(stride // 2, count, stride)
    return Chart(
        interval=interval,
        offered=_readable(interval, length) if is_navigable and offers_intervals else [],
        points=points,
        earlier_points=[EarlierPoint(*place(earlier_bounds, *each)) for each in enumerate(earlier)],
        grid=[(100 - clicks / top * 100, clicks) for clicks in range(0, top + 1, step)],
        ticks=[(points[index].x, _name(viewer.formats, bounds[index], short)) for index in ticks],
        is_unfinished=bounds[-2] <= now < bounds[-1],
        is_earlier_partial=bool(earlier and previous and previous.start > earlier_bounds[0]),
    )


def _corners(points: Sequence[ChartPoint | EarlierPoint]) -> list[str]:
    inner = [f"{point.x:.2f},{point.y:.2f}" for point in points]
    return [f"0,{points[0].y:.2f}", *inner, f"100,{points[-1].y:.2f}"]


def _readable(chosen: Interval, seconds: int) -> list[Interval]:
    """Return the chosen interval, and the others that suit a range of this length."""
    return [
        each for each in Interval if each is chosen or seconds // _LENGTHS[each] in READABLE_POINTS
    ]


def _round_step(least: float) -> int:
    """Return the smallest of 1, 2, 5, 10, 20, 50 and so on that is at least `least`."""
    power: int = 10 ** max(0, math.floor(math.log10(least)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _name(formats: Formats, moment: int, skeletons: str) -> str:
    local = formats.local(moment)
    parts = (
        dates.format_skeleton(each, local, locale=formats.locale) for each in skeletons.split()
    )
    return " ".join(parts)


def _drilldown_url(viewer: Guest, span: TimeRange, start: float, end: float) -> str | None:
    """Return the address for the part of a period that is within the chosen range.

    An address names whole days, so there is none for a part that begins in the middle of one.
    """
    start, end = max(start, span.start or start), min(end, span.end or end)
    first, last = (viewer.formats.local(moment).date() for moment in (start, end - 1))
    if start != start_of(first, viewer.zone):
        return None
    return viewer.here_with(range=None, interval=None, to=last, **{"from": first})
