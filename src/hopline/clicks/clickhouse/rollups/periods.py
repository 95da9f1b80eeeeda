"""Records the writes to each period of one shard, and the period's latest build.

A period's version is the number of writes that have touched it. A build names the version that was
read before its clicks were, and is current for as long as the period has that version. Whatever
else must outdate a build counts as a write too.

A row with 0 hours says that every period which has clicks is listed.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hopline.clicks.clickhouse.database import QUERY_TIMEOUT, ClickHouse, Columns
from hopline.clicks.clickhouse.tables import CLICKS, PERIODS
from hopline.core.clock import HOUR, MINUTE, Clock

HOURS_IN_A_DAY = 24
# A period is built only this long after a write, when a statement that followed it has ended too.
QUIET_AFTER = 2 * QUERY_TIMEOUT
# For this long, other workers leave a period to the one that is building it.
CLAIM_LASTS = 10 * MINUTE
# A day with more rows than this could not be built within a query's limits, so its hours are.
MAX_ROWS_IN_A_DAY = 100_000_000

# The id of a build that holds nothing, because its period has too few or too many clicks.
NO_BUILD = 0
# The generation of a build that knows no labels.
NO_GENERATION = 0

_STATES = f"""(
    SELECT hours, first_hour, sum(writes) AS version, max(quiet_at) AS due_at,
        max(latest_build) AS build, build.version = version AS is_current
    FROM {PERIODS} GROUP BY hours, first_hour
)"""

_UNLISTED_HOURS = f"""
SELECT DISTINCT hour FROM {CLICKS} WHERE _partition_id = {{partition:String}}
    AND hour NOT IN (SELECT first_hour FROM {PERIODS} WHERE hours = 1)
"""

_HOURS_OF_UNLISTED_DAYS = f"""
SELECT DISTINCT hour FROM {CLICKS} WHERE day NOT IN (
    SELECT intDiv(first_hour, {HOURS_IN_A_DAY}) FROM {PERIODS} WHERE hours = {HOURS_IN_A_DAY}
)
"""

# Hours are built until their day ends, and the day then takes their place.
_NEXT_DUE = f"""
SELECT first_hour, hours, version FROM {_STATES}
WHERE hours > 0 AND NOT is_current AND due_at <= {{now:Int64}}
    AND (first_hour + hours) * {HOUR} <= {{now:Int64}} AND (
        hours = {HOURS_IN_A_DAY}
        OR intDiv(first_hour, {HOURS_IN_A_DAY}) = intDiv({{now:Int64}}, {HOURS_IN_A_DAY * HOUR})
        OR first_hour - first_hour % {HOURS_IN_A_DAY} IN (
            SELECT first_hour FROM {PERIODS}
            WHERE hours = {HOURS_IN_A_DAY} AND latest_build.size > {{max_rows:UInt64}}
        )
    )
ORDER BY first_hour DESC LIMIT 1
"""

# A day that is too large counts as built once all its hours are, and has the sum of their sizes.
_NEXT_BUILT_DAY = f"""
WITH max(build.size) > {{max_rows:UInt64}} AS is_too_large, hours = {HOURS_IN_A_DAY} AS is_day
SELECT first_hour - first_hour % {HOURS_IN_A_DAY} AS midnight,
    if(is_too_large, sumIf(build.size, NOT is_day), sumIf(build.size, is_day)),
    if(is_too_large, {NO_GENERATION}, maxIf(build.generation, is_day)), is_too_large
FROM {_STATES} WHERE hours > 0 GROUP BY midnight
HAVING if(is_too_large, min(is_current), max(is_day AND is_current AND build.id != {NO_BUILD}))
ORDER BY midnight >= {{before:Int64}}, midnight DESC LIMIT 1
"""

_OVERVIEW = f"""
SELECT first_hour, hours, if(is_usable, build.id, {NO_BUILD}), build.size, build.cutoff,
    {{busy_links}}, build.last_link, build.generation, build.mirrored_to, build.has_timeline
