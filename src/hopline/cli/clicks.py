"""The commands for clicks: `clicks import` sends them from files, and `stats` prints a report."""

import json
import math
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from hopline.cli.options import (
    Data,
    Domain,
    Json,
    LinkName,
    TeamFilter,
    local_zone,
    parse_time_in,
    parse_zone,
)
from hopline.cli.output import Record, given, has_unicode, warn
from hopline.cli.streams import opened
from hopline.cli.transfers import send_file
from hopline.clicks.periods import Interval
from hopline.core.errors import HoplineError
from hopline.core.logs import printable

if TYPE_CHECKING:
    from hopline.cli.client import Api
    from hopline.clicks.log_import import Line

# This fits the API's limit on a body, even if every character must be escaped.
CHARACTERS_IN_A_REQUEST = 1_000_000

CHART_ROWS = 6
MAX_CHART_WIDTH = 72
MAX_BAR_WIDTH = 3
SHOWN_SHARES = 5

_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = " ....::##"
# How much of an RFC 3339 time names an interval.
_LABEL_LENGTHS = {Interval.HOUR: 16, Interval.DAY: 10, Interval.MONTH: 7}
_BREAKDOWNS = (
    *("arms", "rules", "tags", "referrers", "countries", "cities", "browsers", "devices"),
    *("languages", "triggers", "utm_sources", "utm_mediums", "utm_campaigns"),
)
_NAMELESS = {"referrers": "(direct)", "arms": "(removed)", "rules": "(removed)"}

# A report on so few days is charted by the hour.
FEW_DAYS = 2

app = typer.Typer(help="Bring in clicks that were counted elsewhere.", no_args_is_help=True)

Filter = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Only clicks with this value.", rich_help_panel="Filters"),
]


