"""Moves links that ended long ago to the archive, and empties the trash."""

from msgspec.structs import replace

from hopline.core.clock import DAY, MINUTE, Clock
from hopline.core.scheduler import SHORT_PAUSE
from hopline.links.models import Lifecycle
from hopline.links.store.links import LinkStore

ARCHIVE_STEP = 100  # links in one commit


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
