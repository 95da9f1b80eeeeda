"""The types for a link and its routing, and the pure rules about them."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol

import msgspec
from xxhash import xxh32_intdigest

from hopline.core.errors import Message
from hopline.core.records import RawFields

SYSTEMS = ("ios", "android", "harmonyos", "windows", "macos", "linux", "chromeos")
DEVICES = ("mobile", "tablet", "desktop")
REDIRECT_STATUSES = (301, 302, 303, 307, 308)

# A domain's id and a code. A plain tuple, because the edge builds one for every request.
LinkKey = tuple[int, str]


class Rule(msgspec.Struct, frozen=True, gc=False):
    """Sends the visitors who meet all of some conditions to a target of their own."""

    when: dict[str, tuple[str, ...]]  # the accepted values of each condition, such as `os`
    url: str

    @property
    def rule_id(self) -> int:
        """The rule's id in stored clicks, which is never 0 and survives a reordering of rules."""
        return xxh32_intdigest(msgspec.json.encode(self)) >> 1 | 1


class Variant(msgspec.Struct, frozen=True, gc=False):
    """One target of an A/B split, which gets visitors in proportion to its weight."""

    url: str
    weight: int

    @property
    def variant_id(self) -> int:
        """The variant's id in stored clicks, which is never 0.

        It is a hash of the target, so it stays the same when an edit reorders the variants.
        """
        return xxh32_intdigest(self.url.encode()) >> 1 | 1


