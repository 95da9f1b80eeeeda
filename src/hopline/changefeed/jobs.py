"""The job that deletes old changes from the change feed."""

from collections.abc import Callable

from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import HOUR, MINUTE, Clock
from hopline.core.scheduler import SHORT_PAUSE

FEED_RETENTION = HOUR
# The most changes that one run deletes.
FEED_PRUNE_STEP = 10_000


class FeedPruner:
    """Keeps the change feed short. A follower that falls further behind has to reload.

    `needed_position` gives the position from which changes are kept whatever their age, or None.
    """

    def __init__(
        self, feed: ChangeFeed, clock: Clock, needed_position: Callable[[], int | None]
    ) -> None:
        self._needed_position = needed_position
        self._feed = feed
        self._clock = clock

    def prune_feed(self) -> float:
        """Delete one batch of old changes, and return the seconds until the next run."""
        before = self._clock() - FEED_RETENTION
        pruned = self._feed.prune(before, FEED_PRUNE_STEP, self._needed_position())
        return SHORT_PAUSE if pruned == FEED_PRUNE_STEP else MINUTE
