"""Decides whether a visit to a link gets a redirect or a page."""

from hopline.cache.models import CachedLink, Miss
from hopline.cache.service import BlocklistCache, DomainCache, LinkCache
from hopline.core.clock import Clock
from hopline.edge.handlers.protected import ProtectedLinkHandler
from hopline.edge.handlers.reports import report_address
from hopline.edge.http.messages import ONLY_READS, READS, Reply, Request, Response, plain_text
from hopline.edge.pages import Pages, StatusPage
from hopline.edge.redirect import Redirector, no_store_redirect
from hopline.edge.visitor import is_prefetch
from hopline.links.models import LinkKey
from hopline.safety.models import Finding

MAX_FORWARDED_QUERY = 8192  # bytes

_METHOD_PRESERVING_STATUSES = (307, 308)
_QUERY_TOO_LONG = plain_text(414, f"The query is over {MAX_FORWARDED_QUERY} bytes.")


class LinkHandler:
    """Answers a visit to a link that the router has found."""

    def __init__(
        self,
        links: LinkCache,
        domains: DomainCache,
        blocklists: BlocklistCache,
        redirector: Redirector,
        protected: ProtectedLinkHandler,
        pages: Pages,
        clock: Clock,
    ) -> None:
        self._links = links
        self._domains = domains
        self._blocklists = blocklists
        self._redirector = redirector
        self._protected = protected
        self._pages = pages
        self._clock = clock

    def answer(
        self, request: Request, key: LinkKey, link: CachedLink, now: float, reply: Reply
    ) -> None:
        """Reply with the redirect, or with the page that takes its place.

        The first case that applies decides. No case above the preview may reveal the target to a
        visitor who is not let through. Here, only a GET that is not a prefetch counts as a click.
        """
        policy = link.policy
        # A forwarded query changes the target, so such a link is checked on every visit.
        is_cleared = link.stamp == self._blocklists.stamp and not policy.forwards_query
        if not is_cleared and (finding := self._check_blocklist(request, link, now)):
            reply(self._pages.blocked(request, finding))
        elif policy.is_closed or now >= link.expires_at:
            self._protected.answer_ended(request, key, link, now, reply)
        elif now < policy.starts_at:
            reply(self.not_found(request, key[0]))
        elif policy.forwards_query and len(request.query) > MAX_FORWARDED_QUERY:
            reply(_QUERY_TOO_LONG)
        elif policy.password_hash or policy.has_limit:
            self._protected.answer(request, key, link, self._answer_again, reply)
        elif request.wants_preview:
            reply(self._preview(request, key, link))
        elif request.method == b"GET" and not (
            "purpose" in request.headers and is_prefetch(request)
        ):
            reply(self._redirector.follow(request, link, now))
        elif request.method in READS or policy.status in _METHOD_PRESERVING_STATUSES:
            reply(self._redirector.redirect(request, link, now))
        else:
            reply(ONLY_READS)

    def not_found(self, request: Request, domain_id: int) -> Response:
        """Return the redirect to the domain's `not_found_url`, or else the 404 page."""
        if url := self._domains.registry.by_id[domain_id].not_found_url:
            return no_store_redirect(url)
        return self._pages.notice(StatusPage.not_found, request)

    def _check_blocklist(self, request: Request, link: CachedLink, now: float) -> Finding | None:
        """Return the blocklist's finding against any of the link's targets, or None.

        A link that passes gets the blocklist's stamp. Later visits then cost one comparison, and a
        change to the blocklist needs neither a reload of links nor a write to them.
        """
        blocklist = self._blocklists.current
        if link.stamp != blocklist.stamp:
            if finding := blocklist.find_any(link.targets(), now):
                return finding
            link.stamp = blocklist.stamp
        if link.policy.forwards_query and not blocklist.is_empty and request.query:
            return blocklist.find(self._redirector.target(request, link).decode(), now)
        return None

    async def _answer_again(self, request: Request, key: LinkKey, reply: Reply) -> None:
        """Answer from the start with the link as it is now, after a wait in which it may change."""
        found = await self._links.find(key, self._clock())
        if found is Miss.UNAVAILABLE:
            reply(self._pages.notice(StatusPage.unavailable, request))
        elif isinstance(found, CachedLink):
            self.answer(request, key, found, self._clock(), reply)
        else:
            reply(self.not_found(request, key[0]))

    def _preview(self, request: Request, key: LinkKey, link: CachedLink) -> Response:
        registry = self._domains.registry
        _, is_preview_host = self._domains.resolve(request.headers.get("host"))
        return self._pages.preview(
            request,
            target=self._redirector.target(request, link).decode(),
            title=link.title.decode(),
            continue_url=self._redirector.short_url(request, key, link, with_host=is_preview_host),
            varies=bool(link.policy.routing),
            report=report_address(registry, registry.short_url(*key)),
        )