class Card(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a chat or a social network shows in its preview of a link."""

    title: str | None = None
    description: str | None = None
    image: str | None = None  # a URL


class Lifecycle(IntEnum):
    """Whether a link is in use, deleted or archived.

    A deleted or archived link leaves a tombstone in `links`, so that its code stays taken. The
    whole link moves to the trash or to the archive.
    """

    PRESENT = 0
    DELETED = 1
    ARCHIVED = 2


class CodeOrigin(IntEnum):
    """Where a link's code came from."""

    GENERATED = 0
    CUSTOM = 1
    UNLISTED = 2  # hard to guess: random, and of a length that the caller asked for


class State(StrEnum):
    """Whether a link redirects, or why not. If several states apply, the first listed counts."""

    BLOCKED = "blocked"
    DISABLED = "disabled"
    EXPIRED = "expired"
    USED_UP = "used_up"
    SCHEDULED = "scheduled"
    ACTIVE = "active"

    @property
    def is_live(self) -> bool:
        """Whether the link redirects now, or will do so later without an edit."""
        return self in (State.ACTIVE, State.SCHEDULED)


class LinkOptions(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Everything about a link that its owner chooses and may edit.

    The names and the order of the fields go into stored fingerprints and the audit log, so a new
    field goes at the end and has a default. It needs a column of the same name in the tables
    that hold links. CONTRIBUTING.md lists the other places.
    """

    url: str
    title: str | None = None
    tags: tuple[str, ...] = ()
    starts_at: float | None = None
    expires_at: float | None = None
    max_clicks: int | None = None
    password_hash: str | None = None
    status_code: int = 302
    forward_query: bool = False
    enabled: bool = True
    cache_seconds: int = 0
    rules: tuple[Rule, ...] = ()
    split: tuple[Variant, ...] = ()
    external_id: str | None = None  # the caller's own reference, such as a customer number
    track_conversions: bool = False
    aliases: tuple[str, ...] = ()  # further codes on the same domain
    forward_path: bool = False
    card: Card | None = None
    open_in_browser: bool = False

    @property
    def targets(self) -> tuple[str, ...]:
        """Every URL that the link can lead to, each once."""
        if not (self.rules or self.split):
            return (self.url,)
        return tuple(dict.fromkeys(self.targets_by_field().values()))

    def targets_by_field(self) -> dict[str, str]:
        """Return every target by the name of its field, such as `rules[0].url`."""
        rules = {f"rules[{index}].url": rule.url for index, rule in enumerate(self.rules)}
        variants = {f"split[{index}].url": variant.url for index, variant in enumerate(self.split)}
        return {"url": self.url, **rules, **variants}

    def state(self, now: float, uses: int = 0) -> State:
        """Return the state that the options give the link. The blocklist is not considered."""
        if not self.enabled:
            return State.DISABLED
        if self.expires_at is not None and now >= self.expires_at:
            return State.EXPIRED
        if self.is_used_up(uses):
            return State.USED_UP
        if self.starts_at is not None and now < self.starts_at:
            return State.SCHEDULED
        return State.ACTIVE

    def why_uncacheable(self) -> Message | None:
        """Return the option that makes the link's answer vary, or None if there is none.

        A shared cache would give one visitor's answer to all the others.
        """
        reasons = {
            Message("a password"): self.password_hash,
            Message("max_clicks"): self.max_clicks,
            Message("forward_query"): self.forward_query,
            Message("rules"): self.rules,
            Message("a split"): self.split,
            Message("track_conversions"): self.track_conversions,
            Message("a card"): self.card,
            Message("open_in_browser"): self.open_in_browser,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def is_used_up(self, uses: int) -> bool:
        return self.max_clicks is not None and uses >= self.max_clicks


class LinkRequest(msgspec.Struct, frozen=True, gc=False):
    """A new link as a caller asked for it, before any validation."""

    fields: RawFields  # the options, by the names in the API
    code: str | None = None
    code_length: int | None = None  # asks for a random code of this length
    domain: str | None = None
    reuse: bool = True  # whether an equal link of the caller's may be returned instead
    team: str | None = None  # a team's id


class Link(msgspec.Struct, frozen=True, gc=False):
    """A stored link."""

    code: str
    domain_id: int
    id: int  # the change feed's position at its creation, so a reused code gets a new id
    version: int  # the change feed's position at its last change
    standing: Lifecycle  # named after its column. `state` also considers the options and the time
    origin: CodeOrigin
    owner_id: int | None  # None for the operator, and 0 for an anonymous caller
    fingerprint: bytes | None  # None for a link that is never reused
    created_at: float
    updated_at: float
    options: LinkOptions
    uses: int = 0  # how much of `max_clicks` is spent; this is exact, whereas `clicks` lags
    clicks: int = 0
    imported_clicks: int = 0  # the part of `clicks` that came as a total, without single clicks
    team_id: int | None = None  # None for a personal link
    campaign_id: int | None = None  # the campaign that made it for one of its recipients

    @property
    def key(self) -> LinkKey:
        return self.domain_id, self.code

    @property
    def codes(self) -> tuple[str, ...]:
        """Its own code, and then its aliases."""
        return self.code, *self.options.aliases

    @property
    def is_deleted(self) -> bool:
        return self.standing is Lifecycle.DELETED

    @property
    def listed_at(self) -> float:
        """The time by which lists order the link: its creation or, in the trash, its deletion."""
        return self.updated_at if self.is_deleted else self.created_at

    @property
    def unlisted_length(self) -> int | None:
        """The length of code that the link's creator asked for, or None if they did not."""
        return len(self.code) if self.origin is CodeOrigin.UNLISTED else None

    def state(self, now: float, is_blocked: bool) -> State:
        """Return the link's state, given whether the blocklist has one of its targets."""
        return State.BLOCKED if is_blocked else self.options.state(now, self.uses)

    @property
    def ends_at(self) -> float | None:
        """The time from which the wait for the archive counts, or None if the link has no end.

        That is when the link expires or is used up, or when it was last edited if that is later.
        """
        if self.options.is_used_up(self.uses):
            return self.updated_at
        expires_at = self.options.expires_at
        return None if expires_at is None else max(expires_at, self.updated_at)


def fingerprint(
    owner_id: int | None,
    domain_id: int,
    unlisted_length: int | None,
    options: LinkOptions,
    team_id: int | None = None,
) -> bytes:
    """Return a hash that is equal for all requests that one link can serve.

    Fingerprints are stored. Options at their default are left out, so adding an option changes no
    existing fingerprint. So is the team of a personal link.
    """
    team = () if team_id is None else (team_id,)
    request = msgspec.json.encode((owner_id, domain_id, unlisted_length, options, *team))
    return hashlib.blake2b(request, digest_size=16).digest()


class CodeHolder(msgspec.Struct, frozen=True, gc=False):
    """The link, alias or tombstone that holds a code."""

    key: LinkKey
    link_id: int  # for an alias, even a removed one, the id of its link
    owner_id: int | None
    team_id: int | None
    origin: CodeOrigin
    is_deleted: bool

    @property
    def is_custom(self) -> bool:
        return self.origin is CodeOrigin.CUSTOM


def decode_rules(text: str | None) -> tuple[Rule, ...]:
    """Return the rules that a stored JSON column holds."""
    return msgspec.json.decode(text, type=tuple[Rule, ...]) if text else ()


def decode_split(text: str | None) -> tuple[Variant, ...]:
    """Return the variants that a stored JSON column holds."""
    return msgspec.json.decode(text, type=tuple[Variant, ...]) if text else ()


class StoredTotal(NamedTuple):
    """A link's total of clicks as the links database has it."""

    id: int
    clicks: int
    imported_clicks: int


class Arrival(NamedTuple):
    """When a link was added to this installation.

    An imported click from before that time is part of the link's imported total, or else belongs to
    a deleted link that had the same code.

    A link's `created_at` cannot tell. An import takes it from the file, and users also create a
    link by hand and then import the clicks that it had elsewhere.
    """

    at: float
    is_code_reused: bool  # if so, earlier clicks on the code belong to a deleted link
    # All clicks before the arrival: the imported total, and those that a CDN answered. It is None
    # for a link that was imported before arrivals were recorded, until it has been worked out.
    earlier_clicks: int | None
    imported_clicks: int  # the part of the imported total that no single clicks have replaced

    @property
    def second(self) -> int:
        """The time of the arrival, rounded down to a whole second."""
        return math.floor(self.at)

    def is_after(self, click_time: float) -> bool:
        """Return whether the link arrived after a click.

        Logs cut their times to whole seconds, so such a click in the arrival's own second counts as
        later than the arrival.
        """
        return click_time < (self.second if click_time % 1 == 0 else self.at)


class ScanResult(msgspec.Struct, frozen=True):
    """What a scan found out about some targets."""

    refused: Mapping[str, Message]  # the harmful targets, each with the reason
    unknown: set[str]  # the targets that could not be checked
    refuses_unknown: bool  # whether the settings refuse a target that could not be checked


class UrlScanner(Protocol):
    """Tells which targets are harmful. `safety` implements it, and never stalls the event loop."""

    async def refresh(self) -> None:
        """Bring the blocklist that `blocks` reads up to date."""

    def blocks(self, urls: Iterable[str]) -> bool:
        """Return whether the blocklist in memory has any of the URLs."""

    async def examine(self, urls: Iterable[str]) -> ScanResult:
        """Check the targets of new or edited links against everything that is known."""

    async def check_later(self, link_ids: Collection[int]) -> None:
        """Have these links' targets checked in the background, since they could not be now."""
