"""The driver for MySQL and MariaDB, through PyMySQL."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import pymysql
import sqlalchemy as sa
from pymysql.constants import CLIENT

from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl, is_on, spelt
from hopline.storage.mysql_risks import crash_risks, failover_risks, has_own_failover
from hopline.storage.servers import CLIENT_GRACE, CONNECT_LIMIT, LOCK_LIMIT, SILENCE_LIMIT

# The names of a URL's options are compared in lower case, without dashes and underscores.
_TLS_SWITCHES = ("ssl", "usessl", "tls")
_KNOWN_OPTIONS = ("sslmode", "sslca", "sslcert", "sslkey", "socket", "unixsocket", *_TLS_SWITCHES)
# Hopline always speaks utf8mb4, and always reconnects.
_IGNORED_OPTIONS = ("charset", "encoding", "reconnect")

PORT = 3306
MIGRATION_LOCK_TIMEOUT = 24 * 3600  # seconds

# The servers' numbers for errors.
_CONTENTION_ERRORS = (1020, 1213)
_READ_ONLY = 1290
_READ_ONLY_ERRORS = (_READ_ONLY, 1792, 1836)
_CANNOT_CONNECT = 2003
# Named locks are global to the server, and their names have up to 64 characters.
_LOCK_NAME = "LEFT(CONCAT('hopline.', DATABASE()), 64)"
# Newer versions of MariaDB give this variable as a word. Outside a subquery, Spider would pass the
# test on to a shard.
_IS_WRITABLE = "EXISTS(SELECT 1 FROM DUAL WHERE CONCAT(@@read_only) IN ('0', 'OFF'))"


class SslMode(Enum):
    """MySQL's own TLS modes, from the weakest to the strongest."""

    DISABLED = auto()
    PREFERRED = auto()
    REQUIRED = auto()
    VERIFY_CA = auto()
    VERIFY_IDENTITY = auto()


@dataclass(frozen=True)
class MySqlOptions:
    """The options of a MySQL URL, read as MySQL's own client and hosted services spell them."""

    socket: str | None
    mode: SslMode
    authority: str | None
    certificate: str | None
    key: str | None

    @classmethod
    def of(cls, url: ServiceUrl) -> "MySqlOptions":
        """Read a URL's options. Raise `ValueError` for one that is unknown or has a bad value."""
        given = {re.sub("[-_]", "", name.lower()): value for name, value in url.options.items()}
        if given.keys() - {*_KNOWN_OPTIONS, *_IGNORED_OPTIONS}:
            raise ValueError("its options can be ssl-mode, ssl-ca, ssl-cert, ssl-key and socket")
        host = url.hosts[0][0]
        socket = host if host.startswith("/") else given.get("socket") or given.get("unixsocket")
        files = given.get("sslca"), given.get("sslcert"), given.get("sslkey")
        return cls(socket, _mode(given), *files)

    def tls_parameters(self) -> dict[str, Any]:
        """Build PyMySQL's arguments. The files are read each time, so they can be renewed."""
        if self.mode is SslMode.DISABLED:
            return {"ssl_disabled": True}
        if self.mode is SslMode.PREFERRED and not self.certificate:
            return {}
        if self.mode in (SslMode.VERIFY_CA, SslMode.VERIFY_IDENTITY):
            context = ssl.create_default_context(cafile=self.authority)
            context.check_hostname = self.mode is SslMode.VERIFY_IDENTITY
            # The certificates that MySQL makes for itself lack extensions that this flag demands.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        else:
            context = unchecked_tls()
        if self.certificate:
            context.load_cert_chain(self.certificate, self.key)
        return {"ssl": context}


