"""Builds the object that takes a backup's snapshots."""

from collections.abc import Iterator
from contextlib import contextmanager

from hopline.backups.snapshots import ClickStores, FolderSnapshots
from hopline.core.clock import Clock
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database
from hopline.wiring.clicks import ClickBackends, open_click_backends

# DuckDB's memory limit, in bytes, for a snapshot that is open beside the server's own file.
SNAPSHOT_MEMORY = 256 << 20


def build_snapshots(settings: Settings, clicks: ClickBackends, clock: Clock) -> FolderSnapshots:
    """Build the snapshot taker for the data folder whose click backends are `clicks`."""

    @contextmanager
    def open_staged(staging: DataFolder, database: Database) -> Iterator[ClickStores]:
        # Without a broker, the batches come from the staged spool.
        staged = settings.model_copy(
            update={"data": staging.path, "click_memory": SNAPSHOT_MEMORY}
            | {"redis_url": None, "kafka_servers": None}
        )
        with open_click_backends(staged, database, clock) as backends:
            yield _stores(backends)

    folder, has_database_url = DataFolder(settings.data), bool(settings.database_url)
    return FolderSnapshots(folder, _stores(clicks), open_staged, has_database_url, clock)


def _stores(clicks: ClickBackends) -> ClickStores:
    storage = clicks.storage
    return ClickStores(clicks.spool, clicks.ingestion, storage.store, storage.snapshots)
