"""Loads links into memory. Requests for one code share a load, and loads share a query."""

import asyncio
import itertools
import logging
import random
from collections.abc import Callable
from functools import partial

from hopline.caching.memory import REFRESH_AFTER, Entry, MemoryCache
from hopline.caching.model import Miss
from hopline.caching.ports import RedirectSource
from hopline.caching.reader import StoreReader
from hopline.clock import Clock
from hopline.errors import UnavailableError
from hopline.links.model import LinkKey
from hopline.links.redirects import Redirect
from hopline.logs import Outage

log = logging.getLogger(__name__)

MAX_QUERY = 256
MAX_WAITERS = 10_000

Waiter = Callable[[Redirect | Miss], None]


class Loader:
    def __init__(self, source: RedirectSource, memory: MemoryCache, clock: Clock) -> None:
        self._source = source
        self._memory = memory
        self._clock = clock
        self._reader = StoreReader(source.is_local)
        self._outage = Outage(log, "loading links")
        self._wanted: dict[LinkKey, list[Waiter]] = {}
        self._waiting = 0
        # Keys of the running query whose rows may be kept: no change to them has been seen.
        self._unchanged: set[LinkKey] = set()
        self._wake = asyncio.Event()
        self.loads = 0
        self.absences = 0

    def load(self, key: LinkKey, waiter: Waiter) -> None:
        if self._waiting >= MAX_WAITERS:
            waiter(Miss.UNAVAILABLE)
            return
        if not self._wanted:
            self._wake.set()
        self._waiting += 1
        self._wanted.setdefault(key, []).append(waiter)

    def distrust(self, key: LinkKey) -> None:
        """The link has changed, perhaps after the running query read it."""
        self._unchanged.discard(key)

    def distrust_all(self) -> None:
        self._unchanged.clear()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            await self._query(self._take_batch())
            if self._wanted:
                await asyncio.sleep(0)
            else:
                self._wake.clear()

    def _take_batch(self) -> dict[LinkKey, list[Waiter]]:
        if len(self._wanted) <= MAX_QUERY:
            batch, self._wanted = self._wanted, {}
            return batch
        keys = list(itertools.islice(self._wanted, MAX_QUERY))
        return {key: self._wanted.pop(key) for key in keys}

    async def _query(self, batch: dict[LinkKey, list[Waiter]]) -> None:
        self._unchanged = set(batch)
        self.loads += len(batch)
        try:
            found = await self._reader.read(partial(self._source.load, batch.keys()))
        except UnavailableError as error:
            self._outage.failed(error)
            for waiters in batch.values():
                self._tell(waiters, Miss.UNAVAILABLE)
        else:
            self._outage.succeeded()
            self._deliver(batch, found)

    def _deliver(self, batch: dict[LinkKey, list[Waiter]], found: dict[LinkKey, Redirect]) -> None:
        # Spread out, so that what was loaded together is not refreshed together.
        refresh_at = self._clock() + REFRESH_AFTER * random.uniform(0.8, 1)
        for key, waiters in batch.items():
            redirect = found.get(key)
            if redirect is None:
                # Whoever came after the query began waits for the next: the link may be new.
                self.absences += 1
                self._memory.drop(key)
            elif key in self._unchanged:
                self._memory.put(key, Entry(redirect, refresh_at))
                if key in self._wanted:
                    waiters.extend(self._wanted.pop(key))
            self._tell(waiters, Miss.ABSENT if redirect is None else redirect)

    def _tell(self, waiters: list[Waiter], result: Redirect | Miss) -> None:
        self._waiting -= len(waiters)
        for waiter in waiters:
            waiter(result)
