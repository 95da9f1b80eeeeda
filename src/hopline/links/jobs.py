"""Moves links that ended long ago to the archive, empties the trash, and indexes for search."""

import logging
import math
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from hopline.core.clock import DAY, HOUR, MINUTE, Clock
from hopline.core.scheduler import SHORT_PAUSE
from hopline.links.models import Lifecycle
from hopline.links.store.links import LinkStore
from hopline.links.store.text_index.progress import Progress
from hopline.links.store.text_index.writer import PAUSE_BETWEEN_COMMITS, IndexWriter

log = logging.getLogger(__name__)

ARCHIVE_STEP = 100  # links in one commit
INDEX_INTERVAL = 1.0  # seconds
# A purge rewrites the whole search index, so a rest follows it. A database server's replicas have
# to repeat the work, so there a purge that no erasure waits for is rare.
REST_FOR_EACH_SECOND_OF_PURGING = 10
LEAST_REST_ON_A_SERVER = MINUTE
LEAST_REST_ON_A_SERVER_WITHOUT_ERASURES = HOUR


def archive_ended(store: LinkStore, before: float, limit: int) -> int:
    """Archive up to `limit` links that ended before a time, in one commit, and return how many."""
    with store.transaction() as transaction:
        ended = transaction.find_ended(before, limit)
        # The worker locks the links' totals in the order of their ids. Any other could deadlock.
        for link in sorted(ended, key=lambda link: link.id):
            version = transaction.next_position()
            transaction.replace(link, replace(link, standing=Lifecycle.ARCHIVED, version=version))
    return len(ended)


class Archiving:
    """The worker's job that archives links `after` seconds past their end, or never for None."""

    def __init__(self, links: LinkStore, after: int | None, clock: Clock) -> None:
        self._links = links
        self._after = after
        self._clock = clock

    def archive_links(self) -> float:
        """Archive the next links that are due, and return the seconds until the next run."""
        if self._after is None:
            return DAY
        archived = archive_ended(self._links, self._clock() - self._after, ARCHIVE_STEP)
        return SHORT_PAUSE if archived == ARCHIVE_STEP else min(self._after, MINUTE)


class TrashEmptying:
    """The worker's job that discards links `retention` seconds after their deletion."""

    def __init__(self, links: LinkStore, retention: int, clock: Clock) -> None:
        self._links = links
        self._retention = retention
        self._clock = clock

    def empty_trash(self) -> float:
        """Discard the next links that are due, and return the seconds until the next run."""
        with self._links.transaction() as transaction:
            due = transaction.find_trashed_before(self._clock() - self._retention, ARCHIVE_STEP)
            if due:
                transaction.discard([link.id for link in due])
        return SHORT_PAUSE if len(due) == ARCHIVE_STEP else min(self._retention, MINUTE)


class SearchIndexing:
    """The worker's jobs that keep the search index current, and purge it of erased links."""

    def __init__(
        self, index: IndexWriter, scrub: Callable[[], None], is_local: bool, clock: Clock
    ) -> None:
        """Take the index. `scrub` overwrites what the links database has deleted."""
        self._index = index
        self._scrub = scrub
        self._least_rest = INDEX_INTERVAL if is_local else LEAST_REST_ON_A_SERVER
        self._least_idle_rest = 0 if is_local else LEAST_REST_ON_A_SERVER_WITHOUT_ERASURES
        self._clock = clock
        self._ended_at = -math.inf
        self._purge: Iterator[None] | None = None
        self._began = 0.0

    def index_links(self) -> float:
        """Index the next links and changes, and return the seconds until the next run."""
        return PAUSE_BETWEEN_COMMITS if self._index.index_next() else INDEX_INTERVAL

    def purge_search_index(self) -> float:
        """Do a step of a purge if one is due, and return the seconds until the next run."""
        purge, self._purge = self._purge, None  # After an error, the purge begins again.
        if purge is None:
            is_resting = 0 <= self._clock() - self._ended_at < self._least_idle_rest
            if (due := self._index.due_purge()) is None or (is_resting and not due.erasures):
                return INDEX_INTERVAL
            purge, self._began = self._steps_of_purge(due), time.monotonic()
        for _ in purge:
            self._purge = purge
            return SHORT_PAUSE
        seconds, self._ended_at = time.monotonic() - self._began, self._clock()
        log.info("search index purged", extra={"seconds": round(seconds, 1)})
        return max(self._least_rest, seconds * REST_FOR_EACH_SECOND_OF_PURGING)

    def finish_erasures(self) -> float:
        """Take erased links out of the index at once, for a command that runs without a worker."""
        while self._index.remove_next():
            pass
        if due := self._index.due_purge():
            for _ in self._steps_of_purge(due):
                pass
        return 0

    def _steps_of_purge(self, due: Progress) -> Iterator[None]:
        yield from self._index.purge()
        if due.erasures:
            self._scrub()
        self._index.note_purge(due)
