"""The `team` commands, which manage teams and their members."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hopline.cli.options import Data, Json
from hopline.cli.output import Record, fetch_all, fetch_pages, print_records
from hopline.cli.team_names import find_team_id
from hopline.core.errors import ForbiddenError, HoplineError, InvalidError, NotFoundError
from hopline.core.text import fold

if TYPE_CHECKING:
    from hopline.cli.client import Api

app = typer.Typer(help="Manage teams and their members.", no_args_is_help=True)

Team = Annotated[str, typer.Argument(help="The team's name or id.")]
User = Annotated[str, typer.Argument(help="The user's email address or id.")]
_TEAM_COLUMNS = ("id", "name", "role")
_MEMBER_COLUMNS = ("user_id", "email", "name", "role")


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="A name that no other team has.")],
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Add a team.

    Examples:
      hopline team add Marketing
    """
    from hopline.cli.client import call_api

    print_records(call_api(data, "POST", "/teams", body={"name": name}), ("id", "name"), as_json)


@app.command("list")
def list_teams(as_json: Json = False, data: Data = None) -> None:
    """List the teams that you may see, with your role in each.

    Examples:
      hopline team list
    """
    print_records(fetch_all(data, "/teams"), _TEAM_COLUMNS, as_json)


@app.command()
def rename(
    team: Team,
    name: Annotated[str, typer.Argument(help="The new name.")],
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Give a team another name.

    Examples:
      hopline team rename Marketing "Marketing Europe"
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        renamed = api.call("PATCH", _path_of(api, team), {"name": name})
    print_records(renamed, ("id", "name"), as_json)


@app.command()
def delete(team: Team, data: Data = None) -> None:
    """Delete a team that has no links, and revoke its keys.

    Examples:
      hopline team delete Marketing
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        api.call("DELETE", _path_of(api, team))


@app.command()
def members(team: Team, as_json: Json = False, data: Data = None) -> None:
    """List a team's members.

    Examples:
      hopline team members Marketing
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        records = _members_of(api, _path_of(api, team))
    print_records(records, _MEMBER_COLUMNS, as_json)


@app.command("set-member")
def set_member(
    team: Team,
    user: User,
    role: Annotated[
        Literal["viewer", "editor", "manager"], typer.Option(help="Their role in the team.")
    ],
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Add a user to a team, or change their role in it.

    Examples:
      hopline team set-member Marketing ana@example.com --role editor
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        path = _path_of_member(api, team, user, trusts_any_email=False)
        member = api.call("PUT", path, {"role": role})
    print_records(member, _MEMBER_COLUMNS, as_json)


@app.command("remove-member")
def remove_member(team: Team, user: User, data: Data = None) -> None:
    """Take a user out of a team. The links that they made there stay with the team.

    Examples:
      hopline team remove-member Marketing ana@example.com
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        api.call("DELETE", _path_of_member(api, team, user, trusts_any_email=True))


def _path_of(api: "Api", team: str) -> str:
    return f"/teams/{find_team_id(api, team)}"


def _members_of(api: "Api", team_path: str) -> list[Record]:
    pages = fetch_pages(api, f"{team_path}/members", {})
    return [member for page in pages for member in page["items"]]


def _path_of_member(api: "Api", team: str, user: str, trusts_any_email: bool) -> str:
    team_path = _path_of(api, team)
    return f"{team_path}/members/{_find_user_id(api, team_path, user.strip(), trusts_any_email)}"


def _find_user_id(api: "Api", team_path: str, text: str, trusts_any_email: bool) -> str:
    """Return the id for an email or an id. Without `users:read`, only members' emails are found."""
    if text.isascii() and text.isdecimal():
        return text
    try:
        # An empty address would list everyone.
        users = api.call("GET", "/users", query={"email": text})["items"] if text else []
    except HoplineError as error:
        if error.code != ForbiddenError.code:
            raise
        for member in _members_of(api, team_path):
            if fold(member["email"]) == fold(text):
                return str(member["user_id"])
        raise NotFoundError(
            f"{text} is not in the team; without users:read, add them by id or in the console"
        ) from None
    if not users:
        raise NotFoundError(f"no user has the email {text}")
    user_id = str(users[0]["id"])
    if users[0]["is_email_unproven"] and not trusts_any_email:
        raise InvalidError(
            f"{text} is unproven; if its owner confirms the account, give its id, {user_id}"
        )
    return user_id
