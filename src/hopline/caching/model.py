from enum import IntEnum, auto

import msgspec

from hopline.links.model import LinkKey


class Change(msgspec.Struct, frozen=True, gc=False):
    """One row of the change feed."""

    position: int
    made_at: float
    domain_id: int
    code: str  # empty for a change to a domain or the blocklist

    @property
    def key(self) -> LinkKey:
        return self.domain_id, self.code


class Miss(IntEnum):
    """Why a look-up gave no link. An outage must never pass for an absence."""

    ABSENT = auto()
    UNAVAILABLE = auto()
