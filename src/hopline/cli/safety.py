"""The `block` commands, which manage the blocklist."""

import sys
from typing import Annotated, Literal

import typer

from hopline.cli.options import Data, Json
from hopline.cli.output import fetch_all, given, print_records, record_path, warn

app = typer.Typer(help="Manage the blocklist.", no_args_is_help=True)

BlockId = Annotated[str, typer.Argument(metavar="ID", help="The id that `block list` shows.")]
Remark = Annotated[
    str | None, typer.Option(help="The reason for the block. Only moderators see it.")
]
_COLUMNS = ("id", "kind", "value", "enabled", "remark")


@app.command()
def add(
    value: Annotated[str, typer.Argument(help="A domain or a URL.")],
    kind: Annotated[
        Literal["domain", "prefix", "url"] | None,
        typer.Option(help="How it matches.", show_default="url if it has a slash, else domain"),
    ] = None,
    remark: Remark = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Block a target, for new links and for those that exist.

    Examples:
      hopline block add bad.example --remark phishing
      hopline block add https://files.example/u/42/ --kind prefix
    """
    from hopline.cli.client import call_api
    from hopline.core.urls import check_typed_url
    from hopline.safety.suffixes import is_shared_ending

    check_typed_url(value, "value")
    ending = value.strip().lower().removeprefix("*").strip(".")
    if kind in (None, "domain") and is_shared_ending(ending):
        warn(f"this blocks every site under {ending}, such as example.{ending}")
        if sys.stdin.isatty() and not typer.confirm("Block them all?", err=True):
            raise typer.Exit(1)
    body = {"kind": kind or ("url" if "/" in value else "domain"), "value": value, "remark": remark}
    print_records(call_api(data, "POST", "/blocks", body=body), _COLUMNS, as_json)


@app.command("list")
def list_blocks(as_json: Json = False, data: Data = None) -> None:
    """List all blocks.

    Examples:
      hopline block list --json
    """
    print_records(fetch_all(data, "/blocks"), _COLUMNS, as_json)


@app.command()
def edit(
    block_id: BlockId,
    enabled: Annotated[
        bool | None, typer.Option("--enable/--disable", help="Switch the block on or off.")
    ] = None,
    remark: Remark = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Change a block.

    Examples:
      hopline block edit 7 --disable
    """
    from hopline.cli.client import call_api

    body = given([("enabled", enabled), ("remark", remark)])
    edited = call_api(data, "PATCH", record_path("/blocks", block_id), body=body)
    print_records(edited, _COLUMNS, as_json)


@app.command()
def delete(block_id: BlockId, data: Data = None) -> None:
    """Lift a block for good.

    Examples:
      hopline block delete 7
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", record_path("/blocks", block_id))
