"""The worker's job that removes the clicks of erased links, and what files keep of those links."""

import logging
import time
from collections.abc import Callable, Set
from functools import partial

import msgspec

from hopline.clicks.models.batches import Batch
from hopline.clicks.ports import ClickEraser
from hopline.clicks.queue.spool import Spool
from hopline.core.clock import MINUTE, Clock

log = logging.getLogger(__name__)

INTERVAL = 2.0  # seconds between two looks for erasures
# A sweep rewrites tables, so erasures gather between two sweeps and then share one.
MIN_REST = MINUTE
MIN_REST_AFTER_FAILURE = 5.0
REST_FOR_EACH_SECOND_OF_WORK = 10


class Erasing:
    """Sweeps the stores for all links whose erasure is due.

    The click store notes that an erasure is done as the last step, so a sweep that is cut off
    starts again.
    """

    def __init__(
        self, eraser: ClickEraser, spool: Spool, scrub_links: Callable[[], None], clock: Clock
    ) -> None:
        """Take the stores. `scrub_links` overwrites what the links database has deleted."""
        self._eraser = eraser
        self._spool = spool
        self._scrub_links = scrub_links
        self._clock = clock
        self._rest = 0.0
        self._rested_from = 0.0

    def erase_clicks(self) -> float:
        """Do a sweep if one is due, and return the seconds until the next look."""
        is_resting = 0 <= self._clock() - self._rested_from < self._rest
        if is_resting or not (link_ids := self._eraser.due()):
            return INTERVAL
        began, min_rest = time.monotonic(), MIN_REST_AFTER_FAILURE
        try:
            self._scrub_links()
            self._spool.edit_dead_letters(partial(_without_links, frozenset(link_ids)))
            self._eraser.erase(link_ids)
            min_rest = MIN_REST
        finally:
            work = time.monotonic() - began
            self._rest = max(min_rest, work * REST_FOR_EACH_SECOND_OF_WORK)
            self._rested_from = self._clock()
        log.info("links erased", extra={"links": len(link_ids), "seconds": round(work, 1)})
        return INTERVAL


def _without_links(link_ids: Set[int], payload: bytes) -> bytes | None:
    """Return a dead letter without these links' clicks, or None if nothing of it may be kept."""
    try:
        batch = Batch.decode(payload)
        if link_ids.isdisjoint(batch.link_ids):
            return payload
        rest = batch.without(link_ids)
    except (msgspec.DecodeError, IndexError):
        return None  # nobody can tell whose clicks a damaged batch holds
    return rest.encode() if rest else None
