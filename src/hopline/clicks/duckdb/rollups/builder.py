"""Writes the rollups. Only one transaction at a time may call these functions."""

from array import array
from collections.abc import Sequence

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, Cursor
from hopline.clicks.duckdb.rollups.tables import (
    ALL_LINKS,
    DETAILS,
    HOUR_LENGTH,
    IS_IN_A_GROUP,
    ITS_BUCKET,
    ITS_LABEL_SET,
    LABELS,
    LINKS,
    SAMPLES,
    TABLES_BY_LINK,
    TABLES_BY_TIME,
    details_of,
    labels_of,
    links_of,
    rolled_up_to,
)

# Links become busy with `BUSY_CLICKS` in one step. Their older clicks must then be sought, so that
# is put off until one of them has `URGENT_CLICKS`, which chance alone rarely brings about.
BUSY_CLICKS = 24
URGENT_CLICKS = 64
# A busy link gets its own details once it has this many clicks in all.
DETAILED_CLICKS = 1_000_000

# Bots' visits are included, which is cheaper and only makes a ceiling a little higher.
_CLICKED = (
    "CREATE TEMPORARY TABLE clicked AS SELECT link_id, count(*) AS clicks {} GROUP BY link_id"
)
_QUIET = "FROM clicked ANTI JOIN busy_links USING (link_id)"

_NEWLY_DETAILED = f"""
SELECT link_id FROM {LINKS.by_day} ANTI JOIN detailed_links USING (link_id)
GROUP BY link_id HAVING sum(clicks) >= ?
"""

_LABELLED = f"""
CREATE OR REPLACE TEMPORARY TABLE labelled AS
    SELECT generation, link_id, version, labels, {{sign}} AS sign
    FROM mirrored_links SEMI JOIN {{links}} USING (link_id) WHERE {IS_IN_A_GROUP}
"""

# A link that is being renamed can have two rows in the mirror for a moment.
_COPY_GROUPED = f"""
INSERT INTO grouped_clicks BY NAME FROM ({{clicks}}) JOIN (
    SELECT generation, link_id, arg_max({ITS_LABEL_SET}, version) AS label_set
    FROM labelled GROUP BY ALL
) USING (link_id) ORDER BY label_set, link_id
"""


def roll_up(cursor: Cursor, length: int) -> bool:
    """Add the next `length` arrival numbers' clicks, if they have all come. Return whether so."""
    after = rolled_up_to(cursor)
    _follow_mirror(cursor, after)
    [(last_arrival,)] = cursor.execute("SELECT last_arrival FROM progress").fetchall()
    if (last := after + length) > last_arrival:
        return False
    clicks = f"FROM clicks WHERE arrival > {after} AND arrival <= {last}"
    cursor.execute(_CLICKED.format(clicks))
    ceiling = _add_busy_links(cursor, after)
    LINKS.add(cursor, links_of(f"{clicks} AND link_id IN (FROM busy_links)"))
    _count_details_of_all(cursor, clicks, sign=1)
    if _find_labels(cursor, "clicked", sign=1):
        LABELS.add(cursor, labels_of(clicks, "labelled"))
        cursor.execute(_COPY_GROUPED.format(clicks=clicks))
    if cursor.execute("FROM detailed_links LIMIT 1").fetchall():
        _count_own_details(cursor, f"{clicks} AND link_id IN (FROM detailed_links)")
    _add_detailed_links(cursor, last)
    _sample(cursor, clicks)
    hours = ", ".join(
        f"{end}(microsecond) // {HOUR_LENGTH} * {HOUR_LENGTH}" for end in ("min", "max")
    )
    cursor.execute(f"INSERT INTO rollup_steps SELECT {last}, {hours}, {ceiling} {clicks}")
    return True


def forget_before(cursor: Cursor, midnight: int) -> None:
    """Delete the counts of the clicks before a UTC midnight, which is given in microseconds."""
    for table in TABLES_BY_TIME:
        cursor.execute(f"DELETE FROM {table} WHERE microsecond < {midnight}")


