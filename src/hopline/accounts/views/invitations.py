"""The console's pages for inviting people, and the page at which they accept."""

from fastapi import APIRouter, Request, Response

from hopline.accounts.service.invitations import InvitationRequest, may_revoke
from hopline.accounts.team_access import may_change_members
from hopline.accounts.views.entrance import admit, leading_to, render
from hopline.auth.models import Permission
from hopline.core.errors import HoplineError, NotFoundError
from hopline.core.records import Paging
from hopline.web import cookies
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import check_csrf
from hopline.web.rendering import with_query
from hopline.web.submissions import once
from hopline.web.viewer import CurrentGuest, CurrentViewer, Guest, Viewer

router = APIRouter(prefix="/invitations", include_in_schema=False)
guest_router = APIRouter(include_in_schema=False)


@router.get("")
async def list_invitations(app: ServicesDep, viewer: CurrentViewer, cursor: str = "") -> Response:
    return await _page(app, viewer, cursor)


@router.post("")
async def invite(app: ServicesDep, viewer: CurrentViewer) -> Response:
    form = viewer.form
    team = form.text("team") or None
    team_role = (form.text("team_role") or None) if team else None
    request = InvitationRequest(form.text("email"), form.getlist("roles"), team, team_role)
    try:
        sent = await once(
            viewer, lambda: app.invitations.invite(viewer.caller, request, viewer.say)
        )
    except HoplineError as error:
        return await _page(app, viewer, error=error)
    return viewer.render(
        "address_made.html",
        heading=viewer.gettext("Invitation for %(email)s", email=sent.invitation.email),
        url=sent.url,
        mail=sent.mail,
        expires_at=sent.invitation.expires_at,
        way_back=viewer.in_team("/invitations"),
    )


@router.post("/{invitation_id}/delete")
async def revoke_invitation(
    app: ServicesDep, viewer: CurrentViewer, invitation_id: str
) -> Response:
    invitation = await app.invitations.revoke(viewer.caller, invitation_id)
    flash = viewer.gettext("The invitation for %(email)s is revoked.", email=invitation.email)
    return viewer.redirect(viewer.in_team("/invitations"), flash)


async def _page(
    app: Services, viewer: Viewer, cursor: str = "", error: HoplineError | None = None
) -> Response:
    """Render the form and the pending invitations, of the chosen team if there is one."""
    caller = viewer.caller
    teams = [team for team in viewer.teams if may_change_members(caller, team.id)]
    chosen = viewer.chosen_team
    if not (viewer.team or caller.may(Permission.USERS_READ)) and teams:
        chosen = teams[0]
    page = await app.invitations.page(
        caller, Paging(cursor=cursor), str(chosen.id) if chosen else None
    )
    team_ids = {each.team_id for each in page.items if each.team_id}
    gives_roles = caller.may_all([Permission.USERS_READ, Permission.USERS_WRITE])
    return viewer.render(
        "invitations.html",
        error,
        page=page,
        teams=teams,
        chosen=chosen,
        roles=await app.roles.all(caller) if gives_roles else [],
        team_names=await app.directory.team_names(team_ids),
        revocable={each.id for each in page.items if may_revoke(caller, each)},
    )


@guest_router.api_route("/invitation", methods=["GET", "POST"])
async def accept_invitation(
    request: Request, app: ServicesDep, guest: CurrentGuest, token: str = ""
) -> Response:
    """Show an invitation, and accept it. A GET spends nothing, because mail scanners send one."""
    try:
        offer = await app.invitations.offer(token)
    except NotFoundError as error:
        return render(guest, "address_ended.html", error)
    caller = await app.sessions.identify(request.cookies.get(cookies.SESSION, ""))
    is_invited = caller is not None and caller.name == offer.invitation.email
    fault = None
    if request.method == "POST":
        try:
            check_csrf(request, guest.form)
            if caller and offer.has_account:
                await app.invitations.accept_as(caller, token)
                return guest.redirect(with_query("/links", team=offer.invitation.team_id))
            return await _accept_as_new(app, guest, token)
        except HoplineError as error:
            fault = error
    return render(
        guest,
        "invitation.html",
        fault,
        offer=offer,
        is_invited=is_invited,
        sign_in_url=leading_to("/sign-in", with_query("/invitation", token=token)),
        sso_url=app.single_sign_on.start_url,
        allows_passwords=app.sessions.rules.allows_passwords,
    )


async def _accept_as_new(app: Services, guest: Guest, token: str) -> Response:
    name, password = guest.form.text("name"), guest.form.text("password")
    user = await app.invitations.accept_as_new(token, name, password, guest.request.state.client)
    return await admit(app, guest, user)
