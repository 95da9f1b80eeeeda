"""Creating, editing and deleting users."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from hopline.accounts.authentication import caller_of_user, recheck_caller
from hopline.accounts.models import Role, SignInMethods, User
from hopline.accounts.reach import require_teams_within_reach
from hopline.accounts.service.roles import granted_by, permissions_of, roles_in
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_access import may_administer_teams
from hopline.accounts.team_members import remove_membership
from hopline.audit.models import AuditEntry, audit_entry
from hopline.auth.models import ADMIN, BUILT_IN_ROLES, MEMBER, Caller, Permission, TeamRole
from hopline.auth.passwords import MAX_PASSWORD_LENGTH, Passwords
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError, NotFoundError, invalid_field, taken_field
from hopline.core.ip import Client
from hopline.core.records import NEW, Paging, RecordPage, Search
from hopline.core.text import check_line, check_search
from hopline.storage.repository import page_of, with_id

MIN_PASSWORD_LENGTH = 8
MAX_EMAIL_LENGTH = 254
MAX_NAME_LENGTH = 200
MAX_USERS = 100_000

Fields = Mapping[str, Any]

_EMAIL = re.compile(r"[^\s@]+@[^\s@]+")
# The caller under whose name the first administrator is created.
_SET_UP = Caller(None, "set-up", frozenset(Permission))


class UserService:
    """Manages users. A caller can change only those whose permissions they have themselves."""

    def __init__(self, store: AccountStore, passwords: Passwords, clock: Clock) -> None:
        self._store = store
        self._passwords = passwords
        self._clock = clock

    @in_thread
    def page(
        self, caller: Caller, paging: Paging, email: str = "", text: str = ""
    ) -> RecordPage[User]:
        """Return a page of users. `email` must match exactly, and `text` part of email or name."""
        caller.require(Permission.USERS_READ)
        wanted = {"email": check_email(email)} if email else {}
        with self._store.reading() as tables:
            return page_of(
                tables.users, paging, Search(check_search(text), ("email", "name")), **wanted
            )

    @in_thread
    def get(self, caller: Caller, user_id: str) -> User:
        caller.require(Permission.USERS_READ)
        with self._store.reading() as tables:
            return with_id(tables.users, user_id, "user")

    @in_thread
    def with_ids(self, caller: Caller, user_ids: Collection[int]) -> list[User]:
        """Return those of these users that exist."""
        caller.require(Permission.USERS_READ)
        with self._store.reading() as tables:
            return tables.users.among(user_ids)

    @in_thread
    def sign_in_methods(self, user_ids: Collection[int]) -> dict[int, SignInMethods]:
        """Return how each user signs in. Ask only about users whom the caller already sees."""
        with self._store.reading() as tables:
            enrolled = tables.second_factors.holders_among(user_ids)
            linked = tables.identities.holders_among(user_ids)
        return {each: SignInMethods(each in enrolled, each in linked) for each in user_ids}

    @in_thread
    def team_roles(self, caller: Caller, user_id: int) -> dict[int, TeamRole]:
        """Return a user's role in each of their teams, by the team's id."""
        caller.require(Permission.USERS_READ)
        with self._store.reading() as tables:
            return {each.team_id: each.role for each in tables.memberships.all(user_id=user_id)}

    @in_thread
    def own(self, caller: Caller) -> User:
        """Return the account of a caller who is signed in."""
        with self._store.reading() as tables:
            return with_id(tables.users, str(caller.user_id), "user")

    @in_thread
    def deletions(self, caller: Caller, paging: Paging) -> RecordPage[AuditEntry]:
        """Return a page of the audit entries that tell of a deleted user, newest first."""
        caller.require(Permission.USERS_READ)
        with self._store.reading() as tables:
            return page_of(tables.audit, paging, kind="user", action="delete")

    @in_thread
    def email_at_deletion(self, caller: Caller, user_id: int) -> str | None:
        """Return a deleted user's email, if the audit log has it and the caller may read users."""
        if not caller.may(Permission.USERS_READ):
            return None
        with self._store.reading() as tables:
            entry = tables.audit.first(kind="user", action="delete", subject_id=user_id)
        return entry.subject if entry else None

    async def add(self, caller: Caller, fields: Fields) -> User:
        """Create a user, who is a member unless `fields` names roles. A password is optional."""
        caller.require(Permission.USERS_WRITE)
        return await self._add(caller, await self._validate({"roles": [MEMBER], **fields}))

    async def add_first_administrator(self, fields: Fields) -> User:
        """Create the first administrator. Raise `NotFoundError` if there is one already."""
        return await self._add(_SET_UP, await self._validate({**fields, "roles": [ADMIN]}))

    def has_administrator(self) -> bool:
        """Return whether any enabled user is an administrator. Does blocking I/O."""
        with self._store.reading() as tables:
            return _has_administrator(tables)

    async def edit(self, caller: Caller, user_id: str, fields: Fields) -> User:
        """Change some of a user's fields.

        A new password ends their sessions. Disabling them deletes their keys and sessions.
        """
        caller.require(Permission.USERS_WRITE)
        return await self._edit(caller, user_id, await self._validate(fields))

    async def set_own_password(self, caller: Caller, password: str) -> User:
        """Change the password of a caller whose current password has just been checked."""
        values = await self._validate({"password": password})
        return await self._edit(caller, str(caller.user_id), values)

    @in_thread
    def delete(self, caller: Caller, user_id: str) -> None:
        """Delete a user, with their memberships and everything that they sign in with.

        Their links stay, as they may be in print.
        """
        caller.require(Permission.USERS_WRITE)
        with self._store.writing() as tables:
            user = _require_manageable(tables, caller, user_id)
            tables.users.delete(id=user.id)
            _require_an_administrator_left(tables, user)
            now = self._clock()
            _end_access(tables, caller, now, user)
            for membership in tables.memberships.all(user_id=user.id):
                remove_membership(tables, caller, now, membership, user)
            tables.identities.delete(user_id=user.id)
            tables.second_factors.delete(user_id=user.id)
            log_user_change(tables, caller, self._clock(), user, user, None)

    async def _validate(self, fields: Fields) -> dict[str, Any]:
        """Return the fields in the form in which they are stored, with the password hashed."""
        values = dict(fields)
        if "email" in values:
            values["email"] = check_email(values["email"])
        if "name" in values:
            values["name"] = check_name(values["name"])
        if (password := values.pop("password", None)) is not None:
            values["password_hash"] = await hash_new_password(self._passwords, password)
        return values

    @in_thread
    def _add(self, caller: Caller, values: dict[str, Any]) -> User:
        with self._store.writing() as tables:
            recheck_caller(tables, caller)
            if caller is _SET_UP and _has_administrator(tables):
                raise NotFoundError("The first administrator has been made already.")
            _require_room(tables)
            blank = User(NEW, "", "", "", (), enabled=True, created_at=self._clock())
            user = _apply_changes(tables, caller, blank, values)
            if not permissions_of(tables, user.roles) <= BUILT_IN_ROLES[MEMBER]:
                caller.require_lasting("add a user who may do more than a member", "roles")
            user = tables.users.add(user)
            log_user_change(tables, caller, self._clock(), user, None, user)
        return user

    @in_thread
    def _edit(self, caller: Caller, user_id: str, values: dict[str, Any]) -> User:
        with self._store.writing() as tables:
            recheck_caller(tables, caller)
            old = _require_manageable(tables, caller, user_id)
            new = _apply_changes(tables, caller, old, values)
            if new == old:
                return old
            _refuse_lasting_access(tables, caller, old, new)
            if _opens_account(old, new) and old.id != caller.user_id:
                require_teams_within_reach(tables, caller, old.id)
            tables.users.put(new)
            _require_an_administrator_left(tables, old)
            if not new.enabled:
                _end_access(tables, caller, self._clock(), old)
            elif new.password_hash != old.password_hash:
                end_sign_ins(tables, new)
            if new.email != old.email:
                tables.user_tokens.delete(user_id=new.id)
                tables.invitations.delete(email=old.email)
            log_user_change(tables, caller, self._clock(), new, old, new)
        return new


