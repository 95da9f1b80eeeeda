"""Turns errors in the console into HTML pages and redirects."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hopline.core.errors import HoplineError, UnavailableError
from hopline.web.errors import headers_for, log_outage, status_of
from hopline.web.forms import RepeatedFormError
from hopline.web.rendering import with_query
from hopline.web.requests import RefusedError
from hopline.web.viewer import Guest, SignInNeededError, StaleFormError, identify

# These keep an address that holds a secret out of `Referer` headers and search engines.
SECRET_ADDRESS_HEADERS = {
    "Referrer-Policy": "strict-origin",
    "X-Robots-Tag": "noindex, nofollow, noarchive",
}


def answer_errors_with_pages(console: FastAPI) -> None:
    """Install the console's exception handlers."""

    @console.exception_handler(SignInNeededError)
    async def sign_in_first(request: Request, error: SignInNeededError) -> Response:
        guest = Guest(request)
        wanted = None if guest.here == "/" else _page_behind(guest.here)
        return guest.redirect(with_query("/sign-in", next=wanted))

    @console.exception_handler(StaleFormError)
    async def offer_again(request: Request, error: StaleFormError) -> Response:
        response = (await _viewer_or_guest(request)).render("stale_form.html", sent=error.form)
        response.status_code = 403
        return response

    @console.exception_handler(RepeatedFormError)
    async def show_what_was_made(request: Request, error: RepeatedFormError) -> Response:
        guest, section = Guest(request), request.scope["path"].split("/")[1]
        notice = guest.gettext("You had sent this form already, so nothing was made a second time.")
        return guest.redirect(f"/{section}", notice)

    @console.exception_handler(HoplineError)
    async def hopline_error(request: Request, error: HoplineError) -> Response:
        log_outage(error, "page refused")
        viewer = await _viewer_or_guest(request)
        response = _error_page(viewer, status_of(error), viewer.explain(error))
        response.headers.update(headers_for(error))
        return response

    @console.exception_handler(HTTPException)
    async def http_error(request: Request, error: HTTPException) -> Response:
        response = _error_page(await _viewer_or_guest(request), error.status_code)
        response.headers.update(error.headers or {})
        return response

    @console.exception_handler(RequestValidationError)
    async def validation_error(request: Request, error: RequestValidationError) -> Response:
        return _error_page(await _viewer_or_guest(request), 422)

    @console.exception_handler(RefusedError)
    async def refused(request: Request, error: RefusedError) -> Response:
        return _error_page(await _viewer_or_guest(request), error.document["status"])

    @console.exception_handler(ClientDisconnect)
    async def disconnected(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @console.exception_handler(Exception)
    async def unexpected_error(request: Request, error: Exception) -> Response:
        return _error_page(Guest(request), 500)


def _page_behind(address: str) -> str:
    """Return the page that offers the CSV file at an address, or else the address itself.

    A sign-in that ended in a download would leave the browser showing the sign-in form.
    """
    path, mark, query = address.partition("?")
    page = path.rpartition("/")[0]
    return f"{page}{mark}{query}" if page and path.endswith(".csv") else address


async def _viewer_or_guest(request: Request) -> Guest:
    """Identify the viewer, so that an error page can show their menu. Fall back to a guest."""
    try:
        return await identify(request)
    except (SignInNeededError, UnavailableError):
        return Guest(request)


def _error_page(viewer: Guest, status: int, reason: str = "") -> Response:
    is_public = viewer.request.scope["path"] == "/public/"
    response = viewer.render(
        "failure.html", status=status, reason=reason, root="" if is_public else "/"
    )
    response.status_code = status
    if "token" in viewer.request.query_params:
        response.headers.update(SECRET_ADDRESS_HEADERS)
    return response
