"""The types for tags. A tag has no record of its own, and exists while a link has it."""

from enum import StrEnum
from typing import NamedTuple


class TagUse(NamedTuple):
    """A tag, with the number of its links and the sum of their clicks."""

    name: str  # as its oldest link spells it
    links: int
    clicks: int


class TagOrder(StrEnum):
    """The order of a list of tags. Tags that tie are ordered by their case-folded names."""

    NAME = "name"
    MOST_LINKS = "-links"
    MOST_CLICKS = "-clicks"


class TagPage(NamedTuple):
    """One page of tags. `next_cursor` is None on the last page."""

    items: list[TagUse]
    next_cursor: str | None
