"""The rows of the change feed, and positions in it."""

import msgspec

# Stands for a link's id in `Change.outdates`, if the change may alter the answer of any link.
ANY_LINK = -1

# Stands for a domain's id in `Change.domain_id`, if the change is to the set of hot links.
HOT_SET = -2


class FeedPosition(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A position in the change feed, with the time of the change that is there.

    A rewound feed uses its positions again, and the time tells the new change from the lost one.
    """

    position: int
    made_at: float


class Change(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """One row of the change feed. It names what has changed, and does not hold the new values."""

    position: int
    made_at: float
    domain_id: int
    code: str  # empty for a change to a domain, the blocklist or the hot set
    outdates: int | None = None  # the id of a link to purge from the CDN, or ANY_LINK

    @property
    def key(self) -> tuple[int, str]:
        """The key of the link that has changed."""
        return self.domain_id, self.code

    @property
    def feed_position(self) -> FeedPosition:
        return FeedPosition(self.position, self.made_at)


class FeedRead(msgspec.Struct, frozen=True):
    """The changes that one query has read, and the database server that it ran on."""

    changes: list[Change]
    server: str  # empty if there are no changes


class Question(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """An edge's request to the worker for the changes from a position on."""

    token: str  # random, and never used again
    position: int
    server: str  # the database server that the edge last read, and that the answer must come from
