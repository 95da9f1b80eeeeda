"""Builds the dashboard's breakdowns and its filter chips, with names in the viewer's language."""

from collections.abc import Sequence
from typing import NamedTuple

from babel import Locale

from hopline.clicks.enrichment import OTHER
from hopline.clicks.models.reports import Dimension
from hopline.clicks.service.selection import StatsRequest
from hopline.clicks.service.stats import Stats
from hopline.domains.models import DomainRegistry
from hopline.links.forms import host_unless_default
from hopline.web.translation import translatable
from hopline.web.viewer import Viewer

_DEVICES = {
    "mobile": translatable("Phone"),
    "tablet": translatable("Tablet"),
    "desktop": translatable("Computer"),
}
_APPS = {
    *(translatable("WeChat"), translatable("WeCom"), translatable("Weibo")),
    *(translatable("Douyin"), translatable("DingTalk"), translatable("Alipay")),
    *(translatable("Taobao"), translatable("Feishu"), translatable("Xiaohongshu")),
    *(translatable("Bilibili"), translatable("Kuaishou"), translatable("Toutiao")),
    *(translatable("Baidu"), translatable("Zhihu"), translatable("JD")),
}
_PROVINCES = {
    *(translatable("Anhui"), translatable("Beijing"), translatable("Chongqing")),
    *(translatable("Fujian"), translatable("Gansu"), translatable("Guangdong")),
    *(translatable("Guangxi"), translatable("Guizhou"), translatable("Hainan")),
    *(translatable("Hebei"), translatable("Heilongjiang"), translatable("Henan")),
    *(translatable("Hubei"), translatable("Hunan"), translatable("Inner Mongolia")),
    *(translatable("Jiangsu"), translatable("Jiangxi"), translatable("Jilin")),
    *(translatable("Liaoning"), translatable("Ningxia"), translatable("Qinghai")),
    *(translatable("Shaanxi"), translatable("Shandong"), translatable("Shanghai")),
    *(translatable("Shanxi"), translatable("Sichuan"), translatable("Tianjin")),
    *(translatable("Tibet"), translatable("Xinjiang"), translatable("Yunnan")),
    *(translatable("Zhejiang"),),
}

# Stands for the unknown value in the dashboard's URL, where an empty parameter means no filter.
NAMELESS = "(none)"

# The heading of each breakdown, and the label of its filter.
_TITLES = {
    Dimension.REFERRER: (translatable("Referrers"), translatable("Referrer")),
    Dimension.COUNTRY: (translatable("Countries"), translatable("Country")),
    Dimension.REGION: (translatable("Regions"), translatable("Region")),
    Dimension.BROWSER: (translatable("Browsers and apps"), translatable("Browser")),
    Dimension.OS: (translatable("Systems"), translatable("System")),
    Dimension.DEVICE: (translatable("Devices"), translatable("Device")),
}


class BreakdownRow(NamedTuple):
    """One bar of a breakdown."""

    name: str
    clicks: int
    url: str | None  # the dashboard, filtered to these clicks
    note: str = ""


class Breakdown(NamedTuple):
    """A list of bars that divides the clicks by a dimension, by link or by variant."""

    kind: str
    heading: str
    rows: list[BreakdownRow]
    is_unknown: bool = False  # the value is unknown for every click
    others: BreakdownRow | None = None  # the clicks that are in none of the rows


class Chip(NamedTuple):
    """An active filter, which the viewer can remove."""

    label: str
    name: str
    url: str  # the dashboard without this filter


def breakdowns_of(viewer: Viewer, stats: Stats, registry: DomainRegistry) -> list[Breakdown]:
    """Return a report's breakdowns, in the order in which the dashboard shows them."""
    links = [] if stats.link else [_top_links(viewer, stats, registry)]
    arms = [_variants(viewer, stats)] if stats.arms else []
    return links + arms + [_by_dimension(viewer, stats, dimension) for dimension in Dimension]


def chips_of(viewer: Viewer, request: StatsRequest) -> list[Chip]:
    """Return a chip for each filter that is in force."""
    gettext, without = viewer.gettext, viewer.here_with
    chips = [
        Chip(
            gettext(_TITLES[dimension][1]),
            display_name(viewer, dimension, name),
            without(**{dimension: None}),
        )
        for dimension, name in request.filters.items()
    ]
    if request.code is None:
        chips = _tag_chips(viewer, request.tags) + chips
        others = [("domain", gettext("Domain"), request.domain)]
    else:
        others = [("arm", gettext("Arm"), request.arm)]
    query = viewer.request.query_params
    others += [("from", gettext("First day"), query.get("from"))]
    others += [("to", gettext("Last day"), query.get("to"))]
    return [
        Chip(label, name, without(**{key: None})) for key, label, name in others if name
    ] + chips


def display_name(viewer: Viewer, dimension: Dimension, name: str) -> str:
    """Translate the name of a location, an app or a device. Other names stay as they are."""
    if not name:
        return (
            viewer.gettext("Direct")
            if dimension is Dimension.REFERRER
            else viewer.gettext("Unknown")
        )
    if name == OTHER:
        return viewer.gettext("Too many others to name")
    if dimension is Dimension.COUNTRY:
        return str(Locale.parse(viewer.formats.locale).territories.get(name.upper(), name))
    if dimension is Dimension.REGION and (province := name.removesuffix(", CN")) in _PROVINCES:
        return viewer.gettext("%(province)s, CN", province=viewer.gettext(province))
    if dimension is Dimension.DEVICE and name in _DEVICES:
        return viewer.gettext(_DEVICES[name])
    return viewer.gettext(name) if dimension is Dimension.BROWSER and name in _APPS else name


def _tag_chips(viewer: Viewer, tags: Sequence[str]) -> list[Chip]:
    label = viewer.gettext("Tag")
    return [
        Chip(label, tag, viewer.here_with(tag=[other for other in tags if other != tag]))
        for tag in dict.fromkeys(tags)
    ]


def _by_dimension(viewer: Viewer, stats: Stats, dimension: Dimension) -> Breakdown:
    shares = stats.report.breakdowns[dimension]
    rows = [
        BreakdownRow(
            display_name(viewer, dimension, name),
            clicks,
            viewer.here_with(**{dimension: name or NAMELESS}),
        )
        for name, clicks in shares.items()
    ]
    heading, others = (
        viewer.gettext(_TITLES[dimension][0]),
        _others(viewer, stats.others(dimension)),
    )
    return Breakdown(dimension, heading, rows, list(shares) == [""], others)


def _others(viewer: Viewer, clicks: int) -> BreakdownRow | None:
    return BreakdownRow(viewer.gettext("Others"), clicks, url=None) if clicks else None


def _top_links(viewer: Viewer, stats: Stats, registry: DomainRegistry) -> Breakdown:
    rows = []
    for link, clicks in stats.top_links:
        host = host_unless_default(link, registry)
        url = viewer.here_with(code=link.code, domain=host, tag=None)
        rows.append(
            BreakdownRow(f"{host or ''}/{link.code}", clicks, url, link.options.title or "")
        )
    others = _others(viewer, stats.other_links)
    return Breakdown("link", viewer.gettext("Top links"), rows, others=others)


def _variants(viewer: Viewer, stats: Stats) -> Breakdown:
    removed = viewer.gettext("Arms that were removed")
    rows = [
        BreakdownRow(target or removed, clicks, viewer.here_with(arm=target) if target else None)
        for target, clicks in stats.arms.items()
    ]
    return Breakdown("arm", viewer.gettext("Arms of the split"), rows)
