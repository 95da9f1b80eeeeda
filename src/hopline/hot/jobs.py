"""The workers' jobs for hot links: measuring rates, making the hot set, and warming the CDN."""

import logging
import math
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from hopline.clicks.models.batches import EnrichedBatch
from hopline.core.backoff import CircuitBreaker
from hopline.core.clock import MINUTE, Clock
from hopline.core.errors import UnavailableError
from hopline.domains.models import DomainRegistry
from hopline.hot.models import WINDOW, HotLink, HotRules, Rates, is_plain
from hopline.hot.store import HotStore
from hopline.links.models import Lifecycle, Link
from hopline.links.store.links import LinkStore

log = logging.getLogger(__name__)

# All times are in seconds. These are for `RateCounter`.
REPORT_INTERVAL = 1.0
# A link's visits may be spread over this many workers, each of which sees only its share.
MAX_WORKERS_FOR_A_LINK = 16
MIN_LINKS_IN_A_SECOND = 10_000

# These are for `Ranking`.
RANKING_INTERVAL = 0.5
REPORT_LIFETIME = 6.0  # a busy worker reports only every 3 seconds
IDLE_INTERVAL = 2.0  # while no report changes, only time and pins can change the set
CHECK_INTERVAL = MINUTE  # after which the hot links are read from the database again

# These are for `Prewarmer`. It waits one interval before it warms a link, so that every edge has
# heard of it. Otherwise the CDN would fetch an answer that it may not cache.
PREWARM_INTERVAL = 1.0
LINKS_IN_A_STEP = 20


class RateCounter:
    """Measures the visit rates of the busiest links, among the clicks that one worker stores.

    The counting happens in the worker, so it costs a redirect nothing. A rate covers the last 5 to
    6 seconds. Each second keeps only its busiest links, so memory is bounded whatever the traffic.
    """

    def __init__(self, store: HotStore, rules: HotRules, clock: Clock) -> None:
        self._store = store
        self._rules = rules
        self._clock = clock
        self._breaker = CircuitBreaker(log, "reporting busy links")
        self._name = secrets.token_hex(8)
        self._links_in_a_second = max(MIN_LINKS_IN_A_SECOND, 2 * rules.limit)
        # Each second's clicks by link id. A second's key is the time at which it ends.
        self._seconds: dict[int, Counter[int]] = {}
        self._newest = 0.0  # the time of the newest click since the last report
        self._reported: Rates = {}
        self._reported_at = 0.0

    def count(self, batches: Sequence[EnrichedBatch]) -> None:
        """Count the clicks of these batches, and report the rates if a report is due."""
        now = self._clock()
        self._add(batches, now)
        if not 0 <= now - self._reported_at < REPORT_INTERVAL:
            try:
                self._report(now)
            except UnavailableError as error:
                self._breaker.failed(error)

    def _add(self, batches: Sequence[EnrichedBatch], now: float) -> None:
        for batch in batches:
            # A batch spans a fifth of a second. An edge's clock may be ahead.
            time = min(batch.times[-1], now)
            self._newest = max(self._newest, time)
            counts = self._seconds.setdefault(second := math.ceil(time), Counter())
            counts.update(batch.link_ids)
            if len(counts) > 2 * self._links_in_a_second:
                self._seconds[second] = _busiest(counts, self._links_in_a_second)
        for second in sorted(self._seconds)[: -WINDOW - 1]:
            del self._seconds[second]

    def _drop_quiet_links(self) -> None:
        """Forget the links with too few clicks in each finished second.

        They are the great majority, and adding them up would cost more than counting them did.
        """
        least = self._rules.threshold / MAX_WORKERS_FOR_A_LINK / MINUTE
        for second in sorted(self._seconds)[:-1]:
            counts = self._seconds[second].items()
            self._seconds[second] = Counter({each: n for each, n in counts if n >= least})

    def _report(self, now: float) -> None:
        self._drop_quiet_links()
        # The window ends at the newest click, so that the rates stay right when clicks come late.
        rates = self._rates(self._newest or now)
        self._newest, self._reported_at = 0, now
        if (rates or self._reported) and not self._breaker.is_open:
            self._store.report(self._name, rates, now)
            self._reported = rates
            self._breaker.succeeded()

    def _rates(self, end: float) -> Rates:
        start = int(end) - WINDOW
        visits: Counter[int] = Counter()
        for second in sorted((each for each in self._seconds if each > start), reverse=True):
            visits.update(self._seconds[second])
        minutes = (end - start) / MINUTE
        least = self._rules.threshold / MAX_WORKERS_FOR_A_LINK * minutes
        busy = Counter({link_id: count for link_id, count in visits.items() if count >= least})
        busiest = _busiest(busy, 2 * self._rules.limit)
        return {link_id: round(count / minutes) for link_id, count in busiest.items()}


