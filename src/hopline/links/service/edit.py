"""Edits, renames, disables and deletes existing links, one at a time or many at once."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from hopline.auth.models import TO_EDIT_ALL_LINKS, Caller, Permission
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ForbiddenError, InvalidError, NotFoundError
from hopline.core.records import RawFields
from hopline.core.text import fold
from hopline.domains.service import DomainService
from hopline.links.access import TO_DISABLE_REPORTED, require_editable, require_open_to_new_codes
from hopline.links.aliases import (
    changed_aliases,
    claim_codes,
    keys_to_check,
    refuse_alias,
    with_code,
)
from hopline.links.file_names import file_name_error
from hopline.links.lists import Cursor, LinkQuery, Sort
from hopline.links.models import CodeOrigin, Lifecycle, Link, LinkKey, LinkOptions
from hopline.links.service.click_limits import ClickLimitStarter
from hopline.links.service.create import CreationQuota
from hopline.links.service.ownership import OWNERSHIP_FIELDS, reassigned
from hopline.links.service.read import LinkReadService
from hopline.links.service.writing import (
    LINKS_IN_A_COMMIT,
    Outcomes,
    in_commits,
    require_same_link,
    store_deletion,
    store_edit,
    transaction_of,
)
from hopline.links.store.links import LinkStore
from hopline.links.store.transaction import LinkTransaction, Outdated
from hopline.links.takeovers import TakeoverCheck, takeover_error
from hopline.links.validation import (
    LinkValidator,
    check_tags,
    loop_error,
    screening_error,
    without_password,
)

# These change a list as it is at the commit, and so keep what someone else has added meanwhile.
_ALIAS_CHANGES = ("add_aliases", "remove_aliases")
_TAG_CHANGES = ("add_tags", "remove_tags")
# The other fields of an edit are the link's options.
_NO_OPTIONS = ("code", *_ALIAS_CHANGES, *_TAG_CHANGES, *OWNERSHIP_FIELDS)

# Changes one link within a transaction, and returns it as it then is.
_Action = Callable[[LinkTransaction, Link], Link]


@dataclass(frozen=True)
class BulkChange:
    """A change for many links at once: tags to add, tags to remove, and whether to enable them."""

    add_tags: Sequence[str] = ()
    remove_tags: Sequence[str] = ()
    enabled: bool | None = None

    def checked(self) -> "BulkChange":
        """Return the change with its tags validated."""
        return BulkChange(check_tags(self.add_tags), check_tags(self.remove_tags), self.enabled)

    def applied_to(self, options: LinkOptions) -> LinkOptions:
        """Return a link's options after the change. Tags match in any case."""
        removed = set(map(fold, self.remove_tags))
        tags = [tag for tag in options.tags if fold(tag) not in removed]
        kept = set(map(fold, tags))
        tags += [tag for tag in self.add_tags if fold(tag) not in kept]
        enabled = options.enabled if self.enabled is None else self.enabled
        return replace(options, tags=check_tags(tags), enabled=enabled)


