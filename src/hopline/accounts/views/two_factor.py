"""The pages for two-factor sign-in: the step at sign-in, and its settings in one's own account."""

import segno
from fastapi import APIRouter, Request, Response

from hopline.accounts import one_time_codes
from hopline.accounts.models import User
from hopline.accounts.service.two_factor import PendingSignIn
from hopline.accounts.views.entrance import admit, leading_to, render, wanted_page, with_session
from hopline.accounts.views.sessions import confirm_password
from hopline.core.errors import HoplineError, NotFoundError
from hopline.web import cookies
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import check_csrf
from hopline.web.viewer import CurrentGuest, CurrentViewer, Guest, Viewer

SETTINGS_PATH = "/account/two-factor"

router = APIRouter(prefix=SETTINGS_PATH, include_in_schema=False)
guest_router = APIRouter(include_in_schema=False)


@guest_router.api_route("/sign-in/two-factor", methods=["GET", "POST"])
async def second_step(request: Request, app: ServicesDep, guest: CurrentGuest) -> Response:
    """Ask for a code, or have the user enrol if they must and have not."""
    token = request.cookies.get(cookies.PENDING, "")
    try:
        pending = await app.two_factor.pending_sign_in(token)
    except NotFoundError as error:
        if await app.sessions.identify(request.cookies.get(cookies.SESSION, "")):
            return guest.redirect(wanted_page(guest))
        return guest.redirect(leading_to("/sign-in", wanted_page(guest)), guest.explain(error))
    fault = None
    if request.method == "POST":
        try:
            check_csrf(request, guest.form)
            return await _finish_sign_in(app, guest, pending, token)
        except HoplineError as error:
            fault = error
    setup = None if pending.is_enrolled else _setup(app, pending.user, token)
    return render(guest, "second_step.html", fault, setup=setup)


async def _finish_sign_in(
    app: Services, guest: Guest, pending: PendingSignIn, token: str
) -> Response:
    code, wanted = guest.form.text("otp"), wanted_page(guest)
    if pending.is_enrolled:
        session = await app.two_factor.finish_sign_in(token, code)
        response = guest.redirect(wanted)
    else:
        client = guest.request.state.client
        session, codes = await app.two_factor.enrol_and_sign_in(token, code, client)
        response = render(guest, "recovery_codes.html", codes=codes, way_on=wanted)
    return with_session(guest, response, pending.user, session)


@router.get("")
async def show_two_factor(app: ServicesDep, viewer: CurrentViewer) -> Response:
    return await _page(app, viewer)


@router.post("")
async def turn_on_two_factor(app: ServicesDep, viewer: CurrentViewer) -> Response:
    caller, session = viewer.caller, viewer.request.cookies[cookies.SESSION]
    try:
        if _needs_password(app, await app.users.own(caller)):
            await confirm_password(app, viewer)
        codes = await app.two_factor.enrol(caller, session, viewer.form.text("otp"))
    except HoplineError as error:
        return await _page(app, viewer, error)
    return viewer.render("recovery_codes.html", codes=codes, way_on=SETTINGS_PATH)


@router.post("/recovery-codes")
async def renew_recovery_codes(app: ServicesDep, viewer: CurrentViewer) -> Response:
    try:
        codes = await app.two_factor.renew_recovery_codes(viewer.caller, viewer.form.text("otp"))
    except HoplineError as error:
        return await _page(app, viewer, error)
    return viewer.render("recovery_codes.html", codes=codes, way_on=SETTINGS_PATH)


@router.post("/off")
async def turn_off_two_factor(app: ServicesDep, viewer: CurrentViewer) -> Response:
    try:
        session = await app.two_factor.turn_off(viewer.caller, viewer.form.text("otp"))
    except HoplineError as error:
        return await _page(app, viewer, error)
    user = await app.users.own(viewer.caller)
    if app.sessions.rules.requires_two_factor:
        return await admit(app, viewer, user, SETTINGS_PATH)  # This has them set up the next app.
    response = viewer.redirect(SETTINGS_PATH, viewer.gettext("Two-factor sign-in is off."))
    return with_session(viewer, response, user, session)


async def _page(app: Services, viewer: Viewer, error: HoplineError | None = None) -> Response:
    user = await app.users.own(viewer.caller)
    codes_left = await app.two_factor.recovery_codes_left(user.id)
    session = viewer.request.cookies[cookies.SESSION]
    return viewer.render(
        "two_factor.html",
        error,
        codes_left=codes_left,
        setup=_setup(app, user, session) if codes_left is None else None,
        needs_password=_needs_password(app, user),
        is_required=app.sessions.rules.requires_two_factor,
    )


def _needs_password(app: Services, user: User) -> bool:
    """Return whether enrolling needs the password, so that a passer-by cannot lock a user out."""
    return bool(user.password_hash) and app.sessions.rules.allows_passwords


def _setup(app: Services, user: User, browser_token: str) -> dict[str, str]:
    """Return the secret to type into an app, and the QR code to scan instead."""
    secret = one_time_codes.secret_for(browser_token)
    uri = one_time_codes.setup_uri(secret, user.email, app.sessions.rules.console_url)
    return {"secret": secret, "qr": segno.make_qr(uri).svg_data_uri(scale=4, light="white")}
