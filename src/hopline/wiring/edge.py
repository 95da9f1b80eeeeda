"""Builds and runs an edge process, and reads its metrics."""

import asyncio
import gc
import importlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from types import ModuleType

from hopline.cache.memory import MemoryCache
from hopline.cache.service import BlocklistCache, DomainCache, LinkCache, Sources
from hopline.clicks.ports import BatchSink, GeoIp
from hopline.clicks.queue.buffer import ClickBuffer
from hopline.clicks.queue.click_file import ClickFile
from hopline.clicks.queue.spool import Spool
from hopline.conversions.click_ids import ClickIds
from hopline.core.clock import Clock
from hopline.core.ip import TrustedProxies
from hopline.domains.store import DomainStore
from hopline.edge.admission import ScanLimit, VisitLimits
from hopline.edge.cache_misses import CacheMissResolver
from hopline.edge.handlers.links import LinkHandler
from hopline.edge.handlers.not_found import NotFoundHandler
from hopline.edge.handlers.protected import PasswordGuard, ProtectedLinkHandler
from hopline.edge.handlers.reports import AbuseReportHandler
from hopline.edge.handlers.tasks import BoundedTasks
from hopline.edge.http.parser import HeaderNames
from hopline.edge.http.protocol import ServerState
from hopline.edge.http.server import EdgeServer
from hopline.edge.pages import Pages, Theme
from hopline.edge.redirect import CacheableHeads, Redirector
from hopline.edge.router import Router
from hopline.edge.visitor import VisitorReader
from hopline.links.service.click_limits import ClickLimitCounter
from hopline.links.store.click_limits import ClickLimitStore
from hopline.links.store.links import LinkStore
from hopline.metrics import models as metrics_models
from hopline.metrics.models import Readings, Source
from hopline.ratelimit.limiter import Limiter
from hopline.ratelimit.shedding import affordable_connections
from hopline.safety.service.reports import AbuseReportIntake
from hopline.safety.store import open_safety_store
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database
from hopline.storage.installation import Secrets
from hopline.storage.repository import Markers
from hopline.wiring.child import ChildConfig
from hopline.wiring.extras import compiled_path_error
from hopline.wiring.metrics import read_proxies, reporting
from hopline.wiring.resources import (
    code_rules,
    fixed_alphabet,
    forwarding,
    keep_geoip_fresh,
    open_database,
    open_geoip,
    open_limiter,
    open_sources,
    startup_errors,
)

log = logging.getLogger(__name__)

# These statuses are reported from the start, with a count of 0.
_STATUSES = dict.fromkeys(("200", "302", "403", "404", "410", "429", "500", "503"), 0)


@dataclass(frozen=True)
class Edge:
    """The parts of an edge that its process has to start, run, stop or measure."""

    server_state: ServerState
    links: LinkCache
    clicks: ClickBuffer
    scans: ScanLimit | None
    lookups: CacheMissResolver
    limits: VisitLimits
    collectors: list[Source]


@asynccontextmanager
async def running(config: ChildConfig) -> AsyncIterator[None]:
    """Serve the public port for the duration of the block."""
    settings, listener = config.settings, config.listener()
    folder = DataFolder(settings.data)
    with (
        open_database(settings, writes_much=False) as database,
        open_limiter(settings, database, time.time) as limiter,
        closing(Spool(folder.spool, settings.spool_size)) as spool,
        open_sources(settings, database, time.time) as sources,
        ExitStack() as files,
        ExitStack() as broker,
    ):
        spool.refuse_newer()
        spool.recover()
        spool.reserve.allocate()
        click_file = files.enter_context(closing(ClickFile(spool.click_files)))
        broker.enter_context(forwarding(settings))
        geoip = open_geoip(settings, warns=config.is_alone)
        edge = build_edge(
            settings, database, sources, spool, geoip, time.time, limiter, spool.reserve, click_file
        )
        server, links, clicks = EdgeServer(edge.server_state, listener), edge.links, edge.clicks
        await links.start()
        # After this, the garbage collector skips all that exists now, including the cache's dicts.
        gc.collect()
        gc.freeze()
        async with reporting(config, "edge", edge.collectors):
            async with _serving(edge, server, geoip, settings.stop_delay or 0):
                yield
            # Closing may wait long for the broker. Metrics are still reported meanwhile, so that
            # the process is not taken for one that hangs.
            await asyncio.to_thread(broker.close)
        counts = {"clicks_spooled": clicks.spooled, "clicks_dropped": clicks.dropped}
        log.info("stopped", extra=counts | links.counts())
        clicks.report_loss()


