"""The pages for a forgotten password, a password reset, and the operator's sign-in address."""

from fastapi import APIRouter, HTTPException, Request, Response

from hopline.accounts.models import Purpose
from hopline.accounts.views.entrance import admit, render
from hopline.core.errors import HoplineError, NotFoundError
from hopline.web import cookies
from hopline.web.deps import ServicesDep
from hopline.web.forms import check_csrf
from hopline.web.viewer import CurrentGuest

# A GET spends no token, because mail scanners and chat previews send one.
guest_router = APIRouter(include_in_schema=False)


@guest_router.api_route("/forgot-password", methods=["GET", "POST"])
async def forgot_password(request: Request, app: ServicesDep, guest: CurrentGuest) -> Response:
    if not app.recovery.offers_self_service:
        raise HTTPException(404)
    if request.method == "GET":
        return guest.render("forgot_password.html")
    try:
        check_csrf(request, guest.form)
        await app.recovery.forgot(guest.form.text("email"), request.state.client, guest.say)
    except HoplineError as error:
        return guest.render("forgot_password.html", error)
    flash = guest.gettext(
        "If that email has an account with a password, a mail is on its way. "
        "If none arrives, ask an administrator."
    )
    return guest.redirect("/sign-in", flash)


@guest_router.api_route("/reset-password", methods=["GET", "POST"])
async def reset_password(
    request: Request, app: ServicesDep, guest: CurrentGuest, token: str = ""
) -> Response:
    """Set a new password. The user then signs in as usual, with their second factor."""
    try:
        user = await app.recovery.user_of(token, Purpose.PASSWORD_RESET)
    except NotFoundError as error:
        return render(guest, "address_ended.html", error)
    if request.method == "GET":
        return render(guest, "reset_password.html", user=user)
    try:
        check_csrf(request, guest.form)
        password = guest.form.text("password")
        user = await app.recovery.set_password(token, password, request.state.client)
    except HoplineError as error:
        return render(guest, "reset_password.html", error, user=user)
    flash = guest.gettext("Your password is changed. Sign in with the new one.")
    response = guest.redirect("/sign-in", flash)
    cookies.remember_device(request, response, user)
    return response


@guest_router.api_route("/sign-in/once", methods=["GET", "POST"])
async def sign_in_once(
    request: Request, app: ServicesDep, guest: CurrentGuest, token: str = ""
) -> Response:
    try:
        user = await app.recovery.user_of(token, Purpose.SIGN_IN)
    except NotFoundError as error:
        return render(guest, "address_ended.html", error)
    if request.method == "GET":
        return render(guest, "sign_in_once.html", email=user.email)
    try:
        check_csrf(request, guest.form)
        return await admit(app, guest, await app.recovery.spend_sign_in(token))
    except HoplineError as error:
        return render(guest, "sign_in_once.html", error, email=user.email)