def insert_user(tables: AccountTables, user: User, client: Client) -> User:
    """Store the account that someone makes for themselves, by invitation or single sign-on."""
    _require_room(tables)
    _require_free_email(tables, user)
    user = tables.users.add(user)
    log_user_change(tables, caller_of_user(user, client), user.created_at, user, None, user)
    return user


def log_user_change(
    tables: AccountTables, caller: Caller, now: float, user: User, old: object, new: object
) -> None:
    """Add an audit entry about a user. `old` and `new` are users, or dicts of some fields."""
    entry = audit_entry(caller, now, "user", (user.id, user.email), old, new)
    entry.changes.pop("is_email_unproven", None)
    if password := entry.changes.get("password"):
        entry.changes["password"] = {side: value or None for side, value in password.items()}
    tables.audit.add(entry)


def end_sign_ins(tables: AccountTables, user: User) -> None:
    """Delete a user's sessions, and the one-time tokens that would lead to a new one."""
    tables.sessions.delete(user_id=user.id)
    tables.user_tokens.delete(user_id=user.id)


def end_credentials(tables: AccountTables, caller: Caller, now: float, user: User) -> None:
    """Delete a user's keys and sign-ins, and the secret addresses that they gave to others."""
    for key in tables.keys.all(user_id=user.id):
        subject = (key.id, key.name)
        tables.audit.add(audit_entry(caller, now, "key", subject, key, None, key.team_id))
    tables.keys.delete(user_id=user.id)
    end_sign_ins(tables, user)
    tables.user_tokens.delete(maker_id=user.id)
    tables.invitations.delete(maker_id=user.id)
    tables.shares.delete(maker_id=user.id)