def _busiest(counts: Counter[int], limit: int) -> Counter[int]:
    """Keep the links with the highest counts, several times faster than `most_common` does."""
    link_ids = sorted(counts, key=counts.__getitem__, reverse=True)[:limit]
    return Counter({link_id: counts[link_id] for link_id in link_ids})


class Ranking:
    """The leading worker's job that makes the hot set from the rates which all workers report."""

    def __init__(self, store: HotStore, links: LinkStore, rules: HotRules, clock: Clock) -> None:
        self._store = store
        self._links = links
        self._rules = rules
        self._clock = clock
        self._reports: list[Rates] = []
        self._ranked_at = self._checked_at = 0.0
        # The links that are hot or about to be, by id. A deleted or archived link is None.
        self._known: dict[int, Link | None] = {}

    def rank_hot_links(self) -> float:
        """Update the hot set if needed, and return the seconds until the next run."""
        now = self._clock()
        reports = self._store.reports_since(now - REPORT_LIFETIME)
        if reports != self._reports or not 0 <= now - self._ranked_at < IDLE_INTERVAL:
            self._rank(reports, now)
            self._reports, self._ranked_at = reports, now
        return RANKING_INTERVAL

    def _rank(self, reports: list[Rates], now: float) -> None:
        rules, rates, old = self._rules, Counter[int](), self._store.links()
        for report in reports:
            rates.update(report)
        busy = [each for each, rate in rates.most_common(rules.limit) if rate >= rules.threshold]
        self._load_links({*busy, *(link.link_id for link in old)}, now)
        if self._ranked(old, busy, rates, now) != old:
            # Rank again under the lock, since a link may have been pinned meanwhile.
            with self._store.transaction() as transaction:
                transaction.replace(self._ranked(transaction.links, busy, rates, now), now)

    def _load_links(self, link_ids: set[int], now: float) -> None:
        """Make `_known` hold exactly these links, reading those that it lacks."""
        if not 0 <= now - self._checked_at < CHECK_INTERVAL:
            self._known, self._checked_at = {}, now
        known = {link_id: self._known[link_id] for link_id in link_ids & self._known.keys()}
        if unknown := link_ids - known.keys():
            found = self._links.find_by_ids(unknown)
            known |= dict.fromkeys(unknown)
            known |= {link.id: link for link in found if link.standing is Lifecycle.PRESENT}
        self._known = known

    def _ranked(
        self, old: list[HotLink], busy: Collection[int], rates: Counter[int], now: float
    ) -> list[HotLink]:
        """Return the new hot set, made from the old one and the links that are busy now."""
        links = {each: HotLink.of(link) for each in busy if (link := self._known[each])}
        links |= {each.link_id: each for each in old if self._known.get(each.link_id, True)}
        updated = (self._updated(link, rates[link.link_id], now) for link in links.values())
        return self._rules.hottest(updated, now)

    def _updated(self, hot: HotLink, rate: int, now: float) -> HotLink:
        hot, link = self._rules.with_rate(hot, rate, now), self._known.get(hot.link_id)
        if link and is_plain(link.options) and self._rules.is_due_for_cdn(hot, now):
            return self._rules.offered_to_cdn(hot, now)
        return hot


class Prewarmer:
    """Has the CDN fetch each hot link that it may cache, before the link's visitors do.

    A link is tried once for each period in the CDN. If that fails, the first visitor warms it.
    """

    def __init__(
        self,
        store: HotStore,
        read_registry: Callable[[], DomainRegistry],
        prewarm: Callable[[str], None],
    ) -> None:
        self._store = store
        self._read_registry = read_registry
        self._prewarm = prewarm
        self._seen: set[tuple[int, float]] = set()
        self._tried: set[tuple[int, float]] = set()

    def prewarm_hot_links(self) -> float:
        """Warm some of the links that are due, and return the seconds until the next run."""
        offers = {
            (link.link_id, link.cdn_until): link for link in self._store.links() if link.cdn_until
        }
        due = [offer for offer in offers if offer in self._seen and offer not in self._tried]
        self._seen = set(offers)
        self._tried &= self._seen
        if due:
            registry = self._read_registry()
            for offer in due[:LINKS_IN_A_STEP]:
                self._tried.add(offer)
                self._prewarm(registry.short_url(*offers[offer].key))
        return PREWARM_INTERVAL
