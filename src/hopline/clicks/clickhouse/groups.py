"""The SQL that groups clicks for a report, and that picks the largest groups.

A group has a `kind`, which is a dimension, `step`, `part`, `rule` or `visitor`, and either a
`number` or a `name`. A part is a link or, in a report on one link, a variant.
"""

from hopline.clicks.clickhouse.filtering import IS_PERSON, step_of
from hopline.clicks.models.reports import STEP, Dimension

# A group's counts. Its weight is its clicks, with summarised ones only in a step or a part. The
# other counts are 0 except in a step.
COUNTS = ("weight", "all_bots", "without_details", "summarised_visitors")

CLICKS_BY_LINK = """
SELECT link_id, sum(clicks) AS of_link FROM filtered WHERE clicks > 0 GROUP BY link_id
"""


def grouped_clicks(part: str, with_visitors: bool = False, busy_link: str = "") -> str:
    """Return a query for the groups of the view `filtered`. `part` is a column.

    With `busy_link`, which is an SQL expression, every group is split by that and by its step.
    """
    # Visitors are one more grouping, because a grouping can spill to disk and a set cannot.
    kinds = ["part", "rule", *Dimension, *(["visitor"] if with_visitors else [])]
    kind = ", ".join(f"grouping({each}) = 0, '{each}'" for each in kinds)
    split = ["busy_link", "step"] if busy_link else []
    sets = [split or ["step"], *([*split, each] for each in kinds)]
    # In each row, the keys of the other groupings are 0 or empty.
    return f"""
    SELECT multiIf({kind}, 'step') AS kind, if(kind = 'step', step, part + rule) AS number,
        concat({", ".join(Dimension)}) AS name,
        if(kind IN ('step', 'part'), sum(clicks), sum(is_person)) AS weight,
        if(kind = 'step', sum(bots), 0) AS all_bots,
        if(kind = 'step', toUInt64(sum(clicks) - sum(is_person)), 0) AS without_details,
        if(kind = 'step', sum(visitors), 0) AS summarised_visitors
        {"".join(f", {each}" for each in split)}
    FROM (
        SELECT *, {step_of(STEP)} AS step, toInt64({part}) AS part, {IS_PERSON} AS is_person,
            {busy_link or 0} AS busy_link
        FROM filtered
    )
    GROUP BY GROUPING SETS ({", ".join(f"({', '.join(each)})" for each in sets)})
    HAVING weight > 0 OR kind = 'step'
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
