"""Real Redis and Valkey servers on loopback: alone, under Sentinel, and as a cluster."""

import re
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import redis

from hopline.core.service_urls import REDIS_SCHEMES, ServiceUrl
from tests.support.ports import free_port
from tests.support.prerequisites import INSTALLED, find_program, require_version
from tests.support.servers import Server
from tests.support.waiting import eventually

SLOTS = 16384


def parsed(url):
    return ServiceUrl.parse(url, REDIS_SCHEMES)


class Node(Server):
    """One Redis, Valkey or Sentinel process."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def ask(self, *command):
        """Run a command, and return the reply as the server sent it."""
        with redis.Redis("127.0.0.1", self.port, protocol=2, retry=None) as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)

    def is_ready(self):
        try:
            self.ask("PING")
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
        return True

    def is_primary(self):
        return self.ask("ROLE")[0] == b"master"

    def is_replicating(self):
        return b"master_link_status:up" in self.ask("INFO", "replication")

    def offset(self):
        """Return how many bytes of replication this node has written or received."""
        return int(re.search(rb"master_repl_offset:(\d+)", self.ask("INFO", "replication"))[1])

    def calls(self, command):
        """Return how often the node has run a command since its start."""
        found = re.search(rf"cmdstat_{command}:calls=(\d+)", self.ask("INFO", "all").decode())
        return int(found[1]) if found else 0

    def flush(self):
        self.ask("FLUSHALL")


@dataclass
class Group:
    """Several nodes behind one URL, under Sentinel or as a cluster."""

    url: str
    nodes: list[Node]  # those that hold data

    def primaries(self):
        return [node for node in self.nodes if node.is_ready() and node.is_primary()]

    def flush(self):
        for node in self.primaries():
            node.flush()


@contextmanager
def single(*lines, program="redis-server", arguments=()):
    """Yield a running `Node`, with `lines` added to its configuration.

    By default, what it has acknowledged survives `kill`.
    """
    # Valkey's folder has a `redis-server` too, which is Valkey under another name.
    folders = [INSTALLED / "valkey/bin"] if program == "valkey-server" else []
    path = require_version(find_program(program, *folders), "7.0")
    with tempfile.TemporaryDirectory() as folder:
        node = Node([path, f"{folder}/conf", *arguments], folder, free_port())
        usual = [f"port {node.port}", "bind 127.0.0.1", 'save ""', "repl-diskless-sync-delay 0"]
        usual += ["appendonly yes", "appendfsync no"]
        (node.folder / "conf").write_text("\n".join([*usual, *lines, ""]))
        try:
            node.start()
            yield node
        finally:
            node.kill()


def valkey(*lines):
    return single(*lines, program="valkey-server")


@contextmanager
def sentinel(down_after_ms=60_000):
    """Yield a `Group` of a primary and its replica, under one Sentinel with a quorum of 1."""
    with single() as primary, single(f"replicaof 127.0.0.1 {primary.port}") as replica:
        eventually(replica.is_replicating)
        lines = [
            "appendonly no",
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            f"sentinel down-after-milliseconds main {down_after_ms}",
            "sentinel failover-timeout main 3000",
        ]
        with single(*lines, arguments=["--sentinel"]) as watcher:
            eventually(lambda: watcher.ask("SENTINEL", "REPLICAS", "main"))
            yield Group(f"redis+sentinel://127.0.0.1:{watcher.port}/main", [primary, replica])


@contextmanager
def cluster(size=3, *further_lines, has_replicas=False):
    """Yield a cluster of `size` masters. Each serves its slots even while another is down."""
    lines = ["cluster-enabled yes", "cluster-require-full-coverage no", *further_lines]
    with ExitStack() as stack:
        nodes = []
        for number in range(2 * size if has_replicas else size):
            bus = free_port()
            node = stack.enter_context(single(*lines, f"cluster-port {bus}"))
            if number < size:
                first, end = (SLOTS * n // size for n in (number, number + 1))
                node.ask("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for other in nodes:
                other.ask("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            nodes.append(node)
        eventually(lambda: all(map(_knows_every_slot, nodes)))
        for master, replica in zip(nodes, nodes[size:], strict=False):
            replica.ask("CLUSTER", "REPLICATE", master.ask("CLUSTER", "MYID"))
        eventually(lambda: not has_replicas or has_a_replica_each(nodes))
        hosts = ",".join(f"127.0.0.1:{node.port}" for node in nodes)
        yield Group(f"redis+cluster://{hosts}", nodes)


def has_a_replica_each(nodes):
    """Return whether half of a cluster's nodes replicate, and all nodes know it."""
    half = len(nodes) // 2
    views = [node.ask("CLUSTER", "NODES") for node in nodes]
    are_agreed = all(view.count(b"slave") == half and b"fail" not in view for view in views)
    is_whole = are_agreed and all(map(_knows_every_slot, nodes))
    return is_whole and sum(node.is_replicating() for node in nodes) == half


def _knows_every_slot(node):
    state = node.ask("CLUSTER", "INFO").decode()
    return "cluster_state:ok" in state and f"cluster_slots_ok:{SLOTS}" in state
