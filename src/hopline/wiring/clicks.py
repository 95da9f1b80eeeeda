"""Builds the click store, the queue that feeds it, and the live counts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hopline.changefeed.store import ChangeFeed
from hopline.clicks.enrichment import Enricher
from hopline.clicks.jobs import Ingestion, Watcher
from hopline.clicks.live import LiveCounts
from hopline.clicks.mirror.follower import Mirror
from hopline.clicks.mirror.ports import MirrorStore
from hopline.clicks.mirror.store import MirrorSource
from hopline.clicks.ports import ClickEraser, ClickReader, ClickStore
from hopline.clicks.queue.backlog import ClickBacklog
from hopline.clicks.queue.spool import Spool
from hopline.clicks.service.selection import ClickSelector
from hopline.clicks.targets import TargetSource
from hopline.core.clock import Clock
from hopline.core.scheduler import Job
from hopline.links.ports import ClickCounts
from hopline.links.service.read import LinkReadService
from hopline.links.service.totals import CurrentTotals
from hopline.links.store.totals import has_counted_clicks
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database
from hopline.storage.installation import Secrets
from hopline.wiring.extras import open_redis, require_extra
from hopline.wiring.resources import (
    open_broker,
    open_geoip,
    startup_errors,
)

if TYPE_CHECKING:
    from hopline.clicks.clickhouse.cluster.cluster import Cluster
    from hopline.clicks.clickhouse.server import SingleServer
    from hopline.clicks.duckdb.writer import DuckDbSnapshots

# Seconds that Redis may take to answer about live counts.
TIMEOUT = 0.5


@dataclass(frozen=True)
class ClickStorage:
    """The click store that the settings chose, DuckDB or ClickHouse, with its reader."""

    name: str
    store: ClickStore
    reader: ClickReader
    mirror: MirrorStore
    eraser: ClickEraser
    open: Callable[[], None]
    is_shared: bool  # True for a server that any process can use, False for one process's file.
    snapshots: "DuckDbSnapshots | None" = None
    # Raises `UnavailableError` if the store is a file that was deleted, moved or replaced.
    check_file: Callable[[], None] = lambda: None
    # The leader's job that a shared store needs to keep its totals and its feed current.
    add_up_totals: Job | None = None
    # Reads totals from a store that is a file, without keeping other processes out of it.
    borrowed_counts: ClickCounts | None = None


@dataclass(frozen=True)
class ClickBackends:
    """Everything that a click passes through, from the spool to the click store."""

    storage: ClickStorage
    spool: Spool
    ingestion: Ingestion
    import_enricher: Enricher
    live: LiveCounts | None
    backlog: ClickBacklog


@contextmanager
def open_click_backends(
    settings: Settings, database: Database, clock: Clock, *watchers: Watcher
) -> Iterator[ClickBackends]:
    """Build the click backends, which stay closed until they are used.

    Each of `watchers` is called with the batches that the worker stores.
    """
    geoip, folder = open_geoip(settings, warns=True), DataFolder(settings.data)
    secrets, targets = Secrets(database), TargetSource(database)
    with (
        closing(Spool(folder.spool, settings.spool_size)) as spool,
        open_click_storage(settings, clock, folder.installation()) as storage,
        open_broker(settings) as broker,
        open_live_counts(settings, clock) as live,
    ):
        enricher = Enricher(geoip, secrets, clock, limits_new_headers=True)
        watchers += (live.add,) if live else ()
        ingestion = Ingestion(broker or spool, enricher, storage.store, watchers)
        backlog = ClickBacklog(spool, broker, storage.reader)
        yield ClickBackends(
            storage,
            spool,
            ingestion,
            Enricher(geoip, secrets, clock, limits_new_headers=False, targets=targets),
            live,
            backlog,
        )


def open_click_storage(
    settings: Settings, clock: Clock, installation: str = ""
) -> AbstractContextManager[ClickStorage]:
    """Build the click store without opening it. Only the chosen engine's library is loaded.

    Opening ClickHouse fails if it belongs to an installation other than `installation`.
    """
    if settings.clickhouse_url:
        return _clickhouse(settings, installation, clock)
    return _duckdb(settings, clock)


def choose_clickhouse(
    settings: Settings, installation: str = "", accepts_loss: bool = False
) -> "SingleServer | Cluster":
    """Build the connection to the server or the cluster that the settings name, still closed."""
    require_extra("clickhouse")
    from hopline.clicks.clickhouse.cluster.cluster import Cluster
    from hopline.clicks.clickhouse.server import SingleServer

    url, name = settings.clickhouse_url, settings.clickhouse_cluster
    assert url
    return (
        Cluster(url, name, installation, accepts_loss) if name else SingleServer(url, installation)
    )


@contextmanager
def _duckdb(settings: Settings, clock: Clock) -> Iterator[ClickStorage]:
    from hopline.clicks.duckdb.borrowed import BorrowedCounts
    from hopline.clicks.duckdb.database import DuckDbFile
    from hopline.clicks.duckdb.eraser import DuckDbEraser
    from hopline.clicks.duckdb.mirror import DuckDbMirror
    from hopline.clicks.duckdb.reader import DuckDbClickReader
    from hopline.clicks.duckdb.writer import DuckDbClickStore, DuckDbSnapshots

    path = DataFolder(settings.data).clicks
    with closing(DuckDbFile(path, settings.click_memory)) as file:
        store, reader = DuckDbClickStore(file, clock), DuckDbClickReader(file)
        snapshots = DuckDbSnapshots(file, store)
        yield ClickStorage(
            str(path),
            store,
            reader,
            DuckDbMirror(file, store),
            DuckDbEraser(file, store),
            file.open,
            is_shared=False,
            snapshots=snapshots,
            check_file=file.check,
            borrowed_counts=BorrowedCounts(path, settings.click_memory, clock),
        )


@contextmanager
def _clickhouse(settings: Settings, installation: str, clock: Clock) -> Iterator[ClickStorage]:
    require_extra("clickhouse")
    from hopline.clicks.clickhouse.cluster.store import ShardedClickStore
    from hopline.clicks.clickhouse.eraser import ClickHouseEraser
    from hopline.clicks.clickhouse.mirror import ClickHouseMirror
    from hopline.clicks.clickhouse.reader import ClickHouseClickReader
    from hopline.clicks.clickhouse.writer import ClickHouseClickStore

    with closing(choose_clickhouse(settings, installation)) as server:
        store_type = ShardedClickStore if settings.clickhouse_cluster else ClickHouseClickStore
        store, reader = store_type(server, clock), ClickHouseClickReader(server, clock)
        mirror, eraser = ClickHouseMirror(server, clock), ClickHouseEraser(server, clock)
        yield ClickStorage(
            f"ClickHouse at {settings.clickhouse_url}",
            store,
            reader,
            mirror,
            eraser,
            server.open,
            is_shared=True,
            add_up_totals=store.add_up_totals,
        )


def build_mirror(storage: ClickStorage, database: Database, clock: Clock) -> Mirror:
    """Build the object that keeps a click store's mirror in step with a links database."""
    return Mirror(storage.mirror, MirrorSource(database), ChangeFeed(database), clock)


