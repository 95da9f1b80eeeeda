"""The `share` commands, which manage reports for people without an account."""

import json
from typing import Annotated

import typer

from hopline.cli.campaigns import find_campaign_id
from hopline.cli.options import Data, Domain, Json, LinkName, parse_expiry
from hopline.cli.output import fetch_all, given, print_records, record_path
from hopline.cli.team_names import find_team_id, team_parameter
from hopline.core.logs import printable

app = typer.Typer(help="Share reports with people who have no account.", no_args_is_help=True)


@app.command()
def add(
    link: Annotated[
        str | None, typer.Argument(metavar="LINK", help="A code or a short URL.")
    ] = None,
    tag: Annotated[
        str | None, typer.Option("--tag", metavar="TAG", help="Share the links with this tag.")
    ] = None,
    campaign: Annotated[
        str | None, typer.Option(metavar="NAME", help="Share this campaign: a name or an id.")
    ] = None,
    team: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Share this team's links, or limit --tag to them."),
    ] = None,
    expires_at: Annotated[
        str | None,
        typer.Option(parser=parse_expiry, metavar="TIME", help="When the address stops working."),
    ] = None,
    domain: Domain = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Share a report and print its secret address. It cannot be shown again.

    Examples:
      hopline share add spring-sale
      hopline share add --tag print --team Marketing --expires-at 2030-01-31
      hopline share add --campaign "Spring SMS"
    """
    from hopline.cli.client import connect

    named = (link, campaign, team if tag is None else tag)
    if sum(each is not None for each in named) != 1:
        raise typer.BadParameter("name one link, --tag, --campaign or --team")
    with connect(data) as api:
        body, query = given([("expires_at", expires_at)]), given([("domain", domain)])
        if link is not None:
            found = LinkName.parse(link, domain).call(api, "GET")
            body["code"], query = found["code"], given([("domain", found["domain"])])
        elif campaign is not None:
            body["campaign"] = find_campaign_id(api, campaign)
        elif tag is not None:
            body["tag"] = tag
            query |= given([("team", team_parameter(api, team))])
        elif team is not None:
            body["team"] = find_team_id(api, team)
        share = api.call("POST", "/shares", body, query)
    typer.echo(json.dumps(share) if as_json else printable(share["url"]))


@app.command("list")
def list_shares(as_json: Json = False, data: Data = None) -> None:
    """List the shared reports that you may revoke.

    Examples:
      hopline share list
    """
    columns = ("id", "kind", "name", "state", "shared_by", "expires_at")
    print_records(fetch_all(data, "/shares"), columns, as_json)


@app.command()
def delete(
    share_id: Annotated[str, typer.Argument(metavar="ID", help="The id that `share list` shows.")],
    data: Data = None,
) -> None:
    """Revoke a shared report.

    Examples:
      hopline share delete 7
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", record_path("/shares", share_id))
