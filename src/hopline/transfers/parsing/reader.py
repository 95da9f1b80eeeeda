"""Recognises a file's format, and reads its links a step at a time."""

import codecs
import itertools
import os
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import BinaryIO

from hopline.core.errors import InvalidError, invalid_field
from hopline.core.files import detect_encoding
from hopline.transfers.models import (
    DomainRow,
    ImportOptions,
    ImportProgress,
    ImportRow,
    Remark,
    RowError,
    unreadable,
)
from hopline.transfers.parsing.columns import Layout, SourceRecord
from hopline.transfers.parsing.csv import read_delimited
from hopline.transfers.parsing.json import is_json, read_json
from hopline.transfers.parsing.lines import Text
from hopline.transfers.parsing.rows import TIMES, rows_of
from hopline.transfers.parsing.tables import SAMPLE_ROWS, require_no_unread_codes
from hopline.transfers.parsing.times import Times
from hopline.transfers.parsing.xlsx import read_workbook

BYTES_PER_STEP = 4 << 20
# The encodings that a user may choose.
ENCODINGS = ["utf-8", "utf-16", "gb18030", "gbk", "big5", "cp950", "shift_jis", "cp932", "euc_kr"]
ENCODINGS += ["cp949", "iso8859-1", "iso8859-15", "mac-roman", *(f"cp125{n}" for n in range(9))]

_JSON = "JSON"
_ZIP = b"PK\x03\x04"
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"
_GZIP = b"\x1f\x8b"


class FileReader:
    """Reads the rows of an import file in any supported format.

    It does blocking I/O, and only one thread may use it at a time.
    """

    def __init__(
        self, file: BinaryIO, options: ImportOptions, max_bytes: int, progress: ImportProgress
    ) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self._max_bytes = max_bytes
        self._encoding = options.encoding
        self._options = options
        self._progress = progress
        self._times = Times(options, self._all_times, progress)
        self._records = self._with_codes_settled(self._read(progress))
        self._layout: Layout | None = None
        self._failure: InvalidError | None = None

    def step(self, most: int) -> list[ImportRow | DomainRow | RowError]:
        """Return about `most` further rows and row errors, or an empty list at the end of the file.

        An error that makes the rest of the file unreadable is raised once the rows before it have
        been returned.
        """
        found: list[ImportRow | DomainRow | RowError] = []
        end = self._file.tell() + BYTES_PER_STEP
        try:
            for count, record in enumerate(self._records, 1):
                found += [record] if isinstance(record, RowError) else self._rows(record)
                if len(found) >= most or (count % 16 == 0 and self._file.tell() > end):
                    break
        except InvalidError as error:
            if error.field == "code_column":  # no row has been read, so none is reported
                raise
            self._failure = error
        if self._failure and not found:
            raise self._failure
        self._progress.percent = 100 * self._file.tell() // self._size if found else 100
        return found

    def _rows(self, record: SourceRecord) -> list[ImportRow | DomainRow] | list[RowError]:
        try:
            if (layout := record.layout) is not self._layout:
                layout.require_one_target()
                self._layout = layout
                self._progress.format = layout.product.name or self._progress.format
                if layout.unread:
                    self._progress.note(Remark.UNREAD_COLUMNS, layout.unread)
            return rows_of(record, self._times)
        except InvalidError as error:
            return [RowError(record.location, error)]

    def _with_codes_settled(
        self, records: Iterator[SourceRecord | RowError]
    ) -> Iterator[SourceRecord | RowError]:
        """Take the codes from the chosen column, or ask the user if a column looks like codes."""
        is_first = True
        for record in records:
            if isinstance(record, RowError):
                yield record
                continue
            if name := self._options.code_column:
                yield _with_code_column(record, name, is_first)
            else:
                if is_first and not self._options.new_codes and self._may_hide_codes(record):
                    with closing(self._read_again()) as again:
                        require_no_unread_codes(itertools.islice(again, SAMPLE_ROWS))
                yield record
            is_first = False

    def _may_hide_codes(self, first: SourceRecord) -> bool:
        """Return whether the file may have codes in a column that was not recognised.

        In JSON, a later link may have a field that the first one leaves out.
        """
        return not first.has_code and (self._progress.format == _JSON or bool(first.layout.unread))

    def _read(self, progress: ImportProgress) -> Iterator[SourceRecord | RowError]:
        if is_workbook(self._file):
            progress.format = "xlsx"
            yield from read_workbook(self._file, self._max_bytes, progress)
            return
        text = Text(self._file, self._text_encoding(progress))
        if is_json(text):
            progress.format = _JSON
            yield from read_json(text)
        else:
            progress.format = "text"
            yield from read_delimited(text)

    def _text_encoding(self, progress: ImportProgress) -> str:
        if self._encoding in (None, "utf-16"):  # which leaves the byte order open
            self._encoding = detect_encoding(self._file)
            if not self._encoding.startswith("utf"):
                progress.note(Remark.ENCODING, [self._encoding.upper().replace("CP", "Windows-")])
        assert self._encoding
        return "utf-8-sig" if self._encoding == "utf-8" else self._encoding

    def _all_times(self) -> Iterator[str]:
        for record in self._read_again():
            positions = record.layout.positions
            values = (record.cells[positions[name]] for name in TIMES if name in positions)
            yield from (value for value in values if isinstance(value, str))

    def _read_again(self) -> Generator[SourceRecord]:
        """Read the file again from its start, and then restore the position of the main pass."""
        position = self._file.tell()
        try:
            with suppress(InvalidError):  # the main pass will report it
                yield from (
                    each for each in self._read(ImportProgress()) if isinstance(each, SourceRecord)
                )
        finally:
            self._file.seek(position)


def _with_code_column(record: SourceRecord, name: str, is_required: bool) -> SourceRecord:
    """Return a record that takes its code from the named column.

    Only the first record must have the column, since JSON may leave out an empty field.
    """
    if layout := record.layout.with_code_column(name):
        return SourceRecord(record.location, layout, record.cells, record.is_json)
    if is_required:
        raise invalid_field("code_column", "is not a column of the file, other than its targets")
    return record


def check_encoding(name: str) -> str:
    """Return Python's name for an encoding. Raises `InvalidError` if it is not offered."""
    try:
        found = codecs.lookup(name).name
    except (LookupError, ValueError):
        found = ""
    if found not in ENCODINGS:
        raise invalid_field("encoding", "must be one of {choices}", choices=", ".join(ENCODINGS))
    return found


def is_workbook(file: BinaryIO) -> bool:
    """Return whether a file is xlsx or else text. Raises `InvalidError` if it can be neither."""
    file.seek(0)
    start = file.read(len(_ZIP))
    if not start:
        raise unreadable("The file is empty.")
    if start == _OLD_OR_LOCKED_WORKBOOK:
        raise unreadable("The workbook is an xls, or has a password. Save it as xlsx or CSV.")
    if start.startswith(_GZIP):
        raise unreadable("The file is compressed. Unpack it first.")
    return start == _ZIP
