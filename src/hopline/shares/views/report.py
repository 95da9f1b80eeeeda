"""The page at a share's address, which needs no account."""

from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from hopline.clicks.views.breakdowns import dimension_groups
from hopline.clicks.views.charts import chart_of
from hopline.clicks.views.figures import click_figures, result_figures
from hopline.clicks.views.ranges import PRESETS, TimeRange, range_of, zone_choices
from hopline.core.clock import DAY
from hopline.core.errors import HoplineError, InvalidError, invalid_field
from hopline.shares.models import PATH
from hopline.shares.service.reports import MIN_VISITORS, OpenShare
from hopline.shares.views.manage import subject_name
from hopline.web.deps import Services, ServicesDep
from hopline.web.error_pages import SECRET_ADDRESS_HEADERS
from hopline.web.errors import log_outage
from hopline.web.viewer import Guest

# All other parameters are dropped, so that they neither filter the report nor come back in it.
PARAMETERS = ("token", "range", "from", "to", "tz", "compare", "lang")
# The page sends no form by POST, so it needs no `Origin` header either.
_HEADERS = SECRET_ADDRESS_HEADERS | {"Referrer-Policy": "no-referrer"}

guest_router = APIRouter(include_in_schema=False)


@guest_router.get(PATH)
async def shared_report(request: Request, app: ServicesDep, token: str = "") -> Response:
    given = request.query_params
    query = urlencode({name: given[name] for name in PARAMETERS if name in given})
    reader = Guest(Request({**request.scope, "query_string": query.encode()}))
    try:
        opened = await app.shared_reports.open(token, request.state.client)
        response = await _page(app, reader, opened)
    except HoplineError as error:
        log_outage(error, "page refused")
        response = reader.render("share_refused.html", error)
    response.headers.update(_HEADERS)
    return response


async def _page(app: Services, reader: Guest, opened: OpenShare) -> Response:
    frame = {
        "share": opened.share,
        "name": subject_name(opened.subject, app.domains.registry),
        "presets": PRESETS,
        "zones": zone_choices(),
        "follows_zone": True,
    }
    try:
        span = _range(reader, now := app.clock())
        report = await app.shared_reports.report(
            opened, span.start, span.end, reader.zone, span.is_compared
        )
    except InvalidError as error:
        return reader.render("shared_report.html", error, stats=None, span=None, **frame)
    stats, dimensions = report.stats, report.dimensions
    return reader.render(
        "shared_report.html",
        stats=stats,
        span=span,
        click_figures=click_figures(reader, stats),
        result_figures=result_figures(reader, stats),
        chart=chart_of(reader, stats, now, span, offers_intervals=False),
        groups=dimension_groups(reader, stats, dimensions, are_filters=False) if dimensions else [],
        min_visitors=MIN_VISITORS,
        **frame,
    )


def _range(reader: Guest, now: float) -> TimeRange:
    """Return the chosen range. It must end within a year, since each month ahead costs a point."""
    span = range_of(reader, now)
    if span.end is not None and span.end > now + 367 * DAY:
        raise invalid_field("to", "must not be more than a year from now")
    return span
