"""The console's pages for campaigns: their list, the form for a new one, and each one's results."""

import asyncio
from contextlib import ExitStack
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from hopline.auth.models import Permission
from hopline.campaigns.api import SheetParameters, sheet_download
from hopline.campaigns.models import Campaign, CampaignRequest, SheetFormat, result_columns, text_of
from hopline.campaigns.service.drafting import Preview
from hopline.clicks.periods import Interval
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.views.charts import chart_of
from hopline.core.errors import ConflictError, HoplineError, UnavailableError
from hopline.core.records import Paging
from hopline.core.spreadsheets import BYTE_ORDER_MARK
from hopline.links.access import PERSONAL, may_edit
from hopline.links.forms import host_choices, split_tags
from hopline.transfers.service.importing import Upload
from hopline.transfers.views import ENCODING_CHOICES, editable_teams, receive_file
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import FileForm, Form, check_csrf
from hopline.web.requests import refuse_other_sites
from hopline.web.viewer import CurrentViewer, Viewer, identify

# The form waits this many seconds for the last link, so that a small campaign is shown finished.
PATIENCE = 3

router = APIRouter(prefix="/campaigns", include_in_schema=False)
upload_router = APIRouter(prefix="/campaigns", include_in_schema=False)


@router.get("")
async def list_campaigns(
    app: ServicesDep, viewer: CurrentViewer, q: str = "", cursor: str = ""
) -> Response:
    page = await app.campaigns.page(viewer.caller, Paging(cursor=cursor), viewer.team, text=q)
    return viewer.render("campaigns.html", page=page, q=q, now=app.clock())


@router.get("/new")
async def new_campaign(app: ServicesDep, viewer: CurrentViewer) -> Response:
    return await _form(app, viewer)


@upload_router.post("/new")
async def create_campaign(request: Request, app: ServicesDep) -> Response:
    """Receive the form's file, and start the campaign. Sending it twice makes one campaign."""
    viewer = await identify(request)
    try:
        with ExitStack() as files:
            upload = await _receive(app, viewer, files, is_preview=False)
            return await _start(app, viewer, _request_in(viewer.form), upload, files)
    except HoplineError as error:
        return await _form(app, viewer, _attach_to_field(error))


@upload_router.post("/preview")
async def preview_campaign(request: Request, app: ServicesDep) -> Response:
    """Receive the form's file, and show the form again with the first rows as they will be."""
    viewer = await identify(request)
    try:
        with ExitStack() as files:
            upload = await _receive(app, viewer, files, is_preview=True)
            wanted = _request_in(viewer.form)
            preview = await app.campaign_drafter.preview(viewer.caller, wanted, upload)
    except HoplineError as error:
        return await _form(app, viewer, _attach_to_field(error))
    return await _form(app, viewer, preview=preview)


@upload_router.post("/{campaign_id}/resume")
async def resume_campaign(request: Request, app: ServicesDep, campaign_id: str) -> Response:
    """Receive a stopped campaign's file again, and make the links that it lacks."""
    viewer = await identify(request)
    campaign = await app.campaigns.get(viewer.caller, campaign_id)
    try:
        if not _may_resume(viewer, campaign):
            raise ConflictError("Only the campaign's owner or its team's editors can resume it.")
        with ExitStack() as files:
            upload = await _receive(app, viewer, files, is_preview=False)
            return await _start(app, viewer, await _repeat_of(app, campaign), upload, files)
    except HoplineError as error:
        # With another file, anything can fail, from finding a column to comparing the digest.
        is_other_file = error.field in ("name", "url", "id_column")
        shown = ConflictError("This is not the file that the campaign was started with.")
        return await _page(
            app, viewer, campaign, _attach_to_field(shown if is_other_file else error)
        )


@router.get("/{campaign_id}")
async def show_campaign(app: ServicesDep, viewer: CurrentViewer, campaign_id: str) -> Response:
    return await _page(app, viewer, await app.campaigns.get(viewer.caller, campaign_id))


@router.get("/{campaign_id}/sheet")
async def download_sheet(
    app: ServicesDep,
    viewer: CurrentViewer,
    campaign_id: str,
    sheet_format: Annotated[SheetFormat, Query(alias="format")] = SheetFormat.XLSX,
    clicked: Annotated[str, Query(pattern="^(true|false|)$")] = "",
) -> Response:
    """Download the sheet. A CSV file starts with a byte order mark, which Excel needs."""
    campaign = await app.campaigns.get(viewer.caller, campaign_id)
    chosen = {"format": sheet_format, "clicked": clicked or None, "tz": viewer.zone.key}
    start = BYTE_ORDER_MARK.encode() if sheet_format is SheetFormat.CSV else b""
    try:
        query = SheetParameters.model_validate(chosen)
        return await sheet_download(app, viewer.caller, campaign, query, start)
    except ConflictError as error:
        return await _page(app, viewer, campaign, error)


