"""Describes the state of a cluster's shards and replicas, for `hopline doctor`."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from hopline.clicks.clickhouse.cluster.cluster import Cluster
from hopline.clicks.clickhouse.cluster.shard import MAX_REPLICA_LAG
from hopline.clicks.clickhouse.database import Connection
from hopline.clicks.clickhouse.tables import CLICKS
from hopline.core.errors import UnavailableError
from hopline.core.service_urls import ServiceUrl

_STATE = f"""
SELECT max(absolute_delay), max(is_readonly), (
    SELECT sum(total_rows) FROM system.tables
    WHERE database = currentDatabase() AND name = '{CLICKS}'
) FROM system.replicas WHERE database = currentDatabase()
"""


class ShardHealth(NamedTuple):
    """The state of one shard, with a sentence for the operator."""

    replicas: int
    healthy: int
    text: str

    @property
    def takes_clicks(self) -> bool:
        """Whether most of its replicas are healthy, as an insert needs."""
        return self.healthy > self.replicas // 2


def health_of_shards(cluster: Cluster) -> Iterator[ShardHealth]:
    """Ask every replica of every shard how it is. This changes nothing."""
    for members in cluster.members():
        states = [_state(url) for url in members.urls]
        text = f"shard {members.number}: {'; '.join(text for _, text in states)}"
        yield ShardHealth(len(states), sum(is_healthy for is_healthy, _ in states), text)


def _state(url: ServiceUrl) -> tuple[bool, str]:
    try:
        with closing(Connection(url)) as server:
            [(delay, is_read_only, rows)] = server.rows(_STATE)
    except UnavailableError as error:
        return False, f"{url} fails: {error.diagnosis}"
    if is_read_only:
        return False, f"{url} is read-only; check its connection to Keeper"
    if delay >= MAX_REPLICA_LAG:
        return False, f"{url} is {delay:,} seconds behind"
    return True, f"{url} has {rows or 0:,} rows of clicks"
