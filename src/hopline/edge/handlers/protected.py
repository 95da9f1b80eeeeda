"""Answers visits to links that have a password or a click limit."""

import asyncio
import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from cachetools import FIFOCache

from hopline.auth.passwords import Passwords
from hopline.cache.models import CachedLink
from hopline.cache.service import LinkCache
from hopline.core.clock import Clock, microseconds
from hopline.core.errors import LimitedError
from hopline.core.ip import Client
from hopline.edge.handlers.tasks import BoundedTasks
from hopline.edge.http.messages import ONLY_FORMS, READS, Reply, Request, Response
from hopline.edge.pages import Pages, StatusPage
from hopline.edge.receipts import receipt_for
from hopline.edge.redirect import UNCACHED_HEADS, Redirector
from hopline.edge.visitor import VisitorReader, is_prefetch
from hopline.links.models import LinkKey
from hopline.links.service.click_limits import ClickLimitCounter, SpendResult
from hopline.ratelimit.limiter import Limit, Limiter, SharedLimit
from hopline.ratelimit.passwords import PasswordLimits

MAX_CACHED_PASSWORDS = 1000
MAX_REMEMBERED_FORMS = 10_000
# Seconds between two tries of a visitor who is held while a new click limit is being counted.
HOLD_PAUSE = 0.2

_Guess = tuple[str, bytes]  # the link's password hash, and a digest of what was typed

# Answers the visit from the start, with the link as it is by then.
AnswerAgain = Callable[[Request, LinkKey, Reply], Awaitable[None]]


class PasswordGuard:
    """Checks the passwords that visitors type for links, and rate-limits wrong guesses."""

    def __init__(self, limiter: Limiter) -> None:
        self._passwords = Passwords()
        self._by_visitor = SharedLimit("guesses:visitor", burst=10, interval=30)
        by_link = SharedLimit("guesses:link", burst=100, interval=1)
        self._limits = PasswordLimits(limiter, "guesses", by_link)
        # Maps a password hash to a fast digest of the right password. Without this cache, a crowd
        # would wait for argon2 one by one.
        self._right_digests: FIFOCache[str, bytes] = FIFOCache(MAX_CACHED_PASSWORDS)
        # The checks under way, each with the client whose rate limit is charged for it.
        self._checks: dict[_Guess, tuple[Client, asyncio.Task[bool]]] = {}
        self._key = secrets.token_bytes(32)

    async def admits(self, link_id: int, client: Client, password_hash: str, password: str) -> bool:
        """Return whether the password is right. Raises `LimitedError` after too many wrong ones."""
        visitor_limits: list[Limit] = [(self._by_visitor, (link_id, client.network))]
        digest = hashlib.blake2b(password.encode(), key=self._key).digest()
        guess = (password_hash, digest)
        # The second tap of a double tap must not be refused for the token that the first holds.
        if guess not in self._checks or self._checks[guess][0] != client:
            await self._limits.require_room(link_id, client, visitor_limits)
        # Visitors who send the same password together share one check and one charge.
        if guess not in self._checks:
            check = asyncio.create_task(
                self._check(link_id, client, visitor_limits, guess, password)
            )
            self._checks[guess] = (client, check)
        return await self._checks[guess][1]

    async def _check(
        self,
        link_id: int,
        client: Client,
        visitor_limits: list[Limit],
        guess: _Guess,
        password: str,
    ) -> bool:
        try:
            async with self._limits.attempt(link_id, client, visitor_limits) as outcome:
                outcome.failed = not await self._matches(*guess, password)
        finally:
            del self._checks[guess]
        return not outcome.failed

    async def _matches(self, password_hash: str, digest: bytes, password: str) -> bool:
        if hmac.compare_digest(digest, self._right_digests.get(password_hash, b"")):
            return True
        if not await self._passwords.matches(password_hash, password):
            return False
        self._right_digests[password_hash] = digest
        return True


