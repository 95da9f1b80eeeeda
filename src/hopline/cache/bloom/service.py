"""An edge's Bloom filter: loads or builds it, and keeps it in step with the change feed."""

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial

from xxhash import xxh3_64_intdigest

from hopline.cache.bloom import models
from hopline.cache.bloom.loading import load_filter
from hopline.cache.bloom.models import FilterBuilder, PiecewiseFilter, UnusableFilterError
from hopline.cache.bloom.store import FilterStore
from hopline.cache.store import RedirectSource
from hopline.changefeed.models import FeedPosition
from hopline.changefeed.store import ChangeFeed
from hopline.core.concurrency import DeadlineReader
from hopline.core.errors import UnavailableError
from hopline.core.logs import OutageLogger
from hopline.links.models import LinkKey

log = logging.getLogger(__name__)

PAGE = 500  # keys in one read
LOAD_DEADLINE = 600.0  # seconds
RETRY_AFTER = 1.0  # seconds
# Once the filter has been given this share of its capacity, an overfull piece is taken as a sign
# that all are, and the saved filter is loaded again. Until then, only that piece is read again.
RELOAD_AFTER = 0.125


class CodeBloomFilter:
    """Tells that a key certainly has no link, or that it may have one.

    It never rules out a key that was stored when it was loaded or built, or that was added since.
    That work is done in the background, and again when the filter is full.
    """

    def __init__(self, source: RedirectSource, saved: FilterStore, feed: ChangeFeed) -> None:
        self._source = source
        self._load = partial(load_filter, saved, feed)
        self._reader = DeadlineReader(source.is_local)
        self._load_reader = DeadlineReader(is_local=False)
        self._outage = OutageLogger(log, "building the code filter")
        self._built: PiecewiseFilter | None = None
        self._position = FeedPosition(0, 0)  # the last that `add` or `forget` was told of
        # While a filter is being made, this collects the keys that its reads may have missed.
        self._arrivals: list[LinkKey] | None = None
        self._added = 0  # keys since the filter was loaded or built
        self._needs_work = asyncio.Event()
        self.made = {"saved": 0, "links": 0}  # how many filters came from each source

    def may_hold(self, key: LinkKey) -> bool:
        """Return whether the key may have a link. Until the filter is built, every key may."""
        if (built := self._built) is None:
            return True
        domain_id, code = key
        bloom = built.blooms[bisect_right(built.bounds, code)]
        return xxh3_64_intdigest(code.encode(), built.seed + domain_id) in bloom

    def add(self, keys: Sequence[LinkKey], position: FeedPosition) -> None:
        """Add the keys of the change feed up to a position, and have full pieces replaced."""
        self._position = position
        self._added += len(keys)
        if self._arrivals is not None:
            self._arrivals += keys
        if self._built is not None:
            self._built.add(keys)
            if self._built.overfull:
                self._needs_work.set()

    def forget(self, position: FeedPosition) -> None:
        """Discard the filter because keys up to a position may have been missed, and renew it."""
        self._built = self._arrivals = None
        self._position = position
        self._needs_work.set()

    async def run(self) -> None:
        """Load, build or enlarge the filter whenever that is needed, until cancelled."""
        while True:
            await self._needs_work.wait()
            self._needs_work.clear()
            try:
                await self._work()
            except (UnavailableError, UnusableFilterError) as error:
                self._outage.failed(error)
                self._arrivals = None
                await asyncio.sleep(RETRY_AFTER)
            else:
                self._outage.succeeded()
                self._arrivals = None
            if self._built is None or self._built.overfull:
                self._needs_work.set()

    async def _work(self) -> None:
        built = self._built
        arrivals: list[LinkKey] = []
        self._arrivals = arrivals
        if built is None:
            await self._renew(arrivals)
        elif built.overfull:
            if self._added > RELOAD_AFTER * models.PIECE_CAPACITY * len(built.blooms):
                await self._renew(arrivals)
                return
            first_code = min(built.overfull)
            builder = FilterBuilder(built.seed, first_code, built.end_of(first_code))
            if await self._build(builder, arrivals):
                built.replace(first_code, builder.filter)

    async def _renew(self, arrivals: list[LinkKey]) -> None:
        """Replace the filter by the saved one, or else by one that is built from the links."""
        details: dict[str, object] = {"source": "saved"}
        try:
            load = partial(self._load, self._position)
            new = await self._load_reader.read_in_thread(load, LOAD_DEADLINE)
            new.add(arrivals)
        except (UnavailableError, UnusableFilterError) as error:
            details = {"source": "links", "reason": f"the saved filter was not used: {error}"}
            builder = FilterBuilder(models.new_seed())
            await self._build(builder, arrivals)
            new = builder.filter
        if self._arrivals is arrivals:  # otherwise `forget` was called meanwhile
            self._built, self._added = new, 0
            self.made[str(details["source"])] += 1
            log.debug("filter built", extra=details | {"bytes": new.size})

    async def _build(self, builder: FilterBuilder, arrivals: list[LinkKey]) -> bool:
        """Read the keys of the builder's range. Return False if `forget` was called meanwhile."""
        first, end = builder.first_code, builder.end_code
        while not builder.is_done and self._arrivals is arrivals:
            await asyncio.sleep(0)
            read = partial(self._source.keys_after, builder.last_key, PAGE)
            builder.take(await self._reader.read(read))
            # An arrival beyond this page may land in the wrong piece, but a later page has it too.
            builder.filter.add(
                key for key in arrivals if first <= key[1] and (end is None or key[1] < end)
            )
            arrivals.clear()
        return self._arrivals is arrivals