def _end_access(tables: AccountTables, caller: Caller, now: float, user: User) -> None:
    end_credentials(tables, caller, now, user)
    tables.invitations.delete(email=user.email)


def require_right_to_open(tables: AccountTables, caller: Caller, user_id: str) -> User:
    """Return the user, if the caller may remove or replace what the user signs in with."""
    caller.require(Permission.USERS_WRITE)
    recheck_caller(tables, caller)
    user = _require_manageable(tables, caller, user_id)
    require_teams_within_reach(tables, caller, user.id)
    caller.require_lasting("change how a user signs in", "user_id")
    return user


async def hash_new_password(passwords: Passwords, password: str) -> str:
    """Validate a password that someone has chosen, and return its hash."""
    check_line(password, "password", MAX_PASSWORD_LENGTH, MIN_PASSWORD_LENGTH)
    return await passwords.hash(password)


def check_name(text: str) -> str:
    return check_line(text.strip(), "name", MAX_NAME_LENGTH)


def check_email(text: str) -> str:
    """Validate an email address, and return it in lower case, as it is stored and compared."""
    email = check_line(text.strip().lower(), "email", MAX_EMAIL_LENGTH)
    email = unicodedata.normalize("NFC", email)
    if not (_EMAIL.fullmatch(email) and email.isprintable()) or len(email) > MAX_EMAIL_LENGTH:
        raise invalid_field("email", "must be an address such as name@example.com")
    return email


def may_change_user(caller: Caller, user: User | None, roles: Iterable[Role]) -> bool:
    """Return whether the caller may edit or delete the user, so that a page can offer it.

    For None, return whether they may add a user.
    """
    held = granted_by(roles, user.roles if user else ())
    return caller.may_all({Permission.USERS_WRITE, *held})


def _apply_changes(
    tables: AccountTables, caller: Caller, user: User, values: dict[str, Any]
) -> User:
    """Return the user with the new values, after checking the roles and that the email is free."""
    if "roles" in values:
        values = values | {"roles": check_roles(tables, caller, values["roles"])}
    if values.get("email", user.email) != user.email:
        values = values | {"is_email_unproven": not may_administer_teams(caller)}
    user = replace(user, **values)
    _require_free_email(tables, user)
    return user


def _require_room(tables: AccountTables) -> None:
    if tables.users.count() >= MAX_USERS:
        raise invalid_field("email", "would be over the limit of {most} users", most=MAX_USERS)


def _require_free_email(tables: AccountTables, user: User) -> None:
    if (holder := tables.users.first(email=user.email)) and holder.id != user.id:
        raise taken_field("email", "belongs to another user", "email_taken")


def _opens_account(old: User, new: User) -> bool:
    """Return whether a change could let its maker sign in as the user."""
    has_new_credentials = (new.email, new.password_hash) != (old.email, old.password_hash)
    return has_new_credentials or (new.enabled and not old.enabled)


def _refuse_lasting_access(tables: AccountTables, caller: Caller, old: User, new: User) -> None:
    """Keep a key that expires from opening or widening an account that its holder could enter."""
    if new.password_hash != old.password_hash:
        caller.require_lasting("set a user's password", "password")
    if new.email != old.email:
        caller.require_lasting("change a user's email", "email")
    if new.enabled and not old.enabled:
        caller.require_lasting("enable a user", "enabled")
    if not permissions_of(tables, new.roles) <= permissions_of(tables, old.roles):
        caller.require_lasting("give a user more permissions", "roles")


def check_roles(tables: AccountTables, caller: Caller, names: Sequence[str]) -> tuple[str, ...]:
    """Return the names without duplicates, if the roles exist and the caller may give them."""
    known = roles_in(tables)
    for index, name in enumerate(names):
        if name not in known:
            raise invalid_field(f"roles[{index}]", "is unknown; /roles lists them")
    caller.require_all(permissions_of(tables, names), "give these roles")
    return tuple(dict.fromkeys(names))


def _require_manageable(tables: AccountTables, caller: Caller, user_id: str) -> User:
    """Return the user, if the caller has all of that user's permissions.

    Whoever can change a user can sign in as them, so anything less would be an escalation.
    """
    user = with_id(tables.users, user_id, "user")
    caller.require_all(permissions_of(tables, user.roles), "change this user")
    return user


def _has_administrator(tables: AccountTables) -> bool:
    return any(user.is_administrator for user in tables.users.all(enabled=True))


def _require_an_administrator_left(tables: AccountTables, before: User) -> None:
    """Raise `ConflictError`, which rolls the change back, if it removed the last administrator."""
    if before.is_administrator and not _has_administrator(tables):
        raise ConflictError(
            "This is the last administrator. Make another first.", code="last_administrator"
        )
