"""What a copy reports, and the form in which stored clicks travel."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

MAX_NAMED_DIFFERENCES = 10

# A callback that takes what is being copied, its rows done so far, and its rows in all.
Progress = Callable[[str, int, int], None]

# Each item has the fields of a `CopiedRow`.
Page = Sequence[tuple[Any, ...]]


class CopyOutcome(NamedTuple):
    """The result of copying the links or the clicks, with a sentence for the operator."""

    subject: str
    is_done: bool
    text: str


class Comparison(NamedTuple):
    """How many rows a copy compared and wrote, and where it is still unequal."""

    rows: int
    written: int  # The rows that this run wrote.
    unequal: list[str]  # The tables or days in which source and target still differ.

    @property
    def counts(self) -> str:
        return f"{self.rows:,} rows compared, {self.written:,} written"

    def outcome(self, subject: str) -> CopyOutcome:
        """Put the comparison into words for the operator."""
        if not self.unequal:
            return CopyOutcome(subject, True, f"equal: {self.counts}")
        places = ", ".join(self.unequal[:MAX_NAMED_DIFFERENCES])
        more = " and more" if len(self.unequal) > MAX_NAMED_DIFFERENCES else ""
        return CopyOutcome(subject, False, f"NOT EQUAL: the copy differs in {places}{more}")


class CopiedKind(IntEnum):
    """What a copied row stands for: a day's summary, an import's key, or a single click."""

    SUMMARY = 0
    IMPORT_MARK = 1  # This keeps a click from being imported again, and names no link.
    CLICK = 2


class CopiedPart(NamedTuple):
    """The rows of one kind on one UTC day, which are compared and copied together."""

    day: int
    kind: CopiedKind


class CopiedRow(NamedTuple):
    """A row of the click store, in the form in which it is copied.

    A field that its kind lacks is 0 or empty. The first three fields are its key within a part.
    """

    microsecond: int
    link_id: int
    mark: int
    clicks: int
    bots: int
    visitors: int
    visitor: int
    arm: int
    referrer: str
    country: str
    region: str
    browser: str
    os: str
    device: str
    city: str = ""
    language: str = ""
    trigger: str = ""
    utm_source: str = ""
    utm_medium: str = ""
    utm_campaign: str = ""
    rule: int = 0


# The fields of a `CopiedRow` that are left when a click is summarised, and all that are compared.
OUTLINE = ("microsecond", "link_id", "clicks", "bots", "visitors")
CONTENT = tuple(name for name in CopiedRow._fields if name != "mark")


class Digest(NamedTuple):
    """The count and the checksums by which a part is compared without reading its rows.

    Each checksum adds up, modulo 2**64, the first 8 bytes of each row's MD5, read as little-endian.
    A row's text is its fields with tabs between them, after the mark of an import or else 0.
    """

    rows: int
    outline: int
    content: int | None  # None if retention has since taken details away

    def is_matched_by(self, copy: "Digest | None") -> bool:
        """Return whether the target's digest is equal, apart from details that retention erased."""
        return copy in (self, self._replace(content=None))


class ClickTarget(Protocol):
    """A click store that clicks can be copied to.

    It keeps copied rows apart from its own, which no method reads or changes. The methods do
    blocking I/O, and raise `UnavailableError` in an outage.
    """

    def digests(self) -> dict[CopiedPart, Digest]:
        """Return the digest of each part that has been copied."""

    def clear(self, part: CopiedPart) -> None:
        """Delete a part's copied rows, so that it can be copied again."""

    def add(self, part: CopiedPart, page: Page) -> None:
        """Add a page of rows. One that is there already, even if summarised, still counts once."""

    def add_erased_links(self, link_ids: Sequence[int]) -> set[int]:
        """List these links as erased, and return all that are. No digest has their rows."""

    def recount(self) -> None:
        """Bring the links' totals up to date with what was copied."""
