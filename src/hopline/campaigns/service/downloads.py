"""Returns a campaign's sheet with each row's short link and results."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import UTC, datetime, tzinfo

from more_itertools import sliced

from hopline.auth.models import Caller
from hopline.campaigns.models import Campaign, Recipient, SheetFormat, result_columns
from hopline.campaigns.service.campaigns import campaign_not_found
from hopline.campaigns.sheets.writers import Row, writer_for
from hopline.campaigns.store import CampaignStore
from hopline.clicks.models.results import LinkOutcome
from hopline.clicks.service.stats import StatsService
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError
from hopline.domains.service import DomainService
from hopline.links.access import visible_scope
from hopline.links.scopes import Scope

# The click store is asked about this many rows at once. Their cells, which can be large, are read
# in smaller parts.
ROWS_PER_PAGE = 10_000
ROWS_PER_PART = 1000

_NO_LINK = ("", "", "", "")


class SheetService:
    """Writes the sheets that callers download."""

    def __init__(self, store: CampaignStore, domains: DomainService, stats: StatsService) -> None:
        self._store = store
        self._domains = domains
        self._stats = stats

    async def parts(
        self,
        caller: Caller,
        campaign: Campaign,
        sheet_format: SheetFormat,
        clicked: bool | None = None,
        zone: tzinfo = UTC,
    ) -> AsyncIterator[bytes]:
        """Yield the file's parts: all rows, or those whose link was or was not `clicked`.

        A row shows no link if it is bad, or if its link is deleted or hidden from the caller. Such
        a row is left out when `clicked` is given, since there is nothing to send or to count.
        """
        scope = visible_scope(caller)
        if not scope.includes(campaign):
            raise campaign_not_found()
        if campaign.finished_at is None and campaign.header is not None:
            raise ConflictError(
                "Not every row has its link yet. Wait for the campaign to finish, or resume it by "
                "sending the same file again.",
                code="unfinished",
            )
        header = campaign.header or []
        writer = await asyncio.to_thread(
            writer_for, sheet_format, [*header, *result_columns(header)]
        )
        for page in sliced(range(campaign.rows_read), ROWS_PER_PAGE):
            urls = await self._short_urls(scope, campaign, page)
            outcomes = await self._stats.link_outcomes(list(urls)) if urls else {}
            for places in sliced(page, ROWS_PER_PART):
                recipients = await self._recipients(campaign, places)
                rows = _rows(recipients, len(header), urls, outcomes, clicked, zone)
                yield await asyncio.to_thread(writer.add, rows)
        yield await asyncio.to_thread(writer.finish)

    async def _short_urls(self, scope: Scope, campaign: Campaign, places: range) -> dict[int, str]:
        registry = await self._domains.current()

        def read() -> dict[int, str]:
            with self._store.reading() as tables:
                keys = tables.visible_links(scope, tables.recipients.link_ids(campaign.id, places))
            return {link_id: registry.short_url(*key) for link_id, key in keys.items()}

        return await asyncio.to_thread(read)

    @in_thread
    def _recipients(self, campaign: Campaign, places: range) -> list[Recipient]:
        """Read some rows. Raise if they may have been dropped since the download began."""
        with self._store.reading() as tables:
            recipients = tables.recipients.at(campaign.id, places)
            present = tables.campaigns.first(id=campaign.id)
        if present is None or present.header != campaign.header:
            raise ConflictError(
                "The campaign was deleted or its recipients were forgotten, so it cannot go on."
            )
        return recipients


def _rows(
    recipients: list[Recipient],
    columns: int,
    urls: Mapping[int, str],
    outcomes: Mapping[int, LinkOutcome],
    clicked: bool | None,
    zone: tzinfo,
) -> Iterator[Row]:
    for link_id, stored in recipients:
        cells = stored[:columns]  # none, from the moment that forgetting them has begun
        if link_id is None or link_id not in urls:
            if clicked is None:
                yield [*cells, *_NO_LINK]
        elif (outcome := outcomes.get(link_id)) is None:
            if not clicked:
                yield [*cells, urls[link_id], 0, "", 0]
        elif clicked in (None, outcome.clicks > 0):
            first = _written(outcome.first_click, zone)
            yield [*cells, urls[link_id], outcome.clicks, first, outcome.conversions]


def _written(moment: float | None, zone: tzinfo) -> str:
    if moment is None:
        return ""
    text = datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")
    return text.replace("+00:00", "Z")
