"""The routes for click statistics."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from hopline.admin.fields import DomainParameters, Moment, Parameters
from hopline.admin.services import services_of
from hopline.clicks.model import Counts

router = APIRouter(tags=["stats"])


class StatsParameters(Parameters):
    start: Moment | None = Field(None, alias="from", description="Included.")
    end: Moment | None = Field(None, alias="to", description="Not included.")


class LinkStatsParameters(StatsParameters, DomainParameters):
    pass


@router.get("/stats")
async def get_stats(request: Request, query: Annotated[StatsParameters, Query()]) -> Counts:
    return await services_of(request).stats.count(None, None, query.start, query.end)


@router.get("/links/{code}/stats")
async def get_link_stats(
    request: Request, code: str, query: Annotated[LinkStatsParameters, Query()]
) -> Counts:
    return await services_of(request).stats.count(code, query.domain, query.start, query.end)
