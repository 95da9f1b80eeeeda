"""Decides whether a visit to a link gets a redirect or a page."""

from msgspec.structs import replace

from hopline.cache.models import CachedLink, Miss
from hopline.cache.service import BlocklistCache, DomainCache, LinkCache
from hopline.core.clock import Clock
from hopline.edge.handlers.not_found import NotFoundHandler
from hopline.edge.handlers.protected import ProtectedLinkHandler
from hopline.edge.handlers.reports import report_address
from hopline.edge.http.messages import ONLY_READS, READS, Reply, Request, Response, plain_text
from hopline.edge.pages import Pages, StatusPage
from hopline.edge.paths import MAX_FORWARDED_PATH, may_leave_folder, path_after_code
from hopline.edge.queries import MAX_FORWARDED_QUERY
from hopline.edge.redirect import Redirector
from hopline.edge.visitor import RequestVisitor, VisitorReader, is_prefetch
from hopline.links.models import LinkKey
from hopline.links.resolution import host_and_path
from hopline.safety.models import Finding

_METHOD_PRESERVING_STATUSES = (307, 308)
_PATH_TOO_LONG = plain_text(414, f"The path after the code is over {MAX_FORWARDED_PATH} bytes.")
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
        not_found: NotFoundHandler,
        visitors: VisitorReader,
        pages: Pages,
        clock: Clock,
    ) -> None:
        self._links = links
        self._domains = domains
        self._blocklists = blocklists
        self._redirector = redirector
        self._protected = protected
        self._visitors = visitors
        self._pages = pages
        self._not_found = not_found
        self._clock = clock

    def answer(
        self, request: Request, key: LinkKey, link: CachedLink, now: float, reply: Reply
    ) -> None:
        """Reply with the redirect, or with the page that takes its place.

        The first case that applies decides. No page may reveal the target of a link that is
        closed or protected. Here, only a GET that is not a prefetch counts as a click.
        """
        policy = link.policy
        # A forwarded path or query changes the target, so such a link is checked on every visit.
        forwards = policy.forwards_path or policy.forwards_query
        refusal = self._read_forwarded(request, key, link) if forwards else None
        is_cleared = link.stamp == self._blocklists.stamp and not forwards
        if not is_cleared and (finding := self._check_blocklist(request, key, link, now)):
            reply(self._pages.blocked(request, finding))
        elif policy.is_closed or now >= link.expires_at:
            self._protected.answer_ended(request, key, link, now, reply)
        elif now < policy.starts_at:
            reply(self._not_found.answer(request, key[0], is_taken=True))
        elif page := refusal or (policy.varies and self._page_for_app(request, key, link)):
            reply(page)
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

    def _read_forwarded(self, request: Request, key: LinkKey, link: CachedLink) -> Response | None:
        """Note the path that the link forwards, and return any refusal of the path or the query."""
        if link.policy.forwards_path:
            root = self._domains.registry.base_path + "/"
            whole = host_and_path(request.target)[1].removeprefix(root)
            path, wants_preview = path_after_code(whole, key[1])
            # Both are checked, because `..+` becomes a dot segment once it has lost its plus.
            if may_leave_folder(whole) or may_leave_folder(path):
                return self._pages.notice(StatusPage.not_found, request)
            if len(path) > MAX_FORWARDED_PATH:
                return _PATH_TOO_LONG
            _, is_preview_host = self._domains.resolve(request.headers.get("host"))
            request.forwarded_path, request.wants_preview = path, wants_preview or is_preview_host
        if link.policy.forwards_query and len(request.query) > MAX_FORWARDED_QUERY:
            return _QUERY_TOO_LONG
        return None

    def _page_for_app(self, request: Request, key: LinkKey, link: CachedLink) -> Response | None:
        """Return the card for an app's crawler, or the way out for its browser, if either is due.

        Neither is a click or spends a use, so a person counts once, when they arrive outside.
        """
        policy = link.policy
        if not (policy.card or policy.opens_in_browser) or request.method not in READS:
            return None
        is_open = not (policy.password_hash or policy.has_limit)
        if is_open and request.wants_preview:
            return None
        visitor = self._visitors.of(request)
        address = self._redirector.short_url(request, key, link, with_host=True)
        if policy.card and is_open and visitor.is_card_crawler():
            title = policy.card.title or link.title.decode() or address
            target = self._redirector.target(request, link).decode()
            return self._pages.card(request, replace(policy.card, title=title), address, target)
        if policy.opens_in_browser and (app := visitor.app()) and not _has_own_rule(visitor, link):
            return self._pages.open_outside(request, app, address)
        return None

    def _check_blocklist(
        self, request: Request, key: LinkKey, link: CachedLink, now: float
    ) -> Finding | None:
        """Return the blocklist's finding against any of the link's targets, or None.

        A link that passes gets the blocklist's stamp. Later visits then cost one comparison, and a
        change to the blocklist needs neither a reload of links nor a write to them.
        """
        blocklist = self._blocklists.current
        if link.stamp != blocklist.stamp:
            if finding := blocklist.find_any(link.targets(), now):
                return finding
            link.stamp = blocklist.stamp
            self._links.save_stamp(key, link)
        is_extended = request.forwarded_path or (link.policy.forwards_query and request.query)
        if is_extended and not blocklist.is_empty:
            return blocklist.find(self._redirector.target(request, link).decode(), now)
        return None

    async def _answer_again(self, request: Request, key: LinkKey, reply: Reply) -> None:
        """Answer from the start with the link as it is now, after a wait in which it may change."""
        request.forwarded_path, request.routed_target = "", b""
        request.variant_id = request.rule_id = 0
        found = await self._links.find(key, self._clock())
        if found is Miss.UNAVAILABLE:
            reply(self._pages.notice(StatusPage.unavailable, request))
        elif isinstance(found, CachedLink):
            self.answer(request, key, found, self._clock(), reply)
        else:
            reply(self._not_found.answer(request, key[0], found is Miss.DELETED))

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


def _has_own_rule(visitor: RequestVisitor, link: CachedLink) -> bool:
    """Return whether the visitor meets a rule by browser, whose target is meant for their app."""
    routing = link.policy.routing
    if routing and (route := routing.choose(visitor, link.link_id)):
        return route[2] in routing.browser_rule_ids
    return False
