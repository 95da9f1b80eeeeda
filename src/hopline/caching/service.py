"""Finds the link for a visit: in memory, else past the filter, else in the database."""

import asyncio
from collections.abc import Sequence
from functools import partial

from hopline.caching.filter import CodeFilter
from hopline.caching.follower import FeedFollower
from hopline.caching.loader import REFRESH_AFTER, Loader, Waiter
from hopline.caching.memory import MemoryCache
from hopline.caching.model import Change, Miss
from hopline.caching.ports import ChangeFeed, RedirectSource
from hopline.clock import Clock
from hopline.links.model import LinkKey, Redirect


class LinkCache:
    """Answers by callback, because a task for each request would cost as much as a redirect."""

    def __init__(self, source: RedirectSource, feed: ChangeFeed, budget: int, clock: Clock) -> None:
        self._memory = MemoryCache(budget)
        self._filter = CodeFilter(source)
        self._loader = Loader(source, self._memory, clock)
        self._follower = FeedFollower(feed, self._apply, self._reset)
        self._updates = 0  # times that the feed has brought news

    def get(self, key: LinkKey, now: float) -> Redirect | None:
        """What memory holds, however old. An old entry is refreshed in the background."""
        entry = self._memory.get(key)
        if entry is None:
            return None
        if now > entry.refresh_at:
            entry.refresh_at = now + REFRESH_AFTER
            self._loader.load(key, _ignore)
        return entry.redirect

    def fetch(self, key: LinkKey, waiter: Waiter) -> None:
        """For a key that `get` did not find. `waiter` is called once, and must not raise."""
        if self._filter.may_hold(key):
            self._loader.load(key, waiter)
        else:
            # The filter may lag behind a creation that has just been acknowledged.
            check = partial(self._ask_filter_again, key, waiter, self._updates)
            self._follower.after_next_read(check)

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

    def _ask_filter_again(
        self, key: LinkKey, waiter: Waiter, updates: int, feed_was_read: bool
    ) -> None:
        if not feed_was_read:
            waiter(Miss.UNAVAILABLE)
        elif updates != self._updates and self._filter.may_hold(key):
            self._loader.load(key, waiter)
        else:
            waiter(Miss.ABSENT)

    def _apply(self, changes: Sequence[Change]) -> None:
        self._updates += 1
        keys = [change.key for change in changes]
        self._filter.add(keys)
        for key in keys:
            self._memory.drop(key)
            self._loader.distrust(key)

    def _reset(self) -> None:
        self._updates += 1
        self._filter.forget()
        self._memory.clear()
        self._loader.distrust_all()


def _ignore(result: Redirect | Miss) -> None:
    """A refresh has nobody waiting for it."""
