"""The outside services that know of threats."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hopline.clock import Clock
from hopline.safety.downloads import Download
from hopline.safety.feeds import FeedKeeper
from hopline.safety.ports import SafetyStore, ThreatLookup
from hopline.safety.safe_browsing import SafeBrowsing
from hopline.safety.web_risk import WebRisk
from hopline.settings import Settings


@contextmanager
def open_lookup(settings: Settings, clock: Clock) -> Iterator[ThreatLookup | None]:
    key = settings.safe_browsing_key or settings.web_risk_key
    if key is None:
        yield None
        return
    service = SafeBrowsing if settings.safe_browsing_key else WebRisk
    with closing(service(settings.google_url, key.get_secret_value(), clock)) as lookup:
        yield lookup


def feed_keeper(settings: Settings, store: SafetyStore, clock: Clock) -> FeedKeeper:
    sources = [Download(source, scratch=settings.data) for source in settings.threat_feeds]
    return FeedKeeper(store, sources, settings.threat_feed_interval, clock)
