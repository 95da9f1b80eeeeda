"""Keeps a tag's shared reports on the links that were shared, when the tag is changed."""

from collections.abc import Collection

from msgspec.structs import replace

from hopline.accounts.authentication import maker_of
from hopline.accounts.store import AccountStore
from hopline.audit.models import audit_entry
from hopline.auth.models import OPERATOR, Caller, Permission
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.text import fold
from hopline.links.service.read import LinkReadService
from hopline.shares.models import Share, ShareKind, as_publisher
from hopline.shares.store import shares_in


class TagShares:
    """Renames or deletes the shares of a tag that is about to leave all of their links.

    A share that kept the old name would publish whichever links get that name next.
    """

    def __init__(self, store: AccountStore, links: LinkReadService, clock: Clock) -> None:
        self._store = store
        self._links = links
        self._clock = clock

    async def follow(
        self, caller: Caller, link_ids: Collection[int], old: str, new: str | None
    ) -> None:
        """Prepare for these links' tag to get a new name or, if that is None, to be removed.

        A share ends with a merge, because the other tag's links were never shared.
        """
        changed = set(link_ids)
        for share, reader in await self._shares_of(old):
            covered = await self._links.ids(reader, [old], team=share.team_filter)
            if not covered or not changed.issuperset(covered):
                continue
            is_merge = (
                new is not None
                and fold(new) != fold(old)
                and bool(await self._links.ids(reader, [new], team=share.team_filter))
            )
            await self._rename_or_delete(caller, share, None if is_merge else new)

    @in_thread
    def _shares_of(self, tag: str) -> list[tuple[Share, Caller]]:
        """Return a tag's shares, each with a caller who sees the links that it covers."""
        found = []
        with self._store.reading() as tables:
            for share in shares_in(tables).all(kind=ShareKind.TAG):
                if fold(share.tag or "") != fold(tag):
                    continue
                # Within a team, the links are the same even while the share is suspended.
                maker = OPERATOR if share.team_id else maker_of(tables, share, self._clock())
                if maker and (reader := as_publisher(maker)).may_somewhere(Permission.LINKS_READ):
                    found.append((share, reader))
        return found

    @in_thread
    def _rename_or_delete(self, caller: Caller, share: Share, tag: str | None) -> None:
        with self._store.writing() as tables:
            shares = shares_in(tables)
            if tag == share.tag or shares.first(id=share.id) != share:
                return
            if tag is None:
                shares.delete(id=share.id)
            else:
                shares.put(replace(share, tag=tag))
            subject = (share.id, f"{share.kind}: {share.tag}")
            old, new = {"name": share.tag}, None if tag is None else {"name": tag}
            now = self._clock()
            tables.audit.add(audit_entry(caller, now, "share", subject, old, new, share.team_id))