@router.post("/{campaign_id}/forget")
async def forget_recipients(app: ServicesDep, viewer: CurrentViewer, campaign_id: str) -> Response:
    await app.campaigns.forget(viewer.caller, campaign_id)
    done = viewer.gettext("The recipients are forgotten. The links and their counts stay.")
    return viewer.redirect(f"/campaigns/{int(campaign_id)}", done)


@router.post("/{campaign_id}/delete")
async def delete_campaign(app: ServicesDep, viewer: CurrentViewer, campaign_id: str) -> Response:
    await app.campaigns.delete(viewer.caller, campaign_id)
    done = viewer.gettext("The campaign is deleted. Its links go on working.")
    return viewer.redirect("/campaigns", done)


async def _receive(app: Services, viewer: Viewer, files: ExitStack, is_preview: bool) -> Upload:
    """Save the form's file until `files` closes, and give the viewer the form's other fields."""
    request = viewer.request
    uploads = (app.campaign_drafter if is_preview else app.campaign_creator).uploads
    refuse_other_sites(request)
    sent = FileForm(request, uploads.limit_for(viewer.caller))
    try:
        await sent.open()
        check_csrf(request, sent.fields)
        upload = files.enter_context(uploads.upload(viewer.caller))
        viewer.caller = (await receive_file(request, sent, upload)).caller
    finally:
        viewer.form = sent.fields
    return upload


async def _start(
    app: Services, viewer: Viewer, wanted: CampaignRequest, upload: Upload, files: ExitStack
) -> Response:
    """Start a run that outlasts the request and takes over `files`, and go to its campaign."""
    run = await app.campaign_creator.begin(viewer.caller, wanted, upload)
    task = app.campaign_creator.finish_later(run, files.pop_all())
    await asyncio.wait([task], timeout=PATIENCE)
    return viewer.redirect(f"/campaigns/{run.campaign.id}")


def _request_in(form: Form) -> CampaignRequest:
    texts = ("name", "url", "id_column", "team", "domain", "encoding")
    return CampaignRequest(
        **{name: form.text(name) for name in texts},
        tags=split_tags(form.text("tags")),
        track_conversions=bool(form.text("track_conversions")),
    )


async def _repeat_of(app: Services, campaign: Campaign) -> CampaignRequest:
    """Return the request that a campaign was made from."""
    plan = campaign.plan
    return CampaignRequest(
        name=campaign.name,
        url=plan.url or "",
        id_column=plan.id_column or "",
        team=str(campaign.team_id or PERSONAL),
        domain=(await app.domains.current()).host_of(plan.domain_id),
        tags=plan.tags,
        track_conversions=plan.track_conversions,
        encoding=plan.encoding or "",
    )


def _may_resume(viewer: Viewer, campaign: Campaign) -> bool:
    """Return whether the links that the viewer would add would belong with the campaign's."""
    is_theirs = campaign.team_id is not None or campaign.owner_id == viewer.caller.user_id
    return is_theirs and campaign.header is not None and may_edit(viewer.caller, campaign)


def _attach_to_field(error: HoplineError) -> HoplineError:
    error.field = error.field or "file"
    return error


async def _form(
    app: Services, viewer: Viewer, error: HoplineError | None = None, preview: Preview | None = None
) -> Response:
    viewer.caller.require_somewhere(Permission.LINKS_WRITE)
    return viewer.render(
        "new_campaign.html",
        error,
        typed=viewer.form or None,
        preview=preview,
        added_columns=result_columns(preview.header) if preview else [],
        text_of=text_of,
        code_length=app.campaign_drafter.code_length,
        registry=(registry := await app.domains.current()),
        max_bytes=app.campaign_creator.uploads.max_bytes,
        hosts=host_choices(registry),
        teams=editable_teams(viewer),
        encodings=ENCODING_CHOICES,
    )


async def _page(
    app: Services, viewer: Viewer, campaign: Campaign, error: HoplineError | None = None
) -> Response:
    """Show a campaign: its progress until it has all its links, and then its results."""
    caller, now, reach, chart = viewer.caller, app.clock(), None, None
    has_sheet = campaign.finished_at is not None or campaign.header is None
    if has_sheet:
        wanted = StatsRequest(campaign=str(campaign.id))
        try:
            reach = await app.stats.reach(caller, wanted, viewer.zone)
            if reach.clicked:
                stats = await app.stats.report(caller, wanted, viewer.zone, None, top=1)
                chart = chart_of(viewer, stats, now, is_navigable=False)
        except UnavailableError as outage:
            error = error or outage
    return viewer.render(
        "campaign.html",
        error,
        campaign=campaign,
        now=now,
        has_sheet=has_sheet,
        reach=reach,
        chart=chart,
        is_hourly=reach and reach.periods.interval is Interval.HOUR,
        bad_rows=await app.campaigns.bad_rows(campaign),
        host=(await app.domains.current()).host_of(campaign.plan.domain_id),
        may_edit=may_edit(caller, campaign),
        may_resume=_may_resume(viewer, campaign),
        max_bytes=app.campaign_creator.uploads.max_bytes,
    )
