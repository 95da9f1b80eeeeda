"""Finds the link for a visit: in memory, else past the filter, else in the database."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from hopline.caching.filter import CodeFilter
from hopline.caching.follower import FeedFollower
from hopline.caching.loader import Loader, Waiter
from hopline.caching.memory import MemoryCache
from hopline.caching.model import Change, Miss
from hopline.caching.ports import ChangeFeed, RedirectSource
from hopline.clock import Clock
from hopline.links.model import LinkKey
from hopline.links.redirects import Redirect

# A request to which the filter said no, and how many updates the filter had had by then.
_Doubt = tuple[LinkKey, Waiter, int]


class LinkCache:
    """Answers by callback, because a task for each request would cost as much as a redirect."""

    def __init__(
        self,
        source: RedirectSource,
        feed: ChangeFeed,
        reloads: Sequence[Callable[[], Awaitable[None]]],
        budget: int,
        clock: Clock,
    ) -> None:
        """`reloads` are for what else an edge holds, when the feed tells of a change to no link."""
        self._reloads = reloads
        self._memory = MemoryCache(budget, self._refresh)
        self._filter = CodeFilter(source)
        self._loader = Loader(source, self._memory, clock)
        self._follower = FeedFollower(feed, self._apply, self._reset, self._settle)
        self._updates = 0  # times that the feed has brought news
        self.get = self._memory.get

    def fetch(self, key: LinkKey, waiter: Waiter) -> None:
        """For a key that `get` did not find. `waiter` is called once, and must not raise."""
        if self._filter.may_hold(key):
            self._loader.load(key, waiter)
        else:
            # The filter may lag behind a creation that has just been acknowledged.
            self._follower.after_next_read((key, waiter, self._updates))

    async def find(self, key: LinkKey, now: float) -> Redirect | Miss:
        """`get` and `fetch` in one, for a caller that is a task anyway."""
        if (link := self.get(key, now)) is not None:
            return link
        found: asyncio.Queue[Redirect | Miss] = asyncio.Queue()
        self.fetch(key, found.put_nowait)
        return await found.get()

    def forget(self, key: LinkKey) -> None:
        self._memory.drop(key)
        self._loader.distrust(key)

    @property
    def is_ready(self) -> bool:
        return self._follower.has_started

    def counts(self) -> dict[str, int]:
        return {
            "cached_links": len(self._memory),
            "feed_reads": self._follower.reads,
            "loads": self._loader.loads,
            "absent_loads": self._loader.absences,
        }

    async def start(self) -> None:
        await self._follower.catch_up()

    async def run(self) -> None:
        await asyncio.gather(self._follower.run(), self._loader.run(), self._filter.run())

    def _refresh(self, key: LinkKey) -> None:
        self._loader.load(key, lambda found: None)

    def _settle(self, doubts: Sequence[_Doubt], feed_was_read: bool) -> None:
        miss = Miss.ABSENT if feed_was_read else Miss.UNAVAILABLE
        for key, waiter, updates in doubts:
            if updates != self._updates and self._filter.may_hold(key):
                self._loader.load(key, waiter)
            else:
                waiter(miss)

    async def _apply(self, changes: Sequence[Change]) -> None:
        keys = [change.key for change in changes if change.code]
        if len(keys) < len(changes):
            await self._reload_the_rest()
        self._updates += 1
        self._filter.add(keys)
        for key in keys:
            self.forget(key)

    async def _reset(self) -> None:
        await self._reload_the_rest()
        self._updates += 1
        self._filter.forget()
        self._memory.clear()
        self._loader.distrust_all()

    async def _reload_the_rest(self) -> None:
        for reload in self._reloads:
            await reload()
