"""Counts clicks for the tags that their links have now."""

from dataclasses import replace

from hopline.clicks.duckdb.database import BOT, LABEL_SEPARATOR, Cursor
from hopline.clicks.duckdb.filtering import FilteredQuery, has_labels
from hopline.clicks.duckdb.rollups.coverage import Coverage
from hopline.clicks.duckdb.rollups.tables import LABELS
from hopline.clicks.mirror.models import SPELLING_LABEL, SPELLING_SEPARATOR
from hopline.clicks.models.reports import ClickFilter

_IS_TAGGED = f"contains(labels, '{SPELLING_LABEL}')"

_TAGS = f"""
SELECT min(split_part(label, chr({ord(SPELLING_SEPARATOR)}), 2)), sum(clicks) FROM (
    SELECT unnest(string_split(labels, chr({ord(LABEL_SEPARATOR)}))) AS label, clicks FROM (
        SELECT labels, sum(clicks) AS clicks FROM ({{counts}})
        WHERE generation = {{generation:d}} AND {_IS_TAGGED} AND {{wanted}}
        GROUP BY labels HAVING sum(clicks) > 0
    )
)
WHERE starts_with(label, '{SPELLING_LABEL}')
GROUP BY split_part(label, chr({ord(SPELLING_SEPARATOR)}), 1) ORDER BY 2 DESC, 1 LIMIT {{top:d}}
"""


def top_tags(cursor: Cursor, selected: ClickFilter, generation: int, top: int) -> dict[str, int]:
    """Return the clicks of the `top` tags by their names, largest first."""
    tagged = f"FROM mirrored_links WHERE generation = {generation:d} AND {_IS_TAGGED} LIMIT 1"
    if not cursor.execute(tagged).fetchall():
        return {}
    # The counts of all links are by set of labels, so a selection needs only to pick its sets.
    coverage = Coverage(FilteredQuery(cursor, replace(selected, labels=None)))
    if coverage.is_empty or selected.link_ids is not None:
        counts = _by_labels(FilteredQuery(cursor, selected), "FROM filtered")
    else:
        counts = _by_labels(coverage.filtered, coverage.rest(), coverage.erased())
        counts += _covered(coverage)
    if not counts:
        return {}
    wanted, choices = has_labels(selected.labels) if selected.labels else ("true", [])
    query = _TAGS.format(
        counts=" UNION ALL ".join(counts), generation=generation, wanted=wanted, top=top
    )
    return dict(cursor.execute(query, choices).fetchall())


def _by_labels(filtered: FilteredQuery, added: str, subtracted: str | None = None) -> list[str]:
    """Return the query that counts single and summarised clicks by labels, if there are any."""
    parts = [
        "SELECT link_id, clicks FROM summarised",
        f"SELECT link_id, count(*) FROM ({added}) WHERE agent_id <> {BOT} GROUP BY link_id",
    ]
    if subtracted:
        parts.append(f"SELECT link_id, -1 FROM ({subtracted}) WHERE agent_id <> {BOT}")
    if not filtered.save("by_link", " UNION ALL ".join(parts)):
        return []
    return ["SELECT generation, labels, clicks FROM mirrored_links JOIN by_link USING (link_id)"]


def _covered(coverage: Coverage) -> list[str]:
    """Return the queries for the rollup's counts, and for the changes that it does not show yet."""
    return [
        f"SELECT generation, labels, clicks FROM ({coverage.rows_of(LABELS)}) WHERE NOT is_bot",
        "SELECT generation, labels, sign FROM clicks JOIN relabelled USING (link_id) "
        f"WHERE {coverage.covered} AND agent_id <> {BOT}",
    ]
