"""The types for a campaign and the rows of its sheet, and the pure rules about them."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import msgspec

from hopline.core.errors import HoplineError, InvalidError, Message
from hopline.core.records import Record
from hopline.core.text import check_line, fold

MAX_NAME_LENGTH = 200
MAX_ROWS = 10_000_000
MAX_COLUMNS = 500
MAX_LISTED_BAD_ROWS = 1000
# An unfinished campaign counts as stopped once it has made no progress for this many seconds.
MAX_SILENCE = 30

RESULT_COLUMNS = ("short_url", "clicks", "first_click", "conversions")


class TypedCell(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A workbook's cell that holds a number, a date or a truth value."""

    text: str  # what CSV and a target get
    value: bool | int | float  # what a workbook stores, which for a date is a count of days
    number_format: str = ""  # empty for Excel's General


Cell = str | TypedCell


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


class SheetRow(msgspec.Struct, gc=False):
    """A row below the header of an uploaded sheet. It has one cell for each column."""

    line: int  # as a text editor or a spreadsheet numbers it
    cells: list[Cell]
    error: HoplineError | None = None  # why the row cannot be read as it was meant
    hyperlinks: dict[int, str | None] | None = None  # by column, in a workbook


class StoredMessage(msgspec.Struct, frozen=True, array_like=True):
    """A `Message` in a form that can be stored, and still be translated when it is shown."""

    template: str
    values: "dict[str, str | int | StoredMessage]"

    @classmethod
    def of(cls, message: Message) -> "StoredMessage":
        values: dict[str, str | int | StoredMessage] = {}
        for name, value in message.values.items():
            if isinstance(value, Message):
                values[name] = cls.of(value)
            else:
                values[name] = value if type(value) is int else str(value)
        return cls(message.template, values)

    def restored(self) -> Message:
        values = {
            name: value.restored() if isinstance(value, StoredMessage) else value
            for name, value in self.values.items()
        }
        return Message(self.template, **values)


class BadRow(msgspec.Struct, frozen=True):
    """A row that got no link: its line in the file, and the reason."""

    line: int
    code: str
    field: str | None
    message: StoredMessage

    @classmethod
    def of(cls, line: int, error: HoplineError) -> "BadRow":
        return cls(line, error.code, error.field, StoredMessage.of(error.message))

    @property
    def error(self) -> InvalidError:
        return InvalidError(self.message.restored(), field=self.field, code=self.code)


@dataclass(frozen=True)
class CampaignRequest:
    """A new campaign as a caller asked for it, before any validation. Empty means not given."""

    name: str
    url: str = ""
    id_column: str = ""
    team: str = ""
    domain: str = ""
    tags: Sequence[str] = ()
    track_conversions: bool = False
    encoding: str = ""


class Plan(msgspec.Struct, frozen=True):
    """How a campaign turns a row into a link. A run resumes only with an equal plan."""

    url: str | None  # with placeholders, or None if the sheet has a column of targets
    id_column: str | None
    domain_id: int
    tags: tuple[str, ...]
    track_conversions: bool
    encoding: str | None


class CampaignState(StrEnum):
    """How far the making of a campaign's links has got."""

    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"


class Campaign(Record, frozen=True):
    """A sheet of recipients with a link for each row. It belongs to someone as a link does."""

    name: str
    folded_name: str  # unique within a team, or among an owner's personal campaigns
    owner_id: int | None
    team_id: int | None
    plan: Plan
    file_digest: bytes
    header: list[str] | None  # None from the moment that forgetting the recipients begins
    created_at: float
    updated_at: float
    rows_read: int = 0  # how many of the sheet's rows are stored, which is where a run resumes
    links: int = 0  # without those that were erased
    refused: int = 0
    percent: int = 0  # of the file
    failure: StoredMessage | None = None  # why the last run stopped, if that is known
    finished_at: float | None = None
    forgotten_at: float | None = None  # when the last recipient's cells were gone

    def state(self, now: float) -> CampaignState:
        if self.finished_at is not None:
            return CampaignState.FINISHED
        is_silent = now - self.updated_at > MAX_SILENCE
        has_stopped = is_silent or self.failure or self.header is None
        return CampaignState.STOPPED if has_stopped else CampaignState.RUNNING


class Recipient(NamedTuple):
    """A stored row of a sheet."""

    link_id: int | None  # None for a bad row
    cells: list[Cell]  # empty once they are forgotten


class SheetFormat(StrEnum):
    """The file format of a download."""

    CSV = "csv"
    XLSX = "xlsx"


def check_name(text: str) -> str:
    """Return a campaign's name as it is stored, with single spaces between its words."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    return check_line(name, "name", MAX_NAME_LENGTH)


def comparable(name: str) -> str:
    """Return a form of a campaign's or a column's name that ignores case and spacing."""
    return fold(" ".join(name.split()))


def result_columns(header: Sequence[str]) -> list[str]:
    """Return the names of the added columns. One that the sheet already has gets a number."""
    taken = set(map(comparable, header))
    names = []
    for name in RESULT_COLUMNS:
        choices = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 3)))
        names.append(next(each for each in choices if each not in taken))
    return names
