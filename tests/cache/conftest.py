from contextlib import AsyncExitStack, ExitStack

import pytest

from hopline.changefeed import follower
from tests.support import redis
from tests.support.caches import Edge
from tests.support.waiting import PATIENCE


@pytest.fixture(scope="package")
def started():
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def server(request, started):
    servers, stack = started
    if (kind := getattr(request, "param", "single")) not in servers:
        servers[kind] = stack.enter_context(getattr(redis, kind)())
    servers[kind].flush()
    return servers[kind]


@pytest.fixture
async def start_edge(database, clock, monkeypatch):
    """Its deadlines are generous, so that a busy machine does not pass for a failing server."""
    monkeypatch.setattr("hopline.core.concurrency.DEADLINE", PATIENCE)
    monkeypatch.setattr("hopline.cache.loaders.DEADLINE", PATIENCE)
    monkeypatch.setattr(follower, "POLL_INTERVAL", 2 * follower.MIN_READ_GAP)
    async with AsyncExitStack() as stack:

        async def start(**sources):
            edge = Edge(database, clock, **sources)
            await edge.start()
            stack.push_async_callback(edge.stop)
            return edge

        yield start
