"""Renames and removes tags for Shlink's API."""

import asyncio
from collections.abc import Mapping, Sequence

from more_itertools import sliced

from hopline.auth.models import Caller, Permission
from hopline.core.clock import DAY, Clock
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    HoplineError,
    NotFoundError,
    invalid_field,
)
from hopline.core.records import MAX_PAGE_SIZE
from hopline.core.text import fold
from hopline.links.access import PERSONAL, editable_scope, visible_scope
from hopline.links.service.edit import LinkEditService
from hopline.links.service.read import LinkReadService
from hopline.links.validation import check_tag, check_tags
from hopline.shlink.models import ShlinkFilter, Tags
from hopline.shlink.service.links import ShlinkListService
from hopline.storage.repository import Markers

# The most links for one request. Each is an edit, which goes to the change feed and the audit log.
MAX_RETAGGED = 10_000
# For this long, a renaming that was cut short can be finished by sending it again.
TIME_TO_RESUME = 30 * DAY


class TagService:
    """Renames or removes a tag on all the links that a caller may edit.

    A tag has no row of its own, so this edits each of its links.
    """

    def __init__(
        self,
        lists: ShlinkListService,
        reader: LinkReadService,
        editor: LinkEditService,
        markers: Markers,
        clock: Clock,
    ) -> None:
        self._lists = lists
        self._reader = reader
        self._editor = editor
        self._markers = markers
        self._clock = clock

    async def require(self, caller: Caller, tag: str) -> None:
        """Raise "not found" unless a link that the caller can see has the tag."""
        if not await self._is_in_use(caller, tag):
            raise NotFoundError("No link has this tag.")

    async def rename(self, caller: Caller, old: str, new: str) -> None:
        """Give a tag a name that no other has, because merging two tags could not be undone.

        A crash half-way leaves both names in use. A marker then tells the same request, when it is
        sent again, that the new name is its own work, so that it can finish.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        old, new = check_tag(old, "old_name"), check_tag(new, "new_name")
        marker = repr(("renaming", str(visible_scope(caller)), fold(old), fold(new)))
        if not await asyncio.to_thread(self._markers.has, marker):
            await self.require(caller, old)
            if fold(new) != fold(old) and await self._is_in_use(caller, new):
                raise ConflictError("Another tag has this name.", code="tag_taken")
        link_ids = await self._editable_links(caller, [old], "old_name")
        await asyncio.to_thread(self._markers.add, marker, self._clock() + TIME_TO_RESUME)
        await self._retag(caller, link_ids, {fold(old): new})
        await asyncio.to_thread(self._markers.remove, marker)

    async def remove(self, caller: Caller, tags: Sequence[str]) -> None:
        """Take the tags off the links that the caller may edit."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        tags = check_tags(tags)
        link_ids = await self._editable_links(caller, tags, "tags")
        await self._retag(caller, link_ids, dict.fromkeys(map(fold, tags)))

    async def _is_in_use(self, caller: Caller, tag: str) -> bool:
        """Return whether a link that the caller can see has the tag, even an archived one.

        The count is tried first, since it is cheaper than the ids. Only the ids cover the archive.
        """
        is_listed = await self._lists.count(caller, ShlinkFilter(tags=Tags([tag]))) > 0
        return is_listed or bool(await self._reader.ids(caller, [tag]))

    async def _editable_links(self, caller: Caller, tags: Sequence[str], field: str) -> list[int]:
        """Return the ids of the links with any of the tags that the caller may change.

        Raises `ForbiddenError` for a tag that the caller sees only on links which they cannot edit.
        """
        link_ids: set[int] = set()
        for tag in tags:
            is_found = False
            for team in _editable_teams(caller):
                found = await self._reader.ids(caller, [tag], team=team) or ()
                is_found |= bool(found)
                link_ids.update(found[: MAX_RETAGGED + 1])
                if len(link_ids) > MAX_RETAGGED:
                    raise invalid_field(field, "must be on at most {most} links", most=MAX_RETAGGED)
            if not is_found and await self._is_in_use(caller, tag):
                raise ForbiddenError("This tag is only on links that you cannot change.")
        return sorted(link_ids)

    async def _retag(
        self, caller: Caller, link_ids: Sequence[int], names: Mapping[str, str | None]
    ) -> None:
        """Change the links' tags in many commits, so that others can write meanwhile."""
        for some in sliced(link_ids, MAX_PAGE_SIZE):
            for outcome in (await self._editor.retag_many(caller, some, names)).values():
                # A link that is not found has been deleted meanwhile.
                if isinstance(outcome, HoplineError) and not isinstance(outcome, NotFoundError):
                    raise outcome


def _editable_teams(caller: Caller) -> list[str | None]:
    """Return the values of the filter `team` that together cover what the caller may edit."""
    scope = editable_scope(caller)
    if scope.is_everyone:
        return [None]
    return [*([PERSONAL] if scope.owners else []), *map(str, scope.teams)]
