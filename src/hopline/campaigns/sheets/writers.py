"""Writes a sheet as CSV or xlsx, a part at a time, so that no download is held in memory.

openpyxl can only write a workbook to a named temporary file, which would hold personal data, and
could be sent only once it is whole. So the little XML that a plain table needs is written here.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO, Any, Protocol
from xml.sax.saxutils import escape, quoteattr

from hopline.campaigns.models import Cell, SheetFormat
from hopline.core.spreadsheets import as_unchanged_csv
from hopline.transfers.parsing.xlsx import MAX_ROWS as MAX_WORKSHEET_ROWS

# A plain `int` is a count that Hopline has added to the row.
Row = Sequence[Cell | int]

MAX_CELL_LENGTH = 32_767  # Excel calls a workbook with a longer cell damaged.
_MAX_FORMATS = 200  # Excel's own limit is between 200 and 250.
# A larger part would need ZIP64, which Excel does not read from every writer.
_MAX_WORKSHEET_BYTES = 1 << 30

_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_WORKSHEET_START = (
    f'{_DECLARATION}<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView>'
    '</sheetViews><sheetFormatPr defaultColWidth="24" defaultRowHeight="15"/><sheetData>'
)
_FIRST_CUSTOM_FORMAT = 164
# XML cannot hold these characters, so Excel writes them as `_x0001_`, and escapes that form too.
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

MEDIA_TYPES = {SheetFormat.CSV: "text/csv", SheetFormat.XLSX: f"{_TYPE}.sheet"}


class SheetWriter(Protocol):
    """Turns rows into the parts of a file. The first part begins with the header."""

    def add(self, rows: Iterable[Row]) -> bytes: ...

    def finish(self) -> bytes: ...


def writer_for(sheet_format: SheetFormat, header: Sequence[str]) -> SheetWriter:
    return CsvWriter(header) if sheet_format is SheetFormat.CSV else WorkbookWriter(header)


class CsvWriter:
    """Writes CSV in UTF-8."""

    def __init__(self, header: Sequence[str]) -> None:
        self._start = as_unchanged_csv([header])

    def add(self, rows: Iterable[Row]) -> bytes:
        start, self._start = self._start, ""
        texts = (
            [c if isinstance(c, str) else str(c) if isinstance(c, int) else c.text for c in row]
            for row in rows
        )
        return (start + as_unchanged_csv(texts)).encode()

    def finish(self) -> bytes:
        return self.add([])


class WorkbookWriter:
    """Writes xlsx. Rows beyond Excel's limit go on to further worksheets, under the same header.

    Text is stored as text and never as a formula, so it needs no guard.
    """

    def __init__(self, header: Sequence[str]) -> None:
        from openpyxl.utils import get_column_letter

        self._header = header
        self._letters = [get_column_letter(index + 1) for index in range(len(header))]
        self._styles = {"": 0, "@": 1}  # by number format; "@" is Excel's format for text
        self._output = _Output()
        self._archive = zipfile.ZipFile(self._output, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._worksheets = 0
        self._worksheet = self._begin_worksheet()

    def add(self, rows: Iterable[Row]) -> bytes:
        for row in rows:
            if self._rows == MAX_WORKSHEET_ROWS or self._bytes > _MAX_WORKSHEET_BYTES:
                self._end_worksheet()
                self._worksheet = self._begin_worksheet()
            self._bytes += self._worksheet.write(self._row(row))
        return self._output.take()

    def finish(self) -> bytes:
        self._end_worksheet()
        for name, content in _other_parts(self._worksheets, list(self._styles)).items():
            self._archive.writestr(name, _DECLARATION + content)
        self._archive.close()
        return self._output.take()

    def _begin_worksheet(self) -> IO[bytes]:
        self._worksheets += 1
        self._rows = self._bytes = 0
        part: Any = self._archive.open(f"xl/worksheets/sheet{self._worksheets}.xml", "w")
        worksheet = io.BufferedWriter(part, 1 << 16)
        worksheet.write(_WORKSHEET_START.encode() + self._row(self._header))
        return worksheet

    def _end_worksheet(self) -> None:
        self._worksheet.write(b"</sheetData></worksheet>")
        self._worksheet.close()

    def _row(self, row: Row) -> bytes:
        self._rows = number = self._rows + 1
        cells = [
            f'<c r="{letter}{number}"{self._content(cell)}</c>'
            for letter, cell in zip(self._letters, row, strict=True)
            if cell != ""
        ]
        return f'<row r="{number}">{"".join(cells)}</row>'.encode()

    def _content(self, cell: Cell | int) -> str:
        """Return what follows a cell's address in its XML, up to the closing tag."""
        if isinstance(cell, int):
            return f"><v>{cell}</v>"
        if isinstance(cell, str):
            return f' s="1" t="inlineStr"><is><t xml:space="preserve">{_escaped(cell)}</t></is>'
        if isinstance(cell.value, bool):
            return f' t="b"><v>{cell.value:d}</v>'
        if cell.number_format not in self._styles and len(self._styles) >= _MAX_FORMATS:
            return self._content(cell.text)
        style = self._styles.setdefault(cell.number_format, len(self._styles))
        return f' s="{style}"><v>{cell.value!r}</v>'


