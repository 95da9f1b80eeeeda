"""The pages for setting up, signing in and out, and one's own password and keys."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from hopline.accounts.keys import KeyRequest
from hopline.accounts.model import Caller
from hopline.accounts.permissions import Permission
from hopline.admin.forms import COOKIE, form_page, go_to, page, refuse_forgery, typed_into
from hopline.admin.services import App, Services
from hopline.errors import HoplineError, NotFoundError, UnauthorizedError
from hopline.records import MAX_PAGE_SIZE, Paging

PATHS = ("/", "/setup", "/sign-in")

router = APIRouter(include_in_schema=False)

Typed = dict[str, str]


@router.api_route("/setup", methods=["GET", "POST"])
async def set_up(request: Request, app: App) -> Response:
    token = request.query_params.get("token", "").encode()
    is_right = hmac.compare_digest(token, app.setup_token.encode())
    if not is_right or await asyncio.to_thread(app.users.has_administrator):
        return page("gone", NotFoundError("This address is wrong, or has been used already."))

    async def make_administrator(typed: Typed) -> Response:
        fields = {name: typed.get(name, "") for name in ("email", "name", "password")}
        user = await app.users.add_first_administrator(fields)
        return go_to(request, "/", await app.sessions.begin(user))

    return await _form(request, "setup", make_administrator)


@router.api_route("/sign-in", methods=["GET", "POST"])
async def sign_in(request: Request, app: App) -> Response:
    async def check(typed: Typed) -> Response:
        email, password = typed.get("email", ""), typed.get("password", "")
        token = await app.sessions.sign_in(email, password, request.state.network)
        return go_to(request, "/", token)

    return await _form(request, "sign_in", check)


@router.api_route("/", methods=["GET", "POST"])
async def account(request: Request, app: App) -> Response:
    caller = await app.sessions.identify(request.cookies.get(COOKIE, ""))
    if caller is None:
        return go_to(request, "/sign-in")
    caller = replace(caller, network=request.state.network)
    if request.method == "GET":
        return await _account_page(request, app, caller)
    try:
        typed = await typed_into(request)
        refuse_forgery(request, typed)
        return await _act(request, app, caller, typed)
    except HoplineError as error:
        return await _account_page(request, app, caller, error)


async def _act(request: Request, app: Services, caller: Caller, typed: Typed) -> Response:
    match typed.get("action"):
        case "make_key":
            _, secret = await app.keys.add(caller, KeyRequest(typed.get("name", "")))
            return await _account_page(request, app, caller, new_key=secret)
        case "revoke_key":
            await app.keys.revoke(caller, typed.get("key_id", ""))
        case "change_password":
            try:
                await app.sessions.check(caller.name, typed.get("present", ""), caller.network)
            except UnauthorizedError:
                raise UnauthorizedError("The present password is wrong.") from None
            await app.users.set_own_password(caller, typed.get("password", ""))
        case "sign_out":
            await app.sessions.end(request.cookies[COOKIE])
            return go_to(request, "/sign-in", "")
    return go_to(request, "/")


async def _account_page(
    request: Request,
    app: Services,
    caller: Caller,
    error: HoplineError | None = None,
    new_key: str = "",
) -> Response:
    keys = []
    if caller.may(Permission.KEYS_READ):
        keys = (await app.keys.page(caller, Paging(MAX_PAGE_SIZE), only_own=True)).items
    return form_page(
        request,
        "account",
        error,
        email=caller.name,
        keys=keys,
        new_key=new_key,
        may_make_keys=caller.may(Permission.KEYS_WRITE),
    )


async def _form(
    request: Request, name: str, submit: Callable[[Typed], Awaitable[Response]]
) -> Response:
    """Shows a form, or takes it, or shows it again with the reason and what was typed."""
    if request.method == "GET":
        return form_page(request, name, typed={})
    typed = await typed_into(request)
    try:
        refuse_forgery(request, typed)
        return await submit(typed)
    except HoplineError as error:
        return form_page(request, name, error, typed=typed)
