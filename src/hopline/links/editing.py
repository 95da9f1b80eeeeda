"""What callers can do to links that exist."""

import asyncio
from functools import partial

from msgspec.structs import replace

from hopline.accounts.audit import entry_for
from hopline.accounts.model import Caller
from hopline.accounts.permissions import Permission
from hopline.clock import Clock
from hopline.errors import UnauthorizedError
from hopline.links.checks import LinkChecks, objection, without_password
from hopline.links.domains import DomainService
from hopline.links.listing import Cursor, Listing, Sort
from hopline.links.model import Choices, Link, LinkKey, Options, Standing, fingerprint
from hopline.links.ports import LinkStore, LinkTransaction
from hopline.links.reading import LinkReader, seen_by
from hopline.threads import in_thread

LINKS_IN_A_COMMIT = 100


class LinkEditor:
    def __init__(
        self,
        store: LinkStore,
        reader: LinkReader,
        domains: DomainService,
        checks: LinkChecks,
        clock: Clock,
    ) -> None:
        self._store = store
        self._reader = reader
        self._domains = domains
        self._checks = checks
        self._clock = clock

    async def edit(
        self, caller: Caller, code: str, choices: Choices, domain: str | None = None
    ) -> Link:
        """Any edit brings an archived link back."""
        caller.require(Permission.LINKS_WRITE)
        key = await self._reader.key(code, domain)
        old = _changeable_by(caller, await asyncio.to_thread(self._store.find, key))
        options = self._checks.policy.edited(old, without_password(choices), self._domains.site)
        # Only new targets, so that a blocked link can still be disabled or pointed elsewhere.
        screening = await self._checks.screen.examine({*options.targets} - {*old.options.targets})
        if error := objection(options, screening):
            raise error
        link = await self._edit(caller, key, await self._checks.with_hash(choices))
        await self._checks.follow_up([link], screening)
        return link

    async def delete(self, caller: Caller, code: str, domain: str | None = None) -> None:
        caller.require(Permission.LINKS_WRITE)
        await self._delete(caller, await self._reader.key(code, domain))

    def allow_disabling_all(self, caller: Caller) -> None:
        needed = (Permission.LINKS_WRITE, Permission.LINKS_READ_ALL, Permission.LINKS_WRITE_ALL)
        caller.require_all(needed, "disable a user's links")

    async def disable_all(self, caller: Caller, owner_id: int) -> None:
        """In many commits, so that others can write meanwhile. It is safe to repeat."""
        self.allow_disabling_all(caller)
        cursor = await self._disable_some(caller, owner_id, None)
        while cursor:
            cursor = await self._disable_some(caller, owner_id, cursor)

    @in_thread
    def _edit(self, caller: Caller, key: LinkKey, choices: Choices) -> Link:
        with self._store.transaction() as transaction:
            if caller.user_id and transaction.disabled_among([caller.user_id]):
                raise UnauthorizedError("This account has just been disabled.")
            old = _changeable_by(caller, transaction.find(key))
            options = self._checks.policy.edited(old, choices, self._domains.site)
            if options == old.options and old.standing is Standing.PRESENT:
                return old
            return self._write(transaction, caller, old, options)

    @in_thread
    def _delete(self, caller: Caller, key: LinkKey) -> None:
        with self._store.transaction() as transaction:
            old = _changeable_by(caller, transaction.find(key))
            version, now = transaction.next_position(), self._clock()
            gone = replace(old, standing=Standing.DELETED, version=version, updated_at=now)
            transaction.replace(old, gone)
            transaction.log([entry_for(caller, now, "link", (old.id, old.code), old.options, None)])

    @in_thread
    def _disable_some(self, caller: Caller, owner_id: int, after: Cursor | None) -> Cursor | None:
        page = self._store.select(Listing(Sort.OLDEST, LINKS_IN_A_COMMIT, after, owner_id=owner_id))
        with self._store.transaction() as transaction:
            for listed in page.links:
                link = transaction.find(listed.key)
                is_same = link and link.id == listed.id and link.standing is Standing.PRESENT
                if link and is_same and link.options.enabled:
                    self._write(transaction, caller, link, replace(link.options, enabled=False))
        return page.next_cursor

    def _write(
        self, transaction: LinkTransaction, caller: Caller, old: Link, options: Options
    ) -> Link:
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
        subject = (old.id, old.code)
        transaction.log([entry_for(caller, new.updated_at, "link", subject, old.options, options)])
        return new


def _changeable_by(caller: Caller, link: Link | None) -> Link:
    link = seen_by(caller, link)
    if link.owner_id != caller.user_id:
        caller.require(Permission.LINKS_WRITE_ALL)
    return link


def _fingerprint_after(old: Link, options: Options) -> bytes | None:
    mark = partial(fingerprint, old.owner_id, old.domain_id, old.unlisted_length)
    # An end that came from the operator's lifetime was not part of the request.
    has_operators_end = old.fingerprint == mark(replace(old.options, expires_at=None))
    if has_operators_end and options.expires_at == old.options.expires_at:
        options = replace(options, expires_at=None)
    return old.fingerprint and mark(options)
