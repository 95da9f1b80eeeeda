"""Runs an edge in the test's own process, with a real port and database and the test's clock."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

from hopline.clicks.models.batches import Batch
from hopline.edge.http.server import EdgeServer
from hopline.ratelimit.limiter import Limiter
from hopline.wiring.edge import build_edge
from hopline.wiring.resources import open_database, open_geoip, open_sources
from tests.support.visitors import visit
from tests.support.waiting import soon

TARGET = "https://example.com/secret-target"


class LocalEdge:
    """An edge that a test can visit, with helpers to create and edit its links through the API."""

    def __init__(self, settings, database, sources, api, port, clock, limiter):
        self.batches = []
        self._api = api
        self.port = port
        places = open_geoip(settings, warns=False)
        self.parts = build_edge(settings, database, sources, self.batches, places, clock, limiter)

    async def create(self, code="a", url=TARGET, **fields):
        response = await self._api.post("/links", json={"url": url, "code": code, **fields})
        assert response.status_code == 201, response.text
        return response.json()

    async def edit(self, path, **fields):
        """Edit a link, and wait until the edge has seen the change."""
        (await self._api.patch(path, json=fields)).raise_for_status()
        await self.caught_up()

    async def caught_up(self):
        """Wait until the edge has seen every change that was committed before this call."""
        reads = self.parts.links.counts()["feed_reads"]
        await soon(lambda: self.parts.links.counts()["feed_reads"] > reads + 1)

    async def visit(self, path="/a", method="GET", body=b"", **headers):
        return await asyncio.to_thread(visit, self.port, path, method, body, **headers)

    async def recorded(self):
        """Flush the click buffer, and return the number of clicks in `batches`."""
        self.parts.clicks.seal()
        await self.parts.clicks.send()
        return sum(len(Batch.decode(payload).times) for payload in self.batches)

    async def hand_over(self, admin):
        """Have the worker store the clicks that the edge has recorded so far."""
        await self.recorded()
        while self.batches:
            admin.worker.backends.clicks.spool.append(self.batches.pop(0))
        admin.worker.click_jobs.finish()


@asynccontextmanager
async def open_edge(settings, api, clock, limiter=None):
    limiter = limiter or Limiter(clock)
    listener = socket.create_server(("127.0.0.1", 0))
    with (
        listener,
        open_database(settings) as database,
        open_sources(settings, database, clock) as sources,
    ):
        edge = LocalEdge(
            settings, database, sources, api, listener.getsockname()[1], clock, limiter
        )
        server = EdgeServer(edge.parts.server_state, listener)
        await edge.parts.links.start()
        following = asyncio.create_task(edge.parts.links.run())
        await server.start()
        try:
            yield edge
        finally:
            await server.drain()
            following.cancel()
            with suppress(asyncio.CancelledError):
                await following
