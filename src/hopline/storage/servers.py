"""The links database on a server, which may be slow, restart, or fail over to a standby."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Protocol

import sqlalchemy as sa

from hopline.core.backoff import CircuitBreaker
from hopline.core.errors import UnavailableError
from hopline.storage.bulk import with_column
from hopline.storage.database import Database, Result
from hopline.storage.repository import LATEST_CHANGE
from hopline.storage.schema import changes

log = logging.getLogger(__name__)

# All times are in seconds. The server ends a statement, or one of `fetch`, after its limit, and the
# client gives up `CLIENT_GRACE` later.
STATEMENT_LIMIT = 15
FETCH_LIMIT = 3
CLIENT_GRACE = 2
CONNECT_LIMIT = 2
PING_LIMIT = 2
LOCK_LIMIT = 5
# The server cuts off a client that is silent in a transaction for this long. A frozen client may
# hold the change feed's lock, and so stop all writes.
SILENCE_LIMIT = 15
# Connections are renewed, so that they follow a host name that has moved to another server.
CONNECTION_LIFETIME = 30
# The time that a replica gets to connect and catch up.
PATIENCE = 0.5

# Each of a process's pools keeps this many connections open, and opens further ones under load.
POOL_SIZE, POOL_OVERFLOW = 4, 12

_NO_COLUMNS: sa.Select[Any] = sa.select()


class Driver(Protocol):
    """What differs between PostgreSQL and MySQL."""

    dialect: str
    # SQL that is true for as long as the server is the primary. It is None for a replica.
    is_primary_sql: str | None
    identity_sql: str  # see `Database`

    def connect(self, limit: int | None) -> Any:
        """Connect to the replica, or to whichever server takes writes.

        `limit` is the seconds allowed for each statement, or None for no limit.
        """

    def ping(self, connection: Any, limit: float) -> None:
        """Fail if no answer comes within `limit` seconds, or if a primary has stepped down."""

    def is_contention(self, error: BaseException) -> bool:
        """Return whether the error is a deadlock or a conflict, which a retry may get past."""

    def is_read_only(self, error: BaseException) -> bool:
        """Return whether the error says that the server no longer takes writes."""

    def migration_lock(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Hold the lock that lets only one process migrate at a time."""

    def risks(self, connection: sa.Connection) -> list[str]:
        """Describe the server's settings under which links can be lost, or a migration fails."""


