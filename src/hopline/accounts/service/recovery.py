"""The one-time addresses that get a user back in: password resets, and the operator's sign-in."""

import asyncio
import dataclasses
import logging

from msgspec.structs import replace

from hopline.accounts.authentication import caller_of_user, maker_of
from hopline.accounts.mail import Delivery, Mailer, Translate
from hopline.accounts.models import Purpose, SignInRules, User
from hopline.accounts.service.users import (
    check_email,
    end_credentials,
    end_sign_ins,
    hash_new_password,
    log_user_change,
    require_right_to_open,
)
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.tokens import find_token, issue_token
from hopline.auth.models import Caller, Permission
from hopline.auth.passwords import Passwords
from hopline.core.clock import HOUR, MINUTE, Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    LimitedError,
    Message,
    NotFoundError,
    UnavailableError,
)
from hopline.core.ip import Client
from hopline.ratelimit.limiter import AddressLimit, Limiter, SharedLimit

log = logging.getLogger(__name__)

RESET_PATH = "/reset-password"
SIGN_IN_PATH = "/sign-in/once"
RESET_LIFETIME = HOUR
SIGN_IN_LIFETIME = 15 * MINUTE
MAX_WAITING = 100  # requests from "Forgot password" that are still being worked on


@dataclasses.dataclass(frozen=True)
class OneTimeAddress:
    """An address that works once, and cannot be shown again."""

    user: User
    url: str
    expires_at: float
    mail: Delivery = Delivery.OFF


