"""Runs the queries that join DuckDB's clicks to the mirror's tags and conversions."""

from collections.abc import Sequence

from hopline.clicks.duckdb.database import BOT, DuckDbFile
from hopline.clicks.duckdb.filtering import FilteredQuery
from hopline.clicks.duckdb.names import NAME_JOINS
from hopline.clicks.duckdb.rollups.tables import step_of
from hopline.clicks.duckdb.rollups.tags import top_tags
from hopline.clicks.models.reports import DETAILS, STEP, ClickFilter
from hopline.clicks.models.results import ConversionReport, FirstSteps, LinkOutcome
from hopline.core.clock import MICROSECONDS

# People's clicks, whether they are single or summarised.
_COUNTED = """(
    SELECT link_id, microsecond, 1 AS clicks FROM people
    UNION ALL SELECT link_id, microsecond, clicks FROM summarised WHERE clicks > 0
)"""

_CONVERTED = """,
converted AS (
    SELECT *, id = min(id) OVER (PARTITION BY link_id, microsecond) AS is_first
    FROM conversions WHERE generation = {generation:d} AND {scope}
)"""
# If a link has several clicks in a microsecond, every report takes the same one of them.
_THEIR_CLICKS = f"""(
    SELECT link_id, microsecond, arm FROM (
        FROM (
            FROM (FROM clicks WHERE {{scope}} AND agent_id <> {BOT})
            SEMI JOIN converted USING (link_id, microsecond)
        ) {NAME_JOINS}
        QUALIFY row_number() OVER (PARTITION BY link_id, microsecond ORDER BY {DETAILS}) = 1
    ) WHERE true {{details}}
)"""

_SUMS = "currency, count(*), count(*) FILTER (is_first), sum(amount), max(decimals) FROM attributed"
_CONVERSIONS = f"""
SELECT true, {step_of(STEP)}, {_SUMS} GROUP BY 2, 3
UNION ALL SELECT false, {{part}}, {_SUMS} WHERE {{is_wanted}} GROUP BY 2, 3
"""

_OUTCOMES = f"""
SELECT link_id, sum(clicks), min(microsecond), sum(conversions) FROM (
    SELECT *, 0 AS conversions FROM {_COUNTED}
    UNION ALL SELECT link_id, NULL, 0, 1 FROM attributed
) GROUP BY link_id
"""

_FIRST_STEPS = f"""
SELECT is_click, second // {STEP} * {STEP}, count(*) FROM (
    SELECT true AS is_click, min(microsecond) // {MICROSECONDS} AS second
    FROM {_COUNTED} GROUP BY link_id
    UNION ALL SELECT false, min(second) FROM attributed GROUP BY link_id
) GROUP BY ALL ORDER BY ALL
"""


class DuckDbResults:
    """Implements `ResultReader` on DuckDB."""

    def __init__(self, file: DuckDbFile) -> None:
        self._file = file

    def tags(self, click_filter: ClickFilter, generation: int, top: int) -> dict[str, int]:
        with self._file.transaction() as cursor:
            return top_tags(cursor, click_filter, generation, top)

    def conversions(
        self, click_filter: ClickFilter, generation: int, link_ids: Sequence[int]
    ) -> ConversionReport:
        is_one_link = click_filter.is_one_link
        listed = ", ".join(f"{each:d}" for each in link_ids) or "NULL"
        query = _CONVERSIONS.format(
            part="arm" if is_one_link else "link_id",
            is_wanted="arm <> 0" if is_one_link else f"link_id IN ({listed})",
        )
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, click_filter)
            rows = filtered.rows(_attributed(filtered, generation, needs_arms=is_one_link) + query)
        return ConversionReport.of(rows)

    def outcomes(self, link_ids: Sequence[int], generation: int) -> dict[int, LinkOutcome]:
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, ClickFilter(link_ids))
            rows = filtered.rows(_attributed(filtered, generation) + _OUTCOMES)
        return {
            link_id: LinkOutcome(clicks, first / MICROSECONDS if clicks else None, conversions)
            for link_id, clicks, first, conversions in rows
        }

    def first_steps(self, click_filter: ClickFilter, generation: int) -> FirstSteps:
        with self._file.transaction() as cursor:
            filtered = FilteredQuery(cursor, click_filter)
            rows = filtered.rows(_attributed(filtered, generation) + _FIRST_STEPS)
        return FirstSteps(
            clicked={step: links for is_click, step, links in rows if is_click},
            converted={step: links for is_click, step, links in rows if not is_click},
        )


def _attributed(filtered: FilteredQuery, generation: int, needs_arms: bool = False) -> str:
    """Return SQL that adds the view `attributed`, with the conversions of the filter's clicks."""
    rows = "FROM converted"
    if filtered.details or needs_arms:
        clicks = _THEIR_CLICKS.format(scope=filtered.scope, details=filtered.details)
        join = "JOIN" if filtered.details else "LEFT JOIN"
        rows += f" {join} {clicks} USING (link_id, microsecond)"
    converted = _CONVERTED.format(generation=generation, scope=filtered.scope)
    return f"{converted}, attributed AS ({rows})"
