"""A Bloom filter over all links' keys, which keeps a scan of unknown codes off the database."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from rbloom import Bloom

from hopline.cache.store import RedirectSource
from hopline.core.concurrency import DeadlineReader
from hopline.core.errors import UnavailableError
from hopline.core.logs import OutageLogger
from hopline.links.models import LinkKey

log = logging.getLogger(__name__)

# This is the rate of a full filter. With its room to grow, the filter takes 3 bytes for each link.
FALSE_POSITIVE_RATE = 0.0005
ROOM_TO_GROW = 1.5
MIN_CAPACITY = 100_000
PAGE = 500  # keys in one read
COUNT_DEADLINE = 600.0  # seconds
RETRY_AFTER = 1.0  # seconds


class CodeBloomFilter:
    """Tells that a key certainly has no link, or that it may have one.

    It never rules out a key that was stored when it was built, or that was added since. It is built
    in the background, and again whenever it is full. It uses Python's own hash, which differs
    between processes, so a scanner cannot work out which unknown codes would pass.
    """

    def __init__(self, source: RedirectSource) -> None:
        self._source = source
        self._reader = DeadlineReader(source.is_local)
        self._outage = OutageLogger(log, "building the code filter")
        self._built: Bloom | None = None
        self._building: Bloom | None = None
        self._room = 0
        self._needs_building = asyncio.Event()

    def may_hold(self, key: LinkKey) -> bool:
        """Return whether the key may have a link. Until the filter is built, every key may."""
        return self._built is None or key in self._built

    def add(self, keys: Sequence[LinkKey]) -> None:
        """Add keys from the change feed, and have a larger filter built if this one is full."""
        if self._built is not None:
            self._built.update(keys)
        if self._building is not None:
            self._building.update(keys)
        self._room -= len(keys)
        if self._room < 0 and self._building is None:
            self._needs_building.set()

    def forget(self) -> None:
        """Discard the filter because keys may have been missed, and have a new one built."""
        self._built = self._building = None
        self._needs_building.set()

    async def run(self) -> None:
        """Build the filter whenever that is needed, until cancelled."""
        while True:
            await self._needs_building.wait()
            try:
                await self._build()
            except UnavailableError as error:
                self._outage.failed(error)
                self._building = None
                self._needs_building.set()
                await asyncio.sleep(RETRY_AFTER)

    async def _build(self) -> None:
        count = await self._reader.read_in_thread(self._source.count_keys, COUNT_DEADLINE)
        capacity = max(MIN_CAPACITY, int(count * ROOM_TO_GROW))
        # From here on `add` also fills the new filter, so it gets the keys that the scan misses.
        self._building = bloom = Bloom(capacity, FALSE_POSITIVE_RATE)
        self._room = capacity - count
        self._needs_building.clear()
        last = None
        while keys := await self._reader.read(partial(self._source.keys_after, last, PAGE)):
            bloom.update(keys)
            last = keys[-1]
            await asyncio.sleep(0)
        self._outage.succeeded()
        if self._building is bloom:  # otherwise `forget` was called meanwhile
            self._built, self._building = bloom, None
            log.debug("filter built", extra={"codes": count, "bytes": bloom.size_in_bits // 8})
