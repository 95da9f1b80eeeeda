"""Fuzzes one cell of a file of links, which is read as a time, as a number and as text.

Properties: a number, a title or an external id is kept as it was, and no spreadsheet runs an
exported cell as a formula.
"""

import csv
import io
import re
from zoneinfo import ZoneInfo

from fuzz.inputs import AWKWARD, encoded, words
from fuzz.link_files import checked_links
from hopline.core.spreadsheets import as_csv, restored
from hopline.links.validation import MAX_TITLE_LENGTH
from hopline.transfers.models import DateOrder

SEEDS = encoded(
    *("2026-03-01T17:30:00.25+08:00", "Sun, 1st of March 2026 at 5:30:01 p.m. GMT+0800 (CST)"),
    *(
        "2026年3月1日 星期日 下午5点30分",
        "01.03.26 17:30",
        "3/1/2026",
        "20260301173000",
        "46082,73",
    ),
    *(
        "1772386200",
        "1772386200000",
        "1,234,567.00",
        "1.234E+03",
        "１２",
        "never",
        "007",
        "'=1+1",
        '["a"]',
    ),
)
WORDS = AWKWARD + words("UTC Z am pm 上午 年 秒 feb 29 24:00 :60 +23:59 0001 1969 1970 9999 E+ ' ,")

_ZONE = ZoneInfo("America/St_Johns")
_FIELDS = ["title", "tags", "created_at", "expires_at", "clicks", "external_id"]


def check(data):
    cell = data.decode(errors="replace")
    if len(cell) < csv.field_size_limit():
        [[written]] = csv.reader(io.StringIO(as_csv([[cell]]), newline=""))
        for part in re.split(r"[;\t\r\n]", written):
            assert not part.lstrip().startswith(tuple("=+-@")), "no spreadsheet runs it"
        assert restored(written) == cell
    options = {"zone": _ZONE, "date_order": DateOrder.MONTH_FIRST} if len(data) % 2 else {}
    links = {link.code: link for link in checked_links(_file_with(cell), **options)}
    if "clicks" in links and re.fullmatch("[0-9]+", cell):
        assert str(links["clicks"].clicks) == (cell.lstrip("0") or "0")
    if "title" in links:
        assert (links["title"].options.title or "") == cell.replace("\0", "")[:MAX_TITLE_LENGTH]
    if "external_id" in links and re.fullmatch("[0-9]+", cell):
        assert links["external_id"].options.external_id == cell
    return "expires_at" in links or "clicks" in links


def _file_with(cell):
    """Return a CSV file with the cell in each field.

    Each field has a row of its own, so that one which refuses the cell does not hide the others.
    """
    rows = [[own, "a.example/", *(cell * (own == field) for field in _FIELDS)] for own in _FIELDS]
    # The last column marks the file as Hopline's own export, whose cells are escaped against
    # formulas in the middle too.
    header = ["code", "url", *_FIELDS, "domain_root_url"]
    return as_csv([header, *([*row, ""] for row in rows)]).encode("utf-8-sig")
