"""Lists, pins and unpins hot links on behalf of a caller."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from hopline.audit.models import audit_entry
from hopline.auth.models import Caller, Permission
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError
from hopline.hot.models import HotLink, HotRules
from hopline.hot.store import HotStore
from hopline.links.access import visible_scope
from hopline.links.models import Lifecycle, Link
from hopline.links.service.read import LinkReadService


class HotLinkStatus(NamedTuple):
    """A link together with its entry in the hot set."""

    link: Link
    hot: HotLink


class HotService:
    """The use cases for hot links, with their permissions."""

    def __init__(
        self, store: HotStore, links: LinkReadService, rules: HotRules, clock: Clock
    ) -> None:
        self.rules = rules
        self._store = store
        self._links = links
        self._clock = clock

    async def all(self, caller: Caller, team: str | None = None) -> list[HotLinkStatus]:
        """Return the hot links that the caller may see, the hottest first.

        The hot set holds only ids, so a link that moves to another team is listed there at once.
        """
        scope = visible_scope(caller, team)
        now, stored = self._clock(), await asyncio.to_thread(self._store.links)
        hot = {each.link_id: each for each in stored if each.is_hot(now)}
        links = await self._links.with_many_ids(caller, list(hot))
        return [HotLinkStatus(link, hot[link.id]) for link in links if scope.includes(link)]

    async def pin(self, caller: Caller, code: str, domain: str | None = None) -> HotLinkStatus:
        """Keep a link hot whatever its traffic.

        Raises `ConflictError` if the link is archived, or if too many links are pinned.
        """
        caller.require(Permission.HOT_WRITE)
        link = await self._links.get(caller, code, domain)
        if link.standing is Lifecycle.ARCHIVED:
            raise ConflictError(
                "An archived link cannot be pinned. Edit it to bring it back.", code="link_archived"
            )
        return HotLinkStatus(link, await self._set_pin(caller, link, True))

    async def unpin(self, caller: Caller, code: str, domain: str | None = None) -> None:
        """Remove a link's pin. It stays hot for as long as its traffic or its CDN time lasts."""
        caller.require(Permission.HOT_WRITE)
        await self._set_pin(caller, await self._links.get(caller, code, domain), False)

    @in_thread
    def _set_pin(self, caller: Caller, link: Link, is_pinned: bool) -> HotLink:
        now = self._clock()
        with self._store.transaction() as transaction:
            links = {each.link_id: each for each in transaction.links}
            old = links.get(link.id) or HotLink.of(link)
            if old.is_pinned == is_pinned:
                return old
            if is_pinned and sum(each.is_pinned for each in links.values()) >= self.rules.limit:
                raise ConflictError(
                    "{most} links are pinned, which is the most. Unpin one first.",
                    code="too_many_pins",
                    most=self.rules.limit,
                )
            links[link.id] = new = replace(old, is_pinned=is_pinned)
            transaction.replace(self.rules.hottest(links.values(), now), now)
            states = {"pinned": old.is_pinned}, {"pinned": is_pinned}
            subject = (link.id, link.code)
            transaction.log(audit_entry(caller, now, "link", subject, *states, link.team_id))
        return new
