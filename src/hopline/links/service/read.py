"""Finds, lists and searches the links that a caller may see."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial
from urllib.parse import quote

from more_itertools import chunked

from hopline.audit.models import AuditEntry
from hopline.auth.models import ANONYMOUS, OPERATOR, Caller, Permission
from hopline.core.clock import Clock
from hopline.core.concurrency import BoundedExecutor, in_thread
from hopline.core.errors import NotFoundError, invalid_field
from hopline.core.records import MAX_PAGE_SIZE, NEW, Paging, RecordPage, check_id
from hopline.domains.models import Domain
from hopline.domains.service import DomainService
from hopline.links.access import link_not_found, require_readable, visible_scope
from hopline.links.codes import CodeRules
from hopline.links.lists import Cursor, LinkPage, LinkQuery, Sort
from hopline.links.models import Link, LinkKey, State, UrlScanner
from hopline.links.resolution import ResolvedPath, host_and_path, resolve
from hopline.links.service.totals import CurrentTotals
from hopline.links.store.links import LinkStore
from hopline.links.store.search import is_search
from hopline.links.validation import check_tag_filter

# After this many steps a search returns what it has found, with a cursor to go on from.
MAX_SEARCH_STEPS = 500
MAX_WAITING_SEARCHES = 32
# The links in one step of a search by state, which checks each against the blocklist.
SCREENED_IN_A_STEP = 100

# The error code for an address that cannot be a short link.
NO_CODE = "no_code"

_Select = Callable[[LinkQuery], LinkPage]


class LinkReadService:
    """Reads links for a caller.

    A read also refreshes the domains and the blocklist, so that the links that it returns can be
    shown with their short URLs and their states. Their totals of clicks are current too.
    """

    def __init__(
        self,
        store: LinkStore,
        domains: DomainService,
        codes: CodeRules,
        scanner: UrlScanner,
        totals: CurrentTotals,
        clock: Clock,
    ) -> None:
        self.totals = totals
        self._store = store
        self._domains = domains
        self._codes = codes
        self._scanner = scanner
        self._clock = clock
        self._searches = BoundedExecutor("searches", 1, MAX_WAITING_SEARCHES, low_priority=True)

    async def key(self, code: str, host: str | None) -> LinkKey:
        """Return the key that a caller names: by a code, or by a short URL's path and host.

        A code's slashes may still be escaped, as the routes take them.
        """
        registry, code = await self._domains.current(), code.replace("%2F", "/")
        if code.startswith("/") and (not host or registry.knows(host)):
            address = resolve(registry, self._codes, host or "", quote(code, errors="replace"))
            if not address.candidates:
                raise link_not_found()
            return address.domain.id, address.candidates[0].code
        if (domain := registry.resolve(host)) is None:
            raise NotFoundError("No domain has this host.", field="domain")
        if (stored := self._codes.as_stored(code)) is None:
            raise link_not_found()
        return domain.id, stored

    async def at(self, caller: Caller, address: ResolvedPath) -> Link:
        """Return the link that a visitor would reach at an address, with its stored total."""
        caller.require_somewhere(Permission.LINKS_READ)
        return require_readable(caller, await asyncio.to_thread(self._store.find_at, address))

    async def get(self, caller: Caller, code: str, domain: str | None = None) -> Link:
        """Return the link with a code, even an archived one, if the caller may see it."""
        caller.require_somewhere(Permission.LINKS_READ)
        are_behind = await self.totals.are_behind()
        link = await self.as_stored(caller, code, domain)
        return (await self.totals.applied_to([link]))[0] if are_behind else link

    async def as_stored(self, caller: Caller, code: str, domain: str | None = None) -> Link:
        """Do as `get` does without asking the click store, for callers that need no total."""
        caller.require_somewhere(Permission.LINKS_READ)
        link = await asyncio.to_thread(self._store.find, await self.key(code, domain))
        await self._scanner.refresh()
        return require_readable(caller, link)

    async def in_trash(self, caller: Caller, code: str, domain: str | None = None) -> Link | None:
        """Return the link with a code that went to the trash last, if the caller may see it."""
        scope = visible_scope(caller)
        link = await asyncio.to_thread(self._store.last_trashed, await self.key(code, domain))
        return (await self.totals.applied_to([link]))[0] if link and scope.includes(link) else None

    @in_thread
    def ids_by_key(self, caller: Caller, keys: Collection[LinkKey]) -> dict[LinkKey, int]:
        """Return the ids of the links with these keys, for a caller who may see every link."""
        caller.require(Permission.LINKS_READ_ALL)
        return self._store.find_ids(keys)

    async def page(self, caller: Caller, query: LinkQuery) -> LinkPage:
        """Return one page of the links that match the query and that the caller may see.

        If the query's text is one of this installation's short URLs, the page has just that link.
        If it is one of the domains, the page has that domain's links too.

        The stored totals decide which links are on a page by clicks, and make its cursor. The
        current ones decide the order within it.
        """
        query = query.within(visible_scope(caller))
        are_behind = await self.totals.are_behind()
        if domain := await self._domain_named(query.text):
            query = dataclasses.replace(query, text_domain_id=domain.id)
        if link := await self._at_short_url(query.text):
            page = await self._page_with_only(link, query)
        elif is_search(query):
            page = await self._search(query)
        else:
            page = await asyncio.to_thread(self._store.select, query)
        await self.refresh_for(page.links)
        links = await self.totals.applied_to(page.links) if are_behind else page.links
        if query.sort is Sort.MOST_CLICKED:
            links = sorted(links, key=lambda link: (link.clicks, link.id), reverse=True)
        return LinkPage(links, page.next_cursor)

    async def ids(
        self,
        caller: Caller,
        tags: Sequence[str] = (),
        domain: str | None = None,
        team: str | None = None,
    ) -> Sequence[int] | None:
        """Return the ids of the caller's visible links with these tags and this domain.

        Archived links are included. The result is None if nothing is filtered out, which means all
        links.
        """
        query = await self.selection(caller, tags, domain, team)
        if query == LinkQuery():
            return None
        return await self._searches.run(self._store.ids_in, query)

    async def imported_clicks(
        self,
        caller: Caller,
        tags: Sequence[str] = (),
        domain: str | None = None,
        team: str | None = None,
    ) -> int:
        """Return the sum of the imported totals of the links that `ids` selects."""
        query = await self.selection(caller, tags, domain, team)
        return await asyncio.to_thread(self._store.imported_clicks_in, query)

    async def pages(
        self,
        caller: Caller,
        tags: Sequence[str] = (),
        domain: str | None = None,
        team: str | None = None,
    ) -> AsyncIterator[list[Link]]:
        """Yield all links that the caller may see, archived ones too, oldest first.

        This is for exports, so it raises `UnavailableError` sooner than yield a total that is low.
        """
        selection = await self.selection(caller, tags, domain, team)
        are_behind = await self.totals.are_behind_or_raise()
        pages = self._store.walk(dataclasses.replace(selection, limit=MAX_PAGE_SIZE))
        while (links := await asyncio.to_thread(lambda: next(pages, None))) is not None:
            await self.refresh_for(links)
            yield await self.totals.applied_or_raise(links) if are_behind else links

    async def with_ids(self, caller: Caller, link_ids: Collection[int]) -> list[Link]:
        """Return those of up to 1,000 links that the caller may see, in the order of the ids.

        Archived links are included.
        """
        check_count(link_ids)
        return await self.with_many_ids(caller, list(link_ids))

    async def with_many_ids(self, caller: Caller, link_ids: Sequence[int]) -> list[Link]:
        """Return what `with_ids` does, for any number of ids."""
        are_behind = bool(link_ids) and await self.totals.are_behind()
        links = await self.as_stored_with_ids(caller, link_ids)
        return await self.totals.applied_to(links) if are_behind else links

    async def as_stored_with_ids(self, caller: Caller, link_ids: Sequence[int]) -> list[Link]:
        """Do as `with_many_ids` does without asking the click store."""
        scope = visible_scope(caller)
        seen: dict[int, Link] = {}
        for chunk in chunked(link_ids, MAX_PAGE_SIZE):
            found = await asyncio.to_thread(self._store.find_by_ids, chunk)
            seen |= {link.id: link for link in found if scope.includes(link)}
        await self.refresh_for(seen.values())
        return [seen[link_id] for link_id in dict.fromkeys(link_ids) if link_id in seen]

    @in_thread
    def history(self, caller: Caller, link: Link, paging: Paging) -> RecordPage[AuditEntry]:
        """Return a page of a link's audit entries, newest first.

        The last entry of the last page is always the link's creation.
        """
        caller.require_somewhere(Permission.LINKS_READ)
        page = self._store.entries_about(require_readable(caller, link).id, paging)
        if page.next_cursor or (page.items and page.items[-1].action == "create"):
            return page
        return RecordPage([*page.items, self._creation_of(link)], None)

    async def probe(self) -> None:
        """Raise `UnavailableError` if links cannot be read."""
        page = await asyncio.to_thread(self._store.select, LinkQuery(limit=1))
        await self.refresh_for(page.links)

    def state_of(self, link: Link) -> State:
        """Return a link's state now, by the blocklist as it was last refreshed."""
        return link.state(self._clock(), self._scanner.blocks(link.options.targets))

    def owner_name(self, owner_id: int | None) -> str:
        """Return the owner's email, "operator" or "anonymous". Does blocking I/O."""
        if owner_id:
            return self._store.email_of(owner_id) or f"#{owner_id}"
        return (OPERATOR if owner_id is None else ANONYMOUS).name

    async def selection(
        self,
        caller: Caller,
        tags: Sequence[str],
        domain: str | None,
        team: str | None,
        campaign: str | None = None,
    ) -> LinkQuery:
        """Return the query for the caller's visible links that match these filters."""
        scope, registry = visible_scope(caller, team), await self._domains.current()
        domain_id = registry.check_domain(domain).id if domain else None
        return LinkQuery(
            scope=scope,
            tags=check_tag_filter(tags),
            campaign_id=check_id(campaign, "campaign") if campaign else None,
            domain_id=domain_id if len(registry.by_id) > 1 else None,
        )

    def _creation_of(self, link: Link) -> AuditEntry:
        """Build the entry for a link's creation, where the audit log has none.

        That is so for a link that was created in a batch, or before the log's oldest entry.
        """
        owner_id = self._store.first_owner_of(link)
        at, actor = link.created_at, self.owner_name(owner_id)
        return AuditEntry(NEW, at, actor, owner_id, None, "create", "link", link.id, link.code, {})

    async def refresh_for(self, links: Collection[Link]) -> None:
        """Make sure that these links' domains are known, and that the blocklist is current."""
        await self._domains.current(link.domain_id for link in links)
        await self._scanner.refresh()

    async def _domain_named(self, text: str) -> Domain | None:
        """Return the domain whose host or home address a search text is."""
        if not (host := text.rpartition("://")[2].rstrip("/")):
            return None
        return (await self._domains.current()).resolve(host)

    async def _at_short_url(self, text: str) -> Link | None:
        """Return the link that a search text leads to, if it is one of this installation's URLs."""
        if "/" not in text:
            return None
        registry = await self._domains.current()
        host, path = host_and_path(text.strip() if "://" in text else f"http://{text.strip()}")
        if not registry.knows(host):
            return None
        address = resolve(registry, self._codes, host, path)
        return await asyncio.to_thread(self._store.find_at, address)

    async def _page_with_only(self, link: Link, query: LinkQuery) -> LinkPage:
        """Return a page with just this link, or an empty one if the other filters leave it out."""
        await self._scanner.refresh()
        just_before = Cursor(Sort.NEWEST, link.listed_at, link.id + 1)
        from_link = dataclasses.replace(
            query, text="", sort=Sort.NEWEST, after=just_before, limit=1, now=self._clock()
        )
        page = await self._searches.run(self._search_step, self._store.select, from_link)
        return LinkPage([each for each in page.links if each.id == link.id], None)

    async def _search(self, query: LinkQuery) -> LinkPage:
        """Search in short steps, so that no read stays open for long and searches take turns.

        Common words fill the page in the first step, which is short, or else in the second. For
        others, the search index is asked.
        """
        await self._scanner.refresh()
        links: list[Link] = []
        cursor, now = query.after, self._clock()
        select: _Select = partial(self._store.select, is_first=bool(query.text))
        may_ask_index = bool(query.text)
        for number in range(MAX_SEARCH_STEPS):
            limit = SCREENED_IN_A_STEP if query.state else query.limit - len(links)
            rest = dataclasses.replace(query, limit=limit, after=cursor, now=now)
            step = await self._searches.run(self._search_step, select, rest)
            links += step.links
            cursor = step.next_cursor
            if cursor is None or len(links) >= query.limit:
                break
            if number == 0 and links:
                select = self._store.select  # The words seem common, so one whole step may do.
            elif may_ask_index:
                select = await self._searches.run(self._quickest_select, query)
                may_ask_index = False
        if len(links) > query.limit:
            del links[query.limit :]
            cursor = Cursor.at(links[-1], query.sort)
        return LinkPage(links, cursor)

    def _quickest_select(self, query: LinkQuery) -> _Select:
        """Return the function for a search's further steps, which uses the index if that helps."""
        if (entries := self._store.shortlist(query)) is None:
            return self._store.select
        return partial(self._store.select_among, entries=entries)

    def _search_step(self, select: _Select, query: LinkQuery) -> LinkPage:
        """Read one step of a search, and apply the blocklist to a filter by state."""
        page = select(query)
        if query.state is None:
            return page
        links = [link for link in page.links if self.state_of(link) is query.state]
        return LinkPage(links, page.next_cursor)


