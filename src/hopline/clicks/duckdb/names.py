"""The name tables, which give ids to the details of clicks."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, Cursor
from hopline.clicks.models.reports import Dimension

# How many names of each name table the worker keeps in memory.
MAX_REMEMBERED = 20_000


class NameTable(NamedTuple):
    """A table that gives an integer id, in the column `key`, to the values of some dimensions."""

    name: str
    key: str
    dimensions: tuple[Dimension, ...]


AGENTS = NameTable("agents", "agent_id", (Dimension.BROWSER, Dimension.OS, Dimension.DEVICE))
REFERRERS = NameTable("referrers", "referrer_id", (Dimension.REFERRER,))
PLACES = NameTable("places", "place_id", (Dimension.COUNTRY, Dimension.REGION, Dimension.CITY))
VISITS = NameTable("visits", "visit_id", (Dimension.LANGUAGE, Dimension.TRIGGER))
UTMS = NameTable(
    "utms", "utm_id", (Dimension.UTM_SOURCE, Dimension.UTM_MEDIUM, Dimension.UTM_CAMPAIGN)
)
TABLES = (AGENTS, REFERRERS, PLACES, VISITS, UTMS)
NAME_JOINS = " ".join(f"JOIN {table.name} USING ({table.key})" for table in TABLES)
TABLE_OF = {dimension: table for table in TABLES for dimension in table.dimensions}

# One row of a name table, without its id.
Names = tuple[str, ...]


class DimensionIds:
    """Assigns the ids of one name table.

    It never searches the table, which a flood of referrers can make so large that searching would
    slow every insert. It remembers about `MAX_REMEMBERED` names, and gives any other name a new id.
    A name can therefore have several ids, which reports merge.
    """

    def __init__(self, table: NameTable) -> None:
        self._table = table
        self._remembered: dict[Names, int] = {}
        self._highest: int | None = None

    def ids_of(self, cursor: Cursor, wanted: Sequence[Names]) -> list[int]:
        """Return an id for each of the names, after inserting those that are not remembered."""
        if new := [names for names in dict.fromkeys(wanted) if names not in self._remembered]:
            self._add(cursor, new)
        ids = [self._remembered[names] for names in wanted]
        # An LRU cache would cost more for each name, and could evict one that is still wanted.
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered.clear()
        return ids

    def forget(self) -> None:
        """Empty the cache. Call this when its rows may be gone, as after a rollback."""
        self._remembered.clear()
        self._highest = None

    def drop_unused(self, cursor: Cursor) -> None:
        """Delete the names to which no click refers any more."""
        table, key, _ = self._table
        self.forget()
        cursor.execute(
            f"DELETE FROM {table} WHERE {key} <> {BOT} "
            f"AND {key} NOT IN (SELECT DISTINCT {key} FROM clicks)"
        )

    def _add(self, cursor: Cursor, new: Sequence[Names]) -> None:
        table, key, dimensions = self._table
        if self._highest is None:
            [(highest,)] = cursor.execute(f"SELECT max({key}) FROM {table}").fetchall()
            self._highest = highest or BOT
        ids = range(self._highest + 1, self._highest + 1 + len(new))
        columns = dict(zip(dimensions, zip(*new, strict=True), strict=True))
        cursor.register("new_names", arrow_table(**{key: array("i", ids)}, **columns))
        cursor.execute(f"INSERT INTO {table} BY NAME FROM new_names")
        self._remembered.update(zip(new, ids, strict=True))
        self._highest = ids[-1]
