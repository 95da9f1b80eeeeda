"""The connection to ClickHouse, which creates and upgrades Hopline's tables there."""

import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import clickhouse_connect
from clickhouse_connect.driver import Client, compression, exceptions, httputil
from clickhouse_connect.driver.external import ExternalData
from urllib3.exceptions import HTTPError

from hopline.clicks.clickhouse.native import EncodedColumns, native_block
from hopline.clicks.clickhouse.tables import (
    CREATE_FORMAT_VIEW,
    DEFINITIONS,
    FORMAT,
    FORMAT_VIEW,
    INSTALLATION_VIEW,
    LATER_COLUMNS,
    OLDEST_FORMAT,
)
from hopline.clicks.ports import store_unavailable
from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl, is_on

CONNECT_TIMEOUT = 5
QUERY_TIMEOUT = 60
MAX_QUERY_BYTES = 2 << 30
# An insert with more rows than this is split into parts, which become visible one by one.
MAX_ATOMIC_ROWS = 1 << 20

_SETTINGS = {
    "max_execution_time": QUERY_TIMEOUT,
    "max_memory_usage": MAX_QUERY_BYTES,
    "max_bytes_before_external_group_by": MAX_QUERY_BYTES // 4,
    "max_bytes_before_external_sort": MAX_QUERY_BYTES // 4,
    "async_insert": 0,
    "max_insert_threads": 1,
    "min_insert_block_size_rows": MAX_ATOMIC_ROWS,
    "min_insert_block_size_bytes": MAX_QUERY_BYTES // 4,
    "max_partitions_per_insert_block": 0,  # an import can span decades
    "do_not_merge_across_partitions_select_final": 1,
    "optimize_throw_if_noop": 1,
    "mutations_sync": 1,
}

# The columns of an insert, each keyed by its name and type, such as `link_id Int64`.
Columns = Mapping[str, Sequence[Any]]

T = TypeVar("T")


