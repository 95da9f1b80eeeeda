"""An edge's link cache without a server, whose reads a test can watch, fail and hold back."""

import asyncio
import threading
from contextlib import suppress
from functools import partial

from hopline.cache.bloom.store import FilterStore
from hopline.cache.memory import MemoryCache
from hopline.cache.models import Miss
from hopline.cache.service import DomainCache, LinkCache, Sources
from hopline.cache.store import RedirectSource
from hopline.changefeed.store import ChangeFeed
from hopline.core.errors import UnavailableError
from hopline.domains.store import DomainStore
from hopline.hot.models import HotLink
from hopline.hot.store import HotStore
from tests.support.waiting import PATIENCE, soon

OLD, NEW = "https://example.com/old", "https://example.com/new"


def make_hot(database, *links):
    """Replace the hot set with these links, pinned."""
    with HotStore(database).transaction() as transaction:
        transaction.replace([HotLink(x.id, *x.key, rate=x.id, is_pinned=True) for x in links], 0.0)


class Tap:
    """Wraps one method of a store, to record its calls, fail them or hold back their results."""

    def __init__(self, store, name):
        self.calls = []
        self.is_down = False
        self.is_holding = False
        self._open = threading.Event()
        self._open.set()
        self._method = getattr(store, name)
        setattr(store, name, self)

    def __call__(self, *arguments):
        if self.is_down:
            raise UnavailableError("down")
        was_open = self._open.is_set()
        result = self._method(*arguments)
        self.calls.append(arguments)
        if not was_open:
            self.is_holding = True
            self._open.wait(PATIENCE)
        return result

    def hold(self):
        self.is_holding = False
        self._open.clear()

    def release(self):
        self._open.set()


class Edge:
    """The caches of one edge, with a `Tap` on each of their database reads."""

    def __init__(self, database, clock, budget=10**7, memory_type=MemoryCache, **others):
        """`others` are the cache's sources besides the primary database."""
        source, feed = RedirectSource(database), ChangeFeed(database)
        source.is_local, feed.commit_mark = False, None  # a read can only be held in a thread
        self.loads = Tap(source, "load_with_tombstones")
        self.walks = Tap(source, "keys_after")
        self.feed_reads = Tap(feed, "page")
        saved_filter = FilterStore(database)
        self.piece_reads = Tap(saved_filter, "piece")
        store = DomainStore(database)
        self.domain_reads = Tap(store, "all")
        self.domains = DomainCache(store, "https://sho.rt")
        self.cache = LinkCache(
            Sources(source, feed, HotStore(database), saved_filter, **others),
            [self.domains.reload],
            partial(memory_type, budget),
            clock,
        )
        self._clock = clock

    async def start(self):
        await self.cache.start()
        self.task = asyncio.create_task(self.cache.run())

    async def stop(self):
        self.task.cancel()
        for tap in (self.loads, self.walks, self.feed_reads, self.piece_reads):
            tap.release()
        with suppress(asyncio.CancelledError):
            await self.task

    async def find(self, code):
        """Return a code's target or its `Miss`, followed by the tier that answered, if any did."""
        before = self.cache.counts()
        found = await self.look_up(code)
        grown = [name for name, count in self.cache.counts().items() if count > before[name]]
        tiers = [name.removesuffix("_hits") for name in grown if name.endswith("_hits")]
        return found, *tiers

    def look_up(self, code):
        """Start a look-up at once, and return a future of the target or the `Miss`."""
        future = asyncio.get_running_loop().create_future()

        def settle(found):
            future.set_result(found if isinstance(found, Miss) else found.url.decode())

        if redirect := self.cache.get((0, code), self._clock()):
            settle(redirect)
        else:
            self.cache.fetch((0, code), settle, self.cache.may_hold((0, code)))
        return future

    async def filter_built(self):
        while True:
            loads = len(self.loads.calls)
            await self.look_up("no-such-code")
            if len(self.loads.calls) == loads:
                return

    async def feed_read(self):
        reads = len(self.feed_reads.calls)
        await soon(lambda: len(self.feed_reads.calls) > reads + 2)