@asynccontextmanager
async def _serving(
    edge: Edge, server: EdgeServer, geoip: GeoIp | None, stop_delay: float
) -> AsyncIterator[None]:
    """Run the server and its background tasks for the duration of the block.

    Leaving the block answers the last requests, and writes their clicks to the spool.
    """
    background = [edge.links.run(), edge.lookups.run(), server.keep_time(), keep_geoip_fresh(geoip)]
    background += [edge.scans.run()] if edge.scans else []
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(edge.clicks.run())
        endless = list(map(tasks.create_task, background))
        await server.start()
        yield
        await server.withdraw(stop_delay)
        await server.drain()
        edge.clicks.close()
        for task in endless:
            task.cancel()


def build_edge(
    settings: Settings,
    database: Database,
    sources: Sources,
    spool: BatchSink,
    geoip: GeoIp | None,
    clock: Clock,
    limiter: Limiter,
    reserve: BatchSink | None = None,
    click_file: ClickFile | None = None,
) -> Edge:
    """Build an edge's objects, and read the domains and the blocklist. Starts no task or server."""
    store, safety = LinkStore(database), open_safety_store(database)
    with startup_errors("the links database"):
        codes = code_rules(settings, fixed_alphabet(settings, database))
        domains = DomainCache(DomainStore(database), settings.public_url)
        blocklists = BlocklistCache(safety)
        click_ids = ClickIds.load(Secrets(database))
    compiled = _compiled_path(settings)
    new_memory = partial(compiled.CompiledMemory if compiled else MemoryCache, settings.cache_size)
    links = LinkCache(sources, [domains.reload, blocklists.reload], new_memory, clock)
    if geoip:
        geoip.refresh()
    proxies, pages = TrustedProxies(settings.trusted_proxies), Pages(Theme(settings.templates))
    clicks, visitors = ClickBuffer(spool, reserve, click_file), VisitorReader(proxies, geoip)
    # Without a configured CDN nothing could purge a hot link, so none is made cacheable.
    cdn_until = links.hot_links.cdn_until if settings.cdn else {}
    heads = CacheableHeads(settings.cdn, lambda: links.feed_lag)
    redirector = Redirector(clicks, visitors, domains, heads, cdn_until, click_ids)
    click_limits = ClickLimitCounter(ClickLimitStore(database), clock)
    guard = PasswordGuard(limiter)
    cdn_hides_head = settings.cdn in ("cloudflare", "fastly")
    protected = ProtectedLinkHandler(
        links, click_limits, guard, redirector, visitors, pages, clock, cdn_hides_head
    )
    not_found = NotFoundHandler(domains, pages)
    link_handler = LinkHandler(
        links, domains, blocklists, redirector, protected, not_found, visitors, pages, clock
    )
    intake = AbuseReportIntake(safety, store, codes, limiter, Markers(database), clock)
    reports = AbuseReportHandler(intake, domains, visitors, pages)
    rate = settings.scan_rate
    scans = ScanLimit(rate, settings.scan_burst, limiter, clock) if rate else None
    lookups = CacheMissResolver(
        links, domains, scans, link_handler, not_found, visitors, pages, clock
    )
    router = Router(links, lookups, link_handler, not_found, reports, domains, pages, codes, clock)
    limits = VisitLimits(
        settings.visit_rate, settings.visit_burst, settings.edge_rate, visitors, pages, clock
    )
    server_state = ServerState(
        answer=limits.wrap(router.answer, domains.registry.base_path),
        proxies=proxies,
        max_connections=affordable_connections(settings.max_connections),
        request_timeout=settings.request_timeout,
        idle_timeout=settings.idle_timeout,
        header_names=HeaderNames(settings.country_header),
    )
    # The compiled path would bypass the limits on visits.
    if compiled and isinstance(links.memory, compiled.CompiledMemory) and not limits.are_set:
        compiled.install_fast_path(
            server_state,
            links.memory,
            clicks,
            blocklists,
            domains.domain_ids,
            cdn_until,
            domains.registry.base_path,
            clock,
        )
    collectors: list[Source] = [
        partial(read_port, server_state),
        partial(read_proxies, proxies),
        partial(read_cache, links),
        partial(read_clicks, clicks),
        partial(read_refusals, limits, lookups, [protected.tasks, reports.tasks], limiter),
    ]
    return Edge(server_state, links, clicks, scans, lookups, limits, collectors)


