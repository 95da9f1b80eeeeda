"""The filters and orders of Shlink's lists.

These lists have numbered pages and a total, so they cost more than Hopline's own, which use a
cursor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hopline.links.scopes import EVERYONE, Scope


@dataclass(frozen=True)
class Tags:
    """Matches the links that have any of the tags, or with `needs_all` every one of them."""

    names: Sequence[str] = ()
    needs_all: bool = False


@dataclass(frozen=True)
class ShlinkFilter:
    """Says which links a list has. A field that is empty or None does not restrict it."""

    scope: Scope = EVERYONE  # the service replaces this with the caller's
    domain_id: int | None = None
    text: str = ""  # searched for in the code, the target, the title and the tags
    tags: Tags = Tags()
    without: Tags = Tags()  # leaves out the links that match
    created_from: float | None = None
    created_before: float | None = None
    unexpired_at: float | None = None  # leaves out the links that have expired by then
    has_uses_left: bool = False


class Column(Enum):
    """What a list can be sorted by."""

    CREATED = auto()
    CLICKS = auto()
    CODE = auto()
    URL = auto()
    TITLE = auto()

    @property
    def is_indexed(self) -> bool:
        """Whether an index has this order. For any other, the database must sort the links."""
        return self in (Column.CREATED, Column.CLICKS)


class Ordering(NamedTuple):
    """The order of a list. Links that tie are ordered by id, in the same direction."""

    column: Column = Column.CREATED
    is_descending: bool = True
