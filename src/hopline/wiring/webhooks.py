"""Builds the service for webhooks, and the worker's part in them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from zoneinfo import ZoneInfo

from hopline.clicks.api.clicks import arrival_views
from hopline.clicks.mirror.models import label_filter
from hopline.clicks.models.feed import FeedPage
from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.ports import ClickReader
from hopline.clicks.service.listing import ArrivalPage
from hopline.core.clock import Clock
from hopline.domains.models import DomainRegistry
from hopline.domains.store import DomainStore
from hopline.links.lists import LinkQuery
from hopline.links.models import Link
from hopline.links.schemas import view
from hopline.links.scopes import Scope
from hopline.metrics import models as metrics_models
from hopline.metrics.models import Readings
from hopline.safety.blocklist import Blocklist, read_blocklist
from hopline.settings import Settings
from hopline.webhooks.addresses import AddressGuard
from hopline.webhooks.clicks import ClickQueuer
from hopline.webhooks.jobs import WebhookUpkeep
from hopline.webhooks.models import View
from hopline.webhooks.queueing import EventQueuer, Standing
from hopline.webhooks.sending import Sender
from hopline.webhooks.service import WebhookService
from hopline.webhooks.store import open_webhook_store
from hopline.wiring.backends import Backends
from hopline.wiring.clicks import build_current_totals, build_mirror


@dataclass(frozen=True)
class WebhookJobs:
    """What the worker runs for webhooks. Every worker sends, and the leader does the rest."""

    events: EventQueuer
    clicks: ClickQueuer
    upkeep: WebhookUpkeep
    sender: Sender

    def read(self, is_leading: bool) -> Readings:
        """Read the metrics. Only the leader knows how the outbox stands."""
        standing = self.events.standing if is_leading else Standing()
        return {
            metrics_models.WEBHOOK_ATTEMPTS: dict(self.sender.attempts),
            metrics_models.WEBHOOK_GIVEN_UP: self.sender.given_up,
            metrics_models.WEBHOOK_OUTBOX: standing.outbox_events,
            metrics_models.WEBHOOKS_FAILING: standing.failing,
            metrics_models.WEBHOOKS_MISSING: standing.missing,
        }


def build_webhook_service(settings: Settings, backends: Backends, clock: Clock) -> WebhookService:
    latest_cursor = partial(asyncio.to_thread, _Source(settings, backends, clock).latest_cursor)
    guard = AddressGuard(settings.webhook_networks)
    return WebhookService(open_webhook_store(backends.database), guard, latest_cursor, clock)


def build_webhook_jobs(settings: Settings, backends: Backends, clock: Clock) -> WebhookJobs:
    store, source = open_webhook_store(backends.database), _Source(settings, backends, clock)
    return WebhookJobs(
        EventQueuer(store, source.link_views, clock),
        ClickQueuer(store, source, clock),
        WebhookUpkeep(store, clock),
        Sender(store, AddressGuard(settings.webhook_networks), clock),
    )


class _Source:
    """Reads clicks, and gives links and clicks the API's shapes, which no subject may import."""

    def __init__(self, settings: Settings, backends: Backends, clock: Clock) -> None:
        self._base_url = settings.public_url
        self._domains = DomainStore(backends.database)
        self._safety = backends.safety
        self._clicks: ClickReader = backends.clicks.storage.reader
        self._mirror = build_mirror(backends.clicks.storage, backends.database, clock)
        self._totals = build_current_totals(settings, backends.clicks.storage, backends.database)
        self._clock = clock
        self._blocklist: Blocklist | None = None

    def read(self, scope: Scope, cursor: str, limit: int) -> FeedPage:
        # The head comes first, so that the mirror knows the links of all clicks before it.
        head = self._clicks.feed.head()
        generation = None if scope.is_everyone else self._mirror.current_generation()
        labels = label_filter(LinkQuery(scope=scope), generation) if generation else None
        return self._clicks.feed.read(ClickFilter(labels=labels), cursor, head, limit)

    def latest_cursor(self) -> str:
        return self._clicks.feed.cursor_at(self._clicks.feed.head())

    def views(self, page: FeedPage, links: dict[int, Link]) -> Sequence[View]:
        arrivals = ArrivalPage(page.clicks, links, page.ids, page.cursor, page.has_more)
        return list(arrival_views(arrivals, self._registry(), ZoneInfo("UTC")))

    def link_views(self, links: list[Link]) -> Sequence[View]:
        self._blocklist = blocklist = read_blocklist(self._safety, self._blocklist)
        registry, now = self._registry(), self._clock()

        def is_blocked(link: Link) -> bool:
            may_be = link.options.url and not blocklist.is_empty  # an erased link has no target
            return bool(may_be and blocklist.find_any(link.options.targets, now))

        return [
            view(link, registry, link.state(link.updated_at, is_blocked(link)))
            for link in self._with_current_totals(links)
        ]

    def _with_current_totals(self, links: list[Link]) -> list[Link]:
        """Raise the totals of links that were changed. A new or an erased link keeps its own."""
        changed = {
            index: link
            for index, link in enumerate(links)
            if link.options.url and link.version != link.id
        }
        current = self._totals.applied_blocking(list(changed.values()))
        changed = dict(zip(changed, current, strict=True))
        return [changed.get(index, link) for index, link in enumerate(links)]

    def _registry(self) -> DomainRegistry:
        return DomainRegistry(self._base_url, self._domains.all())
