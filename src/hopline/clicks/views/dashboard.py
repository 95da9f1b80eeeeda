"""The routes of the analytics dashboard. Its URL holds its whole state, so it can be shared."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from hopline.clicks.api.clicks import csv_download
from hopline.clicks.models.reports import Dimension
from hopline.clicks.periods import Interval, start_of, zone_named, zone_names
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.views.breakdowns import NAMELESS, breakdowns_of, chips_of
from hopline.clicks.views.charts import chart_of
from hopline.core.clock import DAY, HOUR
from hopline.core.errors import InvalidError, invalid_field
from hopline.links.forms import host_choices, shown
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import not_offered
from hopline.web.translation import translatable
from hopline.web.viewer import CurrentViewer, Viewer

PRESETS = {
    "today": translatable("Today"),
    "24h": translatable("24 hours"),
    "7d": translatable("7 days"),
    "30d": translatable("30 days"),
    "12m": translatable("12 months"),
    "all": translatable("All time"),
}
DEFAULT_PRESET = "30d"
# The year 9999 is left out, because the day after a range's last day must be a valid date.
YEARS = range(1970, 9999)

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class TimeRange:
    """The range of time that the dashboard shows. None leaves that end open."""

    preset: str = ""  # empty if the viewer entered dates
    start: float | None = None
    end: float | None = None


def chosen_range(query: Mapping[str, str], now: datetime, zone: ZoneInfo) -> TimeRange:
    """Return the range that the query names, by a preset or by the dates `from` and `to`.

    Both dates are inclusive, and they take precedence over a preset.
    """
    first, last = _date(query, "from"), _date(query, "to")
    if first or last:
        if first and last and last < first:
            raise invalid_field("to", "must not be before the first day")
        end = start_of(last + timedelta(1), zone) if last else None
        return TimeRange("", start_of(first, zone) if first else None, end)
    preset = query.get("range") or DEFAULT_PRESET
    if preset not in PRESETS:
        raise not_offered("range")
    if preset == "all":
        return TimeRange(preset)
    next_hour = now.replace(minute=0, second=0, microsecond=0).timestamp() + HOUR
    start = next_hour - DAY if preset == "24h" else start_of(_first_day(preset, now.date()), zone)
    return TimeRange(preset, start, next_hour)


def chosen_interval(query: Mapping[str, str]) -> Interval | None:
    """Return the interval that the query names, or None if it names none."""
    try:
        return Interval(query["interval"]) if query.get("interval") else None
    except ValueError:
        raise not_offered("interval") from None


def _first_day(preset: str, today: date) -> date:
    if preset == "12m":
        return date(today.year - (today.month < 12), today.month % 12 + 1, 1)
    return today - timedelta({"today": 0, "7d": 6, "30d": 29}[preset])


def _date(query: Mapping[str, str], field: str) -> date | None:
    if not query.get(field):
        return None
    try:
        day = date.fromisoformat(query[field])
    except ValueError:
        day = date.min
    if day.year not in YEARS:
        raise invalid_field(field, "must be a date since 1970, such as 2030-01-31")
    return day


@router.get("/analytics")
async def dashboard(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Show the dashboard, or its filter form with the error if the query is invalid."""
    registry = await app.domains.current()
    zones = {key: key.replace("_", " ") for key in zone_names()}
    frame = {"presets": PRESETS, "hosts": host_choices(registry), "zones": zones}
    # Days begin at different moments in each zone, so every URL on the page names the zone.
    viewer.implied = {"tz": viewer.zone.key}
    try:
        span = _range(app, viewer)
        request, interval = (
            _stats_request(viewer, span),
            chosen_interval(viewer.request.query_params),
        )
        stats = await app.stats.report(viewer.caller, request, viewer.zone, interval)
    except InvalidError as error:
        return viewer.render("analytics.html", error, stats=None, span=None, **frame)
    return viewer.render(
        "analytics.html",
        stats=stats,
        span=span,
        row=stats.link and shown(app, viewer, stats.link),
        download=f"/analytics/clicks.csv?{urlsplit(viewer.here_with()).query}",
        chips=chips_of(viewer, request),
        chart=chart_of(viewer, stats, app.clock()),
        breakdowns=breakdowns_of(viewer, stats, registry),
        knows_places=app.stats.knows_places,
        live=viewer.formats.number(await app.stats.live(viewer.caller, request)),
        **frame,
    )


@router.get("/analytics/live")
async def live_count(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Return the live count as plain text, for the dashboard's script to poll."""
    clicks = await app.stats.live(viewer.caller, _stats_request(viewer, TimeRange()))
    return PlainTextResponse(viewer.formats.number(clicks))


@router.get("/analytics/clicks.csv")
async def download_clicks(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Download the clicks that the dashboard covers as a CSV file."""
    request = _stats_request(viewer, _range(app, viewer))
    return await csv_download(app, viewer.caller, request, viewer.zone)


def _range(app: Services, viewer: Viewer) -> TimeRange:
    if (name := viewer.request.query_params.get("tz")) and not zone_named(name):
        raise not_offered("tz")
    now = datetime.fromtimestamp(app.clock(), viewer.zone)
    return chosen_range(viewer.request.query_params, now, viewer.zone)


def _stats_request(viewer: Viewer, span: TimeRange) -> StatsRequest:
    given = {name: text for name, text in viewer.request.query_params.items() if text}
    names = {dimension: given[dimension] for dimension in Dimension if dimension in given}
    return StatsRequest(
        code=given.get("code"),
        domain=given.get("domain"),
        tags=[tag for tag in viewer.request.query_params.getlist("tag") if tag],
        start=span.start,
        end=span.end,
        filters={dimension: "" if name == NAMELESS else name for dimension, name in names.items()},
        arm=given.get("arm"),
        team=viewer.team,
    )
