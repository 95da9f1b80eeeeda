"""One shard of a cluster: its tables, and the choice among its replicas.

Totals need every process to see what any other has written. An insert therefore waits until most
of the shard's replicas have it, and before each statement a replica fetches what it still lacks.
A replica that cannot do so is passed over like one that is down.
"""

import re
import time
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import format_str

from hopline.clicks.clickhouse.cluster.topology import Members, survey
from hopline.clicks.clickhouse.database import QUERY_TIMEOUT, ClickHouse
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.tables import (
    CLUSTER_DEFINITIONS,
    CONVERSIONS,
    DEFINITIONS,
    ERASED_LINKS,
    MIRROR_PROGRESS,
    MIRRORED_LINKS,
    SHARD_VIEW,
)
from hopline.clicks.ports import store_unavailable
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.service_urls import ServiceUrl

ALL_SHARDS = "_all"  # the suffix of a table's `Distributed` form

# These are in seconds.
MAX_REPLICA_LAG = 5
CATCH_UP_TIMEOUT = 10
REST_AFTER_FAILURE = 30

_MIRROR_TABLES = (MIRRORED_LINKS, ERASED_LINKS, CONVERSIONS, MIRROR_PROGRESS)
_TABLES = DEFINITIONS | CLUSTER_DEFINITIONS
_TABLE_NAME = re.compile(rf"\b({'|'.join(_TABLES)})(?:{ALL_SHARDS})?\b")
_SYNC = "SYSTEM SYNC REPLICA {table} LIGHTWEIGHT"
_ENGINE = re.compile(r"ENGINE = (\w*MergeTree)(?:\((.*)\))?")

# A report must fail rather than leave out a shard or read a replica that lags.
_CLUSTER_SETTINGS = {
    "skip_unavailable_shards": 0,
    "max_replica_delay_for_distributed_queries": MAX_REPLICA_LAG,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
    "load_balancing": "in_order",
    "distributed_product_mode": "global",
}
_REPLICATION_SETTINGS = {
    "insert_quorum": "auto",
    "insert_quorum_parallel": 1,
    "insert_quorum_timeout": QUERY_TIMEOUT * 1000 // 2,  # milliseconds
    "mutations_sync": 2,  # on all replicas
    "alter_sync": 2,
    "replication_wait_for_inactive_replica_timeout": 0,
}


class Replica(SingleServer):
    """One server of a shard."""

    def __init__(self, url: ServiceUrl, members: Members, installation: str) -> None:
        self._members = members
        self._is_replicated = len(members.urls) > 1
        settings = _CLUSTER_SETTINGS | (_REPLICATION_SETTINGS if self._is_replicated else {})
        super().__init__(url, installation, settings)
        self._keeper_paths: dict[str, str] = {}
        self.rests_until = 0.0

    def catch_up(self, statement: str) -> None:
        """Wait until this replica has all that was inserted into the tables a statement names."""
        tables = sorted(set(_TABLE_NAME.findall(statement))) if self._is_replicated else []
        try:
            with self.connected() as client:
                for table in tables:
                    sync = _SYNC.format(table=table)
                    client.command(sync, settings={"receive_timeout": CATCH_UP_TIMEOUT})
        except UnavailableError:
            self.rests_until = time.monotonic() + REST_AFTER_FAILURE
            raise

    def _check_role(self, client: Client, present: Set[str]) -> None:
        for contents in survey(self._members):
            self._keeper_paths |= contents.tables
        if SHARD_VIEW not in present:
            number = self._members.number
            client.command(f"CREATE VIEW IF NOT EXISTS {SHARD_VIEW} AS SELECT {number:d} AS number")

    def _definitions(self) -> Mapping[str, str]:
        members = self._members
        own = {table: self._definition(table) for table in _TABLES}
        database = "" if members.has_own_databases else self.url.path
        place = f"{format_str(members.cluster)}, {format_str(database)}"
        return own | {
            table + ALL_SHARDS: f"AS {table} ENGINE = Distributed({place}, '{table}')"
            for table in DEFINITIONS
        }

    def _definition(self, table: str) -> str:
        if not self._is_replicated:
            return _TABLES[table]
        cluster, number, urls, _ = self._members
        # A table that was converted to a replicated one has a path of ClickHouse's choosing.
        path = self._keeper_paths.get(table)
        path = path or f"/clickhouse/hopline/{cluster}/{urls[0].path}/{number}/{table}"
        return replicated(_TABLES[table], path, f"{self.url.hosts[0][0]}-{self.url.path}")


def replicated(definition: str, keeper_path: str, replica: str) -> str:
    """Return the definition of a table with the replicated form of its engine."""

    def engine(found: re.Match[str]) -> str:
        arguments = filter(None, [format_str(keeper_path), format_str(replica), found[2]])
        return f"ENGINE = Replicated{found[1]}({', '.join(arguments)})"

    definition = _ENGINE.sub(engine, definition)
    if "non_replicated_deduplication_window" in definition:
        return definition.replace("non_replicated_", "replicated_")
    # By default, a replicated table drops an insert that equals an earlier one, even if the rows
    # of that one have been deleted or replaced since.
    return f"{definition.rstrip()}, replicated_deduplication_window = 0"


class Shard(ClickHouse):
    """A shard. Each statement runs on the first of its replicas that is up and current."""

    def __init__(self, members: Members, installation: str) -> None:
        self.members = members
        self.replicas = [Replica(url, members, installation) for url in members.urls]

    def open(self) -> None:
        """Create the tables on every replica that answers. At least one must."""
        outages = []
        for replica in self.replicas:
            try:
                replica.open()
            except UnavailableError as error:
                outages.append(error)
        if len(outages) == len(self.replicas):
            raise outages[0]

    def close(self) -> None:
        for replica in self.replicas:
            replica.close()

    @contextmanager
    def connected(self, statement: str = "") -> Iterator[Client]:
        with as_outage():
            replica = self._current_replica(statement)
        with replica.connected() as client:
            yield client

    def source(self, table: str) -> str:
        """Name this shard's own clicks, and the mirror that the first shard keeps for all."""
        is_elsewhere = table in _MIRROR_TABLES and self.members.number != 1
        return table + ALL_SHARDS if is_elsewhere else table

    def await_replicas(self, table: str) -> None:
        for replica in self.replicas:
            if replica.rests_until <= time.monotonic():
                with as_outage(), suppress(UnavailableError):
                    replica.catch_up(table)

    def _current_replica(self, statement: str) -> Replica:
        now = time.monotonic()
        *preferred, last = sorted(self.replicas, key=lambda replica: replica.rests_until > now)
        for replica in preferred:
            with suppress(UnavailableError):
                replica.catch_up(statement)
                return replica
        last.catch_up(statement)
        return last


@contextmanager
def as_outage() -> Iterator[None]:
    """Treat a wrong change to a running cluster as an outage, so that clicks wait for a repair."""
    try:
        yield
    except SetupError as error:
        raise store_unavailable() from error
