"""The `campaign` commands, which send a sheet of recipients to the API and get it back."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hopline.cli.options import Data, Json, TeamFilter
from hopline.cli.output import Record, fetch_pages, given, print_records, readable
from hopline.cli.streams import (
    events_in,
    follow,
    for_a_terminal,
    opened,
    row_fault,
    upload_parts,
)
from hopline.cli.team_names import team_parameter
from hopline.core.errors import HoplineError, NotFoundError

if TYPE_CHECKING:
    from hopline.cli.client import Api

app = typer.Typer(
    help="""Give each row of a sheet a link of its own, and see who clicked.

Examples:
  hopline campaign create a.csv --name may --url 'https://example.com/{id}'
  hopline campaign sheet may --output may.xlsx""",
    no_args_is_help=True,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The campaign's name or id.")]
InTeam = Annotated[
    str | None,
    typer.Option(
        "--team", metavar="TEAM", help="Its team, or personal, if several have this name."
    ),
]

_LISTED = ("id", "name", "links", "refused", "state", "created_at")
_FORMATS = {".csv": "csv", ".xlsx": "xlsx"}


@app.command("create")
def create_campaign(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV or xlsx, with a header. - is standard input.")
    ],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The campaign's name.")],
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The target, where {column} is the row's cell.",
            show_default="the sheet's column of URLs",
        ),
    ] = None,
    team: Annotated[
        str | None,
        typer.Option("--team", metavar="TEAM", help="The team that gets it, by name or id."),
    ] = None,
    id_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column for each link's external id.")
    ] = None,
    domain: Annotated[
        str | None, typer.Option(metavar="HOST", help="A domain other than the default.")
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="A tag for every link. May be repeated."),
    ] = None,
    track_conversions: Annotated[
        bool, typer.Option("--track-conversions", help="Add a click id to each target.")
    ] = False,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The file's encoding, such as big5, if it is misread."),
    ] = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Make a link for each row of a sheet. If it stops, run it again: no row gets a second link.

    Examples:
      hopline campaign create a.csv --name may --url 'https://example.com/{id}'
      hopline campaign create urls.xlsx --name may --id-column id --team Sales
    """
    from hopline.cli.client import JSON_LINES, connect

    query = {"name": name, "url": url, "id_column": id_column, "domain": domain, "tag": tags}
    query |= {"track_conversions": "true" if track_conversions else None, "encoding": encoding}
    with opened(file) as stream, connect(data, may_create=True) as api:
        query["team"] = team_parameter(api, team)
        parts = upload_parts(stream, api.call("GET", "/imports/limits")["max_bytes"])
        with api.stream("POST", "/campaigns", given(query.items()), parts, JSON_LINES) as answer:
            summary = follow(events_in(answer.iter_bytes()), _progress_line)
    typer.echo(json.dumps(summary) if as_json else _describe(summary))
    if error := summary.get("error"):
        raise HoplineError(f"the campaign stopped; it is safe to run again. {error['detail']}")
    if summary["refused"]:
        raise typer.Exit(1)


@app.command("sheet")
def download_sheet(
    name: Name,
    clicked: Annotated[
        bool, typer.Option("--clicked", help="Only the rows whose link was clicked.")
    ] = False,
    unclicked: Annotated[
        bool, typer.Option("--unclicked", help="Only the rows whose link was not clicked.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A file that ends in .csv or .xlsx.",
            show_default="CSV on standard output",
        ),
    ] = None,
    team: InTeam = None,
    data: Data = None,
) -> None:
    """Write a campaign's sheet, with each row's short link, clicks and conversions.

    Examples:
      hopline campaign sheet spring > spring.csv
      hopline campaign sheet spring --unclicked --output reminder.xlsx
    """
    from hopline.cli.client import connect

    if clicked and unclicked:
        raise typer.BadParameter("--clicked cannot go with --unclicked")
    if output and output.suffix.lower() not in _FORMATS:
        raise typer.BadParameter("--output must end in .csv or .xlsx")
    query = {"format": _FORMATS[output.suffix.lower()] if output else "csv"}
    if clicked or unclicked:
        query["clicked"] = json.dumps(clicked)
    with connect(data) as api:
        with api.stream("GET", f"{_path_of(api, name, team)}/sheet", query) as answer:
            if output:
                _save(answer.iter_bytes(), output)
                return
            for part in answer.iter_bytes():
                sys.stdout.buffer.write(for_a_terminal(part) if sys.stdout.isatty() else part)
        sys.stdout.flush()


