"""What the HTML forms on the admin port share: pages, the cookie, and the defence against CSRF."""

import base64
import hashlib
import hmac
import secrets
from pathlib import Path
from urllib.parse import parse_qsl

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from hopline.accounts.sessions import LIFETIME
from hopline.admin.problems import headers_for, status_of
from hopline.errors import ForbiddenError, HoplineError

COOKIE = "hopline_session"

_FOLDER = Path(__file__).parent / "templates"
_STYLE = (_FOLDER / "style.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def page(name: str, error: HoplineError | None = None, **values: object) -> Response:
    body = _TEMPLATES.get_template(f"{name}.html").render(style=_STYLE, error=error, **values)
    if error is None:
        return HTMLResponse(body, headers=_HEADERS)
    return HTMLResponse(body, status_of(error), _HEADERS | headers_for(error))


def form_page(
    request: Request, name: str, error: HoplineError | None = None, **values: object
) -> Response:
    """Before a sign-in, the cookie holds a random value that only the form's token rests on."""
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe(32)
    response = page(name, error, form_token=_form_token(cookie), **values)
    if cookie != request.cookies.get(COOKIE):
        _set_cookie(request, response, cookie)
    return response


def go_to(request: Request, path: str, session_token: str | None = None) -> Response:
    response = RedirectResponse(path, 303)
    if session_token is not None:
        _set_cookie(request, response, session_token)
    return response


async def typed_into(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


def refuse_forgery(request: Request, typed: dict[str, str]) -> None:
    # Not the token alone, because another port of this host can set the cookie.
    refuse_other_sites(request)
    cookie, token = request.cookies.get(COOKIE, ""), typed.get("form_token", "")
    if not (cookie and hmac.compare_digest(token.encode(), _form_token(cookie).encode())):
        raise ForbiddenError("This form was out of date. Try again.")


def refuse_other_sites(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise ForbiddenError("This was sent from another site's page.")


def _form_token(cookie: str) -> str:
    return hmac.new(cookie.encode(), b"form", "sha256").hexdigest()


def _set_cookie(request: Request, response: Response, value: str) -> None:
    # Hopline never sees TLS itself. Over plain HTTP a browser would drop a Secure cookie.
    schemes = (request.headers.get(name, "") for name in ("origin", "x-forwarded-proto"))
    is_secure = any(scheme.startswith("https") for scheme in schemes)
    max_age = LIFETIME if value else 0
    response.set_cookie(COOKIE, value, max_age, secure=is_secure, httponly=True, samesite="lax")
