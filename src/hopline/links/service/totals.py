"""Brings links' totals of clicks up to date when they are read.

The links database has a copy of each total, to sort by. The worker refreshes those copies at a
bounded rate, so they can be minutes old while many different links are clicked. The total that is
shown is therefore the link's imported clicks plus the click store's own count.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from more_itertools import sliced
from msgspec.structs import replace

from hopline.core.backoff import CircuitBreaker
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import SetupError, UnavailableError
from hopline.links.models import Link, StoredTotal
from hopline.links.ports import ClickCounts

log = logging.getLogger(__name__)

# After this many seconds, a read goes on with the stored totals.
DEADLINE = 1.0
MAX_WAITING_EXPORTS = 256
LINKS_IN_A_QUERY = 5000
# A sum over more links than this is made from their stored totals.
MAX_LINKS_IN_SUMS = 10_000

_TOO_SLOW = "The click store did not answer in time"

Result = TypeVar("Result")


class CurrentTotals:
    """Raises stored totals to what the click store has counted.

    While the click store is down or slow, totals stay as they are stored, and `is_store_down` tells
    callers to ask it nothing else. Only the two methods for exports raise an error instead.
    """

    def __init__(
        self,
        counts: ClickCounts | None,
        has_store: Callable[[], bool] = lambda: True,
        is_store_missing: Callable[[], bool] = lambda: False,
    ) -> None:
        """`counts` is asked only while `has_store`, since that could create an empty store.

        `is_store_missing` tells a store that is lost or elsewhere from one that was never made.
        """
        self._is_store_missing = is_store_missing
        self._counts = counts
        self._has_store = has_store
        self._queries = ThreadPoolExecutor(2, "totals")
        self._exports = BoundedExecutor("counts", 1, MAX_WAITING_EXPORTS)
        self._breaker = CircuitBreaker(log, "reading links' totals")
        self.is_store_down = False

    async def are_behind(self) -> bool:
        """Return whether stored totals need raising.

        Ask before reading them, because the worker may catch up just after they were read.
        """
        return await self._or_else(False, self._are_behind)

    async def of(self, stored: Sequence[Link | StoredTotal]) -> list[int]:
        """Return the current total for each stored one."""
        counts = await self._count_unless_down(stored)
        return [_total(each, counts) for each in stored]

    async def applied_to(self, links: Sequence[Link]) -> list[Link]:
        """Return the links with their current totals."""
        return _with_totals(links, await self._count_unless_down(links))

    def applied_blocking(self, links: Sequence[Link]) -> list[Link]:
        """Do as `applied_to` does, for a job's thread."""
        counts: dict[int, int] = {}
        if links and not self._breaker.is_open:
            answer = self._queries.submit(self._count, links)
            with self._bearing_an_outage():
                counts = answer.result(DEADLINE)
            answer.cancel()
        return _with_totals(links, counts)

    async def are_behind_or_raise(self) -> bool:
        """Do as `are_behind` does, but wait for the click store, and raise if it is down."""
        return await self._or_raise(self._are_behind)

    async def applied_or_raise(self, links: Sequence[Link]) -> list[Link]:
        """Do as `applied_to` does, but wait for the click store, and raise if it is down."""
        return _with_totals(links, await self._or_raise(lambda: self._count(links)))

    async def _count_unless_down(self, stored: Sequence[Link | StoredTotal]) -> dict[int, int]:
        """Return the click store's counts by link id. There are none while it is down."""
        return await self._or_else({}, lambda: self._count(stored)) if stored else {}

    async def _or_else(self, default: Result, read: Callable[[], Result]) -> Result:
        if self._counts and not self._breaker.is_open:
            with self._bearing_an_outage():
                answer = asyncio.wrap_future(self._queries.submit(read))
                return await asyncio.wait_for(answer, DEADLINE)
        return default

    @contextmanager
    def _bearing_an_outage(self) -> Iterator[None]:
        """Suppress a failure of the click store, and stop asking it for a while."""
        try:
            yield
        except (TimeoutError, UnavailableError, SetupError) as error:
            is_late = isinstance(error, TimeoutError)
            self._breaker.failed(UnavailableError.because(_TOO_SLOW) if is_late else error)
            self.is_store_down = True
        else:
            self._breaker.succeeded()
            self.is_store_down = False

    async def _or_raise(self, read: Callable[[], Result]) -> Result:
        if not self._has_store() and await asyncio.to_thread(self._is_store_missing):
            raise UnavailableError(
                "This data folder has no click store, so the links' totals could be too low. "
                "Export from the server that has it. If it is lost, run `hopline doctor`."
            )
        try:
            return await self._exports.run(read)
        except (UnavailableError, SetupError) as error:
            raise UnavailableError(
                "The click store is unavailable, so the links' totals could be too low. "
                "Try again shortly."
            ) from error

    def _are_behind(self) -> bool:
        return bool(self._counts and self._has_store() and not self._counts.are_totals_copied())

    def _count(self, stored: Sequence[Link | StoredTotal]) -> dict[int, int]:
        counts: dict[int, int] = {}
        if self._counts and self._has_store():
            for link_ids in sliced(sorted({each.id for each in stored}), LINKS_IN_A_QUERY):
                counts |= self._counts.totals_of(link_ids)
        return counts


def _total(stored: Link | StoredTotal, counts: dict[int, int]) -> int:
    """Return the larger of the two totals. The store's is lower while it is being filled."""
    return max(stored.clicks, stored.imported_clicks + counts.get(stored.id, 0))


def _with_totals(links: Sequence[Link], counts: dict[int, int]) -> list[Link]:
    return [replace(link, clicks=_total(link, counts)) for link in links]
