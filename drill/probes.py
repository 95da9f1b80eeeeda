"""Checks that a replica or Redis is in use again after a fault.

Hopline keeps its promises without either, so the checker would not notice a process that had given
one up for good. A probe fails the run unless it succeeds within a minute.
"""

import itertools
import time

import httpx

from tests.support.metrics import samples_in
from tests.support.visitors import Visitor
from tests.support.waiting import eventually

SCAN_BURST = 40
# A site that probes the rate limits gives its nodes these settings.
SCAN_SETTINGS = {"scan_burst": SCAN_BURST, "scan_rate": 2}
SPREADING = 0.6  # seconds in which a new link or a count usually reaches the other processes

_NUMBERS = itertools.count()
_SHARED_READS = "feed_reads_total worker"


def edges_load_from(tier, edges, workload):
    """Wait until each edge has loaded a link from the tier, which is `redis` or `replica`."""
    hits = f"hits_total {tier}"
    before = {edge: _metric(edge, hits) for edge in edges}
    with workload.clients("probes") as (admins, visitors):

        def have_all_loaded():
            if code := admins[0].create(f"t{next(_NUMBERS)}").code:
                time.sleep(SPREADING)
                for visitor in visitors:
                    visitor.visit(code, "HEAD")
            return all(_metric(edge, hits) > before[edge] for edge in edges)

        eventually(have_all_loaded)


def edges_share_rate_limits(edges, workload):
    """Wait until a scanner that has used up its limit at one edge is refused at the other."""
    first, second = edges

    def is_refused_early():
        address = f"203.0.113.{next(_NUMBERS) % 256}"  # The range is reserved for documentation.
        _scan(first, address, 2 * SCAN_BURST)
        time.sleep(SPREADING)
        # An edge learns of the others' counts only once it has seen the address itself.
        _scan(second, address, 1)
        time.sleep(SPREADING)
        return _scan(second, address, SCAN_BURST // 2)

    eventually(is_refused_early)


def worker_answers_edges(edges, workload):
    """Wait until the worker has read the change feed for each edge, which unknown codes cause."""
    before = {edge: _metric(edge, _SHARED_READS) for edge in edges}
    eventually(lambda: all(_metric(edge, _SHARED_READS) > before[edge] for edge in edges))


def edges_listen_for_changes(cluster, edges, workload):
    """Wait until each edge is subscribed at a node that answers, and a wake-up has been sent."""
    before = _announcements(cluster)
    eventually(lambda: sum(cluster.listeners().values()) >= len(edges))
    eventually(lambda: _announcements(cluster) > before)


def _metric(edge, sample):
    page = httpx.get(f"http://127.0.0.1:{edge.metrics_port}/metrics", trust_env=False, verify=False)
    return samples_in(page.text).get(sample, 0)


def _scan(edge, address, codes):
    """Ask for up to that many unknown codes, and return whether the edge refused one."""
    with Visitor(edge.port) as visitor:
        return any(
            visitor.visit(f"/scan-{number}", x_forwarded_for=address).status == 429
            for number in range(codes)
        )


def _announcements(cluster):
    return sum(node.calls("publish") for node in cluster.listeners())
