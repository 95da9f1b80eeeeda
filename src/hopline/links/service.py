"""What callers can do with links."""

import asyncio
import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hopline.accounts.model import Caller
from hopline.clock import Clock
from hopline.errors import HoplineError, InvalidError, NotFoundError
from hopline.links.codes import CodeRules
from hopline.links.creation import Creation, LinkCreator, Order, Outcome
from hopline.links.grouping import GroupCommit
from hopline.links.listing import Cursor, Listing, Page
from hopline.links.model import (
    DEFAULT_DOMAIN,
    Draft,
    Link,
    LinkKey,
    Options,
    Standing,
    State,
    fingerprint,
)
from hopline.links.ports import LinkStore
from hopline.links.site import Site
from hopline.links.targets import parse_target, refusal

MAX_BATCH = 1000


class LinkService:
    def __init__(
        self, store: LinkStore, creator: LinkCreator, site: Site, codes: CodeRules, clock: Clock
    ) -> None:
        self._store = store
        self._creations = GroupCommit(creator.create)
        self._site = site
        self._codes = codes
        self._clock = clock

    async def create(self, caller: Caller, draft: Draft) -> Creation:
        [outcome] = await self._creations.submit([self._order(caller, draft)])
        if isinstance(outcome, HoplineError):
            raise outcome
        return outcome

    async def create_many(
        self, caller: Caller, drafts: Sequence[Draft | HoplineError]
    ) -> list[Outcome]:
        """Each draft succeeds or fails by itself. An error among the drafts keeps its place."""
        checked = [self._order_or_error(caller, draft) for draft in drafts]
        orders = [order for order in checked if isinstance(order, Order)]
        outcomes = iter(await self._creations.submit(orders) if orders else ())
        return [next(outcomes) if isinstance(order, Order) else order for order in checked]

    async def get(self, code: str) -> Link:
        return _present(await asyncio.to_thread(self._store.find, self._key(code)))

    async def page(self, listing: Listing) -> Page:
        one_more = dataclasses.replace(listing, limit=listing.limit + 1)
        links = await asyncio.to_thread(self._store.select, one_more)
        if len(links) <= listing.limit:
            return Page(links, None)
        return Page(links[:-1], Cursor.after(links[-2], listing.sort))

    async def edit(self, code: str, changes: Mapping[str, object]) -> Link:
        """`changes` holds new values for some of the link's options."""
        return await asyncio.to_thread(self._edit, self._key(code), changes)

    async def delete(self, code: str) -> None:
        await asyncio.to_thread(self._delete, self._key(code))

    def _edit(self, key: LinkKey, changes: Mapping[str, object]) -> Link:
        with self._store.transaction() as transaction:
            old = _present(transaction.find(key))
            options = replace(old.options, **changes)
            if "url" in changes:
                options = self._checked(options)
            if options == old.options:
                return old
            new = replace(
                old,
                options=options,
                fingerprint=old.fingerprint and fingerprint(old.owner_id, old.domain_id, options),
                version=transaction.next_position(),
                updated_at=self._clock(),
            )
            transaction.replace(old, new)
        return new

    def _delete(self, key: LinkKey) -> None:
        with self._store.transaction() as transaction:
            old = _present(transaction.find(key))
            stub = replace(
                old,
                standing=Standing.DELETED,
                options=Options(url=""),
                fingerprint=None,
                version=transaction.next_position(),
                updated_at=self._clock(),
            )
            transaction.replace(old, stub)

    def _key(self, code: str) -> LinkKey:
        stored = self._codes.as_stored(code)
        if stored is None:
            raise _not_found()
        return DEFAULT_DOMAIN, stored

    def _order_or_error(self, caller: Caller, draft: Draft | HoplineError) -> Order | HoplineError:
        try:
            return self._order(caller, draft) if isinstance(draft, Draft) else draft
        except InvalidError as error:
            return error

    def _order(self, caller: Caller, draft: Draft) -> Order:
        options = self._checked(draft.options)
        code = None if draft.code is None else self._codes.check_custom(draft.code)
        shared = draft.reuse and code is None and options.state(self._clock()) is State.ACTIVE
        mark = fingerprint(caller.user_id, DEFAULT_DOMAIN, options) if shared else None
        return Order(caller.user_id, DEFAULT_DOMAIN, code, options, mark)

    def _checked(self, options: Options) -> Options:
        url = parse_target(options.url)
        if self._site.is_short_link(url):
            raise refusal("url", "is a short link of this installation; use its target instead")
        return replace(options, url=url)


def _present(link: Link | None) -> Link:
    if link is None or link.standing is Standing.DELETED:
        raise _not_found()
    return link


def _not_found() -> NotFoundError:
    return NotFoundError("No link has this code.")
