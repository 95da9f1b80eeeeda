"""Recognises a row that adds up a sheet's columns, and so is no recipient."""

import re
from collections.abc import Collection

from hopline.campaigns.models import SheetRow, text_of

_LABEL = re.compile(
    r"\s*(?:(?P<name>total)|totals|grand total|sub-?total|[合总小]\s*计)\s*[:：]?\s*", re.IGNORECASE
)
# An amount, a share or a dash. Leading zeros, a plus or ten digits in a row mark an id or a phone.
_SUM = re.compile(r"[-—]?[¥￥$€£]?(?:(?!0[0-9])[0-9]{1,9}(?:[.,][0-9]+)*[%元]?)?")


def is_total(row: SheetRow, link_columns: Collection[int], is_last: bool) -> bool:
    """Return whether a row holds only a word such as `Total` and sums.

    `link_columns` are those whose cells go into the row's link.
    """
    column = 0 if row.cells[0] else next((i for i, cell in enumerate(row.cells) if cell), 0)
    if not (label := _LABEL.fullmatch(text_of(row.cells[column]))):
        return False
    others = [text_of(cell).strip() for cell in row.cells[column + 1 :]]
    # Total is also the name of a company, which can stand anywhere and have an id beside it.
    has_an_id = column not in link_columns and any(row.cells[each] for each in link_columns)
    if label["name"] and (has_an_id or not is_last or not any(others)):
        return False
    return all(map(_SUM.fullmatch, others))
