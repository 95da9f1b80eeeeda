"""Makes a campaign from an uploaded sheet, a step at a time.

A step stores some rows, their links and the campaign's new count of rows in one transaction, and
only if that count is still the one that the step began with. So a run that was cut off resumes
after the last whole step, and two runs of one file never give a row two links.
"""

import asyncio
import hashlib
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from typing import Any, cast
from uuid import uuid4
from weakref import WeakValueDictionary

from msgspec.structs import replace

from hopline.auth.models import Caller
from hopline.campaigns.models import (
    MAX_SILENCE,
    BadRow,
    Campaign,
    CampaignRequest,
    Cell,
    SheetRow,
    StoredMessage,
    check_name,
    comparable,
)
from hopline.campaigns.service.campaigns import log_change, logged_fields
from hopline.campaigns.service.drafting import Draft, Drafter
from hopline.campaigns.store import CampaignStore, CampaignTables
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    HoplineError,
    InvalidError,
    UnavailableError,
    taken_field,
)
from hopline.core.records import NEW
from hopline.links.access import may_edit, unknown_team
from hopline.links.service.create import CreationQuota, LinkCreateService
from hopline.links.service.insert import CreateResult, Outcome, ValidatedLink
from hopline.links.store.transaction import LinkTransaction
from hopline.transfers.models import unreadable
from hopline.transfers.service.importing import Upload, UploadManager

log = logging.getLogger(__name__)

# A step is one commit. A larger one is cheaper per row, but keeps other clients waiting.
ROWS_PER_STEP = 2000


@dataclass
class Run:
    """One request's work on a campaign. `campaign` is as its latest step left it."""

    draft: Draft
    campaign: Campaign
    first_rows: list[SheetRow]  # read already, and not yet stored
    is_new: bool
    added: int = 0  # the links that this run has made


class _OvertakenError(Exception):
    """The campaign has changed since a step began, so the step is rolled back."""


