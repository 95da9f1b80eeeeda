"""The worker's jobs for clicks: storing batches, updating links' totals, and maintenance.

Each job does a bounded piece of blocking work, and returns the seconds until it is due again.
"""

import logging
import time
from collections.abc import Callable, Sequence

import msgspec

from hopline.clicks.enrichment import Enricher
from hopline.clicks.models.batches import Batch, Delivery, EnrichedBatch
from hopline.clicks.ports import BatchQueue, ClickStore
from hopline.core.clock import DAY, HOUR, Clock
from hopline.core.clock_guard import ClockGuard
from hopline.core.errors import UnavailableError
from hopline.core.scheduler import SHORT_PAUSE
from hopline.links.store.links import LinkStore
from hopline.safety.jobs import Rechecker

log = logging.getLogger(__name__)

# The most that one round reads from the queue, which is about 250,000 clicks.
MAX_ROUND_BYTES = 8 << 20

# The longer a round took, the longer clicks gather for the next one. More clicks then share the
# cost of a commit.
PAUSE_FOR_EACH_SECOND_OF_WORK = 25
MAX_ROUND_INTERVAL = 2.8
# Copying totals takes this share of the worker's time, or more if it would else copy fewer than
# `MIN_COPY_RATE` totals a second. A step then comes at least every five seconds.
COPY_SHARE = 0.02
MIN_COPY_RATE = 500
TOTALS_IN_A_STEP = 2500
# How often a worker that has stored nothing looks for totals which another process has changed.
COPY_INTERVAL = 1.0
MIN_BATCH_ID_RETENTION = 7 * DAY
# How often the click store is asked whether it needs compacting.
COMPACT_INTERVAL = 5.0
# How long a stopping worker goes on storing the batches that are waiting.
FINISH_TIMEOUT = 15.0

# A callback that gets the batches which each round has stored, even if there were none. It must not
# raise in an outage.
Watcher = Callable[[Sequence[EnrichedBatch]], None]


class Ingestion:
    """Moves batches from their queue into the click store, so that each counts exactly once.

    A batch is acknowledged only after it has been stored. After a crash in between, it is delivered
    again, and the store skips it because it knows the id.
    """

    def __init__(
        self,
        queue: BatchQueue,
        enricher: Enricher,
        store: ClickStore,
        watchers: Sequence[Watcher] = (),
    ) -> None:
        self._queue = queue
        self._enricher = enricher
        self._store = store
        self._watchers = watchers

    def store_next(self) -> int:
        """Store the oldest batches, and return how many bytes that took off the queue.

        A batch that cannot be stored becomes a dead letter. If no batch at all can be stored, the
        fault is taken to be the worker's: the error is raised, and the batches wait. Only a
        decoding error is always blamed on its batch.
        """
        deliveries = self._queue.peek(MAX_ROUND_BYTES)
        if not deliveries:
            self._notify_watchers([])
        failures = self._store_or_bisect(deliveries) if deliveries else []
        for delivery, error in failures:
            # Unless another batch was stored, the fault may lie with this process.
            if len(failures) == len(deliveries) and not isinstance(error, msgspec.DecodeError):
                raise error
            log.error("batch set aside", exc_info=error, extra={"receipt": delivery.receipt})
            self._queue.dead_letter(delivery)
        return sum(len(delivery.payload) for delivery in deliveries)

    def _store_or_bisect(self, deliveries: Sequence[Delivery]) -> list[tuple[Delivery, Exception]]:
        """Store and acknowledge batches, and return those that failed, each with its error.

        A group that fails is retried in halves, so that a bad batch holds up no other.
        """
        try:
            enriched = [self._enricher.enrich(Batch.decode(each.payload)) for each in deliveries]
            self._store.add(enriched)
        except UnavailableError:
            raise
        except Exception as error:  # noqa: BLE001 - the caller logs or raises it
            if len(deliveries) == 1:
                return [(deliveries[0], error)]
            middle = len(deliveries) // 2
        else:
            self._notify_watchers(enriched)
            self._queue.acknowledge(deliveries)
            return []
        return self._store_or_bisect(deliveries[:middle]) + self._store_or_bisect(
            deliveries[middle:]
        )

    def _notify_watchers(self, batches: Sequence[EnrichedBatch]) -> None:
        for watch in self._watchers:
            watch(batches)


