"""The requests and responses that pass between the HTTP server and the code that answers."""

from collections.abc import Callable
from http import HTTPStatus

import msgspec

from hopline.core.headers import form_fields


class Request(msgspec.Struct, gc=False):
    """A parsed HTTP request, together with what the edge learns while it answers."""

    method: bytes
    target: str
    # Holds only the KEPT_HEADERS and "country". Repeated headers are joined by commas.
    headers: dict[str, bytes]
    peer: bytes  # the packed IP address of the connection's other end
    from_proxy: bool  # whether the peer is a trusted proxy
    keep_alive: bool
    address: bytes = b""  # the visitor's packed IP address, or empty until it has been worked out
    body: bytes = b""
    # The fields below are filled in while the request is being answered.
    abandoned: bool = False  # the connection has closed, so `reply` must not be called
    wants_preview: bool = False  # the host or the path asks for the preview page
    passed_hash: str | None = None  # the hash of the link password that the visitor got right
    variant_id: int = 0  # the variant of a split to which the visitor is sent
    rule_id: int = 0  # the rule that the visitor met
    routed_target: bytes = b""  # the target of that variant or rule
    forwarded_path: str = ""  # what follows the code, if the link forwards it
    forwarded_utm: str = ""  # the query that goes on to the target, if it has UTM values
    waiting_since: float = 0  # monotonic time, or 0 unless the answer had to wait

    @property
    def query(self) -> str:
        """The query string, not decoded and without the question mark."""
        return self.target.partition("#")[0].partition("?")[2]

    @property
    def form(self) -> dict[str, str]:
        """The fields of a URL-encoded body."""
        return dict(form_fields(self.body))


class Response(msgspec.Struct, frozen=True, gc=False):
    """An encoded HTTP response. It is immutable, so one object can answer many requests."""

    # The status line and headers, without a line end after the last. The connection adds its own.
    head: bytes
    body: bytes = b""


READS = (b"GET", b"HEAD")
# Sends the response to one request. It is called once, either at once or later.
Reply = Callable[[Response], None]


def response_head(status: int, *headers: str) -> bytes:
    """Return a status line and headers, encoded for `Response.head`."""
    return "\r\n".join([f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *headers]).encode()


def uncached(status: int, content_type: str, body: bytes, *headers: str) -> Response:
    """Return a response with a UTF-8 body that no browser or CDN may cache."""
    head = response_head(
        status,
        f"Content-Type: {content_type}; charset=utf-8",
        f"Content-Length: {len(body)}",
        "Cache-Control: private, no-store",
        "X-Content-Type-Options: nosniff",
        *headers,
    )
    return Response(head, body)


def plain_text(status: int, text: str, *headers: str) -> Response:
    """Return a response with one line of text that no browser or CDN may cache."""
    return uncached(status, "text/plain", f"{text}\n".encode(), *headers)


FAILED = plain_text(500, "Hopline failed to answer. The server's log says why.")
ONLY_READS = plain_text(405, "This address takes GET and HEAD.", "Allow: GET, HEAD")
ONLY_FORMS = plain_text(405, "This address takes GET, HEAD and POST.", "Allow: GET, HEAD, POST")
