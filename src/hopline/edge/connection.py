"""One visitor's connection: HTTP/1.x in, answers out, in order and within limits."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import httptools

from hopline.edge.answers import FAILED, Reply
from hopline.edge.messages import HEEDED_HEADERS, Request, Response, plain_text
from hopline.edge.proxies import TrustedProxies, pack_address

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 32 * 1024
MAX_BODY_BYTES = 16 * 1024
# Input is parsed this much at a time, which bounds the pipelined requests held for one
# connection and the time that it can keep the others waiting.
SLICE_BYTES = 4096
# After a refusal, input is discarded for this long. Closing at once would reset the connection,
# and the client might never read why.
LINGER_SECONDS = 2

_MALFORMED = plain_text(400, "The request is not valid HTTP/1.1.")
_BAD_HOST = plain_text(400, "The request needs one Host header.")
_TIMED_OUT = plain_text(408, "The request took too long to arrive.")
_BODY_TOO_LARGE = plain_text(413, f"The request's body is over {MAX_BODY_BYTES} bytes.")
_HEAD_TOO_LARGE = plain_text(
    431, f"The request's line and headers are over {MAX_HEAD_BYTES} bytes."
)
_TOO_MANY = plain_text(503, "The server has too many connections.", "Retry-After: 1")


@dataclass(slots=True)
class Commons:
    """What all connections of one server share."""

    answer: Callable[[Request, Reply], None]
    proxies: TrustedProxies
    max_connections: int
    request_timeout: int
    idle_timeout: int
    connections: set["Connection"] = field(default_factory=set)
    draining: bool = False
    # The last lines of a response's head.
    keep_alive_tail: bytes = b""
    close_tail: bytes = b""

    def set_date(self, date: str) -> None:
        self.keep_alive_tail = f"\r\nDate: {date}\r\nConnection: keep-alive\r\n\r\n".encode()
        self.close_tail = f"\r\nDate: {date}\r\nConnection: close\r\n\r\n".encode()


class _RefusedError(Exception):
    """Raised in a parser callback, to stop the parser."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Connection(asyncio.Protocol):
    """Requests are answered one at a time. Behind a slow one, the rest wait in `_backlog`."""

    _transport: asyncio.Transport

    def __init__(self, commons: Commons) -> None:
        self._commons = commons
        self._parser = httptools.HttpRequestParser(self)
        self._peer = b""
        self._from_proxy = False

        # The request that is being read.
        self._size = 0
        self._target = b""
        self._headers: dict[str, bytes] = {}
        self._incoming: Request | None = None

        # The request that is being answered, and what has arrived behind it.
        self._current: Request | None = None
        self._backlog: deque[Request | Response] | None = None  # a Response is a refusal
        self._unread = b""
        self._scheduled = False
        self._client_is_slow = False
        self._deaf = False  # the last request has been read
        self._at_eof = False
        self._finished = False  # the last response has been written

        # Counted by `tick`.
        self._idle_seconds = commons.idle_timeout - commons.request_timeout
        self._reading_seconds = 0

    # Called by the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        commons = self._commons
        if len(commons.connections) >= commons.max_connections:
            self._transport.write(_TOO_MANY.head + commons.close_tail + _TOO_MANY.body)
            self._close()
            return
        commons.connections.add(self)
        if peer := transport.get_extra_info("peername"):
            self._peer = pack_address(peer[0]) or b""
            self._from_proxy = commons.proxies.trusts(self._peer)

    def connection_lost(self, error: Exception | None) -> None:
        self._commons.connections.discard(self)
        self._finish()
        if self._current is not None:
            self._current.abandoned = True
        # The parser refers back to this object, and the cycle would wait for the collector.
        del self._parser

    def data_received(self, data: bytes) -> None:
        size = self._size + len(data)
        if size <= SLICE_BYTES and self._backlog is None and not self._deaf:
            self._size = size
            self._parse(data)
        elif not self._deaf:
            self._unread += data
            self._transport.pause_reading()
            self._schedule_backlog()

    def eof_received(self) -> bool:
        """A client may close its sending side and still wait for its answers."""
        self._at_eof = True
        return not self._finished and (self._current is not None or self._backlog is not None)

    def pause_writing(self) -> None:
        self._client_is_slow = True
        self._hold()

    def resume_writing(self) -> None:
        self._client_is_slow = False
        self._schedule_backlog()

    # Called by the parser

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if key := HEEDED_HEADERS.get(name.lower()):
            headers = self._headers
            headers[key] = headers[key] + b"," + value if key in headers else value

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        # A fresh table takes the trailers, so that they cannot pass for headers.
        self._headers = {}
        # 44 is a comma, which means that the header was repeated.
        if 44 in headers.get("host", b",") and ("host" in headers or self._is_http_1_1()):
            raise _RefusedError(_BAD_HOST)
        if "content-length" in headers or "expect" in headers:
            self._expect_body(headers)
        self._incoming = Request(
            parser.get_method(),
            self._target,
            headers,
            self._peer,
            self._from_proxy,
            parser.should_keep_alive() and not parser.should_upgrade(),
        )

    def on_body(self, part: bytes) -> None:
        request = cast(Request, self._incoming)
        request.body += part
        if len(request.body) > MAX_BODY_BYTES:
            raise _RefusedError(_BODY_TOO_LARGE)

    def on_message_complete(self) -> None:
        request: Request = self._incoming  # type: ignore[assignment]  # cast() is a call
        self._incoming = None
        self._target = b""
        self._headers = {}
        self._size = self._reading_seconds = 0
        self._deaf = self._deaf or not request.keep_alive
        if self._current is None and self._backlog is None:
            self._current = request
            self._commons.answer(request, self._reply)
        else:
            self._hold().append(request)

    # Called by the server

    def tick(self) -> None:
        """Once a second, so that a request needs no timer of its own."""
        self._idle_seconds += 1
        if self._idle_seconds > self._commons.idle_timeout and not self._is_arriving():
            self._transport.abort()
        elif self._is_arriving():
            self._reading_seconds += 1
            if self._reading_seconds > self._commons.request_timeout:
                self._refuse(_TIMED_OUT)

    def close_if_idle(self) -> None:
        if self._current is None and self._backlog is None and not self._is_arriving():
            self._close()

    def abort(self) -> None:
        self._transport.abort()

    # Reading

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            if isinstance(error.__context__, _RefusedError):
                self._refuse(error.__context__.response)
            else:
                log.exception("request failed")
                self._send_last(FAILED)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._refuse(_MALFORMED)

    def _parse_slice(self) -> None:
        in_head = self._incoming is None
        # Chunked framing is allowed as many bytes as the body.
        room = MAX_HEAD_BYTES + (0 if in_head else 2 * MAX_BODY_BYTES) - self._size
        if room <= 0:
            self._refuse(_HEAD_TOO_LARGE if in_head else _BODY_TOO_LARGE)
            return
        size = min(room, SLICE_BYTES)
        data, self._unread = self._unread[:size], self._unread[size:]
        self._size += len(data)
        self._parse(data)

    def _is_arriving(self) -> bool:
        return bool(self._size or self._target) and self._backlog is None and not self._deaf

    def _is_http_1_1(self) -> bool:
        return self._parser.get_http_version() != "1.0"

    def _expect_body(self, headers: dict[str, bytes]) -> None:
        # llhttp has checked that the length is a number, but it may have any count of zeros.
        if int(headers.get("content-length", b"").strip().lstrip(b"0") or 0) > MAX_BODY_BYTES:
            raise _RefusedError(_BODY_TOO_LARGE)
        is_next = self._current is None and not self._backlog
        if "expect" in headers and is_next and self._is_http_1_1():
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _refuse(self, response: Response) -> None:
        """The refusal takes its turn behind the requests that came before it."""
        if not self._deaf:
            self._deaf = True
            self._hold().append(response)
            self._schedule_backlog()

    # Answering

    def _hold(self) -> deque[Request | Response]:
        if self._backlog is None:
            self._backlog = deque()
        return self._backlog

    def _schedule_backlog(self) -> None:
        self._hold()
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._work_off_backlog)

    def _work_off_backlog(self) -> None:
        """Does one slice's worth, and lets other connections have a turn before the next."""
        backlog = self._hold()
        if self._unread and not self._deaf and not backlog and not self._is_blocked():
            self._parse_slice()
        while backlog and not self._is_blocked():
            self._start(backlog.popleft())
        self._scheduled = False
        if self._is_blocked():
            return
        if self._unread and not self._deaf:
            self._schedule_backlog()
        else:
            self._backlog = None
            self._read_on()

    def _is_blocked(self) -> bool:
        return self._current is not None or self._client_is_slow or self._finished

    def _read_on(self) -> None:
        if self._at_eof:
            self._close()
        else:
            self._transport.resume_reading()

    def _start(self, item: Request | Response) -> None:
        if isinstance(item, Response):
            self._send_last(item)
            return
        self._current = item
        try:
            self._commons.answer(item, self._reply)
        except Exception:
            log.exception("request failed")
            self._send_last(FAILED)

    def _reply(self, response: Response) -> None:
        request: Request = self._current  # type: ignore[assignment]  # cast() is a call
        self._current = None
        self._idle_seconds = 0
        commons = self._commons
        body = response.body and (b"" if request.method == b"HEAD" else response.body)
        if not request.keep_alive or commons.draining:
            self._transport.write(response.head + commons.close_tail + body)
            self._close()
            return
        self._transport.write(response.head + commons.keep_alive_tail + body)
        if self._backlog is not None or self._at_eof:
            self._schedule_backlog()

    def _send_last(self, response: Response) -> None:
        self._finish()
        self._transport.write(response.head + self._commons.close_tail + response.body)
        self._idle_seconds = self._commons.idle_timeout - LINGER_SECONDS
        self._transport.write_eof()
        self._read_on()

    def _close(self) -> None:
        self._finish()
        self._transport.close()

    def _finish(self) -> None:
        self._finished = self._deaf = True
        self._unread = b""
        self._hold().clear()
