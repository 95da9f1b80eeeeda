"""The console's pages for users."""

from typing import Any

from fastapi import APIRouter, Response

from hopline.accounts.models import User
from hopline.accounts.reach import reaches
from hopline.accounts.service.users import may_change_user
from hopline.accounts.views.hand_over import has_links_to_hand_over
from hopline.auth.models import TO_EDIT_ALL_LINKS, Permission
from hopline.core.errors import HoplineError, NotFoundError, invalid_field
from hopline.core.records import Paging
from hopline.links.access import TO_HAND_OVER
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import Form
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/users", include_in_schema=False)


@router.get("")
async def list_users(
    app: ServicesDep, viewer: CurrentViewer, q: str = "", cursor: str = ""
) -> Response:
    page = await app.users.page(viewer.caller, Paging(cursor=cursor), text=q)
    methods = await app.users.sign_in_methods([user.id for user in page.items])
    may_hand_over = viewer.caller.may_all(TO_HAND_OVER)
    return viewer.render("users.html", page=page, q=q, methods=methods, may_hand_over=may_hand_over)


@router.get("/new")
async def new_user(app: ServicesDep, viewer: CurrentViewer) -> Response:
    return await _page(app, viewer)


@router.post("/new")
async def add_user(app: ServicesDep, viewer: CurrentViewer) -> Response:
    try:
        user = await once(viewer, lambda: app.users.add(viewer.caller, _fields(viewer.form)))
    except HoplineError as error:
        return await _page(app, viewer, error=error)
    return viewer.redirect("/users", viewer.gettext("Added %(name)s.", name=user.email))


@router.get("/{user_id}")
async def show_user(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    try:
        return await _page(app, viewer, user_id)
    except NotFoundError:
        if await has_links_to_hand_over(app, viewer.caller, user_id):
            return viewer.redirect(f"/users/{user_id}/hand-over")
        raise


@router.post("/{user_id}")
async def edit_user(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    try:
        old = await app.users.get(viewer.caller, user_id)
        user = await app.users.edit(viewer.caller, user_id, _changes(viewer, old))
    except HoplineError as error:
        return await _page(app, viewer, user_id, error)
    next_page = "/account" if user.id == viewer.caller.user_id else "/users"
    return viewer.redirect(next_page, viewer.gettext("Saved %(name)s.", name=user.email))


@router.post("/{user_id}/switch")
async def switch_user(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    """Enable or disable a user."""
    try:
        user = await app.users.edit(viewer.caller, user_id, {"enabled": "on" in viewer.form})
    except HoplineError as error:
        return await _page(app, viewer, user_id, error)
    if user.enabled:
        flash = viewer.gettext("%(name)s can sign in again.", name=user.email)
    else:
        flash = viewer.gettext("%(name)s is disabled. Their links go on working.", name=user.email)
        if await has_links_to_hand_over(app, viewer.caller, user_id):
            return viewer.redirect(f"/users/{user.id}/hand-over", flash)
    return viewer.redirect(f"/users/{user.id}", flash)


@router.post("/{user_id}/password-reset")
async def reset_users_password(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    try:
        made = await once(viewer, lambda: app.recovery.reset(viewer.caller, user_id, viewer.say))
    except HoplineError as error:
        return await _page(app, viewer, user_id, error)
    return viewer.render(
        "address_made.html",
        heading=viewer.gettext("Password reset for %(email)s", email=made.user.email),
        url=made.url,
        mail=made.mail,
        expires_at=made.expires_at,
        way_back=f"/users/{made.user.id}",
    )


@router.post("/{user_id}/reset-two-factor")
async def reset_two_factor(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    user = await app.two_factor.reset(viewer.caller, user_id)
    return viewer.redirect(f"/users/{user.id}", viewer.gettext("Two-factor sign-in is off."))


@router.post("/{user_id}/unlink")
async def unlink_identity(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    user = await app.single_sign_on.unlink(viewer.caller, user_id)
    return viewer.redirect(f"/users/{user.id}", viewer.gettext("Single sign-on is unlinked."))


@router.post("/{user_id}/disable-links")
async def disable_links(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    """Disable all links that a user owns."""
    user = await app.users.get(viewer.caller, user_id)
    await app.link_editor.disable_all(viewer.caller, user.id)
    flash = viewer.gettext("All links of %(name)s are disabled.", name=user.email)
    return viewer.redirect(f"/users/{user.id}", flash)


@router.post("/{user_id}/delete")
async def delete_user(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    try:
        await app.users.delete(viewer.caller, user_id)
    except HoplineError as error:
        return await _page(app, viewer, user_id, error)
    has_links = await has_links_to_hand_over(app, viewer.caller, user_id)
    next_page = f"/users/{user_id}/hand-over" if has_links else "/users"
    return viewer.redirect(next_page, viewer.gettext("The user is deleted."))


async def _page(
    app: Services, viewer: Viewer, user_id: str | None = None, error: HoplineError | None = None
) -> Response:
    """Render the form for a user, or for a new one if there is no id."""
    caller = viewer.caller
    if user_id is None:
        caller.require(Permission.USERS_WRITE)
    user = None if user_id is None else await app.users.get(caller, user_id)
    roles = await app.roles.all(caller)
    team_roles = await app.users.team_roles(caller, user.id) if user else {}
    return viewer.render(
        "user.html",
        error,
        user=user,
        roles=roles,
        # Only teams that the viewer may see are named.
        teams=[(team, team_roles[team.id]) for team in viewer.teams if team.id in team_roles],
        methods=user and (await app.users.sign_in_methods([user.id]))[user.id],
        allows_passwords=app.sessions.rules.allows_passwords,
        may_open=all(reaches(caller, *each) for each in team_roles.items()),
        may_hand_over=caller.may_all(TO_HAND_OVER),
        may_change=may_change_user(caller, user, roles),
        may_disable_links=caller.may_all(TO_EDIT_ALL_LINKS),
    )


def _fields(form: Form) -> dict[str, Any]:
    texts = {name: form.text(name) for name in ("name", "email")}
    return {**texts, "password": form.get("password"), "roles": form.getlist("roles")}


def _changes(viewer: Viewer, user: User) -> dict[str, Any]:
    """Return the fields that the form changed. Giving up one's own roles needs a confirmation."""
    form = viewer.form
    roles = form.merge_checkboxes("roles", user.roles)
    if user.id == viewer.caller.user_id and {*user.roles} - {*roles} and "is_sure" not in form:
        raise invalid_field(
            "roles", "that you unticked are your own. To give them up, confirm below"
        )
    changes = {**form.changed_texts("name", "email"), "password": form.text("password") or None}
    return changes if roles == list(user.roles) else {**changes, "roles": roles}
