"""An edge process."""

import asyncio
import gc
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from hopline.caching.service import LinkCache
from hopline.caching.sql import SqlChangeFeed, SqlRedirectSource
from hopline.clicks.buffer import ClickBuffer
from hopline.clicks.spool import SqliteSpool
from hopline.edge.answers import Answers
from hopline.edge.connection import Commons
from hopline.edge.pages import Pages
from hopline.edge.proxies import TrustedProxies
from hopline.edge.server import EdgeServer, affordable_connections
from hopline.links.site import Site
from hopline.settings import Settings
from hopline.storage.folder import DataFolder
from hopline.wiring.stores import code_rules, open_database

log = logging.getLogger(__name__)

# Above what the requests of one moment hold, so that they do not set off the collector.
YOUNG_OBJECTS = 20_000


@asynccontextmanager
async def running(settings: Settings, listener: socket.socket) -> AsyncIterator[None]:
    folder = DataFolder(settings.data)
    with (
        open_database(folder) as database,
        closing(SqliteSpool(folder.spool, settings.spool_size)) as spool,
    ):
        links = LinkCache(
            SqlRedirectSource(database), SqlChangeFeed(database), settings.cache_size, time.time
        )
        clicks = ClickBuffer(spool)
        server = EdgeServer(_commons(settings, links, clicks), listener)
        await links.start()
        # The collector never again walks what exists now, which includes the cache's tables.
        gc.collect()
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(clicks.run())
            endless = [tasks.create_task(links.run()), tasks.create_task(server.keep_time())]
            await server.start()
            yield
            await server.drain()
            clicks.close()
            for task in endless:
                task.cancel()
        counts = {"clicks_spooled": clicks.spooled, "clicks_dropped": clicks.dropped}
        log.info("stopped", extra=counts | links.counts())


def _commons(settings: Settings, links: LinkCache, clicks: ClickBuffer) -> Commons:
    proxies = TrustedProxies(settings.trusted_proxies)
    site = Site(settings.public_url)
    answers = Answers(links, clicks, Pages(), proxies, site, code_rules(settings), time.time)
    return Commons(
        answer=answers.answer,
        proxies=proxies,
        max_connections=affordable_connections(settings.max_connections),
        request_timeout=settings.request_timeout,
        idle_timeout=settings.idle_timeout,
    )
