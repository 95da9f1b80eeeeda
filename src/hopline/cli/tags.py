"""The `tag` commands, which list, rename, merge and remove tags."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from hopline.cli.options import Data, Json, TeamFilter
from hopline.cli.output import fetch_pages, given, print_records
from hopline.cli.team_names import team_parameter

app = typer.Typer(help="List, rename, merge and remove tags.", no_args_is_help=True)

Tag = Annotated[str, typer.Argument(metavar="TAG", help="The tag's name, in any case.")]
_COLUMNS = ("name", "links", "clicks")
_SORTS = {"name": "name", "links": "-links", "clicks": "-clicks"}


@app.command("list")
def list_tags(
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="Text to find in the name.")
    ] = None,
    team: TeamFilter = None,
    sort: Annotated[
        Literal["name", "links", "clicks"],
        typer.Option(metavar="ORDER", help="name, links or clicks."),
    ] = "name",
    as_json: Json = False,
    data: Data = None,
) -> None:
    """List tags, with their numbers of links and clicks.

    Examples:
      hopline tag list --team Sales --sort clicks
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        query = {"q": text, "team": team_parameter(api, team), "sort": _SORTS[sort]}
        pages = fetch_pages(api, "/tags", given(query.items()))
        tags = [tag for page in pages for tag in page["items"]]
    print_records(tags, _COLUMNS, as_json)


@app.command()
def rename(
    tag: Tag,
    name: Annotated[str, typer.Argument(help="The new name.")],
    team: TeamFilter = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Rename a tag on the links that you may edit. If another tag has the name, the two merge.

    If it is interrupted, run it again.

    Examples:
      hopline tag rename sprnig spring
    """
    print_records(_change(data, "PATCH", tag, team, {"name": name}), _COLUMNS, as_json)


@app.command()
def delete(tag: Tag, team: TeamFilter = None, data: Data = None) -> None:
    """Take a tag off the links that you may edit. The links stay.

    Examples:
      hopline tag delete draft --team personal
    """
    _change(data, "DELETE", tag, team)


def _change(data: Path | None, method: str, tag: str, team: str | None, body: object = None) -> Any:
    """Send a change of a tag, and wait for it however many links it has to edit."""
    from hopline.cli.client import connect

    # Unescaped, the tag `..` would be a step up in the path.
    path = "/tags/" + quote(tag, safe="", errors="replace").replace(".", "%2E")
    content = None if body is None else json.dumps(body).encode()
    with connect(data) as api:
        query = given([("team", team_parameter(api, team))])
        with api.stream(method, path, query, content) as response:
            return response.json() if response.read() else None
