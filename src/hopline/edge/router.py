"""Works out which link or page a request on the public port asks for."""

from urllib.parse import unquote

from hopline.cache.models import CachedLink
from hopline.cache.service import DomainCache, LinkCache
from hopline.core.clock import Clock
from hopline.core.probes import HEALTH_PATH, READY_PATH
from hopline.edge.cache_misses import CacheMissResolver
from hopline.edge.files import domain_file
from hopline.edge.handlers.links import LinkHandler
from hopline.edge.handlers.not_found import NotFoundHandler
from hopline.edge.handlers.reports import AbuseReportHandler
from hopline.edge.http.messages import Reply, Request, Response, plain_text
from hopline.edge.pages import RETRY_AFTER, Pages, StatusPage
from hopline.edge.redirect import no_store_redirect
from hopline.links.codes import CodeRules
from hopline.links.resolution import Candidate, host_and_path, plain_candidates, resolve

# Stands in for the domain's id until `DomainCache` has resolved a Host header. No link has it.
_UNSEEN_HOST = -1
_REPORT = "report"  # the path of the abuse report form
_HEALTH = HEALTH_PATH.removeprefix("/")
_READY = READY_PATH.removeprefix("/")
_OK = plain_text(200, "ok")
_NOT_READY = plain_text(503, "not ready", f"Retry-After: {RETRY_AFTER}")
_NO_ICON = plain_text(404, "There is no icon.")


class Router:
    """Passes each request to its handler, after finding the link that it means, if any.

    The router defines the edge's behaviour completely, and knows nothing about sockets. The
    compiled path only repeats its commonest answer.
    """

    def __init__(
        self,
        links: LinkCache,
        misses: CacheMissResolver,
        link_handler: LinkHandler,
        not_found: NotFoundHandler,
        report_handler: AbuseReportHandler,
        domains: DomainCache,
        pages: Pages,
        codes: CodeRules,
        clock: Clock,
    ) -> None:
        self._links = links
        self._misses = misses
        self._link_handler = link_handler
        self._not_found = not_found
        self._report_handler = report_handler
        self._domains = domains
        self._domain_ids = domains.domain_ids
        self._pages = pages
        self._root = domains.registry.base_path + "/"
        self._codes = codes
        self._clock = clock

    def answer(self, request: Request, reply: Reply) -> None:
        """Answer the request by calling `reply` once.

        That happens at once for a link in memory, and otherwise when the look-up has finished.
        """
        now = self._clock()
        # Nearly every path is a bare code, and a code that is in memory needs no validation.
        code = request.target.removeprefix(self._root).partition("?")[0]
        key = (self._domain_ids.get(request.headers.get("host"), _UNSEEN_HOST), code)
        if (link := self._links.get(key, now)) is not None:
            self._link_handler.answer(request, key, link, now, reply)
        elif key[0] != _UNSEEN_HOST and self._codes.is_plain(code) and code != _REPORT:
            self._misses.answer(request, reply, key[0], plain_candidates(code), now, self._route)
        else:
            self._route(request, reply)

    def _route(self, request: Request, reply: Reply) -> None:
        """Answer a request of any form, such as a fixed page, a preview or a path with escapes."""
        host, path = host_and_path(request.target)
        if host:  # a proxy has sent the whole URL, whose host counts instead of the header's
            request.headers["host"] = host.encode()
        header, path = request.headers.get("host"), path or "/"
        domain_id, _ = self._domains.resolve(header)
        if response := self._fixed_response(request, domain_id, path):
            reply(response)
            return
        if unquote(path.removeprefix(self._root)).removesuffix("/") == _REPORT:
            self._report_handler.answer(request, reply)
            return
        address = resolve(
            self._domains.registry, self._codes, (header or b"").decode("latin-1"), path
        )
        request.wants_preview = address.wants_preview
        candidates, now = address.candidates, self._clock()
        if not candidates:
            reply(self._not_found.answer(request, domain_id))
        elif (link := self._first_in_memory(domain_id, candidates[0], now)) is not None:
            self._link_handler.answer(request, (domain_id, candidates[0].code), link, now, reply)
        else:
            self._misses.answer(request, reply, domain_id, candidates, now, self._route)

    def _fixed_response(self, request: Request, domain_id: int, path: str) -> Response | None:
        """Return the response for a path that cannot hold a code, or None for any other path.

        Probes, domains' files, robots.txt and favicon.ico work with or without the base path.
        """
        name = path.removeprefix(self._root).removeprefix("/")
        if name == _HEALTH:
            return _OK
        if name == _READY:
            return _OK if self._links.is_ready else _NOT_READY
        if response := domain_file(self._domains, request, domain_id, name):
            return response
        if name == "robots.txt":
            return self._pages.robots
        if name == "favicon.ico":
            return _NO_ICON
        if not name or path + "/" == self._root:
            root_url = self._domains.registry.by_id[domain_id].root_url
            return (
                no_store_redirect(root_url)
                if root_url
                else self._not_found.answer(request, domain_id)
            )
        if name.startswith("-/") or not path.startswith(self._root):
            return self._pages.notice(StatusPage.not_found, request)
        return None

    def _first_in_memory(self, domain_id: int, first: Candidate, now: float) -> CachedLink | None:
        link = self._links.get((domain_id, first.code), now)
        return link if link and first.finds(link.policy.has_custom_code) else None
