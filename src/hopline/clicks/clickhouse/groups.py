"""The SQL that groups clicks for a report, and that picks the largest groups.

A group has a `kind`, which is a dimension, `step`, `part`, `rule` or `visitor`, and either a
`number` or a `name`. A part is a link or, in a report on one link, a variant.
"""

from collections.abc import Mapping, Sequence

from hopline.clicks.clickhouse.filtering import IS_PERSON, step_of
from hopline.clicks.models.reports import STEP, Dimension

# A group's counts. Its weight is its clicks, with summarised ones only in a step or a part. The
# other counts are 0 except in a step.
COUNTS = ("weight", "all_bots", "without_details", "summarised_visitors")

CLICKS_BY_LINK = """
SELECT link_id, sum(clicks) AS of_link FROM filtered WHERE clicks > 0 GROUP BY link_id
"""

# Each grouping costs a pass over the clicks, so kinds with few combinations share one.
_PLACE = (Dimension.COUNTRY, Dimension.REGION, Dimension.CITY)
_AGENT = (Dimension.BROWSER, Dimension.OS, Dimension.DEVICE)
_VISIT = (
    "rule",
    *(each for each in Dimension if each not in {Dimension.REFERRER, *_PLACE, *_AGENT}),
)
_DETAILS = [(Dimension.REFERRER,), _PLACE]


def grouped_clicks(part: str, with_visitors: bool = False) -> str:
    """Return a query for the groups of the view `filtered`. `part` is a column.

    Except for a visitor, a group may have several rows to add up.
    """
    # Visitors are one more grouping, because a grouping can spill to disk and a set cannot.
    visitors = [("visitor",)] if with_visitors else []
    return _groups([*_DETAILS, _AGENT, _VISIT, ("step",), ("part",), *visitors], part, split={})


def groups_by_step(split: Mapping[str, str]) -> str:
    """Return a query like that of `grouped_clicks`, whose parts are variants.

    Every group is split by `its_step`, and by the further columns that `split` defines in SQL.
    """
    groupings = [*_DETAILS, (*_AGENT, "step"), (*_VISIT, "part")]
    return _groups(groupings, "arm", {"its_step": "step", **split})


def _groups(groupings: Sequence[Sequence[str]], part: str, split: Mapping[str, str]) -> str:
    kinds = ", ".join(f"grouping({each[0]}) = 0, {list(map(str, each))}" for each in groupings)
    sets = ", ".join(f"({', '.join([*split, *each])})" for each in groupings)
    names = ", ".join(f"kind = '{each}', toString({each})" for each in Dimension)
    kept = "".join(f", {name}" for name in split)
    return f"""
    SELECT kind,
        multiIf(kind = 'step', step, kind = 'part', part, kind = 'rule', rule, 0) AS number,
        multiIf({names}, '') AS name,
        if(kind IN ('step', 'part'), all_clicks, people) AS weight,
        if(kind = 'step', of_bots, 0) AS all_bots,
        if(kind = 'step', toUInt64(all_clicks - people), 0) AS without_details,
        if(kind = 'step', of_summaries, 0) AS summarised_visitors {kept}
    FROM (
        SELECT multiIf({kinds}, []) AS kinds, step, part, rule, {", ".join(Dimension)} {kept},
            sum(clicks) AS all_clicks, sum(is_person) AS people, sum(bots) AS of_bots,
            sum(visitors) AS of_summaries
        FROM (
            SELECT *, {step_of(STEP)} AS step, toInt64({part}) AS part, {IS_PERSON} AS is_person
                {"".join(f", {value} AS {name}" for name, value in split.items())}
            FROM filtered
        )
        GROUP BY GROUPING SETS ({sets})
    )
    ARRAY JOIN kinds AS kind WHERE weight > 0 OR kind = 'step'
    """


def largest_groups(groups: str, top: int, is_one_link: bool) -> str:
    """Return a query that adds up equal groups, and keeps the `top` largest of each kind.

    All steps are kept, and so are one link's variants and rules. Visitors become a single row.
    """
    unlimited = "'step', 'part', 'rule'" if is_one_link else "'step'"
    return f"""
    SELECT kind, number, name, sum(if(kind = 'visitor', 1, weight)) AS size,
        sum(all_bots), sum(without_details), sum(summarised_visitors)
    FROM ({groups}) GROUP BY kind, number, name
    ORDER BY size DESC, number, name
    LIMIT {top:d} BY kind, if(kind IN ({unlimited}), number, 0)
    """