class LinkEditService:
    """Changes and deletes links for a caller, and records each change in the audit log."""

    def __init__(
        self,
        store: LinkStore,
        reader: LinkReadService,
        domains: DomainService,
        validator: LinkValidator,
        takeovers: TakeoverCheck,
        quota: CreationQuota,
        clock: Clock,
        limit_starter: ClickLimitStarter | None = None,
    ) -> None:
        """Set up the service. `limit_starter` is None only where no edge serves these links."""
        self._store = store
        self._reader = reader
        self._domains = domains
        self._validator = validator
        self._codes = validator.policy.codes
        self._takeovers = takeovers
        self._quota = quota
        self._clock = clock
        self._limit_starter = limit_starter

    async def edit(
        self,
        caller: Caller,
        code: str,
        fields: RawFields,
        domain: str | None = None,
        link_id: int | None = None,
    ) -> Link:
        """Change a link's code, options, owner or team. Any edit brings an archived link back.

        With `link_id`, a link that has taken over the code since is left alone.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        key = await self._reader.key(code, domain)
        old = require_editable(caller, await asyncio.to_thread(self._store.find, key))
        require_same_link(old, link_id)
        # Hashing is slow, so a new password is hashed only after everything else has passed.
        sets_password = fields.get("password") is not None
        unhashed = (
            without_password(fields) if sets_password else await self._validator.with_hash(fields)
        )
        edited = self._edited(old, unhashed)
        await self._check_new_codes(caller, old, edited)
        options = edited.options
        # Only new targets are scanned, so that a blocked link can still be disabled or redirected.
        new_targets = {*options.targets} - {*old.options.targets}
        scan = await self._validator.scanner.examine(new_targets)
        short_links = await self._validator.loops.short_links_among(
            new_targets, self._domains.registry
        )
        if error := screening_error(options, scan) or loop_error(options, short_links):
            raise error
        fields = await self._validator.with_hash(fields)
        write = partial(self._edit, caller, old.key, old.id, fields)
        if self._limit_starter and options.max_clicks and not old.options.max_clicks:
            link = await self._limit_starter.add_limit(old, write)
        else:
            link = await write()
        await self._validator.follow_up([link], scan)
        return (await self._reader.totals.applied_to([link]))[0]

    async def delete(
        self, caller: Caller, code: str, domain: str | None = None, link_id: int | None = None
    ) -> None:
        """Move a link to the trash. With `link_id`, one that has its code since is left alone."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        await self._delete(caller, await self._reader.key(code, domain), link_id)

    async def change_many(
        self, caller: Caller, link_ids: Sequence[int], change: BulkChange
    ) -> Outcomes:
        """Apply a change to up to 1,000 links. Each succeeds or fails by itself."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        return await self._apply_to_each(
            caller, link_ids, partial(self._change, caller, change.checked())
        )

    async def move_many(
        self, caller: Caller, link_ids: Sequence[int], team: str | None
    ) -> Outcomes:
        """Move up to 1,000 links into a team, or for None out of theirs, each by itself."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        await self._domains.current()
        return await self._apply_to_each(caller, link_ids, partial(self._move, caller, team))

    async def delete_many(self, caller: Caller, link_ids: Sequence[int]) -> Outcomes:
        """Delete up to 1,000 links. Each succeeds or fails by itself."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        return await self._apply_to_each(caller, link_ids, partial(self._remove, caller))

    async def retag_many(
        self, caller: Caller, link_ids: Sequence[int], names: Mapping[str, str | None]
    ) -> Outcomes:
        """Rename or remove tags on up to 1,000 links. Archived links stay archived.

        `names` maps a case-folded tag to its new name, or to None to remove it.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        return await self._apply_to_each(caller, link_ids, partial(self._retag, caller, names))

    def allow_disabling_all(self, caller: Caller) -> None:
        """Raise unless the caller may disable all of another user's links."""
        caller.require_all(TO_EDIT_ALL_LINKS, "disable a user's links")

    async def disable_all(self, caller: Caller, owner_id: int) -> None:
        """Disable every link of one user. It is safe to repeat after a failure.

        It takes many commits, so that others can write meanwhile.
        """
        self.allow_disabling_all(caller)
        cursor = await self._disable_page(caller, owner_id, None)
        while cursor:
            cursor = await self._disable_page(caller, owner_id, cursor)

    @in_thread
    def disable_reported(self, caller: Caller, reported: Link) -> None:
        """Disable a link for a moderator. Whoever may block targets can stop anybody's link."""
        caller.require(TO_DISABLE_REPORTED)
        with transaction_of(self._store, caller) as transaction:
            self._disable(transaction, caller, reported)

    @in_thread
    def _edit(self, caller: Caller, key: LinkKey, link_id: int, fields: RawFields) -> Link:
        """Commit an edit. The link is read and checked again, as it may have changed since."""
        with transaction_of(self._store, caller) as transaction:
            old = require_editable(caller, transaction.find(key))
            require_same_link(old, link_id)
            edited = self._reassigned(transaction, caller, self._edited(old, fields), fields)
            if edited == old and old.standing is Lifecycle.PRESENT:
                return old
            edited, outdated = self._claim_codes(transaction, caller, old, edited)
            return self._write(transaction, caller, old, edited, outdated)

    def _edited(self, old: Link, fields: RawFields) -> Link:
        """Return the link with the code and the options that an edit asks for."""
        others = {name: value for name, value in fields.items() if name not in _NO_OPTIONS}
        added, removed = (fields.get(name) or () for name in _ALIAS_CHANGES)
        if added or removed:
            present = fields.get("aliases", old.options.aliases) or ()
            others["aliases"] = changed_aliases(present, added, removed, self._codes)
        options = self._validator.policy.edited(old, others, self._domains.registry)
        added, removed = (fields.get(name) or () for name in _TAG_CHANGES)
        if added or removed:
            options = BulkChange(added, removed).checked().applied_to(options)
        if (code := fields.get("code") or old.code) not in old.codes:
            code = self._codes.check_custom(code)
        return with_code(replace(old, options=options), code)

    async def _check_new_codes(self, caller: Caller, old: Link, edited: Link) -> None:
        """Check a new code and new aliases as those of a new link are, and charge for them."""
        if not (keys := {(old.domain_id, code) for code in edited.codes if code not in old.codes}):
            return
        self._quota.spend(caller, len(keys))
        refusals, options = await self._takeovers.refusals(caller, keys), edited.options
        loops = await self._validator.loops.short_links_among(
            options.targets, self._domains.registry, keys
        )
        error = takeover_error(refusals, old.domain_id, edited.code, options.aliases)
        if refusal := error or loop_error(options, loops):
            raise refusal

    def _claim_codes(
        self, transaction: LinkTransaction, caller: Caller, old: Link, edited: Link
    ) -> tuple[Link, Outdated]:
        """Raise unless the link may have its new codes. Return it, and what the codes outdate."""
        if edited.codes == old.codes:
            return edited, {}
        codes = [code for code in edited.codes if code not in old.codes]
        if codes:
            require_open_to_new_codes(caller, edited, self._domains.registry.by_id[old.domain_id])
        if error := file_name_error(transaction, old.domain_id, edited.code, codes):
            raise error
        holders = transaction.find_holders({edited.key, *keys_to_check(old, codes, self._codes)})
        outdated = claim_codes(caller, edited, codes, holders, self._codes)
        own = holders.get(edited.key)
        origin = own.origin if own and own.link_id == old.id else CodeOrigin.CUSTOM
        return replace(edited, origin=origin), outdated

    @in_thread
    def _delete(self, caller: Caller, key: LinkKey, link_id: int | None) -> None:
        with transaction_of(self._store, caller) as transaction:
            link = require_editable(caller, transaction.find(key))
            require_same_link(link, link_id)
            if link_id is None:
                refuse_alias(link, key)
            self._remove(caller, transaction, link)

    async def _apply_to_each(
        self, caller: Caller, link_ids: Sequence[int], action: _Action
    ) -> Outcomes:
        return await in_commits(link_ids, partial(self._commit_chunk, caller, action))

    def _commit_chunk(self, caller: Caller, action: _Action, link_ids: list[int]) -> Outcomes:
        keys = {link.id: link.key for link in self._store.find_by_ids(link_ids)}
        outcomes: Outcomes = {}
        with transaction_of(self._store, caller) as transaction:
            # The worker locks totals in the order of the links' ids. Any other could deadlock.
            for link_id in sorted(link_ids):
                link = transaction.find(keys[link_id]) if link_id in keys else None
                # Its code may have gone to a new link meanwhile.
                link = link if link and link.id == link_id else None
                try:
                    outcomes[link_id] = action(transaction, require_editable(caller, link))
                except (NotFoundError, ForbiddenError, InvalidError) as error:
                    outcomes[link_id] = error
        return outcomes

    def _change(
        self, caller: Caller, change: BulkChange, transaction: LinkTransaction, old: Link
    ) -> Link:
        options = change.applied_to(old.options)
        edited = replace(old, options=options)
        return old if edited == old else self._write(transaction, caller, old, edited)

    def _retag(
        self,
        caller: Caller,
        names: Mapping[str, str | None],
        transaction: LinkTransaction,
        old: Link,
    ) -> Link:
        tags = check_tags([name for tag in old.options.tags if (name := names.get(fold(tag), tag))])
        if tags == old.options.tags:
            return old
        edited = replace(old, options=replace(old.options, tags=tags))
        return store_edit(transaction, caller, old, edited, self._clock())

    def _move(
        self, caller: Caller, team: str | None, transaction: LinkTransaction, old: Link
    ) -> Link:
        moved = self._reassigned(transaction, caller, old, {"team": team})
        return old if moved == old else store_edit(transaction, caller, old, moved, self._clock())

    def _reassigned(
        self, transaction: LinkTransaction, caller: Caller, link: Link, fields: RawFields
    ) -> Link:
        domain = self._domains.registry.by_id[link.domain_id]
        return reassigned(transaction.owners, caller, link, fields, domain)

    def _remove(self, caller: Caller, transaction: LinkTransaction, old: Link) -> Link:
        return store_deletion(transaction, caller, old, self._clock())

    @in_thread
    def _disable_page(self, caller: Caller, owner_id: int, after: Cursor | None) -> Cursor | None:
        """Disable the next page of a user's links, and return the cursor of the page after it."""
        page = self._store.select(
            LinkQuery(Sort.OLDEST, LINKS_IN_A_COMMIT, after, owner_id=owner_id)
        )
        with self._store.transaction() as transaction:
            for seen in page.links:
                self._disable(transaction, caller, seen)
        return page.next_cursor

    def _disable(self, transaction: LinkTransaction, caller: Caller, seen: Link) -> None:
        """Disable a link, unless it has been deleted, archived or disabled since it was seen."""
        link = transaction.find(seen.key)
        is_same = link and link.id == seen.id and link.standing is Lifecycle.PRESENT
        if link and is_same and link.options.enabled:
            disabled = replace(link, options=replace(link.options, enabled=False))
            self._write(transaction, caller, link, disabled)

    def _write(
        self,
        transaction: LinkTransaction,
        caller: Caller,
        old: Link,
        edited: Link,
        outdated: Mapping[LinkKey, int] = {},
    ) -> Link:
        """Store an edit, which brings an archived link back into use."""
        edited = replace(edited, standing=Lifecycle.PRESENT)
        return store_edit(transaction, caller, old, edited, self._clock(), outdated)
