"""The REST routes for users."""

from datetime import datetime
from typing import Annotated, NotRequired

from fastapi import APIRouter, Query, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.accounts.mail import Delivery
from hopline.accounts.models import SignInMethods, User
from hopline.accounts.service.recovery import OneTimeAddress
from hopline.web.deps import CurrentCaller, Services, ServicesDep
from hopline.web.schemas import STRICT, Listed, Names, PageParameters, as_time, listed

router = APIRouter(tags=["users"])


@with_config(STRICT)
class NewUser(TypedDict):
    """A user to create."""

    email: Annotated[str, Field(examples=["editor@example.com"])]
    name: Annotated[str, Field(examples=["Editor"])]
    password: NotRequired[Annotated[str, Field(description="8 to 256 characters.")]]
    roles: NotRequired[Annotated[Names, Field(description="By default, member.")]]


@with_config(STRICT)
class UserChanges(TypedDict, total=False):
    """Changes to a user. Fields that are left out stay as they are."""

    email: str
    name: Annotated[str, Field(examples=["Editor"])]
    password: str
    roles: Names
    enabled: Annotated[bool, Field(description="False ends their keys and sign-ins for good.")]
    disable_links: Annotated[bool, Field(description="Also disables all links that they own.")]


class UserParameters(PageParameters):
    """The filter and the paging of a list of users."""

    email: str = ""


class UserView(TypedDict):
    """A user's account."""

    id: str
    email: str
    name: str
    roles: tuple[str, ...]
    enabled: bool
    is_email_unproven: bool
    has_password: bool
    two_factor: bool
    single_sign_on: bool
    created_at: datetime


class AddressView(TypedDict):
    """An address that works once, and is shown only this once."""

    url: str
    expires_at: datetime
    mail: Delivery


@router.post("/users", status_code=201)
async def add_user(app: ServicesDep, caller: CurrentCaller, user: NewUser) -> UserView:
    """Create a user. Needs `users:write`, and every permission of the user's roles."""
    return await _view_of(app, await app.users.add(caller, user))


@router.get("/users")
async def list_users(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[UserParameters, Query()]
) -> Listed[UserView]:
    """List users, newest first. Needs `users:read`."""
    page = await app.users.page(caller, query.paging, query.email)
    methods = await app.users.sign_in_methods([user.id for user in page.items])
    return listed(page, lambda user: _view(user, methods[user.id]))


@router.get("/users/{user_id}")
async def get_user(app: ServicesDep, caller: CurrentCaller, user_id: str) -> UserView:
    """Get a user. Needs `users:read`."""
    return await _view_of(app, await app.users.get(caller, user_id))


@router.patch("/users/{user_id}")
async def edit_user(
    app: ServicesDep, caller: CurrentCaller, user_id: str, changes: UserChanges
) -> UserView:
    """Change the fields that are sent. A new password signs the user out. Needs `users:write`."""
    if disables_links := changes.pop("disable_links", False):
        app.link_editor.allow_disabling_all(caller)
    user = await app.users.edit(caller, user_id, changes)
    if disables_links:
        await app.link_editor.disable_all(caller, user.id)
    return await _view_of(app, user)


@router.delete("/users/{user_id}", status_code=204)
async def delete_user(app: ServicesDep, caller: CurrentCaller, user_id: str) -> Response:
    """Delete a user, with their keys and sign-ins. Their links stay. Needs `users:write`."""
    await app.users.delete(caller, user_id)
    return Response(status_code=204)


@router.post("/users/{user_id}/password-reset", status_code=201)
async def reset_password(app: ServicesDep, caller: CurrentCaller, user_id: str) -> AddressView:
    """Make and mail an address at which a user chooses a new password. Needs `users:write`."""
    return _address_view(await app.recovery.reset(caller, user_id))


@router.post("/users/{user_id}/sign-in-address", status_code=201)
async def make_sign_in_address(
    app: ServicesDep, caller: CurrentCaller, user_id: str
) -> AddressView:
    """Make an address that signs a user in. Needs the data folder's token or `ADMIN_KEY`."""
    return _address_view(await app.recovery.make_sign_in(caller, user_id))


@router.delete("/users/{user_id}/two-factor", status_code=204)
async def reset_two_factor(app: ServicesDep, caller: CurrentCaller, user_id: str) -> Response:
    """Remove a user's second factor, and sign them out. Needs `users:write`."""
    await app.two_factor.reset(caller, user_id)
    return Response(status_code=204)


@router.delete("/users/{user_id}/single-sign-on", status_code=204)
async def unlink_identity(app: ServicesDep, caller: CurrentCaller, user_id: str) -> Response:
    """Unlink a user from the provider, and sign them out. Needs `users:write`."""
    await app.single_sign_on.unlink(caller, user_id)
    return Response(status_code=204)


def _address_view(address: OneTimeAddress) -> AddressView:
    return {"url": address.url, "expires_at": as_time(address.expires_at), "mail": address.mail}


async def _view_of(app: Services, user: User) -> UserView:
    return _view(user, (await app.users.sign_in_methods([user.id]))[user.id])


def _view(user: User, methods: SignInMethods) -> UserView:
    return {
        "id": str(user.id),
        "email": user.email,
        "name": user.name,
        "roles": user.roles,
        "enabled": user.enabled,
        "is_email_unproven": user.is_email_unproven,
        "has_password": bool(user.password_hash),
        "two_factor": methods.has_second_factor,
        "single_sign_on": methods.has_identity,
        "created_at": as_time(user.created_at),
    }
