"""The `user` commands, which manage users."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from hopline.cli.options import Data, Json, read_password
from hopline.cli.output import (
    Record,
    fetch_all,
    fetch_pages,
    given,
    print_records,
    record_path,
    warn,
)
from hopline.cli.team_names import find_team_id
from hopline.core.errors import NotFoundError
from hopline.core.records import RECORD_ID

app = typer.Typer(help="Manage users.", no_args_is_help=True)

Email = Annotated[str, typer.Argument(help="The user's email address.")]
Name = Annotated[str | None, typer.Option(help="The user's name.")]
Roles = Annotated[
    list[str] | None,
    typer.Option(
        "--role",
        metavar="ROLE",
        help="admin, moderator, member, viewer or your own. May be repeated.",
    ),
]
_COLUMNS = ("id", "email", "name", "roles", "enabled")
_INVITATION_COLUMNS = ("id", "email", "roles", "team", "team_role", "expires_at")
Team = Annotated[str | None, typer.Option("--team", metavar="TEAM", help="A team's name or id.")]


@app.command()
def add(
    email: Email,
    name: Name = None,
    roles: Roles = None,
    no_password: Annotated[
        bool, typer.Option("--no-password", help="For single sign-on, or for a program's keys.")
    ] = False,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Add a user, by default as a member.

    It asks for their password on a terminal, and otherwise reads one line of standard input.

    Examples:
      hopline user add ana@example.com --role admin
    """
    from hopline.cli.client import call_api

    user = {"email": email, "name": name or email.partition("@")[0], "roles": roles or ["member"]}
    body = user if no_password else user | {"password": read_password()}
    added = call_api(data, "POST", "/users", body=body)
    print_records(added, _COLUMNS, as_json)


@app.command("list")
def list_users(as_json: Json = False, data: Data = None) -> None:
    """List all users.

    Examples:
      hopline user list
    """
    print_records(fetch_all(data, "/users"), _COLUMNS, as_json)


