"""The scenarios of an edge on a real database server and Redis, whose CPU time is not counted."""

import random
import statistics
import time
from contextlib import closing, contextmanager

import psycopg

from bench import report
from bench.measure import expect
from bench.servers import Hopline, cpu_seconds, wait_until
from bench.steady import one_by_one
from hopline.clicks.queue.redis import RedisStreams
from tests.support import engines, mysql_replication, redis

SAMPLES = 2000
# MySQL bypasses the system's page cache, in which PostgreSQL finds all of its links.
BUFFER_POOL = "--innodb-buffer-pool-size=2G"


class Clustered(Hopline):
    """A Hopline server that uses a database server and Redis."""

    def __init__(self, data, database_url, cache, **variables):
        self._cache = cache
        urls = {"HOPLINE_DATABASE_URL": database_url, "HOPLINE_REDIS_URL": cache.url}
        super().__init__(data, **urls, **variables)

    def refill(self):
        """Flush Redis, and return the seconds until the worker has filled it again."""
        self.settle()
        last, began = self.event("shared cache warmed"), time.monotonic()
        self._cache.flush()
        wait_until(lambda: self.event("shared cache warmed") != last, "Redis to be refilled")
        return time.monotonic() - began

    def _spool_is_empty(self):
        with closing(RedisStreams(redis.parsed(self._cache.url))) as streams:
            return super()._spool_is_empty() and not streams.unacknowledged()


class _Postgres:
    """A PostgreSQL primary with an empty database, and the way to give it a replica."""

    name = "PostgreSQL"

    def __init__(self, primary):
        self.primary, self.url = primary, primary.new_url()

    def analyse(self):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")

    def replica(self):
        return engines.postgresql(self.primary)


class _MySql:
    """A MySQL primary with an empty database, and the way to give it a replica."""

    name = "MySQL"

    def __init__(self, primary):
        primary.run("SET GLOBAL read_only = OFF")
        self.primary, self.url = primary, primary.new_url()

    def analyse(self):
        database = self.url.rpartition("/")[2]
        for (table,) in self.primary.run(f"SHOW TABLES FROM {database}"):
            self.primary.run(f"ANALYZE TABLE {database}.{table}")

    @contextmanager
    def replica(self):
        with mysql_replication.replicating_mysql(BUFFER_POOL) as replica:
            mysql_replication.rebuild(replica, self.primary)
            mysql_replication.follow(replica, self.primary)
            # A new copy has no page in memory.
            replica.run(f"CHECKSUM TABLE {self.url.rpartition('/')[2]}.links")
            yield replica


def cluster(bench):
    """Measure the cost, hit rate and latency of each tier of the cache, on PostgreSQL and Redis."""
    with engines.postgresql() as primary, _single_redis() as cache:
        _measure(bench, _Postgres(primary), cache, "Redis")


def mysql(bench):
    """Measure the same as `cluster`, on MySQL and its replica."""
    with mysql_replication.replicating_mysql(BUFFER_POOL) as primary, _single_redis() as cache:
        _measure(bench, _MySql(primary), cache, "Redis")


def redis_cluster(bench):
    """Measure the same as `cluster`, on a Redis Cluster of three masters."""
    with engines.postgresql() as primary, redis.cluster(3, "appendonly no") as cache:
        _measure(bench, _Postgres(primary), cache, "Redis Cluster")


@contextmanager
def _single_redis():
    with redis.single("appendonly no") as node:
        yield redis.Group(node.url, [node])


def _measure(bench, database, cache, cache_name):
    size = 20 * bench.links
    data = bench.stock.copy_to(size, database.url)
    database.analyse()

    def serve(**variables):
        return Clustered(data, database.url, cache, **variables)

    with serve() as server:
        wait_until(lambda: server.event("shared cache warmed"), "Redis to be filled")
        server.rest()  # The search index is not copied, and must be built first.
        _cached(bench, server, f"{database.name} and {cache_name}")
        refill_seconds = server.refill()
    report.figure(f"refilling Redis with {size:,} links", refill_seconds, " s")
    used = sum(map(_used_memory, cache.nodes))
    report.figure("Redis's memory for each link", used / size, " bytes")
    _hit_rates(bench, serve(), size)
    _from_redis(bench, serve(HOPLINE_CACHE_SIZE="16KB"), size)
    _latencies(bench, serve, cache, database, size)


def _used_memory(node):
    return int(node.ask("INFO", "memory").split(b"used_memory:")[1].split()[0])


def _cached(bench, server, servers):
    bench.warm(server, bench.links)
    clicks, total, edge = server.stored_clicks(), server.cpu_seconds(), cpu_seconds(server.edge())
    rounds = bench.yardstick.measure(
        server, lambda: bench.visit(server, bench.links, "log-uniform")
    )
    share = (cpu_seconds(server.edge()) - edge) / (server.cpu_seconds() - total)
    report.cost(f"on {servers}, cached", rounds, 2.0)
    report.figure("the edge's share of that", share * 100, "%")
    report.clicks(server.stored_clicks() - clicks, rounds)


def _hit_rates(bench, server, size):
    with server:
        loads = [bench.visit(server, size, "log-uniform") for _ in range(bench.yardstick.rounds)]
    visits, counts = sum(load.sent for load in loads), server.event("stopped")
    report.note(f"{visits:,} visits to a fresh edge, log-uniform over {size:,} links:")
    report.figure("from memory", 100 - 100 * counts["redis_loads"] / visits, "%", digits=2)
    report.figure("from Redis", 100 * counts["redis_hits"] / visits, "%", digits=2)
    report.figure("from the database", 100 * counts["primary_loads"] / visits, "%", 0.5, digits=3)


def _from_redis(bench, server, size):
    with server:
        rounds = bench.yardstick.measure(server, lambda: bench.visit(server, size, "uniform"))
    share = server.event("stopped")["redis_hits"] / sum(each.load.sent for each in rounds)
    expect(share > 0.98, f"only {share:.1%} of the links came from Redis")
    report.cost("from Redis", rounds, 6)


def _latencies(bench, serve, cache, database, size):
    codes = random.Random(4).sample(bench.stock.codes(size), min(size, SAMPLES))

    def measure(server, tier, *later_tiers):
        with server:
            for name in (tier, *later_tiers):
                waits = one_by_one(server.port, codes)
                median, p99 = statistics.median(waits), statistics.quantiles(waits, n=100)[-1]
                report.figure(f"from {name}: median", median * 1e3, " ms", digits=2)
                report.figure(f"from {name}: p99", p99 * 1e3, " ms", digits=2)
        hits = server.event("stopped")[f"{tier}_hits"]
        expect(hits > 0.98 * len(codes), f"only {hits} links came from {tier}")

    report.note("One visitor's wait, with no other load:")
    measure(serve(), "redis", "memory")
    cache.flush()
    measure(serve(HOPLINE_WARM_LINKS="0"), "primary")
    with database.replica() as standby:
        cache.flush()
        replica = database.url.replace(f":{database.primary.port}/", f":{standby.port}/")
        measure(serve(HOPLINE_WARM_LINKS="0", HOPLINE_REPLICA_URLS=replica), "replica")
