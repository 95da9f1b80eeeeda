"""The REST routes for roles and permissions."""

from typing import Annotated, NotRequired

from fastapi import APIRouter, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.accounts.models import Role
from hopline.accounts.service.roles import is_useless
from hopline.auth.models import MEANINGS, Permission
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import STRICT, Listed, Names, on_one_page

router = APIRouter(tags=["roles"])


@with_config(STRICT)
class RoleChanges(TypedDict):
    """The permissions that replace those of the role."""

    permissions: Annotated[Names, Field(examples=[["links:read"]])]


class NewRole(RoleChanges):
    """A role to create. Its name is also its id."""

    name: Annotated[str, Field(examples=["editor"])]


class RoleView(TypedDict):
    """A built-in or custom role."""

    id: str
    name: str
    permissions: tuple[Permission, ...]
    is_built_in: bool
    warning: NotRequired[Annotated[str, Field(description="Present if it allows nothing alone.")]]


class PermissionView(TypedDict):
    """A permission, and whether the calling key has it."""

    name: Permission
    meaning: str
    is_granted: bool


@router.get("/permissions")
async def list_permissions(caller: CurrentCaller) -> Listed[PermissionView]:
    """List all permissions, and whether the calling key has each."""
    return on_one_page(
        PermissionView(name=name, meaning=meaning, is_granted=caller.may(name))
        for name, meaning in MEANINGS.items()
    )


@router.post("/roles", status_code=201)
async def add_role(app: ServicesDep, caller: CurrentCaller, role: NewRole) -> RoleView:
    """Create a role. Needs `roles:write`, and every permission that the role gives."""
    return _view(await app.roles.add(caller, role["name"], role["permissions"]))


@router.get("/roles")
async def list_roles(app: ServicesDep, caller: CurrentCaller) -> Listed[RoleView]:
    """List the built-in and custom roles, on one page. Needs `users:read`."""
    return on_one_page(map(_view, await app.roles.all(caller)))


@router.get("/roles/{name}")
async def get_role(app: ServicesDep, caller: CurrentCaller, name: str) -> RoleView:
    """Get a role by its name. Needs `users:read`."""
    return _view(await app.roles.get(caller, name))


@router.patch("/roles/{name}")
async def edit_role(
    app: ServicesDep, caller: CurrentCaller, name: str, changes: RoleChanges
) -> RoleView:
    """Replace a custom role's permissions. Needs `roles:write`."""
    return _view(await app.roles.edit(caller, name, changes["permissions"]))


@router.delete("/roles/{name}", status_code=204)
async def delete_role(app: ServicesDep, caller: CurrentCaller, name: str) -> Response:
    """Delete a custom role that no user has. Needs `roles:write`."""
    await app.roles.delete(caller, name)
    return Response(status_code=204)


def _view(role: Role) -> RoleView:
    view: RoleView = {
        "id": role.name,
        "name": role.name,
        "permissions": role.permissions,
        "is_built_in": role.is_built_in,
    }
    if is_useless(role.permissions):
        view["warning"] = "This role allows nothing by itself."
    return view
