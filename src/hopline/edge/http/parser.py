"""Parses the bytes of one connection into requests with llhttp, and enforces size limits."""

import re
from collections import deque
from functools import cached_property
from urllib.parse import quote_from_bytes

import httptools

from hopline.core.headers import KEPT_HEADERS
from hopline.edge.http.messages import Request, Response, plain_text

MAX_HEAD_BYTES = 32 * 1024
MAX_BODY_BYTES = 16 * 1024
# Input is parsed this much at a time, which bounds the pipelined requests held for one
# connection and the time that it can keep the others waiting.
SLICE_BYTES = 4096

# The headers that llhttp acts on by itself, besides those that the edge keeps.
LLHTTP_HEADERS = (b"connection", b"proxy-connection", b"transfer-encoding", b"upgrade")

CONTINUE = Response(b"HTTP/1.1 100 Continue\r\n\r\n")
_MALFORMED = plain_text(400, "The request is not valid HTTP/1.1.")
_BAD_HOST = plain_text(400, "The request needs one Host header.")
_BODY_TOO_LARGE = plain_text(413, f"The request's body is over {MAX_BODY_BYTES} bytes.")
_HEAD_TOO_LARGE = plain_text(431, f"The request's head is over {MAX_HEAD_BYTES} bytes.")
_COMMA = ord(",")
# Bytes beyond ASCII; or whole lines of ASCII; or the start of such a line.
_PIECE = re.compile(rb"[\x80-\xff]+|[\x00-\x7f]*\n|[\x00-\x7f]+")
# These bound the memory of `HeaderNames`, since clients choose the names.
_MAX_SPELLINGS = 1024
_MAX_SPELLING_BYTES = 64


class HeaderNames:
    """Maps header names, as clients spell them, to their keys in `Request.headers`.

    Looking up the exact spelling is quicker than folding its case first. A header that the edge
    ignores maps to None.
    """

    def __init__(self, country_header: str | None = None) -> None:
        own = {country_header.lower().encode(): "country"} if country_header else {}
        self.heeded = own | KEPT_HEADERS
        self.key_by_spelling: dict[bytes, str | None] = {}

    def learn(self, name: bytes) -> str | None:
        """Return the key for a new spelling, and remember it."""
        key = self.heeded.get(name.lower())
        if len(name) <= _MAX_SPELLING_BYTES:
            if len(self.key_by_spelling) >= _MAX_SPELLINGS:
                self.key_by_spelling.clear()
            self.key_by_spelling[name] = key
        return key


class _RefusedError(Exception):
    """Stops llhttp from within a callback, and carries the response that refuses the request."""

    def __init__(self, response: Response) -> None:
        self.response = response


