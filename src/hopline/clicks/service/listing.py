"""Lists individual clicks in pages, newest first or in the order of their arrival."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hopline.auth.models import Caller
from hopline.clicks.models.reports import ClickFilter, StoredClick
from hopline.clicks.ports import ClickReader
from hopline.clicks.service.selection import ClickSelector, StatsRequest
from hopline.core.clock import MICROSECONDS
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import invalid_field
from hopline.core.records import OffsetLimit, OffsetPage, Paging
from hopline.links.models import Link
from hopline.links.service.read import LinkReadService

EXPORT_PAGE = 20_000
MAX_WAITING_PAGES = 32
# How far back numbered pages reach. The store has to sort all the clicks that a page skips.
MAX_SKIPPED = 1_000_000


class ClickCursor(NamedTuple):
    """The end of a page: a time, and how many clicks at that time have been listed.

    Clicks have no ids, and several can have the same time.
    """

    microsecond: int
    seen: int

    @classmethod
    def parse(cls, text: str) -> "ClickCursor":
        """Read a cursor that `str` wrote, or raise `InvalidError`."""
        if not (match := re.fullmatch(r"([0-9]{1,16})-([0-9]{1,9})", text)):
            raise invalid_field("cursor", "must be a value that the API has given")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.microsecond}-{self.seen}"


@dataclass(frozen=True)
class ClickPage:
    """One page of clicks, with the links that they belong to."""

    clicks: Sequence[StoredClick]
    links: dict[int, Link]  # by id; deleted links are left out
    end: ClickCursor | None  # None on the last page


@dataclass(frozen=True)
class ArrivalPage:
    """One page of the feed, with the links that its clicks belong to."""

    clicks: Sequence[StoredClick]
    links: dict[int, Link]  # by id; deleted links are left out
    ids: Sequence[str]  # of each click
    cursor: str  # continues after this page, even if it is the last so far
    has_more: bool


class ClickLister:
    """Lists the clicks that a caller may see.

    Each page is a short read of its own, so a slow download keeps no snapshot open in the store.
    """

    def __init__(
        self, reader: ClickReader, selector: ClickSelector, links: LinkReadService
    ) -> None:
        self._selector = selector
        self._reader = reader
        self._links = links
        self._pages = BoundedExecutor("pages of clicks", 1, MAX_WAITING_PAGES)

    async def page(self, caller: Caller, request: StatsRequest, paging: Paging) -> ClickPage:
        """Return the page after the cursor in `paging`, or the first page if there is none."""
        after = ClickCursor.parse(paging.cursor) if paging.cursor else None
        click_filter, _ = await self._selector.resolve(caller, request)
        return await self._page(caller, click_filter, paging.limit, after)

    async def pages(self, caller: Caller, request: StatsRequest) -> AsyncIterator[ClickPage]:
        """Yield all pages for an export. There is always at least one, which may be empty."""
        click_filter, _ = await self._selector.resolve(caller, request)
        yield (page := await self._page(caller, click_filter, EXPORT_PAGE, None))
        while page.end:
            if request.code is None:
                # A link may be moved or erased during a long download.
                click_filter, _ = await self._selector.resolve(caller, request)
            yield (page := await self._page(caller, click_filter, EXPORT_PAGE, page.end))

    async def arrivals(
        self, caller: Caller, request: StatsRequest, cursor: str | None, limit: int
    ) -> ArrivalPage:
        """Return the clicks that were stored after a cursor, or else the first that were stored.

        Raises `StaleCursorError` if going on from the cursor would skip clicks.
        """
        head = await self._pages.run(self._reader.feed.head)
        click_filter, _ = await self._selector.resolve(caller, request)
        page = await self._pages.run(self._reader.feed.read, click_filter, cursor, head, limit)
        links = await self._links_of(caller, page.clicks)
        return ArrivalPage(page.clicks, links, page.ids, page.cursor, page.has_more)

    async def numbered(
        self, caller: Caller, request: StatsRequest, window: OffsetLimit, with_bots: bool
    ) -> OffsetPage[tuple[StoredClick, Link | None]]:
        """Return a page by its offset. Each click comes with its link, or None if it is deleted.

        New clicks shift the offsets of older ones.
        """
        click_filter, _ = await self._selector.resolve(caller, request)
        total = await self._pages.run(self._reader.count, click_filter, with_bots)
        if not (limit := window.size_in(total)):
            return OffsetPage([], total)
        if window.skip >= MAX_SKIPPED:
            raise invalid_field(
                "page",
                "must begin within the newest {most} clicks; narrow the range",
                most=MAX_SKIPPED,
            )
        clicks = await self._pages.run(
            self._reader.newest, click_filter, limit, window.skip, with_bots
        )
        links = await self._links_of(caller, clicks)
        return OffsetPage([(click, links.get(click.link_id)) for click in clicks], total)

    async def _page(
        self, caller: Caller, click_filter: ClickFilter, limit: int, after: ClickCursor | None
    ) -> ClickPage:
        if after:
            until = (after.microsecond + 1) / MICROSECONDS
            click_filter = replace(click_filter, end=min(until, click_filter.end or until))
        skip = after.seen if after else 0
        clicks = await self._pages.run(self._reader.newest, click_filter, limit + 1, skip)
        end = _cursor_after(clicks[:limit], after) if len(clicks) > limit else None
        return ClickPage(clicks[:limit], await self._links_of(caller, clicks[:limit]), end)

    async def _links_of(self, caller: Caller, clicks: Sequence[StoredClick]) -> dict[int, Link]:
        ids = list({click.link_id for click in clicks})
        return {link.id: link for link in await self._links.as_stored_with_ids(caller, ids)}


def _cursor_after(clicks: Sequence[StoredClick], after: ClickCursor | None) -> ClickCursor:
    last = clicks[-1].microsecond
    seen_before = after.seen if after and after.microsecond == last else 0
    return ClickCursor(last, seen_before + sum(click.microsecond == last for click in clicks))
