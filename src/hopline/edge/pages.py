"""The pages that visitors see."""

import base64
import functools
import hashlib
import tomllib
from enum import IntEnum
from pathlib import Path

import jinja2

from hopline.edge.languages import MAX_BYTES, preferred_languages
from hopline.edge.messages import Request, Response, uncached

RETRY_AFTER = 5
LANGUAGES = {"en": "en", "zh": "zh-CN"}
_FOLDER = Path(__file__).parent


class Notice(IntEnum):
    """A page that is the same for every link, and its status."""

    not_found = 404
    ended = 410
    unavailable = 503


class Pages:
    def __init__(self) -> None:
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._style = (_FOLDER / "templates" / "style.css").read_text(encoding="utf-8")
        self._notices = {
            language: {notice: self._render(notice, language) for notice in Notice}
            for language in LANGUAGES.values()
        }

    def notice(self, notice: Notice, request: Request) -> Response:
        language = _language(request.headers.get("accept-language", b"")[:MAX_BYTES])
        return self._notices[language][notice]

    def _render(self, notice: Notice, language: str) -> Response:
        texts = tomllib.loads((_FOLDER / "texts" / f"{language}.toml").read_text(encoding="utf-8"))
        page = self._templates.get_template("notice.html").render(
            language=language, style=self._style, text=texts[notice.name], status=notice.value
        )
        style_hash = base64.b64encode(hashlib.sha256(self._style.encode()).digest()).decode()
        headers = [
            f"Content-Language: {language}",
            f"Content-Security-Policy: default-src 'none'; style-src 'sha256-{style_hash}'; "
            "base-uri 'none'; frame-ancestors 'none'",
        ]
        if notice is Notice.unavailable:
            headers.append(f"Retry-After: {RETRY_AFTER}")
        return uncached(notice.value, "text/html", page.encode(), *headers)


@functools.lru_cache(maxsize=1024)
def _language(header: bytes) -> str:
    for tag in preferred_languages(header):
        if language := LANGUAGES.get(tag.partition("-")[0]):
            return language
    return "en"
