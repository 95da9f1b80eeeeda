"""The clicks and conversions that a link's page shows beside each rule and variant."""

from typing import NamedTuple

from hopline.clicks.models.results import Results
from hopline.clicks.service.selection import StatsRequest
from hopline.core.errors import UnavailableError
from hopline.links.forms import filled_fields, form_of, host_unless_default
from hopline.links.models import Link
from hopline.web.deps import Services
from hopline.web.forms import Form, rows_of
from hopline.web.viewer import Viewer


class RouteCount(NamedTuple):
    """What one rule or variant has had since it was saved in its present form."""

    clicks: int
    conversion_rate: float | None = None  # None unless the link tracks conversions and has clicks


async def route_counts(
    app: Services, viewer: Viewer, link: Link, form: Form
) -> dict[str, RouteCount]:
    """Return the counts for the form's rows, by names such as `rules[0]` and `split[1]`.

    Rows are matched by what they hold, since the user may have moved, changed or added some. While
    the click store is unavailable there are no counts, and the link can still be edited.
    """
    options = link.options
    if not (options.rules or options.split):
        return {}
    request = StatsRequest(link.code, host_unless_default(link, app.domains.registry))
    try:
        stats = await app.stats.report(viewer.caller, request, viewer.zone, None, top=1)
    except UnavailableError:
        return {}
    saved_rows = map(filled_fields, rows_of(form_of(options, viewer.formats), "rules"))
    rules = dict(zip(saved_rows, options.rules, strict=True))
    counts = {}
    for index, row in enumerate(rows_of(form, "rules")):
        if rule := rules.get(filled_fields(row)):
            counts[f"rules[{index}]"] = RouteCount(stats.rules.get(rule.rule_id, 0))
    for index, row in enumerate(rows_of(form, "split")):
        if (url := row.text("url")) and (clicks := stats.arms.get(url)) is not None:
            results = stats.arm_results.get(url, Results())
            rate = results.rate(clicks) if options.track_conversions else None
            counts[f"split[{index}]"] = RouteCount(clicks, rate)
    return counts
