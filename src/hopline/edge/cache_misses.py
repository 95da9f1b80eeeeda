"""Answers a visit that missed the edge's memory: finds its link, unless a limit refuses it."""

import asyncio
import logging
from collections.abc import Iterator
from functools import partial

import msgspec

from hopline.cache.loaders import MAX_QUERY
from hopline.cache.models import CachedLink, Miss
from hopline.cache.service import DomainCache, LinkCache
from hopline.core.clock import Clock
from hopline.domains.models import DomainRegistry
from hopline.edge.admission import QUICK_LOAD, Answer, PipelineLimiter, ScanLimit
from hopline.edge.handlers.links import LinkHandler
from hopline.edge.handlers.not_found import NotFoundHandler
from hopline.edge.http.messages import FAILED, Reply, Request
from hopline.edge.pages import Pages, StatusPage
from hopline.edge.visitor import VisitorReader
from hopline.links.models import LinkKey
from hopline.links.resolution import Candidate
from hopline.ratelimit.shedding import Shedder

log = logging.getLogger(__name__)

# The visits that may wait during overload: enough for one running query and one waiting query. So
# the database is never idle, and nobody waits for a third.
MAX_BACKLOG = 2 * MAX_QUERY


class _Lookup(msgspec.Struct, gc=False):
    """The progress of one request through its candidate codes."""

    request: Request
    reply: Reply
    route_again: Answer
    began: float
    registry: DomainRegistry  # the domains when it began
    domain_id: int
    candidates: list[Candidate]
    untried: Iterator[Candidate]
    # After one read of the change feed, the Bloom filter's "no" is reliable for this request.
    has_waited_for_feed: bool = False
    # The address and the unnamed proxy that the scan limit has charged.
    charged_address: bytes | None = None
    charged_proxy: bytes = b""


