"""Collects an edge's clicks in memory, and writes them to the spool off the event loop."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from hopline.clicks.models.batches import Batch, EdgeClick
from hopline.clicks.ports import BatchSink
from hopline.core.errors import UnavailableError
from hopline.core.logs import OutageLogger

log = logging.getLogger(__name__)

FLUSH_INTERVAL = 0.2
# The seconds for which a stopping edge keeps trying to write its last batches.
STOP_PATIENCE = 20.0
MAX_UNSENT_BYTES = 16 << 20


class ClickBuffer:
    """Turns the clicks that an edge records into a batch five times a second.

    `record` only appends to a list, and a thread writes each batch to the spool. A killed edge
    loses only what it had not yet written. While the spool is full or unusable, the buffer holds up
    to `MAX_UNSENT_BYTES` of batches. Beyond that it drops clicks, and logs how many.
    """

    def __init__(self, sink: BatchSink, reserve: BatchSink | None = None) -> None:
        """Write to `sink`. When the edge stops, `reserve` takes what `sink` still refuses."""
        self._sink = sink
        self._sinks_at_stop = [sink, reserve] if reserve else [sink]
        self._outage = OutageLogger(log, "writing clicks to the spool")
        # The list is flat, so a click leaves no object for the garbage collector, and each column
        # is a slice.
        self._fields: list[Any] = []
        self.record: Callable[[EdgeClick], None] = self._fields.extend
        # The encoded batches that are not yet in the spool, each with its number of clicks.
        self._unsent: deque[tuple[bytes, int]] = deque()
        self._unsent_bytes = 0
        self._closing = asyncio.Event()
        self.spooled = 0
        self.dropped = 0

    async def run(self) -> None:
        """Seal and send a batch at every interval until `close` is called, and then once more.

        Sending is a task of its own, so a slow spool does not delay sealing.
        """
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self.send())
            while not self._closing.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), FLUSH_INTERVAL)
                self.seal()
                if self._unsent and sending.done():
                    sending = tasks.create_task(self.send())
        await self._send_remaining()

    def close(self) -> None:
        """Tell `run` to write the remaining clicks and return."""
        self._closing.set()

    def report_loss(self) -> None:
        """Raise `UnavailableError` if any click was ever dropped, so that the edge exits with 1."""
        if self.dropped:
            raise UnavailableError.because(
                f"{self.dropped:,} of an edge's clicks were lost, because the spool was full or "
                "could not be written; run `hopline doctor`"
            )

    def seal(self) -> None:
        """Turn the clicks recorded so far into a batch, or drop them if the buffer is full."""
        if not self._fields:
            return
        batch = Batch.of_edge_clicks(self._fields)
        self._fields.clear()
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            self._drop(len(batch.times))
            return
        payload = batch.encode()
        self._unsent.append((payload, len(batch.times)))
        self._unsent_bytes += len(payload)

    async def send(self, sink: BatchSink | None = None) -> None:
        """Write the sealed batches to the spool, or to `sink` if one is given.

        A batch that is refused is kept for the next call, under the same id.
        """
        try:
            while self._unsent:
                payload, clicks = self._unsent[0]
                await asyncio.to_thread((sink or self._sink).append, payload)
                self._unsent.popleft()
                self._unsent_bytes -= len(payload)
                self.spooled += clicks
                self._outage.succeeded()
        except UnavailableError as error:
            self._outage.failed(error)

    async def _send_remaining(self) -> None:
        """Write all that is left to the spool or the reserve, for up to `STOP_PATIENCE`."""
        deadline = time.monotonic() + STOP_PATIENCE
        self.seal()
        while True:
            for sink in self._sinks_at_stop:
                await self.send(sink)
            if not self._unsent or time.monotonic() > deadline:
                break
            await asyncio.sleep(FLUSH_INTERVAL)
        if self._unsent:
            self._drop(sum(clicks for _, clicks in self._unsent))

    def _drop(self, clicks: int) -> None:
        self.dropped += clicks
        log.error("clicks dropped", extra={"clicks": clicks, "total": self.dropped})
