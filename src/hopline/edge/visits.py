"""Answers a visit to a link that has been found."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl, urlsplit

from hopline.caching.domains import DomainCache
from hopline.caching.model import Miss
from hopline.caching.service import LinkCache
from hopline.clicks.buffer import ClickBuffer
from hopline.clock import Clock
from hopline.edge.messages import FAILED, Reply, Request, Response, plain_text
from hopline.edge.pages import Notice, Pages
from hopline.edge.redirects import UNCACHED_HEADS, cacheable_head, unstored_redirect
from hopline.edge.visitors import Visitors, is_prefetch
from hopline.errors import LimitedError, UnavailableError
from hopline.links.model import LinkKey
from hopline.links.redirects import Redirect, with_query
from hopline.links.uses import Use, Uses
from hopline.logs import Outage
from hopline.safety.guesses import PasswordGuard

log = logging.getLogger(__name__)

MAX_FORWARDED_QUERY = 8192

_Step = Callable[[Reply], Awaitable[None]]

_READS = (b"GET", b"HEAD")
_KEEPING_METHOD = (307, 308)
_ONLY_READS = plain_text(405, "This address takes GET and HEAD.", "Allow: GET, HEAD")
_ONLY_FORMS = plain_text(405, "This address takes GET, HEAD and POST.", "Allow: GET, HEAD, POST")
_QUERY_TOO_LONG = plain_text(414, f"The query is over {MAX_FORWARDED_QUERY} bytes.")


class Visits:
    def __init__(
        self,
        links: LinkCache,
        clicks: ClickBuffer,
        uses: Uses,
        visitors: Visitors,
        domains: DomainCache,
        pages: Pages,
        clock: Clock,
    ) -> None:
        self._links = links
        self._record = clicks.record
        self._uses = uses
        self._visitors = visitors
        self._domains = domains
        self._pages = pages
        self._clock = clock
        self._guard = PasswordGuard(clock)
        self._outage = Outage(log, "admitting visitors to links with a password or a limit")
        self._tasks: set[asyncio.Task[None]] = set()

    def answer(
        self, request: Request, key: LinkKey, link: Redirect, now: float, reply: Reply
    ) -> None:
        """The first case that applies decides. None above the preview may show the target."""
        terms = link.terms
        if terms.is_closed or now >= link.expires_at:
            reply(self._pages.notice(Notice.ended, request))
        elif now < terms.starts_at:
            reply(self.not_found(request, key[0]))
        elif terms.forwards_query and len(_query(request)) > MAX_FORWARDED_QUERY:
            reply(_QUERY_TOO_LONG)
        elif terms.password_hash or terms.has_limit:
            self._gate(request, key, link, reply)
        elif request.wants_preview:
            reply(self._preview(request, key, link))
        elif request.method == b"GET":
            if "purpose" not in request.headers or not is_prefetch(request):
                self._count(request, link, now)
            reply(self._redirect(request, link, now))
        elif request.method == b"HEAD" or terms.status in _KEEPING_METHOD:
            reply(self._redirect(request, link, now))
        else:
            reply(_ONLY_READS)

    def not_found(self, request: Request, domain_id: int) -> Response:
        if url := self._domains.site.by_id[domain_id].not_found_url:
            return unstored_redirect(url)
        return self._pages.notice(Notice.not_found, request)

    def _redirect(self, request: Request, link: Redirect, now: float) -> Response:
        terms = link.terms
        if terms.routing or terms.forwards_query:
            return Response(UNCACHED_HEADS[terms.status] + self._target(request, link))
        if terms.cache_seconds:
            seconds = min(terms.cache_seconds, link.expires_at - now)
            return Response(cacheable_head(terms.status, seconds) + link.url)
        return Response(UNCACHED_HEADS[terms.status] + link.url)

    def _target(self, request: Request, link: Redirect) -> bytes:
        routing = link.terms.routing
        url = (routing and routing.choose(self._visitors.of(request), link.link_id)) or link.url
        return with_query(url, _query(request).encode()) if link.terms.forwards_query else url

    def _count(self, request: Request, link: Redirect, now: float) -> None:
        headers = request.headers
        agent, referrer = headers.get("user-agent", b""), headers.get("referer", b"")
        self._record((now, link.link_id, self._visitors.address(request), agent, referrer))

    def _preview(self, request: Request, key: LinkKey, link: Redirect) -> Response:
        _, is_preview_host = self._domains.resolve(request.headers.get("host"))
        onward = self._own_address(request, key, link, with_host=is_preview_host)
        target, title = self._target(request, link).decode(), link.title.decode()
        return self._pages.preview(request, target, title, onward, bool(link.terms.routing))

    def _own_address(
        self, request: Request, key: LinkKey, link: Redirect, with_host: bool = False
    ) -> str:
        short_url = self._domains.site.short_url(*key)
        address = short_url if with_host else urlsplit(short_url).path
        query = _query(request) if link.terms.forwards_query else ""
        return f"{address}?{query}" if query else address

    def _gate(self, request: Request, key: LinkKey, link: Redirect, reply: Reply) -> None:
        terms = link.terms
        if request.method == b"POST":
            if terms.password_hash in (None, request.passed_hash):
                self._later(partial(self._admit, request, key, link, 303), request, reply)
            else:
                self._later(partial(self._check_password, request, key, link), request, reply)
        elif request.method not in _READS:
            reply(_ONLY_FORMS)
        elif terms.password_hash:
            reply(self._pages.password(request, self._own_address(request, key, link)))
        elif self._is_a_person_arriving(request):
            self._later(partial(self._admit, request, key, link, terms.status), request, reply)
        else:
            reply(self._pages.continue_form(request, self._own_address(request, key, link)))

    def _is_a_person_arriving(self, request: Request) -> bool:
        if request.method != b"GET" or request.wants_preview or is_prefetch(request):
            return False
        return not self._visitors.of(request).is_bot()

    async def _check_password(
        self, request: Request, key: LinkKey, link: Redirect, reply: Reply
    ) -> None:
        password_hash, network = link.terms.password_hash, self._visitors.of(request).network()
        assert password_hash
        password = dict(parse_qsl(request.body.decode(errors="replace"))).get("password", "")
        try:
            is_right = await self._guard.admits(link.link_id, network, password_hash, password)
            wait = 0
        except LimitedError as limit:
            is_right, wait = False, limit.retry_after
        if not is_right:
            action = self._own_address(request, key, link)
            reply(self._pages.password_refused(request, action, wait))
            return
        # The check may have waited for seconds, in which the link may have changed or ended.
        request.passed_hash = password_hash
        found = await self._links.find(key, self._clock())
        if found is Miss.UNAVAILABLE:
            reply(self._pages.notice(Notice.unavailable, request))
        elif isinstance(found, Redirect):
            self.answer(request, key, found, self._clock(), reply)
        else:
            reply(self.not_found(request, key[0]))

    async def _admit(
        self, request: Request, key: LinkKey, link: Redirect, status: int, reply: Reply
    ) -> None:
        if request.abandoned:
            return
        if link.terms.has_limit:
            use = await self._uses.spend(key, link.link_id)
            if use is not Use.GRANTED:
                self._links.forget(key)
            if use is Use.DENIED:
                reply(self._pages.notice(Notice.ended, request))
                return
        self._outage.succeeded()
        self._count(request, link, self._clock())
        reply(Response(UNCACHED_HEADS[status] + self._target(request, link)))

    def _later(self, step: _Step, request: Request, reply: Reply) -> None:
        def reply_if_there(response: Response) -> None:
            if not request.abandoned:
                reply(response)

        task = asyncio.create_task(self._run(step, request, reply_if_there))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, step: _Step, request: Request, reply: Reply) -> None:
        try:
            await step(reply)
        except UnavailableError as error:
            self._outage.failed(error)
            reply(self._pages.notice(Notice.unavailable, request))
        except Exception:
            log.exception("request failed")
            reply(FAILED)


def _query(request: Request) -> str:
    return request.target.partition("#")[0].partition("?")[2]