class ServerDatabase(Database):
    """The links database on PostgreSQL or MySQL, with a pool for each kind of time limit."""

    def __init__(self, driver: Driver) -> None:
        self._server = driver
        self.identity_sql = driver.identity_sql
        super().__init__(
            readers=_engine(driver, STATEMENT_LIMIT, "AUTOCOMMIT", pool_pre_ping=True),
            writers=_engine(driver, STATEMENT_LIMIT, "READ COMMITTED", pool_pre_ping=True),
        )
        self._fetchers = _engine(driver, FETCH_LIMIT, "AUTOCOMMIT")
        self._unlimited = _engine(driver, None, "READ COMMITTED", pool_pre_ping=True)

    def fetch(self, query: sa.Select[Any], parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        try:
            return super().fetch(query, parameters)
        except UnavailableError:
            # The server may have restarted, so retry once: a ping before every read would double
            # its cost. If the network has dropped this connection, the idle ones are dead too.
            for engine in (self._fetchers, self._readers, self._writers):
                engine.dispose()
            return super().fetch(query, parameters)

    @contextmanager
    def read_without_timeout(self) -> Iterator[sa.Connection]:
        with self._translating_errors(), self._unlimited.begin() as connection:
            yield connection

    @contextmanager
    def migrating(self) -> Iterator[sa.Connection]:
        with (
            self._translating_errors(),
            self._unlimited.connect() as connection,
            self._server.migration_lock(connection),
        ):
            yield connection
            connection.commit()

    def risks(self) -> list[str]:
        with self.reading() as connection:
            return self._server.risks(connection)

    def close(self) -> None:
        super().close()
        self._fetchers.dispose()
        self._unlimited.dispose()

    def _borrow(self) -> sa.PoolProxiedConnection:
        return self._fetchers.raw_connection()

    def _give_back(self, connection: sa.PoolProxiedConnection) -> None:
        connection.close()

    def _rows(
        self,
        connection: sa.PoolProxiedConnection,
        query: sa.Select[Any],
        parameters: Sequence[object],
    ) -> list[tuple[Any, ...]]:
        """Run the query, and refuse the answer of a primary that has stepped down.

        Such a server lacks the newest links and edits. The check is one more column of the query,
        so only an empty result costs a second round trip.
        """
        if not (is_primary := self._server.is_primary_sql):
            return super()._rows(connection, query, parameters)
        rows = super()._rows(connection, with_column(query, is_primary), parameters)
        checked = rows or super()._rows(connection, with_column(_NO_COLUMNS, is_primary), ())
        if not checked[0][-1]:
            raise self._driver.OperationalError("it has become read-only")
        return [row[:-1] for row in rows]

    def _is_contention(self, error: BaseException) -> bool:
        return self._server.is_contention(error)


def _engine(driver: Driver, limit: int | None, isolation: str, **options: bool) -> sa.Engine:
    engine = sa.create_engine(
        f"{driver.dialect}://",
        creator=partial(driver.connect, limit),
        paramstyle="format",
        isolation_level=isolation,
        skip_autocommit_rollback=True,
        pool_size=POOL_SIZE,
        max_overflow=POOL_OVERFLOW,
        pool_timeout=LOCK_LIMIT,
        pool_recycle=CONNECTION_LIFETIME,
        pool_use_lifo=True,
        hide_parameters=True,
        **options,
    )

    @sa.event.listens_for(engine, "handle_error")
    def leave_a_former_primary(context: sa.engine.ExceptionContext) -> None:
        if driver.is_read_only(context.original_exception):
            context.is_disconnect = True

    def ping_briefly(dbapi_connection: Any) -> bool:
        """Ping with a short timeout, or a dropped connection would get a statement's time."""
        driver.ping(dbapi_connection, PING_LIMIT)
        return True

    engine.dialect.do_ping = ping_briefly  # type: ignore[method-assign]
    return engine


class ReplicatedDatabase(ServerDatabase):
    """A primary whose heavy reads go to a replica, if one has every change so far."""

    def __init__(self, driver: Driver, replicas: Sequence[Driver]) -> None:
        super().__init__(driver)
        self.replicas = list(map(ServerDatabase, replicas))
        self._candidates = [_Replica(each, number) for number, each in enumerate(self.replicas, 1)]

    def read_on_replica(self, read: Callable[[sa.Connection], Result]) -> Result:
        with self.reading() as connection:
            latest = connection.execute(LATEST_CHANGE).one()
        replicas = random.sample(self._candidates, len(self._candidates))
        if replica := next((each for each in replicas if each.has_change(latest)), None):
            try:
                return replica.database.read_on_replica(read)
            except UnavailableError as error:
                replica.breaker.failed(error)
        return super().read_on_replica(read)

    def close(self) -> None:
        super().close()
        for replica in self._candidates:
            replica.close()


class _Replica:
    """A replica with a circuit breaker, which keeps reads away while it fails or lags."""

    def __init__(self, database: Database, number: int) -> None:
        self.breaker = CircuitBreaker(log, f"searching on replica {number}")
        self.database = database
        # The wait has its own thread, because a frozen server would hold the caller's for long.
        self._thread = ThreadPoolExecutor(1, "replica")

    def has_change(self, change: sa.Row[Any]) -> bool:
        """Return whether the replica has this change, after a short wait for it to catch up."""
        if self.breaker.is_open:
            return False
        waiting = self._thread.submit(self._wait_for, change.position, change.made_at)
        try:
            waiting.result(2 * PATIENCE)
        except (TimeoutError, UnavailableError) as error:
            waiting.cancel()
            self.breaker.failed(error if isinstance(error, UnavailableError) else _lagging())
            return False
        self.breaker.succeeded()
        return True

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self.database.close()

    def _wait_for(self, position: int, made_at: float) -> None:
        query = sa.select(changes.c.made_at).filter_by(position=position)
        deadline = time.monotonic() + PATIENCE
        with self.database.reading() as connection:
            if not sa.inspect(connection).has_table(changes.name):
                raise _lagging()
            while connection.scalar(query) != made_at:
                if time.monotonic() > deadline:
                    raise _lagging()
                time.sleep(0.005)


def _lagging() -> UnavailableError:
    return UnavailableError.because("The replica lacks the latest change")
