"""Finds the links with the most clicks, exactly, although only busy links have rollups.

Any other link's covered clicks are at most the sum of the ceilings of the steps in the range. They
are counted singly only if that many could put the link among the top ones.
"""

from hopline.clicks.duckdb.rollups.coverage import Coverage
from hopline.clicks.duckdb.rollups.tables import LINKS

_CEILING = "SELECT sum(ceiling) FROM rollup_steps WHERE last_hour >= {start} AND first_hour < {end}"


def top_links(coverage: Coverage, rest: str, top: int) -> dict[int, int]:
    """Return the clicks of the `top` links by their ids, largest first.

    `rest` is a query for each link's `clicks` that are not covered, summarised ones included.
    """
    filtered = coverage.filtered

    def ranking(*counts: str) -> dict[int, int]:
        query = f"SELECT link_id, sum(clicks) FROM ({' UNION ALL '.join(counts)}) GROUP BY link_id"
        return dict(filtered.rows(f"{query} ORDER BY 2 DESC, 1 LIMIT {top:d}"))

    if coverage.is_empty:
        return ranking(rest)
    busy = f"SELECT link_id, clicks FROM ({coverage.rows_of(LINKS)}) WHERE {filtered.links}"
    known = ranking(rest, busy)
    [(ceiling,)] = filtered.rows(_CEILING.format(start=coverage.start, end=coverage.end))
    if not ceiling:
        return known
    doubtful = "link_id NOT IN (FROM busy_links)"
    if len(known) == top and (needed := min(known.values()) - ceiling) > 0:
        rows = filtered.rows(
            f"SELECT link_id FROM ({rest}) WHERE {doubtful} "
            f"GROUP BY link_id HAVING sum(clicks) >= {needed}"
        )
        if not rows:
            return known
        doubtful = filtered.among([link_id for (link_id,) in rows], "doubtful_links")
    singly = f"SELECT link_id, 1 FROM people WHERE {coverage.covered} AND {doubtful}"
    return ranking(rest, busy, singly)
