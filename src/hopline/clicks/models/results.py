"""The types for what came of clicks: conversions, revenue, and the links that were reached."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import Any, NamedTuple

from hopline.clicks.periods import Periods

# The SQL type of an amount in both click stores.
AMOUNT = "Decimal(38, 8)"
# Python's default context would round a sum to 28 digits.
_EXACT = Context(prec=60)


class StoredConversion(NamedTuple):
    """A conversion as the click store keeps it, without its name and its external id."""

    id: int
    link_id: int
    microsecond: int  # the time of its click
    second: int  # the time at which it was reported
    currency: str  # empty if it has no amount
    amount: Decimal
    decimals: int  # how many digits the amount has after its point


@dataclass(frozen=True)
class Results:
    """The conversions of some clicks, and their revenue."""

    conversions: int = 0
    converted_clicks: int = 0  # the clicks with at least one conversion
    revenue: Mapping[str, Decimal] = field(default_factory=dict)  # in the order of the currencies

    def rate(self, clicks: int) -> float | None:
        """Return the share of `clicks` that converted, from 0 to 1, or None if there are none."""
        # A conversion can be reported before its click is stored.
        return min(self.converted_clicks / clicks, 1.0) if clicks else None

    @classmethod
    def sum_of(cls, parts: Iterable["Results"]) -> "Results":
        """Add up the results of different clicks."""
        conversions = converted_clicks = 0
        revenue: dict[str, Decimal] = {}
        for part in parts:
            conversions += part.conversions
            converted_clicks += part.converted_clicks
            for currency, amount in part.revenue.items():
                revenue[currency] = _EXACT.add(revenue.get(currency, 0), amount)
        return cls(conversions, converted_clicks, dict(sorted(revenue.items())))


class ConversionReport(NamedTuple):
    """The click store's answer about the conversions of a filter's clicks."""

    steps: Mapping[int, Results] = {}  # by the second at which their clicks' `STEP` begins
    parts: Mapping[int, Results] = {}  # by link id or, for a single link, by variant id

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> "ConversionReport":
        """Build a report from a store's rows, each for one currency of a step or of a part."""
        found: dict[bool, dict[int, list[Results]]] = defaultdict(lambda: defaultdict(list))
        for is_step, number, currency, conversions, converted_clicks, amount, decimals in rows:
            exact = _EXACT.quantize(amount, Decimal(1).scaleb(-decimals))
            revenue = {currency: exact} if currency else {}
            found[bool(is_step)][number].append(Results(conversions, converted_clicks, revenue))
        steps, parts = (
            {number: Results.sum_of(each) for number, each in sorted(found[is_step].items())}
            for is_step in (True, False)
        )
        return cls(steps, parts)


class LinkOutcome(NamedTuple):
    """What became of one link, over all time."""

    clicks: int = 0
    first_click: float | None = None
    conversions: int = 0


class FirstSteps(NamedTuple):
    """Counts of links, by the second at which the `STEP` of their first such event begins."""

    clicked: Mapping[int, int]
    converted: Mapping[int, int]


class Reach(NamedTuple):
    """How many of some links were clicked and converted, and when that first happened to each."""

    clicked: int
    converted: int
    periods: Periods
    clicked_series: list[int]
    converted_series: list[int]