class CampaignCreator:
    """Creates campaigns, and resumes those that were cut off."""

    def __init__(
        self,
        store: CampaignStore,
        uploads: UploadManager,
        drafter: Drafter,
        links: LinkCreateService,
        quota: CreationQuota,
        create_rate: int,
        clock: Clock,
    ) -> None:
        self.uploads = uploads
        self._store = store
        self._drafter = drafter
        self._links = links
        self._quota = quota
        # Under a low rate limit the steps are small, so that each still ends within seconds.
        self._step_size = min(ROWS_PER_STEP, 2 * create_rate or ROWS_PER_STEP)
        self._clock = clock
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def create(self, caller: Caller, request: CampaignRequest, content: bytes) -> Campaign:
        """Make a whole campaign from a file that is in memory."""
        with self.uploads.upload(caller) as upload:
            await upload.add(content)
            run = await self.begin(caller, request, upload)
            async for _ in self.steps(run):
                pass
        return run.campaign

    async def begin(self, caller: Caller, request: CampaignRequest, upload: Upload) -> Run:
        """Check a request and its file, and store the campaign or find the one that it repeats.

        A refusal here has stored nothing.
        """
        name = check_name(request.name)
        digest = await asyncio.to_thread(_digest_of, upload)
        draft = await self._drafter.draft(caller, request, upload)
        now = self._clock()
        wanted = Campaign(
            *(NEW, name, comparable(name), caller.user_id, draft.team_id, draft.plan, digest),
            header=draft.reader.header,
            created_at=now,
            updated_at=now,
        )
        rows = await asyncio.to_thread(draft.reader.step, ROWS_PER_STEP)
        campaign, is_new = await self._find_or_add(caller, wanted, await self._futile(draft, rows))
        return Run(draft, campaign, rows, is_new)

    async def steps(self, run: Run) -> AsyncGenerator[list[BadRow]]:
        """Store the rows that the campaign lacks, and yield the bad ones of each step."""
        rows, place = run.first_rows, 0
        run.first_rows = []
        try:
            while run.campaign.finished_at is None:
                rows = rows or await asyncio.to_thread(run.draft.reader.step, ROWS_PER_STEP)
                step, rows = rows[: self._step_size], rows[self._step_size :]
                # Two runs in one process take turns, so that neither makes links in vain.
                async with self._turns.setdefault(run.campaign.id, asyncio.Lock()):
                    bad_rows = await self._take_step(run, step, place)
                place += len(step)
                yield bad_rows
        except HoplineError as error:
            with suppress(UnavailableError, ConflictError):
                await self._update(run, failure=StoredMessage.of(error.message))
            raise

    def finish_later(self, run: Run, files: ExitStack) -> asyncio.Task[None]:
        """Take a run's steps in the background, and then close `files`, which holds its upload."""

        async def finish() -> None:
            try:
                with files:
                    async for _ in self.steps(run):
                        pass
            except HoplineError as error:
                # The campaign's page has the message. It can quote the sheet, so it is not logged.
                log.warning("campaign stopped", extra={"id": run.campaign.id, "code": error.code})

        task = asyncio.create_task(finish())
        self._tasks.add(task)  # The event loop keeps only a weak reference.
        task.add_done_callback(self._tasks.discard)
        return task

    async def _futile(self, draft: Draft, rows: list[SheetRow]) -> HoplineError | None:
        """Return an error if a short sheet would get no link, so that its name stays free."""
        if not draft.reader.is_exhausted:
            return None
        links = await self._drafter.screened(draft, rows)
        if any(isinstance(link, ValidatedLink) for link in links):
            return None
        error = links[0]
        assert isinstance(error, HoplineError)
        return unreadable(
            "No row can get a link. Line {line}: {why}", line=rows[0].line, why=error.message
        )

    @in_thread
    def _find_or_add(
        self, caller: Caller, wanted: Campaign, refusal: HoplineError | None
    ) -> tuple[Campaign, bool]:
        with self._store.writing() as tables:
            if found := tables.named(wanted.folded_name, wanted.owner_id, wanted.team_id):
                _require_repeat(found, wanted)
                if found.finished_at is None:
                    found = replace(found, failure=None, updated_at=wanted.updated_at)
                    tables.campaigns.put(found)
                return found, False
            if wanted.team_id is not None and not tables.owners.teams_among([wanted.team_id]):
                raise unknown_team()
            if refusal:
                raise refusal
            added = tables.campaigns.add(wanted)
            log_change(tables, caller, added.created_at, added, None, logged_fields(added))
        return added, True

    async def _take_step(self, run: Run, rows: list[SheetRow], place: int) -> list[BadRow]:
        """Store those of the rows that no run has stored. No rows mean the end of the sheet."""
        if not rows:
            await self._update(run, finished_at=self._clock(), percent=100, failure=None)
            return []
        while True:
            await self._reload(run)
            new_rows = rows[run.campaign.rows_read - place :]
            if not new_rows:
                # Skipping what an earlier run stored can take long, and must not look like a stop.
                if self._clock() - run.campaign.updated_at > MAX_SILENCE / 3:
                    await self._update(run)
                return []
            with suppress(_OvertakenError):
                return await self._store_rows(run, new_rows)

    async def _store_rows(self, run: Run, rows: list[SheetRow]) -> list[BadRow]:
        draft, before = run.draft, run.campaign
        links = await self._drafter.links(draft, rows, before.id, uuid4())
        await self._quota.pace(draft.caller, sum(isinstance(x, ValidatedLink) for x in links))
        stored = _StoredStep(before, [])
        percent = draft.reader.percent_after(before.rows_read + len(rows))
        write = partial(self._write, draft.caller, stored, before, rows, percent)
        await self._links.insert_with(links, write)
        run.campaign = stored.campaign
        run.added += len(rows) - len(stored.bad_rows)
        return stored.bad_rows

    def _write(
        self,
        caller: Caller,
        stored: "_StoredStep",
        before: Campaign,
        rows: list[SheetRow],
        percent: int,
        transaction: LinkTransaction,
        outcomes: Sequence[Outcome],
    ) -> None:
        """Store a step's rows in the transaction of their links, and report in `stored`."""
        tables = CampaignTables(transaction.connection)
        campaign = _still_open(tables, before)
        if campaign.rows_read != before.rows_read:
            raise _OvertakenError
        # A run can last for hours, in which its caller may leave the team or lose their key.
        present = tables.present_caller(caller, self._clock())
        if present is None or not may_edit(present, campaign):
            raise ForbiddenError(
                "Whoever sent the file may no longer make its links. "
                "Someone who may can resume the campaign."
            )
        recipients = list(map(_recipient, rows, outcomes))
        tables.recipients.add(campaign.id, campaign.rows_read, recipients)
        stored.bad_rows = [each for _, each in recipients if isinstance(each, BadRow)]
        stored.campaign = replace(
            campaign,
            rows_read=campaign.rows_read + len(rows),
            links=campaign.links + len(rows) - len(stored.bad_rows),
            refused=campaign.refused + len(stored.bad_rows),
            percent=percent,
            failure=None,
            updated_at=self._clock(),
        )
        tables.campaigns.put(stored.campaign)

    @in_thread
    def _reload(self, run: Run) -> None:
        with self._store.reading() as tables:
            run.campaign = _still_open(tables, run.campaign)

    @in_thread
    def _update(self, run: Run, **fields: Any) -> None:
        with self._store.writing() as tables:
            campaign = _still_open(tables, run.campaign)
            if campaign.finished_at is None:
                campaign = replace(campaign, updated_at=self._clock(), **fields)
                tables.campaigns.put(campaign)
        run.campaign = campaign


@dataclass
class _StoredStep:
    campaign: Campaign
    bad_rows: list[BadRow]


def _digest_of(upload: Upload) -> bytes:
    upload.file.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, upload.file), "sha256").digest()


def _require_repeat(found: Campaign, wanted: Campaign) -> None:
    """Refuse a request that has an existing campaign's name, unless it asks for the same."""
    if found.file_digest != wanted.file_digest:
        raise taken_field(
            "name", "is taken by a campaign that was made from another file", "campaign_taken"
        )
    if found.plan != wanted.plan:
        raise taken_field(
            "name", "is taken by a campaign with another target or other options", "campaign_taken"
        )
    if found.header is None and found.finished_at is None:
        raise _closed()


def _still_open(tables: CampaignTables, known: Campaign) -> Campaign:
    """Return a campaign as it is stored now. Raise if a run may no longer add to it."""
    campaign = tables.campaigns.first(id=known.id)
    if campaign is None or campaign.header is None:
        raise _closed()
    if (campaign.owner_id, campaign.team_id) != (known.owner_id, known.team_id):
        raise ConflictError("The campaign has been handed over. Its new owner can resume it.")
    return campaign


def _closed() -> ConflictError:
    return ConflictError(
        "The campaign was deleted or its recipients were forgotten, so it cannot go on."
    )


def _recipient(row: SheetRow, outcome: Outcome) -> tuple[list[Cell], int | BadRow]:
    """Return a row as it is stored. An error that is not about the row stops the whole step."""
    if isinstance(outcome, CreateResult):
        return row.cells, outcome.link.id
    if isinstance(outcome, InvalidError) and outcome.field not in ("domain", "team"):
        return row.cells, BadRow.of(row.line, outcome)
    raise outcome