@app.command()
def edit(
    email: Email,
    new_email: Annotated[
        str | None, typer.Option("--email", metavar="EMAIL", help="A new address.")
    ] = None,
    name: Name = None,
    roles: Roles = None,
    enabled: Annotated[
        bool | None,
        typer.Option("--enable/--disable", help="Disabling stops their keys and signs them out."),
    ] = None,
    disable_links: Annotated[
        bool, typer.Option("--disable-links", help="Disable all their links.")
    ] = False,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Change a user. The roles that you name replace theirs.

    Examples:
      hopline user edit ana@example.com --role member --role moderator
      hopline user edit ana@example.com --disable --disable-links
    """
    from hopline.cli.client import call_api

    changes = given([("email", new_email), ("name", name), ("roles", roles), ("enabled", enabled)])
    body = changes | {"disable_links": disable_links}
    edited = call_api(data, "PATCH", f"/users/{find_user_id(data, email)}", body=body)
    print_records(edited, _COLUMNS, as_json)


@app.command()
def password(email: Email, data: Data = None) -> None:
    """Give a user a new password, and sign them out everywhere.

    It reads the password as `user add` does.

    Examples:
      hopline user password ana@example.com
    """
    from hopline.cli.client import call_api

    user_id = find_user_id(data, email)
    call_api(data, "PATCH", f"/users/{user_id}", body={"password": read_password()})


@app.command()
def delete(email: Email, data: Data = None) -> None:
    """Delete a user and their keys. Their links stay, so disable those first if need be.

    Examples:
      hopline user delete ana@example.com
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", f"/users/{find_user_id(data, email)}")


@app.command()
def invite(
    email: Email,
    roles: Roles = None,
    team: Team = None,
    team_role: Annotated[
        Literal["viewer", "editor", "manager"] | None,
        typer.Option(metavar="ROLE", help="viewer, editor or manager. By default, editor."),
    ] = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Invite someone, and print the address, which works once within 7 days.

    Without --role they become a member, or with --team they see only that team.

    Examples:
      hopline user invite ana@example.com
      hopline user invite li@agency.example --team Spring --team-role viewer
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        team_id = None if team is None else find_team_id(api, team)
        fields = [("email", email), ("roles", roles), ("team", team_id), ("team_role", team_role)]
        _print_address(api.call("POST", "/invitations", given(fields)), as_json)


@app.command()
def invitations(team: Team = None, as_json: Json = False, data: Data = None) -> None:
    """List the invitations that can still be accepted.

    Examples:
      hopline user invitations --team Spring
    """
    from hopline.cli.client import connect

    with connect(data) as api:
        query = {} if team is None else {"team": find_team_id(api, team)}
        items = [each for page in fetch_pages(api, "/invitations", query) for each in page["items"]]
    print_records(items, _INVITATION_COLUMNS, as_json)


@app.command("revoke-invitation")
def revoke_invitation(
    invitation_id: Annotated[str, typer.Argument(metavar="ID", help="The invitation's id.")],
    data: Data = None,
) -> None:
    """Revoke an invitation, so that its address stops working.

    Examples:
      hopline user revoke-invitation 12
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", record_path("/invitations", invitation_id))


@app.command("reset-password")
def reset_password(email: Email, as_json: Json = False, data: Data = None) -> None:
    """Print an address at which a user chooses a new password within an hour.

    Examples:
      hopline user reset-password ana@example.com
    """
    from hopline.cli.client import call_api

    path = f"/users/{find_user_id(data, email)}/password-reset"
    _print_address(call_api(data, "POST", path), as_json)


@app.command("reset-two-factor")
def reset_two_factor(email: Email, data: Data = None) -> None:
    """Remove the second factor of a user who has lost it, and sign them out everywhere.

    Examples:
      hopline user reset-two-factor ana@example.com
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", f"/users/{find_user_id(data, email)}/two-factor")


@app.command("sign-in")
def sign_in(email: Email, as_json: Json = False, data: Data = None) -> None:
    """Print an address that signs a user in once, without a password or single sign-on.

    It works for 15 minutes, and needs the data folder or ADMIN_KEY.

    Examples:
      hopline user sign-in ana@example.com
    """
    from hopline.cli.client import call_api

    path = f"/users/{find_user_id(data, email)}/sign-in-address"
    _print_address(call_api(data, "POST", path), as_json)


@app.command()
def unlink(email: Email, data: Data = None) -> None:
    """Unlink a user from single sign-on, so that a new identity with their email can join.

    Examples:
      hopline user unlink ana@example.com
    """
    from hopline.cli.client import call_api

    call_api(data, "DELETE", f"/users/{find_user_id(data, email)}/single-sign-on")


@app.command("hand-over")
def hand_over(
    user: Annotated[str, typer.Argument(help="The user's email, or a deleted user's id.")],
    owner: Annotated[
        str | None, typer.Option("--owner", metavar="EMAIL", help="The new owner of all of them.")
    ] = None,
    team: Team = None,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Give a user's links to another user, their personal ones to a team, or both.

    It is safe to repeat.

    Examples:
      hopline user hand-over ana@example.com --owner mei@example.com
      hopline user hand-over 17 --team Spring
    """
    from hopline.cli.client import connect

    is_id = RECORD_ID.fullmatch(user.removeprefix("#"))
    user_id = is_id[0] if is_id else find_user_id(data, user)
    owner_id = None if owner is None else find_user_id(data, owner)
    with connect(data) as api:
        team_id = None if team is None else find_team_id(api, team)
        heir = json.dumps(given([("owner", owner_id), ("team", team_id)])).encode()
        # Unlike `call`, this waits for as long as many links take.
        with api.stream("POST", f"/users/{user_id}/hand-over", content=heir) as response:
            print_records(json.loads(response.read()), ("links",), as_json)


def _print_address(made: Record, as_json: bool) -> None:
    """Print a one-time address, and say on standard error what became of its mail."""
    typer.echo(json.dumps(made) if as_json else made["url"])
    if made["mail"] == "failed":
        warn("the mail could not be sent, and the server's log says why; pass the address on")
    elif made["mail"] == "sent":
        warn("the address has been mailed too")


def find_user_id(data: Path | None, email: str) -> str:
    """Return the id of the user with this email address, or raise `NotFoundError`."""
    from hopline.cli.client import call_api

    # An empty address would list everyone.
    users = call_api(data, "GET", "/users", query={"email": email})["items"] if email else []
    if not users:
        raise NotFoundError(f"no user has the email {email}")
    return str(users[0]["id"])
