"""The REST routes that list, pin and unpin hot links."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field
from typing_extensions import TypedDict

from hopline.hot.service import HotLinkStatus
from hopline.links.api import OnDomain
from hopline.web.deps import CurrentCaller, Services, ServicesDep
from hopline.web.requests import TeamFilter
from hopline.web.schemas import Listed, Parameters, as_time_if_any, on_one_page

router = APIRouter(tags=["hot"])


class HotParameters(Parameters):
    """The filter of the list of hot links."""

    team: TeamFilter


class HotView(TypedDict):
    """A link that is hot because of its traffic or because it is pinned."""

    code: str
    domain: str
    short_url: str
    clicks_per_minute: Annotated[
        int, Field(description="Over the last few seconds, with bots but without a CDN's hits.")
    ]
    pinned: bool
    cdn_until: Annotated[
        datetime | None, Field(description="Until when a CDN may keep it because it is hot.")
    ]


@router.get("/hot")
async def list_hot_links(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[HotParameters, Query()]
) -> Listed[HotView]:
    """The hot and pinned links that the caller may see, the hottest first."""
    return on_one_page([_view(app, status) for status in await app.hot.all(caller, query.team)])


@router.put("/hot/{code}")
async def pin_link(app: ServicesDep, caller: CurrentCaller, code: str, query: OnDomain) -> HotView:
    """Keeps a link hot, whatever its traffic. Needs `hot:write`."""
    return _view(app, await app.hot.pin(caller, code, query.domain))


@router.delete("/hot/{code}", status_code=204)
async def unpin_link(
    app: ServicesDep, caller: CurrentCaller, code: str, query: OnDomain
) -> Response:
    """Lets a link cool when its traffic falls. Needs `hot:write`."""
    await app.hot.unpin(caller, code, query.domain)
    return Response(status_code=204)


def _view(app: Services, status: HotLinkStatus) -> HotView:
    registry, (link, hot) = app.domains.registry, status
    return {
        "code": link.code,
        "domain": registry.host_of(link.domain_id),
        "short_url": registry.short_url(*link.key),
        "clicks_per_minute": hot.rate,
        "pinned": hot.is_pinned,
        "cdn_until": as_time_if_any(hot.cdn_until or None),
    }
