"""The console's pages for teams and their members."""

from fastapi import APIRouter, Response

from hopline.accounts.team_access import (
    TO_ADMINISTER_TEAMS,
    may_administer_teams,
    may_change_members,
    may_see_members,
)
from hopline.core.errors import HoplineError
from hopline.core.records import Paging
from hopline.teams.service.members import Member
from hopline.web.deps import Services, ServicesDep
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/teams", include_in_schema=False)


@router.get("")
async def list_teams(
    app: ServicesDep, viewer: CurrentViewer, q: str = "", cursor: str = ""
) -> Response:
    caller = viewer.caller
    page = await app.teams.page(caller, Paging(cursor=cursor), text=q)
    sizes = await app.teams.sizes(caller, [team.id for team in page.items])
    may_add = may_administer_teams(caller)
    return viewer.render("teams.html", page=page, sizes=sizes, q=q, may_add=may_add)


@router.get("/new")
async def new_team(viewer: CurrentViewer) -> Response:
    return _new_team_form(viewer)


@router.post("/new")
async def add_team(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Add a team, and go on to its members. Sending the form twice adds it once."""
    try:
        team = await once(viewer, lambda: app.teams.add(viewer.caller, viewer.form.text("name")))
    except HoplineError as error:
        return _new_team_form(viewer, error)
    return viewer.redirect(f"/teams/{team.id}", viewer.gettext("Added %(name)s.", name=team.name))


@router.get("/{team_id}")
async def show_team(
    app: ServicesDep, viewer: CurrentViewer, team_id: str, cursor: str = ""
) -> Response:
    """Show a team's members, and the forms that the viewer may use on it."""
    return await _page(app, viewer, team_id, cursor=cursor)


@router.post("/{team_id}")
async def rename_team(app: ServicesDep, viewer: CurrentViewer, team_id: str) -> Response:
    name = viewer.form.changed_texts("name").get("name")
    try:
        team = await app.teams.rename(viewer.caller, team_id, name)
    except HoplineError as error:
        return await _page(app, viewer, team_id, error, keeps_typing=True)
    return viewer.redirect(f"/teams/{team.id}", viewer.gettext("Saved %(name)s.", name=team.name))


@router.post("/{team_id}/delete")
async def delete_team(app: ServicesDep, viewer: CurrentViewer, team_id: str) -> Response:
    try:
        await app.teams.delete(viewer.caller, team_id)
    except HoplineError as error:
        return await _page(app, viewer, team_id, error)
    return viewer.redirect("/teams", viewer.gettext("The team is deleted."))


@router.post("/{team_id}/members")
async def add_member(app: ServicesDep, viewer: CurrentViewer, team_id: str) -> Response:
    """Add the user whose email the viewer typed."""
    email, role = viewer.form.text("email"), viewer.form.text("role")
    try:
        member = await once(viewer, lambda: app.members.add(viewer.caller, team_id, email, role))
    except HoplineError as error:
        return await _page(app, viewer, team_id, error, keeps_typing=True)
    return _back_to_team(viewer, member, viewer.gettext("Added %(name)s.", name=member.user.email))


@router.post("/{team_id}/members/{user_id}")
async def change_role(
    app: ServicesDep, viewer: CurrentViewer, team_id: str, user_id: str
) -> Response:
    """Give a member the role that the viewer chose."""
    role = viewer.form.text("role")
    try:
        member = await app.members.change_role(viewer.caller, team_id, user_id, role)
    except HoplineError as error:
        return await _page(app, viewer, team_id, error)
    return _back_to_team(viewer, member, viewer.gettext("Saved %(name)s.", name=member.user.email))


@router.post("/{team_id}/members/{user_id}/delete")
async def remove_member(
    app: ServicesDep, viewer: CurrentViewer, team_id: str, user_id: str
) -> Response:
    try:
        member = await app.members.remove(viewer.caller, team_id, user_id)
    except HoplineError as error:
        return await _page(app, viewer, team_id, error)
    flash = viewer.gettext("%(name)s is no longer in the team.", name=member.user.email)
    # A manager who has removed themselves may not see the team's page any more.
    if member.id == viewer.caller.user_id:
        return viewer.redirect("/teams", flash)
    return _back_to_team(viewer, member, flash)


def _new_team_form(viewer: Viewer, error: HoplineError | None = None) -> Response:
    viewer.caller.require_all(TO_ADMINISTER_TEAMS, "add a team")
    return viewer.render("new_team.html", error)


async def _page(
    app: Services,
    viewer: Viewer,
    team_id: str,
    error: HoplineError | None = None,
    keeps_typing: bool = False,
    cursor: str = "",
) -> Response:
    """Render a team's page. With `keeps_typing`, the form that was sent shows what was typed."""
    caller = viewer.caller
    team, members = await app.teams.get(caller, team_id), None
    if may_see_members(caller, team.id):
        members = await app.members.page(caller, team_id, Paging(cursor=cursor))
    return viewer.render(
        "team.html",
        error,
        team=team,
        members=members,
        may_change_members=may_change_members(caller, team.id),
        may_administer=may_administer_teams(caller),
        typed=viewer.form if keeps_typing else None,
    )


def _back_to_team(viewer: Viewer, member: Member, flash: str) -> Response:
    return viewer.redirect(f"/teams/{member.membership.team_id}", flash)