class RecoveryService:
    """Makes and redeems the addresses. None of them gets past a user's second factor."""

    def __init__(
        self,
        store: AccountStore,
        passwords: Passwords,
        mailer: Mailer,
        limiter: Limiter,
        rules: SignInRules,
        clock: Clock,
    ) -> None:
        self.offers_self_service = mailer.is_on and rules.allows_passwords
        self._store = store
        self._passwords = passwords
        self._mailer = mailer
        self._limiter = limiter
        self._rules = rules
        self._clock = clock
        self._by_address = AddressLimit("resets", burst=10, interval=MINUTE)
        self._by_email = SharedLimit("resets:email", burst=3, interval=20 * MINUTE)
        self._waiting: set[asyncio.Task[None]] = set()

    async def reset(self, caller: Caller, user_id: str, say: Translate = str) -> OneTimeAddress:
        """Make and mail a reset address, which replaces earlier ones. The old password stays."""
        address = await self._make_reset(caller, user_id)
        return dataclasses.replace(address, mail=await self._mail(address, say))

    async def forgot(self, email: str, client: Client, say: Translate) -> None:
        """Mail a reset address if the email has an account with a password.

        All that depends on the email happens after the return, so the answer reveals nothing.
        """
        email = check_email(email)
        await self._limiter.charge(self._by_address.of(client))
        if len(self._waiting) >= MAX_WAITING:
            raise UnavailableError(
                "Too many {work} are waiting. Try again shortly.", work=Message("mails")
            )
        task = asyncio.create_task(self._mail_if_known(email, client, say))
        self._waiting.add(task)
        task.add_done_callback(self._waiting.discard)

    @in_thread
    def user_of(self, token: str, purpose: Purpose) -> User:
        """Return the user whom an address is for, without spending it."""
        with self._store.reading() as tables:
            return self._require_valid(tables, token, purpose)

    async def set_password(self, token: str, password: str, client: Client) -> User:
        """Spend a reset address on a new password, and sign the user out everywhere.

        An account with an unproven email also loses its keys. Whoever invited that email may have
        made them, and the email's owner may be arriving only now.
        """
        self._rules.require_passwords()
        await self.user_of(token, Purpose.PASSWORD_RESET)
        password_hash = await hash_new_password(self._passwords, password)
        return await self._set_password(token, password_hash, client)

    @in_thread
    def make_sign_in(self, caller: Caller, user_id: str) -> OneTimeAddress:
        """Make an address that stands in for a password or a provider. Only the operator may."""
        if caller.user_id is not None or caller.key is not None:
            raise ForbiddenError("This needs the data folder's token or ADMIN_KEY.")
        with self._store.writing() as tables:
            user, now = (
                _require_enabled(require_right_to_open(tables, caller, user_id)),
                self._clock(),
            )
            token = issue_token(tables, caller, user, Purpose.SIGN_IN, now + SIGN_IN_LIFETIME)
            log_user_change(tables, caller, now, user, {}, {"sign_in_address": True})
        url = self._rules.address(SIGN_IN_PATH, token)
        return OneTimeAddress(user, url, now + SIGN_IN_LIFETIME)

    @in_thread
    def spend_sign_in(self, token: str) -> User:
        """Spend a sign-in address, and return its user."""
        with self._store.writing() as tables:
            user = self._require_valid(tables, token, Purpose.SIGN_IN)
            tables.user_tokens.delete(user_id=user.id, purpose=Purpose.SIGN_IN)
        return user

    @in_thread
    def _make_reset(self, caller: Caller, user_id: str) -> OneTimeAddress:
        with self._store.writing() as tables:
            user = _require_enabled(require_right_to_open(tables, caller, user_id))
            self._rules.require_passwords()
            tables.user_tokens.delete(user_id=user.id, purpose=Purpose.PASSWORD_RESET)
            log_user_change(tables, caller, self._clock(), user, {}, {"password_reset": True})
            return self._issue_reset(tables, caller, user)

    async def _mail_if_known(self, email: str, client: Client, say: Translate) -> None:
        try:
            await self._limiter.charge([(self._by_email, email)])
            if address := await self._make_own_reset(email, client):
                await self._mail(address, say)
        except (LimitedError, UnavailableError) as error:
            log.warning("password reset not mailed", extra={"reason": error.detail})

    @in_thread
    def _make_own_reset(self, email: str, client: Client) -> OneTimeAddress | None:
        with self._store.writing() as tables:
            user = tables.users.first(email=email, enabled=True)
            # A password would let a user of single sign-on outlast their account at the provider.
            if user is None or not user.password_hash:
                return None
            return self._issue_reset(tables, caller_of_user(user, client), user)

    def _issue_reset(self, tables: AccountTables, maker: Caller, user: User) -> OneTimeAddress:
        expires_at = self._clock() + RESET_LIFETIME
        token = issue_token(tables, maker, user, Purpose.PASSWORD_RESET, expires_at)
        return OneTimeAddress(user, self._rules.address(RESET_PATH, token), expires_at)

    async def _mail(self, address: OneTimeAddress, say: Translate) -> Delivery:
        paragraphs = [
            say(Message("To choose a new password for Hopline, open this address within an hour.")),
            address.url,
            say(Message("If you did not expect this mail, ignore it. Your password stays.")),
        ]
        subject = say(Message("Reset your Hopline password"))
        return await self._mailer.send(address.user.email, subject, paragraphs)

    @in_thread
    def _set_password(self, token: str, password_hash: str, client: Client) -> User:
        with self._store.writing() as tables:
            old = self._require_valid(tables, token, Purpose.PASSWORD_RESET)
            caller, now = caller_of_user(old, client), self._clock()
            is_unproven = old.is_email_unproven and not _was_only_mailed(tables, token, now)
            new = replace(old, password_hash=password_hash, is_email_unproven=is_unproven)
            tables.users.put(new)
            if old.is_email_unproven:
                end_credentials(tables, caller, now, new)
            else:
                end_sign_ins(tables, new)
            log_user_change(tables, caller, now, new, old, new)
        return new

    def _require_valid(self, tables: AccountTables, token: str, purpose: Purpose) -> User:
        """Return a token's user, if its maker could still make it today."""
        if found := find_token(tables, token, purpose, self._clock()):
            record, user = found
            maker = maker_of(tables, record, self._clock())
            if maker and (maker.user_id == user.id or _may_open(tables, maker, user)):
                return user
        raise NotFoundError("This address has been used or has expired. Ask for a new one.")


def _was_only_mailed(tables: AccountTables, token: str, now: float) -> bool:
    """Return whether a reset came from "Forgot password". Any other was shown to its maker."""
    found = find_token(tables, token, Purpose.PASSWORD_RESET, now)
    maker = maker_of(tables, found[0], now) if found else None
    return maker is not None and not maker.may(Permission.USERS_WRITE)


def _may_open(tables: AccountTables, maker: Caller, user: User) -> bool:
    try:
        require_right_to_open(tables, maker, str(user.id))
    except ForbiddenError:
        return False
    return True


def _require_enabled(user: User) -> User:
    if not user.enabled:
        raise ConflictError("This user is disabled. Enable them first.", code="user_disabled")
    return user
