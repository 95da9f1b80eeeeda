"""Reads the dashboard's filters from its address, and builds the chips that show them."""

from collections.abc import Sequence
from typing import NamedTuple

from hopline.clicks.models.reports import Dimension
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.views.names import NAMELESS, TITLES, display_name
from hopline.clicks.views.ranges import TimeRange
from hopline.web.viewer import Viewer


class Chip(NamedTuple):
    """An active filter, which the viewer can remove."""

    label: str
    name: str
    url: str  # the dashboard without this filter


def stats_request(viewer: Viewer, span: TimeRange) -> StatsRequest:
    """Return the request for the clicks that the viewer's address selects.

    Beside a `code`, the tags and the campaign are in the address only for the way back.
    """
    query = viewer.request.query_params
    given = {name: text for name, text in query.items() if text}
    names = {dimension: given[dimension] for dimension in Dimension if dimension in given}
    is_one_link = "code" in given
    return StatsRequest(
        code=given.get("code"),
        domain=given.get("domain"),
        tags=[] if is_one_link else [tag for tag in query.getlist("tag") if tag],
        start=span.start,
        end=span.end,
        filters={dimension: "" if name == NAMELESS else name for dimension, name in names.items()},
        arm=given.get("arm"),
        rule=given.get("rule"),
        team=viewer.team,
        campaign=None if is_one_link else given.get("campaign"),
    )


def link_address(viewer: Viewer, code: str, host: str | None) -> str:
    """Return the dashboard for one link, with what `way_back` needs to restore this one."""
    filtered_host = viewer.request.query_params.get("domain")
    return viewer.here_with(code=code, domain=host, back_domain=filtered_host)


def way_back(viewer: Viewer) -> str:
    """Return the dashboard from which the viewer came to a link's."""
    host = viewer.request.query_params.get("back_domain")
    return viewer.here_with(code=None, arm=None, rule=None, domain=host, back_domain=None)


def chips_of(viewer: Viewer, request: StatsRequest, campaign_name: str | None) -> list[Chip]:
    """Return a chip for each filter that is in force."""
    gettext, without = viewer.gettext, viewer.here_with
    chips = [
        Chip(
            gettext(TITLES[dimension][1]),
            display_name(viewer, dimension, name),
            without(**{dimension: None}),
        )
        for dimension, name in request.filters.items()
    ]
    if request.code is None:
        chips = _tag_chips(viewer, request.tags) + chips
        others = [("campaign", gettext("Campaign"), campaign_name)]
        others += [("domain", gettext("Domain"), request.domain)]
    else:
        others = [("arm", gettext("Arm"), request.arm), ("rule", gettext("Rule"), request.rule)]
    query = viewer.request.query_params
    others += [("from", gettext("First day"), query.get("from"))]
    others += [("to", gettext("Last day"), query.get("to"))]
    return [
        Chip(label, name, without(**{key: None})) for key, label, name in others if name
    ] + chips


def _tag_chips(viewer: Viewer, tags: Sequence[str]) -> list[Chip]:
    label = viewer.gettext("Tag")
    return [
        Chip(label, tag, viewer.here_with(tag=[other for other in tags if other != tag]))
        for tag in dict.fromkeys(tags)
    ]
