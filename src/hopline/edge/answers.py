"""Decides what a request on the public port is answered with. It knows no socket."""

import logging
import re
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from hopline.caching.model import Miss
from hopline.caching.service import LinkCache
from hopline.clicks.buffer import ClickBuffer
from hopline.clock import Clock
from hopline.edge.messages import Request, Response, plain_text, response_head
from hopline.edge.pages import RETRY_AFTER, Notice, Pages
from hopline.edge.proxies import TrustedProxies
from hopline.links.codes import CodeRules
from hopline.links.model import DEFAULT_DOMAIN, Redirect
from hopline.links.site import Site

log = logging.getLogger(__name__)

Reply = Callable[[Response], None]

FAILED = plain_text(500, "Hopline failed to answer. The server's log says why.")
_FOUND = response_head(302, "Cache-Control: private, max-age=0", "Content-Length: 0", "Location: ")
_WRONG_METHOD = plain_text(405, "This address takes GET and HEAD.", "Allow: GET, HEAD")
_NOTICES = {Miss.ABSENT: Notice.not_found, Miss.UNAVAILABLE: Notice.unavailable}
_OK = plain_text(200, "ok")
_NOT_READY = plain_text(503, "not ready", f"Retry-After: {RETRY_AFTER}")

# A proxy may send the whole URL.
_PATH = re.compile(r"(?:[A-Za-z]+://[^/?#]*)?([^?#]*)")
_PREFETCH = re.compile(rb"pre(?:fetch|view|render)", re.IGNORECASE)


class Answers:
    def __init__(
        self,
        links: LinkCache,
        clicks: ClickBuffer,
        pages: Pages,
        proxies: TrustedProxies,
        site: Site,
        codes: CodeRules,
        clock: Clock,
    ) -> None:
        self._links = links
        self._record = clicks.record
        self._pages = pages
        self._proxies = proxies
        self._root = site.base_path + "/"
        self._codes = codes
        self._clock = clock

    def answer(self, request: Request, reply: Reply) -> None:
        """Calls `reply` once: at once for a link in memory, else when the link has been found."""
        now = self._clock()
        # Nearly every target is a bare code, and one that is in memory needs no checking.
        code = request.target.removeprefix(self._root)
        key = (DEFAULT_DOMAIN, code)
        if (redirect := self._links.get(key, now)) is not None:
            reply(self._visit(request, redirect, now))
        elif self._codes.is_plain(code):
            self._links.fetch(key, partial(self._fetched, request, (), reply))
        else:
            self._route(request, _path(request.target), reply)

    def _route(self, request: Request, path: str, reply: Reply) -> None:
        if path.startswith(("/-/", self._root + "-/")):
            reply(self._service(request, path.partition("/-/")[2]))
        elif path.startswith(self._root):
            codes = self._codes.in_path(unquote(path.removeprefix(self._root)))
            self._try_codes(request, codes, reply)
        else:
            reply(self._pages.notice(Notice.not_found, request))

    def _try_codes(self, request: Request, codes: tuple[str, ...], reply: Reply) -> None:
        if not codes:
            reply(self._pages.notice(Notice.not_found, request))
            return
        now = self._clock()
        key = (DEFAULT_DOMAIN, codes[0])
        if (redirect := self._links.get(key, now)) is not None:
            reply(self._visit(request, redirect, now))
        else:
            self._links.fetch(key, partial(self._fetched, request, codes[1:], reply))

    def _fetched(
        self, request: Request, other_codes: tuple[str, ...], reply: Reply, found: Redirect | Miss
    ) -> None:
        if request.abandoned:
            return
        try:
            if isinstance(found, Redirect):
                reply(self._visit(request, found, self._clock()))
            elif other_codes and found is Miss.ABSENT:
                self._try_codes(request, other_codes, reply)
            else:
                reply(self._pages.notice(_NOTICES[found], request))
        except Exception:
            log.exception("request failed")
            reply(FAILED)

    def _visit(self, request: Request, redirect: Redirect, now: float) -> Response:
        if redirect.expires_at is not None and now >= redirect.expires_at:
            return self._pages.notice(Notice.ended, request)
        headers = request.headers
        if request.method != b"GET":
            if request.method != b"HEAD":
                return _WRONG_METHOD
        elif "purpose" not in headers or not _PREFETCH.search(headers["purpose"]):
            address = request.peer
            if request.from_proxy:
                address = self._proxies.client(address, headers.get("x-forwarded-for", b""))
            agent, referrer = headers.get("user-agent", b""), headers.get("referer", b"")
            self._record((now, redirect.link_id, address, agent, referrer))
        return Response(_FOUND + redirect.url)

    def _service(self, request: Request, name: str) -> Response:
        if name == "health":
            return _OK
        if name == "ready":
            return _OK if self._links.is_ready else _NOT_READY
        return self._pages.notice(Notice.not_found, request)


def _path(target: str) -> str:
    match = _PATH.match(target)
    return match[1] if match else ""
