"""Runs the queries that join ClickHouse's clicks to the mirror's tags and conversions."""

from collections.abc import Sequence
from typing import Any

from hopline.clicks.clickhouse.database import SPILLING_JOINS, ClickHouse
from hopline.clicks.clickhouse.filtering import IS_PERSON, FilteredQuery, step_of
from hopline.clicks.clickhouse.groups import CLICKS_BY_LINK
from hopline.clicks.clickhouse.labels import TAG_SEPARATOR, selection_of, tagged_links
from hopline.clicks.clickhouse.rollups.grouped import rows_for
from hopline.clicks.clickhouse.rollups.queries import RolledQuery, from_rollups
from hopline.clicks.clickhouse.tables import CLICKS, CONVERSIONS
from hopline.clicks.mirror.models import SPELLING_SEPARATOR
from hopline.clicks.models.reports import DETAILS, STEP, ClickFilter
from hopline.clicks.models.results import ConversionReport, FirstSteps, LinkOutcome
from hopline.core.clock import MICROSECONDS

# Clicks are first added up by the links' tags, because many links have the same ones.
_TAGS = f"""
SELECT min(spelling[2]) AS name, sum(of_tags) AS size FROM (
    SELECT splitByString('\\x{ord(SPELLING_SEPARATOR):x}', tag) AS spelling, of_tags
    FROM (
        SELECT tags, sum(of_link) AS of_tags FROM ({{clicked}}) AS clicked JOIN (
            SELECT link_id, tags FROM ({{links}}) WHERE notEmpty(tags)
        ) AS tagged USING (link_id) GROUP BY tags
    ) ARRAY JOIN splitByChar({TAG_SEPARATOR}, tags) AS tag
)
GROUP BY spelling[1] ORDER BY size DESC, name LIMIT {{top:d}} {SPILLING_JOINS}
"""

_CONVERTED = "{conversions} FINAL WHERE generation = {generation:d} AND {scope}"
_NUMBERED = """(
    SELECT *, id = min(id) OVER (PARTITION BY link_id, microsecond) AS is_first FROM {converted}
) AS converted"""
# If a link has several clicks in a microsecond, every report takes the same one of them.
_THEIR_CLICKS = f"""(
    SELECT link_id, microsecond, arm FROM (
        SELECT * FROM {{clicks}} FINAL WHERE {IS_PERSON} AND (day, link_id, hour, microsecond) IN (
            SELECT day, link_id, hour, microsecond FROM {{converted}}
        ) ORDER BY {DETAILS} LIMIT 1 BY link_id, microsecond
    ) WHERE {{details}}
) AS their_clicks"""

_CONVERSIONS = f"""
SELECT key.1, key.2, currency, count(), countIf(is_first), sum(amount), max(decimals)
FROM attributed ARRAY JOIN [(1, {step_of(STEP)}), (0, toInt64({{part}}))] AS key
WHERE key.1 OR {{is_wanted}} GROUP BY key, currency
"""

_OUTCOMES = """
SELECT link_id, sum(clicks), minIf(microsecond, clicks > 0), sum(conversions) FROM (
    SELECT link_id, microsecond, clicks, 0 AS conversions FROM filtered WHERE clicks > 0
    UNION ALL SELECT link_id, microsecond, 0, 1 FROM attributed
) GROUP BY link_id
"""

_FIRST_STEPS = f"""
SELECT is_click, intDiv(first, {STEP}) * {STEP} AS step, count() FROM (
    SELECT 1 AS is_click, intDiv(min(microsecond), {MICROSECONDS}) AS first
    FROM filtered WHERE clicks > 0 GROUP BY link_id
    UNION ALL SELECT 0, min(second) FROM attributed GROUP BY link_id
) GROUP BY is_click, step ORDER BY is_click, step
"""


class ClickHouseResults:
    """Implements `ResultReader` on ClickHouse."""

    def __init__(self, server: ClickHouse) -> None:
        self._server = server

    def tags(self, click_filter: ClickFilter, generation: int, top: int) -> dict[str, int]:
        if click_filter.labels:
            links = selection_of(self._server, click_filter.labels).query
        else:
            links = tagged_links(self._server, generation).query

        def read(rolled: RolledQuery) -> Sequence[Sequence[Any]]:
            clicked = rolled.clicks_of_tagged_links(generation)
            return rolled.rows(_TAGS.format(links=links, clicked=clicked, top=top))

        rows = None
        if click_filter.link_ids is None:
            rows = from_rollups(self._server, click_filter, 0, read)
        if rows is None:
            query = _TAGS.format(links=links, clicked=CLICKS_BY_LINK, top=top)
            rows = rows_for(self._server, click_filter, query)
        return {row[0]: row[1] for row in rows}

    def conversions(
        self, click_filter: ClickFilter, generation: int, link_ids: Sequence[int]
    ) -> ConversionReport:
        is_one_link = click_filter.is_one_link
        listed = ", ".join(f"{each:d}" for each in link_ids)
        query = _CONVERSIONS.format(
            part="arm" if is_one_link else "link_id",
            is_wanted="arm != 0" if is_one_link else f"link_id IN [{listed}]",
        )
        filtered = FilteredQuery(self._server, click_filter)
        rows = filtered.rows(self._attributed(filtered, generation, needs_arms=is_one_link) + query)
        return ConversionReport.of(rows)

    def outcomes(self, link_ids: Sequence[int], generation: int) -> dict[int, LinkOutcome]:
        filtered = FilteredQuery(self._server, ClickFilter(link_ids))
        rows = filtered.rows(self._attributed(filtered, generation) + _OUTCOMES)
        return {
            link_id: LinkOutcome(clicks, first / MICROSECONDS if clicks else None, conversions)
            for link_id, clicks, first, conversions in rows
        }

    def first_steps(self, click_filter: ClickFilter, generation: int) -> FirstSteps:
        filtered = FilteredQuery(self._server, click_filter)
        rows = filtered.rows(self._attributed(filtered, generation) + _FIRST_STEPS)
        return FirstSteps(
            clicked={step: links for is_click, step, links in rows if is_click},
            converted={step: links for is_click, step, links in rows if not is_click},
        )

    def _attributed(
        self, filtered: FilteredQuery, generation: int, needs_arms: bool = False
    ) -> str:
        """Return SQL that adds the view `attributed`, with the filtered clicks' conversions."""
        converted = _CONVERTED.format(
            conversions=self._server.source(CONVERSIONS),
            generation=generation,
            scope=filtered.scope,
        )
        rows = f"SELECT * FROM {_NUMBERED.format(converted=converted)}"
        if filtered.details or needs_arms:
            clicks = _THEIR_CLICKS.format(
                clicks=self._server.source(CLICKS),
                converted=converted,
                details=filtered.details or "1",
            )
            join = "JOIN" if filtered.details else "LEFT JOIN"
            rows += f" {join} {clicks} USING (link_id, microsecond)"
        return f", attributed AS ({rows})"
