"""The installations that the drill runs on, called sites, and the faults for each.

Each site's function starts its servers and nodes, registers their cleanup on the given ExitStack,
and returns a `Site`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from drill import faults, probes
from drill.disks import small_disk
from drill.failovers import PostgresPair, RedisPair
from drill.faults import Attack, Blow
from drill.history import Effects
from drill.mysql_pair import MySqlPair
from drill.nodes import Node
from drill.redis_cluster import RedisCluster
from drill.relay import Relay
from tests.support import engines
from tests.support import redis as redis_servers
from tests.support.clickhouse import clickhouse_server
from tests.support.kafka import kafka


@dataclass
class Site:
    """A running installation, and the attacks to make on it."""

    nodes: list[Node]
    attacks: list[Attack]
    # These cannot be undone, or build on one another, so they come last, in this order.
    last_attacks: list[Attack] = field(default_factory=list)
    # Seconds after which the broker has redelivered the batches that a dead worker held.
    redelivery: float = 0
    # These are called with the workload after each recovery.
    probes: list[Callable] = field(default_factory=list)

    @property
    def edges(self):
        return [node for node in self.nodes if node.has_edges]

    @property
    def admins(self):
        return [node for node in self.nodes if node.role in ("serve", "admin")]


def machine(stack, folder, build):
    """Start `hopline serve` with two edges, on its default SQLite and DuckDB."""
    node = Node("machine", "serve", folder, build, workers=2)
    has_small_disk = stack.enter_context(small_disk(node.data))
    _start(stack, [node])
    edge_killed, admin_killed = (faults.child_killed(node, role) for role in ("edge", "admin"))
    blows = [edge_killed, admin_killed, faults.supervisor_killed(node), faults.all_killed(node)]
    blows += [faults.child_frozen(node, role) for role in ("edge", "admin")]
    blows += [faults.restarted(node), faults.disk_failing(node), faults.clocks_set_back([node])]
    attacks = [*zip(blows), (faults.clocks_set_back([node]), admin_killed, edge_killed)]
    if has_small_disk:
        attacks += [(faults.disk_full(node),), (faults.disk_full(node), admin_killed)]
    return Site([node], attacks)


def mixed(stack, folder, build):
    """Start `hopline serve` with two edges, on PostgreSQL and DuckDB.

    This is the smallest installation whose database can fail by itself. It is also the control for
    the runs with build.
    """
    postgres = stack.enter_context(engines.postgresql())
    relay = stack.enter_context(Relay(postgres.port))
    url = _through(relay, postgres.new_url(), postgres.port)
    node = Node("machine", "serve", folder, build, workers=2, database_url=url)
    _start(stack, [node])
    return Site([node], [(faults.stopped("PostgreSQL", postgres, (node.name,)),)])


def forgetful_redis(stack, folder, build):
    """Start two edges and an admin, on PostgreSQL, DuckDB and a Redis without persistence."""
    postgres = stack.enter_context(engines.postgresql())
    redis = stack.enter_context(redis_servers.single("appendonly no"))
    settings = {"database_url": postgres.new_url(), "redis_url": redis.url}
    edge, other_edge = (Node(name, "edge", folder, build, **settings) for name in _EDGES)
    admin = Node("admin-1", "admin", folder, build, **settings)
    _start(stack, nodes := [edge, other_edge, admin])
    emptied, backlog_lost = faults.stopped("Redis", redis), faults.backlog_lost(redis, admin)
    attacks = [(emptied,), (backlog_lost,), (backlog_lost, faults.child_killed(edge, "edge"))]
    attacks += [(emptied, faults.child_killed(admin, "admin"))]
    return Site(nodes, attacks, redelivery=12)


def cluster(stack, folder, build):
    """Start two nodes of each role, on PostgreSQL, Redis and ClickHouse.

    PostgreSQL has a synchronous standby that is also the read replica. Redis has a replica and a
    Sentinel.
    """
    postgres, redis = PostgresPair(stack), RedisPair(stack)
    clickhouse, clickhouse_url, to_clickhouse = _clickhouse(stack)
    to_postgres, nodes = {}, []
    for role, name in _TWO_OF_EACH:
        relay = to_postgres[name] = stack.enter_context(Relay(postgres.primary.port))
        settings = {"database_url": postgres.url(relay.port, postgres.standby.port)}
        settings |= {"replica_urls": postgres.url(postgres.standby.port)}
        settings |= {"redis_url": redis.url, "clickhouse_url": clickhouse_url}
        nodes.append(Node(name, role, folder, build, **settings))
    edge, _, admin, _, worker, other_worker = nodes
    has_small_disk = stack.enter_context(small_disk(edge.data))
    _start(stack, nodes)

    database = faults.outages("PostgreSQL", postgres.primary, to_postgres.values(), _EDGES)
    broker = faults.outages("Redis", redis.primary, [redis.relay])
    store = faults.outages("ClickHouse", clickhouse, [to_clickhouse], drops=False)
    blows = [*database, *broker, *store]
    blows += [faults.child_killed(node, node.role) for node in (edge, admin)]
    blows += map(faults.supervisor_killed, (edge, admin, worker))
    blows += [faults.child_frozen(node, node.role) for node in (edge, admin, worker)]
    blows += [faults.restarted(edge), faults.disk_failing(edge), faults.clocks_set_back(nodes)]
    blows += [faults.disk_full(edge)] if has_small_disk else []
    blows += [faults.stopped("standby", postgres.standby), Blow("standby lags", postgres.lagging)]
    blows += [faults.stopped("Sentinel", redis.sentinel)]
    blows += [faults.held_up("edge-1's database", [to_postgres["edge-1"]], ("edge-1",))]
    attacks = [*zip(blows), (database[0], broker[0])]
    attacks += [(database[0], faults.child_killed(edge, "edge"))]
    attacks += [tuple(faults.child_killed(node, "worker") for node in (worker, other_worker))]
    failovers = [
        Blow("Redis fails over", redis.failing_over),
        Blow("standby promoted", postgres.failing_over, Effects(parted=_EDGES)),
    ]
    return Site(nodes, attacks, list(zip(failovers)), redelivery=12)


def kafka_cluster(stack, folder, build):
    """Start two nodes of each role, on MariaDB, Kafka and ClickHouse."""
    # By default the tests' MariaDB confirms a commit before writing it, so a kill would lose it.
    mariadb = stack.enter_context(engines.mariadb("--innodb-flush-log-at-trx-commit=1"))
    to_mariadb = stack.enter_context(Relay(mariadb.port))
    broker = stack.enter_context(kafka(behind=lambda port: stack.enter_context(Relay(port))))
    settings = {"database_url": _through(to_mariadb, mariadb.new_url(), mariadb.port)}
    settings |= {"kafka_servers": f"127.0.0.1:{broker.front.port}"}
    settings |= {"clickhouse_url": _clickhouse(stack)[1]}
    nodes = [Node(name, role, folder, build, **settings) for role, name in _TWO_OF_EACH]
    _start(stack, nodes)
    database = faults.outages("MariaDB", mariadb, [to_mariadb], _EDGES)
    blows = [*database, *faults.outages("Kafka", broker, [broker.front], drops=False)]
    blows += [faults.child_killed(node, node.role) for node in nodes[::2]]
    return Site(nodes, list(zip(blows)), redelivery=12)


def mysql(stack, folder, build):
    """Start two `hopline serve`, on MySQL with a semi-synchronous replica and on ClickHouse.

    There is no Redis, so the edges ask a replica first. Both servers are listed as replicas,
    because they swap roles.
    """
    pair = MySqlPair(stack)
    settings = {"database_url": pair.url, "replica_urls": pair.url}
    settings |= {"clickhouse_url": stack.enter_context(clickhouse_server()).new_url()}
    nodes = [Node(f"machine-{n}", "serve", folder, build, **settings) for n in (1, 2)]
    _start(stack, nodes)
    names = tuple(node.name for node in nodes)
    parted, dropped = Effects(parted=names), Effects(parted=names, leaves_dead_connections=True)
    blows = [
        Blow("replica lags", pair.replica_lagging),
        Blow("replication stopped", pair.replication_stopped),
        Blow("replica killed", pair.replica_killed),
        Blow("replica frozen", pair.replica_frozen),
        Blow("primary killed", pair.primary_killed, parted),
        Blow("primary frozen", pair.primary_frozen, parted),
    ]
    failovers = [
        Blow("switchover", pair.switching_over, parted, is_lasting=False),
        Blow("killed primary replaced", partial(pair.failing_over, is_frozen=False), parted),
        Blow("frozen primary replaced", partial(pair.failing_over, is_frozen=True), dropped),
    ]
    returns = Blow("old primary returns", pair.old_primary_returning, is_lasting=False)
    rejoins = Blow("old primary rejoins", pair.old_primary_rejoining, is_lasting=False)
    # A new process tries the servers in the URL's order, so it may meet the old primary first.
    comeback = [(returns, faults.restarted(nodes[0])), (rejoins,)]
    last = [attack for failover in failovers for attack in ((failover,), *comeback)]
    loading = partial(probes.edges_load_from, "replica", nodes)
    return Site(nodes, list(zip(blows)), last, probes=[loading])


def redis_cluster(stack, folder, build):
    """Start two nodes of each role, on PostgreSQL, ClickHouse and a Redis Cluster with replicas.

    PostgreSQL's switchover is here, because the standby of `cluster` can take over only once.
    """
    postgres, redis = PostgresPair(stack), RedisCluster(stack)
    settings = {"database_url": postgres.url(postgres.primary.port, postgres.standby.port)}
    settings |= {"clickhouse_url": stack.enter_context(clickhouse_server()).new_url()}
    settings |= {"redis_url": redis.url, **probes.SCAN_SETTINGS}
    nodes = [Node(name, role, folder, build, **settings) for role, name in _TWO_OF_EACH]
    _start(stack, nodes)
    edges, workers = nodes[:2], nodes[4:]
    blows = [
        Blow("cluster flushed", partial(redis.flushed, workers), is_lasting=False),
        Blow("slots moving", redis.slots_moving),
        Blow("master and replica killed", redis.shard_killed),
    ]
    comeback = Blow("old master returns", redis.old_master_returning)
    last = [Blow("master killed", redis.master_killed), comeback]
    last += [Blow("master frozen", redis.master_frozen), comeback]
    last += [Blow("switchover", postgres.switching_over, Effects(parted=_EDGES), is_lasting=False)]
    uses = [
        partial(probes.edges_load_from, "redis", edges),
        partial(probes.edges_share_rate_limits, edges),
        partial(probes.worker_answers_edges, edges),
        partial(probes.edges_listen_for_changes, redis, edges),
    ]
    return Site(nodes, list(zip(blows)), list(zip(last)), redelivery=12, probes=uses)


SITES = {
    "machine": machine,
    "mixed": mixed,
    "redis": forgetful_redis,
    "cluster": cluster,
    "kafka": kafka_cluster,
    "mysql": mysql,
    "redis-cluster": redis_cluster,
}

_TWO_OF_EACH = [(role, f"{role}-{n}") for role in ("edge", "admin", "worker") for n in (1, 2)]
_EDGES = ("edge-1", "edge-2")


def _start(stack, nodes):
    for node in nodes:
        stack.callback(node.kill)
        node.launch()
    for node in nodes:
        node.wait_until_serving()


def _clickhouse(stack):
    server = stack.enter_context(clickhouse_server())
    relay = stack.enter_context(Relay(server.port))
    return server, _through(relay, server.new_url(), server.port), relay


def _through(relay, url, port):
    """Return the URL with the server's port replaced by the relay's."""
    return url.replace(f":{port}/", f":{relay.port}/")
