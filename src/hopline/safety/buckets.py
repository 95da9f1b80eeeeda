"""Token buckets, for limits on how often something may happen."""

from collections import OrderedDict
from collections.abc import Hashable

MAX_KEYS = 50_000


class Buckets:
    """One for each key, in this process. Past `MAX_KEYS`, the one used longest ago is forgotten."""

    def __init__(self, burst: int, interval: float) -> None:
        """A bucket holds `burst` tokens, and gains one every `interval` seconds."""
        self._interval = interval
        self._span = burst * interval
        # The moment at which each will be full again, which is all the state that it needs.
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def wait(self, key: Hashable, now: float) -> float:
        """The seconds until there is a token, or 0."""
        return max(self._backlog(key, now) + self._interval - self._span, 0)

    def take(self, key: Hashable, now: float) -> None:
        self._full_at[key] = now + self._backlog(key, now) + self._interval
        self._full_at.move_to_end(key)
        if len(self._full_at) > MAX_KEYS:
            self._full_at.popitem(last=False)

    def give_back(self, key: Hashable, now: float) -> None:
        if self._backlog(key, now) > self._interval:
            self._full_at[key] -= self._interval
        else:
            self._full_at.pop(key, None)

    def _backlog(self, key: Hashable, now: float) -> float:
        backlog = self._full_at.get(key, now) - now
        if backlog > self._span:  # the clock has stepped back
            self._full_at[key] = now + self._span
        return min(max(backlog, 0), self._span)
