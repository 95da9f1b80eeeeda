"""Bounds the distinct values that visitors can put into reports."""

from collections import OrderedDict
from typing import Generic

from hopline.clicks.models.batches import DictColumn, Value
from hopline.core.clock import Clock
from hopline.ratelimit.buckets import Buckets

# The name under which refused values are stored.
OTHER = "(other)"
# How many values a limiter remembers.
KNOWN_VALUES = 50_000


class NewValueLimiter(Generic[Value]):
    """Limits the rate at which each link can bring in new values, such as referrer hosts.

    Anyone can send any header, and each new value is one more name that reports must read.
    """

    def __init__(self, clock: Clock, burst: int, interval: float, other: Value) -> None:
        """Let each link bring `burst` new values at once, and one more in every `interval`."""
        self._clock = clock
        self._by_link = Buckets(burst, interval)
        self._other = other
        self._known: OrderedDict[Value, None] = OrderedDict()

    def limit(self, column: DictColumn[Value], link_ids: list[int]) -> DictColumn[Value]:
        """Return the column with `other` in place of each new value of a link over its limit."""
        new = set()
        for value in filter(None, column.values):
            if value in self._known:
                self._known.move_to_end(value)
            else:
                new.add(value)
        if not new:
            return column
        link_of = dict(zip(column.rows(), link_ids, strict=True))
        refused = {value for value in new if not self._admit(value, link_of[value])}
        return column.map(lambda value: self._other if value in refused else value)

    def _admit(self, value: Value, link_id: int) -> bool:
        if not self._by_link.try_take(link_id, self._clock()):
            return False
        self._known[value] = None
        if len(self._known) > KNOWN_VALUES:
            self._known.popitem(last=False)
        return True
