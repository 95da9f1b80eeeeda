"""The routes for click statistics."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from hopline.admin.fields import DomainParameters, Moment, Parameters
from hopline.admin.services import App, Calling
from hopline.clicks.model import Counts

router = APIRouter(tags=["stats"])


class StatsParameters(Parameters):
    start: Moment | None = Field(None, alias="from", description="Included.")
    end: Moment | None = Field(None, alias="to", description="Not included.")


class LinkStatsParameters(StatsParameters, DomainParameters):
    pass


@router.get("/stats")
async def get_stats(
    app: App, caller: Calling, query: Annotated[StatsParameters, Query()]
) -> Counts:
    return await app.stats.count(caller, None, None, query.start, query.end)


@router.get("/links/{code}/stats")
async def get_link_stats(
    app: App, caller: Calling, code: str, query: Annotated[LinkStatsParameters, Query()]
) -> Counts:
    return await app.stats.count(caller, code, query.domain, query.start, query.end)
