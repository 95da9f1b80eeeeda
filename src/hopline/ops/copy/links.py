"""Copies a links database to a server, table by table, and checks that the two are equal.

It compares every row, because the change feed is pruned and leaves out counts and sessions. So it
needs no record of how far an earlier run came.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import sqlalchemy as sa

from hopline.core.clock import Clock
from hopline.core.errors import SetupError
from hopline.ops.copy.models import Comparison, Progress
from hopline.storage import schema
from hopline.storage.bulk import insert_new
from hopline.storage.columns import Json
from hopline.storage.copy_state import COPY_STATE_ROWS, copying_to
from hopline.storage.database import Database
from hopline.storage.schema import counters, leases, links

_POSITION = sa.select(counters.c.value).filter_by(name="feed")

PAGE_ROWS = 2000
# These tables have large rows, such as the hashes of a 64th of a threat feed or a batch of clicks.
_SHORT_PAGES = {
    schema.threat_feed_parts: 8,
    schema.webhook_deliveries: 100,
    schema.domain_files: 50,
    schema.domain_logos: 4,
}

# Leases belong to running processes. The target's worker builds its own search index and Bloom
# filter, because pages that are copied at different moments might not fit together.
_SEARCH_TABLES = (schema.search_blocks, schema.search_progress, schema.search_removals)
_LEFT_OUT = (leases, *_SEARCH_TABLES, *schema.FILTER_TABLES)
_TABLES = [table for table in schema.metadata.tables.values() if table not in _LEFT_OUT]

Rows = set[tuple[Any, ...]]


class LinksSource(ABC):
    """A links database that a copy can read."""

    position: int  # The position of its change feed when the copy began.

    @abstractmethod
    def reading(self) -> AbstractContextManager[sa.Connection]:
        """Yield a connection to the source."""

    @abstractmethod
    def last_id(self, table: sa.Table) -> int:
        """Return the highest id that the table has ever given out, or 0."""

    @abstractmethod
    def end(self) -> bool:
        """Finish reading, and return whether the source was out of use for the whole copy."""


class SqliteSource(LinksSource):
    """Reads one consistent snapshot of an SQLite file."""

    def __init__(self, connection: sa.Connection, is_stopped: bool) -> None:
        self._connection = connection
        self._is_stopped = is_stopped
        self._version = self._data_version()
        connection.exec_driver_sql("BEGIN")
        self.position = connection.execute(_POSITION).scalar_one()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return nullcontext(self._connection)

    def last_id(self, table: sa.Table) -> int:
        query = "SELECT seq FROM sqlite_sequence WHERE name = ?"
        return self._connection.exec_driver_sql(query, (table.name,)).scalar() or 0

    def has_links_after(self, link_id: int) -> bool:
        """Return whether any link has a higher id than this."""
        later = sa.select(links.c.id).where(links.c.id > link_id).limit(1)
        return self._connection.scalar(later) is not None

    def end(self) -> bool:
        self._connection.rollback()
        return self._is_stopped and self._data_version() == self._version

    def _data_version(self) -> object:
        return self._connection.exec_driver_sql("PRAGMA data_version").scalar_one()


class ServerSource(LinksSource):
    """Reads a server's database page by page, each as it is at that moment.

    A snapshot would not span shards, and would keep the server from clearing out old row versions.
    """

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self.position, self._had_a_worker = self._state()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._database.read_without_timeout()

    def last_id(self, table: sa.Table) -> int:
        with self.reading() as connection:
            if connection.dialect.name == "postgresql":
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                return connection.scalar(sa.text(f"SELECT pg_sequence_last_value({sequence})")) or 0
            # MySQL's information_schema may be a day behind.
            _, definition = connection.exec_driver_sql(f"SHOW CREATE TABLE {table.name}").one()
        following = re.search(r"AUTO_INCREMENT=(\d+)", definition)
        return int(following[1]) - 1 if following else 0

    def end(self) -> bool:
        return not self._had_a_worker and self._state() == (self.position, False)

    def _state(self) -> tuple[int, bool]:
        """Return the change feed's position, and whether a worker holds a lease."""
        running = sa.select(leases.c.name).where(leases.c.until > self._clock())
        with self.reading() as connection:
            return connection.execute(_POSITION).scalar_one(), bool(connection.scalar(running))


