"""A report on clicks in the form in which the API gives it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, NotRequired
from zoneinfo import ZoneInfo

from pydantic import Field
from typing_extensions import TypedDict

from hopline.clicks.models.reports import Counts, Dimension
from hopline.clicks.models.results import Results
from hopline.clicks.periods import Interval
from hopline.clicks.service.stats import Previous, Stats
from hopline.domains.models import DomainRegistry
from hopline.links.models import Link

_BREAKDOWNS = {
    "referrers": Dimension.REFERRER,
    "countries": Dimension.COUNTRY,
    "regions": Dimension.REGION,
    "cities": Dimension.CITY,
    "browsers": Dimension.BROWSER,
    "systems": Dimension.OS,
    "devices": Dimension.DEVICE,
    "languages": Dimension.LANGUAGE,
    "triggers": Dimension.TRIGGER,
    "utm_sources": Dimension.UTM_SOURCE,
    "utm_mediums": Dimension.UTM_MEDIUM,
    "utm_campaigns": Dimension.UTM_CAMPAIGN,
}


class Revenue(TypedDict):
    """The sum of conversions' amounts in one currency."""

    currency: str
    amount: Annotated[str, Field(description="An exact decimal number.", examples=["19.90"])]


class Converted(TypedDict):
    """A number of clicks, and the conversions that they led to."""

    clicks: int
    conversions: int
    converted_clicks: Annotated[int, Field(description="The clicks with at least one conversion.")]
    conversion_rate: Annotated[
        float | None, Field(description="Their share of `clicks`, from 0 to 1.")
    ]
    revenue: list[Revenue]


class Point(TypedDict):
    """The clicks in one hour, day or month of a series."""

    start: datetime
    clicks: int


class ConversionPoint(Converted):
    """An hour, day or month whose clicks led to conversions."""

    start: datetime


class Share(TypedDict):
    """One row of a breakdown. The name is empty where the value is unknown."""

    name: str
    clicks: int


class ArmShare(Converted):
    """One variant of a split, named by its target. Removed variants share the empty name."""

    name: str


class TopLink(Converted):
    """One of the links with the most clicks."""

    id: str
    code: str
    domain: str
    short_url: str
    title: str | None


class _Totals(Converted):
    visitors: int
    visitors_estimated: Annotated[
        bool, Field(description="Whether `visitors` is an estimate, which is within 1%.")
    ]
    bots: int
    clicks_without_details: int
    series: list[Point]
    conversion_series: list[ConversionPoint]


class PreviousView(_Totals):
    """The totals and the series of the equally long range before a report's."""

    start: datetime
    end: datetime


class StatsView(_Totals):
    """A report on clicks: their totals, a time series and the breakdowns."""

    imported_clicks: Annotated[
        int, Field(description="The links' imported totals, whatever the range and the filters.")
    ]
    interval: Interval
    referrers: list[Share]
    countries: list[Share]
    regions: list[Share]
    cities: list[Share]
    browsers: list[Share]
    systems: list[Share]
    devices: list[Share]
    languages: list[Share]
    triggers: list[Share]
    utm_sources: list[Share]
    utm_mediums: list[Share]
    utm_campaigns: list[Share]
    tags: list[Share]
    rules: list[Share]
    arms: list[ArmShare]
    top_links: list[TopLink]
    others: Annotated[
        dict[str, int], Field(description="For each breakdown that was cut, the clicks left out.")
    ]
    previous: NotRequired[PreviousView]


def stats_view(stats: Stats, registry: DomainRegistry, zone: ZoneInfo) -> StatsView:
    """Return a report as the API shows it, with its times in `zone`."""
    shares = {name: _shares(stats.report.breakdowns[each]) for name, each in _BREAKDOWNS.items()}
    view: StatsView = {
        **_totals(stats, stats.report.counts, zone),  # type: ignore[typeddict-item]
        "imported_clicks": stats.imported_clicks,
        "interval": stats.periods.interval,
        "referrers": shares["referrers"],
        "countries": shares["countries"],
        "regions": shares["regions"],
        "cities": shares["cities"],
        "browsers": shares["browsers"],
        "systems": shares["systems"],
        "devices": shares["devices"],
        "languages": shares["languages"],
        "triggers": shares["triggers"],
        "utm_sources": shares["utm_sources"],
        "utm_mediums": shares["utm_mediums"],
        "utm_campaigns": shares["utm_campaigns"],
        "tags": _shares(stats.tags),
        "rules": _shares(stats.rule_targets),
        "arms": [
            {"name": url, **_converted(clicks, stats.arm_results[url])}
            for url, clicks in stats.arms.items()
        ],
        "top_links": [
            _top_link(registry, link, _converted(clicks, stats.link_results[link.id]))
            for link, clicks in stats.top_links
        ],
        "others": _others(stats),
    }
    if previous := stats.previous:
        view["previous"] = {
            "start": datetime.fromtimestamp(previous.start, zone),
            "end": datetime.fromtimestamp(previous.end, zone),
            **_totals(previous, previous.counts, zone),
        }
    return view


def _totals(of_range: Stats | Previous, counts: Counts, zone: ZoneInfo) -> _Totals:
    starts = [datetime.fromtimestamp(bound, zone) for bound in of_range.periods.bounds[:-1]]
    points = list(zip(starts, of_range.series, of_range.result_series, strict=True))
    return {
        **_converted(counts.clicks, of_range.results),
        "visitors": counts.visitors,
        "visitors_estimated": counts.visitors_estimated,
        "bots": counts.bots,
        "clicks_without_details": counts.without_details,
        "series": [Point(start=start, clicks=clicks) for start, clicks, _ in points],
        "conversion_series": [
            {"start": start, **_converted(clicks, results)}
            for start, clicks, results in points
            if results.conversions
        ],
    }


def _converted(clicks: int, results: Results) -> Converted:
    return {
        "clicks": clicks,
        "conversions": results.conversions,
        "converted_clicks": results.converted_clicks,
        "conversion_rate": results.rate(clicks),
        "revenue": [
            Revenue(currency=currency, amount=f"{amount:f}")
            for currency, amount in results.revenue.items()
        ],
    }


def _others(stats: Stats) -> dict[str, int]:
    others = {name: stats.others(dimension) for name, dimension in _BREAKDOWNS.items()}
    others["top_links"] = stats.other_links
    return {name: clicks for name, clicks in others.items() if clicks}


def _shares(clicks_by_name: Mapping[str, int]) -> list[Share]:
    return [Share(name=name, clicks=clicks) for name, clicks in clicks_by_name.items()]


def _top_link(registry: DomainRegistry, link: Link, converted: Converted) -> TopLink:
    return {
        "id": str(link.id),
        "code": link.code,
        "domain": registry.host_of(link.domain_id),
        "short_url": registry.short_url(*link.key),
        "title": link.options.title,
        **converted,
    }
