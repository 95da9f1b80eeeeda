"""Follows the change feed in an edge, and wakes the edges from the worker.

Each edge reads the feed ten times a second. With Redis, or else with Kafka, the leading worker
watches the feed that closely instead, and announces changes. A listening edge then reads every 0.35
s unless it is woken, so a lost message costs only that wait. With Redis, the reads that
unknown codes need go through the worker (see `relay.py`).
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from hopline.changefeed.models import Change
from hopline.changefeed.ports import Broadcast, Relay
from hopline.changefeed.relay import FeedAsker
from hopline.changefeed.store import ChangeFeed
from hopline.core.concurrency import DeadlineReader
from hopline.core.errors import UnavailableError
from hopline.core.logs import OutageLogger

log = logging.getLogger(__name__)

# All times are in seconds.
POLL_INTERVAL = 0.1
# This applies while a broadcast can wake the follower. It is still short, because a lost message
# must not make an edit or a new domain late.
SLOW_POLL_INTERVAL = 0.35
MIN_READ_GAP = 0.01
MIN_ASK_GAP = 0.005  # short enough to be in time for the worker's next read
# The wait for the worker's answer ends after `ANSWER_DEADLINE`, or when the follower's lag reaches
# `MAX_LAG_WHILE_ASKING`, because the API acknowledges a new domain after half a second.
ANSWER_DEADLINE = 0.25
MAX_LAG_WHILE_ASKING = 0.45
SHORTEST_ANSWER_DEADLINE = 0.05
# However often the worker answers, an edge reads the primary itself this often. So it notices a
# failover that the worker has not, before an edit is late.
OWN_READ_INTERVAL = 0.9
PAGE = 500  # changes in one read
MAX_WAITERS = 10_000

WATCH_INTERVAL = 0.1  # between two reads by the worker's `ChangeNotifier`
LISTEN_FOR = 0.5
LISTEN_DEADLINE = 15.0
RETRY_AFTER = 1.0

Waiter = TypeVar("Waiter")


class FeedFollower(Generic[Waiter]):
    """Reads the change feed in order, and passes what it finds to three callbacks.

    - `apply` gets each run of new changes.
    - `reset` gets the most recent changes at the start, and whenever some may have been missed.
      Each read must begin with the last change seen. If it does not, the feed was pruned or
      rewound.
    - `release` gets the waiters of a read that has ended, and whether the read succeeded.

    If `apply` or `reset` raises `UnavailableError`, it is called again at the next read.
    """

    def __init__(
        self,
        feed: ChangeFeed,
        broadcast: Broadcast | None,
        apply: Callable[[Sequence[Change]], Awaitable[None]],
        reset: Callable[[Sequence[Change]], Awaitable[None]],
        release: Callable[[Sequence[Waiter], bool], None],
        relay: Relay | None = None,
    ) -> None:
        self._asker = FeedAsker(relay) if relay else None
        self._feed = feed
        self._listener = ChangeListener(broadcast) if broadcast else None
        self._apply = apply
        self._reset = reset
        self._release = release
        self._reader = DeadlineReader(is_local=feed.commit_mark is not None)
        self._outage = OutageLogger(log, "reading the change feed")
        self._last: Change | None = None
        self._mark: int | None = None  # the database's `commit_mark` before a good read
        self._server = ""  # the database server that the last page of changes came from
        self._waiters: list[Waiter] = []
        self._next_read: asyncio.Future[bool] | None = None
        self._wake = asyncio.Event()
        self._current_at = time.monotonic()
        self._read_at = self._current_at  # when the last good read of the primary began
        self.reads = 0
        self.answers = 0  # from the worker, each of which spared a read

    @property
    def lag(self) -> float:
        """The age in seconds beyond which every change is known to have been applied."""
        return time.monotonic() - self._current_at

    @property
    def has_started(self) -> bool:
        """Whether the feed has been read successfully at least once."""
        return self._last is not None

    def after_next_read(self, waiter: Waiter) -> None:
        """Release `waiter` once every change that was committed before now has been applied.

        Waiters share a read, and reads are at least `MIN_READ_GAP` apart. They need none if a local
        database has had no commit since the last. Beyond `MAX_WAITERS`, a waiter is released at
        once, as if the read had failed.
        """
        if not self._waiters:
            self._wake.set()
        elif len(self._waiters) >= MAX_WAITERS:
            self._release([waiter], False)
            return
        self._waiters.append(waiter)

    async def read_again(self) -> bool:
        """Wait for a read that begins after this call, and return whether it succeeded."""
        self._next_read = self._next_read or asyncio.get_running_loop().create_future()
        self._wake.set()
        return await asyncio.shield(self._next_read)

    async def run(self) -> None:
        """Follow the feed until cancelled."""
        listening = [self._listener.run(self._wake.set)] if self._listener else []
        await asyncio.gather(self._follow(), *listening)

    async def catch_up(self) -> bool:
        """Read and apply all new changes, and return whether that succeeded."""
        began = time.monotonic()
        try:
            while await self._read_page():
                await asyncio.sleep(0)  # lets the loop serve visitors between pages
                began = time.monotonic()
        except UnavailableError as error:
            self._outage.failed(error)
            return False
        self._outage.succeeded()
        self._current_at = self._read_at = began
        return True

    async def _catch_up_through_worker(self) -> bool:
        """Apply the new changes that the worker reads, and return whether that succeeded."""
        began = time.monotonic()
        patience = min(ANSWER_DEADLINE, self._current_at + MAX_LAG_WHILE_ASKING - began)
        is_own_read_due = began - self._read_at >= OWN_READ_INTERVAL
        if (
            not (self._asker and self._last)
            or is_own_read_due
            or patience < SHORTEST_ANSWER_DEADLINE
        ):
            return False
        if (changes := await self._asker.changes_after(self._last, self._server, patience)) is None:
            return False
        if changes:
            try:
                await self._apply(changes)
            except UnavailableError:
                return False  # The follower's own read will report the outage.
            self._last = changes[-1]
        self._current_at = began
        self.answers += 1
        return True

    async def _read_mark(self) -> int | None:
        """Return a local database's `commit_mark`, or None if there is none to be had."""
        if self._feed.commit_mark:
            with suppress(UnavailableError):  # A read of the feed will then report the outage.
                return await self._reader.read(self._feed.commit_mark)
        return None

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            # Waiters that arrive during this read wait for the next, as this one began too early.
            waiters, self._waiters = self._waiters, []
            this_read, self._next_read = self._next_read, None
            self._wake.clear()
            is_answered, began = False, time.monotonic()
            mark = await self._read_mark() if waiters else None
            if mark is not None and mark == self._mark:
                is_current, gap, self._current_at = True, 0.0, began
            elif waiters and await self._catch_up_through_worker():
                is_current, gap, is_answered = True, MIN_ASK_GAP, True
            else:
                is_current, gap = await self.catch_up(), MIN_READ_GAP
            if is_current and mark is not None:
                self._mark = mark
            self._release(waiters, is_current)
            if this_read:
                this_read.set_result(is_current)
            await asyncio.sleep(gap)
            if not self._waiters:
                can_be_woken = self._listener and self._listener.is_listening
                interval = SLOW_POLL_INTERVAL if can_be_woken else POLL_INTERVAL
                if is_answered:
                    interval = min(interval, self._read_at + OWN_READ_INTERVAL - time.monotonic())
                poll = loop.call_later(interval - MIN_READ_GAP, self._wake.set)
                await self._wake.wait()
                poll.cancel()

    async def _read_page(self) -> bool:
        """Read and apply one page of changes, and return whether there may be more."""
        self.reads += 1
        if self._last is not None:
            page = await self._reader.read(partial(self._feed.page, self._last.position, PAGE))
            changes, self._server = page.changes, page.server
            if changes and changes[0] == self._last:
                if len(changes) > 1:
                    await self._apply(changes[1:])
                self._last = changes[-1]
                return len(changes) == PAGE
            log.warning("the change feed was pruned or rewound; reloading")
        recent = await self._reader.read(partial(self._feed.newest, 0, PAGE))
        await self._reset(recent.changes)
        self._last, self._server = recent.changes[-1], recent.server
        return False


