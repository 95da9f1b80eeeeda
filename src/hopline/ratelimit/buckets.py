"""Token buckets in one process's memory, on which every rate limit is built."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from itertools import takewhile

from hopline.core.errors import LimitedError

MAX_KEYS = 20_000
# In seconds. It absorbs the rounding errors from adding small intervals to a Unix time.
SLACK = 0.0005
# In seconds. A time that is further behind than this means that the clock was set back, and not
# just that a caller is late.
CLOCK_STEP = 5
SWEEP_INTERVAL = 0.01  # seconds between two looks for buckets that are full again


class Buckets:
    """A token bucket for each key, such as an address or an account, in this process.

    A bucket's backlog is the seconds that it needs to fill up again. Past `MAX_KEYS` buckets, the
    least recently used one is forgotten.
    """

    def __init__(self, burst: int, interval: float, max_debt: float = 0) -> None:
        """A bucket holds `burst` tokens, and gains one every `interval` seconds.

        It can be overdrawn by what it gains in `max_debt` seconds.
        """
        self.interval = interval
        self.span = burst * interval  # the seconds in which an empty bucket fills
        self.max_backlog = self.span + max_debt
        # The moment at which each bucket will be full again, which is all the state that it needs.
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()
        self._latest = self._swept_at = -math.inf

    def wait(self, key: Hashable, now: float, tokens: int = 1) -> float:
        """Return the seconds until the bucket has that many tokens, or 0 if it has them now."""
        wait = self._backlog(key, now) + tokens * self.interval - self.span
        return wait if wait > SLACK else 0

    def take(self, key: Hashable, now: float, tokens: int = 1) -> None:
        """Take tokens without checking that the bucket has them."""
        self._set(key, now + self._backlog(key, now) + tokens * self.interval)

    def drain(self, key: Hashable, now: float, backlog: float) -> None:
        """Take as many tokens as are needed to raise the backlog to `backlog` seconds."""
        if backlog > self._backlog(key, now) + SLACK:
            self._set(key, now + backlog)

    def try_take(self, key: Hashable, now: float) -> bool:
        """Take a token if there is one, and return whether there was.

        It has a fast path for a full bucket, which most are.
        """
        if key not in self._full_at and now >= self._latest:
            self._full_at[key], self._latest = now + self.interval, now
            if len(self._full_at) > MAX_KEYS:
                self._full_at.popitem(last=False)
            if abs(now - self._swept_at) > SWEEP_INTERVAL:
                self._forget_refilled(now)
        elif self.wait(key, now):
            return False
        else:
            self.take(key, now)
        return True

    def give_back(self, key: Hashable, now: float, tokens: int = 1) -> None:
        """Refund tokens that were taken."""
        self._follow_clock(now)
        if (full_at := self._full_at.pop(key, now) - tokens * self.interval) > now + SLACK:
            self._full_at[key] = full_at

    def _set(self, key: Hashable, full_at: float) -> None:
        self._full_at[key] = full_at
        self._full_at.move_to_end(key)
        if len(self._full_at) > MAX_KEYS:
            self._full_at.popitem(last=False)

    def _forget_refilled(self, now: float) -> None:
        """Forget the least recently used buckets, up to the first that is not full again.

        That changes no answer, and keeps the table small enough for the processor's cache.
        """
        self._swept_at = now
        refilled = list(takewhile(lambda full_at: full_at <= now, self._full_at.values()))
        for _ in refilled:
            self._full_at.popitem(last=False)

    def _backlog(self, key: Hashable, now: float) -> float:
        self._follow_clock(now)
        backlog = self._full_at.get(key, now) - now
        if backlog <= self.max_backlog:
            return max(0, backlog)
        self._full_at[key] = now + self.max_backlog  # overdrawn
        return self.max_backlog

    def _follow_clock(self, now: float) -> None:
        """Shift all buckets if the clock was set back.

        Otherwise the step would empty every bucket, even those that have long been full again.
        """
        if now > self._latest:
            self._latest = now
        elif (step := self._latest - now) > CLOCK_STEP:
            self._full_at = OrderedDict((key, at - step) for key, at in self._full_at.items())
            self._latest = now


# One bucket: a set of buckets, and the key within it.
Limit = tuple[Buckets, Hashable]


def require_room(limits: Sequence[Limit], now: float, tokens: int = 1) -> None:
    """Raise `LimitedError` unless every bucket has the tokens. Nothing is taken."""
    if wait := max((buckets.wait(key, now, tokens) for buckets, key in limits), default=0):
        raise LimitedError(wait)


def charge(limits: Sequence[Limit], now: float, tokens: int = 1) -> None:
    """Take the tokens from all of the buckets, or take none and raise `LimitedError`."""
    require_room(limits, now, tokens)
    for buckets, key in limits:
        buckets.take(key, now, tokens)
