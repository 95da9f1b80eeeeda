"""The types of an import: its options, the rows that it reads, and its progress."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from hopline.core.errors import HoplineError, InvalidError, Message
from hopline.links.models import CodeOrigin

# Limits on the names of links, columns or domains that one remark lists.
MAX_NAMES = 20
MAX_NAME_LENGTH = 80


class Remark(StrEnum):
    """A kind of note in an import's summary. The values are stable, so programs can use them."""

    ENCODING = "encoding"
    OTHER_SHEETS = "other_sheets"
    UNREAD_COLUMNS = "unread_columns"
    NO_ZONE = "no_zone"
    ZONE = "zone"
    NEW_DOMAINS = "new_domains"
    DOMAIN_URLS = "domain_urls"
    NO_DOMAIN_URLS = "no_domain_urls"
    OTHER_DOMAINS = "other_domains"
    NO_PASSWORD = "no_password"
    NOT_OPEN = "not_open"
    NO_RULES = "no_rules"
    CUT_TITLES = "cut_titles"
    CUT_TAGS = "cut_tags"
    NO_CREATION_TIME = "no_creation_time"
    LARGER_TOTALS = "larger_totals"
    STILL_OPEN = "still_open"
    OTHER_OWNERS = "other_owners"
    LIFETIME = "lifetime"
    UNKNOWN_TEAMS = "unknown_teams"
    OWN_TEAMS = "own_teams"
    SHARED = "shared"
    NOT_MOVED = "not_moved"


# What there is to say about one link, each with the names that the summary is to list.
Remarks = dict[Remark, tuple[str, ...]]


@dataclass
class ImportProgress:
    """The counts and remarks of an import so far. A dry run counts what it would do."""

    format: str = ""
    added: int = 0
    existing: int = 0
    refused: int = 0
    percent: int = 0  # how much of the file has been read
    _counts: Counter[Remark] = field(default_factory=Counter)
    _names: dict[Remark, dict[str, None]] = field(default_factory=dict)

    def note(self, remark: Remark, names: Iterable[str] = ()) -> None:
        """Count a remark once more, and remember the names of what it is about."""
        self._counts[remark] += 1
        known = self._names.setdefault(remark, {})
        for name in names:
            known[name[:MAX_NAME_LENGTH] if len(known) < MAX_NAMES else "…"] = None

    def notes(self) -> Iterator[tuple[Remark, Message]]:
        """Yield each remark that was made, with its message for the user."""
        for remark in filter(self._counts.get, Remark):
            # A JSON file can hold half of a surrogate pair, which a response could not encode.
            names = ", ".join(self._names[remark]).encode(errors="replace").decode()
            yield remark, _explained(remark, self._counts[remark], names)


