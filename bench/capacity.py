"""Plans a cluster from measured costs and a shape of traffic: `python -m bench.capacity`."""

import argparse
import math
from dataclasses import dataclass

from bench.stock import CODE_LENGTH
from bench.traffic import TARGET_BYTES, Traffic, memory_hits
from hopline.cache.memory import REFRESH_AFTER
from hopline.clicks.clickhouse.database import QUERY_TIMEOUT
from hopline.core.clock import HOUR, MINUTE
from hopline.edge._compiled import ENTRY_OVERHEAD

# The cost of each unit of work in N, as docs/background/performance.md has measured it.
COSTS = {
    "edge from memory": 0.94,
    "edge from Redis": 3.95,
    "Redis read": 0.41,
    "database read": 0.75,
    "broker click": 0.044,
    "worker click": 0.12,
    "ClickHouse click": 0.53,
    "ClickHouse click, in its hour's rollup": 0.1,
    "log click": 2.4,
}
# These sizes are measured too.
BYTES = {"link in Redis": 258, "link in the database": 887, "click in a broker": 52}
REDIS_LIFETIME = 21.5 * HOUR
HOT_RATE = 1000 / MINUTE
FEED_READS = 1 / 0.35

# The rest are assumptions.
BUSY = 0.5  # the planned utilisation of each core
REDIS_BYTES = 8 << 30
DATABASE_BYTES = 64 << 30  # a database server's memory, which should hold its links
BROKER_BYTES = 100e6  # bytes that one broker writes in a second
COPIES = 3  # Kafka's replication factor


@dataclass(frozen=True)
class Plan:
    """The cluster that one rate of redirects needs, with or without a CDN."""

    options: argparse.Namespace
    rate: float
    has_cdn: bool

    def lines(self):
        """Yield the label and value of each line in this plan's column of the table."""
        whole = Traffic(self.options.links, self.options.skew)
        in_cdn = self._hot_links(whole) if self.has_cdn else 0
        by_cdn = whole.share_of_top(in_cdn)
        rest, rate = Traffic(whole.links, whole.skew, in_cdn + 1), self.rate * (1 - by_cdn)
        room = self.options.cache_size // (ENTRY_OVERHEAD + CODE_LENGTH + TARGET_BYTES)
        by_memory = memory_hits(rest, self.options.cache_size, 5 * room, warming=15 * room)
        misses = rate * (1 - by_memory)
        reloads = min(misses, rest.reloads(rate, REDIS_LIFETIME))
        edges = self._cores("edge from memory", rate - misses)
        edges = math.ceil(edges + self._cores("edge from Redis", misses))
        reads = misses + edges * room / REFRESH_AFTER
        yield "answered by the CDN", f"{by_cdn:z.0%}"
        yield "by an edge's memory", f"{(rate - misses) / self.rate:.0%}"
        yield "by Redis", f"{(misses - reloads) / self.rate:.0%}"
        yield "by the database", f"{reloads / self.rate:.3%}"
        yield "edge processes, a core each", edges
        yield from self._stores(reads, reloads + edges * FEED_READS)
        yield from self._clicks(rate)

    def _stores(self, reads, database_reads):
        links, cores = self.options.links, self.options.cores
        redis = max(self._cores("Redis read", reads), links * BYTES["link in Redis"] / REDIS_BYTES)
        yield "Redis shards", math.ceil(redis)
        yield "database reads a second", round(database_reads)
        yield (
            "replicas, to do without Redis",
            math.ceil(self._cores("database read", reads) / cores),
        )
        yield "database shards", math.ceil(links * BYTES["link in the database"] / DATABASE_BYTES)

    def _clicks(self, at_edges):
        cores = self.options.cores
        by_bytes = at_edges * COPIES * BYTES["click in a broker"] / BROKER_BYTES / BUSY
        by_cores = self._cores("broker click", at_edges * COPIES) / cores
        yield "Kafka brokers", max(COPIES, math.ceil(max(by_bytes, by_cores)))
        yield "workers, a core each", math.ceil(self._cores("worker click", at_edges))
        yield "admins for the CDN's logs", math.ceil(self._cores("log click", self.rate - at_edges))
        to_store = self._cores("ClickHouse click", self.rate)
        # A whole hour's clicks must be counted within a query's time limit.
        counting_rate = self.rate * HOUR / QUERY_TIMEOUT
        to_count = self._cores("ClickHouse click, in its hour's rollup", counting_rate)
        yield "ClickHouse shards", math.ceil(max(to_store, to_count) / cores)

    def _hot_links(self, traffic):
        """Return how many links are busy enough to be hot, up to the limit.

        At least one link is left to the edges.
        """
        limit = min(self.options.hot_limit, traffic.links - 1)
        for rank in range(1, limit + 1):
            if self.rate * (traffic.share_of_top(rank) - traffic.share_of_top(rank - 1)) < HOT_RATE:
                return rank - 1
        return limit

    def _cores(self, work, rate):
        return rate * COSTS[work] * self.options.n * 1e-6 / BUSY


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m bench.capacity", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("rates", nargs="*", type=float, default=[1e4, 1e6, 1e7], help="a second")
    parser.add_argument("--links", type=int, default=10_000_000, help="that get visits")
    parser.add_argument("--skew", type=float, default=1, help="Zipf's exponent")
    parser.add_argument("--n", type=float, default=12, help="nginx's µs for a redirect")
    parser.add_argument("--cores", type=int, default=16, help="of a server")
    parser.add_argument("--cache-size", type=lambda text: int(text) << 20, default="64", help="MB")
    parser.add_argument("--hot-limit", type=int, default=10_000, help="the links in the CDN")
    return parser.parse_args()


def main():
    options = parse_arguments()
    plans = [Plan(options, rate, has_cdn) for rate in options.rates for has_cdn in (False, True)]
    columns = [dict(plan.lines()) for plan in plans]
    headings = ["with a CDN" if plan.has_cdn else f"{plan.rate:,.0f} a second" for plan in plans]
    print("| |", " | ".join(headings), "|")
    print("|---" * (len(plans) + 1) + "|")
    for name in columns[0]:
        cells = (f"{c[name]:,}" if isinstance(c[name], int) else c[name] for c in columns)
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
