"""Builds redirect responses, with their caching headers, and records clicks."""

import functools
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from hopline.cache.models import CachedLink, with_query
from hopline.cache.service import DomainCache
from hopline.cdn.models import MAX_AGE_WHILE_LAGGING, MAX_LAG, Provider, caching_headers
from hopline.clicks.models.batches import VisitDetails, stamped_parameters
from hopline.clicks.queue.buffer import ClickBuffer
from hopline.conversions.click_ids import ClickIds
from hopline.core.clock import MICROSECONDS, microseconds
from hopline.edge.http.messages import Request, Response, response_head
from hopline.edge.paths import with_path
from hopline.edge.queries import forwarded_query, is_contact, is_scan, with_click_id
from hopline.edge.visitor import VisitorReader
from hopline.links.models import REDIRECT_STATUSES, LinkKey
from hopline.links.qr import SCAN_PARAMETER, scan_url

UTM_MARK = "utm_"
_PERMANENT_STATUSES = (301, 308)
# The most microseconds by which a click is moved to have a time of its own.
_MAX_SHIFT = 1000


def _redirect_head(status: int, *caching: str) -> bytes:
    """Return the head of a redirect up to `Location: `, so that only the target must be added."""
    return response_head(status, *caching, "Content-Length: 0", "Location: ")


# The head of an ordinary redirect, by its status. Nothing may cache it, so every visit is counted.
UNCACHED_HEADS = {
    status: _redirect_head(status, "Cache-Control: private, max-age=0")
    for status in REDIRECT_STATUSES
}
# The same for a redirect that a browser may not even keep for its Back button.
_NO_STORE_HEADS = {
    status: _redirect_head(status, "Cache-Control: private, no-store")
    for status in REDIRECT_STATUSES
}


class CacheableHeads:
    """Builds the heads of redirects that a CDN or a browser may cache.

    A lifetime of less than a second gives the ordinary head, which forbids caching.
    """

    def __init__(self, cdn: Provider | None, lag: Callable[[], float]) -> None:
        """`lag` returns the seconds by which this edge may be behind the change feed."""
        self._cdn = cdn
        self._lag = lag
        # A busy link needs the same head again and again.
        self._cached_head = functools.lru_cache(maxsize=1024)(self._build)

    def opted_in(self, status: int, link_id: int, seconds: float) -> bytes:
        """Return the head for a link whose owner has allowed caching.

        A CDN can be purged and a browser cannot, so browsers may cache only a permanent redirect.
        """
        age = self._age(seconds)
        return self._cached_head(status, link_id, age, age if status in _PERMANENT_STATUSES else 0)

    def for_cdn_only(self, status: int, link_id: int, seconds: float) -> bytes:
        """Return the head for a hot link, which the CDN may cache and browsers may not."""
        return self._cached_head(status, link_id, self._age(seconds), 0)

    def _age(self, seconds: float) -> int:
        """Return the TTL, cut short if this edge lags so far that it may miss the last purge."""
        return int(seconds if self._lag() <= MAX_LAG else min(seconds, MAX_AGE_WHILE_LAGGING))

    def _build(self, status: int, link_id: int, cdn_age: int, browser_age: int) -> bytes:
        if cdn_age < 1:
            return UNCACHED_HEADS[status]
        return _redirect_head(status, *caching_headers(self._cdn, link_id, cdn_age, browser_age))


def no_store_redirect(url: str) -> Response:
    """Return a redirect that takes the place of a page, and like a page is never cached."""
    return Response(_NO_STORE_HEADS[302] + url.encode())


