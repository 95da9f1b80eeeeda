"""The connection to ClickHouse, and Hopline's tables there.

ClickHouse has no transactions, and its insert token recognises only an identical retry. The tables
are therefore designed so that any process can repeat any write at any time:

- `hopline_clicks` has a row for each click, keyed by link, time and a mark. The mark is a
  deduplication key. It comes from the batch's id and the click's index in the batch, or from the
  import or the `hopline copy` that brought the click. A second insert replaces the first.
- `hopline_notes` has the pending changes to totals: for a batch, people's clicks by link, and for
  an import or `hopline copy`, the links to recount. A note that is done keeps only its key, which
  hides the note of a batch that comes again.
- `hopline_sums` has the numbered steps in which notes are added to the totals, and the last one
  that the links database has.
- `hopline_tallies` has each link's imported clicks by the hour, and its clicks from `hopline copy`
  by the day. They are recounted from `hopline_clicks`, and the larger count stays.
- `hopline_totals` has each link's total, in two parts, and the last sum that raised it. The largest
  value of each column stays.
- `hopline_mirrored_links`, `hopline_erased_links` and `hopline_mirror_progress` are the mirror (see
  `clicks.mirror`), with a partition for each generation.

An insert is synced to disk before its batches are acknowledged. It becomes visible atomically in
each 32-day partition that it touches.
"""

import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import clickhouse_connect
from clickhouse_connect.driver import Client, exceptions, httputil
from clickhouse_connect.driver.external import ExternalData
from urllib3.exceptions import HTTPError

from hopline.clicks.models.reports import Dimension
from hopline.clicks.ports import store_unavailable
from hopline.core.clock import DAY, HOUR, MICROSECONDS
from hopline.core.errors import SetupError
from hopline.core.service_urls import ServiceUrl, is_on

FORMAT = 2
# Format 1 lacks only the mirror's tables, which are then created. Its view keeps that number,
# because Hopline's user need not have the right to replace a view.
OLDEST_FORMAT = 1
PARTITION_DAYS = 32
PARTITION_SUMS = 1024

FORMAT_VIEW = "hopline_format"
INSTALLATION_VIEW = "hopline_installation"
CLICKS = "hopline_clicks"
NOTES = "hopline_notes"
SUMS = "hopline_sums"
TALLIES = "hopline_tallies"
TOTALS = "hopline_totals"
MIRRORED_LINKS = "hopline_mirrored_links"
ERASED_LINKS = "hopline_erased_links"
MIRROR_PROGRESS = "hopline_mirror_progress"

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


class ClickOrigin(IntEnum):
    """Where a row of `hopline_clicks` came from. `COPY` stands for `hopline copy`."""

    BATCH = 0
    IMPORT = 1
    SUMMARY = 2
    COPY = 3


# The link id of an imported click's stub, if `hopline copy` brought the stub. If the source knew
# the link, its id is in the column `visitor`, where only an erasure looks for it.
NO_LINK = 0

# A row of `CLICKS` is a click, a summary, or the stub that is left of a summarised click. A stub
# has the click's key and a higher version, so it also hides the click if that is inserted again.
IS_CLICK = "(summarised_at = 0)"
IS_SUMMARY = f"(origin = {ClickOrigin.SUMMARY})"
IS_COPIED_SUMMARY = f"({IS_SUMMARY} AND mark < 0)"
IS_COUNTED = f"({IS_CLICK} OR {IS_SUMMARY})"

_DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"

_BY_PARTITION = f"PARTITION BY intDiv(microsecond, {PARTITION_DAYS * DAY * MICROSECONDS})"
_LARGEST = "SimpleAggregateFunction(max, UInt64)"

CREATE_FORMAT_VIEW = f"CREATE VIEW IF NOT EXISTS {FORMAT_VIEW} AS SELECT {FORMAT} AS format"