FROM (SELECT *, is_current AND build.id != {NO_BUILD} AND {{is_useful}} AS is_usable FROM {_STATES})
WHERE hours = 0 OR (hours = {HOURS_IN_A_DAY} OR is_usable)
    AND (first_hour + hours) * {HOUR} > {{start:d}} AND first_hour * {HOUR} < {{end:d}}
"""

_CURRENT_BUILDS = f"SELECT build.id FROM {_STATES} WHERE is_current AND build.id IN given"


class Period(NamedTuple):
    """An hour or a UTC day."""

    first_hour: int  # counted from 1970
    hours: int

    @property
    def day(self) -> int:
        return self.first_hour // HOURS_IN_A_DAY

    @property
    def start(self) -> int:
        return self.first_hour * HOUR

    @property
    def end(self) -> int:
        return (self.first_hour + self.hours) * HOUR


class Build(NamedTuple):
    """What is known of a period's rollups, in the order of the column `latest_build`."""

    version: int
    id: int
    size: int  # the period's rows in `hopline_clicks`, duplicates included
    cutoff: int = 0  # a link with more clicks than this is one of the period's leaders
    busy_links: Sequence[int] = ()  # those that have rollups of their own
    last_link: int = 0  # the highest id that has clicks
    # The generation of the mirror whose labels it has, and the position that this had reached.
    generation: int = NO_GENERATION
    mirrored_to: int = 0
    has_timeline: bool = False  # a copy of the clicks of all links but the busy ones, by time


class UsableBuild(NamedTuple):
    """A current build, as a report sees it. `Build` explains the fields."""

    period: Period
    id: int
    size: int
    cutoff: int
    busy_links: Sequence[int]  # empty unless they were asked for
    last_link: int
    generation: int
    mirrored_to: int
    has_timeline: bool


class BuiltDay(NamedTuple):
    """A day that has a current build, or one for each of its hours if it is too large."""

    period: Period
    size: int
    generation: int
    is_too_large: bool


class Overview(NamedTuple):
    """The builds that a report can use on one shard, and the days that have clicks but no build."""

    builds: list[UsableBuild]
    unbuilt_days: list[Period]