class Redirector:
    """Chooses a visitor's target, builds the redirect response and records the click."""

    def __init__(
        self,
        clicks: ClickBuffer,
        visitors: VisitorReader,
        domains: DomainCache,
        heads: CacheableHeads,
        cdn_until: Mapping[int, float],
        click_ids: ClickIds,
    ) -> None:
        """`cdn_until` maps the ids of hot links to the time until which the CDN may cache them."""
        self._record = clicks.record
        self._visitors = visitors
        self._domains = domains
        self._heads = heads
        self._cdn_until = cdn_until
        self._seal = click_ids.seal
        self._last_microsecond = 0

    def record_click(self, request: Request, link: CachedLink, now: float) -> None:
        """Add the visit to the click buffer.

        Call `redirect` or `target` first unless the link is plain, since they note the route.
        """
        headers, address = request.headers, request.address or self._visitors.address(request)
        country = headers.get("country", b"") if request.from_proxy else b""
        agent, referrer = headers.get("user-agent", b""), headers.get("referer", b"")
        languages = headers.get("accept-language", b"")
        details: VisitDetails = languages
        if request.rule_id or request.forwarded_utm or SCAN_PARAMETER in request.target:
            details = (languages, is_scan(request), request.rule_id, request.forwarded_utm)
        variant, utm = request.variant_id, stamped_parameters(request.routed_target or link.url)
        self._record((now, link.link_id, address, agent, referrer, country, variant, details, utm))

    def record_tracked_click(self, request: Request, link: CachedLink, now: float) -> int:
        """Record a click that conversions can name, and return the microsecond that they name.

        Clicks that would share a microsecond get one each, so that an order finds the right one.
        """
        microsecond = microseconds(now)
        if 0 <= self._last_microsecond - microsecond < _MAX_SHIFT:
            microsecond = self._last_microsecond + 1
        self._last_microsecond = microsecond
        self.record_click(request, link, microsecond / MICROSECONDS)
        return microsecond

    def with_click_id(self, status: int, target: bytes, link_id: int, microsecond: int) -> Response:
        """Return the redirect of a link that tracks conversions, for one click."""
        click_id = self._seal(link_id, microsecond)
        return Response(_NO_STORE_HEADS[status] + with_click_id(target, click_id))

    def follow(self, request: Request, link: CachedLink, now: float) -> Response:
        """Record a click, and return its redirect."""
        if link.policy.tracks_conversions:
            target = self.target(request, link)
            microsecond = self.record_tracked_click(request, link, now)
            return self.with_click_id(link.policy.status, target, link.link_id, microsecond)
        redirect = self.redirect(request, link, now)
        self.record_click(request, link, now)
        return redirect

    def redirect(self, request: Request, link: CachedLink, now: float) -> Response:
        """Return the redirect with the caching headers that the link allows. Records no click."""
        policy = link.policy
        if policy.tracks_conversions:
            head = _NO_STORE_HEADS[policy.status]
        elif policy.varies:
            head = UNCACHED_HEADS[policy.status]
        elif policy.cache_seconds:
            seconds = min(policy.cache_seconds, link.expires_at - now)
            head = self._heads.opted_in(policy.status, link.link_id, seconds)
        elif link.link_id in self._cdn_until:
            seconds = min(self._cdn_until[link.link_id], link.expires_at) - now
            head = self._heads.for_cdn_only(policy.status, link.link_id, seconds)
        else:
            head = UNCACHED_HEADS[policy.status]
        return Response(head + self.target(request, link))

    def target(self, request: Request, link: CachedLink) -> bytes:
        """Return this visitor's target, after the link's rules, split and forwarding.

        It has no click id. What the click must record of these steps is noted in the request.
        """
        routing, url = link.policy.routing, link.url
        if routing and (route := routing.choose(self._visitors.of(request), link.link_id)):
            url, request.variant_id, request.rule_id = route
            request.routed_target = url
        if request.forwarded_path:
            url = with_path(url, request.forwarded_path.encode())
        if not link.policy.forwards_query or is_contact(url):
            return url
        query = forwarded_query(request, link)
        request.forwarded_utm = query if UTM_MARK in query else ""
        return with_query(url, query.encode())

    def short_url(
        self, request: Request, key: LinkKey, link: CachedLink, with_host: bool = False
    ) -> str:
        """Return the address to which a page's button or form leads.

        That is the short link, with the request's path and query if the link forwards them. Of any
        other query, only the mark of a scan is kept.
        """
        short_url = self._domains.registry.short_url(*key)
        address = short_url if with_host else urlsplit(short_url).path
        address += request.forwarded_path
        if link.policy.forwards_query and request.query:
            return f"{address}?{request.query}"
        return scan_url(address) if is_scan(request) else address
