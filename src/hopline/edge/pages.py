"""Renders the HTML pages that visitors see, from Hopline's templates or an operator's own.

Operators override the files in `templates/` by name. So the files' names, the members of
`StatusPage` and the variables passed to templates must not change.
"""

import base64
import hashlib
import logging
import traceback
from collections.abc import Mapping
from enum import Enum, unique
from pathlib import Path
from urllib.parse import urlsplit

import jinja2

from hopline.core.errors import SetupError
from hopline.core.files import read_text, read_toml
from hopline.core.headers import LANGUAGES, page_language
from hopline.core.logs import OutageLogger
from hopline.core.urls import is_web_url, scheme_of, unicode_hostname
from hopline.edge.http.messages import Request, Response, uncached
from hopline.edge.receipts import with_nonce
from hopline.links.models import Card
from hopline.safety.models import MAX_DETAILS_LENGTH, Finding, FindingSource, Reason, Threat

log = logging.getLogger(__name__)

_BUILT_IN = Path(__file__).parent / "templates"

RETRY_AFTER = 5  # seconds, for a 503
_FORM_PAGES = ("password", "continue", "report")
_FURTHER_READING = {
    Threat.PHISHING: "https://www.antiphishing.org",
    Threat.MALWARE: "https://developers.google.com/search/docs/monitor-debug/security/malware",
    Threat.UNWANTED: "https://www.google.com/about/company/unwanted-software-policy.html",
}
_ADVISORIES = {
    FindingSource.SAFE_BROWSING: "https://developers.google.com/safe-browsing/v4/advisory",
    FindingSource.WEB_RISK: "https://docs.cloud.google.com/web-risk/docs/advisory",
}


@unique  # two members with the same status would silently become one page
class StatusPage(Enum):
    """A page that is the same for every link. Its value is its HTTP status."""

    reported = 200
    blocked = 403
    not_found = 404
    ended = 410
    limited = 429
    unavailable = 503


