"""What callers can do with links."""

import asyncio
import dataclasses
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from hopline.accounts.model import Caller
from hopline.accounts.passwords import Passwords
from hopline.clock import Clock
from hopline.errors import HoplineError, NotFoundError, invalid_field
from hopline.links.codes import CodeRules
from hopline.links.creation import Creation, LinkCreator, Order, Outcome
from hopline.links.domains import DomainService
from hopline.links.grouping import GroupCommit
from hopline.links.listing import Listing, Page
from hopline.links.model import (
    Choices,
    Draft,
    Link,
    LinkKey,
    Options,
    Standing,
    State,
    fingerprint,
)
from hopline.links.policy import LinkPolicy
from hopline.links.ports import LinkStore
from hopline.links.site import Site
from hopline.links.texts import check_password
from hopline.threads import Pool

MAX_BATCH = 1000
MAX_SEARCH_STEPS = 500
MAX_WAITING_SEARCHES = 32


class LinkService:
    def __init__(
        self,
        store: LinkStore,
        creator: LinkCreator,
        domains: DomainService,
        codes: CodeRules,
        policy: LinkPolicy,
        clock: Clock,
    ) -> None:
        self._store = store
        self._creations = GroupCommit(creator.create)
        self._domains = domains
        self._codes = codes
        self._policy = policy
        self._clock = clock
        self._passwords = Passwords()
        self._searches = Pool("searches", 1, MAX_WAITING_SEARCHES, yields=True)

    async def create(self, caller: Caller, draft: Draft) -> Creation:
        [outcome] = await self.create_many(caller, [draft])
        if isinstance(outcome, HoplineError):
            raise outcome
        return outcome

    async def create_many(
        self, caller: Caller, drafts: Sequence[Draft | HoplineError]
    ) -> list[Outcome]:
        """Each draft succeeds or fails by itself. An error among the drafts keeps its place."""
        site = await self._domains.current()
        checked: list[Order | HoplineError] = []
        for draft in drafts:
            try:
                checked.append(
                    await self._order(caller, draft, site) if isinstance(draft, Draft) else draft
                )
            except HoplineError as error:
                checked.append(error)
        orders = [order for order in checked if isinstance(order, Order)]
        outcomes = iter(await self._creations.submit(orders) if orders else ())
        return [next(outcomes) if isinstance(order, Order) else order for order in checked]

    async def get(self, code: str, domain: str | None = None) -> Link:
        return _existing(await asyncio.to_thread(self._store.find, await self._key(code, domain)))

    async def page(self, listing: Listing) -> Page:
        if listing.is_search:
            page = await self._search(listing)
        else:
            page = await asyncio.to_thread(self._store.select, listing)
        await self._domains.current(link.domain_id for link in page.links)
        return page

    async def edit(self, code: str, choices: Choices, domain: str | None = None) -> Link:
        """Any edit brings an archived link back."""
        key = await self._key(code, domain)
        return await asyncio.to_thread(self._edit, key, await self._with_hash(choices))

    async def delete(self, code: str, domain: str | None = None) -> None:
        await asyncio.to_thread(self._delete, await self._key(code, domain))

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

    def _edit(self, key: LinkKey, choices: Choices) -> Link:
        with self._store.transaction() as transaction:
            old = _existing(transaction.find(key))
            options = self._policy.edited(old, choices, self._domains.site)
            if options == old.options and old.standing is Standing.PRESENT:
                return old
            # Uses are not counted while there is no limit, so a new one starts from the clicks.
            is_newly_limited = options.max_clicks and not old.options.max_clicks
            new = replace(
                old,
                standing=Standing.PRESENT,
                options=options,
                uses=max(old.uses, old.clicks) if is_newly_limited else old.uses,
                fingerprint=_fingerprint_after(old, options),
                version=transaction.next_position(),
                updated_at=self._clock(),
            )
            transaction.replace(old, new)
        return new

    def _delete(self, key: LinkKey) -> None:
        with self._store.transaction() as transaction:
            old = _existing(transaction.find(key))
            version, now = transaction.next_position(), self._clock()
            transaction.replace(
                old, replace(old, standing=Standing.DELETED, version=version, updated_at=now)
            )

    async def _key(self, code: str, host: str | None) -> LinkKey:
        domain = (await self._domains.current()).chosen(host)
        if domain is None:
            raise NotFoundError("No domain has this host.", field="domain")
        if (stored := self._codes.as_stored(code)) is None:
            raise _not_found()
        return domain.id, stored

    async def _order(self, caller: Caller, draft: Draft, site: Site) -> Order:
        domain_id = site.check_domain(draft.domain).id
        code, length = draft.code, draft.code_length
        if code is not None:
            code = self._codes.check_custom(code)
        if length is not None:
            if code is not None:
                raise invalid_field("code_length", "cannot go with a code of your own")
            self._codes.check_length(length)
        choices = draft.choices
        if "password" in choices:
            # Checked first, so that a batch of bad links does not wait for its hashes.
            self._policy.new({k: v for k, v in choices.items() if k != "password"}, site)
            choices = await self._with_hash(choices)
        sent, now = self._policy.new(choices, site), self._clock()
        is_shared = draft.reuse and code is None and _can_be_shared(sent, now)
        mark = fingerprint(caller.user_id, domain_id, length, sent) if is_shared else None
        options = self._policy.with_lifetime(sent, now)
        return Order(caller.user_id, domain_id, code, length, options, mark)

    async def _with_hash(self, choices: Choices) -> Choices:
        hashed = dict(choices)
        if (password := hashed.pop("password", None)) is not None:
            hashed["password_hash"] = await self._passwords.hash(check_password(password))
        elif "password" in choices:
            hashed["password_hash"] = None
        return hashed


def _fingerprint_after(old: Link, options: Options) -> bytes | None:
    mark = partial(fingerprint, old.owner_id, old.domain_id, old.unlisted_length)
    # An end that came from the operator's lifetime was not part of the request.
    has_operators_end = old.fingerprint == mark(replace(old.options, expires_at=None))
    if has_operators_end and options.expires_at == old.options.expires_at:
        options = replace(options, expires_at=None)
    return old.fingerprint and mark(options)


def _can_be_shared(options: Options, now: float) -> bool:
    if options.password_hash or options.max_clicks:
        return False
    return options.state(now) in (State.ACTIVE, State.SCHEDULED)


def _existing(link: Link | None) -> Link:
    if link is None or link.standing is Standing.DELETED:
        raise _not_found()
    return link


def _not_found() -> NotFoundError:
    return NotFoundError("No link has this code.")
