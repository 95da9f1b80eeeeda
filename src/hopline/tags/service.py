"""Lists, renames, merges and removes tags, within what a caller may see and edit."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence

from more_itertools import sliced

from hopline.auth.models import Caller, Permission
from hopline.core.clock import DAY, Clock
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    HoplineError,
    NotFoundError,
    invalid_field,
)
from hopline.core.records import MAX_PAGE_SIZE, Paging, check_id
from hopline.core.text import check_search, fold
from hopline.links.access import PERSONAL, editable_scope, named_scope, visible_scope
from hopline.links.scopes import Scope
from hopline.links.service.edit import LinkEditService
from hopline.links.service.read import MAX_WAITING_SEARCHES, LinkReadService
from hopline.links.service.totals import MAX_LINKS_IN_SUMS
from hopline.links.validation import check_tag, check_tags
from hopline.storage.repository import Markers
from hopline.tags.models import TagOrder, TagPage, TagUse
from hopline.tags.store import TagStore

# The most links for one request. Each is an edit, which goes to the change feed and the audit log.
MAX_RETAGGED = 100_000
DEFAULT_LISTED = 10_000
# For this long, a renaming that was cut short can be finished by sending it again.
TIME_TO_RESUME = 30 * DAY

# Is told, before a tag changes, who changes it on which links, and its old and new name.
BeforeChange = Callable[[Caller, Sequence[int], str, str | None], Awaitable[None]]


class TagService:
    """Lists the tags that a caller sees, and changes them on the links that the caller may edit.

    A tag has no row of its own, so a change edits each of its links. `team` is the usual filter: it
    narrows a list or a change to one team's links, or to the caller's personal ones.
    """

    def __init__(
        self,
        store: TagStore,
        reader: LinkReadService,
        editor: LinkEditService,
        markers: Markers,
        before_change: BeforeChange,
        clock: Clock,
    ) -> None:
        self._store = store
        self._reader = reader
        self._editor = editor
        self._markers = markers
        self._before_change = before_change
        self._clock = clock
        self._counts = BoundedExecutor("counts", 1, MAX_WAITING_SEARCHES)

    async def uses(
        self,
        caller: Caller,
        text: str = "",
        team: str | None = None,
        order: TagOrder = TagOrder.NAME,
        skip: int = 0,
        limit: int = DEFAULT_LISTED,
    ) -> list[TagUse]:
        """Return the tags that contain the text. Archived links do not count."""
        scope, text = visible_scope(caller, team), check_search(text)
        are_behind = await self._reader.totals.are_behind()
        tags = await self._counts.run(self._store.uses, scope, text, order, skip, limit)
        return await self._with_current_clicks(scope, tags, order) if are_behind else tags

    async def page(
        self, caller: Caller, text: str, team: str | None, order: TagOrder, paging: Paging
    ) -> TagPage:
        """Return one page of `uses`. The cursor is an offset, since no index holds the counts."""
        skip = check_id(paging.cursor, "cursor") if paging.cursor else 0
        scope, text = visible_scope(caller, team), check_search(text)
        are_behind = await self._reader.totals.are_behind()
        found = await self._counts.run(self._store.uses, scope, text, order, skip, paging.limit + 1)
        tags, has_more = found[: paging.limit], len(found) > paging.limit
        if are_behind:
            tags = await self._with_current_clicks(scope, tags, order)
        return TagPage(tags, str(skip + paging.limit) if has_more else None)

    async def require(self, caller: Caller, tag: str, team: str | None = None) -> TagUse:
        """Return a tag, or raise "not found" unless a link that the caller can see has it."""
        if (found := await self._find(caller, tag, team)) is None:
            raise NotFoundError("No link has this tag.")
        return found

    async def merge(self, caller: Caller, old: str, new: str, team: str | None = None) -> TagUse:
        """Rename a tag, even to the name of another, and return the tag that results.

        A request that was cut off leaves some links with the old name, so it can be sent again.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        new = check_tag(new, "name")
        old = (await self.require(caller, old, team)).name
        link_ids = await self._editable_links(caller, [old], "tag", team)
        await self._retag(caller, link_ids, {fold(old): new})
        return await self.require(caller, new, team)

    async def rename(self, caller: Caller, old: str, new: str) -> None:
        """Give a tag a name that no other has. Shlink's clients rely on this never merging two.

        A crash half-way leaves both names in use. A marker then tells the same request, when it is
        sent again, that the new name is its own work, so that it can finish.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        old, new = check_tag(old, "old_name"), check_tag(new, "new_name")
        marker = repr(("renaming", str(visible_scope(caller)), fold(old), fold(new)))
        if not await asyncio.to_thread(self._markers.has, marker):
            await self.require(caller, old)
            if fold(new) != fold(old) and await self._find(caller, new):
                raise ConflictError("Another tag has this name.", code="tag_taken")
        link_ids = await self._editable_links(caller, [old], "old_name")
        await asyncio.to_thread(self._markers.add, marker, self._clock() + TIME_TO_RESUME)
        await self._retag(caller, link_ids, {fold(old): new})
        await asyncio.to_thread(self._markers.remove, marker)

    async def delete(self, caller: Caller, tag: str, team: str | None = None) -> None:
        """Take one tag off the links that the caller may edit, or raise if they see no such tag."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        tag = (await self.require(caller, tag, team)).name
        link_ids = await self._editable_links(caller, [tag], "tag", team)
        await self._retag(caller, link_ids, {fold(tag): None})

    async def remove(self, caller: Caller, tags: Sequence[str]) -> None:
        """Take tags off the links that the caller may edit. An unknown tag is no error."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        tags = check_tags(tags)
        link_ids = await self._editable_links(caller, tags, "tags")
        await self._retag(caller, link_ids, dict.fromkeys(map(fold, tags)))

    async def _find(self, caller: Caller, tag: str, team: str | None = None) -> TagUse | None:
        """Return a tag that the caller can see. One that only the archive has counts no links.

        The count is tried first, since it is cheaper than the ids. Only the ids cover the archive.
        """
        scope, tag = visible_scope(caller, team), check_tag(tag, "tag")
        are_behind = await self._reader.totals.are_behind()
        if found := await self._counts.run(self._store.find, scope, tag):
            return (await self._with_current_clicks(scope, [found]))[0] if are_behind else found
        return TagUse(tag, 0, 0) if await self._reader.ids(caller, [tag], team=team) else None

    async def _with_current_clicks(
        self, scope: Scope, tags: list[TagUse], order: TagOrder = TagOrder.NAME
    ) -> list[TagUse]:
        """Add up the links' current totals, for as many tags as fit into `MAX_LINKS_IN_SUMS`."""
        names, room = [], MAX_LINKS_IN_SUMS
        for tag in tags:
            if tag.links <= room:
                names.append(tag.name)
                room -= tag.links
        stored = await self._counts.run(self._store.totals, scope, names)
        current = await self._reader.totals.of([total for _, total in stored])
        sums: Counter[str] = Counter()
        for (name, _), clicks in zip(stored, current, strict=True):
            sums[name] += clicks
        tags = [tag._replace(clicks=sums.get(fold(tag.name), tag.clicks)) for tag in tags]
        return sorted(tags, key=lambda tag: -tag.clicks) if order is TagOrder.MOST_CLICKS else tags

    async def _editable_links(
        self, caller: Caller, tags: Sequence[str], field: str, team: str | None = None
    ) -> list[int]:
        """Return the ids of the links with any of the tags that the caller may change.

        Raises `ForbiddenError` for a tag that the caller sees only on links which they cannot edit.
        """
        link_ids: set[int] = set()
        for tag in tags:
            is_found = False
            for editable in _editable_teams(caller, team):
                found = await self._reader.ids(caller, [tag], team=editable) or ()
                is_found |= bool(found)
                link_ids.update(found[: MAX_RETAGGED + 1])
                if len(link_ids) > MAX_RETAGGED:
                    raise invalid_field(field, "must be on at most {most} links", most=MAX_RETAGGED)
            if not is_found and await self._find(caller, tag, team):
                raise ForbiddenError("This tag is only on links that you cannot change.")
        return sorted(link_ids)

    async def _retag(
        self, caller: Caller, link_ids: Sequence[int], names: Mapping[str, str | None]
    ) -> None:
        """Change the links' tags in many commits, so that others can write meanwhile."""
        for old, new in names.items():
            await self._before_change(caller, link_ids, old, new)
        for some in sliced(link_ids, MAX_PAGE_SIZE):
            for outcome in (await self._editor.retag_many(caller, some, names)).values():
                # A link that is not found has been deleted meanwhile.
                if isinstance(outcome, HoplineError) and not isinstance(outcome, NotFoundError):
                    raise outcome


def _editable_teams(caller: Caller, team: str | None) -> list[str | None]:
    """Return the values of the filter `team` that together cover what the caller may edit."""
    scope = editable_scope(caller).intersection(named_scope(caller, team))
    if scope.is_everyone:
        return [None]
    return [*([PERSONAL] if scope.owners else []), *map(str, scope.teams)]
