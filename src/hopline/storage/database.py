"""The base class of the links database, and its implementation on SQLite."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from hopline.core.errors import ContentionError, Message, UnavailableError
from hopline.storage import sqlite
from hopline.storage.bulk import compiled
from hopline.storage.sqlite import HeldFile

Result = TypeVar("Result")

_PRAGMAS = (
    # A commit reaches the disk before it returns, on macOS too.
    "synchronous = FULL",
    "fullfsync = ON",
    # In pages. With a long log, a page that many commits touch is checkpointed only once.
    "wal_autocheckpoint = 16384",
    "journal_size_limit = 134217728",
)
# Page caches, in KiB. A reader's holds the inner B-tree pages of millions of links. The writer's
# holds the leaves of the indexes that new codes and click totals are scattered over.
_READER_CACHE = 6 << 10
_WRITER_CACHE = 96 << 10
_OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_DOWN = Message("The links database is unavailable. Try again shortly.")


class Database(ABC):
    """The links database: its connection pools and transactions, on any engine.

    Every method does blocking I/O, and an outage of any kind raises `UnavailableError`. Both
    SQLAlchemy engines must use a positional parameter style, and `readers` must begin no
    transactions.
    """

    is_local = False
    replicas: Sequence["Database"] = ()
    # SQL for a text that tells the server which runs a query from the others of its cluster.
    identity_sql = "''"

    def __init__(self, readers: sa.Engine, writers: sa.Engine) -> None:
        self._readers = readers
        self._writers = writers
        self._driver = readers.dialect.loaded_dbapi

    def fetch(self, query: sa.Select[Any], parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        """Run a prepared query straight on the driver, which saves most of a small read's cost.

        `query` must be an object that is reused, with `parameters` in the order of its SQL.
        """
        connection = None
        try:
            connection = self._borrow()
            rows = self._rows(connection, query, parameters)
        except (self._driver.Error, sa.exc.TimeoutError) as error:
            if connection is not None:
                connection.invalidate()
            raise UnavailableError(_DOWN) from error
        self._give_back(connection)
        return rows

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Yield a connection for reads. Each statement sees the latest commits."""
        with self._translating_errors(), self._readers.connect() as connection:
            yield connection

    def read_without_timeout(self) -> AbstractContextManager[sa.Connection]:
        """Yield a connection for reads whose statements have no time limit."""
        return self.reading()

    def read_on_replica(self, read: Callable[[sa.Connection], Result]) -> Result:
        """Run a heavy read, on a replica if one is up to date. `read` may run more than once."""
        with self.reading() as connection:
            return read(connection)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """Open a transaction that is durable once the block has ended."""
        with self._translating_errors(), self._writers.begin() as connection:
            yield connection

    def migrating(self) -> AbstractContextManager[sa.Connection]:
        """Open a transaction for a migration, which only one process can hold at a time."""
        return self.writing()

    def release_cache(self) -> None:  # noqa: B027
        """Free the writer's page cache, which long runs of inserts fill with unneeded pages."""

    def check_file(self) -> None:  # noqa: B027
        """Raise `UnavailableError` if the database's file was deleted, moved or replaced."""

    def risks(self) -> list[str]:
        """Return a sentence for each setting of the server that the operator should change."""
        return []

    def close(self) -> None:
        """Close all pooled connections."""
        self._readers.dispose()
        self._writers.dispose()

    @abstractmethod
    def _borrow(self) -> sa.PoolProxiedConnection:
        """Take a driver connection for `fetch`."""

    @abstractmethod
    def _give_back(self, connection: sa.PoolProxiedConnection) -> None:
        """Return a connection that `_borrow` gave."""

    def _rows(
        self,
        connection: sa.PoolProxiedConnection,
        query: sa.Select[Any],
        parameters: Sequence[object],
    ) -> list[tuple[Any, ...]]:
        """Run a query of `fetch` on a driver connection."""
        cursor = connection.cursor()
        cursor.execute(compiled(self._readers.dialect, query), parameters)
        return list(cursor.fetchall())

    def _is_contention(self, error: BaseException) -> bool:
        return False

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn SQLAlchemy's errors into `ContentionError` or `UnavailableError`, but not bugs."""
        try:
            yield
        except sa.exc.SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            if self._is_contention(cause):
                raise ContentionError(_DOWN) from cause
            # A plain DatabaseError is a damaged file; its other subclasses are bugs.
            is_outage = isinstance(error, _OUTAGES) or type(error) is sa.exc.DatabaseError
            if is_outage or getattr(error, "connection_invalidated", False):
                raise UnavailableError(_DOWN) from cause
            raise


class SqliteDatabase(Database):
    """The links database in an SQLite file.

    If the file is deleted, moved or replaced, only `fetch` goes on working, so that visitors are
    still redirected.
    """

    is_local = True

    def __init__(self, path: Path, writes_much: bool = True) -> None:
        cache = _WRITER_CACHE if writes_much else _READER_CACHE
        self._file = file = HeldFile(path, *_PRAGMAS)
        super().__init__(
            readers=_sqlite_engine(file, _READER_CACHE, kept=8, extra=32),
            # There is one connection, so that its cache stays valid and this process's writers
            # queue for it. With several, SQLite would have them sleep and poll.
            writers=_sqlite_engine(file, cache, kept=1, extra=0),
        )
        # `fetch` keeps its idle connections here, one for each caller at most, because going
        # through the pool costs more than the read.
        self._idle: list[sa.PoolProxiedConnection] = []

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        self.check_file()
        with super().reading() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        self.check_file()
        with super().writing() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
        # A commit must not be acknowledged if its file was deleted meanwhile.
        self.check_file()

    def commit_mark(self) -> int:
        """Return a number that changes with every commit."""
        try:
            return self._file.data_version()
        except sqlite3.Error as error:
            raise UnavailableError(_DOWN) from error

    def check_file(self) -> None:
        self._file.check(_DOWN)

    def release_cache(self) -> None:
        with self._translating_errors(), self._writers.connect() as connection:
            connection.exec_driver_sql("PRAGMA shrink_memory")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        super().close()
        self._file.close()

    def _borrow(self) -> sa.PoolProxiedConnection:
        try:
            return self._idle.pop()
        except IndexError:
            return self._readers.raw_connection()

    def _give_back(self, connection: sa.PoolProxiedConnection) -> None:
        self._idle.append(connection)


def _sqlite_engine(file: HeldFile, cache: int, kept: int, extra: int) -> sa.Engine:
    return sa.create_engine(
        "sqlite://",
        creator=lambda: file.connect(f"cache_size = -{cache}"),
        poolclass=sa.QueuePool,
        pool_size=kept,
        max_overflow=extra,
        pool_timeout=sqlite.LOCK_TIMEOUT,
        pool_use_lifo=True,
        hide_parameters=True,
    )
