"""The responses that send a visitor on."""

from hopline.edge.messages import Response, response_head
from hopline.links.model import REDIRECT_STATUSES

_PERMANENT = (301, 308)


def _head(status: int, cache_control: str) -> bytes:
    """Ends where the target goes."""
    headers = (f"Cache-Control: {cache_control}", "Content-Length: 0", "Location: ")
    return response_head(status, *headers)


UNCACHED_HEADS = {status: _head(status, "private, max-age=0") for status in REDIRECT_STATUSES}
_UNSTORED_HEAD = _head(302, "no-store")


def cacheable_head(status: int, seconds: float) -> bytes:
    """A CDN can be purged and a browser cannot, so browsers keep only a permanent redirect."""
    if (age := int(seconds)) < 1:
        return UNCACHED_HEADS[status]
    return _head(status, f"public, max-age={age if status in _PERMANENT else 0}, s-maxage={age}")


def unstored_redirect(url: str) -> Response:
    """In the place of a page, and like a page never stored."""
    return Response(_UNSTORED_HEAD + url.encode())
