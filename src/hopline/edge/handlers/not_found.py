"""Answers a visit that finds no link, with the 404 page or the domain's `not_found_url`."""

from hopline.cache.service import DomainCache
from hopline.domains.models import PATH_PLACEHOLDER, parse_host
from hopline.edge.http.messages import Request, Response
from hopline.edge.pages import Pages, StatusPage
from hopline.edge.paths import fallback_for
from hopline.edge.queries import query_without_scan
from hopline.edge.redirect import no_store_redirect
from hopline.links.resolution import host_and_path


class NotFoundHandler:
    """Sends the visitors of unknown codes to where their domain says."""

    def __init__(self, domains: DomainCache, pages: Pages) -> None:
        self._domains = domains
        self._pages = pages

    def answer(self, request: Request, domain_id: int, is_taken: bool = False) -> Response:
        """Return the redirect to the domain's `not_found_url`, or else the 404 page.

        `is_taken` says that the code belongs to a link that is deleted or has not started. Such a
        code is not passed on, because the old shortener would serve the link as it once was.
        """
        registry = self._domains.registry
        url = registry.by_id[domain_id].not_found_url
        if url and PATH_PLACEHOLDER in url:
            path = host_and_path(request.target)[1].removeprefix(registry.base_path)[1:]
            url = None if is_taken else fallback_for(url, path, query_without_scan(request))
        if url and not self._would_loop(request, url):
            return no_store_redirect(url)
        return self._pages.notice(StatusPage.not_found, request)

    def _would_loop(self, request: Request, url: str) -> bool:
        """Return whether this request shows that the URL's host leads here as well.

        That cannot be known when the URL is saved. The host may be `www.` and a domain, or the old
        shortener's name may be pointed at Hopline later.
        """
        registry, (host, path) = self._domains.registry, host_and_path(url)
        if not path.startswith(registry.base_path + "/"):
            return False
        asked = parse_host(request.headers.get("host", b"").decode("latin-1")) or ""
        return asked == parse_host(host) or all(map(registry.is_www_of_a_domain, (asked, host)))
