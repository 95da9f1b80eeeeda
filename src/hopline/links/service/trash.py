"""Restores deleted links from the trash, and erases links for good.

`LinkEditService` deletes links, and `LinkReadService` lists the trash.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from hopline.audit.models import audit_entry
from hopline.auth.models import Caller, Permission
from hopline.core.clock import Clock
from hopline.core.errors import ConflictError, ForbiddenError, NotFoundError
from hopline.links.access import (
    link_not_found,
    may_reuse_deleted_code,
    may_see,
    require_right_to_edit,
)
from hopline.links.aliases import refuse_alias
from hopline.links.file_names import file_name_error
from hopline.links.models import Lifecycle, Link, LinkKey
from hopline.links.service.read import LinkReadService
from hopline.links.service.writing import (
    Outcomes,
    fingerprint_after,
    in_commits,
    link_entry,
    store_deletion,
    transaction_of,
)
from hopline.links.store.links import LinkStore
from hopline.links.store.transaction import LinkTransaction


class TrashService:
    """Restores and erases links, for callers who may edit them."""

    def __init__(
        self, store: LinkStore, reader: LinkReadService, retention: int, clock: Clock
    ) -> None:
        self.retention = retention  # how many seconds a link stays in the trash
        self._store = store
        self._reader = reader
        self._clock = clock

    async def restore(
        self, caller: Caller, code: str, domain: str | None = None, link_id: int | None = None
    ) -> Link:
        """Bring a link back with its id and clicks: the one with `link_id`, or the last deleted."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        key = await self._reader.key(code, domain)
        link = await asyncio.to_thread(self._restore_one, caller, key, link_id)
        await self._reader.refresh_for([link])
        return (await self._reader.totals.applied_to([link]))[0]

    async def restore_many(self, caller: Caller, link_ids: Sequence[int]) -> Outcomes:
        """Restore up to 1,000 links. Each succeeds or fails by itself."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        return await in_commits(link_ids, partial(self._restore_chunk, caller))

    async def erase(
        self, caller: Caller, code: str, domain: str | None = None, link_id: int | None = None
    ) -> None:
        """Delete a link with all that is known about it but its tombstone. It is safe to repeat.

        It may be in use or deleted. `link_id` can name an earlier link whose code another has now.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        await asyncio.to_thread(self._erase, caller, await self._reader.key(code, domain), link_id)

    def _restore_one(self, caller: Caller, key: LinkKey, link_id: int | None) -> Link:
        with transaction_of(self._store, caller) as transaction:
            return self._restore(transaction, caller, key, link_id)

    def _restore_chunk(self, caller: Caller, link_ids: list[int]) -> Outcomes:
        keys = {link.id: link.key for link in self._store.trashed_with_ids(link_ids)}
        outcomes: Outcomes = dict.fromkeys(link_ids, _not_in_trash())
        with transaction_of(self._store, caller) as transaction:
            # The worker locks totals in the order of the links' ids. Any other could deadlock.
            for link_id in sorted(keys):
                try:
                    outcomes[link_id] = self._restore(transaction, caller, keys[link_id], link_id)
                except (NotFoundError, ForbiddenError, ConflictError) as error:
                    outcomes[link_id] = error
        return outcomes

    def _restore(
        self, transaction: LinkTransaction, caller: Caller, key: LinkKey, link_id: int | None
    ) -> Link:
        holder, old, now = (
            transaction.find(key),
            transaction.find_trashed(key, link_id),
            self._clock(),
        )
        if not (holder and old and may_see(caller, old)) or now >= old.updated_at + self.retention:
            raise _not_in_trash()
        require_right_to_edit(caller, old)
        if holder.id != old.id and not (
            holder.is_deleted and may_reuse_deleted_code(caller, holder)
        ):
            raise ConflictError(
                "Another link has taken this code since.", field="code", code="code_taken"
            )
        if old.domain_id in transaction.removed_domains():
            raise ConflictError("This link's domain has been removed. Add it again first.")
        new = replace(
            old, standing=Lifecycle.PRESENT, version=transaction.next_position(), updated_at=now
        )
        new = _without_taken_aliases(transaction, new)
        if error := file_name_error(transaction, new.domain_id, new.code, new.options.aliases):
            raise error
        if old.team_id is not None and not transaction.owners.teams_among([old.team_id]):
            # Its owner may have left the team before that was deleted, and must not get it back.
            new = replace(new, team_id=None, owner_id=caller.user_id)
            new = replace(new, fingerprint=fingerprint_after(old, new))
        transaction.replace_trashed(old, new, holder, now)
        transaction.log([replace(link_entry(caller, now, old, new), action="restore")])
        return new

    def _erase(self, caller: Caller, key: LinkKey, link_id: int | None) -> None:
        with transaction_of(self._store, caller) as transaction:
            link, now, code = transaction.find(key), self._clock(), key[1]
            if link and link_id is None and may_see(caller, link):
                _refuse_alias(transaction, link, key)
            if link and link.is_deleted and link_id is None:
                _refuse_if_ambiguous(transaction, caller, link)
            if link and link_id not in (None, link.id):
                link = transaction.find_trashed(key, link_id)
            if link:
                require_right_to_edit(caller, link)
                link_id, key, code = link.id, link.key, link.code
                if not link.is_deleted:
                    store_deletion(transaction, caller, link, now)
            # Nothing says any more whose link this was, so it is left to administrators.
            elif not (
                link_id and caller.is_administrator and transaction.was_deleted(code, link_id)
            ):
                raise link_not_found()
            transaction.erase(key, link_id, now)
            entry = audit_entry(
                caller, now, "link", (link_id, code), {}, None, link.team_id if link else None
            )
            transaction.log([replace(entry, action="erase")])


def _without_taken_aliases(transaction: LinkTransaction, link: Link) -> Link:
    """Return a link from the trash without the aliases that other links have taken since."""
    holders = transaction.find_holders([(link.domain_id, code) for code in link.options.aliases])
    own = {holder.key[1] for holder in holders.values() if holder.link_id == link.id}
    aliases = tuple(code for code in link.options.aliases if code in own)
    return replace(link, options=replace(link.options, aliases=aliases))


def _refuse_alias(transaction: LinkTransaction, link: Link, key: LinkKey) -> None:
    """Refuse to erase by an alias. Its tombstone has nothing to erase, though its link may."""
    refuse_alias(link, key)
    if transaction.find_holders([key])[key].link_id != link.id:
        raise ConflictError(
            "{alias!r} was an alias. Erase its link by the link's own code.",
            alias=key[1],
            code="is_alias",
        )


def _refuse_if_ambiguous(transaction: LinkTransaction, caller: Caller, tombstone: Link) -> None:
    """Ask for an id if the code's last link has left the trash, while an earlier one is there.

    The request may repeat the last link's erasure, or it may mean the link that the trash shows.
    """
    trashed = transaction.find_trashed(tombstone.key)
    is_earlier = trashed and not transaction.find_trashed(tombstone.key, tombstone.id)
    if trashed and is_earlier and may_see(caller, trashed):
        raise ConflictError(
            "The last link with this code is gone, but an earlier one is in the trash. To erase "
            "that one, give its id, {id}.",
            id=str(trashed.id),
            field="id",
            code="id_needed",
        )


def _not_in_trash() -> NotFoundError:
    return NotFoundError("The trash has no link with this code.")