def unchecked_tls() -> ssl.SSLContext:
    """Return a context that encrypts, and accepts any server's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _mode(given: dict[str, str]) -> SslMode:
    if name := given.get("sslmode", "").upper().replace("-", "_"):
        if name not in SslMode.__members__:
            raise ValueError(f"its ssl-mode can be {', '.join(SslMode.__members__)}")
        return SslMode[name]
    switches = [is_on(given[name]) for name in _TLS_SWITCHES if name in given]
    # Clients differ on what a switch verifies, so it gets the safest reading.
    if "sslca" in given or any(switches):
        return SslMode.VERIFY_IDENTITY
    return SslMode.DISABLED if switches else SslMode.PREFERRED


class _Connection(pymysql.Connection):
    def _create_ssl_ctx(self, options: Any) -> Any:
        """Skip the 30 ms that PyMySQL spends on loading certificates that it will not check."""
        if options:
            return super()._create_ssl_ctx(options)  # type: ignore[misc]
        return unchecked_tls()


class _PrimaryConnection(_Connection):
    """A connection that fails once its server has stepped down.

    `read_only` closes no connection, and does not stop the writes of a user with all privileges.
    """

    def ping(self, reconnect: bool | None = False) -> None:
        self._require_writable()

    def commit(self) -> None:
        # The first check keeps the commit off a former primary. The second keeps a commit that has
        # raced with the change from being acknowledged, since the new primary may lack it.
        self._require_writable()
        super().commit()
        self._require_writable()

    def _require_writable(self) -> None:
        with self.cursor() as cursor:
            cursor.execute(f"SELECT {_IS_WRITABLE}")
            [(is_writable,)] = cursor.fetchall()
        if not is_writable:
            raise pymysql.OperationalError(_READ_ONLY, "it is read-only")


class MySql:
    """The `Driver` for a MySQL or MariaDB primary or replica."""

    dialect = "mysql+pymysql"
    identity_sql = "CONCAT_WS(':', @@hostname, @@port, @@server_id)"

    def __init__(self, url: ServiceUrl, is_replica: bool = False) -> None:
        setting = "REPLICA_URLS" if is_replica else "DATABASE_URL"
        if not url.path:
            raise SetupError(f"{setting}: name the database, as in mysql://host/hopline")
        try:
            self._options = MySqlOptions.of(url)
        except ValueError as error:
            raise SetupError(f"{setting}: {error}") from None
        self._connection_type = _Connection if is_replica else _PrimaryConnection
        self.is_primary_sql = None if is_replica else _IS_WRITABLE
        self._hosts = [(name or "localhost", port) for name, port in url.hosts_with(PORT)]
        self._parameters: dict[str, Any] = {
            "unix_socket": self._options.socket,
            "user": url.user or None,
            # PyMySQL would send a string in Latin-1.
            "password": url.password.encode(),
            "database": url.path,
            "charset": "utf8mb4",
            "client_flag": CLIENT.FOUND_ROWS,
            "connect_timeout": CONNECT_LIMIT,
        }

    def connect(self, limit: int | None) -> Any:
        failures = []
        for host in self._hosts:
            try:
                return self._connect_to(*host, limit)
            except (pymysql.OperationalError, OSError) as error:
                failures.append(f"{spelt(host)}: {error.args[-1]}")
                # Move the host to the end, so that the next connection does not wait for it first.
                self._hosts = [each for each in self._hosts if each != host] + [host]
        raise pymysql.OperationalError(_CANNOT_CONNECT, "; ".join(failures))

    def ping(self, connection: Any, limit: float) -> None:
        # PyMySQL offers no public way to change the timeout once it has connected.
        usual, connection._read_timeout = connection._read_timeout, limit
        try:
            connection.ping(False)
        finally:
            connection._read_timeout = usual

    def is_contention(self, error: BaseException) -> bool:
        return _error_number(error) in _CONTENTION_ERRORS

    def is_read_only(self, error: BaseException) -> bool:
        return _error_number(error) in _READ_ONLY_ERRORS

    @contextmanager
    def migration_lock(self, connection: sa.Connection) -> Iterator[None]:
        """Hold a lock on the connection, since every change to a table commits the transaction."""
        connection.exec_driver_sql(f"DO GET_LOCK({_LOCK_NAME}, {MIGRATION_LOCK_TIMEOUT})")
        # While a change waits for a table, as behind a dump, every new read of it waits too.
        connection.exec_driver_sql(f"SET lock_wait_timeout = {LOCK_LIMIT}")
        try:
            yield
        finally:
            connection.invalidate()

    def risks(self, connection: sa.Connection) -> list[str]:
        def show(what: str) -> dict[str, str]:
            rows = connection.exec_driver_sql(f"SHOW GLOBAL {what}")
            return {name.lower(): value for name, value in rows}

        state = show("VARIABLES") | show("STATUS")
        has_standbys = len(self._hosts) > 1 and not self._options.socket
        risks = [*crash_risks(state), *failover_risks(state, has_standbys)]
        if has_standbys and not has_own_failover(state) and len(names := self._writable()) > 1:
            risks.append(
                f"{' and '.join(names)} take writes, so links can be lost between them; "
                "turn read_only on for all but the primary, in their option files too"
            )
        return risks

    def _writable(self) -> list[str]:
        """Return the name of each of the URL's servers that takes writes. Aliases count once."""
        names = {}
        for host in self._hosts:
            with (
                suppress(pymysql.OperationalError, OSError),
                self._connect_to(*host, CONNECT_LIMIT) as connection,
                connection.cursor() as cursor,
            ):
                cursor.execute(f"SELECT {self.identity_sql}")
                names[cursor.fetchone()] = spelt(host)
        return sorted(names.values())

    def _connect_to(self, host: str, port: int, limit: int | None) -> Any:
        wait = limit and limit + CLIENT_GRACE
        connection = self._connection_type(
            host=host,
            read_timeout=wait,
            write_timeout=wait,
            defer_connect=True,
            **self._options.tls_parameters(),
            **self._parameters,
        )
        connection.connect(None if self._options.socket else _open_socket(host, port))
        with ExitStack() as on_failure, connection.cursor() as cursor:
            on_failure.callback(connection.close)
            cursor.execute(f"SELECT VERSION(), {self.is_primary_sql or 'TRUE'}")
            [(version, is_suitable)] = cursor.fetchall()
            if not is_suitable:
                raise pymysql.OperationalError(_READ_ONLY, "it is read-only")
            cursor.execute(_limits(limit, is_mariadb="MariaDB" in version))
            on_failure.pop_all()
        return connection


def _open_socket(host: str, port: int) -> socket.socket:
    """Connect, and wait briefly for the server's greeting.

    A frozen server's kernel still accepts connections, and PyMySQL would then wait as long as for a
    statement.
    """
    connection = socket.create_connection((host, port), CONNECT_LIMIT)
    try:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.recv(1, socket.MSG_PEEK)
    except OSError:
        connection.close()
        raise
    return connection


def _limits(limit: int | None, is_mariadb: bool) -> str:
    """Build the statement that sets a session's time limits and its strict SQL mode."""
    # MySQL cannot limit silence in transactions alone, so idle pooled connections are cut off too.
    statement, unit, silence = (
        ("max_statement_time", 1, "idle_transaction_timeout")
        if is_mariadb
        else ("max_execution_time", 1000, "wait_timeout")
    )
    return (
        f"SET {statement} = {(limit or 0) * unit}, {silence} = {SILENCE_LIMIT}, "
        f"innodb_lock_wait_timeout = {LOCK_LIMIT}, sql_mode = 'TRADITIONAL'"
    )


def _error_number(error: BaseException) -> object:
    return error.args[0] if isinstance(error, pymysql.Error) and error.args else None
