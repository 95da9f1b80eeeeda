"""Hands out numbers that no process has had before."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from hopline.links.ports import Counters

# Blocks start small and double, so a process that makes one link skips few numbers at its end.
FIRST_BLOCK = 8
MAX_BLOCK = 10_000


class SegmentAllocator:
    """Reserves blocks with one write each, and fetches the next before this one runs out.

    For one thread at a time.
    """

    def __init__(self, counters: Counters, name: str) -> None:
        self._counters = counters
        self._name = name
        self._numbers: deque[int] = deque()
        self._block_size = FIRST_BLOCK
        self._fetcher = ThreadPoolExecutor(1, thread_name_prefix="allocator")
        self._next_block: Future[range] | None = None

    def prepare(self, count: int) -> None:
        """Makes sure of `count` numbers. It may write, so call it outside any transaction."""
        while len(self._numbers) < count:
            block, self._next_block = self._next_block, None
            # A block that was fetched ahead may have failed in an outage that is over.
            if block is None or block.exception():
                block = self._fetch(count)
            self._numbers.extend(block.result())
        if self._next_block is None and len(self._numbers) - count < self._block_size // 4:
            self._next_block = self._fetch(count)

    def take(self) -> int:
        return self._numbers.popleft()

    def close(self) -> None:
        self._fetcher.shutdown()

    def _fetch(self, count: int) -> Future[range]:
        size = max(count, self._block_size)
        self._block_size = min(2 * size, MAX_BLOCK)
        return self._fetcher.submit(self._counters.reserve, self._name, size)
