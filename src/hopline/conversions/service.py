"""Recording conversions, and listing those of a link."""

import asyncio
from typing import NamedTuple

from hopline.auth.models import Caller, Permission
from hopline.conversions.click_ids import ClickIds
from hopline.conversions.models import Conversion, ConversionRequest, check_conversion, view
from hopline.conversions.store import ConversionStore
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread, retried
from hopline.core.errors import NotFoundError, invalid_field
from hopline.core.records import Paging, RecordPage
from hopline.domains.models import DomainRegistry
from hopline.domains.service import DomainService
from hopline.links.access import may_see, require_right_to_edit
from hopline.links.models import Link
from hopline.links.service.read import LinkReadService
from hopline.storage.repository import page_of


class Recorded(NamedTuple):
    """A conversion with its link. One that is not new is what an earlier request recorded."""

    conversion: Conversion
    link: Link
    is_new: bool


class ConversionService:
    """Records conversions. They get no audit entries, since orders would crowd out the edits."""

    def __init__(
        self,
        store: ConversionStore,
        click_ids: ClickIds,
        links: LinkReadService,
        domains: DomainService,
        clock: Clock,
    ) -> None:
        self._store = store
        self.click_ids = click_ids
        self._links = links
        self._domains = domains
        self._clock = clock

    async def record(self, caller: Caller, request: ConversionRequest) -> Recorded:
        """Record a conversion, unless the link's team or owner has its `external_id` already.

        The click store is not asked, so the click may still be on its way there.
        """
        caller.require_somewhere(Permission.CONVERSIONS_WRITE)
        caller.require_somewhere(Permission.LINKS_WRITE)
        if (click := self.click_ids.open(request.click_id)) is None:
            raise invalid_field("click_id", "must be the whole value of hl_click from a redirect")
        conversion = check_conversion(request, click.link_id, click.microsecond, self._clock())
        registry = await self._domains.current()
        return await asyncio.to_thread(self._add, caller, conversion, registry)

    async def page(
        self, caller: Caller, code: str, domain: str | None, paging: Paging
    ) -> tuple[Link, RecordPage[Conversion]]:
        """Return a link that the caller may read, and a page of its conversions, newest first."""
        link = await self._links.as_stored(caller, code, domain)
        return link, await self._page(link.id, paging)

    @in_thread
    def _page(self, link_id: int, paging: Paging) -> RecordPage[Conversion]:
        with self._store.reading() as tables:
            return page_of(tables.conversions, paging, link_id=link_id)

    @retried
    def _add(self, caller: Caller, conversion: Conversion, registry: DomainRegistry) -> Recorded:
        with self._store.writing() as tables:
            link = _require_right_to_record(caller, tables.link(conversion.link_id))
            if earlier := tables.find_repeated(conversion.external_id, link):
                return Recorded(*earlier, is_new=False)
            conversion = tables.conversions.add(conversion)
            data = view(conversion, link, registry)
            tables.outbox.add_conversion(link, data, conversion.created_at)
        return Recorded(conversion, link, is_new=True)


def _require_right_to_record(caller: Caller, link: Link | None) -> Link:
    """Return the link. One that is deleted and one that is another's give the same error."""
    if link is None or not may_see(caller, link):
        raise NotFoundError("None of your links has this click.")
    require_right_to_edit(caller, link)
    if link.team_id is None or not caller.may_in(link.team_id, Permission.CONVERSIONS_WRITE):
        caller.require(Permission.CONVERSIONS_WRITE)
    return link
