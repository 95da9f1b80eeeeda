"""Turns a `ClickFilter` into SQL for DuckDB.

Text from users is always bound as a parameter. Only numbers are written into the SQL.
"""

import time
from array import array
from collections.abc import Sequence
from typing import Any

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, LABEL_SEPARATOR, Cursor
from hopline.clicks.duckdb.names import TABLE_OF
from hopline.clicks.duckdb.rollups.tables import ITS_LABEL_SET, LABELS, rolled_up_to
from hopline.clicks.mirror.models import GROUP_LABELS
from hopline.clicks.models.reports import ClickFilter, Dimension, LabelFilter
from hopline.core.clock import MINUTE, microseconds

# Up to this many link ids are written into the SQL, which lets DuckDB skip other links' row groups.
MAX_LISTED_LINKS = 100
# The growing windows, in seconds, in which the newest clicks are sought until there are enough.
WINDOWS = [MINUTE * 8**power for power in range(9)]

_HAS_ONE_OF = f"list_has_any(string_split(labels, chr({ord(LABEL_SEPARATOR)})), ?::VARCHAR[])"
_UNSWEPT = "SELECT link_id FROM erased_links WHERE NOT is_swept"


class FilteredQuery:
    """Runs queries on the rows that a `ClickFilter` selects.

    A query can read three views: `filtered` has the clicks, `people` has those that are not by
    bots, and `summarised` has the daily summaries. `links` is the condition on links, `scope` is
    that on links and time, and `details` holds the other conditions, each after an AND. `is_erased`
    is the condition for the links that a filter for all links leaves out, if there are any.
    """

    def __init__(self, cursor: Cursor, click_filter: ClickFilter) -> None:
        self.cursor, self.click_filter = cursor, click_filter
        self._names = {str(dimension): name for dimension, name in click_filter.filters.items()}
        self.is_erased: str | None = None
        clicks = "clicks"
        if click_filter.labels:
            self.links = self._with_labels(click_filter.labels)
            clicks = self._clicks_of_group(click_filter.labels)
        elif click_filter.link_ids is not None:
            self.links = self.among(click_filter.link_ids, "filtered_links")
        else:
            self.is_erased = self._erased(click_filter.erased_ids)
            self.links = f"NOT ({self.is_erased or 'false'})"
        scope = self.links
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
        self._filtered = f"FROM {clicks} WHERE {scope}{filters}"

    @property
    def _views(self) -> str:
        summaries = "false" if self.details else self.scope
        return f"""
            WITH filtered AS NOT MATERIALIZED ({self._filtered}),
            people AS NOT MATERIALIZED (FROM filtered WHERE agent_id <> {BOT}),
            summarised AS NOT MATERIALIZED (FROM summaries WHERE {summaries})
        """

    def select_once(self) -> None:
        """Save the filter's clicks, so that later queries need not search for them again."""
        self.save("selected", "FROM filtered")
        self._filtered, self._names = "FROM selected", {}

    def rows(self, query: str) -> list[Any]:
        return self.cursor.execute(self._views + query, self._names).fetchall()

    def save(self, table: str, query: str) -> int:
        """Keep a query's rows in a temporary table, and return how many there are."""
        statement = f"CREATE TEMPORARY TABLE {table} AS {self._views} {query}"
        return int(self.cursor.execute(statement, self._names).fetchall()[0][0])

    def start_of_newest(self, view: str, clicks: int) -> int:
        """Return a microsecond since which the view has at least this many clicks, or else 0.

        Older clicks then need no sorting.
        """
        for window in WINDOWS:
            start = microseconds((self.click_filter.end or time.time()) - window)
            [(count,)] = self.rows(f"SELECT count(*) FROM {view} WHERE microsecond >= {start}")
            if count >= clicks:
                return start
        return 0

    def among(self, ids: Sequence[int], table: str) -> str:
        """Return the condition that a row has one of these links. Many are passed as `table`."""
        if len(ids) <= MAX_LISTED_LINKS:
            return f"link_id IN ({', '.join(f'{each:d}' for each in ids)})" if ids else "false"
        self.cursor.register(table, arrow_table(link_id=array("q", ids)))
        # The range lets DuckDB skip row groups, if the links were made at about the same time.
        return f"link_id BETWEEN {min(ids):d} AND {max(ids):d} AND link_id IN (FROM {table})"

    def _erased(self, unrecorded: Sequence[int]) -> str | None:
        queries = [_UNSWEPT] if self.cursor.execute(f"{_UNSWEPT} LIMIT 1").fetchall() else []
        if unrecorded:
            self.cursor.register("unrecorded", arrow_table(link_id=array("q", unrecorded)))
            queries.append("FROM unrecorded")
        return f"link_id IN ({' UNION ALL '.join(queries)})" if queries else None

    def _with_labels(self, labels: LabelFilter) -> str:
        # An answer takes several queries, which share one pass over the mirror.
        condition, choices = has_labels(labels)
        query = f"SELECT link_id FROM mirrored_links WHERE {condition}"
        self.cursor.execute(f"CREATE TEMPORARY TABLE labelled AS {query}", choices)
        few = self.cursor.execute(f"FROM labelled LIMIT {MAX_LISTED_LINKS + 1}").fetchall()
        if len(few) > MAX_LISTED_LINKS:
            return "link_id IN (FROM labelled)"
        return self.among([link_id for (link_id,) in few], "filtered_links")

    def _clicks_of_group(self, labels: LabelFilter) -> str:
        """Return SQL for rows that include a filter's clicks, and few others if it is a group."""
        is_group = any(
            all(label.startswith(GROUP_LABELS) for label in choice) for choice in labels.choices
        )
        if not (is_group and (last := rolled_up_to(self.cursor))):
            return "clicks"
        condition, choices = has_labels(labels)
        sets = f"SELECT DISTINCT labels FROM {LABELS.by_day} WHERE {condition}"
        query = f"CREATE TEMPORARY TABLE label_sets AS SELECT {ITS_LABEL_SET} FROM ({sets})"
        self.cursor.execute(query, choices)
        copied = (
            "SELECT * EXCLUDE (generation, label_set) FROM grouped_clicks "
            f"WHERE generation = {labels.generation:d} AND label_set IN (FROM label_sets)"
        )
        parts = [f"FROM clicks WHERE arrival > {last}"]
        moved = "SELECT link_id FROM relabelled SEMI JOIN labelled USING (link_id)"
        if self.cursor.execute(f"CREATE TEMPORARY TABLE moved AS {moved}").fetchall()[0][0]:
            copied += " AND link_id NOT IN (FROM moved)"
            parts.append(f"FROM clicks WHERE arrival <= {last} AND link_id IN (FROM moved)")
        return f"({' UNION ALL '.join([*parts, copied])})"


def has_labels(labels: LabelFilter) -> tuple[str, list[list[str]]]:
    """Return the condition that a row's set of labels passes a filter, and its parameters."""
    conditions = [f"generation = {labels.generation:d}", *[_HAS_ONE_OF] * len(labels.choices)]
    return " AND ".join(conditions), list(map(list, labels.choices))


def _has_name(dimension: Dimension) -> str:
    table, key, _ = TABLE_OF[dimension]
    return f"{key} IN (SELECT {key} FROM {table} WHERE lower({dimension}) = lower(${dimension}))"
