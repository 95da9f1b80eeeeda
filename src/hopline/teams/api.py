"""The REST routes for teams and their members."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.accounts.models import Team
from hopline.auth.models import Caller, TeamRole
from hopline.teams.service.members import Member
from hopline.teams.service.teams import MAX_NAME_LENGTH
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import STRICT, Listed, Paged, PageParameters, as_time, listed

router = APIRouter(tags=["teams"])

TeamName = Annotated[str, Field(examples=["Marketing"], description="Unique, in any case.")]


@with_config(STRICT)
class NewTeam(TypedDict):
    """A team to create."""

    name: TeamName


@with_config(STRICT)
class TeamChanges(TypedDict, total=False):
    """A field that is left out stays as it is."""

    name: TeamName


class TeamView(TypedDict):
    """A group of users who share links."""

    id: str
    name: str
    role: Annotated[TeamRole | None, Field(description="The caller's role in it, if any.")]
    created_at: datetime


class TeamParameters(PageParameters):
    """The filter and the paging of a list of teams."""

    name: str = Field(
        "", max_length=MAX_NAME_LENGTH, description="Only the team with this name, in any case."
    )


@with_config(STRICT)
class MemberRole(TypedDict):
    """A viewer reads the team's links, an editor changes them, and a manager the members too."""

    role: Annotated[TeamRole, Field(strict=False, examples=["editor"])]


class MemberView(TypedDict):
    """A user in a team."""

    user_id: str
    email: str
    name: str
    enabled: Annotated[bool, Field(description="Whether the user's account is enabled.")]
    role: TeamRole
    is_from_group: Annotated[
        bool, Field(description="Whether single sign-on added them, and may remove them again.")
    ]
    created_at: Annotated[datetime, Field(description="When they joined the team.")]


@router.post("/teams", status_code=201)
async def add_team(app: ServicesDep, caller: CurrentCaller, team: NewTeam) -> TeamView:
    """Create a team. Needs `users:write` and the right to edit all links."""
    return _team_view(caller, await app.teams.add(caller, team["name"]))


@router.get("/teams")
async def list_teams(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[TeamParameters, Query()]
) -> Listed[TeamView]:
    """List the caller's teams, or with `links:read_all` all teams."""
    page = await app.teams.page(caller, query.paging, query.name)
    return listed(page, lambda team: _team_view(caller, team))


@router.get("/teams/{team_id}")
async def get_team(app: ServicesDep, caller: CurrentCaller, team_id: str) -> TeamView:
    """Get one of the caller's teams, or with `links:read_all` any team."""
    return _team_view(caller, await app.teams.get(caller, team_id))


@router.patch("/teams/{team_id}")
async def edit_team(
    app: ServicesDep, caller: CurrentCaller, team_id: str, changes: TeamChanges
) -> TeamView:
    """Rename a team. Needs `users:write` and the right to edit all links."""
    return _team_view(caller, await app.teams.rename(caller, team_id, changes.get("name")))


@router.delete("/teams/{team_id}", status_code=204)
async def delete_team(app: ServicesDep, caller: CurrentCaller, team_id: str) -> Response:
    """Delete a team that has no links, and its keys. Needs what creating a team needs."""
    await app.teams.delete(caller, team_id)
    return Response(status_code=204)


@router.get("/teams/{team_id}/members")
async def list_members(
    app: ServicesDep, caller: CurrentCaller, team_id: str, query: Paged
) -> Listed[MemberView]:
    """List a team's members. For its members, or with `users:read` and `links:read_all`."""
    return listed(await app.members.page(caller, team_id, query.paging), _member_view)


@router.put("/teams/{team_id}/members/{user_id}")
async def put_member(
    app: ServicesDep, caller: CurrentCaller, team_id: str, user_id: str, member: MemberRole
) -> MemberView:
    """Add a user to a team, or change their role. For its managers, and who may create teams."""
    return _member_view(await app.members.put(caller, team_id, user_id, member["role"]))


@router.delete("/teams/{team_id}/members/{user_id}", status_code=204)
async def remove_member(
    app: ServicesDep, caller: CurrentCaller, team_id: str, user_id: str
) -> Response:
    """Take a user out of a team, which keeps their links. Needs what adding one needs."""
    await app.members.remove(caller, team_id, user_id)
    return Response(status_code=204)


def _team_view(caller: Caller, team: Team) -> TeamView:
    return {
        "id": str(team.id),
        "name": team.name,
        "role": caller.teams.get(team.id),
        "created_at": as_time(team.created_at),
    }


def _member_view(member: Member) -> MemberView:
    return {
        "user_id": str(member.user.id),
        "email": member.user.email,
        "name": member.user.name,
        "enabled": member.user.enabled,
        "role": member.membership.role,
        "is_from_group": member.membership.is_from_group,
        "created_at": as_time(member.membership.created_at),
    }
