"""The commands for links."""

import json
from typing import Annotated

import typer

from hopline.cli.options import Data, Domain, Json
from hopline.cli.passwords import read_password
from hopline.cli.times import parse_time
from hopline.logs import printable


def shorten(
    url: Annotated[str, typer.Argument(help="The long URL. Quote it if it holds & or ?.")],
    code: Annotated[str | None, typer.Option(help="A code of your choice.")] = None,
    code_length: Annotated[int | None, typer.Option(help="For a longer, random code.")] = None,
    domain: Domain = None,
    title: Annotated[str | None, typer.Option(help="Shown in lists and in previews.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="May be repeated.")] = None,
    starts_at: Annotated[
        str | None, typer.Option(parser=parse_time, metavar="TIME", help="When the link begins.")
    ] = None,
    expires_at: Annotated[
        str | None, typer.Option(parser=parse_time, metavar="TIME", help="When the link ends.")
    ] = None,
    max_clicks: Annotated[int | None, typer.Option(help="The link ends after so many.")] = None,
    ask_password: Annotated[
        bool, typer.Option("--ask-password", help="Prompt for a password that visitors must give.")
    ] = False,
    status_code: Annotated[int | None, typer.Option(help="301, 302, 303, 307 or 308.")] = None,
    forward_query: Annotated[
        bool, typer.Option("--forward-query", help="Pass a visitor's query on to the target.")
    ] = False,
    cache_seconds: Annotated[int | None, typer.Option(help="How long a CDN may keep it.")] = None,
    reuse: Annotated[
        bool, typer.Option(help="Return an existing link with the same target and options.")
    ] = True,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Make a short link and print it."""
    from hopline.cli.client import call_api

    body = {
        "url": url,
        "code": code,
        "code_length": code_length,
        "domain": domain,
        "title": title,
        "tags": tags,
        "starts_at": starts_at,
        "expires_at": expires_at,
        "max_clicks": max_clicks,
        "password": read_password() if ask_password else None,
        "status_code": status_code,
        "forward_query": forward_query,
        "cache_seconds": cache_seconds,
        "reuse": reuse,
    }
    link = call_api(data, "POST", "/links", body=body)
    if link["state"] == "expired":
        typer.echo("hopline: this link has already expired", err=True)
    typer.echo(json.dumps(link) if as_json else printable(link["short_url"]))
