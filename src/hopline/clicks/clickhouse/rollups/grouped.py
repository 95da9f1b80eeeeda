"""Answers for the links of a team, tag or campaign from the builds' copies of their clicks.

In `hopline_clicks`, links that are scattered over the ids share every block of rows with others. A
build therefore copies the clicks of the links that are in a group, in the order of the group key
that each link has then. It leaves out busy links, whose clicks fill whole blocks anyway.
"""

from collections.abc import Sequence
from typing import Any

from hopline.clicks.clickhouse.database import ClickHouse, Given
from hopline.clicks.clickhouse.filtering import FilteredQuery, time_conditions
from hopline.clicks.clickhouse.labels import NO_GROUP, selection_of
from hopline.clicks.clickhouse.rollups.plan import Plan, is_within, plan_for_groups, while_valid
from hopline.clicks.clickhouse.tables import CLICKS, COPIED_COLUMNS, GROUPED_CLICKS, LINK_ROLLUPS
from hopline.clicks.models.reports import ClickFilter, LabelFilter

# A selection's links are fetched and sent back. A larger one is read from `hopline_clicks`.
MAX_LINKS = 100_000

# A link's id and a group key under which builds have its clicks, or `NO_GROUP` if they may not.
_Place = tuple[int, int]

# The table `given` has the places and the builds.
_IS_PLANNED = "build IN (SELECT build FROM given)"
_IS_COPIED = f"link_id IN (SELECT link_id FROM given WHERE group_key != {NO_GROUP})"
_IS_NOT_COPIED = f"link_id IN (SELECT link_id FROM given WHERE group_key = {NO_GROUP})"

_VIEW = f"""
WITH filtered AS (
    SELECT {COPIED_COLUMNS} FROM {{copies}}
    WHERE {_IS_PLANNED} AND group_key IN (SELECT group_key FROM given) AND {_IS_COPIED}
        AND ({{is_in_spans}}) AND {{is_wanted}}
    UNION ALL
    SELECT {COPIED_COLUMNS} FROM {{clicks}} FINAL
    WHERE ({_IS_NOT_COPIED} OR {_IS_COPIED} AND ({{is_rest}})) AND {{is_wanted}} AND {{in_range}}
)"""


def rows_for(server: ClickHouse, click_filter: ClickFilter, query: str) -> Sequence[Sequence[Any]]:
    """Run a query on the view `filtered`, and read the builds' copies wherever they can serve."""
    filtered = FilteredQuery(server, click_filter)
    if not (labels := click_filter.labels):
        return filtered.rows(query)

    def read(plan: Plan) -> Sequence[Sequence[Any]] | None:
        if not (places := _places(server, labels, plan)):
            return None
        in_range = time_conditions(click_filter, has_days=False)
        view = _VIEW.format(
            copies=server.source(GROUPED_CLICKS),
            clicks=server.source(CLICKS),
            is_in_spans=is_within(plan.spans, has_days=False),
            is_rest=plan.is_rest(),
            is_wanted=" AND ".join([filtered.is_wanted, *in_range]),
            in_range=" AND ".join(time_conditions(click_filter)) or "1",
        )
        return server.rows(f"{view} {query}", filtered.parameters, _given(plan, places))

    rows = while_valid(server, lambda: plan_for_groups(server, click_filter), read)
    return filtered.rows(query) if rows is None else rows


def _places(server: ClickHouse, labels: LabelFilter, plan: Plan) -> list[_Place]:
    """Return where the selected links' clicks are, or nothing if the copies are of no use."""
    if (selection := selection_of(server, labels)).is_large:
        return []
    links = server.rows(
        f"SELECT link_id, group_key, {plan.may_have_changed} FROM ({selection.query}) "
        f"LIMIT {MAX_LINKS + 1}",
        selection.parameters,
    )
    if len(links) > MAX_LINKS:
        return []
    earlier = _keys_in_builds(server, plan, [link_id for link_id, _, changed in links if changed])
    busy = {link_id for build in plan.builds for link_id in build.busy_links}
    places: list[_Place] = []
    for link_id, group_key, _ in links:
        keys = earlier.get(link_id, {group_key})
        is_copied = link_id not in busy and NO_GROUP not in keys
        places += [(link_id, key) for key in (keys if is_copied else [NO_GROUP])]
    return places if any(key != NO_GROUP for _, key in places) else []


def _keys_in_builds(server: ClickHouse, plan: Plan, link_ids: Sequence[int]) -> dict[int, set[int]]:
    """Return the group keys that these links had in the builds which have their clicks."""
    if not link_ids:
        return {}
    query = (
        f"SELECT link_id, groupUniqArray(group_key) FROM {server.source(LINK_ROLLUPS)} "
        f"WHERE {_IS_PLANNED} AND link_id IN (SELECT link_id FROM given) GROUP BY link_id"
    )
    rows = server.rows(query, given=_given(plan, [(link_id, NO_GROUP) for link_id in link_ids]))
    return {link_id: set(keys) for link_id, keys in rows}


def _given(plan: Plan, places: Sequence[_Place]) -> Given:
    link_ids, group_keys = zip(*places, strict=True)
    return {
        "link_id": link_ids,
        "group_key": group_keys,
        "build": [each.id for each in plan.builds],
    }
