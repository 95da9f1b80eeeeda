"""The types for queries on the click store, and for its answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from hopline.core.clock import HOUR, MINUTE

# The default and the largest number of rows in a breakdown.
DEFAULT_TOP = 100
MAX_TOP = 1000
# The click store counts clicks in steps of this length, and so needs no time zones. Since 1980,
# every zone's hours and days begin on a quarter of a UTC hour.
STEP = 15 * MINUTE
# The time of day, in UTC, that a daily summary is given. It falls on the same date in every zone
# from UTC-11 to UTC+12.
SUMMARY_TIME = 11 * HOUR
# A report on more clicks than this may estimate its visitors.
MAX_EXACT_CLICKS = 1_000_000


class Dimension(StrEnum):
    """An attribute by which clicks are broken down and filtered. An unknown value is empty."""

    REFERRER = "referrer"
    COUNTRY = "country"
    REGION = "region"
    BROWSER = "browser"
    OS = "os"
    DEVICE = "device"
    CITY = "city"
    LANGUAGE = "language"
    TRIGGER = "trigger"
    UTM_SOURCE = "utm_source"
    UTM_MEDIUM = "utm_medium"
    UTM_CAMPAIGN = "utm_campaign"


# The click store keeps none of these for a bot.
AGENT_DIMENSIONS = frozenset({Dimension.BROWSER, Dimension.OS, Dimension.DEVICE})


class LabelFilter(NamedTuple):
    """Selects the links that have, in a generation of the mirror, one label of each choice."""

    generation: int
    choices: Sequence[Sequence[str]]  # at least one


@dataclass(frozen=True)
class ClickFilter:
    """The clicks that a query covers. None means no restriction, and `end` is exclusive."""

    link_ids: Sequence[int] | None = None
    start: float | None = None
    end: float | None = None
    filters: Mapping[Dimension, str] = field(default_factory=dict)  # compared ignoring case
    arm: int | None = None  # the id of a variant
    labels: LabelFilter | None = None  # selects the links, in place of `link_ids`
    # A filter for all links leaves these out, besides the erased links that the store knows of.
    erased_ids: Sequence[int] = ()
    rules: Sequence[int] = ()  # if there are any, one of the rules with these ids matched

    @property
    def is_one_link(self) -> bool:
        return len(self.link_ids or ()) == 1


class Counts(NamedTuple):
    """The headline numbers of a report. `clicks` and `visitors` count people only."""

    clicks: int
    visitors: int
    bots: int
    without_details: int  # how many of `clicks` are past their retention, and in no breakdown
    visitors_estimated: bool = False  # only above `MAX_EXACT_CLICKS`, and then within 1%


@dataclass(frozen=True)
class ClickReport:
    """The click store's answer for one filter. Each mapping holds click counts, largest first."""

    counts: Counts
    steps: Mapping[int, int]  # by the second at which each `STEP` begins
    breakdowns: Mapping[Dimension, Mapping[str, int]]
    links: Mapping[int, int]  # by link id
    arms: Mapping[int, int]  # by variant id, in a report on one link
    rules: Mapping[int, int]  # by rule id, in a report on one link

    @classmethod
    def of(
        cls, click_filter: ClickFilter, counts: Counts, groups: Mapping[str, Mapping[Any, int]]
    ) -> "ClickReport":
        """Build a report from a store's grouped counts.

        `groups` has an entry for each dimension, and for `step`, `rule` and `part`. A part is a
        link or, in a report on one link, a variant.
        """
        breakdowns = {dimension: groups[dimension] for dimension in Dimension}
        if not click_filter.is_one_link:
            return cls(counts, groups["step"], breakdowns, links=groups["part"], arms={}, rules={})
        links = dict.fromkeys(click_filter.link_ids or (), counts.clicks) if counts.clicks else {}
        arms = [(variant_id, clicks) for variant_id, clicks in groups["part"].items() if variant_id]
        rules = [(rule_id, clicks) for rule_id, clicks in groups["rule"].items() if rule_id]
        return cls(
            counts, groups["step"], breakdowns, links, dict(arms[:MAX_TOP]), dict(rules[:MAX_TOP])
        )


class StoredClick(NamedTuple):
    """One click, as it is read back from the click store."""

    microsecond: int
    link_id: int
    visitor: int
    arm: int
    referrer: str
    country: str
    region: str
    browser: str
    os: str
    device: str
    is_bot: bool
    city: str = ""
    language: str = ""
    trigger: str = ""
    utm_source: str = ""
    utm_medium: str = ""
    utm_campaign: str = ""
    rule: int = 0


# An SQL ordering. Ties are broken by all other fields, so that every store gives the same order.
NEWEST_FIRST = f"microsecond DESC, {', '.join(StoredClick._fields[1:])}"
# An SQL ordering of the clicks that one link has in one microsecond.
DETAILS = ", ".join(["visitor", "arm", "rule", *Dimension])
