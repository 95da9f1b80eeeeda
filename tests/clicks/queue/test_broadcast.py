"""The wake-up broadcast, on the servers that also carry clicks."""

import asyncio
from contextlib import ExitStack, closing, suppress

import pytest

from hopline.changefeed import follower
from hopline.changefeed.follower import ChangeNotifier
from hopline.changefeed.kafka import KafkaBroadcast
from hopline.changefeed.redis import RedisBroadcast
from hopline.changefeed.store import ChangeFeed
from hopline.core.errors import UnavailableError
from tests.support import kafka, redis
from tests.support.caches import NEW, OLD, Edge, Tap
from tests.support.links import create
from tests.support.waiting import PATIENCE, eventually, soon

pytestmark = [pytest.mark.xdist_group("brokers"), pytest.mark.anyio]


@pytest.fixture
def kind():
    return "redis"


@pytest.fixture
def database(sqlite):
    return sqlite


@pytest.fixture
def tune_in(server, kind):
    def connect():
        if kind == "kafka":
            return KafkaBroadcast(kafka.parsed(server.url))
        return RedisBroadcast(redis.parsed(server.url), "ours")

    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(connect()))


def is_heard(worker, edge):
    with suppress(UnavailableError):
        worker.announce()
        return edge.listen(0.2)


@pytest.mark.parametrize("kind", ["redis", "valkey", "sentinel", "cluster", "kafka"])
def test_every_edge_hears_an_announcement_once(tune_in):
    worker, first, second = tune_in(), tune_in(), tune_in()
    for edge in (first, second):
        eventually(lambda edge=edge: is_heard(worker, edge))
    assert eventually(lambda: first.listen(0.1))
    assert eventually(lambda: not first.listen(0.1))


def test_listening_goes_on_after_a_restart(server, tune_in):
    worker, edge = tune_in(), tune_in()
    eventually(lambda: is_heard(worker, edge))
    with server.killed(), pytest.raises(UnavailableError):
        eventually(lambda: edge.listen(0.1) and False)
    assert eventually(lambda: is_heard(worker, edge))


@pytest.mark.parametrize("kind", ["redis", "cluster"])
def test_a_subscription_at_a_frozen_server_is_given_up(server, kind, tune_in, monkeypatch):
    worker, edge = tune_in(), tune_in()
    eventually(lambda: is_heard(worker, edge))
    with monkeypatch.context() as patch, ExitStack() as frozen:
        for name in ("PING_AFTER", "BROADCAST_TIMEOUT"):
            patch.setattr(f"hopline.changefeed.redis.{name}", 0.05)
        for node in server.nodes if kind == "cluster" else [server]:
            frozen.enter_context(node.frozen())
        with pytest.raises(UnavailableError, match="ping"):
            eventually(lambda: edge.listen(0.05) and False)
    assert eventually(lambda: is_heard(worker, edge))


def test_a_quiet_subscription_is_kept_and_its_pings_wake_nobody(server, tune_in, monkeypatch):
    monkeypatch.setattr("hopline.changefeed.redis.PING_AFTER", 0)
    monkeypatch.setattr("hopline.changefeed.redis.BROADCAST_TIMEOUT", PATIENCE)
    edge, pings, subscriptions = tune_in(), server.calls("ping"), server.calls("subscribe")
    woken = []
    eventually(lambda: woken.append(edge.listen(0.01)) or server.calls("ping") >= pings + 3)
    assert not any(woken)
    assert server.calls("subscribe") == subscriptions + 1


async def test_an_edge_that_can_be_woken_polls_slowly_and_one_that_cannot_quickly(
    server, tune_in, database, links, clock, monkeypatch
):
    monkeypatch.setattr(follower, "SLOW_POLL_INTERVAL", 3600)
    await create(links, OLD, code="a")
    announcer = ChangeNotifier(ChangeFeed(database), tune_in())
    listens = Tap(broadcast := tune_in(), "listen")
    edge = Edge(database, clock, broadcast=broadcast)
    await edge.start()
    await soon(lambda: len(listens.calls) > 1)
    assert await edge.look_up("a") == OLD
    await links.edit("a", {"url": NEW})
    await asyncio.sleep(3 * follower.POLL_INTERVAL)
    assert await edge.look_up("a") == OLD
    announcer.announce_changes()
    await soon(lambda: edge.cache.counts()["cached_links"] == 0)
    assert await edge.look_up("a") == NEW
    with server.killed():
        await edge.feed_read()
    await edge.stop()
