"""Lists and sums the links that a caller may see, and implements Shlink's `findIfExists`."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from hopline.auth.models import Caller, Permission
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import NotFoundError, invalid_field
from hopline.core.records import MAX_OFFSET_LIMIT, MAX_PAGE_SIZE, OffsetLimit, OffsetPage
from hopline.core.text import check_search, fold
from hopline.domains.service import DomainService
from hopline.links.access import may_see, team_of_new_link, visible_scope
from hopline.links.lists import LinkQuery
from hopline.links.models import Lifecycle, Link, LinkOptions, LinkRequest
from hopline.links.scopes import Scope
from hopline.links.service.read import MAX_WAITING_SEARCHES, LinkReadService
from hopline.links.service.totals import MAX_LINKS_IN_SUMS
from hopline.links.store.links import LinkStore
from hopline.links.validation import LinkValidator, check_tags
from hopline.shlink.models import Column, Ordering, ShlinkFilter, Tags
from hopline.shlink.store import ShlinkQueries

# The most links that are sorted in an order that no index has.
MAX_SORTED = 100_000


class ShlinkListService:
    """Returns numbered pages of links, their totals and their tags.

    These reads can scan every link, so they queue for a thread. No list includes archived links.
    """

    def __init__(self, queries: ShlinkQueries, reader: LinkReadService) -> None:
        self._queries = queries
        self._reader = reader
        self._counts = BoundedExecutor("counts", 1, MAX_WAITING_SEARCHES)
        self._searches = BoundedExecutor("searches", 1, MAX_WAITING_SEARCHES, low_priority=True)

    async def page(
        self, caller: Caller, link_filter: ShlinkFilter, ordering: Ordering, window: OffsetLimit
    ) -> OffsetPage[Link]:
        """Return one numbered page of the matching links, with the number of them all."""
        link_filter = _checked(caller, link_filter)
        ids, total = await self._executor_for(link_filter).run(
            self._page, link_filter, ordering, window
        )
        links = await self._reader.with_many_ids(caller, ids)
        if ordering.column is Column.CLICKS:
            links.sort(key=lambda link: (link.clicks, link.id), reverse=ordering.is_descending)
        return OffsetPage(links, total)

    async def count(self, caller: Caller, link_filter: ShlinkFilter) -> int:
        """Return the number of matching links that the caller may see."""
        return await self._executor_for(link_filter).run(
            self._queries.count, _checked(caller, link_filter)
        )

    async def clicks_by_link(self, caller: Caller, link_filter: ShlinkFilter) -> dict[int, int]:
        """Return each matching link's clicks by its id, for a sort that the database cannot do."""
        _check_sortable(await self.count(caller, link_filter))
        link_filter = _checked(caller, link_filter)
        return await self._executor_for(link_filter).run(self._queries.clicks_by_link, link_filter)

    async def clicks(self, caller: Caller) -> int:
        """Return the total clicks of the links that the caller may see, archived ones included."""
        scope, totals = visible_scope(caller), self._reader.totals
        if await totals.are_behind():
            stored = await self._counts.run(self._queries.totals, scope, MAX_LINKS_IN_SUMS + 1)
            if len(stored) <= MAX_LINKS_IN_SUMS:
                return sum(await totals.of(stored))
        return await self._counts.run(self._queries.clicks, scope)

    async def tags_of(self, link_ids: Sequence[int]) -> list[tuple[int, str]]:
        """Return pairs of a link's id and a case-folded tag. This checks no permission.

        Pass only the ids of links that the caller has been allowed to see.
        """
        return await self._counts.run(self._queries.tags_of, link_ids)

    def _executor_for(self, link_filter: ShlinkFilter) -> BoundedExecutor:
        """Return the queue for a filter. Searches have their own, so that counts do not wait."""
        return self._searches if link_filter.text else self._counts

    def _page(
        self, link_filter: ShlinkFilter, ordering: Ordering, window: OffsetLimit
    ) -> tuple[list[int], int]:
        total = None
        if not ordering.column.is_indexed:
            _check_sortable(total := self._queries.count(link_filter))
        limit = min(window.limit or MAX_OFFSET_LIMIT, MAX_OFFSET_LIMIT)
        ids = self._queries.ids(link_filter, ordering, window.skip, limit)
        if total is None:
            # The last page reveals the total, which spares a search its second pass.
            is_last = len(ids) < limit and bool(ids or not window.skip)
            total = window.skip + len(ids) if is_last else self._queries.count(link_filter)
        return ids[: window.size_in(total)], total


