"""Removes erased links from DuckDB.

DuckDB only marks a row as deleted, and does not overwrite a block that it frees. So after the rows
have been deleted, the rest is written to a new file, which takes the place of the old one.
"""

import shutil
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import Cursor, DuckDbFile
from hopline.clicks.duckdb.rollups.builder import forget_links
from hopline.clicks.duckdb.rollups.tables import ROLLUP_TABLES
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.core.clock import DAY, MICROSECONDS
from hopline.core.errors import UnavailableError

MAX_LINKS_IN_A_SWEEP = 500_000
# Disk space that is kept free for other writes while the file is written again.
SPARE_BYTES = 64 << 20

_IS_SWEPT = "link_id IN (FROM swept)"
_DAY = DAY * MICROSECONDS

# Format 2 did not record an import mark's link. Such a mark is known to be an erased link's if no
# other link has a click at its time, and none can have had one that is now in a summary.
_DELETE_UNATTRIBUTED_MARKS = f"""
DELETE FROM imported WHERE link_id IS NULL AND microsecond IN (
    SELECT microsecond FROM clicks
    WHERE microsecond IN (SELECT microsecond FROM clicks WHERE {_IS_SWEPT})
    GROUP BY microsecond HAVING bool_and({_IS_SWEPT})
) AND microsecond // {_DAY} NOT IN (SELECT microsecond // {_DAY} FROM summaries)
"""

_TABLES_BY_LINK = ("sorted", "summaries", "totals", "gains", "fresh", "imported", "conversions")
# These tables hold nearly all of a large file, and storing clicks does not change them.
_SETTLED_TABLES = ("sorted", "summaries", "totals", "gains", *ROLLUP_TABLES)


class DuckDbEraser:
    """Implements `ClickEraser` on DuckDB."""

    def __init__(self, file: DuckDbFile, store: DuckDbClickStore) -> None:
        self._file = file
        self._store = store

    def due(self) -> Sequence[int]:
        query = "SELECT DISTINCT link_id FROM erased_links WHERE NOT is_swept LIMIT ?"
        with self._file.transaction() as cursor:
            rows = cursor.execute(query, [MAX_LINKS_IN_A_SWEEP]).fetchall()
        return array("q", (link_id for (link_id,) in rows))

    def erase(self, link_ids: Sequence[int]) -> None:
        with self._store.holding_moves():
            self._delete_rows(link_ids)
            with self._new_file() as path:
                self._rewrite(path, link_ids)

    def _delete_rows(self, link_ids: Sequence[int]) -> None:
        with self._store.writing() as cursor:
            _register_swept(cursor, link_ids)
            if cursor.execute("FROM imported WHERE link_id IS NULL LIMIT 1").fetchall():
                cursor.execute(_DELETE_UNATTRIBUTED_MARKS)
            forget_links(cursor, "swept")
            for table in _TABLES_BY_LINK:
                cursor.execute(f"DELETE FROM {table} WHERE {_IS_SWEPT}")
            # A row without labels stays, because its version keeps an older row from returning.
            cursor.execute(f"DELETE FROM mirrored_links WHERE {_IS_SWEPT} AND labels <> ''")
            self._store.drop_unused_names(cursor)

    @contextmanager
    def _new_file(self) -> Iterator[Path]:
        """Attach an empty file as the database `rewritten`, and leave none behind afterwards."""
        old = self._file.path.resolve()
        path = old.with_name(f"{old.name}.new")
        _remove(path)
        if shutil.disk_usage(old.parent).free < (needed := old.stat().st_size + SPARE_BYTES):
            raise UnavailableError.because(f"rewriting {old} needs {needed >> 20} MB of free space")
        try:
            with self._file.transaction() as cursor:
                literal = str(path).replace("'", "''")
                cursor.execute(f"ATTACH '{literal}' AS rewritten")
            yield path
        finally:
            with suppress(UnavailableError), self._file.transaction() as cursor:
                cursor.execute("DETACH DATABASE IF EXISTS rewritten")
            _remove(path)

    def _rewrite(self, path: Path, link_ids: Sequence[int]) -> None:
        """Fill the new file and put it in place. Clicks wait only during the smaller part."""
        with self._file.transaction() as cursor:
            [(name,)] = cursor.execute("SELECT current_database()").fetchall()
            cursor.execute(f'COPY FROM DATABASE "{name}" TO rewritten (SCHEMA)')
            _copy_tables(cursor, _SETTLED_TABLES)
        with self._store.holding_writes():
            with self._file.transaction() as cursor:
                listed = "SELECT table_name FROM duckdb_tables() WHERE database_name = 'rewritten'"
                tables = [table for (table,) in cursor.execute(listed).fetchall()]
                _copy_tables(cursor, [table for table in tables if table not in _SETTLED_TABLES])
                _register_swept(cursor, link_ids)
                cursor.execute(
                    f"UPDATE rewritten.erased_links SET is_swept = true WHERE {_IS_SWEPT}"
                )
            for statement in ("CHECKPOINT rewritten", "DETACH rewritten"):
                with self._file.transaction() as cursor:
                    cursor.execute(statement)
            self._file.replace_with(path)


def _register_swept(cursor: Cursor, link_ids: Sequence[int]) -> None:
    cursor.register("swept", arrow_table(link_id=array("q", link_ids)))


def _copy_tables(cursor: Cursor, tables: Sequence[str]) -> None:
    for table in tables:
        cursor.execute(f"INSERT INTO rewritten.{table} FROM {table}")


def _remove(path: Path) -> None:
    for file in (path, path.with_name(f"{path.name}.wal")):
        file.unlink(missing_ok=True)
