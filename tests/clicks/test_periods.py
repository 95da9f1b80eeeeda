import itertools
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopline.clicks.models.reports import STEP
from hopline.clicks.periods import (
    MAX_INTERVALS,
    Calendar,
    Interval,
    grain_of,
    start_of_previous,
    zone_named,
)
from hopline.core.clock import DAY, END_OF_9999, HOUR
from hopline.core.errors import InvalidError

START_OF_1980 = 315_532_800


def starts(zone, interval, first, last):
    zone = ZoneInfo(zone)
    moments = (datetime.fromisoformat(text).timestamp() for text in (first, last))
    bounds = Calendar(zone, interval).periods(*moments).bounds
    return [datetime.fromtimestamp(bound, zone).isoformat(timespec="minutes") for bound in bounds]


@pytest.mark.parametrize(
    ("zone", "interval", "first", "last", "expected"),
    [
        (
            *("Asia/Kathmandu", Interval.HOUR, "2026-03-01T17:30Z", "2026-03-01T17:30Z"),
            ["2026-03-01T23:00+05:45", "2026-03-02T00:00+05:45"],
        ),
        (
            *("America/New_York", Interval.HOUR, "2026-11-01T05:30Z", "2026-11-01T06:30Z"),
            ["2026-11-01T01:00-04:00", "2026-11-01T01:00-05:00", "2026-11-01T02:00-05:00"],
        ),
        (
            *("America/Santiago", Interval.DAY, "2024-09-07T12:00Z", "2024-09-08T12:00Z"),
            ["2024-09-07T00:00-04:00", "2024-09-08T01:00-03:00", "2024-09-09T00:00-03:00"],
        ),
        (
            *("Pacific/Apia", Interval.DAY, "2011-12-29T22:00Z", "2011-12-30T22:00Z"),
            ["2011-12-29T00:00-10:00", "2011-12-31T00:00+14:00", "2012-01-01T00:00+14:00"],
        ),
        (
            *("Asia/Shanghai", Interval.MONTH, "2025-11-30T16:00Z", "2025-12-31T16:00Z"),
            ["2025-12-01T00:00+08:00", "2026-01-01T00:00+08:00", "2026-02-01T00:00+08:00"],
        ),
    ],
    ids=["odd offset", "repeated hour", "no midnight", "skipped day", "new year"],
)
def test_intervals_follow_the_clock_on_the_wall(zone, interval, first, last, expected):
    assert starts(zone, interval, first, last) == expected


@given(
    st.sampled_from(sorted(available_timezones())),
    st.sampled_from(Interval),
    st.floats(0, 2.2e9),
    st.floats(0, 40 * DAY),
)
def test_intervals_cover_a_range_and_no_more(zone, interval, first, length):
    bounds = Calendar(ZoneInfo(zone), interval).periods(first, first + length).bounds
    assert bounds[0] <= first < bounds[1]
    assert bounds[-2] <= first + length < bounds[-1]
    assert all(start < end for start, end in itertools.pairwise(bounds))
    assert grain_of(bounds) % STEP == 0 or first < START_OF_1980


def test_the_limit_is_on_more_than_ten_thousand_intervals():
    calendar = Calendar(ZoneInfo("UTC"), Interval.HOUR)
    assert len(calendar.periods(0, MAX_INTERVALS * HOUR - 1).bounds) == MAX_INTERVALS + 1
    with pytest.raises(InvalidError, match="10,000"):
        calendar.periods(0, MAX_INTERVALS * HOUR)


@pytest.mark.parametrize("interval", Interval)
def test_the_last_year_that_can_be_written_overflows_nothing(interval):
    calendar = Calendar(ZoneInfo("Pacific/Kiritimati"), interval)
    assert calendar.periods(END_OF_9999 - 99 * DAY, END_OF_9999).bounds[-1] < END_OF_9999


def test_only_a_zones_name_finds_it():
    assert [str(zone_named(name)) for name in ("asia/shanghai", "Etc/GMT 8")] == [
        "Asia/Shanghai",
        "Etc/GMT+8",
    ]
    assert not any(map(zone_named, ["", "Asia", "../etc/passwd", "localtime", "zone.tab", "\0"]))


def test_the_previous_range_has_as_many_whole_days_although_the_clock_changes():
    zone = ZoneInfo("Europe/Berlin")
    before, start, end = (datetime(2026, 3, day, tzinfo=zone).timestamp() for day in (25, 28, 31))
    assert start_of_previous(start, end, zone) == before
    assert start_of_previous(start, start + 90, zone) == start - 90
    assert start_of_previous(1000, end, zone) == 0
