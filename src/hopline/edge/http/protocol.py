"""Serves HTTP connections: reads their requests, and writes the responses in order and in time."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from hopline.core.ip import TrustedProxies, pack_address
from hopline.edge.http.messages import FAILED, Reply, Request, Response, plain_text
from hopline.edge.http.meter import STATUS, ResponseMeter
from hopline.edge.http.parser import CONTINUE, SLICE_BYTES, HeaderNames, RequestParser

if TYPE_CHECKING:
    from hopline.edge._compiled import FastConnection

log = logging.getLogger(__name__)

# After a refusal, input is discarded for this long. Closing at once would reset the connection,
# and the client might never read why.
LINGER_SECONDS = 2

_TIMED_OUT = plain_text(408, "The request took too long to arrive.")
_TOO_MANY = plain_text(503, "The server has too many connections.", "Retry-After: 1")


class IoBatcher:
    """Batches the work of one iteration of the event loop: all reads, all answers, all writes.

    A system call leaves the processor's caches and branch predictors cold. Python runs about twice
    as fast in one stretch as it does between reads and writes.
    """

    def __init__(self) -> None:
        # To save a call, connections add to these two directly. They then call `schedule`, unless
        # `is_scheduled` is true.
        self.due: dict[HttpProtocol, None] = {}  # an ordered set of the connections with work
        self.outbox: dict[asyncio.Transport, bytes] = {}  # the compiled path holds on to this one
        self.is_scheduled = False
        self.began = 0.0  # the monotonic time at which this batch's first work arrived
        self.meter = ResponseMeter()
        # Asking for the running loop each time would cost a system call.
        self._loop = asyncio.get_running_loop()

    def schedule(self) -> None:
        """Have the event loop run a batch once it has done its pending reads."""
        self.is_scheduled = True
        self.began = time.monotonic()
        self._loop.call_soon(self._run_batch)

    def _run_batch(self) -> None:
        began = self.began
        due, self.due = self.due, {}
        for connection in due:
            try:
                connection.process()
            except Exception:
                log.exception("connection failed")
        outbox = self.outbox.copy()
        self.outbox.clear()
        self.is_scheduled = False
        if self.due:
            self.schedule()
        for transport, data in outbox.items():
            try:
                transport.write(data)
            except Exception:
                log.exception("connection failed")
        self.meter.end_batch(began)


@dataclass(slots=True)
class ServerState:
    """The configuration and state that all connections of one server share."""

    answer: Callable[[Request, Reply], None]
    proxies: TrustedProxies
    max_connections: int
    request_timeout: int  # seconds
    idle_timeout: int  # seconds
    # Makes the compiled path's side of a connection, if that is in use.
    new_fast_connection: Callable[[], "FastConnection"] | None = None
    header_names: HeaderNames = field(default_factory=HeaderNames)
    connections: set["HttpProtocol"] = field(default_factory=set)
    batcher: IoBatcher = field(default_factory=IoBatcher)
    draining: bool = False
    # The last lines of every response's head, for a connection that stays open or closes.
    keep_alive_tail: bytes = b""
    close_tail: bytes = b""

    def set_date(self, date: str) -> None:
        """Set the Date header of the responses from now on."""
        self.keep_alive_tail = f"\r\nDate: {date}\r\nConnection: keep-alive\r\n\r\n".encode()
        self.close_tail = f"\r\nDate: {date}\r\nConnection: close\r\n\r\n".encode()


class HttpProtocol(asyncio.Protocol):
    """Serves one connection, one request at a time.

    While a request waits for its answer, those that are pipelined behind it wait too. With the
    compiled path, `data_received` is that module's, and only what it passes on comes here.
    """

    _transport: asyncio.Transport
    _parser: RequestParser

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._answer = state.answer
        self._batcher = state.batcher
        self._meter = state.batcher.meter
        self._unread = b""
        self._queue: deque[Request | Response] = deque()
        self._current: Request | None = None  # the request that is being answered
        self._reading_is_paused = False
        self._client_is_slow = False
        self._at_eof = False
        self._finished = False  # the last response has been written
        # `tick` counts these up. A new connection starts with part of its idle time used, so that
        # its first request must begin within the request timeout.
        self._idle_seconds = state.idle_timeout - state.request_timeout
        self._reading_seconds = 0
        self._fast = state.new_fast_connection() if state.new_fast_connection else None
        # The event loop looks this method up once, before it calls `connection_made`.
        self.data_received = self._fast.data_received if self._fast else self.receive  # type: ignore[method-assign]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        state = self._state
        peer_name = transport.get_extra_info("peername")
        self._peer = peer = (peer_name and pack_address(peer_name[0])) or b""
        self._from_proxy = from_proxy = state.proxies.contain(peer)
        self._parser = RequestParser(self._queue, state.header_names, peer, from_proxy)
        if self._fast:
            self._fast.connection_made(self, self._transport, peer, from_proxy)
        if len(state.connections) < state.max_connections:
            state.connections.add(self)
        else:
            self._meter.refused_connections += 1
            self._refuse(_TOO_MANY)
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._state.connections.discard(self)
        self._finish()
        self._parser.release()
        # These are reference cycles, which would otherwise wait for the garbage collector.
        del self.data_received
        if self._fast:
            self._fast.connection_lost()

    def socket_number(self) -> int | None:
        """Return the socket's file descriptor, to which the compiled path writes by itself."""
        socket = self._transport.get_extra_info("socket")
        return socket.fileno() if socket else None

    def receive(self, data: bytes) -> None:
        """Take bytes from the client, to be parsed in the next batch."""
        # This runs between two system calls, with cold CPU caches, so it does as little as it can.
        self._unread += data
        batcher = self._batcher
        batcher.due[self] = None
        if not batcher.is_scheduled:
            batcher.schedule()
        if len(self._unread) > SLICE_BYTES:
            self._reading_is_paused = True
            self._transport.pause_reading()

    def receive_visit(
        self, target: str, headers: dict[str, bytes], keep_alive: bool, address: bytes
    ) -> None:
        """Take a `GET` that the compiled path has parsed."""
        self._queue.append(
            Request(b"GET", target, headers, self._peer, self._from_proxy, keep_alive, address)
        )
        batcher = self._batcher
        batcher.due[self] = None
        if not batcher.is_scheduled:
            batcher.schedule()

    def eof_received(self) -> bool:
        """Keep the connection open, since a client may stop sending and still await responses."""
        self._at_eof = True
        self._schedule_processing()
        return not self._finished

    def pause_writing(self) -> None:
        self._client_is_slow = True
        if self._fast:
            self._fast.pause()

    def resume_writing(self) -> None:
        self._client_is_slow = False
        self._schedule_processing()

    def tick(self) -> None:
        """Enforce the timeouts. One sweep a second calls this, so no request needs a timer."""
        if self._fast and self._fast.take_has_answered():
            self._idle_seconds = 0
        self._idle_seconds += 1
        if self._parser.is_mid_request and not self._is_busy():
            self._reading_seconds += 1
            if self._reading_seconds > self._state.request_timeout:
                self._refuse(_TIMED_OUT)
        elif self._idle_seconds > self._state.idle_timeout:
            self.abort()

    def close_if_idle(self) -> None:
        """Close the connection, unless a request is arriving or being answered."""
        if not (self._unread or self._is_busy() or self._parser.is_mid_request):
            self.close()

    def abort(self) -> None:
        """Close the connection at once, and discard whatever has not been sent."""
        self._finish()
        self._transport.abort()

    def _refuse(self, response: Response) -> None:
        """Send a last response, and then discard input for `LINGER_SECONDS` before closing."""
        if self._finished:
            return
        self._meter.at_once[response.head[STATUS]] += 1
        self._write_now(response.head + self._state.close_tail + response.body)
        self._finish()
        self._idle_seconds = self._state.idle_timeout - LINGER_SECONDS
        self._transport.write_eof()
        self._plan_next_step()

    def process(self) -> None:
        """Parse at most one slice of input, and answer requests until one has to wait."""
        queue = self._queue
        try:
            if self._unread and not queue:
                self._unread = self._parser.feed(self._unread)
            while queue and self._current is None and not self._client_is_slow:
                item = queue.popleft()
                if isinstance(item, Request):
                    self._current = item
                    self._answer(item, self._reply)
                    if self._current is not None:
                        item.waiting_since = self._batcher.began
                elif item is CONTINUE:
                    self._write_now(item.head)
                else:
                    self._refuse(item)
        except Exception:
            log.exception("request failed")
            self._refuse(FAILED)
        if self._unread or self._reading_is_paused or self._at_eof:
            self._plan_next_step()

    def _reply(self, response: Response) -> None:
        """Send the response to the current request. This is the `Reply` that handlers get."""
        request, state = self._current, self._state
        if request is None:  # a second reply, from a handler that failed after its first
            self.abort()
            return
        self._current = None
        self._idle_seconds = self._reading_seconds = 0
        meter = self._meter
        if request.waiting_since:
            meter.after_waiting[response.head[STATUS]] += 1
            meter.untimed_since[request.waiting_since] += 1
        else:
            meter.at_once[response.head[STATUS]] += 1
            meter.untimed += 1
        body = response.body if request.method != b"HEAD" else b""
        batcher = self._batcher
        if not batcher.is_scheduled:
            batcher.schedule()
        if not request.keep_alive or state.draining:
            self._write_now(response.head + state.close_tail + body)
            self.close()
        elif self._queue or self._unread or self._at_eof or self._transport in batcher.outbox:
            # Pipelined answers go out at once, so that back-pressure is felt before the next.
            self._write_now(response.head + state.keep_alive_tail + body)
            self._schedule_processing()
        else:
            batcher.outbox[self._transport] = response.head + state.keep_alive_tail + body
            if self._fast and self._parser.is_idle and not self._client_is_slow:
                self._fast.resume()

    def _write_now(self, data: bytes) -> None:
        """Write without waiting for the end of the batch, after any response in the outbox."""
        self._transport.write(self._batcher.outbox.pop(self._transport, b"") + data)

    def _schedule_processing(self) -> None:
        self._batcher.due[self] = None
        if not self._batcher.is_scheduled:
            self._batcher.schedule()

    def _plan_next_step(self) -> None:
        """Go on with unread input, close after the client's last request, or resume reading."""
        if self._unread:
            if not self._is_busy():
                self._schedule_processing()
        elif self._at_eof:
            if not self._is_busy():
                self.close()
        elif self._reading_is_paused and not self._transport.is_closing():
            self._reading_is_paused = False
            self._transport.resume_reading()

    def _is_busy(self) -> bool:
        return bool(self._queue) or self._current is not None

    def close(self) -> None:
        """Close the connection, once the responses that have been given are sent."""
        if not self._finished:
            self._write_now(b"")
        self._finish()
        self._transport.close()

    def _finish(self) -> None:
        """Drop all pending work, and mark the current request as abandoned."""
        self._finished = True
        if self._fast:
            self._fast.pause()
        self._unread = b""
        self._queue.clear()
        self._batcher.outbox.pop(self._transport, None)
        self._parser.end()
        if self._current is not None:
            self._current.abandoned = True
            self._current = None
