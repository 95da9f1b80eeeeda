"""The commands for links."""

import json
from typing import Annotated

import typer

from hopline.cli.options import Data, Json
from hopline.cli.times import parse_time
from hopline.logs import printable


def shorten(
    url: Annotated[str, typer.Argument(help="The long URL. Quote it if it holds & or ?.")],
    code: Annotated[str | None, typer.Option(help="A code of your choice.")] = None,
    expires_at: Annotated[
        str | None, typer.Option(parser=parse_time, metavar="TIME", help="When the link ends.")
    ] = None,
    reuse: Annotated[
        bool, typer.Option(help="Return an existing link with the same target and options.")
    ] = True,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Make a short link and print it."""
    from hopline.cli.client import call_api

    body = {"url": url, "code": code, "expires_at": expires_at, "reuse": reuse}
    link = call_api(data, "POST", "/links", body=body)
    if link["state"] == "expired":
        typer.echo("hopline: this link has already expired", err=True)
    typer.echo(json.dumps(link) if as_json else printable(link["short_url"]))
