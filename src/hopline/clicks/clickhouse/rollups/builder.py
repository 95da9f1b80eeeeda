"""Builds the rollups of one shard's periods, and deletes those that are outdated.

A build has rows for its whole period and for each quarter of an hour, so that it also serves a
range that begins or ends within the period. It leaves out the links that are listed as erased.
"""

import secrets

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.filtering import (
    IS_PERSON,
    FilteredQuery,
    is_one_of,
    step_of,
    time_conditions,
)
from hopline.clicks.clickhouse.groups import COUNTS, grouped_clicks
from hopline.clicks.clickhouse.rollups import periods
from hopline.clicks.clickhouse.rollups.periods import NO_BUILD, Build, Period, Periods, hours_of
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    CLICKS,
    LINK_ROLLUPS,
    VISITOR_ROLLUPS,
    VISITOR_SKETCH,
)
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import DAY, END_OF_9999, MICROSECONDS, MINUTE, Clock

# A period with fewer rows than this gets no rollups, because its clicks are as quick to read.
MIN_ROWS = 10_000
# A link with this many visits in a period is busy, and gets breakdowns of its own.
BUSY_VISITS = 10_000
MAX_BUSY_LINKS = 1000
# A link with more than one in this many of a period's clicks is one of the period's leaders.
LEADER_SHARE = 30_000
# How often a worker looks for days that have clicks but are not listed.
LIST_INTERVAL = MINUTE

_TABLES = (LINK_ROLLUPS, BREAKDOWN_ROLLUPS, VISITOR_ROLLUPS)
_LAST_DAY = int(END_OF_9999) // DAY

_LINKS = f"""
SELECT {{of_build}}, sum(in_step) > {{cutoff:d}}, link_id, {{cutoff:d}}, sum(in_step),
    sum(bots_in_step), groupArray(quarter), groupArray(in_step)
FROM (
    SELECT link_id, toUInt8(intDiv(microsecond - {{start:d}}, {STEP * MICROSECONDS})) AS quarter,
        sum(clicks) AS in_step, sum(bots) AS bots_in_step
    FROM filtered GROUP BY link_id, quarter
) GROUP BY link_id
"""

_BUSY_LINKS = f"""
SELECT link_id FROM {LINK_ROLLUPS}
WHERE build = {{build:Int64}} AND clicks + bots >= {{visits:UInt64}}
ORDER BY clicks + bots DESC LIMIT {MAX_BUSY_LINKS}
"""

# Clicks are grouped once, by step and busy link. Each group then counts for all links and for its
# busy link, if it has one, and both in its step and in the whole period.
_TARGETS = """
ARRAY JOIN if(busy_link = 0, [0], [0, busy_link]) AS link ARRAY JOIN [0, 1] AS is_whole
"""

_BREAKDOWNS = f"""
SELECT {{of_build}}, link, is_whole, if(is_whole, 0, step) AS of_step, kind, number, name,
    {", ".join(f"sum({count})" for count in COUNTS)}
FROM ({{groups}}) {_TARGETS} WHERE link != 0 OR kind NOT IN ('part', 'rule')
GROUP BY link, is_whole, of_step, kind, number, name
"""

_VISITORS = f"""
SELECT {{of_build}}, link, is_whole, if(is_whole, 0, step) AS of_step,
    {VISITOR_SKETCH}MergeState(sketch)
FROM (
    SELECT {{busy_link}} AS busy_link, {step_of(STEP)} AS step,
        {VISITOR_SKETCH}State(visitor) AS sketch
    FROM filtered WHERE {IS_PERSON} GROUP BY busy_link, step
) {_TARGETS} GROUP BY link, is_whole, of_step
"""


class RollupBuilder:
    """Builds one shard's rollups. Any number of processes can, and each may die at any point."""

    def __init__(self, shard: ClickHouse, clock: Clock) -> None:
        self._shard = shard
        self._periods = Periods(shard, clock)
        self._clock = clock
        self._checked_hour = 0
        self._listed_at = 0.0

    def build_next(self) -> bool:
        """Build the latest period that is due, and return whether there was work to do."""
        if self._periods.list_older_clicks():
            return True
        if not (claimed := self._periods.claim_next()):
            self._find_unannounced_writes()
            return False
        period, version = claimed
        build = self._build(period, version)
        self._periods.record(period, build)
        if period.hours > 1 and build.id != NO_BUILD:
            self._periods.retire_hours(period)
        self.drop_outdated(period.day, period.day + 1)
        return True

    def drop_outdated(self, from_day: int = 0, before_day: int = _LAST_DAY) -> None:
        """Delete the builds, finished or not, whose period has been written to since they began."""
        condition = f"first_hour >= {from_day * 24:d} AND first_hour < {before_day * 24:d}"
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
                self._shard.run(
                    f"ALTER TABLE {table} DELETE IN PARTITION {day:d} "
                    f"WHERE {is_one_of('build', builds)}"
                )

    def _find_unannounced_writes(self) -> None:
        """Touch the days whose rows have changed although nobody touched them.

        A process of 0.1.0 does that during an upgrade, and so does an operator's own statement.
        The built days take turns.
        """
        if abs((now := self._clock()) - self._listed_at) >= LIST_INTERVAL:
            self._periods.list_missed_days()
            self._listed_at = now
        if built := self._periods.built_day_before(self._checked_hour):
            day, size = built
            self._checked_hour = day.first_hour
            if self._size(day) != size:
                self._periods.touch(hours_of(day.day))

    def _size(self, period: Period) -> int:
        """Count a period's rows. For a whole day, ClickHouse needs little more than its index."""
        conditions = [f"day = {period.day:d}"]
        if period.hours == 1:
            conditions += time_conditions(ClickFilter(start=period.start, end=period.end))
        [(size,)] = self._shard.rows(
            f"SELECT count() FROM {CLICKS} WHERE {' AND '.join(conditions)}"
        )
        return int(size)

    def _build(self, period: Period, version: int) -> Build:
        size = self._size(period)
        if size < MIN_ROWS or (period.hours > 1 and size > periods.MAX_ROWS_IN_A_DAY):
            return Build(version, NO_BUILD, size)
        build_id, cutoff = secrets.randbits(62) + 1, size // LEADER_SHARE
        of_build = f"{build_id}, {period.first_hour:d}, {period.hours:d}, {version:d}"
        view = FilteredQuery(self._shard, ClickFilter(start=period.start, end=period.end)).view()

        links = _LINKS.format(of_build=of_build, cutoff=cutoff, start=period.start * MICROSECONDS)
        self._shard.run(f"INSERT INTO {LINK_ROLLUPS} {view} {links}")
        rows = self._shard.rows(_BUSY_LINKS, {"build": build_id, "visits": BUSY_VISITS})
        busy_links = [link_id for (link_id,) in rows]
        busy_link = f"if({is_one_of('link_id', busy_links)}, link_id, 0)"

        groups = grouped_clicks("arm", busy_link=busy_link)
        breakdowns = _BREAKDOWNS.format(of_build=of_build, groups=groups)
        self._shard.run(f"INSERT INTO {BREAKDOWN_ROLLUPS} {view} {breakdowns}")
        visitors = _VISITORS.format(of_build=of_build, busy_link=busy_link)
        self._shard.run(f"INSERT INTO {VISITOR_ROLLUPS} {view} {visitors}")
        # A report may read any replica.
        for table in _TABLES:
            self._shard.await_replicas(table)
        return Build(version, build_id, size, cutoff, busy_links)