class _Output(io.RawIOBase):
    """Collects what `zipfile` writes. As it cannot seek, `zipfile` never goes back to change it."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _escaped(text: str) -> str:
    text = text[:MAX_CELL_LENGTH]
    if text.isalnum():
        return text
    return escape(_NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text), {"\r": "&#13;"})


def _other_parts(worksheets: int, number_formats: list[str]) -> dict[str, str]:
    """Return the XML of a workbook's parts other than its worksheets, by their names."""
    numbers = range(1, worksheets + 1)
    # By their paths below xl/, with the word by which both their type and their relation go.
    parts = {f"worksheets/sheet{number}.xml": "worksheet" for number in numbers}
    parts["styles.xml"] = "styles"
    types = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{_TYPE}.{kind}+xml"/>'
        for path, kind in (parts | {"workbook.xml": "sheet.main"}).items()
    )
    sheets = "".join(f'<sheet name="Sheet{n}" sheetId="{n}" r:id="rId{n}"/>' for n in numbers)
    return {
        "[Content_Types].xml": (
            f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
            'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>'
        ),
        "_rels/.rels": _relations({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": _relations(parts),
        "xl/workbook.xml": (
            f'<workbook {_MAIN} xmlns:r="{_RELATIONS}"><bookViews><workbookView/></bookViews>'
            f"<sheets>{sheets}</sheets></workbook>"
        ),
        "xl/styles.xml": _styles(number_formats),
    }


def _relations(kinds_by_path: dict[str, str]) -> str:
    items = "".join(
        f'<Relationship Id="rId{number}" Type="{_RELATIONS}/{kind}" Target="{path}"/>'
        for number, (path, kind) in enumerate(kinds_by_path.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{items}</Relationships>'


def _styles(number_formats: list[str]) -> str:
    """Return a style sheet with one style for each number format, of which the first is General."""
    custom = dict(enumerate(number_formats[1:], _FIRST_CUSTOM_FORMAT))
    formats = "".join(
        f'<numFmt numFmtId="{number}" formatCode={quoteattr(code)}/>'
        for number, code in custom.items()
    )
    plain = 'fontId="0" fillId="0" borderId="0"'
    styles = "".join(
        f'<xf numFmtId="{number}" {plain} xfId="0" applyNumberFormat="1"/>'
        for number in (0, *custom)
    )
    return (
        f'<styleSheet {_MAIN}><numFmts count="{len(custom)}">{formats}</numFmts>'
        '<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills count="2"><fill><patternFill patternType="none"/></fill>'
        '<fill><patternFill patternType="gray125"/></fill></fills>'
        '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
        f'<cellStyleXfs count="1"><xf numFmtId="0" {plain}/></cellStyleXfs>'
        f'<cellXfs count="{len(number_formats)}">{styles}</cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
        "</styleSheet>"
    )