def forget_links(cursor: Cursor, links: str) -> None:
    """Take out the links that a table lists. Their clicks and labels must still be stored."""
    last = rolled_up_to(cursor)
    _follow_mirror(cursor, last)
    clicks = f"FROM clicks WHERE arrival <= {last} AND link_id IN (FROM {links})"
    _count_details_of_all(cursor, clicks, sign=-1)
    if _find_labels(cursor, links, sign=-1):
        LABELS.add(cursor, labels_of(clicks, "labelled"))
    for table in TABLES_BY_LINK:
        cursor.execute(f"DELETE FROM {table} WHERE link_id IN (FROM {links})")


def forget_generations_before(cursor: Cursor, generation: int) -> None:
    """Delete the counts by the labels of the mirror's older generations."""
    for table in (LABELS.by_hour, LABELS.by_day, "grouped_clicks", "relabelled"):
        cursor.execute(f"DELETE FROM {table} WHERE generation < ?", [generation])


def _follow_mirror(cursor: Cursor, last: int) -> None:
    """Move the counts and the copied clicks of relabelled links to their present labels."""
    if not cursor.execute("FROM relabelled LIMIT 1").fetchall():
        return
    clicks = f"FROM clicks WHERE arrival <= {last}"
    LABELS.add(cursor, labels_of(clicks, "relabelled"))
    cursor.execute("DELETE FROM grouped_clicks WHERE link_id IN (SELECT link_id FROM relabelled)")
    if _find_labels(cursor, "relabelled", sign=1):
        cursor.execute(_COPY_GROUPED.format(clicks=clicks))
    cursor.execute("DELETE FROM relabelled")


def _find_labels(cursor: Cursor, links: str, sign: int) -> bool:
    """Fill `labelled` with those of a table's links that are in a group. Return whether any is."""
    return bool(cursor.execute(_LABELLED.format(links=links, sign=sign)).fetchall()[0][0])


def _count_details_of_all(cursor: Cursor, clicks: str, sign: int) -> None:
    DETAILS.add(
        cursor,
        f"SELECT {ALL_LINKS} AS link_id, * REPLACE ({sign} * clicks AS clicks) "
        f"FROM ({details_of(clicks, 'hour,')})",
    )


def _count_own_details(cursor: Cursor, clicks: str) -> None:
    DETAILS.add(cursor, details_of(clicks, "link_id, hour,"))


def _add_busy_links(cursor: Cursor, after: int) -> int:
    """List the links that have become busy, and return the most clicks of any other link."""
    [(most, most_of_others, link_ids)] = cursor.execute(
        f"SELECT max(clicks), max(clicks) FILTER (clicks < {BUSY_CLICKS}), "
        f"list(link_id) FILTER (clicks >= {BUSY_CLICKS}) {_QUIET}"
    ).fetchall()
    if (most or 0) < URGENT_CLICKS:
        return most or 0
    _list(cursor, "busy_links", link_ids)
    LINKS.add(
        cursor, links_of(f"FROM clicks WHERE arrival <= {after} AND link_id IN (FROM listed)")
    )
    return most_of_others or 0


def _add_detailed_links(cursor: Cursor, last: int) -> None:
    if rows := cursor.execute(_NEWLY_DETAILED, [DETAILED_CLICKS]).fetchall():
        _list(cursor, "detailed_links", [link_id for (link_id,) in rows])
        clicks = f"FROM clicks WHERE arrival <= {last} AND link_id IN (FROM listed)"
        _count_own_details(cursor, clicks)


def _list(cursor: Cursor, table: str, link_ids: Sequence[int]) -> None:
    """Add links to a table. The table `listed` then has only these."""
    cursor.register("given", arrow_table(link_id=array("q", link_ids)))
    cursor.execute("CREATE OR REPLACE TEMPORARY TABLE listed AS FROM given")
    cursor.execute(f"INSERT INTO {table} FROM listed")


def _sample(cursor: Cursor, clicks: str) -> None:
    cursor.execute(
        f"CREATE TEMPORARY TABLE sampled AS SELECT microsecond, link_id, visitor {clicks} "
        f"AND agent_id <> {BOT} AND {ITS_BUCKET} < {max(SAMPLES.values())}"
    )
    for table, buckets in SAMPLES.items():
        cursor.execute(f"INSERT INTO {table} FROM sampled WHERE {ITS_BUCKET} < {buckets}")
