"""A shared report, what it is about, and the rules about who may share and revoke it."""

from dataclasses import dataclass
from enum import StrEnum

from msgspec.structs import replace

from hopline.auth.models import TO_EDIT_ALL_LINKS, Caller, Permission
from hopline.core.records import Record
from hopline.links.access import PERSONAL, editable_scope, may_edit, visible_scope
from hopline.links.models import Link

PATH = "/shared"
MAX_SHARES_OF_A_MAKER = 1000


class ShareKind(StrEnum):
    """What a shared report is about."""

    LINK = "link"
    TAG = "tag"
    CAMPAIGN = "campaign"
    TEAM = "team"


class ShareState(StrEnum):
    """Whether a shared report's address works."""

    ACTIVE = "active"
    EXPIRED = "expired"
    SUSPENDED = "suspended"  # its maker could not share it today, or its subject is gone


class Share(Record, frozen=True):
    """The stored record of a shared report."""

    kind: ShareKind
    digest: bytes  # a hash of the token in the address, which itself is not stored
    maker_id: int | None  # None for the operator
    maker_key_id: int | None
    created_at: float
    expires_at: float | None = None
    link_id: int | None = None
    tag: str | None = None
    campaign_id: int | None = None
    team_id: int | None = None  # the team that is shared, or the one to which a tag is limited
    is_personal: bool = False  # a tag is limited to the maker's personal links

    @property
    def team_filter(self) -> str | None:
        """The value of the filter `team` that selects this report's links."""
        if self.team_id is not None:
            return str(self.team_id)
        return PERSONAL if self.is_personal else None

    @property
    def spans_teams(self) -> bool:
        """Whether this is about a tag wherever its maker may edit."""
        return self.kind is ShareKind.TAG and self.team_filter is None

    def state(self, maker: Caller | None, subject: "Subject | None", now: float) -> ShareState:
        """Return whether the address works, given the maker and the subject as they are now."""
        if self.expires_at is not None and now >= self.expires_at:
            return ShareState.EXPIRED
        if maker and subject and may_share(maker, self, subject):
            return ShareState.ACTIVE
        return ShareState.SUSPENDED


@dataclass(frozen=True)
class Subject:
    """What a share is about, as it is today.

    A tag outside a team counts as its maker's, because it covers links in several places.
    """

    name: str  # a link's code, the tag, or the name of the campaign or team
    owner_id: int | None
    team_id: int | None
    link: Link | None = None


def may_share(caller: Caller, share: Share, subject: Subject) -> bool:
    """Return whether the caller may both read and edit what a share is about."""
    publisher = as_publisher(caller)
    if not publisher.may_somewhere(Permission.LINKS_READ):
        return False
    return share.spans_teams or visible_scope(publisher).includes(subject)


def as_publisher(maker: Caller) -> Caller:
    """Return the maker, limited to reading the links that they may also edit.

    A tag can span teams. Without this, sharing one would publish a team that the maker only views.
    """
    if maker.may_all(TO_EDIT_ALL_LINKS):
        return maker
    permissions = maker.permissions - {Permission.LINKS_READ_ALL}
    if not maker.may(Permission.LINKS_WRITE):
        permissions -= {Permission.LINKS_READ}
    teams = {each: maker.teams[each] for each in maker.teams_with(Permission.LINKS_WRITE)}
    return replace(maker, permissions=permissions, teams=teams)


def may_revoke(caller: Caller, share: Share, subject: Subject | None) -> bool:
    """Return whether the caller may list and revoke a share: they made it, or edit its subject."""
    if editable_scope(caller).is_everyone or _is_maker(caller, share):
        return True
    return subject is not None and not share.spans_teams and may_edit(caller, subject)


def _is_maker(caller: Caller, share: Share) -> bool:
    """Return whether the caller made a share. A limited key answers only for its own."""
    key = caller.key
    if key and (key.permissions is not None or key.team_id is not None):
        return key.id == share.maker_key_id
    return caller.user_id == share.maker_id
