"""What a link's title, tags and password may be, and how text is compared."""

import re
import unicodedata
from collections.abc import Sequence

from hopline.errors import invalid_field

MAX_TITLE_LENGTH = 1024
MAX_TAGS = 50
MAX_TAG_LENGTH = 64
MAX_PASSWORD_LENGTH = 256

# Half of a surrogate pair has no UTF-8, and PostgreSQL takes no zero in text.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NOT_IN_A_LINE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


def fold(text: str) -> str:
    """Equal for texts that differ only in case or in how their accents are encoded."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def check_title(title: str) -> str | None:
    if len(title) > MAX_TITLE_LENGTH:
        raise invalid_field("title", f"is longer than the limit of {MAX_TITLE_LENGTH} characters")
    return _without(_UNSTORABLE, title, "title") or None


def check_search(text: str) -> str:
    return _without(_UNSTORABLE, text.strip(), "q")


def check_tags(tags: Sequence[str]) -> tuple[str, ...]:
    """Keeps the order, and the first spelling of a tag that is there twice."""
    if len(tags) > MAX_TAGS:
        raise invalid_field("tags", f"must have at most {MAX_TAGS} items")
    distinct: dict[str, str] = {}
    for index, text in enumerate(tags):
        tag = check_tag(text, f"tags[{index}]")
        distinct.setdefault(fold(tag), tag)
    return tuple(distinct.values())


def check_tag(text: str, field: str) -> str:
    return _one_line(text.strip(), field, MAX_TAG_LENGTH)


def check_password(password: str) -> str:
    return _one_line(password, "password", MAX_PASSWORD_LENGTH)


def _one_line(text: str, field: str, max_length: int) -> str:
    if not 1 <= len(text) <= max_length:
        raise invalid_field(field, f"must have 1 to {max_length} characters")
    return _without(_NOT_IN_A_LINE, text, field)


def _without(characters: re.Pattern[str], text: str, field: str) -> str:
    if stray := characters.search(text):
        raise invalid_field(field, f"cannot hold the character U+{ord(stray[0]):04X}")
    return text
