"""Lists, reads, forgets and deletes campaigns, by the rules of `links/access.py`."""

import asyncio
from collections.abc import Callable

from more_itertools import sliced
from msgspec.structs import replace

from hopline.audit.models import audit_entry
from hopline.auth.models import Caller, Permission
from hopline.campaigns.models import MAX_LISTED_BAD_ROWS, BadRow, Campaign, comparable
from hopline.campaigns.store import CampaignStore, CampaignTables, Recipients
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import Message, NotFoundError
from hopline.core.records import Paging, RecordPage, check_id
from hopline.core.text import check_search
from hopline.links.access import may_see, require_right_to_edit, visible_scope
from hopline.storage.repository import with_id

# Recipients are removed this many at a time, so that others can write meanwhile.
ROWS_IN_A_COMMIT = 10_000


class CampaignService:
    """Manages existing campaigns. Whoever may read or edit their links may do so with them."""

    def __init__(self, store: CampaignStore, scrub: Callable[[], None], clock: Clock) -> None:
        """`scrub` overwrites what the links database has deleted, and does blocking I/O."""
        self._store = store
        self._scrub = scrub
        self._clock = clock

    @in_thread
    def page(
        self, caller: Caller, paging: Paging, team: str | None = "", name: str = "", text: str = ""
    ) -> RecordPage[Campaign]:
        """Return a page of the campaigns that the caller may see, newest first.

        `name` must match a whole name, and `text` a part of one, both in any case.
        """
        scope = visible_scope(caller, team)
        before_id = check_id(paging.cursor, "cursor") if paging.cursor else None
        whole, part = comparable(check_search(name)), comparable(check_search(text))
        with self._store.reading() as tables:
            found = tables.newest(scope, paging.limit + 1, before_id, whole, part)
        items = found[: paging.limit]
        return RecordPage(items, str(items[-1].id) if len(found) > len(items) else None)

    @in_thread
    def get(self, caller: Caller, campaign_id: str) -> Campaign:
        """Return a campaign, or raise "not found" if it is missing or hidden from the caller."""
        scope = visible_scope(caller)
        with self._store.reading() as tables:
            campaign = with_id(tables.campaigns, campaign_id, "campaign")
        if not scope.includes(campaign):
            raise campaign_not_found()
        return campaign

    @in_thread
    def bad_rows(self, campaign: Campaign) -> list[BadRow]:
        """Return the first rows that got no link, of a campaign that a caller has been given."""
        if not campaign.refused or campaign.header is None:
            return []
        with self._store.reading() as tables:
            return tables.recipients.bad_rows(campaign, min(campaign.refused, MAX_LISTED_BAD_ROWS))

    async def forget(self, caller: Caller, campaign_id: str) -> None:
        """Drop the recipients' cells. The links stay. A call that was cut off can be repeated."""
        campaign = await self._close(caller, campaign_id)
        if campaign.forgotten_at is None:
            await self._for_all_rows(campaign, Recipients.forget)
            await self._mark_forgotten(caller, campaign)

    async def delete(self, caller: Caller, campaign_id: str) -> None:
        """Delete a campaign and its recipients. Its links stay, since they have been sent out."""
        campaign = await self._close(caller, campaign_id)
        await self._for_all_rows(campaign, Recipients.delete)
        await self._delete_record(caller, campaign)

    @in_thread
    def _close(self, caller: Caller, campaign_id: str) -> Campaign:
        """Drop a campaign's header, after which no run adds rows and no sheet shows cells."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        with self._store.writing() as tables:
            campaign = with_id(tables.campaigns, campaign_id, "campaign")
            if not may_see(caller, campaign):
                raise campaign_not_found()
            require_right_to_edit(caller, campaign)
            tables.campaigns.put(replace(campaign, header=None, failure=None))
        return campaign

    async def _for_all_rows(
        self, campaign: Campaign, change: Callable[[Recipients, int, range], None]
    ) -> None:
        @in_thread
        def commit(places: range) -> None:
            with self._store.writing() as tables:
                change(tables.recipients, campaign.id, places)

        for places in sliced(range(campaign.rows_read), ROWS_IN_A_COMMIT):
            await commit(places)
        await asyncio.to_thread(self._scrub)

    @in_thread
    def _mark_forgotten(self, caller: Caller, campaign: Campaign) -> None:
        with self._store.writing() as tables:
            stored, now = tables.campaigns.first(id=campaign.id), self._clock()
            if stored and stored.forgotten_at is None:
                tables.campaigns.put(replace(stored, forgotten_at=now))
                log_change(tables, caller, now, stored, {}, {"forgotten_at": now})

    @in_thread
    def _delete_record(self, caller: Caller, campaign: Campaign) -> None:
        with self._store.writing() as tables:
            if stored := tables.campaigns.first(id=campaign.id):
                tables.delete(stored)
                log_change(tables, caller, self._clock(), stored, logged_fields(stored), None)


def campaign_not_found() -> NotFoundError:
    return NotFoundError("No {kind} has this id.", kind=Message("campaign"))


def logged_fields(campaign: Campaign) -> dict[str, object]:
    """Return what the audit log says about a campaign. Nothing of it comes from the sheet."""
    plan = campaign.plan
    return {
        "name": campaign.name,
        "url": plan.url,
        "id_column": plan.id_column,
        "tags": list(plan.tags) or None,
        "track_conversions": plan.track_conversions or None,
    }


def log_change(
    tables: CampaignTables,
    caller: Caller,
    now: float,
    campaign: Campaign,
    before: dict[str, object] | None,
    after: dict[str, object] | None,
) -> None:
    """Add an entry about a campaign to the audit log."""
    subject = (campaign.id, campaign.name)
    tables.audit.add(audit_entry(caller, now, "campaign", subject, before, after, campaign.team_id))
