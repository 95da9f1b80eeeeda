"""What a link is."""

import hashlib
from enum import IntEnum, StrEnum

import msgspec

DEFAULT_DOMAIN = 0

# A domain's id and a code. A plain tuple, because the edge builds one for every request.
LinkKey = tuple[int, str]


class Standing(IntEnum):
    """What a row is to its code. A deleted link leaves a row, so that the code stays taken."""

    PRESENT = 0
    DELETED = 1


class State(StrEnum):
    EXPIRED = "expired"
    ACTIVE = "active"


class Options(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """All that a link's owner chooses and may edit."""

    url: str
    expires_at: float | None = None

    def state(self, now: float) -> State:
        if self.expires_at is not None and now >= self.expires_at:
            return State.EXPIRED
        return State.ACTIVE


class Draft(msgspec.Struct, frozen=True, gc=False):
    """A link as it was asked for."""

    options: Options
    code: str | None = None
    reuse: bool = True


class Link(msgspec.Struct, frozen=True, gc=False):
    code: str
    domain_id: int
    id: int  # the feed position of its creation; a code that is taken again gets a new one
    version: int  # the feed position of its last change
    standing: Standing
    owner_id: int | None
    fingerprint: bytes | None  # None for a link that is never reused
    created_at: float
    updated_at: float
    options: Options
    clicks: int = 0

    @property
    def key(self) -> LinkKey:
        return self.domain_id, self.code


class Redirect(msgspec.Struct, frozen=True, gc=False):
    """The part of a link that answers a visit. An edge holds very many, so it is small."""

    link_id: int
    url: bytes
    expires_at: float | None


def fingerprint(owner_id: int | None, domain_id: int, options: Options) -> bytes:
    """Equal for requests that one link can serve.

    It is stored. Options at their default are left out, so adding an option changes no old one.
    """
    request = msgspec.json.encode((owner_id, domain_id, options))
    return hashlib.blake2b(request, digest_size=16).digest()
