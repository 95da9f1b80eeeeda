"""Writes CSV whose cells a spreadsheet neither runs as formulas nor converts, and reads it back.

Such a cell is protected by a guard: an apostrophe, which makes a spreadsheet treat it as text.
"""

import csv
import io
import re
from collections.abc import Iterable

# Without this mark, Excel reads a file in the system's legacy encoding and garbles Chinese.
BYTE_ORDER_MARK = "\ufeff"

_GUARD = "'"
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
# A spreadsheet that splits at semicolons or tabs does not see the quotes around a cell that follows
# a comma. So for it a cell also starts after each of these characters, and after each line end.
_BREAK = r"([;\t\r\n])"
_FORMULA_AHEAD = rf"""(?=(?:['"]|[^\S\t\r\n])*+[{re.escape("".join(_FORMULA_STARTS))}])"""
_INNER_FORMULA = re.compile(_BREAK + _FORMULA_AHEAD)
_INNER_GUARD = re.compile(_BREAK + _GUARD + _FORMULA_AHEAD)
_STARTS = re.escape("".join(_FORMULA_STARTS))
_UNGUARDED_START = re.compile(rf"\s*+[{_STARTS}]|[\t\r]")
_UNGUARDED_INNER_FORMULA = re.compile(rf"""{_BREAK}(?=(?:"|[^\S\t\r\n])*+[{_STARTS}])""")
# A phone number or a signed number. It can name no function, cell or program.
_ONLY_A_NUMBER = re.compile(r"[-+().0-9 \t]*")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
# What a spreadsheet takes for a number, a date or a truth value, and would save in another form.
_CONVERTED = re.compile(
    rf"""(?! (?:0|[1-9][0-9]{{0,10}}) $ )  # a plain number of up to 11 digits stays as it is
         (?: \.? \d [-./\d年月日]* (?: e -? \d+ )?
           | (?= .*\d ) [-./\d]* {_MONTH} [-./\d]*
           | true | false )""",
    re.VERBOSE | re.IGNORECASE,
)


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    """Return rows as CSV, with a guard before each formula and each text with outer spaces."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def as_unchanged_csv(rows: Iterable[Iterable[str]]) -> str:
    """Return rows as CSV for other programs to read, with a guard only where a formula could run.

    Unlike with `as_csv`, a phone number such as `+86 138 0013 8000` and outer spaces get none.
    """
    text = io.StringIO()
    csv.writer(text).writerows(
        [cell if cell.isalnum() else _guarded_if_unsafe(cell) for cell in row] for row in rows
    )
    return text.getvalue()


def marked_as_text(word: str) -> str:
    """Return a word such as `007` or `3-4` with a guard, so that a spreadsheet saves it unchanged.

    It is for words that cannot start with an apostrophe themselves, such as codes.
    """
    is_converted = _CONVERTED.fullmatch(word) and not _needs_guard(word)
    return _GUARD + word if is_converted else word


def unmarked(word: str) -> str:
    """Return the word that `marked_as_text` was given."""
    return word.removeprefix(_GUARD)


def unguarded(cell: str) -> str:
    """Return a cell without its leading guard. An unguarded cell is stripped of spaces."""
    if _GUARD not in cell:
        return cell.strip()
    cell = cell.lstrip()
    return cell[1:] if cell.startswith(_GUARD) and _needs_guard(cell) else cell.rstrip()


def restored(cell: str) -> str:
    """Return the text for which `as_csv` wrote a cell, by also removing the guards within it."""
    return _INNER_GUARD.sub(r"\1", unguarded(cell)) if _GUARD in cell else cell.strip()


def _guarded(text: str) -> str:
    if ";" in text or not text.isprintable():  # far quicker than the pattern, for most cells
        text = _INNER_FORMULA.sub(rf"\1{_GUARD}", text)
    return _GUARD + text if _needs_guard(text) else text


def _guarded_if_unsafe(text: str) -> str:
    if _ONLY_A_NUMBER.fullmatch(text):
        return text
    if ";" in text or not text.isprintable():
        text = _UNGUARDED_INNER_FORMULA.sub(rf"\1{_GUARD}", text)
    return _GUARD + text if _UNGUARDED_START.match(text) else text


def _needs_guard(text: str) -> bool:
    """Return whether a text starts like a formula or has outer spaces.

    Leading apostrophes are ignored, so that text that looks guarded already is read back unchanged.
    """
    bare = text.lstrip(_GUARD)
    return bare.startswith(_FORMULA_STARTS) or bare != bare.strip()
