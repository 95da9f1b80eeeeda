"""Creating, editing and deleting roles, and working out the permissions that roles grant."""

import re
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from hopline.accounts.models import Role
from hopline.accounts.store import AccountStore, AccountTables
from hopline.audit.models import audit_entry
from hopline.auth.models import (
    BUILT_IN_ROLES,
    Caller,
    Permission,
    Permissions,
    check_permissions,
    in_order,
)
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError, NotFoundError, invalid_field, taken_field
from hopline.core.records import NEW

MAX_ROLES = 100

_NAME = re.compile(r"[a-z][-_a-z0-9]{0,39}")


class RoleService:
    """Manages custom roles. A role is identified by its name, which never changes."""

    def __init__(self, store: AccountStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    @in_thread
    def all(self, caller: Caller) -> list[Role]:
        """Return the built-in roles, followed by the custom ones."""
        caller.require(Permission.USERS_READ)
        with self._store.reading() as tables:
            return list(roles_in(tables).values())

    @in_thread
    def get(self, caller: Caller, name: str) -> Role:
        caller.require(Permission.USERS_READ)
        with self._store.reading() as tables:
            return _find_role(tables, name)

    @in_thread
    def add(self, caller: Caller, name: str, permissions: Sequence[str]) -> Role:
        """Create a role. The caller must have every permission that it grants."""
        caller.require(Permission.ROLES_WRITE)
        if not _NAME.fullmatch(name):
            raise invalid_field("name", "must be 1 to 40 of a-z, 0-9, - and _, a letter first")
        role = Role(NEW, name, check_permissions(permissions))
        _require_own(caller, role.permissions, "make this role")
        with self._store.writing() as tables:
            if name in roles_in(tables):
                raise taken_field("name", "is taken", "role_taken")
            if tables.roles.count() >= MAX_ROLES:
                raise invalid_field(
                    "name", "would be over the limit of {most} roles", most=MAX_ROLES
                )
            role = tables.roles.add(role)
            self._audit(tables, caller, role, None, role)
        return role

    @in_thread
    def edit(self, caller: Caller, name: str, permissions: Sequence[str]) -> Role:
        """Replace a role's permissions. The caller must have both the old and the new ones."""
        caller.require(Permission.ROLES_WRITE)
        with self._store.writing() as tables:
            old = _require_changeable(tables, caller, name)
            new = replace(old, permissions=check_permissions(permissions))
            caller.require_all(new.permissions, "change this role")
            _require_own(caller, set(new.permissions) - set(old.permissions), "change this role")
            if not set(new.permissions) <= set(old.permissions):
                caller.require_lasting("give a role more permissions", "permissions")
            tables.roles.put(new)
            self._audit(tables, caller, new, old, new)
        return new

    @in_thread
    def delete(self, caller: Caller, name: str) -> None:
        """Delete a role. Raise `ConflictError` if a user still has it."""
        caller.require(Permission.ROLES_WRITE)
        with self._store.writing() as tables:
            role = _require_changeable(tables, caller, name)
            if holder := next((user for user in tables.users.all() if name in user.roles), None):
                raise ConflictError(
                    "{email} still has this role.", email=holder.email, code="role_in_use"
                )
            tables.roles.delete(id=role.id)
            self._audit(tables, caller, role, role, None)

    def _audit(
        self, tables: AccountTables, caller: Caller, role: Role, old: Role | None, new: Role | None
    ) -> None:
        tables.audit.add(audit_entry(caller, self._clock(), "role", (role.id, role.name), old, new))


def roles_in(tables: AccountTables) -> dict[str, Role]:
    """Return the built-in and the custom roles, by name."""
    built_in = [Role(NEW, name, in_order(granted)) for name, granted in BUILT_IN_ROLES.items()]
    return {role.name: role for role in [*built_in, *tables.roles.all()]}


def permissions_of(tables: AccountTables, names: Collection[str]) -> Permissions:
    """Return all permissions that the roles with these names grant."""
    return granted_by(roles_in(tables).values(), names)


def granted_by(roles: Iterable[Role], names: Collection[str]) -> Permissions:
    """Return all permissions of those among `roles` that have one of the names."""
    return frozenset().union(*(role.permissions for role in roles if role.name in names))


def is_useless(permissions: Iterable[Permission]) -> bool:
    """Return whether these permissions allow no action. Three of them work only with others."""
    dependent = {
        Permission.LINKS_READ_ALL,
        Permission.LINKS_WRITE_ALL,
        Permission.CONVERSIONS_WRITE,
    }
    return dependent.issuperset(permissions)


def may_change_role(caller: Caller, role: Role) -> bool:
    """Return whether the caller may edit or delete the role, so that a page can offer it."""
    return not role.is_built_in and caller.may_all({Permission.ROLES_WRITE, *role.permissions})


def _require_own(caller: Caller, added: Iterable[Permission], action: str) -> None:
    """Raise unless the caller has each added permission itself, or is an administrator."""
    if not caller.is_administrator:
        caller.require_all(set(added) - caller.permissions, action)


def _find_role(tables: AccountTables, name: str) -> Role:
    if role := roles_in(tables).get(name):
        return role
    raise NotFoundError("No role has this name.")


def _require_changeable(tables: AccountTables, caller: Caller, name: str) -> Role:
    role = _find_role(tables, name)
    if role.is_built_in:
        raise ConflictError("A built-in role cannot be changed.", code="role_built_in")
    caller.require_all(role.permissions, "change this role")
    return role
