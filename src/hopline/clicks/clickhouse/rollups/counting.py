"""Writes the rows of one build.

A build has rows for its whole period and for each quarter of an hour, so that it also serves a
range that begins or ends within the period. It leaves out the links that are listed as erased.

A day's build takes its counts from the builds of its hours. It counts single clicks only for the
hours that have no build, and for a link that is busy in the day but not in the hour.

A build may also copy single clicks, in two orders that `hopline_clicks` lacks: by their links'
groups, and by time. Busy links are left out, because their clicks fill whole blocks there anyway.
"""

from collections.abc import Sequence

from hopline.clicks.clickhouse.database import SPILLING_JOINS, ClickHouse
from hopline.clicks.clickhouse.filtering import (
    IS_PERSON,
    FilteredQuery,
    is_one_of,
    step_of,
    time_conditions,
)
from hopline.clicks.clickhouse.groups import COUNTS, groups_by_step
from hopline.clicks.clickhouse.labels import IS_A_GROUP, IS_A_TAG, NO_GROUP, mirror_rows
from hopline.clicks.clickhouse.rollups.periods import NO_GENERATION, Build, Period, UsableBuild
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    CLICKS,
    COPIED_COLUMNS,
    GROUPED_CLICKS,
    LINK_ROLLUPS,
    TIMELINES,
    VISITOR_ROLLUPS,
    VISITOR_SKETCH,
)
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import HOUR, MICROSECONDS

# A link with this many visits in a period is busy, and gets breakdowns of its own.
BUSY_VISITS = 10_000
MAX_BUSY_LINKS = 1000

_CLICKED_LINKS = f"""
SELECT link_id, sum(of_part) AS of_link, sum(bots_of_part) AS its_bots,
    groupArrayArray(its_quarters) AS quarters, groupArrayArray(in_quarters) AS in_steps
FROM (
    SELECT link_id, sum(clicks) AS of_part, sum(bots) AS bots_of_part,
        [toUInt8(quarter)] AS its_quarters, [of_part] AS in_quarters
    FROM filtered
    GROUP BY link_id, intDiv(microsecond - {{start:d}}, {STEP * MICROSECONDS}) AS quarter
    UNION ALL
    SELECT link_id, clicks, bots,
        arrayMap(each -> toUInt8(each + first_hour % 24 * {HOUR // STEP}), steps), step_clicks
    FROM {LINK_ROLLUPS} WHERE {{is_reused}}
) GROUP BY link_id
"""

# This also finds links that have left all groups, which only wastes some room. `GLOBAL` sends this
# shard's links to the first one, which has the mirror.
_GROUPED_LINKS = f"""
SELECT link_id, max({IS_A_TAG}) AS has_tags, argMax(group_key, version) AS its_key
FROM {{mirror}} AND {IS_A_GROUP}
    AND link_id GLOBAL IN (SELECT DISTINCT link_id FROM {CLICKS} WHERE {{times}})
GROUP BY link_id
"""

_LINKS = """
SELECT {of_build}, of_link > {cutoff:d}, {has_tags}, link_id, {its_key}, {cutoff:d},
    of_link, its_bots, quarters, in_steps
FROM ({clicked}) AS clicked
"""

_SURVEY = f"""
SELECT max(link_id), max(group_key != {NO_GROUP}), (
    SELECT groupArray(link_id) FROM (
        SELECT link_id FROM {LINK_ROLLUPS}
        WHERE build = {{build:Int64}} AND clicks + bots >= {{visits:UInt64}}
        ORDER BY clicks + bots DESC LIMIT {MAX_BUSY_LINKS}
    )
) FROM {LINK_ROLLUPS} WHERE build = {{build:Int64}}
"""

_LINKS_TO_COPY = (
    f"FROM {LINK_ROLLUPS} WHERE build = {{build:d}} AND group_key != {NO_GROUP} AND NOT {{is_busy}}"
)
_COPIES = f"""
SELECT {{of_build}}, group_key, {COPIED_COLUMNS} FROM filtered
JOIN (SELECT link_id, group_key {_LINKS_TO_COPY}) AS links USING (link_id) {SPILLING_JOINS}
"""

# Clicks are grouped once, by step and busy link. Each group then counts for all links and for its
# busy link, as far as it is needed for them.
_TARGETS = (
    "ARRAY JOIN arrayConcat(if(for_all, [0], []), if(busy_link = 0, [], [busy_link])) AS link"
)
# Each step's row also counts in the row for the whole period.
_OF_STEPS = "link, is_whole, if(is_whole, 0, its_step) AS of_step"

_BREAKDOWNS = f"""
SELECT {{of_build}}, {_OF_STEPS}, kind, number, name, {", ".join(f"sum({each})" for each in COUNTS)}
FROM (
    SELECT link, its_step, kind, number, name, {", ".join(COUNTS)}
    FROM ({{groups}}) {_TARGETS} WHERE link != 0 OR kind NOT IN ('part', 'rule')
    UNION ALL
    SELECT link_id, step, kind, number, name, weight, bots, without_details, summarised_visitors
    FROM {BREAKDOWN_ROLLUPS} WHERE {{is_reused}}
) ARRAY JOIN [0, 1] AS is_whole GROUP BY link, is_whole, of_step, kind, number, name
"""

