"""The interfaces of the click queue, the click store, the live counters and the GeoIP source.

Unless a method says otherwise, it does blocking I/O and raises `UnavailableError` in an outage.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from more_itertools import sliced

from hopline.clicks.models.batches import Delivery, EnrichedBatch, Location
from hopline.clicks.models.feed import FeedPage
from hopline.clicks.models.reports import ClickFilter, ClickReport, StoredClick
from hopline.clicks.models.results import ConversionReport, FirstSteps, LinkOutcome
from hopline.core.clock import DAY
from hopline.core.errors import UnavailableError

# How many link totals are written to the links database at once, and how many are read at once.
TOTALS_PAGE = 10_000
TOTALS_IN_A_QUERY = 10 * TOTALS_PAGE

# How many dead letters the spool or a Redis stream keeps.
KEPT_UNREADABLE = 100
# How long a broker keeps dead letters.
UNREADABLE_RETENTION = 7 * DAY
# The seconds for which a worker may be silent before a broker gives its batches to another.
TAKE_OVER_AFTER = 10.0

# Pairs of a click total and its link's id.
TotalsPage = list[tuple[int, int]]
TotalsReceiver = Callable[[Sequence[tuple[int, int]]], None]


class BatchSink(Protocol):
    """A place to which an edge writes encoded batches."""

    def append(self, payload: bytes) -> None:
        """Add a batch. Once this returns, the batch survives the death of the process."""


class BatchQueue(Protocol):
    """The queue from which a worker reads batches. Each is delivered at least once."""

    def peek(self, max_bytes: int) -> list[Delivery]:
        """Return waiting batches, up to and including the one that reaches `max_bytes`.

        A batch is delivered again until it is acknowledged. A broker shares batches among its
        workers in no strict order, and may return none for a moment although some are waiting.
        """

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """Remove batches from the queue, once the click store has them."""

    def dead_letter(self, delivery: Delivery) -> None:
        """Remove a batch that cannot be stored from the queue, and keep it for inspection."""


class ClickStore(Protocol):
    """The writing side of the click store, which also keeps each link's click total."""

    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        """Store batches. Each counts once, however often and with whichever others it is added.

        After a failure, any part may have been stored. Adding the batches again completes them.
        """

    def add_imported(self, batch: EnrichedBatch, marks: Sequence[int]) -> int:
        """Store imported clicks, and return how many of them were new.

        `marks` holds a deduplication key for each click, and no two links share one. A click is
        skipped if one with the same time and mark was imported before.
        """

    def totals_of(self, link_ids: Sequence[int]) -> dict[int, int]:
        """Return the number of people's clicks of these links. One without any may be left out.

        It takes a few thousand ids, and no lock that a writer holds for long.
        """

    def copy_totals(self, receive: TotalsReceiver, most: int | None = None) -> bool:
        """Pass about `most` of the changed totals to `receive`, or all. Return whether more wait.

        Each item is a link's absolute total and its id, and `receive` gets at most `TOTALS_PAGE` at
        a time, in the order of the ids. The next call goes on where this one stopped or failed,
        whichever process makes it. Every link gets its turn, and those that gained most may go
        first. If several processes call at once, an older total can arrive after a newer one.
        """

    def are_totals_copied(self) -> bool:
        """Return whether `copy_totals` has passed on all that `totals_of` counts. It is cheap."""

    def forget_batches(self, before: float) -> None:
        """Allow the store to forget the ids of batches that it stored before this time.

        The caller guarantees that those batches will not be delivered again.
        """

    def compact(self) -> bool:
        """Do one bounded step of maintenance if one is due, and return whether one was.

        This is what builds rollups. Answers are the same before and after each step.
        """

    def summarise(self, before: float) -> bool:
        """Replace clicks of the oldest UTC day by per-link summaries, if it ended by `before`.

        Returns whether it replaced any. One process at a time calls it until it returns False.
        """


class ClickEraser(Protocol):
    """Removes what the click store holds about the links that its mirror lists as erased."""

    def due(self) -> Sequence[int]:
        """Return the ids of the links that wait for a sweep, as many as one sweep can take."""

    def erase(self, link_ids: Sequence[int]) -> None:
        """Sweep the store for these links. After a failure they are still due."""


