"""The REST routes for campaigns and their sheets."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Annotated, Any, NotRequired
from urllib.parse import quote
from zoneinfo import ZoneInfo

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from typing_extensions import TypedDict

from hopline.auth.models import Caller
from hopline.campaigns.models import (
    MAX_NAME_LENGTH,
    BadRow,
    Campaign,
    CampaignRequest,
    CampaignState,
    SheetFormat,
)
from hopline.campaigns.service.creating import Run
from hopline.campaigns.sheets.writers import MEDIA_TYPES
from hopline.clicks.api.stats import Zone
from hopline.clicks.service.selection import StatsRequest
from hopline.core.errors import HoplineError
from hopline.transfers.api import JSON_LINES, NO_BUFFERING
from hopline.transfers.service.importing import Upload
from hopline.web.deps import CurrentCaller, Services, ServicesDep, caller_of
from hopline.web.errors import Problem, log_outage, problem_of
from hopline.web.requests import TagFilter, TeamFilter, body_parts
from hopline.web.schemas import (
    Listed,
    PageParameters,
    Parameters,
    as_id,
    as_time,
    as_time_if_any,
    json_response,
    listed,
)

router = APIRouter(tags=["campaigns"])

CAMPAIGNS = "/campaigns"

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
# Windows allows none of these in a file's name.
_FOR_A_FILE_NAME = str.maketrans(dict.fromkeys('\\/:*?"<>|', "_"))


class NewCampaignParameters(Parameters):
    """The query parameters of a new campaign."""

    name: str = Field(description="Unique among a team's or your personal campaigns, in any case.")
    url: str = Field(
        "",
        description="The target, where `{column}` is the row's cell. Leave out if the sheet has a "
        "column of targets.",
    )
    id_column: str = Field("", description="The column whose cell becomes a link's `external_id`.")
    team: str = Field("", description="The id of the team that gets the campaign and its links.")
    domain: str = Field("", description="The host of a domain other than the default.")
    tag: Annotated[TagFilter, Field(description="A tag for every link. May be repeated.")]
    track_conversions: bool = Field(False, description="True adds a click id to each target.")
    encoding: str = Field("", description="Of a CSV file. Leave out to have it recognised.")


class CampaignParameters(PageParameters):
    """The filters and the paging of a list of campaigns."""

    name: str = Field(
        "", max_length=MAX_NAME_LENGTH, description="Only campaigns with this name, in any case."
    )
    team: TeamFilter


class SheetParameters(Parameters):
    """The query parameters of a sheet's download."""

    format: SheetFormat = SheetFormat.CSV
    clicked: bool | None = Field(None, description="Only rows whose link was, or was not, clicked.")
    tz: Zone | None = Field(None, description="The zone of `first_click`. UTC by default.")


class RefusedRow(TypedDict):
    """A row that got no link, with its line in the file and the reason."""

    line: int
    error: Problem


class CampaignView(TypedDict):
    """A sheet of recipients, with a link for each row."""

    id: str
    name: str
    links: Annotated[int, Field(description="The rows that got a link, less those erased since.")]
    refused: Annotated[int, Field(description="The rows that got none.")]
    state: CampaignState
    percent: Annotated[int, Field(description="How much of the file has been read.")]
    url: str | None
    id_column: str | None
    domain: str
    tags: list[str]
    track_conversions: bool
    owner: str | None
    team: str | None
    columns: Annotated[list[str] | None, Field(description="Null once they are forgotten.")]
    created_at: datetime
    forgotten_at: datetime | None


class CreatedCampaign(CampaignView):
    """A campaign, and what the request that sent its sheet has done."""

    added: Annotated[int, Field(description="The links that this request made.")]
    notes: Annotated[list[str], Field(description="Such as which worksheet was read.")]
    bad_rows: NotRequired[Annotated[list[RefusedRow], Field(description="The first 1,000.")]]
    error: NotRequired[Annotated[Problem, Field(description="In JSON Lines, why it stopped.")]]


class CampaignDetails(CampaignView):
    """A campaign with its results."""

    clicked: Annotated[int, Field(description="The links that people have clicked.")]
    converted: Annotated[int, Field(description="The links that have led to a conversion.")]
    bad_rows: Annotated[list[RefusedRow], Field(description="The first 1,000.")]


async def _upload(app: ServicesDep, caller: CurrentCaller) -> AsyncIterator[Upload]:
    with app.campaign_creator.uploads.upload(caller) as upload:
        yield upload


@router.post(
    CAMPAIGNS,
    status_code=201,
    response_model=CreatedCampaign,
    responses={
        200: {"model": CreatedCampaign, "description": "The campaign was here already."},
        201: {"content": {JSON_LINES: {}}},
    },
    openapi_extra={"requestBody": {"required": True, "content": _FILE}},
)
async def create_campaign(
    request: Request,
    app: ServicesDep,
    upload: Annotated[Upload, Depends(_upload)],
    query: Annotated[NewCampaignParameters, Query()],
) -> Response:
    """Make a link for each row of the CSV or xlsx file in the request body.

    The same name and file again adds only the links that a run which was cut off has left out.
    """
    creator, timeout = app.campaign_creator, request.app.state.request_timeout
    async for part in body_parts(request, creator.uploads.max_bytes, timeout):
        await upload.add(part)
    wanted = CampaignRequest(**query.model_dump(exclude={"tag"}), tags=query.tag)
    run = await creator.begin(await caller_of(request), wanted, upload)
    status = 201 if run.is_new else 200
    if JSON_LINES in request.headers.get("accept", ""):
        lines = (msgspec.json.Encoder().encode_lines(each) async for each in _events(app, run))
        return StreamingResponse(lines, status, NO_BUFFERING, JSON_LINES)
    async for _ in creator.steps(run):
        pass
    bad_rows = list(map(_refused_row, await app.campaigns.bad_rows(run.campaign)))
    return json_response(_summary(app, run) | {"bad_rows": bad_rows}, status)


