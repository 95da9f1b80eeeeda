"""Counts the clicks of the last few minutes, so that open dashboards need not query the store."""

import logging
from collections.abc import Sequence

from hopline.clicks.models.batches import EnrichedBatch
from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.ports import ClickCounters
from hopline.core.backoff import CircuitBreaker
from hopline.core.clock import MINUTE, Clock
from hopline.core.errors import UnavailableError

log = logging.getLogger(__name__)

LIVE_SPAN = 5 * MINUTE
# For more links than this, the click store is quicker than the counters.
MAX_LINKS = 1000


def live_range(now: float) -> tuple[float, float]:
    """Return the start and the end of the range that a live count covers.

    The range ends in the future, because an edge's clock may be ahead.
    """
    return now - LIVE_SPAN, now + MINUTE


class LiveCounts:
    """Updates and reads the live counters, behind a circuit breaker.

    Its methods do blocking I/O, and do not raise in an outage.
    """

    def __init__(self, counters: ClickCounters, clock: Clock) -> None:
        self._counters = counters
        self._clock = clock
        self._breaker = CircuitBreaker(log, "counting live clicks")
        # The previous worker may have stored clicks without counting them here.
        self._has_gap = True

    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        """Count batches that the worker has just stored.

        The worker also calls this without batches, so that a gap in the counts is soon recorded.
        """
        if not (batches or self._has_gap):
            return
        had_gap, self._has_gap = self._has_gap, True
        if self._breaker.is_open:
            return
        now = self._clock()
        try:
            if had_gap:
                self._counters.restart(now)
            for batch in batches:
                self._counters.add(batch, now)
        except UnavailableError as error:
            self._breaker.failed(error)
        else:
            self._breaker.succeeded()
            self._has_gap = False

    def count(self, click_filter: ClickFilter) -> int | None:
        """Return the live count, or None if the caller has to ask the click store.

        Only the filter's `link_ids` are heeded.
        """
        if self._breaker.is_open:
            return None
        try:
            clicks = self._counters.count(click_filter.link_ids, self._clock())
        except UnavailableError as error:
            self._breaker.failed(error)
            return None
        self._breaker.succeeded()
        return clicks
