"""Builds a report's breakdowns, and sorts them into the groups in which a page shows them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hopline.clicks.models.reports import Dimension
from hopline.clicks.service.stats import Stats
from hopline.clicks.views.figures import results_in_words
from hopline.clicks.views.filters import link_address
from hopline.clicks.views.names import NAMELESS, TITLES, display_name
from hopline.core.text import fold
from hopline.domains.models import DomainRegistry
from hopline.links.forms import host_unless_default
from hopline.web.translation import translatable
from hopline.web.viewer import Guest, Viewer

_UTM = (Dimension.UTM_SOURCE, Dimension.UTM_MEDIUM, Dimension.UTM_CAMPAIGN)
# Each group's id, its heading and its dimensions. The page shows one dimension of each at a time.
_GROUPS = [
    ("sources", translatable("Sources"), (Dimension.REFERRER, *_UTM, Dimension.TRIGGER)),
    (
        "audience",
        translatable("Audience"),
        (Dimension.COUNTRY, Dimension.REGION, Dimension.CITY, Dimension.LANGUAGE),
    ),
    ("technology", translatable("Technology"), (Dimension.BROWSER, Dimension.OS, Dimension.DEVICE)),
]
# These breakdowns are left out while they have no values but the ones given here.
_UNREMARKABLE = {
    **dict.fromkeys((*_UTM, Dimension.CITY, Dimension.LANGUAGE), frozenset({""})),
    Dimension.TRIGGER: frozenset({"", "link"}),
}


class BreakdownRow(NamedTuple):
    """One bar of a breakdown."""

    name: str
    clicks: int
    url: str | None  # the dashboard, filtered to these clicks
    note: str = ""
    results: str = ""  # the conversions of these clicks, in words


class Breakdown(NamedTuple):
    """A list of bars that divides the clicks by a dimension, or by link, tag, variant or rule."""

    kind: str
    heading: str
    rows: list[BreakdownRow]
    total: int  # the clicks of which each row is a share
    is_unknown: bool = False  # the value is unknown for every click
    others: BreakdownRow | None = None  # the clicks that are in none of the rows


class Group(NamedTuple):
    """Breakdowns that share a card, each behind a tab."""

    id: str
    heading: str
    breakdowns: list[Breakdown]


def groups_of(viewer: Viewer, stats: Stats, registry: DomainRegistry) -> list[Group]:
    """Return all of a report's breakdowns, in the order in which the dashboard shows them."""
    if stats.link:
        parts = [_variants(viewer, stats), _rules(viewer, stats)]
        first = Group("targets", viewer.gettext("Targets"), [each for each in parts if each.rows])
    else:
        tags = [_tags(viewer, stats)] if stats.tags else []
        first = Group(
            "links", viewer.gettext("Links"), [_top_links(viewer, stats, registry), *tags]
        )
    by_dimension = dimension_groups(viewer, stats, list(Dimension), are_filters=True)
    return [first, *by_dimension] if first.breakdowns else by_dimension


def dimension_groups(
    viewer: Guest, stats: Stats, dimensions: Collection[Dimension], are_filters: bool
) -> list[Group]:
    """Return the breakdowns by these dimensions. Their rows are links if they `are_filters`."""

    def is_shown(dimension: Dimension) -> bool:
        if dimension not in dimensions:
            return False
        dull = _UNREMARKABLE.get(dimension)
        return dull is None or not dull.issuperset(stats.report.breakdowns[dimension])

    return [
        Group(
            name,
            viewer.gettext(heading),
            [_by_dimension(viewer, stats, each, are_filters) for each in members if is_shown(each)],
        )
        for name, heading, members in _GROUPS
    ]


def _by_dimension(viewer: Guest, stats: Stats, dimension: Dimension, is_filter: bool) -> Breakdown:
    shares = stats.report.breakdowns[dimension]
    rows = [
        BreakdownRow(
            display_name(viewer, dimension, name),
            clicks,
            viewer.here_with(**{dimension: name or NAMELESS}) if is_filter else None,
        )
        for name, clicks in shares.items()
    ]
    heading, others = viewer.gettext(TITLES[dimension][0]), _others(viewer, stats.others(dimension))
    return Breakdown(dimension, heading, rows, _detailed(stats), list(shares) == [""], others)


def _detailed(stats: Stats) -> int:
    """Return the clicks that are still kept one by one, and not only as daily totals."""
    return stats.report.counts.clicks - stats.report.counts.without_details


def _others(viewer: Guest, clicks: int) -> BreakdownRow | None:
    return BreakdownRow(viewer.gettext("Others"), clicks, url=None) if clicks else None


def _top_links(viewer: Viewer, stats: Stats, registry: DomainRegistry) -> Breakdown:
    rows = []
    for link, clicks in stats.top_links:
        host, results = host_unless_default(link, registry), stats.link_results.get(link.id)
        could_convert = link.options.track_conversions or (results and results.conversions)
        has_results = stats.results.conversions and could_convert
        rows.append(
            BreakdownRow(
                f"{host or ''}/{link.code}",
                clicks,
                link_address(viewer, link.code, host),
                link.options.title or "",
                results_in_words(viewer, results, clicks) if has_results else "",
            )
        )
    total, others = stats.report.counts.clicks, _others(viewer, stats.other_links)
    return Breakdown("link", viewer.gettext("Top links"), rows, total, others=others)


def _tags(viewer: Viewer, stats: Stats) -> Breakdown:
    """List the tags. A link can have several, so the rows need not add up to the total."""
    chosen = [tag for tag in viewer.request.query_params.getlist("tag") if tag]
    rows = [
        BreakdownRow(tag, clicks, _with_tag(viewer, chosen, tag))
        for tag, clicks in stats.tags.items()
    ]
    return Breakdown("tag", viewer.gettext("Tags"), rows, stats.report.counts.clicks)


def _with_tag(viewer: Viewer, chosen: Sequence[str], tag: str) -> str | None:
    return None if fold(tag) in map(fold, chosen) else viewer.here_with(tag=[*chosen, tag])


def _variants(viewer: Viewer, stats: Stats) -> Breakdown:
    rows = [
        BreakdownRow(
            target or viewer.gettext("Arms that were removed"),
            clicks,
            viewer.here_with(arm=target) if target else None,
            results=results_in_words(viewer, stats.arm_results.get(target), clicks)
            if stats.results.conversions
            else "",
        )
        for target, clicks in stats.arms.items()
    ]
    return Breakdown("arm", viewer.gettext("Arms of the split"), rows, _detailed(stats))


def _rules(viewer: Viewer, stats: Stats) -> Breakdown:
    rows = [
        BreakdownRow(
            target or viewer.gettext("Rules that were removed"),
            clicks,
            viewer.here_with(rule=target) if target else None,
        )
        for target, clicks in stats.rule_targets.items()
    ]
    others = _others(viewer, _detailed(stats) - sum(stats.rule_targets.values()))
    return Breakdown("rule", viewer.gettext("Rules"), rows, _detailed(stats), others=others)
