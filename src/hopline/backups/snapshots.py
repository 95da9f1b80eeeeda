"""Takes consistent snapshots of a data folder's stores while they are in use.

No transaction spans the stores, so it is the order of the steps that makes a backup consistent:

1. The spool is read first, and then DuckDB. The worker deletes a batch from the spool only after it
   has stored it, so every batch is in at least one snapshot.
2. The links' snapshot begins after DuckDB's. A link exists before its first click, so every click's
   link is there, and no new link can get its id.
3. The worker writes no totals to the links database between the starts of those two snapshots.
   Totals only rise, so none may be ahead of the clicks.
4. The spool's snapshot is then stored in DuckDB's, which skips the batches that it has, and the
   totals are raised to match. The spool itself stays out of the backup.
5. A number is reserved before it becomes a code, so the counters are past every code in the backup.
"""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hopline.backups.models import CLICKS, LINKS, Contents, refuse_servers
from hopline.backups.store import (
    checkpoint,
    count_links_and_users,
    drop_saved_filter,
    drop_short_lived_secrets,
    links_snapshot,
)
from hopline.clicks.jobs import MAX_ROUND_BYTES, Ingestion
from hopline.clicks.ports import ClickStore
from hopline.clicks.queue.spool import Spool
from hopline.core.clock import Clock
from hopline.core.errors import ConflictError, UnavailableError
from hopline.links.store.links import LinkStore
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database, SqliteDatabase
from hopline.storage.migrations.upgrade import HEAD

if TYPE_CHECKING:
    from hopline.clicks.duckdb.writer import DuckDbSnapshots

# Disk space that is kept free for the server's own writes during a backup.
SPARE_BYTES = 64 << 20


class ClickStores(NamedTuple):
    """The parts of one data folder's click pipeline that a backup works with."""

    spool: Spool
    ingestion: Ingestion
    store: ClickStore
    snapshots: "DuckDbSnapshots | None"  # None if the clicks are in ClickHouse.


# Opens the click stores in a folder of snapshots, given that folder's links database.
OpenClickStores = Callable[[DataFolder, Database], AbstractContextManager[ClickStores]]


class FolderSnapshots:
    """Writes snapshots of the stores to a staging folder inside the data folder."""

    def __init__(
        self,
        folder: DataFolder,
        clicks: ClickStores,
        open_clicks: OpenClickStores,
        has_database_url: bool,
        clock: Clock,
    ) -> None:
        self._folder = folder
        self._clicks = clicks
        self._open_clicks = open_clicks
        self._has_database_url = has_database_url
        self._clock = clock
        self._folder.drop_abandoned_snapshots()

    @contextmanager
    def take(self) -> Iterator[tuple[Contents, Mapping[str, Path]]]:
        """Yield a summary of the snapshots, and their paths by part name. Does blocking I/O.

        The files are deleted after the block. Raise `ConflictError` if a store is on a server, if
        another backup is running, or if the disk has too little space.
        """
        refuse_servers(self._has_database_url, has_clickhouse_url=self._clicks.snapshots is None)
        try:
            with self._folder.holding_snapshots() as staging:
                if staging is None:
                    raise ConflictError("Another backup is being taken.", code="backup_running")
                self._check_disk_space()
                self._copy_spool(staging)
                taken_at = datetime.fromtimestamp(int(self._clock()), UTC)
                self._copy_stores(staging)
                yield (
                    self._settle(staging, taken_at),
                    {LINKS: staging.links, CLICKS: staging.clicks},
                )
        except (OSError, sqlite3.Error, UnavailableError) as error:
            reason = str(error.__cause__ or error).partition("\n")[0]
            raise UnavailableError("The backup failed: {reason}", reason=reason) from error

    def _check_disk_space(self) -> None:
        """Refuse a backup that would fill the disk, and so stop the server's own writes."""
        needed = self._folder.stored_bytes() + SPARE_BYTES
        if shutil.disk_usage(self._folder.path).free < needed:
            raise ConflictError(
                "A backup needs {size} MB free on the data folder's disk.",
                code="disk_full",
                size=needed >> 20,
            )

    def _copy_spool(self, staging: DataFolder) -> None:
        """Duplicate the spool in short reads, because a long one would delay its writers."""
        spool = self._clicks.spool
        remaining = spool.receipts()
        with closing(Spool(staging.spool, spool.used_bytes() + SPARE_BYTES)) as target:
            while remaining and (deliveries := spool.peek(MAX_ROUND_BYTES, among=remaining)):
                for delivery in deliveries:
                    target.append(delivery.payload)
                remaining = range(int(deliveries[-1].receipt) + 1, remaining.stop)

    def _copy_stores(self, staging: DataFolder) -> None:
        clicks = _snapshots_of(self._clicks)
        with ExitStack() as stack:
            with clicks.holding_totals():
                write_clicks = stack.enter_context(clicks.snapshot())
                write_links = stack.enter_context(links_snapshot(self._folder.links))
            write_links(staging.links)
            write_clicks(staging.clicks)

    def _settle(self, staging: DataFolder, taken_at: datetime) -> Contents:
        """Store the staged spool as a worker would, so that no visitor's address is backed up."""
        from hopline.clicks.duckdb.database import FORMAT

        with (
            closing(SqliteDatabase(staging.links, writes_much=False)) as database,
            self._open_clicks(staging, database) as clicks,
        ):
            while clicks.ingestion.store_next():
                pass
            clicks.store.copy_totals(LinkStore(database).set_clicks)
            drop_short_lived_secrets(database)
            drop_saved_filter(database)
            links, users = count_links_and_users(database)
            click_count = _snapshots_of(clicks).seal()
            checkpoint(database)
        return Contents(taken_at, version("hopline"), HEAD, FORMAT, links, users, click_count)


def _snapshots_of(clicks: ClickStores) -> "DuckDbSnapshots":
    assert clicks.snapshots
    return clicks.snapshots
