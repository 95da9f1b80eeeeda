"""Runs statements on ClickHouse, and connects to one of its servers."""

import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import starmap, zip_longest
from typing import Any, TypeVar

import clickhouse_connect
from clickhouse_connect.driver import Client, compression, exceptions, httputil
from clickhouse_connect.driver.external import ExternalData
from urllib3.exceptions import HTTPError

from hopline.clicks.clickhouse.native import EncodedColumns, native_block
from hopline.clicks.ports import store_unavailable
from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl, is_on

CONNECT_TIMEOUT = 5
QUERY_TIMEOUT = 60
MAX_QUERY_BYTES = 2 << 30
# An insert with more rows than this is split into parts, which become visible one by one.
MAX_ATOMIC_ROWS = 1 << 20

# With this clause, a join that outgrows its memory goes on with files, as a grouping does. Later
# servers than 25.8 can take the limit for a reason to fail, and 25.8 lacks their own setting.
MAX_JOIN_BYTES = MAX_QUERY_BYTES // 8
SPILLING_JOINS = (
    "SETTINGS compatibility = '25.8', join_algorithm = 'grace_hash', "
    f"max_bytes_in_join = {MAX_JOIN_BYTES}"
)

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
Given = Mapping[str, Sequence[int]]

T = TypeVar("T")


class ClickHouse(ABC):
    """A single server, a cluster or one shard of it. Threads may share it.

    It connects at first use and again after an outage.
    """

    @abstractmethod
    def open(self) -> None:
        """Connect now, instead of at first use. Raises `SetupError` if Hopline cannot use it."""

    @abstractmethod
    def close(self) -> None:
        """Close all connections."""

    @abstractmethod
    def connected(self, statement: str = "") -> AbstractContextManager[Client]:
        """Yield a client that sees all that has been inserted into the tables a statement names."""

    def source(self, table: str) -> str:
        """Return the name by which a report reads a table. In a cluster, it covers all shards."""
        return table

    def shards(self) -> Sequence["ClickHouse"]:
        """Return the shards, each of which has all tables. A single server is its own only one."""
        return [self]

    def on_each_shard(self, work: Callable[["ClickHouse"], T]) -> list[T]:
        """Call a function with every shard at once, and return its results in their order."""
        return [work(self)]

    def shards_of(self, times: Sequence[int], keys: Sequence[int]) -> Sequence["ClickHouse"]:
        """Return the shard for each thing, given its microsecond and a key. It never changes."""
        return [self] * len(times)

    def refresh(self) -> None:  # noqa: B027 - only a cluster can change
        """Make the next call of `shards` read the cluster's definition again."""

    def await_replicas(self, table: str) -> None:  # noqa: B027 - only a cluster has replicas
        """Wait until every replica that answers has all rows of a table."""

    def rows(
        self, query: str, parameters: dict[str, Any] | None = None, given: Given | None = None
    ) -> Sequence[Sequence[Any]]:
        """Run a query, and return its rows.

        `given` holds integer columns that may be too long for the SQL text. The query can read them
        as the table `given`, in which zeros fill up the shorter columns.
        """
        table = _external_table(given) if given else None
        with self.connected(query) as client:
            return client.query(query, parameters, external_data=table).result_rows

    def run(
        self, statement: str, parameters: dict[str, Any] | None = None, given: Given | None = None
    ) -> None:
        """Run a statement that returns no rows. It takes `given` as `rows` does."""
        table = _external_table(given) if given else None
        with self.connected(statement) as client:
            client.command(statement, parameters, external_data=table)

    def insert(self, table: str, columns: Columns, token: str = "") -> None:
        """Insert rows. In a table that deduplicates, only the first insert with a token is kept."""
        settings = {"insert_deduplicate": 1, "insert_deduplication_token": token} if token else {}
        names, types = zip(*map(str.split, columns), strict=True)
        data = list(columns.values())
        with self.connected(table) as client:
            client.insert(
                table, data, names, column_type_names=types, column_oriented=True, settings=settings
            )

    def insert_encoded(self, table: str, columns: EncodedColumns) -> None:
        """Insert rows whose text is dictionary-encoded, which is far cheaper than `insert`."""
        names = [key.split()[0] for key in columns]
        block = compression.get_compressor("lz4").compress_block(native_block(columns))
        # Looking for repeats within the block would take three quarters of the insert's time, and
        # `FINAL` and the first merge drop them anyway.
        settings = {"optimize_on_insert": 0}
        with self.connected(table) as client:
            client.raw_insert(table, names, bytes(block), settings, "Native", compression="lz4")

    def partitions(self, table: str, condition: str) -> list[int]:
        """Return the ids of the partitions in which some row meets an SQL condition."""
        rows = self.rows(f"SELECT DISTINCT _partition_id FROM {table} WHERE {condition}")
        return [int(partition) for (partition,) in rows]


class Connection(ClickHouse):
    """The connection to one server. It creates no tables."""

    def __init__(self, url: ServiceUrl, more_settings: Mapping[str, Any] | None = None) -> None:
        """Check the URL, without connecting yet."""
        if len(url.hosts) > 1 or url.options.keys() - {"database", "secure"}:
            raise SetupError(
                "ClickHouse's URL must name one server, unless CLICKHOUSE_CLUSTER is set, "
                "and takes no options but user, password, database and secure"
            )
        try:
            self._is_secure = is_on(url.options.get("secure", "false")) or url.scheme == "https"
        except ValueError as error:
            raise SetupError(f"ClickHouse's URL: {error}") from None
        self.url = url
        self._more_settings = dict(more_settings or {})
        # Use a pool of our own, because the library's shared one would go through $HTTP_PROXY.
        self._pool = httputil.get_pool_manager()
        self._client: Client | None = None
        self._opening = threading.Lock()

    def open(self) -> None:
        with self.connected():
            pass

    def close(self) -> None:
        with self._opening:
            self._client = None
            self._pool.clear()

    @contextmanager
    def connected(self, statement: str = "") -> Iterator[Client]:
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
        [(host, port)] = self.url.hosts_with(8443 if self._is_secure else 8123)
        return clickhouse_connect.get_client(
            interface="https" if self._is_secure else "http",
            host=host,
            port=port,
            username=self.url.user or "default",
            password=self.url.password,
            database=database_of(self.url),
            settings=_SETTINGS | self._more_settings,
            compress="lz4",
            connect_timeout=CONNECT_TIMEOUT,
            send_receive_timeout=QUERY_TIMEOUT + CONNECT_TIMEOUT,
            autogenerate_session_id=False,  # a session takes one query at a time
            pool_mgr=self._pool,
        )


def database_of(url: ServiceUrl) -> str:
    """Return the name of the database in ClickHouse's URL."""
    return url.options.get("database") or url.path or "default"


def _external_table(columns: Mapping[str, Sequence[int]]) -> ExternalData:
    pack = struct.Struct(f"<{len(columns)}q").pack
    rows = starmap(pack, zip_longest(*columns.values(), fillvalue=0))
    structure = [f"{name} Int64" for name in columns]
    return ExternalData(
        file_name="given", data=b"".join(rows), fmt="RowBinary", structure=structure
    )
