"""The `conversion` commands, which record what clicks led to, and list it."""

from typing import Annotated

import typer

from hopline.cli.options import Data, Domain, Json, LinkArgument, LinkName
from hopline.cli.output import given, print_records

app = typer.Typer(help="Record orders and other results of clicks.", no_args_is_help=True)

_COLUMNS = ("id", "code", "name", "external_id", "amount", "currency", "created_at")
_PAGE_SIZE = "1000"


@app.command()
def add(
    click_id: Annotated[
        str, typer.Option(metavar="ID", help="The value of hl_click that the target got.")
    ],
    name: Annotated[str, typer.Option(help="The kind of result, such as purchase.")],
    external_id: Annotated[
        str, typer.Option(metavar="ID", help="Your own id, such as an order's. It counts once.")
    ],
    amount: Annotated[str | None, typer.Option(help="A decimal number, such as 19.90.")] = None,
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="The amount's currency, such as EUR.")
    ] = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Record a conversion. Repeating the command adds nothing.

    Examples:
      hopline conversion add --click-id "$CLICK" --name sign-up --external-id 7
    """
    from hopline.cli.client import call_api

    body = {"click_id": click_id, "name": name, "external_id": external_id}
    money = given([("amount", amount), ("currency", currency)])
    print_records(call_api(data, "POST", "/conversions", body=body | money), _COLUMNS, as_json)


@app.command("list")
def list_conversions(
    link: LinkArgument, domain: Domain = None, as_json: Json = False, data: Data = None
) -> None:
    """List a link's conversions, the newest first.

    Examples:
      hopline conversion list launch --json
    """
    from hopline.cli.client import connect

    name, conversions, cursor = LinkName.parse(link, domain), [], ""
    with connect(data) as api:
        while cursor is not None:
            page = name.read(api, "/conversions", {"limit": _PAGE_SIZE, "cursor": cursor})
            conversions += page["items"]
            cursor = page["next_cursor"]
    print_records(conversions, _COLUMNS, as_json)
