"""Carries external ids through spreadsheets, which would take `007` for the number 7."""

import re
from datetime import date

from hopline.core.errors import invalid_field
from hopline.core.spreadsheets import marked_as_text, unmarked
from hopline.transfers.parsing.values import excerpt, read_text

# How a spreadsheet writes a number that it has cut short, such as 1.23457E+17.
_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2,3}")


def marked_external_id(text: str) -> str:
    """Return an id for a CSV cell, with an apostrophe if a spreadsheet would convert it."""
    return f"'{text}" if _needs_mark(text) else text


def read_external_id(value: object, is_json: bool) -> str:
    """Return a cell as an external id. Refuse one that a spreadsheet has visibly damaged."""
    if is_json and isinstance(value, str):
        return value
    text = read_text(value, "external_id")
    if isinstance(value, date) or _ROUNDED.fullmatch(text):
        raise invalid_field(
            "external_id",
            "is {text!r}, which a spreadsheet has turned into a date or rounded. Make it text",
            text=excerpt(text),
        )
    return unmarked(text) if _needs_mark(text) else text


def _needs_mark(text: str) -> bool:
    """Ignore leading apostrophes, so that an id which has its own is read back unchanged."""
    bare = text.lstrip("'")
    return marked_as_text(bare) != bare or bool(_ROUNDED.fullmatch(bare))
