"""Turns a `ClickFilter` into SQL for DuckDB.

Text from users is always bound as a parameter. Only numbers are written into the SQL.
"""

import time
from array import array
from collections.abc import Sequence
from typing import Any

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, LABEL_SEPARATOR, TABLE_OF, Cursor
from hopline.clicks.models.reports import ClickFilter, Dimension, LabelFilter
from hopline.core.clock import MICROSECONDS, MINUTE, microseconds

# Up to this many link ids are written into the SQL, which lets DuckDB skip other links' row groups.
MAX_LISTED_LINKS = 100
# The growing windows, in seconds, in which the newest clicks are sought until there are enough.
WINDOWS = [MINUTE * 8**power for power in range(9)]

_LABELS_WITH_ONE_OF = f"""
SELECT labels FROM (
    SELECT labels, unnest(string_split(labels, chr({ord(LABEL_SEPARATOR)}))) AS label
    FROM (SELECT DISTINCT labels FROM mirrored_links)
) WHERE label IN (SELECT unnest(?::VARCHAR[]))
"""
_UNSWEPT = "SELECT link_id FROM erased_links WHERE NOT is_swept"


class FilteredQuery:
    """Runs queries on the rows that a `ClickFilter` selects.

    A query can read three views: `filtered` has the clicks, `people` has those that are not by
    bots, and `summarised` has the daily summaries. `scope` is the condition on links and time, and
    `details` holds the other conditions, each after an AND.
    """

    def __init__(self, cursor: Cursor, click_filter: ClickFilter) -> None:
        self._cursor = cursor
        self._end = click_filter.end
        self._names = {str(dimension): name for dimension, name in click_filter.filters.items()}
        scope = self._links(click_filter)
        if click_filter.start is not None:
            scope += f" AND microsecond >= {microseconds(click_filter.start)}"
        if click_filter.end is not None:
            scope += f" AND microsecond < {microseconds(click_filter.end)}"
        filters = "".join(f" AND {_has_name(dimension)}" for dimension in click_filter.filters)
        if click_filter.arm is not None:
            filters += f" AND arm = {click_filter.arm:d}"
        if click_filter.rules:
            filters += f" AND rule IN ({', '.join(f'{each:d}' for each in click_filter.rules)})"
        self.scope, self.details = scope, filters
        self._views = f"""
            WITH filtered AS NOT MATERIALIZED (FROM clicks WHERE {scope}{filters}),
            people AS NOT MATERIALIZED (FROM filtered WHERE agent_id <> {BOT}),
            summarised AS NOT MATERIALIZED (FROM summaries WHERE {"false" if filters else scope})
        """

    def rows(self, query: str) -> list[Any]:
        return self._cursor.execute(self._views + query, self._names).fetchall()

    def start_of_newest(self, view: str, clicks: int) -> int:
        """Return a microsecond since which the view has at least this many clicks, or else 0.

        Older clicks then need no sorting.
        """
        for window in WINDOWS:
            start = microseconds((self._end or time.time()) - window)
            [(count,)] = self.rows(f"SELECT count(*) FROM {view} WHERE microsecond >= {start}")
            if count >= clicks:
                return start
        return 0

    def _links(self, click_filter: ClickFilter) -> str:
        """Return the condition that a row belongs to one of the filter's links."""
        if click_filter.labels:
            return self._with_labels(click_filter.labels)
        if click_filter.link_ids is not None:
            return self._among(click_filter.link_ids)
        condition = f"NOT ({self._among(click_filter.erased_ids)})"
        if self._cursor.execute(f"{_UNSWEPT} LIMIT 1").fetchall():
            condition += f" AND link_id NOT IN ({_UNSWEPT})"
        return condition

    def _with_labels(self, labels: LabelFilter) -> str:
        # An answer takes several queries, which share one pass over the mirror.
        conditions = f" AND labels IN ({_LABELS_WITH_ONE_OF})" * len(labels.choices)
        self._cursor.execute(
            "CREATE TEMPORARY TABLE labelled AS SELECT link_id FROM mirrored_links "
            f"WHERE generation = {labels.generation:d}{conditions}",
            list(map(list, labels.choices)),
        )
        few = self._cursor.execute(f"FROM labelled LIMIT {MAX_LISTED_LINKS + 1}").fetchall()
        if len(few) > MAX_LISTED_LINKS:
            return "link_id IN (FROM labelled)"
        return self._among([link_id for (link_id,) in few])

    def _among(self, ids: Sequence[int]) -> str:
        if len(ids) <= MAX_LISTED_LINKS:
            return f"link_id IN ({', '.join(f'{each:d}' for each in ids)})" if ids else "false"
        self._cursor.register("filtered_links", arrow_table(link_id=array("q", ids)))
        # The range lets DuckDB skip row groups, if the links were made at about the same time.
        in_range = f"link_id BETWEEN {min(ids):d} AND {max(ids):d}"
        return f"{in_range} AND link_id IN (FROM filtered_links)"


def _has_name(dimension: Dimension) -> str:
    table, key, _ = TABLE_OF[dimension]
    return f"{key} IN (SELECT {key} FROM {table} WHERE lower({dimension}) = lower(${dimension}))"


def step_of(length: int) -> str:
    """Return SQL for the second at which a click's step of `length` seconds begins."""
    return f"microsecond // {length * MICROSECONDS} * {length}"
