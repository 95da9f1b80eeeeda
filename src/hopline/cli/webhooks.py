"""The `webhook` commands, which manage webhooks and read their logs."""

import time
from typing import Annotated, Literal

import typer

from hopline.cli.options import Data, Json
from hopline.cli.output import Record, fetch_all, given, print_records, record_path, warn
from hopline.cli.team_names import find_team_id

app = typer.Typer(help="Manage webhooks, which post events to other systems.", no_args_is_help=True)

# In seconds. An attempt takes up to 15, and may have to wait for the one before it.
TEST_PATIENCE = 35
TEST_POLL_INTERVAL = 0.25

Id = Annotated[str, typer.Argument(metavar="ID", help="The webhook's id.")]
_EVENT_OPTION = typer.Option(
    "--event",
    metavar="NAME",
    help="link.created, link.updated, link.deleted, conversion.created or clicks.stored. Repeat "
    "it, or put commas between.",
)
_COLUMNS = ("id", "url", "events", "team", "enabled", "disabled_reason", "pending", "missed_at")
_DELIVERY_COLUMNS = ("id", "type", "state", "attempts", "status", "error", "created_at")


@app.command()
def add(
    url: Annotated[str, typer.Argument(help="Where to post the events.")],
    events: Annotated[list[str], _EVENT_OPTION],
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="Hear only of this team's links.")
    ] = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Add a webhook, and print its secret, which is not shown again.

    Examples:
      hopline webhook add https://receiver.invalid/hopline --event link.created
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        team_id = None if team is None else find_team_id(api, team)
        added = api.call(
            "POST", "/webhooks", {"url": url, "events": _names(events), "team": team_id}
        )
    print_records(added, ("id", "secret"), as_json)


@app.command("list")
def list_webhooks(as_json: Json = False, data: Data = None) -> None:
    """List the webhooks that you may manage.

    Examples:
      hopline webhook list
    """
    print_records(fetch_all(data, "/webhooks"), _COLUMNS, as_json)


@app.command()
def edit(
    webhook_id: Id,
    url: Annotated[str | None, typer.Option(help="Where to post the events.")] = None,
    events: Annotated[list[str] | None, _EVENT_OPTION] = None,
    enabled: Annotated[
        bool | None, typer.Option("--enable/--disable", help="While it is off, its events wait.")
    ] = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Change a webhook's URL or events, or turn it off or on.

    Examples:
      hopline webhook edit 1 --disable
    """
    from hopline.cli.client import call_api

    fields = {"url": url, "events": _names(events) if events else None, "enabled": enabled}
    edited = call_api(data, "PATCH", _path(webhook_id), body=given(fields.items()))
    print_records(edited, _COLUMNS, as_json)


@app.command()
def delete(webhook_id: Id, data: Data = None) -> None:
    """Delete a webhook, with what waits for it and with its log.

    Examples:
      hopline webhook delete 1
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", _path(webhook_id))


@app.command("test")
def send_test(
    webhook_id: Id,
    wait: Annotated[bool, typer.Option(help="Wait for the receiver's answer.")] = True,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Have the running server send a test event, and fail unless the receiver takes it.

    Examples:
      hopline webhook test 1
    """
    from hopline.cli.client import connect

    deadline = time.monotonic() + TEST_PATIENCE
    with connect(data) as api:
        delivery: Record = api.call("POST", f"{_path(webhook_id)}/test")
        while wait and delivery["state"] == "pending" and time.monotonic() < deadline:
            time.sleep(TEST_POLL_INTERVAL)
            delivery = api.call("GET", _delivery_path(webhook_id, delivery["id"]))
    print_records(delivery, _DELIVERY_COLUMNS, as_json)
    if wait and delivery["state"] != "delivered":
        if delivery["state"] == "pending":
            warn("the test is still waiting; it is sent once a server or a worker runs")
        raise typer.Exit(1)


@app.command()
def deliveries(
    webhook_id: Id,
    state: Annotated[
        Literal["pending", "delivered", "failed", "skipped"] | None,
        typer.Option(help="Only those in this state."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 50,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """List a webhook's newest deliveries, with the receiver's answers.

    Examples:
      hopline webhook deliveries 1 --state failed
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        query = {"state": state or "", "limit": str(limit)}
        page = api.call("GET", f"{_path(webhook_id)}/deliveries", query=query)
    print_records(page["items"], _DELIVERY_COLUMNS, as_json)


@app.command()
def resend(
    webhook_id: Id,
    delivery_id: Annotated[str, typer.Argument(metavar="DELIVERY", help="The delivery's id.")],
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Send a delivery again, under the same event id.

    Examples:
      hopline webhook resend 1 42
    """
    from hopline.cli.client import call_api

    queued = call_api(data, "POST", f"{_delivery_path(webhook_id, delivery_id)}/resend")
    print_records(queued, _DELIVERY_COLUMNS, as_json)


def _names(events: list[str]) -> list[str]:
    return [name.strip() for text in events for name in text.split(",") if name.strip()]


def _path(webhook_id: str) -> str:
    return record_path("/webhooks", webhook_id)


def _delivery_path(webhook_id: str, delivery_id: str) -> str:
    return record_path(f"{_path(webhook_id)}/deliveries", delivery_id)