@app.command("list")
def list_campaigns(team: TeamFilter = None, as_json: Json = False, data: Data = None) -> None:
    """List the campaigns that you can see, newest first.

    Examples:
      hopline campaign list
      hopline campaign list --team Sales --json
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        campaigns = _campaigns(api, team)
    print_records(campaigns, _LISTED, as_json)


@app.command("show")
def show_campaign(
    name: Name, team: InTeam = None, as_json: Json = False, data: Data = None
) -> None:
    """Show a campaign, with how many of its recipients clicked and converted.

    Examples:
      hopline campaign show spring
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        found = api.call("GET", _path_of(api, name, team))
    typer.echo(json.dumps(found) if as_json else "\n".join(map(readable, _lines_about(found))))


@app.command("forget")
def forget_campaign(name: Name, team: InTeam = None, data: Data = None) -> None:
    """Drop the recipients' columns for good. The links and their counts stay.

    Examples:
      hopline campaign forget spring
    """
    from hopline.cli.client import connect

    with connect(data) as api, api.stream("DELETE", f"{_path_of(api, name, team)}/sheet"):
        typer.echo("Forgot the recipients' columns. The links and their counts stay.")


@app.command("delete")
def delete_campaign(name: Name, team: InTeam = None, data: Data = None) -> None:
    """Delete a campaign with its recipients' columns. Its links go on redirecting.

    Examples:
      hopline campaign delete spring
    """
    from hopline.cli.client import connect

    with connect(data) as api, api.stream("DELETE", _path_of(api, name, team)):
        typer.echo("Deleted the campaign. Its links go on redirecting.")


def find_campaign_id(api: "Api", text: str, team: str | None = None) -> str:
    """Return the id of the campaign with this name, in any case, or else with this id."""
    found = _campaigns(api, team, text) if text.strip() else []
    if len(found) > 1:
        ids = ", ".join(each["id"] for each in found)
        raise HoplineError(f"several campaigns are named {text!r}; give --team or an id: {ids}")
    if not found and not (text.isascii() and text.isdecimal()):
        raise NotFoundError(f"no campaign is named {text!r}; see `hopline campaign list`")
    return str(found[0]["id"]) if found else text


def _path_of(api: "Api", text: str, team: str | None) -> str:
    return f"/campaigns/{find_campaign_id(api, text, team)}"


def _campaigns(api: "Api", team: str | None, name: str | None = None) -> list[Record]:
    query = given([("team", team_parameter(api, team)), ("name", name)])
    return [each for page in fetch_pages(api, "/campaigns", query) for each in page["items"]]


def _progress_line(progress: Record) -> str:
    return "{percent}% of the file, {links:,} links".format_map(progress)


def _lines_about(campaign: Record) -> Iterator[str]:
    """Yield a line for each of a campaign's fields that is set, and one for each bad row."""
    fields = campaign | {"bad_rows": None}
    fields["track_conversions"] = "yes" if campaign["track_conversions"] else "no"
    if campaign["state"] == "finished":
        del fields["percent"]
    for name in ("clicked", "converted") if campaign["links"] else ():
        fields[name] = f"{campaign[name]} ({campaign[name] / campaign['links']:.1%})"
    for name, value in fields.items():
        if value not in (None, []):
            yield f"{name:<18} {', '.join(value) if isinstance(value, list) else value}"
    yield from map(row_fault, campaign["bad_rows"])


def _describe(summary: Record) -> str:
    counts = "{name} (id {id}): {links:,} links, {added:,} of them new, {refused:,} rows refused"
    return "\n".join(map(readable, [counts.format_map(summary), *summary["notes"]]))


def _save(parts: Iterable[bytes], output: Path) -> None:
    """Write a file that appears only once it is whole, so that half a sheet is never sent out."""
    with _unfinished(output) as unfinished:
        with unfinished.open("wb") as stream:
            stream.writelines(parts)
        unfinished.replace(output)


@contextmanager
def _unfinished(output: Path) -> Iterator[Path]:
    unfinished = output.with_name(f"{output.name}.part")
    try:
        yield unfinished
    except OSError as error:
        raise HoplineError(f"cannot write {output}: {error.strerror}") from None
    finally:
        unfinished.unlink(missing_ok=True)
