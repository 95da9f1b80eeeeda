"""Users, roles, teams and sessions. API keys and permissions are in `hopline.auth.models`."""

from hopline.auth.models import ADMIN, BUILT_IN_ROLES, Permission, TeamRole
from hopline.core.records import Record

MAX_TEAMS_OF_A_USER = 100


class User(Record, frozen=True):
    """A person's account."""

    email: str
    name: str
    password_hash: str  # empty if the user has no password
    roles: tuple[str, ...]  # their names
    enabled: bool
    created_at: float
    # Someone other than an administrator named the email, so the account may not be its owner's.
    is_email_unproven: bool = False

    @property
    def is_administrator(self) -> bool:
        return self.enabled and ADMIN in self.roles


class Role(Record, frozen=True):
    """A named set of permissions.

    Built-in roles are defined in code, and only others are stored.
    """

    name: str
    permissions: tuple[Permission, ...]

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN_ROLES


class Team(Record, frozen=True):
    """A group of users who share links."""

    name: str
    created_at: float


class Membership(Record, frozen=True):
    """One user's place in one team."""

    team_id: int
    user_id: int
    role: TeamRole
    is_from_group: bool  # whether single sign-on gave it, and so takes it away again
    created_at: float


class Session(Record, frozen=True):
    """One browser's sign-in to the console."""

    user_id: int
    digest: bytes  # a hash of the token in the browser's cookie
    expires_at: float
