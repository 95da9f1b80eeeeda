"""Reads many keys from Redis in one round trip, also from a cluster.

A cluster needs one `MGET` for each slot, and redis-py's cluster client spends several times as long
on routing a command as on sending it. So the commands go straight to their nodes, in one write for
each node. That client still keeps the map of the slots, and follows redirections.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import hiredis
from redis import RedisCluster
from redis.crc import key_slot
from redis.exceptions import ResponseError

from hopline.storage.redis import RedisServer

Values = list[Any]  # bytes, or None for a key that does not exist


class GroupReader:
    """Reads groups of keys. A group's keys must share a hash tag, and are read atomically."""

    def __init__(self, server: RedisServer) -> None:
        self._server = server
        self._has_failed = False

    def read(self, groups: Sequence[Sequence[bytes]]) -> Values:
        """Return the values of all groups' keys in order. Raise `UnavailableError` in an outage."""
        if not groups:
            return []
        with self._server.connected() as client:
            if not isinstance(client, RedisCluster):
                values: Values = client.mget([name for group in groups for name in group])
                return values
            # The client looks for a dead node's successor only once it has met the failure itself.
            has_failed, self._has_failed = self._has_failed, True
            replies = {} if has_failed else _ask_nodes(client, groups)
            if len(replies) < len(groups):
                replies |= _ask_client(client, groups, replies)
            self._has_failed = False
        return [value for place in range(len(groups)) for value in replies[place]]


def _ask_nodes(cluster: RedisCluster, groups: Sequence[Sequence[bytes]]) -> dict[int, Values]:
    """Return the values by each group's place, without those that a node redirects or refuses."""
    nodes, places = {}, defaultdict(list)
    for place, group in enumerate(groups):
        node = cluster.nodes_manager.get_node_from_slot(key_slot(group[0]))
        nodes[node.name] = node
        places[node.name].append(place)
    replies: dict[int, Values] = {}
    with ExitStack() as borrowed, ExitStack() as on_failure:
        connections = {}
        for name, node in nodes.items():
            pool = cluster.get_redis_connection(node).connection_pool
            connection = connections[name] = pool.get_connection()
            borrowed.callback(pool.release, connection)
            # Otherwise its next user would take the replies that are still due for their own.
            on_failure.callback(connection.disconnect)
            commands: list[Any] = [(b"MGET", *groups[place]) for place in places[name]]
            connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))])
        for name, connection in connections.items():
            for place in places[name]:
                try:
                    replies[place] = connection.read_response()
                except ResponseError:
                    continue
        on_failure.pop_all()
    return replies


def _ask_client(
    cluster: RedisCluster, groups: Sequence[Sequence[bytes]], answered: Mapping[int, Values]
) -> dict[int, Values]:
    """Return the values of the groups that are not answered yet, by each group's place."""
    left = {place: group for place, group in enumerate(groups) if place not in answered}
    values = iter(cluster.mget_nonatomic([name for group in left.values() for name in group]))
    return {place: [next(values) for _ in group] for place, group in left.items()}