class ResultReader(Protocol):
    """Joins clicks to the tags and the conversions that a generation of the mirror holds.

    A conversion has its click's link and time. It has the click's other details only while that
    is stored as a person's single click, so otherwise no filter on those details selects it.
    """

    def tags(self, click_filter: ClickFilter, generation: int, top: int) -> dict[str, int]:
        """Count clicks for each tag that their link has now, and return the `top` largest."""

    def conversions(
        self, click_filter: ClickFilter, generation: int, link_ids: Sequence[int]
    ) -> ConversionReport:
        """Sum up conversions by time, and for each of `link_ids` or of a single link's variants."""

    def outcomes(self, link_ids: Sequence[int], generation: int) -> dict[int, LinkOutcome]:
        """Return the outcome of each of these links that has a click or a conversion."""

    def first_steps(self, click_filter: ClickFilter, generation: int) -> FirstSteps:
        """Count links by the time of their first click, and by that of their first conversion."""


class ClickFeed(Protocol):
    """Lists people's single clicks in the order in which they were stored."""

    def head(self) -> int:
        """Return the position of the feed's present end."""

    def cursor_at(self, head: int) -> str:
        """Return the cursor of a reader that has read everything up to `head`."""

    def read(self, click_filter: ClickFilter, after: str | None, head: int, limit: int) -> FeedPage:
        """Return up to `limit` clicks between a cursor, or else the start, and `head`.

        Take `head` before building the filter, or a click on a link that is newer than the filter
        could be passed over. Raises `StaleCursorError` if the cursor would skip clicks.
        """


class ClickReader(Protocol):
    """The reading side of the click store.

    Each answer comes from one snapshot, and takes no lock that a writer needs.
    """

    results: ResultReader
    feed: ClickFeed

    def report(self, click_filter: ClickFilter, top: int) -> ClickReport:
        """Return a report in which each breakdown has its `top` largest rows.

        Every count is exact, except that visitors may be estimated above `MAX_EXACT_CLICKS`.
        """

    def count(self, click_filter: ClickFilter, with_bots: bool = False) -> int:
        """Count the individual clicks, which leaves out those that have been summarised."""

    def bots(self, click_filter: ClickFilter) -> int:
        """Count the visits of bots, summarised ones included."""

    def bots_by_link(self, click_filter: ClickFilter, limit: int, after: int = 0) -> dict[int, int]:
        """Count bots' visits by link, for the first `limit` ids above `after` that have any."""

    def visits_before(self, ends: Mapping[int, int]) -> dict[int, int]:
        """Count each link's visits before the second that `ends` gives for its id.

        Bots and summarised clicks are included. A link without such visits is left out.
        """

    def trends(self, link_ids: Sequence[int], bounds: Sequence[int]) -> dict[int, list[int]]:
        """Return, by link id, the number of clicks between each bound and the next."""

    def newest(
        self, click_filter: ClickFilter, limit: int, skip: int, with_bots: bool = False
    ) -> list[StoredClick]:
        """Return up to `limit` clicks in the order of `NEWEST_FIRST`, after the first `skip`."""


class ClickCounters(Protocol):
    """Counters of people's clicks in `live.live_range`. They may begin a few seconds early."""

    def add(self, batch: EnrichedBatch, now: float) -> None:
        """Count a batch's clicks. A batch counts once, however often it is added."""

    def restart(self, now: float) -> None:
        """Record that some of the clicks before `now` may be missing."""

    def count(self, link_ids: Sequence[int] | None, now: float) -> int | None:
        """Return the clicks of these links, or of all links, or None if some may be missing."""


class GeoIp(Protocol):
    """Finds the location of a packed IP address."""

    def country(self, address: bytes) -> str:
        """Return the country's ISO code, or an empty string. Does no I/O and never raises."""

    @property
    def locate(self) -> Callable[[bytes], Location]:
        """A function that finds the country and the region, and caches repeated addresses."""

    def refresh(self) -> None:
        """Reload the source if it has changed. While it is unreadable, all locations are empty."""


def store_unavailable() -> UnavailableError:
    """Return the error that every click store raises in an outage."""
    return UnavailableError("The click store is unavailable. Try again shortly.")


def pages_of_totals(read: Callable[[int, int], TotalsPage]) -> Iterator[TotalsPage]:
    """Yield any number of totals in pages, with a bounded number of them in memory.

    `read` takes the link id after which to continue and a limit, and returns totals in order of id.
    """
    after = -1
    while totals := read(after, TOTALS_IN_A_QUERY):
        yield from sliced(totals, TOTALS_PAGE)
        if len(totals) < TOTALS_IN_A_QUERY:
            return
        _, after = totals[-1]
