"""Two-factor sign-in: setting up an authenticator app, checking codes, and resetting it.

Every check runs in a write transaction, and those run one at a time in the whole installation. So a
code works once, and guesses are counted, however many arrive together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from hopline.accounts import one_time_codes
from hopline.accounts.authentication import caller_of_user
from hopline.accounts.models import Purpose, SecondFactor, User
from hopline.accounts.service.sessions import start_session
from hopline.accounts.service.users import log_user_change, require_right_to_open
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.tokens import find_token
from hopline.auth.models import Caller, access_ended, digest_of
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError, LimitedError, NotFoundError, UnauthorizedError
from hopline.core.ip import Client
from hopline.core.records import NEW

Result = TypeVar("Result")


@dataclass(frozen=True)
class PendingSignIn:
    """A user who has passed the first step of signing in. If not enrolled, they must enrol now."""

    user: User
    is_enrolled: bool


class TwoFactorService:
    """Manages second factors. `pending` is the token of a sign-in that waits for its code."""

    def __init__(self, store: AccountStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    @in_thread
    def pending_sign_in(self, pending: str) -> PendingSignIn:
        """Return who is signing in. Raise `NotFoundError` if they must start again."""
        with self._store.reading() as tables:
            user = self._pending_user(tables, pending)
            return PendingSignIn(user, tables.second_factors.count(user_id=user.id) > 0)

    @in_thread
    def finish_sign_in(self, pending: str, code: str) -> str:
        """Check the app's code or a recovery code, and return the token of the new session."""

        def finish(tables: AccountTables, user: User, _: SecondFactor) -> str:
            tables.user_tokens.delete(digest=digest_of(pending.encode()))
            return start_session(tables, user, self._clock())

        return self._with_code(lambda tables: self._pending_user(tables, pending), code, finish)

    @in_thread
    def enrol_and_sign_in(self, pending: str, code: str, client: Client) -> tuple[str, list[str]]:
        """Enrol a user who must, and return their session's token and their recovery codes."""
        with self._store.writing() as tables:
            user = self._pending_user(tables, pending)
            codes = self._enrol(tables, caller_of_user(user, client), user, pending, code)
            return start_session(tables, user, self._clock()), codes

    @in_thread
    def enrol(self, caller: Caller, session: str, code: str) -> list[str]:
        """Enrol a signed-in user, end their other sessions, and return their recovery codes."""
        with self._store.writing() as tables:
            return self._enrol(tables, caller, _own_user(tables, caller), session, code)

    @in_thread
    def recovery_codes_left(self, user_id: int) -> int | None:
        """Return how many recovery codes a user has left, or None if they are not enrolled."""
        with self._store.reading() as tables:
            factor = tables.second_factors.first(user_id=user_id)
        return len(factor.recovery_digests) if factor else None

    @in_thread
    def renew_recovery_codes(self, caller: Caller, code: str) -> list[str]:
        """Replace all of the caller's recovery codes, and return the new ones."""

        def renew(tables: AccountTables, user: User, factor: SecondFactor) -> list[str]:
            codes, digests = one_time_codes.new_recovery_codes()
            tables.second_factors.put(replace(factor, recovery_digests=digests))
            log_user_change(tables, caller, self._clock(), user, {}, {"recovery_codes": True})
            return codes

        return self._with_code(lambda tables: _own_user(tables, caller), code, renew)

    @in_thread
    def turn_off(self, caller: Caller, code: str) -> str:
        """Remove the caller's second factor, and return the token of their one new session.

        The new session also means a new secret, should they enrol again.
        """

        def turn_off(tables: AccountTables, user: User, _: SecondFactor) -> str:
            remove_second_factor(tables, caller, self._clock(), user)
            return start_session(tables, user, self._clock())

        return self._with_code(lambda tables: _own_user(tables, caller), code, turn_off)

    @in_thread
    def reset(self, caller: Caller, user_id: str) -> User:
        """Remove the second factor of a user who has lost it, and sign them out everywhere."""
        with self._store.writing() as tables:
            user = require_right_to_open(tables, caller, user_id)
            remove_second_factor(tables, caller, self._clock(), user)
        return user

    def _with_code(
        self,
        find_user: Callable[[AccountTables], User],
        code: str,
        action: Callable[[AccountTables, User, SecondFactor], Result],
    ) -> Result:
        """Spend a code and do the action in one transaction, or count a wrong guess."""
        with self._store.writing() as tables:
            user, now = find_user(tables), self._clock()
            if (factor := tables.second_factors.first(user_id=user.id)) is None:
                raise ConflictError("Two-factor sign-in is off for this account.")
            if now < factor.locked_until:
                raise LimitedError(factor.locked_until - now)
            if spent := one_time_codes.spent(factor, code, now):
                tables.second_factors.put(spent)
                return action(tables, user, spent)
            tables.second_factors.put(one_time_codes.after_wrong_guess(factor, now))
        # Raising inside the transaction would roll the count back.
        raise _wrong_code()

    def _enrol(
        self, tables: AccountTables, caller: Caller, user: User, browser_token: str, code: str
    ) -> list[str]:
        if tables.second_factors.count(user_id=user.id):
            raise ConflictError("Two-factor sign-in is on already.")
        secret, now = one_time_codes.secret_for(browser_token), self._clock()
        if (step := one_time_codes.step_of(secret, code, now)) is None:
            raise _wrong_code()
        codes, digests = one_time_codes.new_recovery_codes()
        tables.second_factors.add(SecondFactor(NEW, user.id, secret, step, digests))
        tables.user_tokens.delete(user_id=user.id, purpose=Purpose.SECOND_FACTOR)
        for session in tables.sessions.all(user_id=user.id):
            if session.digest != digest_of(browser_token.encode()):
                tables.sessions.delete(id=session.id)
        log_user_change(tables, caller, now, user, {"two_factor": False}, {"two_factor": True})
        return codes

    def _pending_user(self, tables: AccountTables, pending: str) -> User:
        if found := find_token(tables, pending, Purpose.SECOND_FACTOR, self._clock()):
            return found[1]
        raise NotFoundError("That took too long. Sign in again.")


def remove_second_factor(tables: AccountTables, caller: Caller, now: float, user: User) -> None:
    """Remove a user's second factor if they have one, with the sign-ins that relied on it."""
    if tables.second_factors.count(user_id=user.id):
        tables.second_factors.delete(user_id=user.id)
        tables.sessions.delete(user_id=user.id)
        tables.user_tokens.delete(user_id=user.id, purpose=Purpose.SECOND_FACTOR)
        log_user_change(tables, caller, now, user, {"two_factor": True}, {"two_factor": False})


def _own_user(tables: AccountTables, caller: Caller) -> User:
    if user := tables.users.first(id=caller.user_id, enabled=True):
        return user
    raise access_ended()


def _wrong_code() -> UnauthorizedError:
    return UnauthorizedError("This code is wrong, or has been used already.", field="otp")
