"""The routes of the analytics dashboard. Its URL holds its whole state."""

from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from hopline.auth.models import Permission
from hopline.campaigns.models import Campaign
from hopline.clicks.api.clicks import csv_download
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.service.stats import Stats
from hopline.clicks.views.breakdowns import groups_of
from hopline.clicks.views.charts import chart_of
from hopline.clicks.views.figures import click_figures, result_figures
from hopline.clicks.views.filters import chips_of, stats_request, way_back
from hopline.clicks.views.ranges import ALL_TIME, PRESETS, chosen_interval, range_of, zone_choices
from hopline.core.errors import InvalidError, NotFoundError
from hopline.core.records import Paging
from hopline.links.access import editable_scope, may_edit
from hopline.links.forms import host_choices, host_unless_default, shown
from hopline.web.deps import Services, ServicesDep
from hopline.web.rendering import with_query
from hopline.web.viewer import CurrentViewer, Viewer

# The dashboard's script sends this header, to get only the parts of the page that can change.
REFRESH_HEADER = "Hopline-Refresh"
# The filter form offers the tags with the most clicks, and the newest campaigns.
OFFERED_TAGS = 500
OFFERED_CAMPAIGNS = 200

router = APIRouter(include_in_schema=False)


@router.get("/analytics")
async def dashboard(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Show the dashboard, or its filter form with the error if the query is invalid."""
    # Days begin at different moments in each zone, so every URL on the page names the zone.
    viewer.implied = {"tz": viewer.zone.key}
    try:
        report = await _report(app, viewer)
    except InvalidError as error:
        frame = await _frame(app, viewer)
        return viewer.render("analytics.html", error, stats=None, span=None, **frame)
    if REFRESH_HEADER in viewer.request.headers:
        return HTMLResponse(viewer.fragment("analytics_refresh.html", **report))
    return viewer.render("analytics.html", **report, **await _frame(app, viewer))


@router.get("/analytics/live")
async def live_count(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Return the live count as plain text, for the dashboard's script to poll."""
    clicks = await app.stats.live(viewer.caller, stats_request(viewer, ALL_TIME))
    return PlainTextResponse(viewer.formats.number(clicks))


@router.get("/analytics/clicks.csv")
async def download_clicks(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Download the clicks that the dashboard covers as a CSV file."""
    request = stats_request(viewer, range_of(viewer, app.clock()))
    return await csv_download(app, viewer.caller, request, viewer.zone)


async def _report(app: Services, viewer: Viewer) -> dict[str, object]:
    """Return the template's values for the report itself."""
    span, interval = range_of(viewer, app.clock()), chosen_interval(viewer.request.query_params)
    request = stats_request(viewer, span)
    # The live count comes first, so that it has no click that the report could have had too.
    live = await app.stats.live(viewer.caller, request)
    stats = await app.stats.report(
        viewer.caller, request, viewer.zone, interval, compare=span.is_compared
    )
    campaign = await _campaign(app, viewer, request.campaign)
    return {
        "stats": stats,
        "span": span,
        "row": stats.link and shown(app, viewer, stats.link),
        "download": f"/analytics/clicks.csv?{urlsplit(viewer.here_with()).query}",
        "share_url": _share_url(app, viewer, request, stats, campaign),
        "chips": chips_of(viewer, request, campaign.name if campaign else request.campaign),
        "click_figures": click_figures(viewer, stats),
        "result_figures": result_figures(viewer, stats),
        "chart": chart_of(viewer, stats, app.clock(), span),
        "groups": groups_of(viewer, stats, await app.domains.current()),
        "knows_places": app.stats.knows_places,
        "live": viewer.formats.number(live),
    }


async def _frame(app: Services, viewer: Viewer) -> dict[str, object]:
    """Return the template's values for the controls around the report."""
    tags: list[str] = []
    campaigns: dict[str, str] = {}
    if not viewer.request.query_params.get("code"):
        # The report has already explained a malformed team.
        with suppress(InvalidError):
            tags, campaigns = await _tag_choices(app, viewer), await _campaign_choices(app, viewer)
    return {
        "presets": PRESETS,
        "zones": zone_choices(),
        "hosts": host_choices(await app.domains.current()),
        "offered_tags": tags,
        "campaigns": campaigns,
        "way_back": way_back(viewer),
    }


async def _tag_choices(app: Services, viewer: Viewer) -> list[str]:
    uses = await app.tags.uses(viewer.caller, team=viewer.team)
    return [use.name for use in sorted(uses, key=lambda use: -use.clicks)[:OFFERED_TAGS]]


async def _campaign_choices(app: Services, viewer: Viewer) -> dict[str, str]:
    """Return campaigns' names by their ids. The chosen one is among them, however old it is."""
    paging = Paging(OFFERED_CAMPAIGNS)
    page = await app.campaigns.page(viewer.caller, paging, team=viewer.team or "")
    names = {str(campaign.id): campaign.name for campaign in page.items}
    if (chosen := viewer.request.query_params.get("campaign")) and chosen not in names:
        campaign = await _campaign(app, viewer, chosen)
        names[chosen] = campaign.name if campaign else chosen
    return names


async def _campaign(app: Services, viewer: Viewer, campaign_id: str | None) -> Campaign | None:
    with suppress(NotFoundError):
        return await app.campaigns.get(viewer.caller, campaign_id) if campaign_id else None
    return None


def _share_url(
    app: Services, viewer: Viewer, request: StatsRequest, stats: Stats, campaign: Campaign | None
) -> str | None:
    """Return the form that shares this report, if it is about one thing that the viewer edits."""
    caller, team, form = viewer.caller, viewer.chosen_team, "/shares/new"
    if link := stats.link:
        host = host_unless_default(link, app.domains.registry)
        return with_query(form, code=link.code, domain=host) if may_edit(caller, link) else None
    if request.domain or len(request.tags) + bool(request.campaign) > 1:
        return None
    if request.campaign:
        is_editable = campaign is not None and may_edit(caller, campaign)
        return with_query(form, campaign=request.campaign) if is_editable else None
    if team:
        scope = editable_scope(caller)
        is_editable = scope.is_everyone or team.id in scope.teams
    else:
        is_editable = bool(request.tags) and caller.may_somewhere(Permission.LINKS_WRITE)
    return viewer.in_team(form, tag=list(request.tags)) if is_editable else None
