"""The connection to a whole cluster, which follows changes to its definition."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from clickhouse_connect.driver import Client

from hopline.clicks.clickhouse.cluster.placement import Placement, shards_in_use
from hopline.clicks.clickhouse.cluster.shard import ALL_SHARDS, Shard, as_outage
from hopline.clicks.clickhouse.cluster.topology import (
    Members,
    not_listed_first,
    read_contents,
    read_members,
    survey,
)
from hopline.clicks.clickhouse.database import ClickHouse, Connection, T
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.service_urls import ServiceUrl

# A process reads the cluster's definition again if it is older than this, in seconds.
REFRESH_INTERVAL = 2.0

Item = TypeVar("Item")


class Cluster(ClickHouse):
    """A cluster. Its statements run on the first shard, where `source` reaches all shards."""

    def __init__(
        self, url: ServiceUrl, name: str, installation: str = "", accepts_loss: bool = False
    ) -> None:
        """Check the URL, without connecting yet. Any of its servers may tell of the others.

        With `accepts_loss`, a shard that has lost its tables gets empty ones.
        """
        if len({port for _, port in url.hosts}) > 1:
            raise SetupError("all servers in ClickHouse's URL must have the same port")
        self._entries = [Connection(replace(url, hosts=(host,))) for host in url.hosts]
        self._url = url
        self._name = name
        self._installation = installation
        self._accepts_loss = accepts_loss
        self._placement = Placement()
        self._shards: list[Shard] = []
        self._refresh_at = 0.0
        self._refreshing = threading.Lock()

    @property
    def made_tables(self) -> list[str]:
        """The names of the tables that this process has created on any server."""
        replicas = (replica for shard in self._shards for replica in shard.replicas)
        return list(dict.fromkeys(table for each in replicas for table in each.made_tables))

    def open(self) -> None:
        with self._refreshing:
            self._read_shards()

    def close(self) -> None:
        for server in (*self._entries, *self._shards):
            server.close()

    @contextmanager
    def connected(self, statement: str = "") -> Iterator[Client]:
        with self.shards()[0].connected(statement) as client:
            yield client

    def source(self, table: str) -> str:
        return table + ALL_SHARDS

    def shards(self) -> Sequence[Shard]:
        with self._refreshing, as_outage():
            if time.monotonic() >= self._refresh_at:
                self._read_shards()
            return self._shards

    def on_each_shard(self, work: Callable[[ClickHouse], T]) -> list[T]:
        return in_parallel(work, self.shards())

    def shards_of(self, times: Sequence[int], keys: Sequence[int]) -> Sequence[ClickHouse]:
        indexes = self._placement.indexes(shards := self.shards(), times, keys)
        if max(indexes, default=0) >= len(shards):
            # Another process has just seen a new shard.
            self.refresh()
            shards = self.shards()
        return [shards[index] for index in indexes]

    def refresh(self) -> None:
        self._refresh_at = 0

    def await_replicas(self, table: str) -> None:
        self.shards()[0].await_replicas(table)

    def members(self) -> list[Members]:
        """Read the cluster's definition, preferably from the shard on which reports run."""
        servers: list[ClickHouse] = [*self._shards[:1], *self._entries]
        *preferred, last = servers
        for server in preferred:
            with suppress(UnavailableError):
                return read_members(server, self._name, self._url)
        return read_members(last, self._name, self._url)

    def _read_shards(self) -> None:
        members = self.members()
        if members != [shard.members for shard in self._shards]:
            self._replace_shards(members)
        if (in_use := shards_in_use(self._shards[0])) > len(self._shards):
            raise SetupError(
                f"clicks are stored on {in_use} shards, but the cluster {self._name} lists only "
                f"{len(self._shards)}; a shard cannot be removed"
            )
        self._refresh_at = time.monotonic() + REFRESH_INTERVAL

    def _replace_shards(self, members: Sequence[Members]) -> None:
        """Check the cluster's servers, and only then create the tables that they lack."""
        self._check_first(members)
        known = {shard.members.number: shard for shard in self._shards}
        shards = [
            known.pop(each.number)
            if each.number in known and known[each.number].members == each
            else Shard(each, self._installation)
            for each in members
        ]
        try:
            shards[0].open()
            for each in members[1 : shards_in_use(shards[0])]:
                self._check_not_lost(each)
            in_parallel(Shard.open, shards)
        except BaseException:
            for shard in set(shards).difference(self._shards):
                shard.close()
            raise
        for shard in known.values():
            shard.close()
        self._shards = shards

    def _check_first(self, members: Sequence[Members]) -> None:
        """Refuse a first shard that lacks what an earlier first shard or a single server has."""
        # The first shard is set up before any other, so it is looked at after them.
        others = [contents for found in in_parallel(survey, members[1:]) for contents in found]
        if any(contents.number for contents in others):
            self._check_not_lost(members[0])
        if not any(contents.tables for contents in survey(members[0])):
            for entry in self._entries:
                if (contents := read_contents(entry.url)).is_single_server:
                    raise not_listed_first(contents)

    def _check_not_lost(self, members: Members) -> None:
        if not (self._accepts_loss or any(contents.number for contents in survey(members))):
            raise SetupError(
                f"shard {members.number} of the cluster {self._name} has had clicks, but "
                f"{members.urls[0]} is empty; restore it, or go on without those clicks with "
                "`hopline migrate --accept-lost-clicks`"
            )


def in_parallel(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Call a function with all items at once. A failure is raised when all calls have ended."""
    with ThreadPoolExecutor(len(items) or 1, "shard") as threads:
        calls = [threads.submit(work, item) for item in items]
    return [call.result() for call in calls]