def check_count(link_ids: Collection[int]) -> None:
    """Refuse more ids than one request may name."""
    if len(link_ids) > MAX_PAGE_SIZE:
        raise invalid_field("links", "must have at most {most} items", most=MAX_PAGE_SIZE)


class ShortUrls:
    """Finds the link that an edge would have redirected a request to."""

    def __init__(self, reader: LinkReadService, domains: DomainService, codes: CodeRules) -> None:
        self._reader = reader
        self._domains = domains
        self._codes = codes

    async def key_at(self, host: str, path: str) -> LinkKey:
        """Return the first key that `link_at` tries, for looking up many addresses at once.

        Raise "not found" unless any link with that key, custom or generated, is the one meant.
        """
        address = await self._address(host, path)
        if not (first := address.candidates[0]).finds_custom:
            raise link_not_found()
        return address.domain.id, first.code

    async def link_at(self, caller: Caller, host: str, path: str) -> Link:
        """Return the link at a host and path. The error has the code `NO_CODE` if none could be."""
        address = await self._address(host, path)
        try:
            return await self._reader.at(caller, address)
        except NotFoundError:
            if self._codes.is_reserved(address.candidates[0].code):
                raise _no_code() from None
            raise

    async def _address(self, host: str, path: str) -> ResolvedPath:
        address = resolve(await self._domains.current(), self._codes, host, path)
        if address.wants_preview or not address.candidates:
            raise _no_code()
        return address


def _no_code() -> NotFoundError:
    return NotFoundError("This address is no short link.", field="short_url", code=NO_CODE)
