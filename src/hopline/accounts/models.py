"""Users, roles, teams and the ways to sign in. Keys and permissions are in `hopline.auth`."""

from dataclasses import dataclass
from enum import StrEnum

from hopline.auth.models import ADMIN, BUILT_IN_ROLES, Permission, TeamRole
from hopline.core.errors import ConflictError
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


class Purpose(StrEnum):
    """What a user's one-time token is for."""

    PASSWORD_RESET = "password_reset"
    SIGN_IN = "sign_in"  # made by the operator, in place of a password or single sign-on
    SECOND_FACTOR = "second_factor"  # a sign-in that still waits for its code


class UserToken(Record, frozen=True):
    """A one-time token for an account. The maker is the user who asked for it, or the operator."""

    user_id: int
    purpose: Purpose
    digest: bytes  # a hash of the token, which itself is not stored
    maker_id: int | None
    maker_key_id: int | None
    expires_at: float


class Invitation(Record, frozen=True):
    """An offer of an account, a place in a team, or both. Accepting it deletes it."""

    email: str
    roles: tuple[str, ...]  # for a new account only
    team_id: int | None
    team_role: TeamRole | None
    digest: bytes  # a hash of the token, which itself is not stored
    maker_id: int | None  # None for the operator
    maker_key_id: int | None
    created_at: float
    expires_at: float


class Identity(Record, frozen=True):
    """Ties an account to a person at an OpenID Connect provider."""

    user_id: int
    issuer: str
    subject: str
    created_at: float


class SecondFactor(Record, frozen=True):
    """A user's authenticator app and recovery codes, and their recent wrong guesses."""

    user_id: int
    secret: str  # in base32, as the app has it
    last_step: int  # the 30-second step of the newest code that was used
    recovery_digests: tuple[str, ...]  # hashes of the unused recovery codes
    failures: int = 0  # wrong codes since the last right one
    locked_until: float = 0


@dataclass(frozen=True)
class SignInMethods:
    """What a user has for signing in, besides any password."""

    has_second_factor: bool
    has_identity: bool


@dataclass(frozen=True)
class SignInRules:
    """The installation's settings for signing in."""

    console_url: str
    allows_passwords: bool
    requires_two_factor: bool

    def address(self, path: str, token: str) -> str:
        """Return a one-time address in the console."""
        return f"{self.console_url}{path}?token={token}"

    def require_passwords(self) -> None:
        """Raise `ConflictError` if nobody can sign in with a password."""
        if not self.allows_passwords:
            raise ConflictError(
                "Signing in with a password is turned off here.", code="passwords_off"
            )


@dataclass(frozen=True)
class Profile:
    """What an OpenID Connect provider says about the person who has just signed in."""

    issuer: str
    subject: str
    verified_email: str  # empty if the provider vouches for none
    name: str
    groups: tuple[str, ...] | None  # None if the user's teams must stay as they are


@dataclass(frozen=True)
class ProviderVisit:
    """The secrets of one visit to the provider, which the browser keeps until it returns."""

    state: str
    nonce: str
    code_verifier: str
