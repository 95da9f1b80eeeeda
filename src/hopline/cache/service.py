"""What an edge holds in memory: links, the hot set, the domains and the blocklist.

`LinkCache` follows the change feed, and has the other three reloaded when they change.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from hopline.cache.backfill import RedisBackfill
from hopline.cache.bloom.service import CodeBloomFilter
from hopline.cache.bloom.store import FilterStore
from hopline.cache.files import FileCache
from hopline.cache.loaders import Backfill, Loader, PrimaryLoader, SecondaryLoader, Waiter
from hopline.cache.models import CachedLink, FeedWindow, Miss
from hopline.cache.ports import NewMemory, SecondarySource, SharedCache
from hopline.cache.store import RedirectSource
from hopline.changefeed.follower import FeedFollower
from hopline.changefeed.models import HOT_SET, Change
from hopline.changefeed.ports import Broadcast, Relay
from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import Clock
from hopline.core.concurrency import DeadlineReader
from hopline.domains.models import DomainRegistry
from hopline.domains.service import load_registry
from hopline.domains.store import DomainStore
from hopline.hot.store import HotStore
from hopline.links.models import LinkKey
from hopline.safety.blocklist import read_blocklist
from hopline.safety.store import SafetyStore

MAX_CACHED_HOSTS = 4096
MAX_HOST_BYTES = 260
# In seconds. The blocklist includes threat feeds, which can be tens of megabytes.
BLOCKLIST_DEADLINE = 30.0

# A request that the Bloom filter has ruled out, and the number of filter updates up to that moment.
_PendingMiss = tuple[LinkKey, Waiter, int]


@dataclass(frozen=True)
class Sources:
    """The stores from which a `LinkCache` reads links and learns of changes."""

    primary: RedirectSource
    feed: ChangeFeed
    hot: HotStore
    saved_filter: FilterStore
    shared: SharedCache | None = None
    replicas: Mapping[str, SecondarySource] = field(default_factory=dict)  # by name, for the log
    broadcast: Broadcast | None = None
    relay: Relay | None = None


class LinkCache:
    """Finds links by key, in memory or in the tiers behind it, and keeps the memory current.

    `get` returns a link that is in memory, and `fetch` loads one that is not. `fetch` answers by
    callback, because a task for each request would cost as much as a whole redirect.

    Each link that the change feed names is dropped from memory. If the feed was pruned or rewound,
    as after a failover to an asynchronous standby, the memory is emptied and the Bloom filter is
    replaced.

    While the database is down, links in memory are served however old they are, though they still
    expire. A link that Redis or a replica cannot give either is `Miss.UNAVAILABLE`, which is a 503.
    """

    def __init__(
        self,
        sources: Sources,
        reloads: Sequence[Callable[[], Awaitable[None]]],
        new_memory: NewMemory,
        clock: Clock,
    ) -> None:
        """Set up the tiers.

        `reloads` refresh what else an edge holds, such as its domains. They are called when the
        change feed reports a change that is not to a link.
        """
        self._reloads = reloads
        self.memory = new_memory(self._refresh)
        self._shared = sources.shared
        self.hot_links = HotLinkCache(sources.hot)
        self._filter = CodeBloomFilter(sources.primary, sources.saved_filter, sources.feed)
        self._follower = FeedFollower(
            sources.feed,
            sources.broadcast,
            self._apply,
            self._reset,
            self._resolve_pending,
            sources.relay,
        )
        self._window = FeedWindow()
        self._backfill = RedisBackfill(sources.shared, self._window) if sources.shared else None
        backfill = self._backfill.offer if self._backfill else None
        self._primary = PrimaryLoader(sources.primary, self.memory, backfill, clock)
        self._first_tier: Loader = self._primary
        self._tiers: dict[str, Loader] = {"primary": self._first_tier}
        if sources.replicas:
            self._put_in_front("replica", sources.replicas, backfill, clock)
        if sources.shared:
            self._put_in_front("redis", {"Redis": sources.shared}, None, clock)
        self._filtered = 0
        self._updates = 0  # how often changes from the feed have been applied to the filter
        # These are bound directly, to save a call on every redirect.
        self.get = self.memory.get
        self.save_stamp = self.memory.save_stamp
        self.may_hold = self._filter.may_hold

    def fetch(self, key: LinkKey, waiter: Waiter, may_exist: bool) -> None:
        """Load a link that `get` did not find, and call `waiter` once with the result.

        `may_exist` is what `may_hold` has just said of the key. Its "no" counts only after a read
        of the change feed that began after this call. `waiter` must not raise.
        """
        if may_exist:
            self._first_tier.load(key, waiter)
        else:
            # The filter may lag behind a creation that has just been acknowledged.
            self._follower.after_next_read((key, waiter, self._updates))

    async def find(self, key: LinkKey, now: float) -> CachedLink | Miss:
        """Return the link from memory or else load it, for a caller that is already a task."""
        if (link := self.get(key, now)) is not None:
            return link
        found: asyncio.Queue[CachedLink | Miss] = asyncio.Queue()
        self.fetch(key, found.put_nowait, self.may_hold(key))
        return await found.get()

    def forget(self, key: LinkKey) -> None:
        """Drop a changed link from memory and from any running load. A hot link is loaded again."""
        self.memory.drop(key)
        self._primary.invalidate(key)
        if key in self.hot_links.keys:
            self._refresh(key)

    @property
    def feed_lag(self) -> float:
        """The seconds by which this cache may be behind the change feed."""
        return self._follower.lag

    @property
    def is_ready(self) -> bool:
        """Whether the change feed has been read at least once."""
        return self._follower.has_started

    def counts(self) -> dict[str, int]:
        """Return the cache's sizes, and each tier's loads and hits, for metrics and the log."""
        counts = {"cached_links": len(self.memory), "feed_reads": self._follower.reads}
        counts |= {"feed_answers": self._follower.answers}
        counts |= {f"filters_from_{source}": made for source, made in self._filter.made.items()}
        counts |= {"hot_links": len(self.hot_links.keys), "filtered": self._filtered}
        for name, tier in self._tiers.items():
            counts |= {f"{name}_loads": tier.loads, f"{name}_hits": tier.hits}
        return counts | {"absent_loads": self._primary.absences}

    async def start(self) -> None:
        """Read the change feed once, and load the hot links into memory if they can be loaded."""
        await self._follower.catch_up()
        for tier in reversed(self._tiers.values()):
            await tier.drain()
        # A secondary source that is ahead of this edge cannot be checked until the follower runs,
        # so whatever is still missing comes from the primary.
        for key in self.memory.pin(self.hot_links.keys):
            self._primary.load(key, _ignore)
        await self._primary.drain()

    async def run(self) -> None:
        """Follow the change feed, build the Bloom filter and serve loads, until cancelled."""
        parts = (self._follower, self._filter, self._backfill, *self._tiers.values())
        await asyncio.gather(*(part.run() for part in parts if part))

    def _put_in_front(
        self,
        name: str,
        sources: Mapping[str, SecondarySource],
        backfill: Backfill | None,
        clock: Clock,
    ) -> None:
        """Add a tier that is asked before the existing ones."""
        read_feed = self._follower.read_again
        self._first_tier = self._tiers[name] = SecondaryLoader(
            sources, self._first_tier, self._window, read_feed, self.memory, backfill, clock
        )

    def _refresh(self, key: LinkKey) -> None:
        self._first_tier.load(key, _ignore)

    def _resolve_pending(self, pending: Sequence[_PendingMiss], feed_was_read: bool) -> None:
        """Answer the requests that the Bloom filter ruled out, now that a feed read has ended."""
        miss = Miss.ABSENT if feed_was_read else Miss.UNAVAILABLE
        for key, waiter, updates in pending:
            if updates != self._updates and self._filter.may_hold(key):
                self._first_tier.load(key, waiter)
            else:
                self._filtered += feed_was_read
                waiter(miss)

    async def _apply(self, changes: Sequence[Change]) -> None:
        keys = [change.key for change in changes if change.code]
        # A change without a code is to a domain, the blocklist or the hot set.
        others = {change.domain_id for change in changes if not change.code}
        if others - {HOT_SET}:
            await self._run_reloads()
        if HOT_SET in others:
            await self.hot_links.reload()
            self._pin_hot_links()
        self._updates += 1
        self._filter.add(keys, changes[-1].feed_position)
        for key in keys:
            self.forget(key)
        if self._first_tier is not self._primary:
            self._window.extend(changes)

    async def _reset(self, recent: Sequence[Change]) -> None:
        """Start afresh, because changes may have been missed."""
        await self._run_reloads()
        await self.hot_links.reload()
        self._updates += 1
        self._filter.forget(recent[-1].feed_position)
        self.memory.clear()
        self._primary.invalidate_all()
        self._window.restart(recent)
        if self._backfill:
            self._backfill.drop_all()
        self._pin_hot_links()

    def _pin_hot_links(self) -> None:
        if self._shared:
            self._shared.set_hot_keys(self.hot_links.keys)
        for key in self.memory.pin(self.hot_links.keys):
            self._refresh(key)

    async def _run_reloads(self) -> None:
        for reload in self._reloads:
            await reload()


def _ignore(found: CachedLink | Miss) -> None:
    """Discard the result of a load whose only purpose is to fill the memory."""


class HotLinkCache:
    """An edge's view of the hot set. `LinkCache` keeps these links in memory at all times."""

    def __init__(self, store: HotStore) -> None:
        self._store = store
        self._reader = DeadlineReader(is_local=False)
        self.keys: frozenset[LinkKey] = frozenset()
        # Maps a link's id to the time until which a CDN may cache it. Others hold on to this dict,
        # so it is updated in place.
        self.cdn_until: dict[int, float] = {}

    async def reload(self) -> None:
        """Read the hot set from the database again."""
        links = await self._reader.read(self._store.links)
        self.keys = frozenset(link.key for link in links)
        self.cdn_until.clear()
        self.cdn_until |= {link.link_id: link.cdn_until for link in links if link.cdn_until}