_VISITORS = f"""
SELECT {{of_build}}, {_OF_STEPS}, {VISITOR_SKETCH}MergeState(sketch)
FROM (
    SELECT link, its_step, sketch FROM (
        SELECT {{busy_link}} AS busy_link, {{for_all}} AS for_all, {step_of(STEP)} AS its_step,
            {VISITOR_SKETCH}State(visitor) AS sketch
        FROM filtered WHERE {IS_PERSON} GROUP BY busy_link, for_all, its_step
    ) {_TARGETS}
    UNION ALL SELECT link_id, step, sketch FROM {VISITOR_ROLLUPS} WHERE {{is_reused}}
) ARRAY JOIN [0, 1] AS is_whole GROUP BY link, is_whole, of_step
"""


def write_build(
    shard: ClickHouse, period: Period, build: Build, hours: Sequence[UsableBuild]
) -> Build:
    """Insert a build's rows, and return it with what they tell of its links.

    `hours` are builds within the period, whose counts are taken over.
    """
    of_build = f"{build.id:d}, {period.first_hour:d}, {period.hours:d}, {build.version:d}"
    clicks = FilteredQuery(shard, ClickFilter(start=period.start, end=period.end))
    links = _links(shard, period, build, of_build, hours)
    shard.run(f"INSERT INTO {LINK_ROLLUPS} {clicks.view(_is_uncounted(hours))} {links}")
    [(last_link, has_groups, busy_links)] = shard.rows(
        _SURVEY, {"build": build.id, "visits": BUSY_VISITS}
    )
    is_busy = f"({is_one_of('link_id', busy_links)})"
    if build.has_timeline:
        copies = f"SELECT {of_build}, {COPIED_COLUMNS} FROM filtered"
        shard.run(f"INSERT INTO {TIMELINES} {clicks.view(f'NOT {is_busy}')} {copies}")
    if has_groups:
        names = {"build": build.id, "is_busy": is_busy}
        view = clicks.view(f"link_id IN (SELECT link_id {_LINKS_TO_COPY.format(**names)})")
        copies = _COPIES.format(of_build=of_build, **names)
        shard.run(f"INSERT INTO {GROUPED_CLICKS} {view} {copies}")
    _write_details(shard, clicks, of_build, busy_links, hours)
    return build._replace(last_link=last_link, busy_links=busy_links)


def _is_uncounted(hours: Sequence[UsableBuild]) -> str:
    """Return the SQL condition that a click is in none of the hours."""
    return f"NOT ({is_one_of('hour', [each.period.first_hour for each in hours])})"


def _links(
    shard: ClickHouse, period: Period, build: Build, of_build: str, hours: Sequence[UsableBuild]
) -> str:
    """Return the query for a build's rows of `hopline_link_rollups`."""
    is_reused = is_one_of("build", [each.id for each in hours])
    clicked = _CLICKED_LINKS.format(start=period.start * MICROSECONDS, is_reused=is_reused)
    names = {"of_build": of_build, "cutoff": build.cutoff, "clicked": clicked}
    if build.generation == NO_GENERATION:
        return _LINKS.format(has_tags=0, its_key=NO_GROUP, **names)
    grouped = _GROUPED_LINKS.format(
        mirror=mirror_rows(shard, build.generation),
        times=" AND ".join(time_conditions(ClickFilter(start=period.start, end=period.end))),
    )
    links = _LINKS.format(has_tags="has_tags", its_key="its_key", **names)
    return f"{links} LEFT JOIN ({grouped}) AS grouped USING (link_id) {SPILLING_JOINS}"


def _write_details(
    shard: ClickHouse,
    clicks: FilteredQuery,
    of_build: str,
    busy_links: Sequence[int],
    hours: Sequence[UsableBuild],
) -> None:
    """Insert the breakdowns and the visitors, of all links and of each busy one."""
    # The hours' builds, each with the busy links that it has counted too, and with link 0.
    counted = [
        (each.id, each.period.first_hour, link_id)
        for each in hours
        for link_id in {0, *busy_links}.intersection((0, *each.busy_links))
    ]
    is_busy = is_one_of("link_id", busy_links)
    for_all, is_reused, given = "1", "0", None
    if counted:
        given = dict(zip(("build", "hour", "link_id"), zip(*counted, strict=True), strict=True))
        for_all = _is_uncounted(hours)
        is_busy += " AND (hour, link_id) NOT IN (SELECT hour, link_id FROM given)"
        is_reused = "is_whole = 0 AND (build, link_id) IN (SELECT build, link_id FROM given)"
    view = clicks.view(f"{for_all} OR {is_busy}")
    split = {"busy_link": f"if({is_busy}, link_id, 0)", "for_all": for_all}
    names = {"of_build": of_build, "is_reused": is_reused}
    breakdowns = _BREAKDOWNS.format(groups=groups_by_step(split), **names)
    shard.run(f"INSERT INTO {BREAKDOWN_ROLLUPS} {view} {breakdowns}", given=given)
    visitors = _VISITORS.format(**split, **names)
    shard.run(f"INSERT INTO {VISITOR_ROLLUPS} {view} {visitors}", given=given)