@app.command("import")
def import_clicks(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE", help="JSON Lines or logs, gzipped or not. - is standard input."
        ),
    ],
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Add clicks from files. Those that were imported before are not counted again.

    Each line is like {"time": "2026-03-01T17:30:00Z", "code": "spring"}, and may also have
    "domain", "ip", "user_agent" and "referer". Or it is from a log of Varnish, nginx or
    Cloudflare Logpush, of which only the redirects that came from the cache count. A file may also
    be YOURLS's click log as CSV.

    Examples:
      hopline clicks import clicks.jsonl
      hopline clicks import /var/log/varnish/*.log.gz
    """
    from hopline.cli.client import connect
    from hopline.clicks.log_import import read_clicks

    counts = Counter(added=0, repeated=0, refused=0, skipped=0)
    with connect(data) as api:
        try:
            for file in files:
                if _is_yourls_log(file):
                    counts.update(_send_yourls_log(api, file))
                    continue
                for lines in _group_into_requests(read_clicks(file)):
                    counts.update(_send(api, lines, f"{file}, " if len(files) > 1 else ""))
                    if sys.stderr.isatty():
                        typer.echo(_summary(counts) + "\r", err=True, nl=False)
        finally:  # The clicks that were sent before a failure stay imported.
            typer.echo(json.dumps(counts) if as_json else _summary(counts))
    if counts["refused"]:
        raise typer.Exit(1)


def _is_yourls_log(name: str) -> bool:
    """Return whether a file is YOURLS's click log as CSV. A pipe cannot be read twice to tell."""
    from hopline.transfers.parsing.reader import is_click_log

    if not Path(name).is_file():
        return False
    with opened(name) as stream:
        return is_click_log(stream)


def _send_yourls_log(api: "Api", name: str) -> dict[str, int]:
    with opened(name) as stream:
        summary = send_file(api, stream, {})
    if error := summary.get("error"):
        raise HoplineError(f"the import stopped; it is safe to run again. {error['detail']}")
    clicks = Counter(summary.get("clicks", {}))
    counts = {"added": clicks["added"], "repeated": clicks["existing"]}
    return counts | {"refused": summary["refused"], "skipped": clicks["skipped"]}


def _summary(counts: Counter[str]) -> str:
    text = "{added:,} added, {repeated:,} imported before, {refused:,} refused"
    return (text + (", {skipped:,} skipped" if counts["skipped"] else "")).format_map(counts)


def _group_into_requests(lines: Iterable["Line"]) -> Iterator[list["Line"]]:
    """Yield the lines in groups that each fit into one request."""
    from hopline.clicks.service.importing import MAX_CLICKS

    gathered: list[Line] = []
    characters = 0
    try:
        for line in lines:
            gathered.append(line)
            characters += line.length
            if len(gathered) == MAX_CLICKS or characters > CHARACTERS_IN_A_REQUEST:
                yield gathered
                gathered, characters = [], 0
    except HoplineError:
        yield gathered  # The lines before the error are still imported.
        raise
    yield gathered


def _send(api: "Api", lines: list["Line"], prefix: str) -> dict[str, int]:
    """Import the lines, warn of each that is refused, and return the counts by outcome."""
    from hopline.links.service.read import NO_CODE

    errors = {line.number: line.click for line in lines if isinstance(line.click, str)}
    readable = [line for line in lines if isinstance(line.click, dict)]
    answer = api.call("POST", "/clicks", {"clicks": [line.click for line in readable]})
    errors |= {
        readable[each["index"]].number: each["error"]["detail"]
        for each in answer["refused"]
        if each["error"]["code"] != NO_CODE
    }
    for number, error in sorted(errors.items()):
        warn(f"{prefix}line {number}: {error}")
    counts = {"added": answer["added"], "repeated": answer["repeated"], "refused": len(errors)}
    return counts | {"skipped": len(lines) - sum(counts.values())}


def stats(
    code: Annotated[
        str | None,
        typer.Argument(metavar="LINK", help="A code or a short URL.", show_default="all links"),
    ] = None,
    domain: Domain = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="Only links with this tag. May be repeated."),
    ] = None,
    team: TeamFilter = None,
    campaign: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the links of this campaign.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="The start, which is included.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The end, which is not included.")
    ] = None,
    zone: Annotated[
        ZoneInfo | None,
        typer.Option(
            "--tz",
            parser=parse_zone,
            metavar="ZONE",
            help="The time zone, such as Asia/Shanghai.",
            show_default="this machine's",
        ),
    ] = None,
    interval: Annotated[
        Interval | None,
        typer.Option(
            help="The time that each bar covers.",
            show_default=f"day; hour in a chart of up to {FEW_DAYS} days",
        ),
    ] = None,
    referrer: Filter = None,
    country: Filter = None,
    region: Filter = None,
    browser: Filter = None,
    system: Annotated[
        str | None,
        typer.Option(
            "--os", metavar="NAME", help="Only clicks with this value.", rich_help_panel="Filters"
        ),
    ] = None,
    device: Filter = None,
    city: Filter = None,
    language: Filter = None,
    trigger: Filter = None,
    utm_source: Filter = None,
    utm_medium: Filter = None,
    utm_campaign: Filter = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also show the equally long range before --from.")
    ] = False,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Show how often links were opened, when, and from where.

    Examples:
      hopline stats
      hopline stats launch --from 2030-01-01 --tz Asia/Shanghai
      hopline stats --tag spring --country DE --json
      hopline stats --team Marketing
    """
    from hopline.cli.client import connect
    from hopline.cli.team_names import team_parameter

    for option, value in {"--tag": tags, "--team": team, "--campaign": campaign}.items():
        if code is not None and value:
            raise typer.BadParameter(f"{option} cannot go with a code")
    if compare and not start:
        raise typer.BadParameter("--compare needs --from")
    name = None if code is None else LinkName.parse(code, domain)
    times = {"from": start and parse_time_in(zone, start), "to": end and parse_time_in(zone, end)}
    filters = {"referrer": referrer, "country": country, "region": region, "browser": browser}
    filters |= {"os": system, "device": device, "domain": domain, "campaign": campaign}
    filters |= {"city": city, "language": language, "trigger": trigger}
    filters |= {"utm_source": utm_source, "utm_medium": utm_medium, "utm_campaign": utm_campaign}
    options = {"tag": tags, "tz": str(zone or local_zone()), "interval": interval}
    options |= {"compare": "previous" if compare else None}
    with connect(data) as api:
        query = given((times | filters | options | {"team": team_parameter(api, team)}).items())
        fetch = partial(name.read, api, "/stats") if name else partial(api.call, "GET", "/stats")
        report = fetch(query=query)
        if not (as_json or interval) and 0 < len(report["series"]) <= FEW_DAYS:
            report = fetch(query=query | {"interval": Interval.HOUR})
    if as_json:
        typer.echo(json.dumps(report))
    else:
        _print_report(report, query["tz"], with_links=code is None)


def _print_report(report: Record, zone: str, with_links: bool) -> None:
    """Print a report's totals, its chart and the top of each breakdown."""
    imported, others = report["imported_clicks"], report["others"]
    width = len(f"{max(report['clicks'], report['bots'], imported):,}")
    lines = list(_totals(report, width))
    if imported:
        lines.append(f"imported  {imported:>{width},}  more clicks, which have no dates or details")
    lines += _conversions(report)
    if report["clicks"]:
        lines += _chart(report["series"], report["interval"], zone)
    if with_links:
        links = [{**link, "name": link["short_url"]} for link in report["top_links"]]
        lines += _shares("links", links, others.get("top_links", 0), width)
    for title in _BREAKDOWNS:
        lines += _shares(title, report[title], others.get(title, 0), width)
    typer.echo("\n".join(lines))


def _totals(report: Record, width: int) -> Iterator[str]:
    """Yield a line for each total, with that of the previous range if the report has one."""
    previous = report.get("previous")
    for name in ("clicks", "visitors", "bots"):
        before = f"  before: {previous[name]:,}{_estimated(previous, name)}" if previous else ""
        yield f"{name:<9} {report[name]:>{width},}{_estimated(report, name)}{before}"


def _estimated(totals: Record, name: str) -> str:
    return " (estimated)" if totals.get(f"{name}_estimated") else ""


def _conversions(report: Record) -> Iterator[str]:
    previous = report.get("previous")
    if report["conversions"] or (previous and previous["conversions"]):
        yield ""
        yield f"conversions  {_results(report)}"
        if previous:
            yield f"before       {_results(previous)}"


def _results(report: Record) -> str:
    amounts = (f"{each['amount']} {each['currency']}" for each in report["revenue"])
    rate = [f"{report['conversion_rate']:.1%} of clicks"] if report["conversion_rate"] else []
    return "  ".join([f"{report['conversions']:,}", *rate, *amounts])


def _chart(series: Sequence[Record], interval: Interval, zone: str) -> Iterator[str]:
    """Yield the lines of a bar chart. Intervals share a bar if the terminal is too narrow."""
    from more_itertools import sliced

    clicks = [point["clicks"] for point in series]
    room = min(shutil.get_terminal_size().columns - len(f"{sum(clicks):,} |"), MAX_CHART_WIDTH)
    per_bar = math.ceil(len(clicks) / max(room, 1))
    bars = list(map(sum, sliced(clicks, per_bar)))
    first, last = (series[end]["start"][: _LABEL_LENGTHS[interval]] for end in (0, -1))
    span = (first if first == last else f"{first} to {last}").replace("T", " ")
    unit = interval if per_bar == 1 else f"{per_bar} {interval}s"
    yield ""
    yield from _bar_rows(bars, max(1, min(room // len(bars), MAX_BAR_WIDTH)))
    yield f"{span}, by {unit}, {zone}"


def _bar_rows(bars: Sequence[int], bar_width: int) -> Iterator[str]:
    blocks = _BLOCKS if has_unicode() else _ASCII_BLOCKS
    steps, peak = len(blocks) - 1, max(bars) or 1
    heights = [math.ceil(bar / peak * CHART_ROWS * steps) for bar in bars]
    labels = {CHART_ROWS - 1: f"{peak:,}", 0: "0"}
    for row in reversed(range(CHART_ROWS)):
        cells = (blocks[min(max(height - row * steps, 0), steps)] for height in heights)
        drawn = "".join(cell * bar_width for cell in cells)
        yield f"{labels.get(row, ''):>{len(f'{peak:,}')}} |{drawn}".rstrip()


def _shares(title: str, shares: Sequence[Record], others: int, width: int) -> Iterator[str]:
    """Yield the largest shares, and one row for the smaller ones and the report's `others`."""
    if any(share["name"] for share in shares):
        yield from ("", title)
        for share in shares[:SHOWN_SHARES]:
            name = printable(share["name"]) or _NAMELESS.get(title, "(unknown)")
            yield f"  {share['clicks']:>{width},}  {name}"
        if rest := others + sum(share["clicks"] for share in shares[SHOWN_SHARES:]):
            yield f"  {rest:>{width},}  Others"
