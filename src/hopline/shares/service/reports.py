"""Builds the report behind a share's address, for a reader who has no account."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from hopline.accounts.authentication import maker_of
from hopline.accounts.store import AccountStore
from hopline.auth.models import Caller, digest_of
from hopline.clicks.models.reports import Dimension
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.service.stats import Stats, StatsService
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import LimitedError, NotFoundError
from hopline.core.ip import Client
from hopline.domains.service import DomainService
from hopline.ratelimit.limiter import AddressLimit, Limiter, SharedLimit
from hopline.shares.models import Share, ShareState, Subject, as_publisher
from hopline.shares.store import shares_in, subject_of

# Tags and UTM values can name other links or recipients, and a city can single out a person.
DIMENSIONS = (
    *(Dimension.REFERRER, Dimension.TRIGGER),
    *(Dimension.COUNTRY, Dimension.REGION, Dimension.LANGUAGE),
    *(Dimension.BROWSER, Dimension.OS, Dimension.DEVICE),
)
# With fewer visitors, the breakdowns together would describe single people.
MIN_VISITORS = 5
ROWS_OF_A_BREAKDOWN = 20
MAX_WAITING_READERS = 20  # in one process, the one whose report is running included


@dataclass(frozen=True)
class OpenShare:
    """A share whose address works, and the caller as whom its report is read."""

    share: Share
    subject: Subject
    publisher: Caller


@dataclass(frozen=True)
class SharedReport:
    """A report without its links, tags and targets, and the dimensions that a reader may see."""

    stats: Stats
    dimensions: tuple[Dimension, ...]


class SharedReportService:
    """Answers a share's readers, who choose nothing but the range of time and its zone.

    Their reports run one at a time, so that they never take all of the threads for reports.
    """

    def __init__(
        self,
        store: AccountStore,
        stats: StatsService,
        domains: DomainService,
        limiter: Limiter,
        clock: Clock,
    ) -> None:
        self._store = store
        self._stats = stats
        self._domains = domains
        self._limiter = limiter
        self._clock = clock
        self._by_address = AddressLimit("shared-reports", burst=30, interval=2)
        self._by_share = SharedLimit("shared-reports:share", burst=60, interval=1)
        self._running = asyncio.Lock()
        self._readers = 0

    async def open(self, token: str, client: Client) -> OpenShare:
        """Return the share with a token. The error is the same, whatever keeps it from working."""
        await self._limiter.charge(self._by_address.of(client))
        opened = await self._find(token)
        await self._limiter.charge([(self._by_share, opened.share.id)])
        await self._domains.current([opened.subject.link.domain_id] if opened.subject.link else [])
        return opened

    async def report(
        self,
        opened: OpenShare,
        start: float | None,
        end: float | None,
        zone: ZoneInfo,
        compare: bool,
    ) -> SharedReport:
        """Return the aggregates of a share's clicks from `start` up to `end`."""
        request = replace(self._selection(opened), start=start, end=end)
        async with self._turn():
            stats = await self._stats.report(
                opened.publisher, request, zone, None, ROWS_OF_A_BREAKDOWN, compare=compare
            )
        # The report finds a link by its code, which another link may have taken meanwhile.
        if (stats.link.id if stats.link else None) != opened.share.link_id:
            raise _ended()
        dimensions = DIMENSIONS if stats.report.counts.visitors >= MIN_VISITORS else ()
        return SharedReport(_aggregates_of(stats, dimensions), dimensions)

    @in_thread
    def _find(self, token: str) -> OpenShare:
        with self._store.reading() as tables:
            if (share := shares_in(tables).first(digest=digest_of(token.encode()))) is None:
                raise _ended()
            now = self._clock()
            maker, subject = maker_of(tables, share, now), subject_of(tables, share)
        if not (maker and subject) or share.state(maker, subject, now) is not ShareState.ACTIVE:
            raise _ended()
        return OpenShare(share, subject, as_publisher(maker))

    def _selection(self, opened: OpenShare) -> StatsRequest:
        share = opened.share
        if link := opened.subject.link:
            return StatsRequest(link.code, self._domains.registry.host_of(link.domain_id))
        return StatsRequest(
            tags=[share.tag] if share.tag else [],
            team=share.team_filter,
            campaign=None if share.campaign_id is None else str(share.campaign_id),
        )

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        if self._readers >= MAX_WAITING_READERS:
            raise LimitedError(wait=5)
        self._readers += 1
        try:
            async with self._running:
                yield
        finally:
            self._readers -= 1


def _aggregates_of(stats: Stats, dimensions: tuple[Dimension, ...]) -> Stats:
    """Drop all that names a link, a tag or a target, so that no page can show it by mistake."""
    breakdowns = {dimension: stats.report.breakdowns[dimension] for dimension in dimensions}
    return replace(
        stats,
        report=replace(stats.report, breakdowns=breakdowns, links={}, arms={}),
        link=None,
        top_links=[],
        link_results={},
        tags={},
        arms={},
        arm_results={},
        rules={},
    )


def _ended() -> NotFoundError:
    return NotFoundError("This report is no longer shared. Ask its sender for a new address.")
