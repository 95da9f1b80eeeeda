"""The REST routes for click statistics, and the query parameters that select clicks."""

from dataclasses import replace
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Query, Response
from pydantic import Field, PlainValidator, WithJsonSchema

from hopline.auth.models import Caller
from hopline.clicks.api.report_views import StatsView, stats_view
from hopline.clicks.models.reports import DEFAULT_TOP, MAX_TOP, Dimension
from hopline.clicks.periods import Interval, zone_named
from hopline.clicks.service.selection import StatsRequest
from hopline.web.deps import CurrentCaller, Services, ServicesDep
from hopline.web.requests import CampaignFilter, TagFilter, TeamFilter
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
    city: Filter = None
    language: Filter = None
    trigger: Filter = None
    utm_source: Filter = None
    utm_medium: Filter = None
    utm_campaign: Filter = None

    def to_request(self) -> StatsRequest:
        names = {dimension: getattr(self, dimension) for dimension in Dimension}
        filters = {dimension: name for dimension, name in names.items() if name is not None}
        return StatsRequest(
            domain=self.domain or None, start=self.start, end=self.end, filters=filters
        )


class OneLinkParameters(ClickParameters):
    """The query parameters that select clicks on one link."""

    arm: str = Field("", description="Only the clicks that the split sent to this target.")
    rule: str = Field("", description="Only the clicks that a rule sent to this target.")

    def for_link(self, code: str) -> StatsRequest:
        return replace(self.to_request(), code=code, arm=self.arm or None, rule=self.rule or None)


class ManyLinksParameters(ClickParameters):
    """The query parameters that select clicks on many links."""

    domain: str | None = Field(None, description="Only the links on this domain.")
    tag: TagFilter
    team: TeamFilter
    campaign: CampaignFilter

    def for_all_links(self) -> StatsRequest:
        return replace(
            self.to_request(), tags=self.tag, team=self.team or None, campaign=self.campaign or None
        )


class _ReportParameters(ClickParameters):
    interval: Interval | None = Field(
        None, description="The time that each point of the series covers. A day by default."
    )
    top: int = Field(
        DEFAULT_TOP, ge=1, le=MAX_TOP, description="The largest number of rows in each breakdown."
    )
    compare: Literal["previous"] | None = Field(
        None, description="Adds the equally long range before this one. It needs `from`."
    )


class LinkStatsParameters(OneLinkParameters, _ReportParameters):
    """The query parameters of a report on one link."""


class StatsParameters(ManyLinksParameters, _ReportParameters):
    """The query parameters of a report on many links."""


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
        caller, request, query.tz, query.interval, query.top, Interval.DAY, bool(query.compare)
    )
    return json_response(stats_view(stats, app.domains.registry, query.tz))
