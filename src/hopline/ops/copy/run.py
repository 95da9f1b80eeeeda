"""Runs a copy, from a data folder or a database server, to the servers in the settings."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager

from hopline.clicks.duckdb.database import DuckDbFile
from hopline.clicks.jobs import MAX_ROUND_BYTES
from hopline.clicks.queue.spool import Spool
from hopline.core.clock import Clock
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.service_urls import ServiceUrl
from hopline.ops.copy.clicks import copy_clicks
from hopline.ops.copy.duckdb import DuckDbClickSource
from hopline.ops.copy.links import LinksSource, ServerSource, SqliteSource, copy_tables
from hopline.ops.copy.models import ClickTarget, CopyOutcome, Progress
from hopline.settings import Settings
from hopline.storage.copy_state import begin_copy, copied_position, finish_copy, is_unfinished
from hopline.storage.data_folder import DataFolder
from hopline.storage.database import Database
from hopline.storage.installation import installation_in
from hopline.storage.migrations.upgrade import is_migrated, migrate
from hopline.wiring.clicks import choose_clickhouse, open_click_backends, require_click_file
from hopline.wiring.extras import require_extra
from hopline.wiring.resources import (
    choose_database,
    installation_id,
    open_database,
    startup_errors,
)

_NO_BROKER = {"redis_url": None, "kafka_servers": None}


def copy_folder(settings: Settings, clock: Clock, progress: Progress) -> Iterator[CopyOutcome]:
    """Copy the data folder's links and clicks, and yield the outcome of each.

    The links' outcome comes first, so that the cluster can start while the clicks follow.
    """
    folder = DataFolder(settings.data)
    if not (settings.database_url or settings.clickhouse_url):
        raise SetupError("name the targets in HOPLINE_DATABASE_URL, HOPLINE_CLICKHOUSE_URL or both")
    has_only_clicks = settings.database_url and settings.clickhouse_url and folder.clicks.exists()
    if not (folder.links.exists() or has_only_clicks):
        raise SetupError(f"there is no {folder.links} to copy; name your data folder with --data")
    folder.prepare()
    with folder.being_copied(), ExitStack() as stack, _explaining_outages():
        yield from _FolderCopy(settings, stack, clock, progress).run()


def copy_server(
    url: ServiceUrl, settings: Settings, clock: Clock, progress: Progress
) -> CopyOutcome:
    """Copy the links database at `url` to the server in `DATABASE_URL`."""
    if not settings.database_url:
        raise SetupError("name the target in HOPLINE_DATABASE_URL")
    with (
        closing(choose_database(_with_database(settings, url), False)) as old,
        _explaining_outages(),
    ):
        with startup_errors(url):
            if not is_migrated(old):
                raise SetupError(f"this version of Hopline has never started on {url}")
        if is_unfinished(old):
            raise SetupError(f"{url} is an unfinished copy; finish that one first")
        installation = installation_id(old)
        with _links_target(settings, [installation, None]) as target:
            if not begin_copy(target, installation):
                raise _gone_live(settings)
            return _copy_links(ServerSource(old, clock), target, copied_position(old), progress)


class _FolderCopy:
    """One run of a copy whose source is a data folder."""

    def __init__(
        self, settings: Settings, stack: ExitStack, clock: Clock, progress: Progress
    ) -> None:
        """Open both targets, so that a wrong one is refused before anything is copied."""
        self._settings = settings
        self._clock = clock
        self._progress = progress
        self._folder = folder = DataFolder(settings.data)
        self._source = self._target = self._clicks = None
        if folder.links.exists():
            own = _with_database(settings, None)
            self._source = stack.enter_context(open_database(own, writes_much=False))
        if not settings.database_url:
            # Only clicks are to be copied, and an empty file in their place would be found equal.
            require_click_file(settings.model_copy(update={"clickhouse_url": None}), None)
        self._installation = folder.installation()
        if settings.database_url:
            # With no links to copy, the target must be the database that the clicks belong to.
            allowed = [self._installation, None] if self._source else [self._installation]
            self._target = stack.enter_context(_links_target(settings, allowed))
        if settings.clickhouse_url:
            self._clicks = stack.enter_context(_click_target(settings, self._installation, clock))
        # True once the cluster uses the target links database, which must then not be written.
        self._is_live = self._source is None
        # Set once a live target and this folder are found to have given ids to different links.
        self._last_shared_id: int | None = None

    def run(self) -> Iterator[CopyOutcome]:
        may_follow = True
        with self._folder.claimed(insists=False) as is_stopped:
            if self._source and self._target:
                self._is_live = not begin_copy(self._target, self._installation)
            if is_stopped:
                self._settle_spool()
            outcome = self._run_links(is_stopped)
        if outcome:
            may_follow = outcome.is_done or self._is_live
            yield outcome
        if self._clicks and may_follow:
            yield self._run_clicks(self._clicks)
        elif self._clicks:
            yield CopyOutcome("clicks", False, "not copied yet: they follow the links")

    def _run_links(self, is_stopped: bool) -> CopyOutcome | None:
        if not (self._source and self._target):
            return None
        with self._source.reading() as connection:
            source = SqliteSource(connection, is_stopped)
            if self._is_live:
                return self._compare_with_live(source, self._target)
            return _copy_links(source, self._target, source.position, self._progress)

    def _compare_with_live(self, source: SqliteSource, target: Database) -> CopyOutcome:
        """Report whether a target that has gone live lacks changes, without writing to it."""
        live = f"{self._settings.database_url} has gone live"
        if (copied := copied_position(target)) != source.position:
            self._last_shared_id = copied if source.has_links_after(copied) else None
            text = "lacks what the data folder has taken since; make those changes again there"
            return CopyOutcome("links", False, f"NOT EQUAL: {live}, and {text}")
        if not self._clicks:
            raise _gone_live(self._settings)
        return CopyOutcome("links", True, f"left alone: {live} since its copy")

    def _run_clicks(self, target: ClickTarget) -> CopyOutcome:
        with self._local_clicks() as source:
            if source is None:
                text = f"a server has {self._folder.clicks} open; stop it and run this again"
                return CopyOutcome("clicks", False, f"not copied yet: {text}")
            if self._is_live and self._last_shared_id is None:
                self._store_spool(self._target, self._settings.clickhouse_url)
            comparison = copy_clicks(source, target, self._progress)
        if self._last_shared_id is None or comparison.unequal:
            return comparison.outcome("clicks")
        text = "the spool is not copied, nor are the clicks of links made after the cut-over"
        return CopyOutcome("clicks", False, f"NOT EQUAL: {comparison.counts}, but {text}")

    def _settle_spool(self) -> None:
        """Empty the spool before the links are final, when a new server may start on it."""
        if self._folder.clicks.exists():
            with self._local_clicks() as source:
                is_free = source is not None
            if is_free and not self._is_live:
                # The clicks go to DuckDB, because the target may serve only a trial run.
                self._store_spool(self._source, None)

    @contextmanager
    def _local_clicks(self) -> Iterator[DuckDbClickSource | None]:
        """Yield the folder's DuckDB clicks, or None while a server has the file open.

        Batches that DuckDB already holds are first removed from the spool.
        """
        folder, settings = self._folder, self._settings
        with closing(DuckDbFile(folder.clicks, settings.click_memory)) as file:
            if not file.open_if_free():
                yield None
                return
            source = DuckDbClickSource(file, self._last_shared_id)
            # A killed worker leaves its last batches in the spool, though DuckDB has stored them.
            with closing(Spool(folder.spool, settings.spool_size)) as spool:
                while (waiting := spool.peek(MAX_ROUND_BYTES)) and (
                    stored := source.stored_among(waiting)
                ):
                    spool.acknowledge(stored)
            yield source

    def _store_spool(self, database: Database | None, url: ServiceUrl | None) -> None:
        """Store the waiting batches as a worker would. One may read the spool meanwhile."""
        assert database
        settings = self._settings.model_copy(update=_NO_BROKER | {"clickhouse_url": url})
        with open_click_backends(settings, database, self._clock) as clicks:
            end = clicks.spool.receipts().stop
            while (waiting := clicks.spool.receipts()) and waiting.start < end:
                clicks.ingestion.store_next()


@contextmanager
def _click_target(settings: Settings, installation: str, clock: Clock) -> Iterator[ClickTarget]:
    require_extra("clickhouse")
    from hopline.ops.copy.clickhouse import ClickHouseClickTarget

    with closing(choose_clickhouse(settings, installation)) as server:
        with startup_errors(f"ClickHouse at {settings.clickhouse_url}"):
            server.open()
        yield ClickHouseClickTarget(server, clock)


def _copy_links(
    source: LinksSource, target: Database, position: int, progress: Progress
) -> CopyOutcome:
    """Copy the tables, and finish the copy if the source was at rest and the two are equal.

    `begin_copy` must have been called. `position` is where the data folder's change feed stood when
    the links left it.
    """
    comparison = copy_tables(source, target, progress)
    if not source.end():
        advice = "the source is in use; stop its servers and run this again"
        return CopyOutcome("links", False, f"not final: {comparison.counts}, but {advice}")
    if not comparison.unequal:
        finish_copy(target, position)
    return comparison.outcome("links")


@contextmanager
def _links_target(settings: Settings, allowed: Collection[str | None]) -> Iterator[Database]:
    """Open and migrate the target, and refuse it unless its installation's id is in `allowed`.

    `open_database` is not used, because it would give the target an id, or make it live.
    """
    with closing(choose_database(settings, writes_much=True)) as database:
        with startup_errors(settings.database_url):
            migrate(database, settings.partitioned)
        if installation_in(database) not in allowed:
            raise SetupError(
                f"{settings.database_url} is another installation's; "
                "name an empty database that no Hopline has started on"
            )
        yield database


def _with_database(settings: Settings, url: ServiceUrl | None) -> Settings:
    """Return settings for a source database, without the options that describe the target."""
    return settings.model_copy(
        update={"database_url": url, "replica_urls": (), "partitioned": False}
    )


def _gone_live(settings: Settings) -> SetupError:
    return SetupError(f"{settings.database_url} has gone live, so a copy would overwrite its links")


@contextmanager
def _explaining_outages() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise SetupError(
            f"the copy was cut short ({error.diagnosis}); run it again to go on"
        ) from None