class Periods:
    """Reads and writes one shard's `hopline_periods`. Any number of processes can at once."""

    def __init__(self, shard: ClickHouse, clock: Clock) -> None:
        self._shard = shard
        self._clock = clock
        self._listed_partitions: set[int] = set()
        self._are_listed = False

    def touch(self, hours: Collection[int]) -> None:
        """Outdate the builds of these hours and their days. Call it after writing their clicks."""
        self._touch(hours, quiet_at=int(self._clock()) + QUIET_AFTER)

    @contextmanager
    def changing(self, hours: Collection[int]) -> Iterator[None]:
        """Wrap a write to these hours' clicks that may never be retried.

        They are touched before it too, in case the process dies in between.
        """
        self.touch(hours)
        yield
        self.touch(hours)

    def outdate(self, period: Period) -> None:
        """Have a period built again at once, although nothing has been written to it."""
        self._write([period], {"writes UInt64": [1]})

    def retire_hours(self, day: Period) -> None:
        """Outdate the builds of a day's hours, now that the day has its own."""
        hours = [Period(hour, 1) for hour in hours_of(day.day)]
        self._write(hours, {"writes UInt64": [1] * len(hours)})

    def list_older_clicks(self) -> bool:
        """Touch the periods of one partition that was written before rollups existed.

        Returns whether there was such a partition. Reports use no build until all are listed.
        """
        if self._are_listed:
            return False
        if not self._shard.rows(f"SELECT 1 FROM {PERIODS} WHERE hours = 0 LIMIT 1"):
            for partition in set(self._shard.partitions(CLICKS, "1")) - self._listed_partitions:
                rows = self._shard.rows(_UNLISTED_HOURS, {"partition": str(partition)})
                self._touch([hour for (hour,) in rows], quiet_at=0)
                self._listed_partitions.add(partition)
                if rows:
                    return True
            self._write([Period(0, hours=0)], {})
        self._are_listed = True
        return False

    def list_missed_days(self) -> None:
        """Touch the days that have clicks but are not listed, and which reports take for empty."""
        self.touch([hour for (hour,) in self._shard.rows(_HOURS_OF_UNLISTED_DAYS)])

    def claim_next(self) -> tuple[Period, int] | None:
        """Return the latest period that is due to be built, with its version.

        Two workers may still claim the same one, which only wastes work.
        """
        now = int(self._clock())
        if not (due := self._shard.rows(_NEXT_DUE, {"now": now, "max_rows": MAX_ROWS_IN_A_DAY})):
            return None
        [(first_hour, hours, version)] = due
        period = Period(first_hour, hours)
        self._write([period], {"quiet_at UInt64": [now + CLAIM_LASTS]})
        return period, version

    def built_day_before(self, hour: int) -> BuiltDay | None:
        """Return the last day with a current build before an hour, or else the last of all."""
        rows = self._shard.rows(_NEXT_BUILT_DAY, {"before": hour, "max_rows": MAX_ROWS_IN_A_DAY})
        return BuiltDay(Period(rows[0][0], HOURS_IN_A_DAY), *rows[0][1:]) if rows else None

    def record(self, period: Period, build: Build) -> None:
        """Offer a build to reports. All its rows must have been inserted."""
        row = (*period, tuple(build._replace(busy_links=list(build.busy_links))))
        self._shard.run(f"INSERT INTO {PERIODS} (first_hour, hours, latest_build) VALUES {row}")

    def versions(self, periods: Collection[Period]) -> dict[Period, int]:
        """Return the present version of each of these periods."""
        if not periods:
            return {}
        rows = self._shard.rows(
            f"SELECT first_hour, hours, version FROM {_STATES} WHERE first_hour IN given",
            given={"first_hour": [period.first_hour for period in periods]},
        )
        return {Period(first_hour, hours): version for first_hour, hours, version in rows}

    def _touch(self, hours: Collection[int], quiet_at: int) -> None:
        periods = {Period(hour, 1) for hour in hours}
        periods |= {Period(hour - hour % HOURS_IN_A_DAY, HOURS_IN_A_DAY) for hour in hours}
        contents = {"writes UInt64": 1, "quiet_at UInt64": quiet_at}
        self._write(list(periods), {name: [each] * len(periods) for name, each in contents.items()})

    def _write(self, periods: Sequence[Period], contents: Columns) -> None:
        if periods:
            key = {
                "first_hour Int64": [period.first_hour for period in periods],
                "hours UInt8": [period.hours for period in periods],
            }
            # Without a new token, a replicated table would drop a second write of the same rows.
            self._shard.insert(PERIODS, {**key, **contents}, token=uuid.uuid4().hex)


def overview(
    shard: ClickHouse, start: int, end: int, is_useful: str = "1", with_busy_links: bool = False
) -> Overview | None:
    """Return a shard's builds between two seconds that meet an SQL condition on `build`.

    Returns None while the shard does not yet know all periods that have clicks.
    """
    busy_links = "build.busy_links" if with_busy_links else "emptyArrayInt64()"
    query = _OVERVIEW.format(start=start, end=end, is_useful=is_useful, busy_links=busy_links)
    found = [UsableBuild(Period(*row[:2]), *row[2:]) for row in shard.rows(query)]
    if all(each.period.hours for each in found):
        return None
    unbuilt = {
        each.period.day: each.period for each in found if each.period.hours and each.id == NO_BUILD
    }
    builds = [
        each
        for each in found
        if each.id != NO_BUILD and (each.period.hours > 1 or each.period.day in unbuilt)
    ]
    return Overview(builds, list(unbuilt.values()))


def are_current(server: ClickHouse, builds: Collection[UsableBuild]) -> bool:
    """Return whether all these builds are still current, so that none can have lost any rows."""
    ids = {build.id for build in builds}
    found = server.on_each_shard(lambda shard: shard.rows(_CURRENT_BUILDS, given={"id": [*ids]}))
    return ids == {build_id for rows in found for (build_id,) in rows}


def hours_of(day: int) -> range:
    """Return the hours of a UTC day. Both are counted from 1970."""
    return range(day * HOURS_IN_A_DAY, (day + 1) * HOURS_IN_A_DAY)