def build_selector(
    storage: ClickStorage, database: Database, links: LinkReadService, clock: Clock
) -> ClickSelector:
    """Build the object that decides which clicks a caller's report covers."""
    return ClickSelector(links, MirrorSource(database), build_mirror(storage, database, clock))


def build_current_totals(
    settings: Settings, storage: ClickStorage, database: Database, is_command: bool = False
) -> CurrentTotals:
    """Build the object that reads links' totals from a click store. It creates no DuckDB file.

    For a command, it does not keep the file open either, since a server may want to start.
    """
    if storage.is_shared:
        return CurrentTotals(storage.store)
    folder = DataFolder(settings.data)

    def is_missing() -> bool:
        return folder.has_had_clicks() or has_counted_clicks(database)

    counts = storage.borrowed_counts if is_command else storage.store
    return CurrentTotals(counts, folder.clicks.exists, is_missing)


def require_click_file(settings: Settings, database: Database | None) -> None:
    """Raise `SetupError` if opening DuckDB would put an empty file in the place of a lost one.

    If `database` is given, its links' totals also count as a sign that there was a file.
    """
    folder = DataFolder(settings.data)
    if settings.clickhouse_url or folder.clicks.exists():
        return
    with startup_errors("the links database"):
        has_totals = database is not None and has_counted_clicks(database)
    folder.require_clicks(is_known_to_have_had=has_totals)


@contextmanager
def open_live_counts(settings: Settings, clock: Clock) -> Iterator[LiveCounts | None]:
    """Build the live click counters without connecting. Yield None if there is no Redis."""
    if settings.redis_url is None:
        yield None
        return
    with open_redis(settings.redis_url, TIMEOUT) as server:
        from hopline.clicks.redis import RedisCounters

        yield LiveCounts(RedisCounters(server), clock)