class CacheMissResolver:
    """Tries a path's candidate codes in order, and waits for the cache to load each that it lacks.

    Such a look-up costs far more than a hit, so it must first pass three limits: load shedding,
    `PipelineLimiter` and `ScanLimit`.
    """

    def __init__(
        self,
        links: LinkCache,
        domains: DomainCache,
        scans: ScanLimit | None,
        link_handler: LinkHandler,
        not_found: NotFoundHandler,
        visitors: VisitorReader,
        pages: Pages,
        clock: Clock,
    ) -> None:
        self._links = links
        self._domains = domains
        self._scans = scans
        self._link_handler = link_handler
        self._not_found = not_found
        self._visitors = visitors
        self._pages = pages
        self._pipelines = PipelineLimiter(clock)
        self._clock = clock
        self.backlog = 0  # visits that wait for a load or for the change feed
        self._waiting_for_feed = 0
        self.shedder = Shedder(lambda: self.backlog, MAX_BACKLOG)
        self.scan_refusals = 0

    @property
    def shed(self) -> int:
        """The number of visits that were refused because of load."""
        return self.shedder.shed + self._pipelines.shed

    async def run(self) -> None:
        """Run the periodic work of the limits until cancelled."""
        await asyncio.gather(self.shedder.run(), self._pipelines.run())

    def answer(
        self,
        request: Request,
        reply: Reply,
        domain_id: int,
        candidates: list[Candidate],
        now: float,
        route_again: Answer,
    ) -> None:
        """Reply once, at once or later, as the first candidate with a link or a tombstone decides.

        If the domains change meanwhile, the request goes to `route_again` instead. Otherwise the
        host of a new domain could be taken for the default domain. The API acknowledges a new
        domain only after half a second, by when every edge has heard of it.
        """
        registry, untried = self._domains.registry, iter(candidates)
        lookup = _Lookup(request, reply, route_again, now, registry, domain_id, candidates, untried)
        if self.shedder.is_overloaded and (fallback := self._fallback_in_memory(lookup)):
            self._link_handler.answer(request, *fallback, now, reply)
        elif (refusal := self._admit_or_refuse(lookup, now)) is None:
            self.backlog += 1
            self._try_next(lookup)
        elif fallback := self._fallback_in_memory(lookup):
            self._link_handler.answer(request, *fallback, now, reply)
        else:
            self.scan_refusals += refusal is StatusPage.limited
            reply(self._pages.notice(refusal, request))

    def _admit_or_refuse(self, lookup: _Lookup, now: float) -> StatusPage | None:
        """Charge the visitor for a look-up, or return the page that refuses it."""
        is_admitted = self._pipelines.admits(lookup.reply, now)
        if not is_admitted or (self.shedder.is_overloaded and not self._has_room(lookup)):
            return StatusPage.unavailable
        if self._scans is not None:
            request = lookup.request
            address = request.address or self._visitors.address(request)
            proxy = self._visitors.proxies.unnamed_proxy(request.peer, address)
            if not self._scans.admits(address, address == request.peer, now, proxy):
                return StatusPage.limited
            lookup.charged_address, lookup.charged_proxy = address, proxy
        return None

    def _refund(self, lookup: _Lookup, now: float) -> None:
        """Give back the look-up's charge against the scan limit, since it found no unknown code."""
        if self._scans is not None and lookup.charged_address is not None:
            self._scans.refund(lookup.charged_address, now, lookup.charged_proxy)

    def _fallback_in_memory(self, lookup: _Lookup) -> tuple[LinkKey, CachedLink] | None:
        """Return a matching link in memory, if the Bloom filter rules out all earlier candidates.

        The filter may lag behind a new link, so this is only for overload, a refusal or an outage.
        """
        for candidate in lookup.candidates:
            key = lookup.domain_id, candidate.code
            if (link := self._links.get(key, lookup.began)) is None:
                if self._links.may_hold(key):
                    return None
            elif candidate.finds(link.policy.has_custom_code):
                return key, link
        return None

    def _has_room(self, lookup: _Lookup) -> bool:
        """Return whether load shedding admits the look-up during overload.

        Codes that pass the Bloom filter have priority, so that a scan cannot crowd out real links.
        """
        keys = ((lookup.domain_id, each.code) for each in lookup.candidates)
        may_exist = any(map(self._links.may_hold, keys))
        return self.shedder.admits(ignoring=self._waiting_for_feed if may_exist else 0)

    def _try_next(self, lookup: _Lookup) -> None:
        """Go through the untried candidates until one matches or has to be fetched."""
        links, key = self._links, (lookup.domain_id, "")
        for candidate in lookup.untried:
            key = lookup.domain_id, candidate.code
            if not links.may_hold(key):
                if not lookup.has_waited_for_feed:
                    lookup.has_waited_for_feed = True
                    self._waiting_for_feed += 1
                    waiter = partial(self._fetched, lookup, candidate, key, True)
                    links.fetch(key, waiter, False)
                    return
            elif (link := links.get(key, lookup.began)) is None:
                links.fetch(key, partial(self._fetched, lookup, candidate, key, False), True)
                return
            elif candidate.finds(link.policy.has_custom_code):
                self._end(lookup, key, link)
                return
        self._end(lookup, key, Miss.ABSENT)

    def _fetched(
        self,
        lookup: _Lookup,
        candidate: Candidate,
        key: LinkKey,
        waited_for_feed: bool,
        found: CachedLink | Miss,
    ) -> None:
        """End the look-up at a matching link, a tombstone or an outage, and otherwise go on."""
        self._waiting_for_feed -= waited_for_feed
        if found is Miss.ABSENT:
            self._try_next(lookup)
        elif isinstance(found, CachedLink):
            if candidate.finds(found.policy.has_custom_code):
                self._end(lookup, key, found)
            else:
                self._try_next(lookup)
        elif found is Miss.UNAVAILABLE and (fallback := self._fallback_in_memory(lookup)):
            self._end(lookup, *fallback)
        else:
            self._end(lookup, key, found)

    def _end(self, lookup: _Lookup, key: LinkKey, found: CachedLink | Miss) -> None:
        """Answer with the result of a look-up. `key` decided it, or else was the last one tried."""
        self.backlog -= 1
        request, reply, now = lookup.request, lookup.reply, self._clock()
        if request.abandoned:
            return
        try:
            if lookup.registry is not self._domains.registry:
                self._refund(lookup, now)  # the next look-up is charged instead
                lookup.route_again(request, reply)
            elif isinstance(found, CachedLink):
                self._refund(lookup, now)
                self._link_handler.answer(request, key, found, now, reply)
            elif found is Miss.UNAVAILABLE:
                self._refund(lookup, now)
                reply(self._pages.notice(StatusPage.unavailable, request))
            else:
                reply(self._not_found.answer(request, key[0], found is Miss.DELETED))
        except Exception:
            log.exception("request failed")
            reply(FAILED)
        if now - lookup.began > QUICK_LOAD:
            self._pipelines.charge(reply, now - lookup.began, now)