def _checked(caller: Caller, link_filter: ShlinkFilter) -> ShlinkFilter:
    """Return the filter validated, and restricted to the links that the caller may see."""
    return replace(
        link_filter,
        scope=visible_scope(caller),
        text=check_search(link_filter.text),
        tags=Tags(check_tags(link_filter.tags.names), link_filter.tags.needs_all),
        without=Tags(check_tags(link_filter.without.names), link_filter.without.needs_all),
    )


def _check_sortable(count: int) -> None:
    if count > MAX_SORTED:
        raise invalid_field(
            "sort", "works on at most {most} links; narrow the list", most=MAX_SORTED
        )


class ExistingLinkFinder:
    """Finds an existing link that can stand in for a new one, by looser rules than `reuse`."""

    def __init__(
        self,
        store: LinkStore,
        reader: LinkReadService,
        domains: DomainService,
        validator: LinkValidator,
    ) -> None:
        self._store = store
        self._reader = reader
        self._domains = domains
        self._validator = validator

    @property
    def generated_length(self) -> int:
        """The length of generated codes, below which a request cannot ask for one."""
        return self._validator.policy.codes.generated_length

    async def find(self, caller: Caller, request: LinkRequest, prefix: str = "") -> Link | None:
        """Return the newest live link that has every field of the request, or None.

        A link with a password or a split never counts. If the request has a code, which no second
        link could have, the link may be any that the caller can see. Without a code, it must be
        where the new link would go: in that team, or among the caller's personal links. Only one
        step of a search is made, because no index has targets. A generated code must follow
        `prefix`.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        registry = await self._domains.current()
        domain_id = registry.check_domain(request.domain).id
        wanted = self._validator.policy.new(request.fields, registry)
        await self._validator.scanner.refresh()
        prefix = self._validator.policy.codes.spell(prefix)
        for link in await self._candidates(caller, request, wanted.url):
            is_seen = may_see(caller, link) and link.domain_id == domain_id
            if is_seen and self._is_open(link) and _fits(link, request, wanted, prefix):
                return (await self._reader.totals.applied_to([link]))[0]
        return None

    async def _candidates(self, caller: Caller, request: LinkRequest, url: str) -> list[Link]:
        if request.code is None:
            team_id = team_of_new_link(caller, request.team)
            scope = Scope.owner(caller.user_id) if team_id is None else Scope.team(team_id)
            query = LinkQuery(limit=MAX_PAGE_SIZE, text=url, scope=scope)
            return (await asyncio.to_thread(self._store.select, query)).links
        try:
            key = await self._reader.key(request.code, request.domain)
        except NotFoundError:
            return []
        link = await asyncio.to_thread(self._store.find, key)
        return [link] if link and link.standing is Lifecycle.PRESENT else []

    def _is_open(self, link: Link) -> bool:
        """Return whether visitors can reach the link's `url`, which a split would prevent."""
        options = link.options
        return self._reader.state_of(link).is_live and not (options.password_hash or options.split)


def _fits(link: Link, request: LinkRequest, wanted: LinkOptions, prefix: str) -> bool:
    """Return whether a link has the form of code and every option that the request names."""
    has_form = request.code is not None or any(
        code.startswith(prefix) and request.code_length in (None, len(code) - len(prefix))
        for code in link.codes
    )
    return has_form and all(
        _comparable(link.options, name) == _comparable(wanted, name) for name in request.fields
    )


def _comparable(options: LinkOptions, name: str) -> object:
    return set(map(fold, options.tags)) if name == "tags" else getattr(options, name)