def _explained(remark: Remark, count: int, names: str) -> Message:
    return {
        Remark.ENCODING: Message(
            "The file was read as {names}. If titles look wrong, choose its encoding.", names=names
        ),
        Remark.OTHER_SHEETS: Message("Only one sheet was read. Left out: {names}.", names=names),
        Remark.UNREAD_COLUMNS: Message("Columns that were not read: {names}.", names=names),
        Remark.NO_ZONE: Message("Times without a zone were read as UTC, since none was chosen."),
        Remark.NEW_DOMAINS: Message("New domains: {names}.", names=names),
        Remark.ZONE: Message("Times without a zone were read in {names}.", names=names),
        Remark.DOMAIN_URLS: Message(
            "Domains that get the file's home or fallback address: {names}.", names=names
        ),
        Remark.NO_DOMAIN_URLS: Message(
            "Domains that do not get the file's home or fallback address, because they are not "
            "set up here, have another, or are not yours to change: {names}.",
            names=names,
        ),
        Remark.OTHER_DOMAINS: Message(
            "Links that go to the default domain, because theirs is not set up here ({names}): "
            "{count:,}.",
            names=names,
            count=count,
        ),
        Remark.NO_PASSWORD: Message(
            "Links that are disabled, because their password did not come along: {count:,}. "
            "Give them one, then enable them.",
            count=count,
        ),
        Remark.NO_RULES: Message(
            "Links whose redirect rules are not in the file: {count:,}.", count=count
        ),
        Remark.NOT_OPEN: Message(
            "Links that are disabled, because they were deleted, blocked, private or ended "
            "({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.CUT_TITLES: Message(
            "Links whose title was cut to what a title can hold ({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.CUT_TAGS: Message(
            "Links whose tags were cut to what a link can hold ({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.NO_CREATION_TIME: Message(
            "Links that count as made now, because their creation time is unreadable or in the "
            "future ({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.LARGER_TOTALS: Message(
            "Links that are here already and keep their clicks, though the file has more "
            "({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.STILL_OPEN: Message(
            "Links that are here already and stay open to everyone, though the file has them "
            "disabled or with a password ({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.OTHER_OWNERS: Message(
            "Links that become yours, because their owner is no user here ({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.LIFETIME: Message(
            "Links that get an end from this server's lifetime for links: {count:,}.", count=count
        ),
        Remark.UNKNOWN_TEAMS: Message(
            "Rows that are refused, because their team is none of yours ({names}): {count:,}.",
            names=names,
            count=count,
        ),
        Remark.OWN_TEAMS: Message(
            "Links that go to the team that the file names, and not where you chose ({names}): "
            "{count:,}.",
            names=names,
            count=count,
        ),
        Remark.SHARED: Message(
            "Links that the chosen team gets, though the file has them as personal: {count:,}.",
            count=count,
        ),
        Remark.NOT_MOVED: Message(
            "Links that are here already and are not moved into or out of a team ({names}): "
            "{count:,}.",
            names=names,
            count=count,
        ),
    }[remark]


class DateOrder(StrEnum):
    """The order of day, month and year in a date such as 03/04/2026."""

    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"
    YEAR_FIRST = "ymd"


@dataclass(frozen=True)
class ImportOptions:
    """The user's choices for an import.

    If the date order, the encoding or the code column is None, it is detected from the file.
    """

    dry_run: bool = False
    add_domains: bool = False
    zone: ZoneInfo | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    code_column: str | None = None
    new_codes: bool = False  # generate codes even if an unrecognised column looks like codes
    team: str | None = None  # a team's id or "personal", for the rows that name no team


class SourceLocation(msgspec.Struct, frozen=True, gc=False):
    """Where in a file a row comes from."""

    line: int
    item: int | None = None  # the position, from 1, in a JSON list that starts on that line


class RowError(msgspec.Struct, frozen=True):
    """A row that was refused, with the reason."""

    location: SourceLocation
    error: HoplineError

    def __post_init__(self) -> None:
        # Errors are kept for the report, and a traceback would keep all the row's cells in memory.
        self.error.__traceback__ = self.error.__context__ = None


class ImportRow(msgspec.Struct, gc=False):
    """One link as it was read from a file, before it is validated."""

    location: SourceLocation
    fields: dict[str, Any]  # the link's options, as the API takes them
    host: str | None = None
    code: str | None = None
    created_at: float | None = None
    clicks: int = 0
    uses: int | None = None
    owner: str | None = None
    team: str | None = None  # its name
    is_personal: bool = False  # the file has a column of teams, and this row's cell is empty
    password_hash: str | None = None
    has_password: bool = False
    has_rules: bool = False
    code_origin: CodeOrigin = CodeOrigin.CUSTOM
    reuse: bool = False
    is_path: bool = False  # the code is a short link's whole path, which may start with a base path
    remarks: tuple[Remark, ...] = ()  # what the reader had to change


class DomainRow(msgspec.Struct, frozen=True):
    """The `root_url` and `not_found_url` that a file gives for a domain."""

    location: SourceLocation
    host: str | None
    urls: dict[str, str]


def unreadable(reason: str, **values: object) -> InvalidError:
    """Return the error for a file, or one row of it, that cannot be read."""
    return InvalidError(Message(reason, **values), code="unreadable")
