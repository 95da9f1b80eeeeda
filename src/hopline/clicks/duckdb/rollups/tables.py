"""The tables of the rollups, and the queries that count clicks for them.

Each of three rollups has a table by hour and a table by UTC day:

- `details` counts the clicks of all links, and of each link in `detailed_links`, by each detail.
- `links` counts people's clicks of each link in `busy_links`.
- `labels` counts the clicks of the links in teams, tags and campaigns, by the links' set of labels.

The other tables are:

- `rollup_steps`: a row for each step, with its last arrival number and the hours that it touched.
  Its `ceiling` is the most clicks that any link outside `busy_links` had in that step.
- `grouped_clicks`: a copy of the clicks that `labels` counts, in which each step is ordered by set
  of labels. A group's clicks lie together there, however its links are scattered over the ids.
- `relabelled`: the mirror's changes that `labels` and `grouped_clicks` do not show yet. A link has
  a row with the sign -1 for the labels that it lost, and one with the sign 1 for those that it got.
- `large_sample` and `small_sample`: people's clicks by a fixed share of all visitor ids.
"""

from typing import NamedTuple

from hopline.clicks.duckdb.database import BOT, Cursor
from hopline.clicks.mirror.models import GROUP_LABELS
from hopline.clicks.models.reports import STEP
from hopline.core.clock import DAY, HOUR, MICROSECONDS

HOUR_LENGTH = HOUR * MICROSECONDS
DAY_LENGTH = DAY * MICROSECONDS
# SQL for the microsecond at which a click's hour begins.
ITS_HOUR = f"microsecond // {HOUR_LENGTH} * {HOUR_LENGTH}"

# The link id under which `details` counts the clicks of all links.
ALL_LINKS = 0

# SQL for whether a set of labels is one that the rollup `labels` counts.
IS_IN_A_GROUP = f"""({" OR ".join(f"contains(labels, '{kind}')" for kind in GROUP_LABELS)})"""
# SQL for the number that stands for a set of labels in `grouped_clicks`.
ITS_LABEL_SET = "md5_number_lower(labels)"

# Visitor ids are random, so their lowest bits deal them evenly into this many buckets.
BUCKETS = 1 << 16
ITS_BUCKET = f"(visitor & {BUCKETS - 1})"
# How many of the first buckets each sample holds, smallest first.
SAMPLES = {"small_sample": BUCKETS // 256, "large_sample": BUCKETS // 16}

# Each group costs one pass over the clicks, so details with few combinations share one.
_DETAIL_GROUPS = ("step, agent_id", "referrer_id", "place_id", "visit_id, utm_id, arm, rule")

_MERGE = """
MERGE INTO {table} AS old USING (
    SELECT {keys}, hour // {length} * {length} AS microsecond, sum(clicks)::BIGINT AS clicks
    FROM hourly GROUP BY ALL HAVING sum(clicks) <> 0 ORDER BY ALL
) AS new USING ({keys}, microsecond)
WHEN MATCHED AND old.clicks + new.clicks = 0 THEN DELETE
WHEN MATCHED THEN UPDATE SET clicks = old.clicks + new.clicks
WHEN NOT MATCHED THEN INSERT BY NAME
"""


class Rollup(NamedTuple):
    """Two tables with one row for each key and period. A period begins at `microsecond`."""

    by_hour: str
    by_day: str
    keys: str

    def add(self, cursor: Cursor, counts: str) -> None:
        """Add the rows of a query, which has the keys, `hour`, and `clicks` of either sign."""
        if cursor.execute(f"CREATE OR REPLACE TEMPORARY TABLE hourly AS {counts}").fetchall()[0][0]:
            for table, length in ((self.by_hour, HOUR_LENGTH), (self.by_day, DAY_LENGTH)):
                cursor.execute(_MERGE.format(table=table, keys=self.keys, length=length))


DETAILS = Rollup("details_by_hour", "details_by_day", "link_id, kind, id")
LINKS = Rollup("links_by_hour", "links_by_day", "link_id")
LABELS = Rollup("labels_by_hour", "labels_by_day", "generation, labels, is_bot")

TABLES_BY_LINK = (
    *DETAILS[:2],
    *LINKS[:2],
    *SAMPLES,
    "grouped_clicks",
    "busy_links",
    "detailed_links",
)
TABLES_BY_TIME = (*DETAILS[:2], *LINKS[:2], *LABELS[:2], *SAMPLES, "grouped_clicks")
# Only the builder writes these.
ROLLUP_TABLES = (*TABLES_BY_LINK, *LABELS[:2], "rollup_steps")


def rolled_up_to(cursor: Cursor) -> int:
    """Return the arrival number up to which the rollups cover the clicks."""
    [(arrival,)] = cursor.execute("SELECT max(last_arrival) FROM rollup_steps").fetchall()
    return arrival or 0


def details_of(clicks: str, keys: str = "", more_kinds: tuple[str, ...] = ()) -> str:
    """Return SQL that counts a query's clicks by each detail, and for each value of `keys`.

    A row has a `kind`, such as `place_id` or `step`, an `id`, which is that column's value, and
    `clicks`. Several rows can have the same kind and id. Bots count only under their `agent_id`.
    `keys` ends with a comma.
    """
    groups = (*_DETAIL_GROUPS, *more_kinds)
    kinds = ", ".join(groups)
    return f"""
    SELECT {keys} kind, id, clicks FROM (
        SELECT {keys} is_bot, {kinds}, count(*) AS clicks FROM (
            SELECT *, agent_id = {BOT} AS is_bot, {ITS_HOUR} AS hour, {step_of(STEP)} AS step
            FROM ({clicks})
        ) GROUP BY {keys} is_bot, GROUPING SETS ({", ".join(f"({each})" for each in groups)})
    ) UNPIVOT (id FOR kind IN ({kinds}))
    WHERE NOT is_bot OR kind = 'agent_id'
    """


def links_of(clicks: str) -> str:
    """Return SQL that counts a query's clicks for the rollup `links`."""
    return f"""
    SELECT link_id, {ITS_HOUR} AS hour, count(*) AS clicks FROM ({clicks})
    WHERE agent_id <> {BOT} GROUP BY ALL
    """


def labels_of(clicks: str, links: str) -> str:
    """Return SQL that counts clicks for the rollup `labels`. `links` is like `relabelled`."""
    return f"""
    SELECT generation, labels, agent_id = {BOT} AS is_bot, {ITS_HOUR} AS hour, sum(sign) AS clicks
    FROM ({clicks}) JOIN {links} USING (link_id) GROUP BY ALL
    """


def step_of(length: int) -> str:
    """Return SQL for the second at which a click's step of `length` seconds begins."""
    return f"microsecond // {length * MICROSECONDS} * {length}"