class DomainCache:
    """Holds the domains and their files in an edge's memory, and resolves Host headers."""

    def __init__(self, store: DomainStore, base_url: str) -> None:
        self._store = store
        self._reader = DeadlineReader(is_local=False)
        self.registry = load_registry(base_url, store.all())
        self.files = FileCache(store)
        # Maps the Host headers seen so far, as they were spelt, to their domains' ids. Preview
        # hosts are left out. The compiled path holds on to this dict, so it is updated in place.
        self.domain_ids: dict[bytes | None, int] = {}

    async def reload(self) -> None:
        """Read the domains and their files from the database again."""
        domains = await self._reader.read(self._store.all)
        self.registry = DomainRegistry(self.registry.base_url, domains)
        self.domain_ids.clear()
        await self.files.reload()

    def resolve(self, header: bytes | None) -> tuple[int, bool]:
        """Return the id of a Host header's domain, and whether the host is its preview host."""
        if (domain_id := self.domain_ids.get(header)) is not None:
            return domain_id, False
        header = header and header[:MAX_HOST_BYTES]
        domain, is_preview = self.registry.for_request((header or b"").decode("latin-1"))
        if not is_preview:
            if len(self.domain_ids) >= MAX_CACHED_HOSTS:
                self.domain_ids.clear()
            self.domain_ids[header] = domain.id
        return domain.id, is_preview


class BlocklistCache:
    """Holds the whole blocklist in an edge's memory. It is read before the edge serves.

    `stamp` repeats `current.stamp`, since every redirect compares it with its link's stamp.
    """

    def __init__(self, store: SafetyStore) -> None:
        self._store = store
        self._reader = DeadlineReader(is_local=False)
        self.current = read_blocklist(store)
        self.stamp = self.current.stamp

    async def reload(self) -> None:
        """Read the blocklist again, reusing the threat feeds that have not changed."""
        read = partial(read_blocklist, self._store, self.current)
        self.current = await self._reader.read_in_thread(read, BLOCKLIST_DEADLINE)
        self.stamp = self.current.stamp
