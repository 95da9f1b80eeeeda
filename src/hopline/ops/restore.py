"""`hopline restore`: turns a backup into a data folder, whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from hopline.backups.archive import Archive, too_new
from hopline.backups.models import CLICKS, LINKS, Contents, numbers_to_skip
from hopline.backups.store import (
    checkpoint,
    invalidate_caches,
    skip_conversion_ids,
    skip_numbers,
    spend_sign_in_codes,
)
from hopline.clicks.duckdb.database import FORMAT, DuckDbFile
from hopline.core.clock import Clock
from hopline.core.errors import SetupError
from hopline.links.codegen.numberings import counter_names
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder, sync
from hopline.storage.database import SqliteDatabase
from hopline.storage.migrations.upgrade import HEAD, migrate
from hopline.webhooks.store import hold_restored_webhooks
from hopline.wiring.resources import startup_errors


def restore_folder(
    settings: Settings, file: Path, skipped_codes: int | None, clock: Clock
) -> tuple[Contents, int]:
    """Restore a backup into an empty data folder. Return its summary and the codes skipped.

    If `skipped_codes` is None, a safe number of codes is skipped.
    """
    if settings.database_url or settings.clickhouse_url:
        raise SetupError(
            "a backup is restored into a data folder; unset DATABASE_URL and CLICKHOUSE_URL, "
            "restore it, and move it to those servers with `hopline copy`"
        )
    with _opened(file) as archive, filling(DataFolder(settings.data)) as staging:
        contents = archive.manifest.contents
        _unpack(archive, staging)
        skipped_ids = numbers_to_skip(contents, clock())
        skipped_codes = skipped_ids if skipped_codes is None else skipped_codes
        with (
            startup_errors(f"the links in {file}"),
            closing(SqliteDatabase(staging.links, writes_much=False)) as database,
        ):
            migrate(database)
            skip_numbers(database, counter_names(), skipped_codes)
            # A link's id is a position in the change feed.
            skip_numbers(database, ["feed"], skipped_ids)
            skip_conversion_ids(database, skipped_ids)
            invalidate_caches(database)
            spend_sign_in_codes(database, clock())
            hold_restored_webhooks(database)
            checkpoint(database)
        with (
            startup_errors(f"the clicks in {file}"),
            closing(DuckDbFile(staging.clicks, settings.click_memory)) as clicks,
        ):
            clicks.open()
    return contents, skipped_codes


@contextmanager
def _opened(path: Path) -> Iterator[Archive]:
    with ExitStack() as stack:
        try:
            archive = Archive(stack.enter_context(path.open("rb")), str(path))
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from None
        contents = archive.manifest.contents
        if contents.links_schema > HEAD or contents.clicks_format > FORMAT:
            raise too_new(str(path))
        yield archive


def _unpack(archive: Archive, staging: DataFolder) -> None:
    needed = sum(part.size for part in archive.manifest.parts.values())
    if shutil.disk_usage(staging.path).free < needed:
        raise SetupError(
            f"this backup needs {(needed >> 20) + 1} MB free on the data folder's disk"
        )
    with staging.links.open("xb") as links, staging.clicks.open("xb") as clicks:
        files = {LINKS: links, CLICKS: clicks}
        archive.read_parts(lambda name, chunk: files[name].write(chunk))


@contextmanager
def filling(folder: DataFolder) -> Iterator[DataFolder]:
    """Yield a staging folder whose stores become the data folder's, unless the block raises.

    It lies inside the data folder, which may be a mount point. No server starts while it exists, so
    none runs on half of a restore.
    """
    try:
        is_new = not folder.path.exists()
        os.umask(0o077)
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with folder.locked(waits=False):
            _refuse_unless_empty(folder)
            try:
                yield (staging := _begin(folder))
                _move_into_place(folder, staging)
            except BaseException:
                _undo(folder, is_new)
                raise
    except BlockingIOError:
        raise _in_use(folder) from None
    except FileExistsError:
        raise folder.unusable("it is a file") from None
    except OSError as error:
        raise folder.unusable(error.strerror) from None


def _refuse_unless_empty(folder: DataFolder) -> None:
    if folder.is_claimed():
        raise _in_use(folder)
    harmless = {folder.path / "lost+found"}  # A new file system has this.
    if folder.restoring.exists():
        # These are left over from a restore that was killed.
        harmless |= {folder.restoring, folder.links, folder.clicks}
    if others := set(folder.path.iterdir()) - harmless:
        raise SetupError(
            f"the data folder {folder.path} is not empty (it has {min(others).name}); "
            "move it aside, or choose a new one with --data"
        )


def _begin(folder: DataFolder) -> DataFolder:
    if folder.path.stat().st_uid == os.geteuid():
        folder.path.chmod(0o700)
    folder.restoring.mkdir(exist_ok=True)
    sync(folder.path)
    for leftover in (folder.links, folder.clicks, *folder.restoring.iterdir()):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        leftover.unlink(missing_ok=True)
    return DataFolder(folder.restoring)


def _move_into_place(folder: DataFolder, staging: DataFolder) -> None:
    for file, destination in ((staging.clicks, folder.clicks), (staging.links, folder.links)):
        sync(file)
        file.rename(destination)
    sync(folder.path)
    shutil.rmtree(staging.path)
    sync(folder.path)


def _undo(folder: DataFolder, is_new: bool) -> None:
    with suppress(OSError):
        folder.links.unlink(missing_ok=True)
        folder.clicks.unlink(missing_ok=True)
        shutil.rmtree(folder.restoring)
        if is_new:
            folder.path.rmdir()


def _in_use(folder: DataFolder) -> SetupError:
    return SetupError(f"the data folder {folder.path} is in use; choose a new one with --data")
