"""The command for click statistics."""

import json
from typing import Annotated
from urllib.parse import quote, unquote

import typer

from hopline.cli.options import Data, Domain, Json
from hopline.cli.times import parse_time
from hopline.errors import HoplineError


def stats(
    code: Annotated[
        str | None, typer.Argument(help="A code or a short URL.", show_default="all links")
    ] = None,
    domain: Domain = None,
    start: Annotated[
        str | None, typer.Option("--from", parser=parse_time, metavar="TIME", help="Included.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", parser=parse_time, metavar="TIME", help="Not included.")
    ] = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Show how often links were opened."""
    from hopline.cli.client import call_api

    if domain and code is None:
        raise typer.BadParameter("--domain needs a code")
    path = "/stats" if code is None else f"/links/{_path_segment(code)}/stats"
    given = {"from": start, "to": end, "domain": domain or _host(code or "")}
    query = {name: value for name, value in given.items() if value}
    try:
        counts = call_api(data, "GET", path, query=query)
    except HoplineError as error:
        if domain or error.field != "domain":
            raise
        # As for a visitor, a short URL's host that is no domain means the default one.
        counts = call_api(data, "GET", path, query=query | {"domain": ""})
    if as_json:
        typer.echo(json.dumps(counts))
        return
    width = len(f"{max(counts['clicks'], counts['bots']):,}")
    for name in ("clicks", "visitors", "bots"):
        typer.echo(f"{name:<9} {counts[name]:>{width},}")


def _host(code_or_url: str) -> str:
    host, slash, _ = code_or_url.partition("?")[0].split("://")[-1].rstrip("/").partition("/")
    return host if slash else ""


def _path_segment(code_or_url: str) -> str:
    code = unquote(code_or_url.partition("?")[0].rstrip("/").rpartition("/")[2])
    if not code.strip("."):
        raise typer.BadParameter("name a code or a short URL")
    return quote(code, safe="", errors="replace")
