"""Answers nearly every visit in one step: a GET of a plain link that is in memory.

The fast path does only four things:

1. It looks up the link's key in memory.
2. It reads the blocklist's stamp, to see that the link has passed the current blocklist.
3. It records the click, and returns the head of the redirect. That has a click id if tracking
   conversions is the link's only option.
4. In any doubt it returns None instead, with the request untouched and no click recorded. The
   connection then falls back to `Router.answer`.

It has no rules of its own. `Router` would give the same response and record the same click, at a
higher cost, and tests/edge/test_fast_path.py compares the two. The fast path is not used for
pipelined requests or on a connection that closes, nor while `VISIT_RATE` or `EDGE_RATE` is set.
"""

from collections.abc import Callable, Container, Mapping
from typing import Protocol

from hopline.cache.models import CachedLink
from hopline.core.clock import Clock
from hopline.edge.http.messages import FastPath, Request, Response
from hopline.edge.redirect import UNCACHED_HEADS
from hopline.links.models import LinkKey


class BlocklistStamp(Protocol):
    """The version of the current blocklist, which is all that the fast path sees of it."""

    @property
    def stamp(self) -> int: ...


def build_fast_path(
    *,
    base_path: str,
    domain_ids: Mapping[bytes | None, int],
    look_up: Callable[[LinkKey, float], CachedLink | None],
    blocklist: BlocklistStamp,
    cdn_link_ids: Container[int],
    record_click: Callable[[Request, CachedLink, float], None],
    follow: Callable[[Request, CachedLink, float], Response],
    clock: Clock,
) -> FastPath:
    """Return the fast path, which reaches the rest of the edge only through these arguments.

    `domain_ids` maps the Host headers seen so far to their domains. `cdn_link_ids` has the hot
    links that a CDN may cache, whose redirects need other headers. Their owners update both in
    place. `look_up`, `record_click` and `follow` take the current time, and none may wait.
    """
    root = base_path + "/"

    # This is a closure because its variables are quicker to reach than an object's attributes.
    def redirect_head(request: Request) -> bytes | None:
        headers, now = request.headers, clock()
        domain_id = domain_ids.get(headers.get("host"))
        # A `Purpose` header may mark a prefetch, which is not a click.
        if domain_id is None or request.method != b"GET" or "purpose" in headers:
            return None
        link = look_up((domain_id, request.target.removeprefix(root).partition("?")[0]), now)
        if link is None or now >= link.expires_at or link.stamp != blocklist.stamp:
            return None
        if not link.policy.is_plain or link.link_id in cdn_link_ids:
            return follow(request, link, now).head if link.policy.only_tracks else None
        record_click(request, link, now)
        return UNCACHED_HEADS[link.policy.status] + link.url

    return redirect_head