class ClickHouse:
    """The connection to a ClickHouse server, which threads may share.

    It connects at first use and again after an outage, and creates any table that is missing.
    """

    def __init__(self, url: ServiceUrl, installation: str = "") -> None:
        """Check the URL, without connecting yet.

        The database is bound to the first `installation` that connects, and any other is refused.
        If `installation` is empty, that check is skipped.
        """
        if len(url.hosts) > 1 or url.options.keys() - {"database", "secure"}:
            raise SetupError(
                "ClickHouse's URL must name one server, "
                "and takes no options but user, password, database and secure"
            )
        try:
            self._is_secure = is_on(url.options.get("secure", "false")) or url.scheme == "https"
        except ValueError as error:
            raise SetupError(f"ClickHouse's URL: {error}") from None
        self._url = url
        self._installation = installation
        # Use a pool of our own, because the library's shared one would go through $HTTP_PROXY.
        self._pool = httputil.get_pool_manager()
        self._client: Client | None = None
        self._opening = threading.Lock()
        self.made_tables: list[str] = []

    def open(self) -> None:
        """Connect and create the tables now, instead of at first use."""
        with self._connected():
            pass

    def close(self) -> None:
        with self._opening:
            self._client = None
            self._pool.clear()

    def source(self, table: str) -> str:
        """Return the name by which a report reads a table. In a cluster, it covers all shards."""
        return table

    def shards(self) -> Sequence["ClickHouse"]:
        """Return the shards, each of which has all tables. A single server is its own only one."""
        return [self]

    def on_each_shard(self, work: Callable[["ClickHouse"], T]) -> list[T]:
        """Call a function with every shard at once, and return its results in their order."""
        return [work(self)]

    def rows(
        self,
        query: str,
        parameters: dict[str, Any] | None = None,
        given: Mapping[str, Sequence[int]] | None = None,
    ) -> Sequence[Sequence[Any]]:
        """Run a query, and return its rows.

        `given` holds integer columns that may be too long for the SQL text. The query can read them
        as the table `given`.
        """
        table = _external_table(given) if given else None
        with self._connected() as client:
            return client.query(query, parameters, external_data=table).result_rows

    def run(self, statement: str, parameters: dict[str, Any] | None = None) -> None:
        """Run a statement that returns no rows."""
        with self._connected() as client:
            client.command(statement, parameters)

    def insert(self, table: str, columns: Columns, token: str = "") -> None:
        """Insert rows. In a table that deduplicates, only the first insert with a token is kept."""
        settings = {"insert_deduplicate": 1, "insert_deduplication_token": token} if token else {}
        names, types = zip(*map(str.split, columns), strict=True)
        data = list(columns.values())
        with self._connected() as client:
            client.insert(
                table, data, names, column_type_names=types, column_oriented=True, settings=settings
            )

    def insert_encoded(self, table: str, columns: EncodedColumns) -> None:
        """Insert rows whose text is dictionary-encoded, which is far cheaper than `insert`."""
        names = [key.split()[0] for key in columns]
        block = compression.get_compressor("lz4").compress_block(native_block(columns))
        with self._connected() as client:
            client.raw_insert(table, names, bytes(block), fmt="Native", compression="lz4")

    def partitions(self, table: str, condition: str) -> list[int]:
        """Return the ids of the partitions in which some row meets an SQL condition."""
        rows = self.rows(f"SELECT DISTINCT _partition_id FROM {table} WHERE {condition}")
        return [int(partition) for (partition,) in rows]

    @contextmanager
    def _connected(self) -> Iterator[Client]:
        try:
            with self._opening:
                client = self._client = self._client or self._connect()
            yield client
        except (exceptions.DataError, exceptions.ProgrammingError):
            # These errors are about the data or the query, so they are no outage and a retry is
            # useless.
            raise
        except (exceptions.ClickHouseError, HTTPError, OSError) as error:
            raise store_unavailable() from error

    def _connect(self) -> Client:
        [(host, port)] = self._url.hosts_with(8443 if self._is_secure else 8123)
        client = clickhouse_connect.get_client(
            interface="https" if self._is_secure else "http",
            host=host,
            port=port,
            username=self._url.user or "default",
            password=self._url.password,
            database=self._url.options.get("database") or self._url.path or "default",
            settings=dict(_SETTINGS),
            compress="lz4",
            connect_timeout=CONNECT_TIMEOUT,
            send_receive_timeout=QUERY_TIMEOUT + CONNECT_TIMEOUT,
            autogenerate_session_id=False,  # a session takes one query at a time
            pool_mgr=self._pool,
        )
        self._prepare(client)
        return client

    def _prepare(self, client: Client) -> None:
        present = {name for (name,) in client.query("SHOW TABLES").result_rows}
        if FORMAT_VIEW not in present:
            client.command(CREATE_FORMAT_VIEW)
        [(found,)] = client.query(f"SELECT format FROM {FORMAT_VIEW}").result_rows
        if not OLDEST_FORMAT <= found <= FORMAT:
            raise SetupError(f"{self._url} was written by another version of Hopline")
        if self._installation:
            self._bind(client, is_bound=INSTALLATION_VIEW in present)
        for table, definition in DEFINITIONS.items():
            if table not in present:
                client.command(f"CREATE TABLE IF NOT EXISTS {table} {definition}")
                self.made_tables.append(table)
            elif table in LATER_COLUMNS:
                _add_columns(client, table)

    def _bind(self, client: Client, is_bound: bool) -> None:
        """Bind the database to this installation, or raise `SetupError` if it is another's.

        Clicks refer to links by id, and another links database has given those ids to other links.
        """
        if not is_bound:
            view = f"CREATE VIEW IF NOT EXISTS {INSTALLATION_VIEW} AS SELECT %(id)s AS id"
            client.command(view, {"id": self._installation})
        [(known,)] = client.query(f"SELECT id FROM {INSTALLATION_VIEW}").result_rows
        if known != self._installation:
            raise SetupError(
                f"ClickHouse at {self._url} holds the clicks of another links database; "
                "check DATABASE_URL, or name an empty database in CLICKHOUSE_URL"
            )


def _add_columns(client: Client, table: str) -> None:
    present = {name for name, *_ in client.query(f"DESCRIBE TABLE {table}").result_rows}
    additions = [
        f"ADD COLUMN IF NOT EXISTS {name} {kind}"
        for name, kind in LATER_COLUMNS[table].items()
        if name not in present
    ]
    if additions:
        client.command(f"ALTER TABLE {table} {', '.join(additions)}")


def _external_table(columns: Mapping[str, Sequence[int]]) -> ExternalData:
    rows = map(struct.Struct(f"<{len(columns)}q").pack, *columns.values())
    structure = [f"{name} Int64" for name in columns]
    return ExternalData(
        file_name="given", data=b"".join(rows), fmt="RowBinary", structure=structure
    )
