"""Turns the rows of one import into links, a step at a time."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hopline.auth.models import Caller
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    HoplineError,
    InvalidError,
    Message,
    taken_field,
)
from hopline.domains.models import DEFAULT_DOMAIN, DomainRegistry
from hopline.domains.service import check_host, with_domain
from hopline.links.access import may_see
from hopline.links.models import Lifecycle, StoredTotal
from hopline.transfers.models import (
    PREVIEWED_LINKS,
    DomainRow,
    ImportOptions,
    ImportProgress,
    ImportRow,
    PreviewedLink,
    RowError,
)
from hopline.transfers.remarks import Remark
from hopline.transfers.service.domain_urls import DomainUrlImporter
from hopline.transfers.store import DryRunStore, ExistingLink, Identity
from hopline.transfers.teams import UNKNOWN_TEAM, TeamChooser
from hopline.transfers.validation import RowValidator, ValidatedRow

if TYPE_CHECKING:
    from hopline.transfers.service.importing import LinkImporter

# The errors for which one row is refused. A closed team or a reserved domain is `ForbiddenError`.
_ROW_ERRORS = (ConflictError, ForbiddenError, InvalidError)


class LinkRowImport:
    """The state of one running import."""

    def __init__(
        self,
        importer: "LinkImporter",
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
        self._accepted: list[ValidatedRow] = []  # the rows of this step whose links are here now
        # The rows that have more clicks than their links' stored totals: name, clicks and total.
        self._larger: list[tuple[str, int, StoredTotal]] = []

    async def import_rows(
        self, rows: list[ImportRow | DomainRow], remembers_codes: bool = False
    ) -> list[RowError]:
        """Import the rows of one step, and return those that were refused.

        With `remembers_codes`, the store keeps the codes of the other rows, for the file's clicks.
        """
        self._row_errors, self._accepted = [], []
        columns = {row.location: row.columns for row in rows if isinstance(row, ImportRow)}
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
            waiting = await self._add(new, registry) + waiting
        await self._note_larger_totals()
        if remembers_codes:
            codes = [
                (each.written_code, each.link.code)
                for each in self._accepted
                if each.written_code and each.link.code and each.link.domain_id == DEFAULT_DOMAIN
            ]
            await asyncio.to_thread(self._dry_run_store.add_codes, codes)
        return [each.in_columns(columns.get(each.location, {})) for each in self._row_errors]

    async def _note_larger_totals(self) -> None:
        larger, self._larger = self._larger, []
        totals = await self._importer.totals.of([stored for _, _, stored in larger])
        for (name, clicks, _), total in zip(larger, totals, strict=True):
            if clicks > total:
                self._progress.note(Remark.LARGER_TOTALS, [name])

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
        identities += [key for candidate in candidates for key in candidate.alias_keys]
        found = self._importer.existing_links.find(identities)
        found |= self._dry_run_store.find(identities) if self._is_dry_run else {}
        new: list[ValidatedRow] = []
        claimed: set[Identity] = set()
        repeats = []
        for candidate in candidates:
            if (existing := found.get(candidate.identity)) is None:
                keys = [candidate.identity, *candidate.alias_keys]
                if not claimed.isdisjoint(keys):
                    repeats.append(candidate)
                elif error := _renaming_error(self._caller, candidate, found):
                    self._row_errors.append(RowError(candidate.location, error))
                else:
                    claimed.update(keys)
                    taken = [key[1] for key in candidate.alias_keys if key in found]
                    new.append(candidate.without_aliases(taken) if taken else candidate)
            elif error := _conflict(self._caller, candidate, existing):
                self._row_errors.append(RowError(candidate.location, error))
            elif _needs_own_link(candidate, existing):
                repeats.append(candidate.numbered(1))
            else:
                self._count_existing(candidate, existing)
        return new, repeats

    def _count_existing(self, candidate: ValidatedRow, existing: ExistingLink) -> None:
        """Count an existing link, and note where its row differs in clicks, access or team."""
        self._progress.existing += 1
        self._accepted.append(candidate)
        names = [candidate.link.code or existing.url]
        if existing.clicks is not None and candidate.clicks > existing.clicks:
            stored = StoredTotal(existing.id, existing.clicks, existing.imported_clicks)
            self._larger.append((names[0], candidate.clicks, stored))
        if existing.is_open and not candidate.is_open:
            self._progress.note(Remark.STILL_OPEN, names)
        if existing.team_id != candidate.link.team_id:
            self._progress.note(Remark.NOT_MOVED, names)

    async def _add(
        self, candidates: list[ValidatedRow], registry: DomainRegistry
    ) -> list[ValidatedRow]:
        """Add the links, and return those that must be tried again without a refused alias."""
        again = []
        outcomes = await (self._simulate if self._is_dry_run else self._store)(candidates)
        for candidate, outcome in zip(candidates, outcomes, strict=True):
            if outcome is None:
                self._progress.added += 1
                self._accepted.append(candidate)
                if len(self._progress.preview) < PREVIEWED_LINKS:
                    self._progress.preview.append(_previewed(candidate, registry))
                for remark, names in candidate.remarks.items():
                    self._progress.note(remark, names)
            elif (alias := _refused_alias(outcome)) in candidate.link.options.aliases:
                again.append(candidate.without_aliases([str(alias)]))
            elif isinstance(outcome, _ROW_ERRORS):
                self._row_errors.append(RowError(candidate.location, outcome))
        # An outage, or the loss of the caller's access, is not a row's error and stops the import.
        for outcome in outcomes:
            if outcome and not isinstance(outcome, _ROW_ERRORS):
                raise outcome
        return again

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
            identity: ExistingLink(
                candidate.link.options.url,
                self._caller.user_id,
                candidate.link.team_id,
                clicks=candidate.clicks,
                imported_clicks=candidate.clicks,
                is_open=candidate.is_open,
            )
            for candidate, error in zip(candidates, errors, strict=True)
            if error is None
            for identity in (candidate.identity, *candidate.alias_keys)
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


def _renaming_error(
    caller: Caller, candidate: ValidatedRow, found: Mapping[Identity, ExistingLink]
) -> ConflictError | None:
    """Return an error if the row's link is here under one of its aliases, as before a rename."""
    for key in candidate.alias_keys if candidate.link.code else ():
        existing = found.get(key)
        if (
            existing
            and key[1] != candidate.case_alias
            and not _conflict(caller, candidate, existing)
        ):
            return taken_field(
                "code",
                "{code!r} is here as {alias!r}. Rename that link, or give it this alias",
                code=candidate.link.code,
                alias=key[1],
            )
    return None


def _refused_alias(error: HoplineError) -> object:
    """Return the alias for which a link was refused, or None if there was another cause."""
    reason = error.reason.values.get("reason")
    is_taken = isinstance(error, ConflictError) and error.field == "aliases"
    return reason.values.get("code") if is_taken and isinstance(reason, Message) else None


def _previewed(candidate: ValidatedRow, registry: DomainRegistry) -> PreviewedLink:
    link = candidate.link
    return PreviewedLink(
        candidate.location,
        link.code,
        registry.short_url(link.domain_id, link.code) if link.code else None,
        link.options,
        link.history.created_at if link.history else None,
        candidate.clicks,
    )


def _needs_own_link(candidate: ValidatedRow, existing: ExistingLink) -> bool:
    """Return whether a row without a code has clicks that the equal existing link never got."""
    is_shared = candidate.link.code is None and not candidate.is_numbered
    return is_shared and candidate.clicks > 0 and not existing.imported_clicks


def _error(outcome: object) -> HoplineError | None:
    return outcome if isinstance(outcome, HoplineError) else None