def copy_tables(source: LinksSource, target: Database, progress: Progress) -> Comparison:
    """Make the target's tables equal to the source's, and name those that still differ."""
    with copying_to(target) as connection:
        connection.execute(schema.filter_state.delete())  # The copy bypasses the change feed.
    tables = [_TableCopy(table, source, target) for table in _TABLES]
    # A table is copied twice if need be, because an old row on a later page may have held a unique
    # value, such as an email address.
    unequal = [each.name for each in tables if not (each.run(progress) or each.run(progress))]
    _continue_ids(source, target)
    return Comparison(
        sum(each.rows for each in tables), sum(each.written for each in tables), unequal
    )


class _TableCopy:
    """Copies one table in pages.

    Pages follow the key's first column, which every engine sorts alike, and which chooses the
    shard.
    """

    def __init__(self, table: sa.Table, source: LinksSource, target: Database) -> None:
        self._table = table
        self._source = source
        self._target = target
        self._key = next(iter(table.primary_key))
        self._key_index = table.c.keys().index(self._key.name)
        self._size = _SHORT_PAGES.get(table, PAGE_ROWS)
        self._columns = [
            sa.type_coerce(column, sa.Text) if isinstance(column.type, Json) else column
            for column in table.c
        ]
        self._scope = (
            self._key.not_in(COPY_STATE_ROWS) if table is schema.fixed_settings else sa.true()
        )
        count = sa.select(sa.func.count()).select_from(table).where(self._scope)
        with source.reading() as connection:
            self.rows: int = connection.execute(count).scalar_one()
        self.name, self.written = table.name, 0

    def run(self, progress: Progress) -> bool:
        """Write the pages that differ, and return whether the target then reads back equal."""
        is_equal, done = True, 0
        for page in self._pages():
            source_rows, target_rows = _read(self._source, page), _read(self._target, page)
            if source_rows != target_rows:
                self._write(source_rows, target_rows)
                is_equal &= source_rows == _read(self._target, page)
            if source_rows:
                progress(self.name, done := done + len(source_rows), self.rows)
        return is_equal

    def _pages(self) -> Iterator[sa.Select[Any]]:
        after_last_page: sa.ColumnElement[bool] = sa.true()
        everything = sa.select(*self._columns).where(self._scope)
        while (end := self._end_of_page(after_last_page)) is not None:
            yield everything.where(after_last_page, self._key <= end)
            after_last_page = self._key > end
        yield everything.where(after_last_page)

    def _end_of_page(self, after_last_page: sa.ColumnElement[bool]) -> Any:
        """Return the page's last key: the lower of both sides', so neither page is too long."""
        query = sa.select(self._key).where(after_last_page).order_by(self._key)
        query = query.offset(self._size - 1).limit(1)
        ends = _read(self._source, query) | _read(self._target, query)
        return min((end for (end,) in ends), default=None)

    def _write(self, source_rows: Rows, target_rows: Rows) -> None:
        """Replace the differing rows by delete and insert, as a sharded table takes no upsert."""
        index = self._key_index
        keys = {row[index] for row in source_rows ^ target_rows}
        new = sorted((row for row in source_rows if row[index] in keys), key=lambda row: row[index])
        try:
            with copying_to(self._target) as connection:
                if old := keys & {row[index] for row in target_rows}:
                    connection.execute(self._table.delete().where(self._key.in_(old)))
                insert_new(connection, self._table, new)
        except (sa.exc.DataError, sa.exc.IntegrityError, sa.exc.ProgrammingError) as error:
            reason = str(error.orig).partition("\n")[0]
            raise SetupError(f"the target refuses rows of {self.name}: {reason}") from None
        self.written += len(new)


def _read(database: LinksSource | Database, query: sa.Select[Any]) -> Rows:
    with database.reading() as connection:
        return set(map(tuple, connection.execute(query).all()))


def _continue_ids(source: LinksSource, target: Database) -> None:
    """Move the target's id sequences past every id that the source has given out.

    A deleted user's id must not be reused, because links and the audit log still name it.
    """
    for table in _TABLES:
        if table.autoincrement_column is None or not (last := source.last_id(table)):
            continue
        with copying_to(target) as connection:
            if connection.dialect.name == "postgresql":
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                connection.exec_driver_sql(f"SELECT setval({sequence}, {last:d})")
            else:
                connection.exec_driver_sql(f"ALTER TABLE {table.name} AUTO_INCREMENT={last + 1:d}")