class RequestParser:
    """Parses one connection's input, and appends each complete request to `queue`.

    It queues a `Response` for an invalid request, and for one that expects `100 Continue`. The
    `on_*` methods are llhttp's callbacks.
    """

    def __init__(
        self, queue: deque[Request | Response], names: HeaderNames, peer: bytes, from_proxy: bool
    ) -> None:
        self._queue = queue
        self._names = names
        self._key_by_spelling = names.key_by_spelling
        self._peer = peer
        self._from_proxy = from_proxy
        self._target = bytearray()
        self.on_url = self._target.extend
        self._is_past_request_line = False
        self._size = 0  # bytes of the current request so far
        self._headers: dict[str, bytes] = {}
        self._request: Request | None = None  # set once the head is complete
        self._has_ended = False  # no further request will be read

    @cached_property
    def _llhttp(self) -> httptools.HttpRequestParser:
        """The parser proper. Most connections that the compiled path serves never need one."""
        return httptools.HttpRequestParser(self)

    @property
    def is_mid_request(self) -> bool:
        """Whether a request has begun to arrive and is not yet complete."""
        # Some clients send a spare line end after a request.
        return (self._size > len(b"\r\n") or bool(self._target)) and not self._has_ended

    @property
    def is_idle(self) -> bool:
        """Whether it waits for another request, and has seen none of it beyond the method."""
        return not (self._size or self._target or self._has_ended)

    def feed(self, data: bytes) -> bytes:
        """Parse at most `SLICE_BYTES` of the data, and return the rest."""
        rest = b""
        if self._size + len(data) > SLICE_BYTES:
            size = min(self._room(), SLICE_BYTES)
            if size <= 0:
                self.end(_BODY_TOO_LARGE if self._request else _HEAD_TOO_LARGE)
            data, rest = data[:size], data[size:]
        if self._has_ended:
            return b""
        self._size += len(data)
        try:
            if data.isascii() and data.endswith(b"\n"):
                self._feed_piece(data)
            else:
                for piece in _PIECE.findall(data):
                    self._feed_piece(piece)
        except httptools.HttpParserUpgrade:
            self._decline_upgrade()
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, _RefusedError):
                raise
            self.end(error.__context__.response)
        except httptools.HttpParserError:
            self.end(_MALFORMED)
        return rest

    def end(self, refusal: Response | None = None) -> None:
        """Stop reading requests. A refusal is queued behind the requests that came before it."""
        if refusal is not None and not self._has_ended:
            self._queue.append(refusal)
        self._has_ended = True

    def release(self) -> None:
        """Stop, and break the reference cycle with llhttp, which would wait for the collector."""
        self.end()
        vars(self).pop("_llhttp", None)

    def on_header(self, name: bytes, value: bytes) -> None:
        try:
            key = self._key_by_spelling[name]
        except KeyError:
            key = self._names.learn(name)
        if key is not None:
            headers = self._headers
            headers[key] = headers[key] + b"," + value if key in headers else value

    def on_headers_complete(self) -> None:
        llhttp, headers = self._llhttp, self._headers
        # A comma means that Host was repeated or is missing. Only HTTP/1.0 may leave it out.
        if _COMMA in headers.get("host", b",") and ("host" in headers or self._is_http_1_1()):
            raise _RefusedError(_BAD_HOST)
        if not headers.get("host", b"").isascii():  # a name as typed, such as a Chinese one
            headers["host"] = quote_from_bytes(headers["host"], safe=":").encode()
        if "content-length" in headers or "expect" in headers:
            self._expect_body(headers)
        # A fresh dict takes any trailers, so that they cannot pass for headers.
        self._headers = {}
        self._request = Request(
            llhttp.get_method(),
            self._target.decode("latin-1"),
            headers,
            self._peer,
            self._from_proxy,
            llhttp.should_keep_alive(),
        )

    def on_body(self, part: bytes) -> None:
        assert self._request
        self._request.body += part
        if len(self._request.body) > MAX_BODY_BYTES:
            raise _RefusedError(_BODY_TOO_LARGE)

    def on_message_complete(self) -> None:
        assert self._request
        self._queue.append(self._request)
        self._request = None
        self._target.clear()
        self._is_past_request_line = False
        self._size = 0
        if self._headers:
            self._headers = {}

    def _feed_piece(self, piece: bytes) -> None:
        """Parse a match of `_PIECE`, and percent-encode it if it is raw bytes of a target.

        llhttp refuses a target that is not ASCII, which curl and some apps send. It does not tell
        where the request line ends, so that is noted here.
        """
        if self._target and not self._is_past_request_line and not piece.isascii():
            piece = quote_from_bytes(piece).encode()
        self._llhttp.feed_data(piece)
        if self._target and piece.endswith(b"\n"):
            self._is_past_request_line = True

    def _room(self) -> int:
        """Return how many more bytes the current request may have."""
        # The framing of a chunked body may take as many bytes as the body.
        return MAX_HEAD_BYTES + (2 * MAX_BODY_BYTES if self._request else 0) - self._size

    def _is_http_1_1(self) -> bool:
        return self._llhttp.get_http_version() != "1.0"

    def _expect_body(self, headers: dict[str, bytes]) -> None:
        """Refuse a body that is announced as too large, or queue `100 Continue` if asked to."""
        # llhttp has checked that the length is a number, but it may have any count of zeros.
        if int(headers.get("content-length", b"").strip().lstrip(b"0") or 0) > MAX_BODY_BYTES:
            raise _RefusedError(_BODY_TOO_LARGE)
        if "expect" in headers and self._is_http_1_1():
            self._queue.append(CONTINUE)

    def _decline_upgrade(self) -> None:
        """Answer an upgrade request as HTTP/1.1 and close, since another protocol may follow."""
        if isinstance(request := self._queue[-1], Request):
            request.keep_alive = False
        self.end()
