"""Builds the stores and outside services that the admin process and the worker share.

The outside services are the CDN, Google's threat lookups and the threat feeds. This module also
builds the worker's jobs that use them.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from hopline.accounts.store import AccountStore, open_account_store
from hopline.cdn.jobs import Purger
from hopline.cdn.models import Cdn
from hopline.cdn.providers import CloudflareZone, FastlyService, HostedCdn, Varnish
from hopline.cdn.store import PurgeCheckpoints
from hopline.changefeed.store import ChangeFeed
from hopline.clicks.models.batches import EnrichedBatch
from hopline.core.clock import Clock
from hopline.core.errors import SetupError
from hopline.domains.service import load_registry
from hopline.domains.store import DomainStore
from hopline.hot.jobs import Prewarmer, RateCounter
from hopline.hot.models import HotRules
from hopline.hot.store import HotStore
from hopline.links.store.links import LinkStore
from hopline.metrics import models as metrics_models
from hopline.metrics.models import Readings
from hopline.safety.feeds import FeedDownload
from hopline.safety.google.budget import CallBudget
from hopline.safety.google.safe_browsing import SafeBrowsing
from hopline.safety.google.web_risk import WebRisk
from hopline.safety.jobs import USUAL_RATE, Rechecker, ThreatFeedUpdater
from hopline.safety.ports import ThreatLookup
from hopline.safety.store import SafetyStore, open_safety_store
from hopline.settings import Settings
from hopline.storage.database import Database
from hopline.storage.installation import Counters, Secrets
from hopline.wiring.clicks import ClickBackends, open_click_backends
from hopline.wiring.resources import open_database


class StoredClicks:
    """Counts the clicks that the worker stores. A batch that is delivered again counts again."""

    def __init__(self) -> None:
        self._clicks = 0

    def count(self, batches: Sequence[EnrichedBatch]) -> None:
        self._clicks += sum(len(batch.times) for batch in batches)

    def read(self) -> Readings:
        return {metrics_models.CLICKS_STORED: self._clicks}


@dataclass(frozen=True)
class Backends:
    """The stores and outside services of an admin process or a worker."""

    database: Database
    links: LinkStore
    accounts: AccountStore
    safety: SafetyStore
    hot: HotStore
    secrets: Secrets
    clicks: ClickBackends
    lookup: ThreatLookup | None
    cdn: Cdn | None
    stored: StoredClicks


@contextmanager
def open_backends(settings: Settings, clock: Clock) -> Iterator[Backends]:
    """Open the links database, and build the other backends, which connect when first used."""
    with (
        open_cdn(settings) as cdn,
        open_database(settings) as database,
        open_lookup(settings, clock) as lookup,
    ):
        accounts, safety = open_account_store(database), open_safety_store(database)
        links, hot, secrets = LinkStore(database), HotStore(database), Secrets(database)
        rates, stored = RateCounter(hot, hot_rules(settings), clock), StoredClicks()
        with open_click_backends(settings, database, clock, rates.count, stored.count) as clicks:
            yield Backends(
                database, links, accounts, safety, hot, secrets, clicks, lookup, cdn, stored
            )


@contextmanager
def open_cdn(settings: Settings) -> Iterator[Cdn | None]:
    """Build the client of the CDN without connecting to it. Yield None if there is no CDN.

    An edge needs no client, because it only sends the CDN's headers.
    """
    if settings.cdn is None:
        yield None
        return
    cdn: Cdn = _varnish(settings) if settings.cdn == "varnish" else _hosted(settings)
    with closing(cdn):
        yield cdn


def _varnish(settings: Settings) -> Varnish:
    if not settings.cdn_urls:
        raise SetupError("CDN: varnish needs CDN_URLS, with the address of each of its nodes")
    if settings.cdn_key or settings.cdn_zones:
        raise SetupError("CDN: varnish takes neither CDN_KEY nor CDN_ZONES")
    return Varnish(settings.cdn_urls, settings.cdn_purge_rate)


def _hosted(settings: Settings) -> HostedCdn:
    if not (settings.cdn_key and settings.cdn_zones):
        raise SetupError(f"CDN: {settings.cdn} needs CDN_KEY and CDN_ZONES, to be purged")
    if len(settings.cdn_urls) > 1:
        raise SetupError(f"CDN_URLS: {settings.cdn} has one API, so name one address or none")
    zone_class = CloudflareZone if settings.cdn == "cloudflare" else FastlyService
    api, key = next(iter(settings.cdn_urls), None), settings.cdn_key.get_secret_value()
    return HostedCdn(zone_class, api, key, settings.cdn_zones, settings.cdn_purge_rate)


def build_purgers(cdn: Cdn | None, database: Database, clock: Clock) -> list[Purger]:
    """Build a purge job for each of the CDN's zones."""
    feed, checkpoints = ChangeFeed(database), PurgeCheckpoints(database)
    return [Purger(zone, feed, checkpoints, clock) for zone in cdn.zones] if cdn else []


def hot_rules(settings: Settings) -> HotRules:
    """Build the rules that say which links are hot."""
    return HotRules(settings.hot_rate, settings.hot_limit, settings.cdn_hot_links)


def build_prewarmer(settings: Settings, cdn: Cdn | None, database: Database) -> Prewarmer | None:
    """Build the job that loads hot links into the CDN, if the settings ask for that."""
    if not (cdn and settings.cdn_hot_links):
        return None
    domains = DomainStore(database)
    return Prewarmer(
        HotStore(database), lambda: load_registry(settings.public_url, domains.all()), cdn.prewarm
    )


@contextmanager
def open_lookup(settings: Settings, clock: Clock) -> Iterator[ThreatLookup | None]:
    """Build the client of Safe Browsing or Web Risk. Yield None if neither has a key."""
    key = settings.safe_browsing_key or settings.web_risk_key
    if key is None:
        yield None
        return
    service = SafeBrowsing if settings.safe_browsing_key else WebRisk
    with closing(service(settings.google_url, key.get_secret_value(), clock)) as lookup:
        yield lookup


def build_rechecker(
    settings: Settings,
    database: Database,
    store: SafetyStore,
    links: LinkStore,
    lookup: ThreatLookup | None,
    clock: Clock,
) -> Rechecker | None:
    """Build the rechecker, which spends no money unless the operator has set `RECHECK_RATE`."""
    if lookup is None:
        return None
    budget = None
    if isinstance(lookup, WebRisk) and not settings.recheck_rate:
        budget = CallBudget(lookup, Counters(database), clock)
    return Rechecker(store, links, lookup, settings.recheck_rate or USUAL_RATE, clock, budget)


def build_feed_updater(settings: Settings, store: SafetyStore, clock: Clock) -> ThreatFeedUpdater:
    """Build the job that downloads the threat feeds."""
    sources = [FeedDownload(source, scratch=settings.data) for source in settings.threat_feeds]
    return ThreatFeedUpdater(store, sources, settings.threat_feed_interval, clock)
