"""Moves batches from their queue into the click store, each exactly once."""

import logging
from collections.abc import Sequence

from hopline.clicks.enrichment import Enricher
from hopline.clicks.model import Batch, Delivery
from hopline.clicks.ports import BatchQueue, ClickStore
from hopline.errors import UnavailableError

log = logging.getLogger(__name__)

# About 250,000 clicks.
MAX_ROUND_BYTES = 8 << 20


class Ingestion:
    def __init__(self, queue: BatchQueue, enricher: Enricher, store: ClickStore) -> None:
        self._queue = queue
        self._enricher = enricher
        self._store = store

    def store_next(self) -> int:
        """Stores the oldest batches, and returns how many bytes that took off the queue."""
        deliveries = self._queue.peek(MAX_ROUND_BYTES)
        if deliveries:
            self._store_or_set_aside(deliveries)
        return sum(len(delivery.payload) for delivery in deliveries)

    def _store_or_set_aside(self, deliveries: Sequence[Delivery]) -> None:
        try:
            batches = [Batch.decode(delivery.payload) for delivery in deliveries]
            self._store.add([self._enricher.enrich(batch) for batch in batches])
        except UnavailableError:
            raise
        except Exception:
            if len(deliveries) == 1:
                log.exception("batch set aside", extra={"receipt": deliveries[0].receipt})
                self._queue.set_aside(deliveries[0])
                return
            middle = len(deliveries) // 2
        else:
            self._queue.acknowledge(deliveries)
            return
        # Halving finds the batch at fault without holding up the others.
        self._store_or_set_aside(deliveries[:middle])
        self._store_or_set_aside(deliveries[middle:])
