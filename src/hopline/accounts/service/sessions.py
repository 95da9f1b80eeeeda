"""Signing in and out of the console, and the device cookies that protect against lockouts.

With a device cookie, a browser proves that it has signed in to an account before. It then has a
rate limit of its own, which other people's guesses cannot use up.

The cookie holds one device token for each of the last few accounts that the browser signed in to. A
device token is a random id and its signature. The signature's key is the user's salted password
hash, so a new password voids every token that was made with the old one. A device token grants no
access by itself, and a user without a password has none.
"""

import hmac
import re
import secrets
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from hopline.accounts.authentication import caller_for
from hopline.accounts.models import Purpose, Session, SignInRules, User
from hopline.accounts.service.users import check_email
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.tokens import issue_token, new_token
from hopline.auth.models import Caller, digest_of
from hopline.auth.passwords import Passwords
from hopline.core.clock import DAY, MINUTE, Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import InvalidError, UnauthorizedError
from hopline.core.ip import Client
from hopline.core.records import NEW
from hopline.ratelimit.limiter import Limit, Limiter, LimitOutcome, SharedLimit
from hopline.ratelimit.passwords import PasswordLimits

SESSION_LIFETIME = 14 * DAY
MAX_SESSIONS_OF_A_USER = 20
SECOND_FACTOR_TIME = 15 * MINUTE  # for typing a code, or for setting up the app first

DEVICE_LIFETIME = 365 * DAY
MAX_DEVICE_TOKENS = 5  # in one cookie

_DEVICE_TOKEN = re.compile(r"[0-9a-f]{16}-[0-9a-f]{32}")


@dataclass(frozen=True)
class SignIn:
    """The token of a new session, or of a sign-in that still needs its second factor."""

    token: str
    is_complete: bool


class SessionService:
    """Checks passwords under rate limits, and starts, looks up and ends sessions."""

    def __init__(
        self,
        store: AccountStore,
        passwords: Passwords,
        limiter: Limiter,
        rules: SignInRules,
        clock: Clock,
    ) -> None:
        self.rules = rules
        self._store = store
        self._passwords = passwords
        self._limiter = limiter
        self._clock = clock
        self._by_pair = SharedLimit("sign-ins:pair", burst=5, interval=MINUTE)
        self._by_network = SharedLimit("sign-ins:network", burst=30, interval=10)
        self._by_device = SharedLimit("sign-ins:device", burst=5, interval=MINUTE)
        by_email = SharedLimit("sign-ins:email", burst=30, interval=10)
        self._limits = PasswordLimits(limiter, "sign-ins", by_email)

    async def check(
        self, email: str, password: str, client: Client, device_cookie: str = ""
    ) -> User:
        """Return the user whose email and password these are.

        An unknown email takes the same time and gets the same answer as a wrong password. A browser
        that has signed in to the account before has a limit of its own, in place of all others.
        """
        self.rules.require_passwords()
        try:
            email = check_email(email)
        except InvalidError:
            email = ""
        user = await self._find(email) if device_cookie else None
        if user and (device := device_id(device_cookie, user)):
            attempt = self._limiter.attempt([(self._by_device, device)])
        else:
            own: list[Limit] = [
                (self._by_pair, (email, client.network)),
                (self._by_network, client.network),
            ]
            attempt = self._limits.attempt(email, client, own)
        return await self._check_password(attempt, email, password)

    async def check_again(self, caller: Caller, password: str) -> None:
        """Check the password of a caller who is signed in. Strangers' guesses do not limit this."""
        attempt = self._limiter.attempt([(self._by_device, caller.user_id)])
        await self._check_password(attempt, caller.name, password)

    async def _check_password(
        self, attempt: AbstractAsyncContextManager[LimitOutcome], email: str, password: str
    ) -> User:
        async with attempt as outcome:
            user = await self._find(email)
            password_hash = user.password_hash if user and user.password_hash else None
            if await self._passwords.matches(password_hash, password) and user:
                return user
            outcome.failed = True
        raise _refusal()

    @in_thread
    def begin(self, user: User) -> SignIn:
        """Sign in a user who has proved who they are. Every way in passes through here."""
        with self._store.writing() as tables:
            # The user may have been disabled, or given a new password, during the check.
            if tables.users.first(id=user.id) != user:
                raise _refusal()
            if self.rules.requires_two_factor or tables.second_factors.count(user_id=user.id):
                own = Caller(user.id, user.email, frozenset())
                expires_at = self._clock() + SECOND_FACTOR_TIME
                token = issue_token(tables, own, user, Purpose.SECOND_FACTOR, expires_at)
                return SignIn(token, is_complete=False)
            return SignIn(start_session(tables, user, self._clock()), is_complete=True)

    @in_thread
    def identify(self, token: str) -> Caller | None:
        """Return the caller for a session token, or None if the session has ended."""
        with self._store.reading() as tables:
            session = tables.sessions.first(digest=digest_of(token.encode()))
            if session is None or self._clock() >= session.expires_at:
                return None
            # A session from before the requirement must sign in again, and so enrol.
            is_required = self.rules.requires_two_factor
            if is_required and not tables.second_factors.count(user_id=session.user_id):
                return None
            return caller_for(tables, session.user_id)

    @in_thread
    def end(self, token: str) -> None:
        """Delete the session with this token."""
        with self._store.writing() as tables:
            tables.sessions.delete(digest=digest_of(token.encode()))

    @in_thread
    def _find(self, email: str) -> User | None:
        with self._store.reading() as tables:
            return tables.users.first(email=email, enabled=True)


def start_session(tables: AccountTables, user: User, now: float) -> str:
    """Start a session and return its token. A user's oldest sessions end past the limit."""
    for oldest in tables.sessions.all(user_id=user.id)[: 1 - MAX_SESSIONS_OF_A_USER]:
        tables.sessions.delete(id=oldest.id)
    token, digest = new_token()
    tables.sessions.add(Session(NEW, user.id, digest, now + SESSION_LIFETIME))
    return token


def device_id(cookie: str, user: User) -> str | None:
    """Return the browser's id if the cookie has a valid token for this user."""
    if not user.password_hash:  # Anyone could sign with an empty key.
        return None
    for token in _device_tokens(cookie):
        claimed_id = token.partition("-")[0]
        if hmac.compare_digest(token, _device_token(claimed_id, user)):
            return claimed_id
    return None


def with_device_token(cookie: str, user: User) -> str:
    """Return the cookie with this user's token first. A browser keeps the id that it has."""
    token = _device_token(device_id(cookie, user) or secrets.token_hex(8), user)
    return ".".join(list(dict.fromkeys([token, *_device_tokens(cookie)]))[:MAX_DEVICE_TOKENS])


def _device_tokens(cookie: str) -> list[str]:
    tokens = cookie.split(".", MAX_DEVICE_TOKENS)[:MAX_DEVICE_TOKENS]
    return [token for token in tokens if _DEVICE_TOKEN.fullmatch(token)]


def _device_token(device: str, user: User) -> str:
    signature = hmac.digest(user.password_hash.encode(), f"{user.id} {device}".encode(), "sha256")
    return f"{device}-{signature[:16].hex()}"


def _refusal() -> UnauthorizedError:
    return UnauthorizedError("The email or the password is wrong.")
