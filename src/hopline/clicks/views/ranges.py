"""Reads from a report's address the range of time and the interval that it is to show."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from hopline.clicks.periods import Interval, start_of, zone_named, zone_names
from hopline.core.clock import DAY, HOUR
from hopline.core.errors import invalid_field
from hopline.web.forms import not_offered
from hopline.web.translation import translatable
from hopline.web.viewer import Guest

PRESETS = {
    "today": translatable("Today"),
    "24h": translatable("24 hours"),
    "7d": translatable("7 days"),
    "30d": translatable("30 days"),
    "12m": translatable("12 months"),
    "all": translatable("All time"),
}
DEFAULT_PRESET = "30d"
# The year 9999 is left out, because the day after a range's last day must be a valid date.
YEARS = range(1970, 9999)


@dataclass(frozen=True)
class TimeRange:
    """The range of time that the dashboard shows. None leaves that end open."""

    preset: str = ""  # empty if the viewer entered dates
    start: float | None = None
    end: float | None = None
    is_compared: bool = False  # the equally long range before it is shown too


ALL_TIME = TimeRange("all")


def range_of(viewer: Guest, now: float) -> TimeRange:
    """Return the range that the viewer's address names. One without a start is never compared."""
    query = viewer.request.query_params
    if (name := query.get("tz")) and not zone_named(name):
        raise not_offered("tz")
    if query.get("compare", "") not in ("", "previous"):
        raise not_offered("compare")
    span = _chosen_range(query, datetime.fromtimestamp(now, viewer.zone), viewer.zone)
    return replace(span, is_compared=bool(query.get("compare")) and span.start is not None)


def zone_choices() -> dict[str, str]:
    """Return every time zone with its label, for a drop-down list."""
    return {key: key.replace("_", " ") for key in zone_names()}


def _chosen_range(query: Mapping[str, str], now: datetime, zone: ZoneInfo) -> TimeRange:
    """Return the range that the query names, by a preset or by the dates `from` and `to`.

    Both dates are inclusive, and they take precedence over a preset.
    """
    first, last = _date(query, "from"), _date(query, "to")
    if first or last:
        if first and last and last < first:
            raise invalid_field("to", "must not be before the first day")
        end = start_of(last + timedelta(1), zone) if last else None
        return TimeRange("", start_of(first, zone) if first else None, end)
    preset = query.get("range") or DEFAULT_PRESET
    if preset not in PRESETS:
        raise not_offered("range")
    if preset == "all":
        return ALL_TIME
    next_hour = now.replace(minute=0, second=0, microsecond=0).timestamp() + HOUR
    start = next_hour - DAY if preset == "24h" else start_of(_first_day(preset, now.date()), zone)
    return TimeRange(preset, start, next_hour)


def chosen_interval(query: Mapping[str, str]) -> Interval | None:
    """Return the interval that the query names, or None if it names none."""
    try:
        return Interval(query["interval"]) if query.get("interval") else None
    except ValueError:
        raise not_offered("interval") from None


def _first_day(preset: str, today: date) -> date:
    if preset == "12m":
        return date(today.year - (today.month < 12), today.month % 12 + 1, 1)
    return today - timedelta({"today": 0, "7d": 6, "30d": 29}[preset])


def _date(query: Mapping[str, str], field: str) -> date | None:
    if not query.get(field):
        return None
    try:
        day = date.fromisoformat(query[field])
    except ValueError:
        day = date.min
    if day.year not in YEARS:
        raise invalid_field(field, "must be a date since 1970, such as 2030-01-31")
    return day