def _compiled_path(settings: Settings) -> ModuleType | None:
    """Return `hopline.edge.compiled`, or None if the compiled path is off or was not built."""
    if settings.compiled and not compiled_path_error():
        return importlib.import_module("hopline.edge.compiled")
    return None


def read_port(state: ServerState) -> Readings:
    """Return the metrics of the HTTP server."""
    meter = state.batcher.meter
    meter.collect()
    return {
        metrics_models.COMPILED_EDGES: int(state.new_fast_connection is not None),
        metrics_models.COMPILED_ANSWERS: meter.compiled,
        metrics_models.EDGE_ANSWERS: _STATUSES | meter.answers(),
        metrics_models.EDGE_LATENCY: meter.latency.read(),
        metrics_models.EDGE_CONNECTIONS: len(state.connections),
        metrics_models.HITS: {"memory": meter.redirects_from_memory()},
        metrics_models.REFUSALS: {"connections": meter.refused_connections},
    }


def read_cache(links: LinkCache) -> Readings:
    """Return the metrics of the link cache and its tiers."""
    counts = links.counts()
    tiers = [tier for tier in ("redis", "replica", "primary") if f"{tier}_hits" in counts]
    hits = {tier: counts[f"{tier}_hits"] for tier in tiers}
    return {
        metrics_models.HITS: hits | {"filter": counts["filtered"]},
        metrics_models.CACHED_LINKS: counts["cached_links"],
        metrics_models.HOT_LINKS: counts["hot_links"],
        metrics_models.FEED_LAG: links.feed_lag,
        metrics_models.FEED_READS: {
            "primary": counts["feed_reads"],
            "worker": counts["feed_answers"],
        },
        metrics_models.FILTER_LOADS: {
            source: counts[f"filters_from_{source}"] for source in ("saved", "links")
        },
    }


def read_clicks(clicks: ClickBuffer) -> Readings:
    """Return how many clicks were written to the spool, and how many were dropped."""
    return {
        metrics_models.CLICKS_SPOOLED: clicks.spooled,
        metrics_models.CLICKS_DROPPED: clicks.dropped,
    }


def read_refusals(
    limits: VisitLimits,
    lookups: CacheMissResolver,
    task_pools: Sequence[BoundedTasks],
    limiter: Limiter,
) -> Readings:
    """Return how many requests were shed, and how many each rate limit refused."""
    return {
        metrics_models.SHED: {"edge": lookups.shed + sum(pool.shed for pool in task_pools)},
        metrics_models.REFUSALS: {
            "address": limits.address_refusals,
            "process": limits.process_refusals,
            "scans": lookups.scan_refusals,
            "guesses": limiter.refusals["guesses"],
            "reports": limiter.refusals["reports"],
        },
    }
