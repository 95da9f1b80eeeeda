"""Finds the header among a sheet's first rows.

An import knows its header by the names of the columns. A campaign's columns can have any names, so
its header is the row with the names that the target uses, or else the first row of the table.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hopline.campaigns.models import SheetRow, comparable, text_of
from hopline.transfers.parsing.tables import has_url

# A phone number or an email address. A date with dashes is no phone number.
_CONTACT = re.compile(r"(?!\d{4}-\d\d?-\d\d?$)\+?(?:[- ()]*[0-9]){7,}|[^\s@]+@[^\s@]+\.\w+")


class Header(NamedTuple):
    """The row that is taken for the header."""

    row: SheetRow
    has_wanted_names: bool

    @property
    def names(self) -> list[str]:
        return [text_of(cell) for cell in self.row.cells]

    @property
    def is_a_recipient(self) -> bool:
        """Whether the row looks like data, so that the sheet probably has no header."""
        if self.has_wanted_names:
            return False
        return has_url(self.names) or any(_CONTACT.fullmatch(each.strip()) for each in self.names)


def find_header(sample: Sequence[SheetRow], wanted: Collection[str]) -> Header | None:
    """Return the header among some non-empty rows, or None if there are no rows."""
    rows = [row for row in sample if not row.error] or list(sample)
    if not rows:
        return None
    if names := set(map(comparable, wanted)):
        for row in rows:
            if names <= {comparable(text_of(cell)) for cell in row.cells}:
                return Header(row, True)
    counts = Counter(map(_filled, rows))
    usual = max(counts, key=lambda filled: (counts[filled], filled))
    return Header(next((row for row in rows if not _is_title(row, usual)), rows[0]), False)


def _is_title(row: SheetRow, usual_cells: int) -> bool:
    """Return whether a row is a title, a remark or Excel's `sep=` line above the table."""
    first, filled = text_of(row.cells[0]).strip(), _filled(row)
    if not first and filled + 1 == len(row.cells) == usual_cells:
        return False  # a header whose first column, of row numbers, has no name
    if first.startswith("sep=") or 2 * filled <= usual_cells:
        return True
    return filled < usual_cells and (first.startswith("#") or first.endswith((":", "：")))


def _filled(row: SheetRow) -> int:
    return sum(1 for cell in row.cells if text_of(cell).strip())
