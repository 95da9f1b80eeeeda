"""Computes Shlink's visit totals, which count bots as well as people.

People's clicks come from the links' own totals, and bots' visits from the click store.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hopline.auth.models import Caller
from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.ports import ClickReader
from hopline.clicks.service.selection import ClickSelector
from hopline.clicks.service.stats import MAX_WAITING_REPORTS
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import UnavailableError
from hopline.core.records import OffsetLimit, OffsetPage
from hopline.core.text import fold
from hopline.links.models import Link
from hopline.links.service.read import LinkReadService
from hopline.shlink.models import ShlinkFilter
from hopline.shlink.service.links import MAX_SORTED, ShlinkListService
from hopline.tags.models import TagUse

# The bots' visits to tags are summed over this many links at a time, which bounds the memory.
LINKS_IN_A_STEP = 100_000


class VisitTotals(NamedTuple):
    """The visits by people (`clicks`) and by bots."""

    clicks: int
    bots: int

    @property
    def total(self) -> int:
        return self.clicks + self.bots


class ShlinkVisitTotals:
    """Adds up the visits of links, of tags, and of everything that a caller can see."""

    def __init__(
        self,
        reader: ClickReader,
        selector: ClickSelector,
        links: LinkReadService,
        lists: ShlinkListService,
    ) -> None:
        self._selector = selector
        self._reader = reader
        self._links = links
        self._lists = lists
        self._sums = BoundedExecutor("reports", 1, MAX_WAITING_REPORTS)
        # These have their own thread, so that a list of links never waits for a slow sum.
        self._quick_queries = BoundedExecutor("counts", 1, MAX_WAITING_REPORTS)

    async def of_links(self, links: Sequence[Link]) -> list[VisitTotals]:
        """Return each link's totals.

        While the click store is down, bots count as 0, so that links can still be managed.
        """
        selection = ClickFilter([link.id for link in links])
        bots: dict[int, int] = {}
        if not self._links.totals.is_store_down:
            with suppress(UnavailableError):
                read = self._reader.bots_by_link
                bots = await self._quick_queries.run(read, selection, len(links))
        return [VisitTotals(link.clicks, bots.get(link.id, 0)) for link in links]

    async def of_all(self, caller: Caller) -> VisitTotals:
        """Return the totals of all links that the caller can see, archived ones included."""
        selection = await self._selector.visible_to(caller)
        bots = await self._sums.run(self._reader.bots, selection)
        return VisitTotals(await self._lists.clicks(caller), bots)

    async def of_tags(self, caller: Caller, tags: Sequence[TagUse]) -> list[VisitTotals]:
        """Return each tag's totals, over the links that the caller can see."""
        if not tags:
            return []
        selection = await self._selector.visible_to(caller)
        bots: Counter[str] = Counter()
        after = 0
        while True:
            step = await self._sums.run(
                self._reader.bots_by_link, selection, LINKS_IN_A_STEP, after
            )
            for link_id, tag in await self._lists.tags_of(sorted(step)):
                bots[tag] += step[link_id]
            if len(step) < LINKS_IN_A_STEP:
                return [VisitTotals(tag.clicks, bots[fold(tag.name)]) for tag in tags]
            after = max(step)

    async def ranking(
        self, caller: Caller, link_filter: ShlinkFilter, is_descending: bool, window: OffsetLimit
    ) -> OffsetPage[Link]:
        """Return a page of links ordered by their visits, bots included.

        No single store has that sum, so the links are sorted here.
        """
        clicks = await self._lists.clicks_by_link(caller, link_filter)
        size = window.size_in(len(clicks))
        ids, bots = await self._sums.run(self._ranked, clicks, is_descending)
        links = await self._links.with_many_ids(caller, ids[window.skip : window.skip + size])
        links.sort(key=lambda link: (link.clicks + bots[link.id], link.id), reverse=is_descending)
        return OffsetPage(links, len(ids))

    def _ranked(
        self, clicks: dict[int, int], is_descending: bool
    ) -> tuple[list[int], Counter[int]]:
        """Return the links' ids in order, and the bots' visits to each."""
        bots = Counter(self._reader.bots_by_link(ClickFilter(list(clicks)), MAX_SORTED))
        ids = sorted(clicks, key=lambda id_: (clicks[id_] + bots[id_], id_), reverse=is_descending)
        return ids, bots
