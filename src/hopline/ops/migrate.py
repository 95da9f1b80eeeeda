"""`hopline migrate`: brings the stores up to date as a start would, or accepts lost clicks."""

from collections.abc import Iterator
from contextlib import closing
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from hopline.clicks.ports import TOTALS_PAGE
from hopline.clicks.queue import spool
from hopline.core.clock import Clock
from hopline.core.errors import SetupError
from hopline.links.store.links import LinkStore
from hopline.links.store.totals import keep_as_imported
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.storage.migrations.upgrade import HEAD, migrate, revision_in
from hopline.storage.shards import check_shards
from hopline.wiring.clicks import choose_clickhouse, require_click_file
from hopline.wiring.extras import require_extra
from hopline.wiring.resources import choose_database, open_database, startup_errors

if TYPE_CHECKING:
    from hopline.clicks.duckdb.database import DuckDbFile


class Action(StrEnum):
    """What a migration did to a store."""

    CREATED = "created"
    MIGRATED = "migrated"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"


class Step(NamedTuple):
    """The result of migrating one store, with a sentence for the operator."""

    store: str
    action: Action
    version: str | None  # The version afterwards, or None if the store was not opened.
    text: str


def migrate_stores(settings: Settings) -> list[Step]:
    """Migrate every store, and return a step for each.

    The links database is migrated last, so that it is unchanged if another store is refused. Its
    shards are checked first, so that the other stores are unchanged if those are refused.
    """
    folder = DataFolder(settings.data)
    folder.prepare()
    if not settings.database_url:
        folder.require_links()
    else:
        with (
            closing(choose_database(settings, writes_much=False)) as database,
            startup_errors(settings.database_url),
        ):
            check_shards(database)
    require_click_file(settings, None)
    clicks = _clickhouse(settings) if settings.clickhouse_url else _duckdb(settings, folder)
    steps = [clicks, _spool(settings, folder)]
    return [_links(settings, folder), *steps]


def accept_lost_clicks(settings: Settings, clock: Clock) -> None:
    """Let the installation go on with an older `clicks.duckdb`, or with a new one.

    Every link keeps its total. The clicks that the file lacks count as imported from then on. In
    a ClickHouse cluster, this only gives empty tables to a shard that has lost its own.
    """
    from hopline.clicks.duckdb.database import DuckDbFile
    from hopline.clicks.duckdb.writer import DuckDbClickStore

    folder = DataFolder(settings.data)
    if settings.clickhouse_cluster:
        _clickhouse(settings, accepts_loss=True)
        return
    if settings.clickhouse_url:
        raise SetupError("--accept-lost-clicks is for clicks.duckdb, and CLICKHOUSE_URL is set")
    if not (folder.is_installation() or settings.database_url):
        raise SetupError(f"there is no Hopline installation in {folder.path.absolute()}")
    folder.prepare()
    with (
        folder.claimed(insists=True),
        open_database(settings) as database,
        closing(DuckDbFile(folder.clicks, settings.click_memory)) as file,
        startup_errors(folder.clicks),
    ):
        if folder.clicks.exists():
            DuckDbClickStore(file, clock).copy_totals(LinkStore(database).set_clicks)
            keep_as_imported(database, _stored_totals(file))
        else:
            # The file is made last: once it exists, a start no longer asks for this command.
            keep_as_imported(database, [])
            folder.clicks.with_name(f"{folder.clicks.name}.wal").unlink(missing_ok=True)
            file.open()


def _stored_totals(file: "DuckDbFile") -> Iterator[list[tuple[int, int]]]:
    """Yield pages of `(clicks, link_id)` from DuckDB, in the order of the ids."""
    with file.transaction() as cursor:
        cursor.execute("SELECT sum(clicks), link_id FROM counts GROUP BY link_id ORDER BY link_id")
        while page := cursor.fetchmany(TOTALS_PAGE):
            yield page


def _links(settings: Settings, folder: DataFolder) -> Step:
    store, name = "links database", settings.database_url or folder.links
    with closing(choose_database(settings, writes_much=False)) as database, startup_errors(name):
        before = revision_in(database)
        if before not in (None, HEAD) and not settings.database_url and folder.is_claimed():
            raise SetupError(f"an older Hopline is running on {folder.path}; stop it first")
        migrate(database, settings.partitioned)
    if before is None:
        return Step(store, Action.CREATED, HEAD, f"{name} now has schema {HEAD}")
    if before == HEAD:
        return _unchanged(store, name, HEAD)
    return Step(store, Action.MIGRATED, HEAD, f"{name} went from schema {before} to {HEAD}")


def _duckdb(settings: Settings, folder: DataFolder) -> Step:
    from hopline.clicks.duckdb.database import FORMAT, DuckDbFile

    store, path = "click store", folder.clicks
    if not path.exists():
        return _absent(store, path)
    with closing(DuckDbFile(path, settings.click_memory)) as file, startup_errors(path):
        if folder.is_claimed() or not file.open_if_free():
            return Step(store, Action.SKIPPED, None, f"a running Hopline has {path} open")
    if before := file.converted_from:
        text = f"{path} went from format {before} to {FORMAT}"
        return Step(store, Action.MIGRATED, str(FORMAT), text)
    return _unchanged(store, path, FORMAT)


def _clickhouse(settings: Settings, accepts_loss: bool = False) -> Step:
    require_extra("clickhouse")
    from hopline.clicks.clickhouse.tables import FORMAT

    store, name = "click store", f"ClickHouse at {settings.clickhouse_url}"
    with (
        closing(choose_clickhouse(settings, accepts_loss=accepts_loss)) as server,
        startup_errors(name),
    ):
        server.open()
    if made := ", ".join(server.made_tables):
        return Step(store, Action.CREATED, str(FORMAT), f"{name} now has {made}")
    return _unchanged(store, name, FORMAT)


def _spool(settings: Settings, folder: DataFolder) -> Step:
    store, path = "spool", folder.spool
    if not path.exists():
        return _absent(store, path)
    with closing(spool.Spool(path, settings.spool_size)) as file, startup_errors(path):
        file.open()
    return _unchanged(store, path, spool.FORMAT)


def _unchanged(store: str, name: object, version: object) -> Step:
    return Step(store, Action.UNCHANGED, str(version), f"{name} is up to date")


def _absent(store: str, path: object) -> Step:
    """Report a missing file. It is not created, since this machine may never store a click."""
    return Step(store, Action.SKIPPED, None, f"the first start will make {path}")
