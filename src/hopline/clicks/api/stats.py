"""The REST routes for click statistics, and the query parameters that select clicks."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Query, Response
from pydantic import Field, PlainValidator, WithJsonSchema
from typing_extensions import TypedDict

from hopline.auth.models import Caller
from hopline.clicks.models.reports import DEFAULT_TOP, MAX_TOP, Dimension
from hopline.clicks.periods import Interval, zone_named
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.service.stats import Stats
from hopline.domains.models import DomainRegistry
from hopline.links.models import Link
from hopline.web.deps import CurrentCaller, Services, ServicesDep
from hopline.web.requests import TagFilter, TeamFilter
from hopline.web.schemas import DomainParameters, Moment, json_response

router = APIRouter(tags=["stats"])


def _zone(name: object) -> ZoneInfo:
    if zone := zone_named(str(name)):
        return zone
    raise ValueError("must be an IANA time zone, such as Asia/Shanghai")


_ZONE = {"type": "string", "description": "An IANA time zone. UTC by default."}
Zone = Annotated[ZoneInfo, PlainValidator(_zone), WithJsonSchema(_ZONE)]
Filter = Annotated[
    str | None,
    Field(description="Only the clicks with this value. An empty value selects unknown ones."),
]


class ClickParameters(DomainParameters):
    """The query parameters that select clicks by time and by dimension."""

    start: Moment | None = Field(None, alias="from", description="The start, inclusive.")
    end: Moment | None = Field(None, alias="to", description="The end, exclusive.")
    tz: Zone = Field(default_factory=lambda: ZoneInfo("UTC"))
    referrer: Filter = None
    country: Filter = None
    region: Filter = None
    browser: Filter = None
    os: Filter = None
    device: Filter = None

    def to_request(self) -> StatsRequest:
        names = {dimension: getattr(self, dimension) for dimension in Dimension}
        filters = {dimension: name for dimension, name in names.items() if name is not None}
        return StatsRequest(
            domain=self.domain or None, start=self.start, end=self.end, filters=filters
        )


class OneLinkParameters(ClickParameters):
    """The query parameters that select clicks on one link."""

    arm: str = Field("", description="Only the clicks that the split sent to this target.")

    def for_link(self, code: str) -> StatsRequest:
        return replace(self.to_request(), code=code, arm=self.arm or None)


class ManyLinksParameters(ClickParameters):
    """The query parameters that select clicks on many links."""

    domain: str | None = Field(None, description="Only the links on this domain.")
    tag: TagFilter
    team: TeamFilter

    def for_all_links(self) -> StatsRequest:
        return replace(self.to_request(), tags=self.tag, team=self.team or None)


class _ReportParameters(ClickParameters):
    interval: Interval | None = Field(
        None, description="The time that each point of the series covers. A day by default."
    )
    top: int = Field(
        DEFAULT_TOP, ge=1, le=MAX_TOP, description="The largest number of rows in each breakdown."
    )


class LinkStatsParameters(OneLinkParameters, _ReportParameters):
    """The query parameters of a report on one link."""


class StatsParameters(ManyLinksParameters, _ReportParameters):
    """The query parameters of a report on many links."""


class Point(TypedDict):
    """The clicks in one hour, day or month of a series."""

    start: datetime
    clicks: int


class Share(TypedDict):
    """One row of a breakdown. The name is empty where the value is unknown."""

    name: str
    clicks: int


class TopLink(TypedDict):
    """One of the links with the most clicks."""

    id: str
    code: str
    domain: str
    short_url: str
    title: str | None
    clicks: int


class StatsView(TypedDict):
    """A report on clicks: their totals, a time series and the breakdowns."""

    clicks: int
    visitors: int
    bots: int
    clicks_without_details: int
    imported_clicks: Annotated[
        int, Field(description="The links' imported totals, whatever the range and the filters.")
    ]
    interval: Interval
    series: list[Point]
    referrers: list[Share]
    countries: list[Share]
    regions: list[Share]
    browsers: list[Share]
    systems: list[Share]
    devices: list[Share]
    arms: list[Share]
    top_links: list[TopLink]
    others: Annotated[
        dict[str, int], Field(description="For each breakdown that was cut, the clicks left out.")
    ]


@router.get("/stats", response_model=StatsView)
async def get_stats(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[StatsParameters, Query()]
) -> Response:
    """Returns a report on the links that the caller may see, or those of a team, tag or domain."""
    return await _stats(app, caller, query.for_all_links(), query)


@router.get("/links/{code}/stats", response_model=StatsView)
async def get_link_stats(
    app: ServicesDep,
    caller: CurrentCaller,
    code: str,
    query: Annotated[LinkStatsParameters, Query()],
) -> Response:
    """Returns a report on one link's clicks."""
    return await _stats(app, caller, query.for_link(code), query)


async def _stats(
    app: Services, caller: Caller, request: StatsRequest, query: _ReportParameters
) -> Response:
    stats = await app.stats.report(
        caller, request, query.tz, query.interval, query.top, default_interval=Interval.DAY
    )
    counts, breakdowns = stats.report.counts, stats.report.breakdowns
    points = zip(stats.periods.bounds, stats.series, strict=False)
    view = StatsView(
        clicks=counts.clicks,
        visitors=counts.visitors,
        bots=counts.bots,
        clicks_without_details=counts.without_details,
        imported_clicks=stats.imported_clicks,
        interval=stats.periods.interval,
        series=[Point(start=datetime.fromtimestamp(at, query.tz), clicks=n) for at, n in points],
        referrers=_shares(breakdowns[Dimension.REFERRER]),
        countries=_shares(breakdowns[Dimension.COUNTRY]),
        regions=_shares(breakdowns[Dimension.REGION]),
        browsers=_shares(breakdowns[Dimension.BROWSER]),
        systems=_shares(breakdowns[Dimension.OS]),
        devices=_shares(breakdowns[Dimension.DEVICE]),
        arms=_shares(stats.arms),
        top_links=[_top_link(app.domains.registry, *each) for each in stats.top_links],
        others=_others(stats),
    )
    return json_response(view)


def _others(stats: Stats) -> dict[str, int]:
    others = {
        "referrers": stats.others(Dimension.REFERRER),
        "countries": stats.others(Dimension.COUNTRY),
        "regions": stats.others(Dimension.REGION),
        "browsers": stats.others(Dimension.BROWSER),
        "systems": stats.others(Dimension.OS),
        "devices": stats.others(Dimension.DEVICE),
        "top_links": stats.other_links,
    }
    return {name: clicks for name, clicks in others.items() if clicks}


def _shares(clicks_by_name: Mapping[str, int]) -> list[Share]:
    return [Share(name=name, clicks=clicks) for name, clicks in clicks_by_name.items()]


def _top_link(registry: DomainRegistry, link: Link, clicks: int) -> TopLink:
    return {
        "id": str(link.id),
        "code": link.code,
        "domain": registry.host_of(link.domain_id),
        "short_url": registry.short_url(*link.key),
        "title": link.options.title,
        "clicks": clicks,
    }
