"""The worker's jobs. Each blocks, does a bounded piece of work, and says when it is due again."""

import time

from hopline.caching.ports import ChangeFeed
from hopline.clicks.ingestion import MAX_ROUND_BYTES, Ingestion
from hopline.clicks.ports import ClickStore, Secrets
from hopline.clock import DAY, HOUR, MINUTE, Clock
from hopline.links.ports import LinkStore

IDLE_PAUSE = 0.1
# Batches gather meanwhile, and share the fixed cost of a commit.
BUSY_PAUSE = 1.0
TOTALS_PAUSE = 2.0
FEED_RETENTION = HOUR
FEED_PRUNE_STEP = 10_000
BATCH_ID_RETENTION = 7 * DAY
FINISH_PATIENCE = 15.0


class ClickJobs:
    def __init__(
        self, ingestion: Ingestion, clicks: ClickStore, links: LinkStore, clock: Clock
    ) -> None:
        self._ingestion = ingestion
        self._clicks = clicks
        self._links = links
        self._clock = clock
        self._forget_at = 0.0

    def store_clicks(self) -> float:
        size = self._ingestion.store_next()
        if size >= MAX_ROUND_BYTES:
            return 0
        # Only now, with every older batch acknowledged, is it certain that none comes again.
        if (now := self._clock()) > self._forget_at:
            self._clicks.forget_batches(now - BATCH_ID_RETENTION)
            self._forget_at = now + HOUR
        return BUSY_PAUSE if size else IDLE_PAUSE

    def copy_totals(self) -> float:
        self._clicks.copy_totals(self._links.set_clicks)
        return TOTALS_PAUSE

    def finish(self) -> float:
        """Stores what is waiting. What does not fit in the time stays in the spool."""
        deadline = time.monotonic() + FINISH_PATIENCE
        while self._ingestion.store_next() >= MAX_ROUND_BYTES and time.monotonic() < deadline:
            pass
        return self.copy_totals()


class Housekeeping:
    def __init__(self, feed: ChangeFeed, secrets: Secrets, clock: Clock) -> None:
        self._feed = feed
        self._secrets = secrets
        self._clock = clock

    def prune_feed(self) -> float:
        pruned = self._feed.prune(self._clock() - FEED_RETENTION, FEED_PRUNE_STEP)
        return IDLE_PAUSE if pruned == FEED_PRUNE_STEP else MINUTE

    def forget_secrets(self) -> float:
        self._secrets.forget_expired(self._clock())
        return HOUR
