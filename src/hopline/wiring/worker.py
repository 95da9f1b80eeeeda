"""Builds and starts the worker, in a process of its own or inside the admin process."""

import hashlib
import logging
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from hopline.cache.bloom.jobs import FilterSaver
from hopline.cache.bloom.store import FilterStore
from hopline.cache.jobs import RedisCacheSync
from hopline.cache.service import Sources
from hopline.cache.store import RedirectSource
from hopline.cdn.jobs import Purger
from hopline.changefeed.follower import ChangeNotifier
from hopline.changefeed.jobs import FeedPruner
from hopline.changefeed.relay import FeedAnswerer
from hopline.changefeed.store import ChangeFeed
from hopline.clicks.erasure import Erasing
from hopline.clicks.jobs import ClickJobs, ClickUpkeep
from hopline.clicks.mirror.follower import Mirror
from hopline.core.clock import Clock
from hopline.core.clock_guard import ClockGuard
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.logs import OutageLogger
from hopline.core.scheduler import Job, Leadership, repeating, run_once
from hopline.hot.jobs import Prewarmer, Ranking
from hopline.links.jobs import Archiving, SearchIndexing, TrashEmptying
from hopline.links.service.click_limits import links_to_recount
from hopline.links.store.click_limits import ClickLimitStore
from hopline.links.store.text_index.writer import IndexWriter
from hopline.metrics import models as metrics_models
from hopline.metrics.models import Readings, Source
from hopline.safety.jobs import Rechecker, ThreatFeedUpdater
from hopline.safety.retention import Retention
from hopline.settings import Settings
from hopline.storage import sqlite
from hopline.storage.data_folder import DataFolder
from hopline.storage.installation import SqlClockNotes, SqlLeases
from hopline.storage.jobs import SecretPruner
from hopline.wiring.backends import (
    Backends,
    build_feed_updater,
    build_prewarmer,
    build_purgers,
    build_rechecker,
    hot_rules,
    open_backends,
)
from hopline.wiring.child import ChildConfig
from hopline.wiring.clicks import build_mirror, require_click_file
from hopline.wiring.metrics import reporting
from hopline.wiring.resources import open_sources, startup_errors
from hopline.wiring.webhooks import WebhookJobs, build_webhook_jobs

log = logging.getLogger(__name__)

WATCH_INTERVAL = 1.0  # seconds


