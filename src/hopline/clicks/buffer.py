"""Collects an edge's clicks in memory and writes them to the spool, off the event loop."""

import asyncio
import contextlib
import logging
import uuid
from collections import deque
from typing import Any

from hopline.clicks.model import Batch, Coded
from hopline.clicks.ports import BatchSink
from hopline.errors import UnavailableError
from hopline.logs import Outage

log = logging.getLogger(__name__)

FLUSH_INTERVAL = 0.2
MAX_BUFFERED_CLICKS = 100_000
MAX_UNSENT_BYTES = 16 << 20
MAX_HEADER_BYTES = 512
_FIELDS = 5


class ClickBuffer:
    def __init__(self, sink: BatchSink) -> None:
        self._sink = sink
        self._outage = Outage(log, "writing clicks to the spool")
        # Flat, so that a click leaves no object for the garbage collector and a column is a slice.
        self._fields: list[Any] = []
        # Encoded batches, with their numbers of clicks, that the spool has not yet taken.
        self._unsent: deque[tuple[bytes, int]] = deque()
        self._closing = asyncio.Event()
        self.spooled = 0
        self.dropped = 0

    def record(
        self, time: float, link_id: int, address: bytes, user_agent: bytes, referrer: bytes
    ) -> None:
        fields = self._fields
        if len(fields) < MAX_BUFFERED_CLICKS * _FIELDS:
            cut = MAX_HEADER_BYTES
            fields.extend((time, link_id, address, user_agent[:cut], referrer[:cut]))
        else:
            self.dropped += 1

    async def run(self) -> None:
        """Flushes until `close` is called, and once more."""
        loop = asyncio.get_running_loop()
        while not self._closing.is_set():
            next_flush = loop.time() + FLUSH_INTERVAL
            await self.flush()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(next_flush):
                    await self._closing.wait()
        await self.flush()
        self.dropped += sum(clicks for _, clicks in self._unsent)

    def close(self) -> None:
        self._closing.set()

    async def flush(self) -> None:
        self._seal()
        try:
            while self._unsent:
                payload, clicks = self._unsent[0]
                await asyncio.to_thread(self._sink.append, payload)
                self._unsent.popleft()
                self.spooled += clicks
                self._outage.succeeded()
        except UnavailableError as error:
            self._outage.failed(error)
            self._drop_excess()

    def _seal(self) -> None:
        fields, self._fields = self._fields, []
        if fields:
            times, link_ids, addresses, agents, referrers = (
                fields[column::_FIELDS] for column in range(_FIELDS)
            )
            batch = Batch(
                uuid.uuid4(), times, link_ids, addresses, Coded.of(agents), Coded.of(referrers)
            )
            self._unsent.append((batch.encode(), len(times)))

    def _drop_excess(self) -> None:
        size = sum(len(payload) for payload, _ in self._unsent)
        while size > MAX_UNSENT_BYTES:
            payload, clicks = self._unsent.pop()
            size -= len(payload)
            self.dropped += clicks
            log.warning("clicks dropped", extra={"clicks": clicks, "total": self.dropped})