DEFINITIONS = {
    CLICKS: f"""(
        day Int64 MATERIALIZED intDiv(microsecond, {DAY * MICROSECONDS}),
        hour Int64 MATERIALIZED intDiv(microsecond, {HOUR * MICROSECONDS}),
        link_id Int64,
        microsecond Int64 CODEC(Delta, ZSTD),
        origin UInt8,
        mark Int64,
        summarised_at UInt64,
        clicks UInt32,
        bots UInt32,
        visitors UInt32 COMMENT 'of a summary',
        visitor Int64,
        arm Int32,
        {", ".join(f"{dimension} LowCardinality(String)" for dimension in Dimension)}
    )
    ENGINE = ReplacingMergeTree(summarised_at)
    {_BY_PARTITION}
    PRIMARY KEY (day, link_id, hour, microsecond)
    ORDER BY (day, link_id, hour, microsecond, origin, mark)
    SETTINGS index_granularity = 2048, {_DURABLE}
    """,
    # The row that marks a note as done is kept, and hides the note of a batch that comes again.
    NOTES: f"""(
        microsecond Int64 CODEC(Delta, ZSTD),
        mark Int64,
        is_done UInt8,
        written UInt64 CODEC(Delta, ZSTD),
        due UInt64,
        link_ids Array(Int64),
        clicks Array(UInt32) COMMENT 'of each link in a batch',
        hours Array(Int64) COMMENT 'or the hour of each link that is to be recounted',
        INDEX by_is_done is_done TYPE minmax GRANULARITY 8
    )
    ENGINE = ReplacingMergeTree(is_done)
    {_BY_PARTITION}
    ORDER BY (microsecond, mark)
    SETTINGS index_granularity = 256, {_DURABLE}
    """,
    SUMS: f"""(
        number UInt64,
        is_copied UInt8 COMMENT 'such a row only says that the links database has this sum',
        needs_recount UInt8,
        microseconds Array(Int64) COMMENT 'with marks, the keys of its notes',
        marks Array(Int64)
    )
    ENGINE = ReplacingMergeTree
    PARTITION BY intDiv(number, {PARTITION_SUMS})
    ORDER BY (is_copied, number)
    SETTINGS index_granularity = 64, non_replicated_deduplication_window = 1000, {_DURABLE}
    """,
    # In this table and the next, counts only ever rise, so the larger of two is the later one.
    TALLIES: f"""(link_id Int64, day Int64, hour Int64, clicks UInt64)
    ENGINE = ReplacingMergeTree(clicks)
    ORDER BY (link_id, day, hour)
    SETTINGS index_granularity = 512, {_DURABLE}
    """,
    TOTALS: f"""(
        link_id Int64,
        from_batches {_LARGEST},
        from_tallies {_LARGEST},
        last_sum {_LARGEST},
        INDEX by_last_sum last_sum TYPE minmax GRANULARITY 1
    )
    ENGINE = AggregatingMergeTree
    ORDER BY link_id
    SETTINGS index_granularity = 256, {_DURABLE}
    """,
    MIRRORED_LINKS: f"""(
        generation Int64,
        domain_id Int32,
        code String,
        link_id Int64,
        version UInt64,
        labels Array(LowCardinality(String))
    )
    ENGINE = ReplacingMergeTree(version)
    PARTITION BY generation
    ORDER BY (domain_id, code)
    SETTINGS {_DURABLE}
    """,
    ERASED_LINKS: f"""(
        generation Int64,
        link_id Int64,
        sweeps UInt8,
        due UInt64 COMMENT 'the second from which the next sweep is due'
    )
    ENGINE = ReplacingMergeTree(sweeps)
    PARTITION BY generation
    ORDER BY link_id
    SETTINGS {_DURABLE}
    """,
    MIRROR_PROGRESS: f"""(
        generation Int64,
        reached SimpleAggregateFunction(max, Tuple(Int64, Float64)),
        filled_to {_LARGEST},
        erased_to {_LARGEST}
    )
    ENGINE = AggregatingMergeTree
    PARTITION BY generation
    ORDER BY generation
    SETTINGS {_DURABLE}
    """,
}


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


def _external_table(columns: Mapping[str, Sequence[int]]) -> ExternalData:
    rows = map(struct.Struct(f"<{len(columns)}q").pack, *columns.values())
    structure = [f"{name} Int64" for name in columns]
    return ExternalData(
        file_name="given", data=b"".join(rows), fmt="RowBinary", structure=structure
    )
