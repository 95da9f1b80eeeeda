"""The console's pages for roles."""

from collections.abc import Sequence

from fastapi import APIRouter, Response

from hopline.accounts.models import Role
from hopline.accounts.service.roles import is_useless, may_change_role
from hopline.auth.models import Permission
from hopline.core.errors import HoplineError, NotFoundError, invalid_field
from hopline.web.deps import Services, ServicesDep
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/roles", include_in_schema=False)

# No role's name starts with a hyphen, but a role may be called "new".
NEW_ROLE_PATH = "/-/new"

_READ_ONLY = [permission for permission in Permission if ":read" in permission]


@router.get("")
async def list_roles(app: ServicesDep, viewer: CurrentViewer) -> Response:
    roles = await app.roles.all(viewer.caller)
    changeable = [role for role in roles if may_change_role(viewer.caller, role)]
    return viewer.render("roles.html", roles=roles, changeable=changeable)


@router.get(NEW_ROLE_PATH)
async def new_role(app: ServicesDep, viewer: CurrentViewer) -> Response:
    return await _page(app, viewer)


@router.post(NEW_ROLE_PATH)
async def add_role(app: ServicesDep, viewer: CurrentViewer) -> Response:
    name, permissions = viewer.form.text("name").strip(), viewer.form.getlist("permissions")
    if viewer.form.text("scope") == "read":
        permissions = [each for each in _READ_ONLY if viewer.caller.may(each)]
    try:
        _require_some(viewer, permissions)
        role = await once(viewer, lambda: app.roles.add(viewer.caller, name, permissions))
    except HoplineError as error:
        return await _page(app, viewer, error=error)
    return _back_to_roles(viewer, role, viewer.gettext("Added %(name)s.", name=name))


@router.get("/{name}")
async def show_role(app: ServicesDep, viewer: CurrentViewer, name: str) -> Response:
    return await _page(app, viewer, name)


@router.post("/{name}")
async def edit_role(app: ServicesDep, viewer: CurrentViewer, name: str) -> Response:
    old = await _role_of_form(app, viewer, name)
    try:
        permissions = viewer.form.merge_checkboxes("permissions", old.permissions)
        _require_some(viewer, permissions)
        role = await app.roles.edit(viewer.caller, name, permissions)
    except HoplineError as error:
        return await _page(app, viewer, name, error)
    return _back_to_roles(viewer, role, viewer.gettext("Saved %(name)s.", name=name))


@router.post("/{name}/delete")
async def delete_role(app: ServicesDep, viewer: CurrentViewer, name: str) -> Response:
    await _role_of_form(app, viewer, name)
    try:
        await app.roles.delete(viewer.caller, name)
    except HoplineError as error:
        return await _page(app, viewer, name, error)
    return viewer.redirect("/roles", viewer.gettext("The role is deleted."))


def _require_some(viewer: Viewer, permissions: Sequence[str]) -> None:
    """Refuse a role without permissions. The API accepts one, with a warning."""
    viewer.caller.require(Permission.ROLES_WRITE)
    if not permissions:
        raise invalid_field("permissions", "must have at least one box ticked")


def _back_to_roles(viewer: Viewer, role: Role, flash: str) -> Response:
    if is_useless(role.permissions):
        flash = viewer.gettext(
            "Saved %(name)s. It allows nothing by itself, and only widens a user's other roles.",
            name=role.name,
        )
    return viewer.redirect("/roles", flash)


async def _role_of_form(app: Services, viewer: Viewer, name: str) -> Role:
    """Return the role, unless the form was for a deleted one that had the same name."""
    role = await app.roles.get(viewer.caller, name)
    if viewer.form.text("role_id") not in ("", str(role.id)):
        raise NotFoundError("This role has been deleted, and another now has its name.")
    return role


async def _page(
    app: Services, viewer: Viewer, name: str | None = None, error: HoplineError | None = None
) -> Response:
    """Render the form for a role, or for a new one if there is no name."""
    viewer.caller.require(Permission.ROLES_WRITE)
    role = None if name is None else await app.roles.get(viewer.caller, name)
    may_change = role is None or may_change_role(viewer.caller, role)
    return viewer.render("role.html", error, role=role, may_change=may_change)