class Theme:
    """Hopline's templates, texts and style, with an operator's own files laid over them.

    All files are read once, so an edit takes a restart and cannot break a running edge.
    """

    def __init__(self, operator_folder: Path | None) -> None:
        if operator_folder and not operator_folder.is_dir():
            raise SetupError(f"TEMPLATES: there is no folder {operator_folder}")
        self._folders = [_BUILT_IN, operator_folder] if operator_folder else [_BUILT_IN]
        self._files = {
            file.name: file for folder in self._folders for file in folder.glob("[!.]*.html")
        }
        self._sources = {name: _read(file) for name, file in self._files.items()}
        self._unused = {name for name, file in self._files.items() if file.parent != _BUILT_IN}
        self._templates = jinja2.Environment(
            loader=jinja2.FunctionLoader(self._load),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._texts = {language: self._read_texts(language) for language in LANGUAGES}
        self._style = "".join(map(_read, self._layers("style.css")))
        self.csp_header = _csp_header(self._style)
        self.robots = _read(self._layers("robots.txt")[-1])

    def render(self, page: str, language: str, **values: object) -> str:
        """Return the page's HTML. A page without a template of its own uses `notice.html`.

        Any fault in a template raises a `SetupError` that names the file and the line.
        """
        name = f"{page}.html" if f"{page}.html" in self._files else "notice.html"
        text = self._texts[language][page]
        try:
            template = self._templates.get_template(name)
            return template.render(
                page=page, language=language, style=self._style, text=text, **values
            )
        except Exception as error:  # noqa: BLE001 - a template can raise anything
            kind = type(error).__name__
            raise SetupError(f"{self._location_of(error, name)}: {error} ({kind})") from None

    def is_overridden(self, name: str) -> bool:
        """Return whether the operator has replaced a built-in template."""
        return self._files[name].parent != _BUILT_IN

    def unused_files(self) -> list[Path]:
        """Return the operator's templates that no page has loaded so far."""
        return [self._files[name] for name in sorted(self._unused)]

    def _load(self, name: str) -> tuple[str, str, None] | None:
        self._unused.discard(name)
        return (self._sources[name], str(self._files[name]), None) if name in self._files else None

    def _location_of(self, error: Exception, name: str) -> str:
        files = set(map(str, self._files.values()))
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else name

    def _layers(self, name: str) -> list[Path]:
        """Return the files with this name: first Hopline's, then the operator's if it exists."""
        return [folder / name for folder in self._folders if (folder / name).exists()]

    def _read_texts(self, language: str) -> dict[str, dict[str, str]]:
        built_in, *operator_files = self._layers(f"{language}.toml")
        texts = read_toml(built_in, "utf-8")
        for file in operator_files:
            for page, overrides in read_toml(file).items():
                if page not in texts or not isinstance(overrides, dict):
                    raise SetupError(f"{file}: {page} is not a page; use one of {', '.join(texts)}")
                texts[page] |= overrides
        return texts


class Pages:
    """Builds the response for each page, in the visitor's language.

    Status pages are rendered once, at the start. If an operator's template fails later, the fault
    is logged and Hopline's own template is used.
    """

    def __init__(self, theme: Theme) -> None:
        self._theme = theme
        self._fallback_theme: Theme | None = None
        self._outage = OutageLogger(log, "filling in one of the operator's templates")
        self._status_pages = {
            language: {
                notice.name: self._render_status_page(notice, language) for notice in StatusPage
            }
            for language in LANGUAGES
        }
        self.robots = uncached(200, "text/plain", theme.robots.encode())
        self._check_templates()
        # This is set only now, so that a faulty template stops the start instead of falling back.
        self._fallback_theme = Theme(None)

    def notice(self, notice: StatusPage, request: Request) -> Response:
        """Return a status page."""
        language = page_language(request.headers.get("accept-language", b""))
        return self._status_pages[language][notice._name_]

    def blocked(self, request: Request, finding: Finding) -> Response:
        """Return the page for a link whose target is on the blocklist.

        Google's terms require a warning that hedges and credits Google. That warning is shown only
        for Google's own findings.
        """
        if finding.threat is None:
            return self.notice(StatusPage.blocked, request)
        return self._page(
            "suspected",
            403,
            _language_of(request),
            threat=finding.threat.value,
            reading=_FURTHER_READING[finding.threat],
            advisory=_ADVISORIES[finding.source],
        )

    def report(
        self,
        request: Request,
        action: str,
        fields: Mapping[str, str],
        error: str = "",
        wait: int = 0,
    ) -> Response:
        """Return the abuse report form, filled in with `fields`.

        `error` is the name of the invalid field, or "limited" together with the seconds to `wait`.
        """
        return self._page(
            "report",
            429 if wait else 422 if error else 200,
            _language_of(request),
            wait,
            action=action,
            error=error,
            wait=wait,
            reasons=[reason.value for reason in Reason],
            max_details=MAX_DETAILS_LENGTH,
            **{name: fields.get(name, "") for name in ("link", "reason", "details")},
        )

    def password(self, request: Request, action: str) -> Response:
        """Return the form that asks for a link's password and posts it to `action`."""
        return self._page("password", 200, _language_of(request), action=action, error="", wait=0)

    def password_refused(self, request: Request, action: str, wait: int) -> Response:
        """Return the password form with an error.

        `wait` is 0 for a wrong password, and otherwise the seconds until the next may be tried.
        """
        status, error = (429, "limited") if wait else (403, "wrong")
        language = _language_of(request)
        return self._page("password", status, language, wait, action=action, error=error, wait=wait)

    def continue_form(self, request: Request, action: str) -> Response:
        """Return the page whose button spends a use of a link's click limit."""
        return self._page("continue", 200, _language_of(request), action=action)

    def preview(
        self,
        request: Request,
        target: str,
        title: str,
        continue_url: str,
        varies: bool,
        report: str,
    ) -> Response:
        """Return the page that shows a link's target instead of redirecting to it.

        `varies` says that other visitors may get another target. `report` is the address of the
        abuse report form.
        """
        if is_web_url(target):
            host = unicode_hostname(ascii_host := urlsplit(target).netloc)
        else:  # an app decides what its URL means, so a host in it would only mislead
            host = ascii_host = f"{scheme_of(target)}:"
        return self._page(
            "preview",
            200,
            _language_of(request),
            target=target,
            host=host,
            punycode=ascii_host if host != ascii_host else "",
            title=title,
            onward=continue_url,
            varies=varies,
            report=report,
        )

    def card(self, request: Request, card: Card, address: str, target: str) -> Response:
        """Return the page from whose tags a crawler makes its preview of the link at `address`.

        It has a link to the target, for a person who was taken for a crawler.
        """
        return self._page(
            "card", 200, _language_of(request), card=card, address=address, target=target
        )

    def open_outside(self, request: Request, app: str, address: str) -> Response:
        """Return the page that shows how to leave an app's browser, and open `address` outside."""
        return self._page("outside", 200, _language_of(request), app=app, address=address)

    def _render_status_page(self, notice: StatusPage, language: str) -> Response:
        retry_after = {StatusPage.unavailable: RETRY_AFTER, StatusPage.limited: 1}.get(notice, 0)
        return self._page(notice.name, notice.value, language, retry_after)

    def _page(
        self, page: str, status: int, language: str, retry_after: int = 0, **values: object
    ) -> Response:
        theme = self._theme
        try:
            body = theme.render(page, language, status=status, **values).encode()
        except SetupError as error:
            if self._fallback_theme is None:
                raise
            self._outage.failed(error)
            theme = self._fallback_theme
            body = theme.render(page, language, status=status, **values).encode()
        if page in _FORM_PAGES:
            body = with_nonce(body)
        headers = [
            f"Content-Language: {language}",
            theme.csp_header,
            "Referrer-Policy: no-referrer",
        ]
        if retry_after:
            headers.append(f"Retry-After: {retry_after}")
        return uncached(status, "text/html", body, *headers)

    def _check_templates(self) -> None:
        """Render every page with sample values, so that a faulty template stops the start."""
        for language in LANGUAGES:
            request = Request(b"GET", "/", {"accept-language": language.encode()}, b"", False, True)
            self.password(request, "/")
            self.continue_form(request, "/")
            for wait in (0, 1):
                self.password_refused(request, "/", wait)
            self.preview(request, "https://example.com/", "", "/", False, "/")
            self.preview(request, "https://xn--bcher-kva.example/", "title", "/", True, "/")
            self.blocked(request, Finding(FindingSource.WEB_RISK, Threat.MALWARE))
            for error in ("", "link"):
                self.report(request, "/", {}, error)
            if self._theme.is_overridden("card.html"):
                self.card(request, Card("title", "description", "/"), "/", "/")
            # An operator's frame or icon may not know this page, and must not stop the start.
            if self._theme.is_overridden("outside.html"):
                self.open_outside(request, "WeChat", "/")
        for file in self._theme.unused_files():
            log.warning("no page uses this template; is it misspelt?", extra={"file": str(file)})


def _read(file: Path) -> str:
    """Read a theme's file. Built-in files skip detection, which would cost each process 35 MB."""
    return read_text(file, "utf-8" if file.parent == _BUILT_IN else None)


def _csp_header(style: str) -> str:
    """Return the Content-Security-Policy header, which allows only this style and inline images.

    It has no `form-action`, because browsers also apply that to the redirect that follows a form,
    and a link's target can be anywhere.
    """
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return (
        f"Content-Security-Policy: default-src 'none'; style-src 'sha256-{style_hash}'; "
        "img-src data:; base-uri 'none'; frame-ancestors 'none'"
    )


def _language_of(request: Request) -> str:
    return page_language(request.headers.get("accept-language", b""))