@dataclass(frozen=True)
class Worker:
    """The background jobs of all subjects, and the rules for which worker runs which.

    The jobs themselves live in their subjects. This schedule stays in `wiring` because it needs the
    settings, which no subject may import, and `wiring.admin` may not import `ops`.
    """

    settings: Settings
    backends: Backends
    clock: Clock
    leadership: Leadership | None  # None if there can be no other worker.
    clock_guard: ClockGuard
    click_jobs: ClickJobs
    click_upkeep: ClickUpkeep
    mirror: Mirror
    erasing: Erasing
    ranking: Ranking
    prewarmer: Prewarmer | None
    archiving: Archiving
    trash_emptying: TrashEmptying
    search_indexing: SearchIndexing
    feed_pruner: FeedPruner
    filter_saver: FilterSaver
    secret_pruner: SecretPruner
    retention: Retention
    feeds: ThreatFeedUpdater
    rechecker: Rechecker | None
    purgers: list[Purger]
    webhooks: WebhookJobs

    @property
    def collectors(self) -> list[Source]:
        """The functions that read the worker's metrics."""
        return [
            self.backends.stored.read,
            self._read_order_lag,
            lambda: _read_purges(self.purgers, not self.leadership or self.leadership.is_held),
            lambda: self.webhooks.read(not self.leadership or self.leadership.is_held),
        ]

    def _read_order_lag(self) -> Readings:
        is_leading = not self.leadership or self.leadership.is_held
        return {metrics_models.ORDER_LAG: self.click_jobs.seconds_behind if is_leading else 0}

    def run_inline(self) -> None:
        """Open the click stores for a command that runs while no server has its data folder."""
        settings = self.settings
        is_elsewhere = settings.database_url and not DataFolder(settings.data).clicks.exists()
        if is_elsewhere and not self.backends.clicks.storage.is_shared:
            require_click_file(settings, None)
            raise SetupError("this data folder has no clicks; name their server in HOPLINE_URL")
        self._open_click_stores()
        if not settings.broker_url:
            # Nobody else stores what a killed server left in the spool.
            run_once(self.click_jobs.finish)

    def sweep_inline(self) -> None:
        """Finish the erasures of a command that runs while no server has its data folder.

        ClickHouse, and another folder's DuckDB file, are left to the worker that runs there.
        """
        if self.backends.database.is_local:
            run_once(self.search_indexing.finish_erasures)
        if self.settings.clickhouse_url:
            return
        if self.settings.database_url and not DataFolder(self.settings.data).clicks.exists():
            return
        self.run_inline()  # empties the spool, whose batches may have the links' clicks
        self.mirror.record_erasures()
        run_once(self.erasing.erase_clicks)

    def require_clicks(self) -> None:
        """Raise `SetupError` if using the click store would put an empty one in its place."""
        require_click_file(self.settings, self.backends.database)

    def _open_click_stores(self) -> None:
        self.require_clicks()
        clicks, folder = self.backends.clicks, DataFolder(self.settings.data)
        with startup_errors(folder.spool):
            clicks.spool.open()
        with startup_errors(clicks.storage.name):
            try:
                clicks.storage.open()
            except UnavailableError as error:
                if not clicks.storage.is_shared:
                    raise
                # Links must redirect while ClickHouse is down. Clicks wait until it is back.
                OutageLogger(log, "opening ClickHouse").failed(error)
        if not clicks.storage.is_shared:
            folder.note_clicks()

    def _check_files(self) -> None:
        self.backends.database.check_file()
        self.backends.clicks.storage.check_file()

    def _watch_files(self) -> float:
        """Log a lost file at once, even while nothing else uses it."""
        with suppress(UnavailableError):
            self._check_files()
        return WATCH_INTERVAL

    def _refuse_a_second_file(self) -> None:
        """Refuse to start with DuckDB while another data folder's worker is the leader."""
        if self.leadership:
            with startup_errors("the links database"):
                self.leadership.seek_leadership()
            if not (self.leadership.is_held or self.backends.clicks.storage.is_shared):
                raise SetupError(
                    "another data folder's server stores this database's clicks, and a second "
                    "DuckDB file would split them; set CLICKHOUSE_URL on both, or stop that one"
                )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Run the jobs in threads during the block.

        Raise `SetupError` if they cannot start, and `UnavailableError` at the end if a store's file
        was lost meanwhile.
        """
        self._refuse_a_second_file()
        self._open_click_stores()
        if not self.leadership or self.leadership.is_held:
            # This must precede pruning: the change feed may be the only record of the last run.
            run_once(self.clock_guard.check_clock)
        with (
            open_sources(self.settings, self.backends.database, self.clock) as sources,
            self._running_jobs(_cache_jobs(sources, self.settings.warm_links)),
            self.webhooks.sender.running(),
        ):
            yield
        try:
            self._check_files()
        except UnavailableError as error:
            advice = "see docs/reference/data-folder.md"
            raise UnavailableError.because(f"{error.diagnosis}; {advice}") from None

    @contextmanager
    def _running_jobs(self, cache_jobs: list[Job]) -> Iterator[None]:
        age_jobs = [self.retention.forget_old_records, self.secret_pruner.forget_secrets]
        age_jobs += [self.archiving.archive_links, self.click_upkeep.summarise_clicks]
        age_jobs += [self.trash_emptying.empty_trash, self.webhooks.upkeep.tidy_webhooks]
        local_jobs = list(map(self.clock_guard.only_on_trusted_time, age_jobs))
        # The change feed needs no clock guard: pruning it too early only makes an edge reload.
        local_jobs += [self.clock_guard.check_clock, self.feed_pruner.prune_feed]
        local_jobs += [self.ranking.rank_hot_links, self.search_indexing.index_links]
        local_jobs += [self.filter_saver.save_filter]
        local_jobs += [self.webhooks.events.queue_events, self.webhooks.clicks.queue_clicks]
        if add_up_totals := self.backends.clicks.storage.add_up_totals:
            local_jobs += [add_up_totals]
        remote_jobs = [self.feeds.refresh_feeds, *cache_jobs]
        remote_jobs += [self.search_indexing.purge_search_index]
        remote_jobs += [purger.purge_cdn for purger in self.purgers]
        remote_jobs += [self.prewarmer.prewarm_hot_links] if self.prewarmer else []
        store: Job = self.click_jobs.store_clicks
        totals: Job = self.click_jobs.copy_totals
        finish: Job = self.click_jobs.finish
        mirror: Job = self.mirror.mirror_links
        erase: Job = self.erasing.erase_clicks
        if leadership := self.leadership:
            if self.backends.clicks.storage.is_shared:
                totals, mirror, erase = map(leadership.only_leading, (totals, mirror, erase))
            elif self.settings.broker_url:
                # If another worker took the lease during an outage, its file now gets the clicks.
                store, totals, finish = map(leadership.only_leading, (store, totals, finish))
            local_jobs = [*map(leadership.only_leading, local_jobs), leadership.seek_leadership]
            remote_jobs = list(map(leadership.only_leading, remote_jobs))
        # Every worker runs these, because there is no leader while the links database is down.
        local_jobs += [self.click_upkeep.arrange_clicks, self._watch_files]
        remote_jobs += [self.rechecker.recheck_links] if self.rechecker else []
        # At a stop, the last clicks are stored before the wait for `copy_totals` or a sweep, which
        # may be slow. A job that calls an outside service is waited for only briefly.
        with repeating(totals, erase):
            with repeating(store, mirror, *local_jobs), repeating(*remote_jobs, patience=1):
                yield
            run_once(finish)
        if leadership:
            run_once(leadership.resign)


@asynccontextmanager
async def running(config: ChildConfig) -> AsyncIterator[None]:
    """Run a worker process during the block."""
    settings = config.settings
    with open_backends(settings, time.time) as backends:
        worker = build_worker(settings, backends, time.time)
        with worker.working():
            async with reporting(config, "worker", worker.collectors):
                yield


def build_worker(settings: Settings, backends: Backends, clock: Clock) -> Worker:
    """Build the worker and its jobs, without starting any."""
    links, safety, clicks = backends.links, backends.safety, backends.clicks
    rechecker = build_rechecker(settings, backends.database, safety, links, backends.lookup, clock)
    clock_guard = ClockGuard(SqlClockNotes(backends.database), clock)
    feed = ChangeFeed(backends.database)
    filter_saver = FilterSaver(
        FilterStore(backends.database), RedirectSource(backends.database), feed, clock
    )
    return Worker(
        settings=settings,
        backends=backends,
        clock=clock,
        leadership=_leadership(settings, SqlLeases(backends.database), clock),
        clock_guard=clock_guard,
        click_jobs=ClickJobs(
            clicks.ingestion,
            clicks.storage.store,
            links,
            rechecker,
            clock,
            partial(links_to_recount, ClickLimitStore(backends.database)),
            settings.click_retention,
            clock_guard,
        ),
        click_upkeep=ClickUpkeep(clicks.storage.store, settings.click_retention, clock),
        mirror=build_mirror(clicks.storage, backends.database, clock),
        erasing=Erasing(
            clicks.storage.eraser, clicks.spool, partial(_scrub_links, settings), clock
        ),
        ranking=Ranking(backends.hot, links, hot_rules(settings), clock),
        prewarmer=build_prewarmer(settings, backends.cdn, backends.database),
        archiving=Archiving(links, settings.archive_after, clock),
        trash_emptying=TrashEmptying(links, settings.trash_retention, clock),
        search_indexing=SearchIndexing(
            IndexWriter(backends.database),
            partial(_scrub_links, settings),
            backends.database.is_local,
            clock,
        ),
        feed_pruner=FeedPruner(feed, clock, filter_saver.needed_position),
        filter_saver=filter_saver,
        secret_pruner=SecretPruner(backends.secrets, clock),
        retention=Retention(backends.accounts, safety, settings.audit_retention, clock),
        feeds=build_feed_updater(settings, safety, clock),
        rechecker=rechecker,
        purgers=build_purgers(backends.cdn, backends.database, clock),
        webhooks=build_webhook_jobs(settings, backends, clock),
    )


def _scrub_links(settings: Settings) -> None:
    """Clear deleted rows from `links.db`. A database server reuses their space by itself."""
    if not settings.database_url:
        sqlite.scrub(DataFolder(settings.data).links)


def _leadership(settings: Settings, leases: SqlLeases, clock: Clock) -> Leadership | None:
    """Build this worker's claim to the lead, or return None if it is the only possible worker."""
    if settings.clickhouse_url:
        return Leadership(leases, uuid.uuid4().hex, clock)
    if not settings.database_url:
        return None
    # The folder holds the DuckDB file, so its next process need not wait for the lease to end.
    token = DataFolder(settings.data).read_token()
    return Leadership(leases, hashlib.sha256(f"leader {token}".encode()).hexdigest(), clock)


def _cache_jobs(sources: Sources, warm_links: int) -> list[Job]:
    """Build the leader's jobs that keep Redis's cache current and tell edges of changes."""
    jobs: list[Job] = []
    if sources.shared:
        sync = RedisCacheSync(
            sources.shared, sources.primary, sources.feed, sources.hot, warm_links
        )
        jobs.append(sync.keep_shared_cache)
    if sources.broadcast:
        jobs.append(ChangeNotifier(sources.feed, sources.broadcast).announce_changes)
    if sources.relay:
        jobs.append(FeedAnswerer(sources.feed, sources.relay).answer_edges)
    return jobs


def _read_purges(purgers: Sequence[Purger], is_leading: bool) -> Readings:
    """Read the CDN's metrics. Only the leader has a backlog: a former one has handed it over."""
    if not purgers:
        return {}
    backlog = sum(purger.backlog for purger in purgers) if is_leading else 0
    return {
        metrics_models.PURGES: sum(purger.done for purger in purgers),
        metrics_models.PURGE_FAILURES: sum(purger.failed for purger in purgers),
        metrics_models.PURGE_BACKLOG: backlog,
    }
