"""Divides a range of time into the hours, days or months of a time zone.

Only Python works out where periods begin. The click store counts clicks in fixed steps from 1970,
which are added up here, so the two cannot disagree about a zone's rules.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from typing import TypeVar
from zoneinfo import ZoneInfo, available_timezones

from hopline.core.clock import DAY, END_OF_9999, HOUR
from hopline.core.errors import invalid_field

Value = TypeVar("Value")

MAX_INTERVALS = 10_000
# After this moment, some zone's month would end in the year 10000, which `datetime` cannot hold.
_LATEST = END_OF_9999 - 33 * DAY


class Interval(StrEnum):
    """The length of time that each point of a series covers."""

    HOUR = "hour"
    DAY = "day"
    MONTH = "month"

    @classmethod
    def fitting(cls, seconds: float) -> "Interval":
        """Return the interval that gives a readable chart for a range of this length."""
        return cls.HOUR if seconds <= 3 * DAY else cls.DAY if seconds <= 200 * DAY else cls.MONTH


@dataclass(frozen=True)
class Periods:
    """Consecutive hours, days or months."""

    interval: Interval
    bounds: list[int]  # the second at which each begins, and then the end of the last


@dataclass(frozen=True)
class Calendar:
    """Finds the bounds of periods by the wall clock of a time zone."""

    zone: ZoneInfo
    interval: Interval | None = None  # None chooses one to fit the range

    def periods(self, first: float, last: float) -> Periods:
        """Return the periods from the one that contains `first` to the one that contains `last`.

        Raises `InvalidError` if there would be more than `MAX_INTERVALS`.
        """
        last = min(last, _LATEST)
        if first > last:
            return Periods(self.interval or Interval.DAY, [])
        interval = self.interval or Interval.fitting(last - first)
        bounds: list[int] = []
        # A zone can skip a whole day, which gives the same bound twice.
        for bound, _ in itertools.groupby(self._bounds(first, interval)):
            bounds.append(bound)
            if bound > last:
                break
            if len(bounds) > MAX_INTERVALS:
                raise invalid_field(
                    "interval",
                    "gives more than {limit:,} points; choose a longer one or a shorter range",
                    limit=MAX_INTERVALS,
                )
        return Periods(interval, bounds)

    def _bounds(self, moment: float, interval: Interval) -> Iterator[int]:
        if interval is Interval.HOUR:
            return self._hours(math.floor(moment))
        days = _days if interval is Interval.DAY else _months
        today = datetime.fromtimestamp(moment, self.zone).date()
        return (start_of(day, self.zone) for day in days(today))

    def _hours(self, second: int) -> Iterator[int]:
        yield second - self._past_the_hour(second)
        while True:
            second += HOUR - self._past_the_hour(second)
            yield second

    def _past_the_hour(self, second: int) -> int:
        local = datetime.fromtimestamp(second, self.zone)
        return local.minute * 60 + local.second


def start_of(day: date, zone: ZoneInfo) -> int:
    """Return the second at which a day begins in a zone."""
    return int(datetime.combine(day, time(), zone).timestamp())


def _days(first: date) -> Iterator[date]:
    return (first + timedelta(days) for days in itertools.count())


def _months(day: date) -> Iterator[date]:
    for month in itertools.count(day.year * 12 + day.month - 1):
        yield date(month // 12, month % 12 + 1, 1)


def start_of_previous(start: float, end: float, zone: ZoneInfo) -> float:
    """Return the start of the equally long range that ends at `start`.

    A range of whole days gets as many whole days, even if the zone's clock changes in one of them.
    """
    first, last = (datetime.fromtimestamp(min(each, _LATEST), zone).date() for each in (start, end))
    earlier = 2 * start - end
    if earlier > DAY and (start, end) == (start_of(first, zone), start_of(last, zone)):
        return start_of(first - (last - first), zone)
    return max(earlier, 0)


def grain_of(bounds: Sequence[int]) -> int:
    """Return the longest step, in seconds from 1970, that lands on every one of the bounds."""
    return math.gcd(*bounds) or DAY


def series_of(bounds: Sequence[int], counts: Iterable[tuple[int, int]]) -> list[int]:
    """Add up pairs of a moment and a count, into one sum for each period between the bounds."""
    series = [0] * len(bounds[1:])
    for moment, count in counts:
        if 0 <= (index := bisect.bisect(bounds, moment) - 1) < len(series):
            series[index] += count
    return series


def by_period(bounds: Sequence[int], values: Mapping[int, Value]) -> list[list[Value]]:
    """Sort values, each keyed by a moment, into one list for each period between the bounds."""
    periods: list[list[Value]] = [[] for _ in bounds[1:]]
    for moment, value in values.items():
        if 0 <= (index := bisect.bisect(bounds, moment) - 1) < len(periods):
            periods[index].append(value)
    return periods


def series_by_link(
    link_ids: Iterable[int], bounds: Sequence[int], counts: Iterable[Sequence[int]]
) -> dict[int, list[int]]:
    """Build one series for each link, from rows of a link id, a moment and a count."""
    by_link: dict[int, list[tuple[int, int]]] = {link_id: [] for link_id in link_ids}
    for link_id, moment, count in counts:
        by_link[link_id].append((moment, count))
    return {link_id: series_of(bounds, of_link) for link_id, of_link in by_link.items()}


def zone_named(name: str) -> ZoneInfo | None:
    """Return the IANA time zone with this name, ignoring case, or None if there is none."""
    # In a query string, a plus sign that was not escaped arrives as a space.
    key = _zone_keys().get(name.lower().replace(" ", "+"))
    return ZoneInfo(key) if key else None


def zone_names() -> list[str]:
    """Return the names of all IANA time zones, sorted."""
    return sorted(_zone_keys().values())


@functools.cache
def _zone_keys() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones() - {"localtime"}}
