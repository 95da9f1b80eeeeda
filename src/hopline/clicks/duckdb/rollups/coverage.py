"""Divides the clicks of a filter into those that the rollups cover, and the rest."""

from hopline.clicks.duckdb.filtering import FilteredQuery
from hopline.clicks.duckdb.rollups.tables import (
    ALL_LINKS,
    DAY_LENGTH,
    DETAILS,
    HOUR_LENGTH,
    Rollup,
    details_of,
    rolled_up_to,
)
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import END_OF_9999, microseconds


class Coverage:
    """The whole hours of a filter's range, as far as their clicks have been rolled up.

    It is empty unless the filter is on no detail, and for all links or for one detailed link.
    Its SQL is for `FilteredQuery.rows`.
    """

    def __init__(self, filtered: FilteredQuery) -> None:
        self.filtered = filtered
        wanted = filtered.click_filter
        self._link_id = wanted.link_ids[0] if wanted.link_ids else ALL_LINKS
        start = microseconds(wanted.start or 0)
        end = microseconds(END_OF_9999 if wanted.end is None else wanted.end)
        self.start, self.end = _whole(start, end, HOUR_LENGTH)
        self._has_ragged_start = start < self.start
        self._has_ragged_end = wanted.end is not None and self.end < end
        is_covered = self.start < self.end and not filtered.details and self._has_rollups(wanted)
        self._last_arrival = rolled_up_to(filtered.cursor) if is_covered else 0

    @property
    def is_empty(self) -> bool:
        return not self._last_arrival

    @property
    def covered(self) -> str:
        """The condition that the rollups count a click."""
        hours = f"microsecond >= {self.start} AND microsecond < {self.end}"
        return f"arrival <= {self._last_arrival} AND {hours}"

    def rest(self) -> str:
        """Return SQL for the filter's clicks that are not covered."""
        if self.is_empty:
            return "FROM filtered"
        # DuckDB skips row groups by each of these conditions, but would not if OR joined them.
        parts = [f"arrival > {self._last_arrival}"]
        if self._has_ragged_start:
            parts.append(f"arrival <= {self._last_arrival} AND microsecond < {self.start}")
        if self._has_ragged_end:
            parts.append(f"arrival <= {self._last_arrival} AND microsecond >= {self.end}")
        return " UNION ALL ".join(f"FROM filtered WHERE {part}" for part in parts)

    def erased(self) -> str | None:
        """Return SQL for the covered clicks of erased links, which count until the next sweep."""
        if self.is_empty or not self.filtered.is_erased:
            return None
        return f"FROM clicks WHERE {self.filtered.is_erased} AND {self.covered}"

    def rows_of(self, rollup: Rollup) -> str:
        """Return SQL for a rollup's rows: the whole days, and the hours on either side of them."""
        first_day, end_of_days = _whole(self.start, self.end, DAY_LENGTH)
        parts = [(rollup.by_hour, self.start, self.end)]
        if first_day < end_of_days:
            parts = [
                (rollup.by_hour, self.start, first_day),
                (rollup.by_day, first_day, end_of_days),
                (rollup.by_hour, end_of_days, self.end),
            ]
        return " UNION ALL ".join(
            f"FROM {table} WHERE microsecond >= {start} AND microsecond < {end}"
            for table, start, end in parts
            if start < end
        )

    def details(self, more_kinds: tuple[str, ...] = ()) -> str:
        """Return SQL whose rows add up to `details_of` all the filter's clicks.

        The rows of `more_kinds` lack the covered clicks.
        """
        parts = [details_of(self.rest(), more_kinds=more_kinds)]
        if not self.is_empty:
            rows = self.rows_of(DETAILS)
            parts.append(f"SELECT kind, id, clicks FROM ({rows}) WHERE link_id = {self._link_id:d}")
        if erased := self.erased():
            parts.append(f"SELECT kind, id, -clicks FROM ({details_of(erased)})")
        return " UNION ALL ".join(parts)

    def _has_rollups(self, wanted: ClickFilter) -> bool:
        if not wanted.is_one_link:
            return wanted.link_ids is None and not wanted.labels
        query = f"FROM detailed_links WHERE link_id = {self._link_id:d}"
        return bool(self.filtered.cursor.execute(query).fetchall())


def _whole(start: int, end: int, length: int) -> tuple[int, int]:
    """Narrow a range to whole periods of this length."""
    return start + -start % length, end - end % length