class ClickJobs:
    """The jobs that store clicks and write links' totals to the links database."""

    def __init__(
        self,
        ingestion: Ingestion,
        clicks: ClickStore,
        links: LinkStore,
        rechecker: Rechecker | None,
        clock: Clock,
        urgent_links: Callable[[float], Sequence[int]],
        retention: int | None,
        guard: ClockGuard,
    ) -> None:
        """`urgent_links` returns the ids of the links whose totals must not wait, at a time."""
        self._urgent_links = urgent_links
        self._retention = retention
        self._guard = guard
        self._rechecker = rechecker
        self._ingestion = ingestion
        self._clicks = clicks
        self._links = links
        self._clock = clock
        self._copy_at = 0.0
        self._behind_since: float | None = None
        # Wait an hour first, because a broker may be slow to redeliver what the last worker left.
        self._forget_at = clock() + HOUR

    @property
    def seconds_behind(self) -> float:
        """For how long more totals have been waiting than one step can copy."""
        since = self._behind_since
        return 0 if since is None else max(self._clock() - since, 0)

    def store_clicks(self) -> float:
        """Store one round of batches.

        The busier the worker is, the longer it lets batches gather, up to `MAX_ROUND_INTERVAL` for
        a round. After a full round it does not pause at all.
        """
        began = time.monotonic()
        size = self._ingestion.store_next()
        if size:
            self._copy_at = 0
        if size >= MAX_ROUND_BYTES:
            return 0
        self._forget_old_batches()
        work = time.monotonic() - began
        pause = work * PAUSE_FOR_EACH_SECOND_OF_WORK
        return max(min(pause, MAX_ROUND_INTERVAL - work), SHORT_PAUSE) if size else SHORT_PAUSE

    def copy_totals(self) -> float:
        """Write one step of the totals that have changed to the links database.

        Lists are sorted by these copies, while the totals that they show come from the click store.
        So this job may fall behind, and rests long enough to cost little however many links are
        clicked. With ClickHouse, the leader runs it for all workers.

        The totals are absolute values. The links database adds any imported total, and keeps the
        larger of the old and the new result, so a retry or a second worker does no harm.
        """
        if (began := time.monotonic()) < self._copy_at:
            return SHORT_PAUSE
        self._copy_at = began + COPY_INTERVAL
        try:
            copied = self._copy_step()
        except BaseException:
            self._copy_at = 0
            raise
        rest = (time.monotonic() - began) * (1 / COPY_SHARE - 1)
        return max(min(rest, max(copied / MIN_COPY_RATE, COPY_INTERVAL)), SHORT_PAUSE)

    def finish(self) -> float:
        """Store the waiting batches and copy one step of totals, before the process stops.

        Batches that are not stored within `FINISH_TIMEOUT` stay in the queue, and the click store
        remembers which totals are left.
        """
        deadline = time.monotonic() + FINISH_TIMEOUT
        while self.store_clicks() == 0 and time.monotonic() < deadline:
            pass
        self._copy_step()
        return 0

    def _copy_step(self) -> int:
        """Copy the next totals, and return how many."""
        sizes = []

        def receive(totals: Sequence[tuple[int, int]]) -> None:
            self._write_totals(totals)
            sizes.append(len(totals))

        if not self._clicks.copy_totals(receive, TOTALS_IN_A_STEP):
            self._behind_since = None
            return sum(sizes)
        self._copy_at = 0
        self._behind_since = self._behind_since or self._clock()
        urgent = self._urgent_links(self._clock())
        if urgent and (counts := self._clicks.totals_of(urgent)):
            self._links.set_clicks([(counts[link_id], link_id) for link_id in sorted(counts)])
        return sum(sizes)

    def _write_totals(self, totals: Sequence[tuple[int, int]]) -> None:
        self._links.set_clicks(totals)
        if self._rechecker:
            self._rechecker.note_visits(link_id for _, link_id in totals)

    def _forget_old_batches(self) -> None:
        """Forget the ids of batches that are too old to come again. The queue must be empty.

        An edge that was killed sends its last batches again at its next start, however late that
        is. So an id is kept for as long as its clicks are.
        """
        if self._retention is None or not self._guard.is_clock_trusted():
            return
        if (now := self._clock()) > self._forget_at:
            self._clicks.forget_batches(now - max(self._retention, MIN_BATCH_ID_RETENTION))
            self._forget_at = now + HOUR


class ClickUpkeep:
    """The jobs that maintain the click store."""

    def __init__(self, clicks: ClickStore, retention: int | None, clock: Clock) -> None:
        self._clicks = clicks
        self._retention = retention
        self._clock = clock

    def arrange_clicks(self) -> float:
        """Compact the click store by one step."""
        return 0 if self._clicks.compact() else COMPACT_INTERVAL

    def summarise_clicks(self) -> float:
        """Replace some of the clicks that are past their retention by daily summaries."""
        if self._retention is None:
            return DAY
        return SHORT_PAUSE if self._clicks.summarise(self._clock() - self._retention) else HOUR
