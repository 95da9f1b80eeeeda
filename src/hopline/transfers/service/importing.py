"""Receives a file and imports its links. An import never changes a link that already exists."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hopline.auth.models import Caller, Permission
from hopline.core.clock import Clock
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    HoplineError,
    InvalidError,
    TooLargeError,
    UnavailableError,
    taken_field,
)
from hopline.domains.models import DomainRegistry
from hopline.domains.service import DomainService, check_host, with_domain
from hopline.links.access import may_see
from hopline.links.models import Lifecycle
from hopline.links.service.create import LinkCreateService
from hopline.teams.directory import Directory
from hopline.transfers.models import (
    DomainRow,
    ImportOptions,
    ImportProgress,
    ImportRow,
    Remark,
    RowError,
)
from hopline.transfers.parsing.reader import FileReader
from hopline.transfers.service.domain_urls import DomainUrlImporter
from hopline.transfers.store import DryRunStore, ExistingLink, ExistingLinks, Identity
from hopline.transfers.teams import UNKNOWN_TEAM, TeamChooser
from hopline.transfers.validation import ImportRules, RowValidator, ValidatedRow

# The numbers of imports that one admin process runs at a time.
MAX_IMPORTS = 4
MAX_IMPORTS_PER_USER = 2

# A step is one commit. A larger one is cheaper per row, but keeps other clients waiting.
ROWS_PER_STEP = 2000

# The errors for which one row is refused. A closed team or a reserved domain is `ForbiddenError`.
_ROW_ERRORS = (ConflictError, ForbiddenError, InvalidError)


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
        self._folder = folder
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
            file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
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
    """Imports the links of an uploaded file."""

    uploads: UploadManager
    create_service: LinkCreateService
    domains: DomainService
    directory: Directory
    rules: ImportRules
    existing_links: ExistingLinks
    open_dry_run_store: Callable[[], AbstractContextManager[DryRunStore]]
    clock: Clock

    async def run(
        self, caller: Caller, upload: Upload, options: ImportOptions, progress: ImportProgress
    ) -> AsyncGenerator[list[RowError]]:
        """Import a file step by step, count in `progress`, and yield each step's refused rows.

        It is safe to run again with the same file, since existing links are skipped.
        """
        reader = FileReader(upload.file, options, self.uploads.limit_for(caller), progress)
        if options.add_domains:
            caller.require(Permission.DOMAINS_WRITE)
        teams = TeamChooser(caller, await self.directory.teams_of(caller), options.team)
        with self.open_dry_run_store() as dry_run_store:
            run = _Import(self, caller, options, teams, progress, dry_run_store)
            while found := await asyncio.to_thread(reader.step, ROWS_PER_STEP):
                row_errors = [each for each in found if isinstance(each, RowError)]
                row_errors += await run.import_rows(
                    [each for each in found if not isinstance(each, RowError)]
                )
                progress.refused += len(row_errors)
                yield sorted(
                    row_errors,
                    key=lambda row_error: (row_error.location.line, row_error.location.item or 0),
                )


class _Import:
    """The state of one running import."""

    def __init__(
        self,
        importer: LinkImporter,
        caller: Caller,
        options: ImportOptions,
        teams: TeamChooser,
        progress: ImportProgress,
        dry_run_store: DryRunStore,
    ) -> None:
        self._importer = importer
        self._caller = caller
        self._adds_domains = options.add_domains
        self._is_dry_run = options.dry_run
        self._teams = teams
        self._progress = progress
        self._domain_urls = DomainUrlImporter(importer.domains, caller, progress, options.dry_run)
        self._dry_run_store = dry_run_store
        self._dry_run_registry: DomainRegistry | None = None
        self._row_errors: list[RowError] = []

    async def import_rows(self, rows: list[ImportRow | DomainRow]) -> list[RowError]:
        """Import the rows of one step, and return those that were refused."""
        self._row_errors = []
        registry = self._dry_run_registry or await self._importer.domains.current()
        if self._adds_domains:
            registry = await self._add_domains(registry, rows)
        domain_rows = [row for row in rows if isinstance(row, DomainRow)]
        self._row_errors += await self._domain_urls.apply(registry, domain_rows)
        link_rows = [row for row in rows if isinstance(row, ImportRow)]
        waiting = await asyncio.to_thread(self._validate, registry, link_rows)
        # A second row with the same code waits for the first, which the blocklist may still refuse.
        while waiting:
            new, waiting = await asyncio.to_thread(self._skip_existing, waiting)
            await self._add(new)
        return self._row_errors

    async def _add_domains(
        self, registry: DomainRegistry, rows: list[ImportRow | DomainRow]
    ) -> DomainRegistry:
        """Set up the rows' unknown domains. Rows whose host is refused are removed from `rows`."""
        for text in dict.fromkeys(row.host for row in rows if row.host):
            try:
                if not registry.resolve(text):
                    registry = await self._add_domain(registry, check_host(text))
            except InvalidError as error:
                locations = dict.fromkeys(row.location for row in rows if row.host == text)
                self._row_errors += [RowError(location, error) for location in locations]
                rows[:] = [row for row in rows if row.host != text]
        return registry

    async def _add_domain(self, registry: DomainRegistry, host: str) -> DomainRegistry:
        domains = self._importer.domains
        if self._is_dry_run:
            self._dry_run_registry = with_domain(registry, host)
        else:
            try:
                await domains.add(self._caller, host, {})
            except ConflictError:  # somebody else has just added it
                return await domains.current()
        self._progress.note(Remark.NEW_DOMAINS, [host])
        return self._dry_run_registry or domains.registry

    def _validate(self, registry: DomainRegistry, rows: list[ImportRow]) -> list[ValidatedRow]:
        importer, candidates = self._importer, []
        validator = RowValidator(
            self._caller,
            registry,
            importer.rules,
            importer.existing_links,
            self._teams,
            importer.clock(),
        )
        for row in rows:
            try:
                candidates.append(validator.validate(row))
            except InvalidError as error:
                self._row_errors.append(RowError(row.location, error))
                if error.code == UNKNOWN_TEAM:
                    self._progress.note(Remark.UNKNOWN_TEAMS, [row.team or ""])
        return self._number_repeats(candidates)

    def _number_repeats(self, candidates: list[ValidatedRow]) -> list[ValidatedRow]:
        """Number equal rows that have clicks but no code, so that each keeps its own total."""
        counted = {
            index: candidate.identity
            for index, candidate in enumerate(candidates)
            if candidate.clicks and isinstance(candidate.identity, bytes)
        }
        numbers = self._dry_run_store.occurrences(list(counted.values()))
        for index, number in zip(counted, numbers, strict=True):
            if number > 1:
                candidates[index] = candidates[index].numbered(number)
        return candidates

    def _skip_existing(
        self, candidates: list[ValidatedRow]
    ) -> tuple[list[ValidatedRow], list[ValidatedRow]]:
        """Count or refuse the rows whose links already exist.

        Returns the new rows, and the rows that must be looked up again once those are stored.
        """
        identities = [candidate.identity for candidate in candidates]
        found = self._importer.existing_links.find(identities)
        found |= self._dry_run_store.find(identities) if self._is_dry_run else {}
        new: dict[Identity, ValidatedRow] = {}
        repeats = []
        for candidate in candidates:
            if (existing := found.get(candidate.identity)) is None:
                if new.setdefault(candidate.identity, candidate) is not candidate:
                    repeats.append(candidate)
            elif error := _conflict(self._caller, candidate, existing):
                self._row_errors.append(RowError(candidate.location, error))
            elif _needs_own_link(candidate, existing):
                repeats.append(candidate.numbered(1))
            else:
                self._count_existing(candidate, existing)
        return list(new.values()), repeats

    def _count_existing(self, candidate: ValidatedRow, existing: ExistingLink) -> None:
        """Count an existing link, and note where its row differs in clicks, access or team."""
        self._progress.existing += 1
        names = [candidate.link.code or existing.url]
        if existing.clicks is not None and candidate.clicks > existing.clicks:
            self._progress.note(Remark.LARGER_TOTALS, names)
        if existing.is_open and not candidate.is_open:
            self._progress.note(Remark.STILL_OPEN, names)
        if existing.team_id != candidate.link.team_id:
            self._progress.note(Remark.NOT_MOVED, names)

    async def _add(self, candidates: list[ValidatedRow]) -> None:
        outcomes = await (self._simulate if self._is_dry_run else self._store)(candidates)
        for candidate, outcome in zip(candidates, outcomes, strict=True):
            if outcome is None:
                self._progress.added += 1
                for remark, names in candidate.remarks.items():
                    self._progress.note(remark, names)
            elif isinstance(outcome, _ROW_ERRORS):
                self._row_errors.append(RowError(candidate.location, outcome))
        # An outage, or the loss of the caller's access, is not a row's error and stops the import.
        for outcome in outcomes:
            if outcome and not isinstance(outcome, _ROW_ERRORS):
                raise outcome

    async def _store(self, candidates: list[ValidatedRow]) -> list[HoplineError | None]:
        if not self._caller.is_administrator:
            await self._importer.rules.quota.pace(self._caller, len(candidates))
        await asyncio.to_thread(self._importer.existing_links.release_cache)
        outcomes = await self._importer.create_service.insert_validated(
            [each.link for each in candidates]
        )
        return list(map(_error, outcomes))

    async def _simulate(self, candidates: list[ValidatedRow]) -> list[HoplineError | None]:
        """Screen the links as `_store` would, but add them only to the dry run's store."""
        screened, _ = await self._importer.create_service.screened(
            [each.link for each in candidates], self._dry_run_registry
        )
        errors = list(map(_error, screened))
        added = {
            candidate.identity: ExistingLink(
                candidate.link.options.url,
                self._caller.user_id,
                candidate.link.team_id,
                clicks=candidate.clicks,
                imported_clicks=candidate.clicks,
                is_open=candidate.is_open,
            )
            for candidate, error in zip(candidates, errors, strict=True)
            if error is None
        }
        await asyncio.to_thread(self._dry_run_store.add, added)
        return errors


def _conflict(
    caller: Caller, candidate: ValidatedRow, existing: ExistingLink
) -> ConflictError | None:
    """Return why a row conflicts with an existing link, or None if they are the same link."""
    code, url = candidate.link.code, candidate.link.options.url
    if not may_see(caller, existing):
        return taken_field("code", "{code!r} is taken. Choose another", code=code)
    if existing.lifecycle is Lifecycle.DELETED:
        return taken_field(
            "code", "{code!r} was deleted here. Restore it if it is still in the trash", code=code
        )
    if existing.url != url:
        return taken_field("code", "{code!r} is taken by a link with another target", code=code)
    return None


def _needs_own_link(candidate: ValidatedRow, existing: ExistingLink) -> bool:
    """Return whether a row without a code has clicks that the equal existing link never got."""
    is_shared = candidate.link.code is None and not candidate.is_numbered
    return is_shared and candidate.clicks > 0 and not existing.imported_clicks


def _error(outcome: object) -> HoplineError | None:
    return outcome if isinstance(outcome, HoplineError) else None


@contextmanager
def _disk_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError("The server has no room for the file.") from error
