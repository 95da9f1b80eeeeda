"""The driver for PostgreSQL, through psycopg.

Behind a pooler such as PgBouncer, Hopline prepares no statements and leaves nothing in a session. A
client that is silent in a transaction is cut off after `SILENCE_LIMIT` seconds, because it may hold
the lock that all writes need.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Self

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl
from hopline.storage.servers import CLIENT_GRACE, CONNECT_LIMIT, LOCK_LIMIT, SILENCE_LIMIT

PORT = 5432
MIGRATION_LOCK = int.from_bytes(b"hopline")

_MAY_CREATE = "SELECT has_schema_privilege(current_schema, 'CREATE')"
_CANNOT_CREATE = "the user in DATABASE_URL may not make tables; make them the database's owner"
_IS_ASYNCHRONOUS = (
    "replication is asynchronous, so a failover can lose acknowledged links; "
    "set synchronous_standby_names, and synchronous_commit to on"
)
_DEFAULT_OPTIONS = {
    "application_name": "hopline",
    "client_encoding": "UTF8",
    "connect_timeout": str(CONNECT_LIMIT),
}
# Hosted services add these to their URLs for other clients. Hopline notices a pooler by itself.
_IGNORED_OPTIONS = ("pgbouncer", "supa", "connection_limit", "pool_timeout")
_SET_LIMITS = (
    "SELECT set_config('statement_timeout', '{statement}s', {is_local}), "
    "set_config('lock_timeout', '{lock}s', {is_local}), "
    "set_config('idle_in_transaction_session_timeout', '{silence}s', {is_local})"
)
# `ALTER DATABASE` and `ALTER ROLE` change no open session, and a pooler keeps its sessions for
# long. So the stored defaults are read too, of which the most specific one counts.
_IS_WRITABLE = """(
    NOT pg_is_in_recovery() AND current_setting('default_transaction_read_only') = 'off'
    AND (
        SELECT CAST(split_part(setting, '=', 2) AS boolean)
        FROM pg_db_role_setting, unnest(setconfig) AS setting
        WHERE starts_with(setting, 'default_transaction_read_only=')
        AND (setrole = 0 OR pg_get_userbyid(setrole) = session_user)
        AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setrole DESC, setdatabase DESC LIMIT 1
    ) IS NOT TRUE
)"""


class _Connection(psycopg.Connection[Any]):
    """A connection with a client-side deadline.

    A frozen server's kernel keeps the connection alive, so nothing else would end a wait.
    """

    deadline: float | None = CONNECT_LIMIT
    # Behind a pooler, the statement that sets the time limits of one transaction.
    local_limits = ""

    def __del__(self, *_: Any) -> None:
        """Close quietly: a read that hung may give its connection back to a pool that is gone."""
        if hasattr(self, "pgconn"):
            self.pgconn.finish()

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.deadline)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.pgconn.finish()
            raise

    @contextmanager
    def transaction(self, *arguments: Any, **options: Any) -> Iterator[psycopg.Transaction]:
        with super().transaction(*arguments, **options) as transaction:
            self.set_local_limits()
            yield transaction

    def set_local_limits(self) -> None:
        """Set the time limits of this transaction, if a pooler is in between."""
        if self.local_limits:
            psycopg.Cursor(self).execute(self.local_limits.encode())

    def ping(self) -> None:
        self._ask("SELECT TRUE")

    def _ask(self, question: str) -> bool:
        """Run a query for one truth value, without beginning a transaction."""
        would_begin = not self.autocommit and (
            self.info.transaction_status == TransactionStatus.IDLE
        )
        if would_begin:
            self.autocommit = True
        try:
            [(answer,)] = psycopg.Cursor(self).execute(question.encode())
        finally:
            if would_begin and not self.closed:
                self.autocommit = False
        return bool(answer)


class _PrimaryConnection(_Connection):
    """A connection that fails once its server has stepped down.

    Making a server read-only closes no connection, and stops no transaction that has begun. A
    pooler keeps its clients even while the server restarts as a standby.
    """

    def ping(self) -> None:
        if not self._ask(f"SELECT {_IS_WRITABLE}"):
            raise psycopg.errors.ReadOnlySqlTransaction("it is read-only")

    def commit(self) -> None:
        # The first check keeps the commit off a former primary. The second keeps a commit that has
        # raced with the change from being acknowledged, since the new primary may lack it.
        self.ping()
        super().commit()
        self.ping()


class _PooledCursor(psycopg.Cursor[Any]):
    """Sets the time limits at the start of each transaction.

    A pooler may give every transaction another session. A limit set for the session would be
    missing from the next transaction, and would apply to some other client's.
    """

    _conn: _Connection

    def execute(self, *arguments: Any, **options: Any) -> Self:
        with self._limited():
            return super().execute(*arguments, **options)

    def executemany(self, *arguments: Any, **options: Any) -> None:
        with self._limited():
            super().executemany(*arguments, **options)

    @contextmanager
    def _limited(self) -> Iterator[None]:
        connection = self._conn
        is_idle = connection.info.transaction_status == TransactionStatus.IDLE
        if is_idle and not connection.autocommit:
            connection.set_local_limits()
        # A statement without a time limit needs no transaction, and some refuse to run in one.
        needs_transaction = is_idle and connection.autocommit and connection.deadline
        # A pipeline would save round trips, but psycopg may end one with a Flush message. PgBouncer
        # then keeps a session for this client, and waits for an answer that never comes.
        with connection.transaction() if needs_transaction else nullcontext():
            yield


class Postgres:
    """The `Driver` for a PostgreSQL primary or replica."""

    dialect = "postgresql+psycopg"
    identity_sql = "CAST(extract(epoch FROM pg_postmaster_start_time()) AS text)"

    def __init__(self, url: ServiceUrl, is_replica: bool = False) -> None:
        self._setting = "REPLICA_URLS" if is_replica else "DATABASE_URL"
        self._has_standbys = len(url.hosts) > 1
        self._connection_type = _Connection if is_replica else _PrimaryConnection
        self.is_primary_sql = None if is_replica else _IS_WRITABLE
        try:
            self._parameters = conninfo_to_dict("", **_DEFAULT_OPTIONS | libpq_parameters(url))
        except psycopg.ProgrammingError:
            raise SetupError(
                f"{self._setting}: it has an option that libpq does not know"
            ) from None

    def connect(self, limit: int | None) -> Any:
        connection = self._first_suitable()
        if connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            raise SetupError(f"{self._setting}: the database must be made with ENCODING 'UTF8'")
        if _is_pooled(connection):
            # A pooler in statement mode refuses this, so that the start stops with its reason.
            connection.execute("BEGIN")
            connection.execute("ROLLBACK")
            connection.prepare_threshold = None  # A prepared statement belongs to a session too.
            connection.local_limits = _limits(limit, is_local=True)
            connection.cursor_factory = _PooledCursor
        else:
            connection.execute(_limits(limit, is_local=False).encode())
        connection.autocommit, connection.deadline = False, limit and limit + CLIENT_GRACE
        return connection

    def ping(self, connection: Any, limit: float) -> None:
        usual, connection.deadline = connection.deadline, limit
        try:
            connection.ping()
        finally:
            connection.deadline = usual

    def is_contention(self, error: BaseException) -> bool:
        errors = psycopg.errors
        return isinstance(error, errors.SerializationFailure | errors.DeadlockDetected)

    def is_read_only(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.ReadOnlySqlTransaction)

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        # While a change waits for a table, as behind a dump, every new read of it waits too.
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_LIMIT}s'")
        try:
            yield
        except sa.exc.ProgrammingError as error:
            if isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
                raise SetupError(_CANNOT_CREATE) from None
            raise

    def risks(self, connection: sa.Connection) -> list[str]:
        def setting(name: str) -> str:
            return str(connection.scalar(sa.select(sa.func.current_setting(name))))

        risks = [] if connection.exec_driver_sql(_MAY_CREATE).scalar() else [_CANNOT_CREATE]
        risks += [
            f"{name} is off, so a crash can lose acknowledged links; turn it on"
            for name in ("fsync", "synchronous_commit")
            if setting(name) == "off"
        ]
        if self._has_standbys and (
            not setting("synchronous_standby_names") or setting("synchronous_commit") == "local"
        ):
            risks.append(_IS_ASYNCHRONOUS)
        return risks

    def _first_suitable(self) -> _Connection:
        """Connect to the first server that answers, and that takes writes unless it is a replica.

        libpq could choose, but it goes by the greeting, and a pooler repeats that of long ago.
        """
        failures = []
        for attempt in conninfo_attempts(self._parameters):
            if self.is_primary_sql and not attempt.get("host"):
                # Only libpq knows the hosts in a service file.
                attempt.setdefault("target_session_attrs", "read-write")
            try:
                with ExitStack() as on_failure:
                    connection = self._connection_type.connect(
                        make_conninfo("", **attempt), autocommit=True
                    )
                    on_failure.callback(connection.close)
                    connection.ping()
                    on_failure.pop_all()
                    return connection
            except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
                host = ":".join(str(attempt[part]) for part in ("host", "port") if part in attempt)
                failures.append(f"{host}: {error}" if self._has_standbys else str(error))
        raise psycopg.OperationalError("; ".join(failures))


def libpq_parameters(url: ServiceUrl) -> dict[str, str]:
    """Translate a URL for libpq, which looks in its own variables and files for what is missing."""
    options = {name: value for name, value in url.options.items() if name not in _IGNORED_OPTIONS}
    if options.get("ssl") in ("true", "require"):
        options = {"sslmode": "require"} | options
        del options["ssl"]
    address = {
        "host": ",".join(name for name, _ in url.hosts),
        "port": ",".join(str(port or (PORT if name else "")) for name, port in url.hosts),
        "dbname": url.path,
    }
    given = address | {"user": url.user, "password": url.password} | options
    return {name: value for name, value in given.items() if value}


def _is_pooled(connection: _Connection) -> bool:
    """Tell whether a pooler is in between. It greets a client with a made-up process id."""
    [(process_id,)] = connection.execute("SELECT pg_backend_pid()")
    return bool(process_id != connection.info.backend_pid)


def _limits(limit: int | None, is_local: bool) -> str:
    """Build the statement that sets the time limits, for one transaction or for the session."""
    lock = LOCK_LIMIT if limit else 0
    return _SET_LIMITS.format(
        statement=limit or 0, lock=lock, silence=SILENCE_LIMIT, is_local=is_local
    )