class ProtectedLinkHandler:
    """Asks for a link's password and spends a use of its click limit, before it redirects."""

    def __init__(
        self,
        links: LinkCache,
        click_limits: ClickLimitCounter,
        guard: PasswordGuard,
        redirector: Redirector,
        visitors: VisitorReader,
        pages: Pages,
        clock: Clock,
        cdn_hides_head: bool,
    ) -> None:
        """`cdn_hides_head` says that a CDN in front of this edge forwards a HEAD as a GET."""
        self._links = links
        self._click_limits = click_limits
        self._guard = guard
        self._redirector = redirector
        self._visitors = visitors
        self._pages = pages
        self._clock = clock
        self._cdn_hides_head = cdn_hides_head
        # The microseconds of the latest clicks on links that track conversions, by their receipts.
        self._clicks_by_receipt: FIFOCache[str, int] = FIFOCache(MAX_REMEMBERED_FORMS)
        self.tasks = BoundedTasks(pages, "admitting visitors to links with a password or a limit")

    def answer(
        self,
        request: Request,
        key: LinkKey,
        link: CachedLink,
        answer_again: AnswerAgain,
        reply: Reply,
    ) -> None:
        """Show the password form or the "continue" page, or handle such a form when it is sent.

        A link without a password skips the page for a visitor who is clearly a person.
        """
        policy = link.policy
        if request.method == b"POST":
            if policy.password_hash in (None, request.passed_hash):
                step = partial(self._admit, request, key, link, 303, answer_again)
            else:
                step = partial(self._check_password, request, key, link, answer_again)
            self.tasks.run(step, request, reply)
        elif request.method not in READS:
            reply(ONLY_FORMS)
        elif policy.password_hash:
            reply(self._pages.password(request, self._redirector.short_url(request, key, link)))
        elif self._is_a_person_arriving(request):
            step = partial(self._admit, request, key, link, policy.status, answer_again)
            self.tasks.run(step, request, reply)
        else:
            reply(
                self._pages.continue_form(request, self._redirector.short_url(request, key, link))
            )

    def answer_ended(
        self, request: Request, key: LinkKey, link: CachedLink, now: float, reply: Reply
    ) -> None:
        """Say that the link has ended, unless the request repeats the form that used it up."""
        may_be_used_up = link.policy.has_limit and now < link.expires_at
        if may_be_used_up and (receipt := receipt_for(self._visitors.of(request), link)):
            self.tasks.run(partial(self._admit_again, request, key, link, receipt), request, reply)
        else:
            reply(self._pages.notice(StatusPage.ended, request))

    def _is_a_person_arriving(self, request: Request) -> bool:
        """Return whether the visitor is clearly a person, who may spend a use of the limit.

        In any doubt the visitor gets the page with the button, which costs a person one tap.
        """
        if request.method != b"GET" or request.wants_preview or is_prefetch(request):
            return False
        if self._cdn_hides_head or "cdn" in request.headers:
            return False
        # Every browser names a language. A mail scanner often borrows only the user agent.
        names_a_language = request.headers.get("accept-language", b"").strip() not in (b"", b"*")
        return names_a_language and not self._visitors.of(request).is_bot()

    async def _check_password(
        self,
        request: Request,
        key: LinkKey,
        link: CachedLink,
        answer_again: AnswerAgain,
        reply: Reply,
    ) -> None:
        password_hash, client = link.policy.password_hash, self._visitors.client(request)
        assert password_hash
        password = request.form.get("password", "")
        try:
            is_right = await self._guard.admits(link.link_id, client, password_hash, password)
            wait = 0
        except LimitedError as limit:
            is_right, wait = False, limit.retry_after
        if is_right:
            # The check may have waited for seconds, in which the link may have changed or ended.
            request.passed_hash = password_hash
            await answer_again(request, key, reply)
        else:
            action = self._redirector.short_url(request, key, link)
            reply(self._pages.password_refused(request, action, wait))

    async def _admit(
        self,
        request: Request,
        key: LinkKey,
        link: CachedLink,
        status: int,
        answer_again: AnswerAgain,
        reply: Reply,
    ) -> None:
        """Spend a use of the click limit, if there is one, and reply with the outcome."""
        if request.abandoned:
            return
        result = SpendResult.GRANTED
        if link.policy.has_limit:
            receipt = receipt_for(self._visitors.of(request), link)
            result = await self._click_limits.spend(key, link.link_id, receipt)
        if result in (SpendResult.LAST, SpendResult.DENIED):
            self._links.forget(key)
        if result is SpendResult.HELD:
            await asyncio.sleep(HOLD_PAUSE)
            await answer_again(request, key, reply)
        else:
            reply(self._response(request, link, status, result))

    async def _admit_again(
        self, request: Request, key: LinkKey, link: CachedLink, receipt: str, reply: Reply
    ) -> None:
        """Redirect a repeated form if its receipt shows that it was just let through.

        No password is checked, because a receipt matches only a form that had the right one.
        """
        result = await self._click_limits.check(key, link.link_id, receipt)
        reply(self._response(request, link, 303, result))

    def _response(
        self, request: Request, link: CachedLink, status: int, result: SpendResult
    ) -> Response:
        """Return the redirect or the "ended" page. A repeated form records no second click."""
        if result is SpendResult.DENIED:
            return self._pages.notice(StatusPage.ended, request)
        target = self._redirector.target(request, link)
        if link.policy.tracks_conversions:
            microsecond = self._tracked_click(request, link, result)
            return self._redirector.with_click_id(status, target, link.link_id, microsecond)
        if result is not SpendResult.REPEATED:
            self._redirector.record_click(request, link, self._clock())
        return Response(UNCACHED_HEADS[status] + target)

    def _tracked_click(self, request: Request, link: CachedLink, result: SpendResult) -> int:
        """Record a click unless the form is repeated, and return the microsecond for its click id.

        After a double tap the browser follows the second answer, so that names the first's click.
        If another edge recorded it, an order still counts for the link, but names no click.
        """
        now, receipt = self._clock(), receipt_for(self._visitors.of(request), link)
        if result is SpendResult.REPEATED:
            return self._clicks_by_receipt.get(receipt or "", microseconds(now))
        microsecond = self._redirector.record_tracked_click(request, link, now)
        if receipt:
            self._clicks_by_receipt[receipt] = microsecond
        return microsecond
