"""The audit log's entries, and how one is made from the states before and after a change."""

from typing import Any

import msgspec

from hopline.auth.models import Caller
from hopline.core.records import NEW, Record

_UNLOGGED_FIELDS = {"id", "digest", "canonical", "created_at", "is_removed"}
_HIDDEN = "(hidden)"


class AuditEntry(Record, frozen=True):
    """One change: who made it, when, to what, and which fields differ."""

    at: float
    actor: str  # the caller's name at that time
    user_id: int | None
    key_id: int | None
    action: str  # "create", "edit" or "delete", and for a link also "restore" or "erase"
    kind: str  # what was changed, such as "link" or "user"
    subject_id: int | None
    subject: str  # a name for what was changed, such as a user's email
    changes: dict[str, dict[str, Any]]  # for each field, "from" and "to"
    team_id: int | None = None  # the team that the changed links, member or key belong to


def audit_entry(
    caller: Caller,
    at: float,
    kind: str,
    subject: tuple[int | None, str],
    before: object | None,
    after: object | None,
    team_id: int | None = None,
) -> AuditEntry:
    """Return the entry for a change, with the fields that differ and without any secret.

    `subject` is the id and the name of what was changed. `before` and `after` are structs or dicts.
    `before` is None for a creation, and `after` for a deletion.
    """
    action = "create" if before is None else "delete" if after is None else "edit"
    old, new = _fields(before), _fields(after)
    changes = {
        name: {"from": old.get(name), "to": new.get(name)}
        for name in old | new
        if old.get(name) != new.get(name) and name not in _UNLOGGED_FIELDS
    }
    if hashes := changes.pop("password_hash", None):
        changes["password"] = {side: value and _HIDDEN for side, value in hashes.items()}
    key_id = caller.key.id if caller.key else None
    actor = (caller.name, caller.user_id, key_id)
    return AuditEntry(NEW, at, *actor, action, kind, *subject, changes, team_id)


def _fields(state: object | None) -> dict[str, Any]:
    if state is None:
        return {}
    fields = msgspec.structs.asdict(state) if isinstance(state, msgspec.Struct) else state
    assert isinstance(fields, dict)
    return fields