@router.get(CAMPAIGNS)
async def list_campaigns(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[CampaignParameters, Query()]
) -> Listed[CampaignView]:
    """List the campaigns that the caller may see, newest first."""
    page = await app.campaigns.page(caller, query.paging, query.team, query.name)
    await app.domains.current()
    return listed(page, lambda campaign: _view(app, campaign))


@router.get(CAMPAIGNS + "/{campaign_id}")
async def get_campaign(
    app: ServicesDep, caller: CurrentCaller, campaign_id: str
) -> CampaignDetails:
    """Get a campaign, with how many of its links were clicked and how many converted."""
    campaign = await app.campaigns.get(caller, campaign_id)
    reach = await app.stats.reach(caller, StatsRequest(campaign=str(campaign.id)), ZoneInfo("UTC"))
    bad_rows = list(map(_refused_row, await app.campaigns.bad_rows(campaign)))
    await app.domains.current()
    return {
        **_view(app, campaign),
        "clicked": reach.clicked,
        "converted": reach.converted,
        "bad_rows": bad_rows,
    }


@router.delete(CAMPAIGNS + "/{campaign_id}", status_code=204)
async def delete_campaign(app: ServicesDep, caller: CurrentCaller, campaign_id: str) -> None:
    """Delete a campaign and its recipients' columns. Its links go on redirecting."""
    await app.campaigns.delete(caller, campaign_id)


@router.get(
    CAMPAIGNS + "/{campaign_id}/sheet",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
async def get_campaign_sheet(
    app: ServicesDep,
    caller: CurrentCaller,
    campaign_id: str,
    query: Annotated[SheetParameters, Query()],
) -> Response:
    """Return the uploaded rows, each with `short_url`, `clicks`, `first_click`, `conversions`."""
    return await sheet_download(app, caller, await app.campaigns.get(caller, campaign_id), query)


@router.delete(CAMPAIGNS + "/{campaign_id}/sheet", status_code=204)
async def forget_campaign_sheet(app: ServicesDep, caller: CurrentCaller, campaign_id: str) -> None:
    """Forget the recipients' columns for good. The links and their counts stay."""
    await app.campaigns.forget(caller, campaign_id)


async def sheet_download(
    app: Services, caller: Caller, campaign: Campaign, query: SheetParameters, start: bytes = b""
) -> StreamingResponse:
    """Return a response that streams a sheet, preceded by the bytes `start`.

    The first part is read before the response starts, so that a refusal gets an error status.
    """
    parts = app.sheets.parts(caller, campaign, query.format, query.clicked, query.tz or UTC)
    first = await anext(parts)

    async def content() -> AsyncIterator[bytes]:
        yield start + first
        async for part in parts:
            yield part

    ending = {None: "", True: "-clicked", False: "-unclicked"}[query.clicked] + f".{query.format}"
    name = quote(campaign.name.translate(_FOR_A_FILE_NAME) + ending, safe="")
    headers = {
        "Content-Disposition": f"attachment; filename=\"sheet{ending}\"; filename*=UTF-8''{name}",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(content(), headers=headers, media_type=MEDIA_TYPES[query.format])


async def _events(app: Services, run: Run) -> AsyncIterator[list[dict[str, Any]]]:
    """Yield the `bad_row` and `progress` events of each step, and finally the `summary`."""
    ending = {}
    try:
        earlier = await app.campaigns.bad_rows(run.campaign)
        yield [{"bad_row": _refused_row(row)} for row in earlier]
        async with aclosing(app.campaign_creator.steps(run)) as steps:
            async for bad_rows in steps:
                counts = {n: getattr(run.campaign, n) for n in ("links", "refused", "percent")}
                yield [*({"bad_row": _refused_row(row)} for row in bad_rows), {"progress": counts}]
    except HoplineError as error:
        log_outage(error)
        ending["error"] = problem_of(error)
    yield [{"summary": _summary(app, run) | ending}]


def _summary(app: Services, run: Run) -> dict[str, object]:
    notes = list(map(str, run.draft.reader.notes))
    return {**_view(app, run.campaign), "added": run.added, "notes": notes}


def _refused_row(row: BadRow) -> RefusedRow:
    return {"line": row.line, "error": problem_of(row.error)}


def _view(app: Services, campaign: Campaign) -> CampaignView:
    plan = campaign.plan
    return {
        "id": str(campaign.id),
        "name": campaign.name,
        "links": campaign.links,
        "refused": campaign.refused,
        "state": campaign.state(app.clock()),
        "percent": campaign.percent,
        "url": plan.url,
        "id_column": plan.id_column,
        "domain": app.domains.registry.host_of(plan.domain_id),
        "tags": list(plan.tags),
        "track_conversions": plan.track_conversions,
        "owner": as_id(campaign.owner_id),
        "team": as_id(campaign.team_id),
        "columns": campaign.header,
        "created_at": as_time(campaign.created_at),
        "forgotten_at": as_time_if_any(campaign.forgotten_at),
    }
