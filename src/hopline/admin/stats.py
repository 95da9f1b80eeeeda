"""The routes for click statistics."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from hopline.admin.fields import Moment, Parameters
from hopline.admin.services import services_of
from hopline.clicks.model import Counts

router = APIRouter(tags=["stats"])


class StatsParameters(Parameters):
    start: Moment | None = Field(None, alias="from", description="Included.")
    end: Moment | None = Field(None, alias="to", description="Not included.")


@router.get("/stats")
async def get_stats(request: Request, query: Annotated[StatsParameters, Query()]) -> Counts:
    return await services_of(request).stats.count(None, query.start, query.end)


@router.get("/links/{code}/stats")
async def get_link_stats(
    request: Request, code: str, query: Annotated[StatsParameters, Query()]
) -> Counts:
    return await services_of(request).stats.count(code, query.start, query.end)
