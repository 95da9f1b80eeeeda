"""Counts and times an edge's responses, for its metrics."""

import time
from collections import defaultdict
from collections.abc import Callable

from hopline.metrics.models import Histogram

STATUS = slice(9, 12)  # where a response's head has its status code


class ResponseMeter:
    """Counts responses by status, and keeps a histogram of their latency.

    A response costs only two additions. It is not timed by itself, but from the start of the batch
    in which `IoBatcher` took its request to the end of the batch that wrote it.
    """

    def __init__(self) -> None:
        # To save a call, connections add to these four directly. The bytes are status codes.
        self.at_once: defaultdict[bytes, int] = defaultdict(int)
        self.untimed = 0  # responses of the current batch, which `end_batch` will time
        self.after_waiting: defaultdict[bytes, int] = defaultdict(int)
        # Responses that had to wait, by the monotonic time at which their request's batch began.
        self.untimed_since: defaultdict[float, int] = defaultdict(int)
        self.latency = Histogram()
        self.refused_connections = 0
        # Returns the compiled path's responses by status since the last call, and their seconds.
        self.take_fast_counts: Callable[[], tuple[dict[int, int], float]] = lambda: ({}, 0)
        self.compiled = 0  # the responses of the compiled path

    def collect(self) -> None:
        """Add the compiled path's latest responses, each with their mean duration."""
        counts, seconds = self.take_fast_counts()
        for status, count in counts.items():
            self.at_once[b"%d" % status] += count
        if total := sum(counts.values()):
            self.compiled += total
            self.latency.observe(seconds / total, total)

    def end_batch(self, began: float) -> None:
        """Record the latency of the responses that a batch has written."""
        now = time.monotonic()
        if self.untimed:
            self.latency.observe(now - began, self.untimed)
            self.untimed = 0
        while self.untimed_since:
            since, count = self.untimed_since.popitem()
            self.latency.observe(now - since, count)

    def answers(self) -> dict[str, int]:
        """Return the number of responses for each status code."""
        statuses = self.at_once.keys() | self.after_waiting.keys()
        return {each.decode(): self.at_once[each] + self.after_waiting[each] for each in statuses}

    def redirects_from_memory(self) -> int:
        """Return the number of redirects that were given without waiting."""
        return sum(count for status, count in self.at_once.items() if status.startswith(b"3"))