class ChangeListener:
    """Listens for the worker's wake-ups in an edge. `is_listening` says whether that works."""

    def __init__(self, broadcast: Broadcast) -> None:
        self._broadcast = broadcast
        self._reader = DeadlineReader(is_local=False)
        self._outage = OutageLogger(log, "listening for changes")
        self.is_listening = False

    async def run(self, wake: Callable[[], None]) -> None:
        """Call `wake` for each wake-up, until cancelled."""
        listen = partial(self._broadcast.listen, LISTEN_FOR)
        while True:
            try:
                if await self._reader.read_in_thread(listen, LISTEN_DEADLINE):
                    wake()
            except UnavailableError as error:
                self.is_listening = False
                self._outage.failed(error)
                wake()  # A message may have been lost.
                await asyncio.sleep(RETRY_AFTER)
            else:
                self.is_listening = True
                self._outage.succeeded()


class ChangeNotifier:
    """The leading worker's job that wakes the edges when the feed has new changes."""

    def __init__(self, feed: ChangeFeed, broadcast: Broadcast) -> None:
        self._feed = feed
        self._broadcast = broadcast
        self._announced: Change | None = None

    def announce_changes(self) -> float:
        """Announce any new change, and return the seconds until the next check."""
        if (latest := self._feed.latest()) != self._announced:
            self._broadcast.announce()
            self._announced = latest
        return WATCH_INTERVAL
