"""Writes clicks to the shards of a cluster, each of which is a click store of its own.

A link's total is the sum of its totals on all shards. Each shard adds up only its own clicks, and
all do so at once, so more shards can add up more.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, compress

from hopline.clicks.clickhouse.cluster.cluster import in_parallel
from hopline.clicks.clickhouse.database import ClickHouse, T
from hopline.clicks.clickhouse.eraser import erased_among
from hopline.clicks.clickhouse.writer import ADD_UP_INTERVAL, ClickHouseClickStore
from hopline.clicks.models.batches import EnrichedBatch
from hopline.clicks.ports import TotalsReceiver
from hopline.core.clock import DAY, Clock, microseconds


class ShardedClickStore:
    """Implements `ClickStore` on a cluster. Any number of processes can write at once."""

    def __init__(self, cluster: ClickHouse, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        self._stores: dict[ClickHouse, ClickHouseClickStore] = {}
        self._forgettable_before = 0.0
        self._copies_first = 0  # the index of the shard whose totals are copied next
        # The day before which this many of the first shards have been summarised.
        self._summarised = (0, 0)

    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        times = [microseconds(max(batch.times)) for batch in batches]
        shards = self._cluster.shards_of(times, [batch.id.int for batch in batches])
        placed: dict[ClickHouse, list[EnrichedBatch]] = defaultdict(list)
        for shard, batch in zip(shards, batches, strict=True):
            placed[shard].append(batch)
        # A batch cannot go to another shard while its own is down, because that one may have it
        # already. The whole round then waits, so check first that no shard is written in vain.
        in_parallel(lambda shard: shard.rows("SELECT 1"), [*placed])
        link_ids = list(chain.from_iterable(batch.link_ids for batch in batches))
        erased = erased_among(self._cluster, link_ids)
        in_parallel(lambda shard: self._store(shard).add_without(placed[shard], erased), [*placed])

    def add_imported(self, batch: EnrichedBatch, marks: Sequence[int]) -> int:
        shards = self._cluster.shards_of(list(map(microseconds, batch.times)), marks)
        erased = erased_among(self._cluster, batch.link_ids)

        def add_to(shard: ClickHouse) -> int:
            are_here = [each is shard for each in shards]
            own_marks = list(compress(marks, are_here))
            return self._store(shard).add_imported_without(batch.only(are_here), own_marks, erased)

        return sum(in_parallel(add_to, list(set(shards))))

    def totals_of(self, link_ids: Sequence[int]) -> dict[int, int]:
        totals: Counter[int] = Counter()
        for of_shard in self._on_each_store(lambda store: store.totals_of(link_ids)):
            totals.update(of_shard)
        return dict(totals)

    def add_up_totals(self) -> float:
        """Add the waiting notes to the totals of every shard. This is a job for the leader."""
        self._on_each_store(ClickHouseClickStore.add_up_totals)
        return ADD_UP_INTERVAL

    def copy_totals(self, receive: TotalsReceiver, most: int | None = None) -> bool:
        """Let the shards take turns to name the links that changed, and pass on their sums."""
        self.add_up_totals()
        passed: set[tuple[int, int]] = set()

        def receive_sums(changed: Sequence[tuple[int, int]]) -> None:
            totals = self.totals_of([link_id for _, link_id in changed])
            page = [(totals[link_id], link_id) for link_id in sorted(totals)]
            if page := [each for each in page if each not in passed]:
                receive(page)
                passed.update(page)

        shards, has_more = self._cluster.shards(), False
        for _ in shards:
            if most is not None and (has_more or len(passed) >= most):
                return True
            store = self._store(shards[self._copies_first % len(shards)])
            has_more = store.copy_totals(receive_sums, most)
            self._copies_first += 1
        return has_more

    def are_totals_copied(self) -> bool:
        return all(self._on_each_store(ClickHouseClickStore.are_totals_copied))

    def forget_batches(self, before: float) -> None:
        self._forgettable_before = before

    def compact(self) -> bool:
        return any(self._on_each_store(ClickHouseClickStore.compact))

    def summarise(self, before: float) -> bool:
        """Summarise shard after shard, so that a visitor counts only on the last they are on."""
        shards, end = self._cluster.shards(), int(before // DAY)
        done = self._summarised[1] if self._summarised[0] == end else 0
        for index in range(done, len(shards)):
            self._summarised = (end, index)
            store = self._store(shards[index])
            store.forget_batches(self._forgettable_before)
            if store.summarise(before, later_shards=shards[index + 1 :]):
                return True
        self._summarised = (end, 0)
        return False

    def _on_each_store(self, work: Callable[[ClickHouseClickStore], T]) -> list[T]:
        return self._cluster.on_each_shard(lambda shard: work(self._store(shard)))

    def _store(self, shard: ClickHouse) -> ClickHouseClickStore:
        if shard not in self._stores:
            self._stores[shard] = ClickHouseClickStore(shard, self._clock, self._cluster)
        return self._stores[shard]
