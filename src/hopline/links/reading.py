"""What callers can learn about links."""

import asyncio
import dataclasses
from collections.abc import Sequence

from hopline.accounts.model import Caller
from hopline.accounts.permissions import Permission
from hopline.errors import NotFoundError
from hopline.links.codes import CodeRules
from hopline.links.domains import DomainService
from hopline.links.listing import NO_OWNER, Listing, Page
from hopline.links.model import Link, LinkKey, Standing
from hopline.links.ports import LinkStore, Screen
from hopline.threads import Pool

MAX_SEARCH_STEPS = 500
MAX_WAITING_SEARCHES = 32


class LinkReader:
    """After a read, the domains and the blocklist are fresh enough to show its links."""

    def __init__(
        self, store: LinkStore, domains: DomainService, codes: CodeRules, screen: Screen
    ) -> None:
        self._store = store
        self._domains = domains
        self._codes = codes
        self._screen = screen
        self._searches = Pool("searches", 1, MAX_WAITING_SEARCHES, yields=True)

    async def key(self, code: str, host: str | None) -> LinkKey:
        domain = (await self._domains.current()).chosen(host)
        if domain is None:
            raise NotFoundError("No domain has this host.", field="domain")
        if (stored := self._codes.as_stored(code)) is None:
            raise _not_found()
        return domain.id, stored

    async def get(self, caller: Caller, code: str, domain: str | None = None) -> Link:
        caller.require(Permission.LINKS_READ)
        link = await asyncio.to_thread(self._store.find, await self.key(code, domain))
        await self._screen.refresh()
        return seen_by(caller, link)

    async def page(self, caller: Caller, listing: Listing) -> Page:
        if (own := _scope(caller)) is not None:
            if listing.owner_id not in (None, own):
                return Page([], None)
            listing = dataclasses.replace(listing, owner_id=own)
        if listing.is_search:
            page = await self._search(listing)
        else:
            page = await asyncio.to_thread(self._store.select, listing)
        await self._domains.current(link.domain_id for link in page.links)
        await self._screen.refresh()
        return page

    async def visible_ids(self, caller: Caller) -> Sequence[int] | None:
        """None for a caller who sees all links."""
        own = _scope(caller)
        return None if own is None else await self._searches.run(self._store.ids_of, own)

    async def _search(self, listing: Listing) -> Page:
        """In short steps, so that no read stays open for long and searches take turns."""
        links: list[Link] = []
        cursor = listing.after
        for _ in range(MAX_SEARCH_STEPS):
            rest = dataclasses.replace(listing, limit=listing.limit - len(links), after=cursor)
            step = await self._searches.run(self._store.select, rest)
            links += step.links
            cursor = step.next_cursor
            if cursor is None or len(links) == listing.limit:
                break
        return Page(links, cursor)


def seen_by(caller: Caller, link: Link | None) -> Link:
    """A link that the caller may not see is like one that is not there."""
    if link is None or link.standing is Standing.DELETED:
        raise _not_found()
    if link.owner_id != caller.user_id and not caller.may(Permission.LINKS_READ_ALL):
        raise _not_found()
    return link


def _scope(caller: Caller) -> int | None:
    """The one owner whose links the caller sees, or None for all."""
    caller.require(Permission.LINKS_READ)
    if caller.may(Permission.LINKS_READ_ALL):
        return None
    return NO_OWNER if caller.user_id is None else caller.user_id


def _not_found() -> NotFoundError:
    return NotFoundError("No link has this code.")
