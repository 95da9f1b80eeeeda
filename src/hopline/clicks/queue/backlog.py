"""Waits until the clicks that edges have already counted are in the click store."""

import asyncio
from collections.abc import Mapping
from typing import Any, Protocol

from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.ports import ClickReader
from hopline.clicks.queue.spool import Spool
from hopline.core.errors import UnavailableError

# How long a click can take to reach the queue after an edit. An edge learns of the edit within 0.1
# s, spools within 0.2 s, and forwards within 0.2 s.
EDGE_LAG = 0.75
PATIENCE = 10.0
POLL_INTERVAL = 0.1

# For each partition of a queue, the positions from its oldest waiting batch to its newest.
Positions = Mapping[Any, range]


class BrokerBacklog(Protocol):
    """A broker that can say which batches it still holds."""

    def unacknowledged(self) -> Positions:
        """Return the positions of the batches that no worker has acknowledged."""


class ClickBacklog:
    """Reads a link's exact total, by first waiting for the batches that are in the queues."""

    def __init__(self, spool: Spool, broker: BrokerBacklog | None, reader: ClickReader) -> None:
        self._spool = spool
        self._broker = broker
        self._reader = reader

    async def settled_total(self, link_id: int) -> int:
        """Return a link's stored clicks, once every click from before this call has been stored.

        Raises `UnavailableError` if that takes longer than `PATIENCE` seconds.
        """
        try:
            async with asyncio.timeout(PATIENCE):
                await asyncio.sleep(EDGE_LAG)
                waiting = await asyncio.to_thread(self._positions)
                while any(waiting.values()):
                    await asyncio.sleep(POLL_INTERVAL)
                    waiting = _still_waiting(waiting, await asyncio.to_thread(self._positions))
                report = await asyncio.to_thread(self._reader.report, ClickFilter([link_id]), 1)
        except TimeoutError:
            raise UnavailableError.because("The worker is behind with storing clicks") from None
        return report.counts.clicks

    def _positions(self) -> Positions:
        """Return what is waiting: this machine's batches in the spool, others' in the broker."""
        in_broker = self._broker.unacknowledged() if self._broker else {}
        return {"spool": self._spool.receipts(), **in_broker}


def _still_waiting(before: Positions, now: Positions) -> Positions:
    """Return those of the earlier positions that have not left the queue."""
    return {
        part: range(now[part].start, waited.stop)
        for part, waited in before.items()
        if waited and now.get(part)
    }
