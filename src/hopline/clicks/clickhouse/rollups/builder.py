"""Decides which of one shard's periods to build, and deletes the builds that are outdated."""

import secrets
from collections.abc import Sequence

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.filtering import is_one_of, time_conditions
from hopline.clicks.clickhouse.labels import mirror_progress
from hopline.clicks.clickhouse.rollups import periods
from hopline.clicks.clickhouse.rollups.counting import write_build
from hopline.clicks.clickhouse.rollups.periods import (
    HOURS_IN_A_DAY,
    NO_BUILD,
    Build,
    Period,
    Periods,
    UsableBuild,
    are_current,
    hours_of,
    overview,
)
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    CLICKS,
    GROUPED_CLICKS,
    LINK_ROLLUPS,
    MIRRORED_LINKS,
    TIMELINES,
    VISITOR_ROLLUPS,
)
from hopline.clicks.mirror.models import MirrorProgress
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY, END_OF_9999, MINUTE, Clock
from hopline.core.errors import UnavailableError

# A period with fewer rows than this gets no rollups, because its clicks are as quick to read.
MIN_ROWS = 10_000
# A period with fewer rows than this gets no timeline, because a report can search them all.
MIN_ROWS_FOR_A_TIMELINE = 500_000
# A link with more than one in this many of a period's clicks is one of the period's leaders.
LEADER_SHARE = 30_000
# How often a worker looks for days that have clicks but are not listed.
LIST_INTERVAL = MINUTE

_TABLES = (LINK_ROLLUPS, BREAKDOWN_ROLLUPS, VISITOR_ROLLUPS, GROUPED_CLICKS, TIMELINES)
_LAST_DAY = int(END_OF_9999) // DAY


class RollupBuilder:
    """Builds one shard's rollups. Any number of processes can, and each may die at any point."""

    def __init__(self, shard: ClickHouse, clock: Clock, cluster: ClickHouse | None = None) -> None:
        """Take a shard with the `cluster` that has the mirror, or else a single server."""
        self._shard = shard
        self._cluster = cluster or shard
        self._periods = Periods(shard, clock)
        self._clock = clock
        self._checked_hour = 0
        self._listed_at = 0.0

    def build_next(self) -> bool:
        """Build the latest period that is due, and return whether there was work to do."""
        if self._periods.list_older_clicks():
            return True
        if not (claimed := self._periods.claim_next()):
            self._check_built_days()
            return False
        period, version = claimed
        if build := self._build(period, version):
            self._periods.record(period, build)
            if period.hours > 1 and build.id != NO_BUILD:
                self._periods.retire_hours(period)
        self.drop_outdated(period.day, period.day + 1)
        return True

    def drop_outdated(self, from_day: int = 0, before_day: int = _LAST_DAY) -> None:
        """Delete the builds, finished or not, whose period has been written to since they began."""
        first, end = from_day * HOURS_IN_A_DAY, before_day * HOURS_IN_A_DAY
        condition = f"first_hour >= {first:d} AND first_hour < {end:d}"
        for table in _TABLES:
            rows = self._shard.rows(
                f"SELECT DISTINCT first_hour, hours, version, build FROM {table} WHERE {condition}"
            )
            outdated: dict[int, list[int]] = {}
            versions = self._periods.versions({Period(*row[:2]) for row in rows})
            for first_hour, hours, version, build in rows:
                if version < versions.get(period := Period(first_hour, hours), 0):
                    outdated.setdefault(period.day, []).append(build)
            for day, builds in outdated.items():
                self._delete(table, day, builds)

    def _check_built_days(self) -> None:
        """Outdate a day whose rows have changed unannounced, or that lacks the mirror's labels.

        A process of 0.1.0 writes without touching periods during an upgrade, and so does an
        operator's own statement. The built days take turns.
        """
        if abs((now := self._clock()) - self._listed_at) >= LIST_INTERVAL:
            self._periods.list_missed_days()
            self._listed_at = now
        if not (built := self._periods.built_day_before(self._checked_hour)):
            return
        day, size, generation, is_too_large = built
        self._checked_hour = day.first_hour
        if self._size(day) != size:
            self._periods.touch(hours_of(day.day))
            return
        mirror = self._filled_mirror()
        if mirror and mirror.generation != generation and not is_too_large:
            self._periods.outdate(day)

    def _size(self, period: Period) -> int:
        """Count a period's rows. For a whole day, ClickHouse needs little more than its index."""
        conditions = [f"day = {period.day:d}"]
        if period.hours == 1:
            conditions += time_conditions(ClickFilter(start=period.start, end=period.end))
        [(size,)] = self._shard.rows(
            f"SELECT count() FROM {CLICKS} WHERE {' AND '.join(conditions)}"
        )
        return int(size)

    def _build(self, period: Period, version: int) -> Build | None:
        """Make a build. Returns None if it is void, because one that it drew on was outdated."""
        size = self._size(period)
        if size < MIN_ROWS or (period.hours > 1 and size > periods.MAX_ROWS_IN_A_DAY):
            return Build(version, NO_BUILD, size)
        build = Build(version, secrets.randbits(62) + 1, size, cutoff=size // LEADER_SHARE)
        # Clicks are not copied for an hour that its day will soon replace.
        is_lasting = period.hours > 1 or size * HOURS_IN_A_DAY > periods.MAX_ROWS_IN_A_DAY
        build = build._replace(has_timeline=is_lasting and size >= MIN_ROWS_FOR_A_TIMELINE)
        if is_lasting and (progress := self._filled_mirror()):
            # A replica that lacked some labels up to this position would misplace their clicks.
            self._cluster.await_replicas(MIRRORED_LINKS)
            position = progress.reached.position
            build = build._replace(generation=progress.generation, mirrored_to=position)
        hours = self._built_hours(period) if period.hours > 1 else []
        try:
            build = write_build(self._shard, period, build, hours)
        except UnavailableError:
            # A period that always fails, such as by a timeout, must not fill the disk.
            self._discard(period, build)
            raise
        # A report may read any replica.
        for table in _TABLES:
            self._shard.await_replicas(table)
        if hours and not are_current(self._shard, hours):
            self._discard(period, build)
            return None
        return build

    def _discard(self, period: Period, build: Build) -> None:
        for table in _TABLES:
            self._delete(table, period.day, [build.id])

    def _delete(self, table: str, day: int, builds: Sequence[int]) -> None:
        self._shard.run(
            f"ALTER TABLE {table} DELETE IN PARTITION {day:d} WHERE {is_one_of('build', builds)}"
        )

    def _filled_mirror(self) -> MirrorProgress | None:
        """Return the mirror's progress, or None while it lacks some links."""
        progress = mirror_progress(self._cluster)
        return progress if progress and progress.is_filled else None

    def _built_hours(self, day: Period) -> list[UsableBuild]:
        """Return the current builds of a day's hours that no unannounced write has outdated."""
        found = overview(self._shard, day.start, day.end, with_busy_links=True)
        hours = [each for each in found.builds if each.period.hours == 1] if found else []
        if not hours:
            return []
        query = f"SELECT hour, count() FROM {CLICKS} WHERE day = {day.day:d} GROUP BY hour"
        sizes = set(self._shard.rows(query))
        return [each for each in hours if (each.period.first_hour, each.size) in sizes]
