"""Receives a file and imports its links and clicks. An import never changes an existing link."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hopline.auth.models import Caller, Permission
from hopline.clicks.service.importing import (
    ClickImporter,
    may_import_clicks,
    require_importing_clicks,
)
from hopline.core.clock import Clock
from hopline.core.errors import (
    InvalidError,
    TooLargeError,
    UnavailableError,
)
from hopline.domains.service import DomainService
from hopline.links.service.create import LinkCreateService
from hopline.links.service.totals import CurrentTotals
from hopline.teams.directory import Directory
from hopline.transfers.models import (
    ClickCounts,
    DomainRow,
    ImportOptions,
    ImportProgress,
    ImportRow,
    LoggedClick,
    RowError,
)
from hopline.transfers.parsing.reader import FileReader
from hopline.transfers.remarks import Remark
from hopline.transfers.service.click_log import ClickLogImport, WaitingClicks
from hopline.transfers.service.link_rows import LinkRowImport
from hopline.transfers.store import DryRunStore, ExistingLinks
from hopline.transfers.teams import TeamChooser
from hopline.transfers.validation import ImportRules

# The numbers of imports that one admin process runs at a time.
MAX_IMPORTS = 4
MAX_IMPORTS_PER_USER = 2

# A step is one commit. A larger one is cheaper per row, but keeps other clients waiting.
ROWS_PER_STEP = 2000


class Upload:
    """A file that is being received for an import.

    It is kept on disk, because reading a workbook and detecting an encoding or a date order take
    more than one pass.
    """

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        self.file = file
        self._max_bytes = max_bytes

    async def add(self, part: bytes) -> None:
        """Append bytes to the file. Raises `TooLargeError` if it grows past the limit."""
        check_size(self.file.tell() + len(part), self._max_bytes)
        with _disk_errors_explained():
            await asyncio.to_thread(self._write, part)

    def _write(self, part: bytes) -> None:
        self.file.write(part)
        self.file.flush()


class UploadManager:
    """Provides temporary files for uploads, and limits how many imports run at a time."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.folder = folder
        self._users: list[int | None] = []

    def limit_for(self, caller: Caller) -> int:
        """Check that the caller may import, and return the largest file size in bytes."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        return self.max_bytes

    @contextmanager
    def upload(self, caller: Caller) -> Iterator[Upload]:
        """Provide an empty upload, or raise `UnavailableError` if too many imports are running.

        The file has no name, so even a killed server leaves nothing behind.
        """
        limit, users = self.limit_for(caller), self._users
        if len(users) >= MAX_IMPORTS or users.count(caller.user_id) >= MAX_IMPORTS_PER_USER:
            raise UnavailableError(
                "Other files are still being processed. Try again when one is done."
            )
        with _disk_errors_explained():
            file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        users.append(caller.user_id)
        try:
            yield Upload(file, limit)
        finally:
            users.remove(caller.user_id)
            with _disk_errors_explained():
                file.close()


def check_size(size: int, max_bytes: int) -> None:
    """Raise `TooLargeError` if a file of this size is over the import limit."""
    if size > max_bytes:
        raise TooLargeError(
            "The file is over the limit of {most:,} MB. Split it, or raise IMPORT_SIZE.",
            most=max_bytes >> 20,
        )


@dataclass(frozen=True)
class LinkImporter:
    """Imports the links of an uploaded file, and its click log if it has one."""

    uploads: UploadManager
    create_service: LinkCreateService
    domains: DomainService
    directory: Directory
    rules: ImportRules
    existing_links: ExistingLinks
    open_dry_run_store: Callable[[], AbstractContextManager[DryRunStore]]
    totals: CurrentTotals
    clock: Clock
    clicks: ClickImporter | None = None  # None in a process that has no click store

    async def run(
        self, caller: Caller, upload: Upload, options: ImportOptions, progress: ImportProgress
    ) -> AsyncGenerator[list[RowError]]:
        """Import a file step by step, count in `progress`, and yield each step's refused rows.

        It is safe to run again with the same file, since existing links and clicks are skipped.
        """
        reader = FileReader(upload.file, options, self.uploads.limit_for(caller), progress)
        if options.add_domains:
            caller.require(Permission.DOMAINS_WRITE)
        teams = TeamChooser(caller, await self.directory.teams_of(caller), options.team)
        with (
            self.open_dry_run_store() as store,
            closing(WaitingClicks(self.uploads.folder)) as waiting,
        ):
            links, failure = LinkRowImport(self, caller, options, teams, progress, store), None
            try:
                async for row_errors in self._read(caller, reader, links, waiting, progress):
                    yield row_errors
            except (InvalidError, TooLargeError) as error:
                failure = error  # the links before a cut in the file still get their clicks
            if self.clicks and waiting.count:
                progress.withdraw(Remark.LARGER_TOTALS)  # the log has the clicks that they lack
                clicks = ClickLogImport(self.clicks, caller, progress, options.dry_run)
                async for _ in clicks.run(waiting, None if reader.is_only_a_log else store):
                    yield []
            if failure:
                raise failure
            progress.percent = 100

    async def _read(
        self,
        caller: Caller,
        reader: FileReader,
        links: LinkRowImport,
        waiting: WaitingClicks,
        progress: ImportProgress,
    ) -> AsyncIterator[list[RowError]]:
        """Import the file's links, set its clicks aside, and yield each step's refused rows."""
        takes_clicks = self.clicks is not None and may_import_clicks(caller)
        while True:
            found = await asyncio.to_thread(reader.step, ROWS_PER_STEP)
            if reader.is_only_a_log:
                require_importing_clicks(caller)
            if reader.is_exhausted:
                return
            row_errors = [each for each in found if isinstance(each, RowError)]
            if clicks := [each for each in found if isinstance(each, LoggedClick)]:
                counts = progress.clicks = progress.clicks or ClickCounts()
                counts.read += len(clicks)
                if takes_clicks:
                    await asyncio.to_thread(waiting.add, clicks)
                else:
                    counts.skipped += len(clicks)
                    progress.note(Remark.NO_CLICKS)
            expects_clicks = takes_clicks and reader.may_have_log
            if rows := [each for each in found if isinstance(each, ImportRow | DomainRow)]:
                row_errors += await links.import_rows(rows, remembers_codes=expects_clicks)
            progress.refused += len(row_errors)
            # Storing a log's clicks takes about as long as all that comes before.
            progress.percent = reader.percent // 2 if expects_clicks else reader.percent
            yield sorted(row_errors, key=lambda each: (each.location.line, each.location.item or 0))


@contextmanager
def _disk_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError("The server has no room for the file.") from error
