"""Reading the audit log on behalf of a caller."""

from hopline.audit.models import AuditEntry
from hopline.audit.store import AuditStore
from hopline.auth.models import Caller, Permission
from hopline.core.concurrency import in_thread
from hopline.core.errors import Message, NotFoundError
from hopline.core.records import RECORD_ID, Paging, RecordPage, check_id


class AuditService:
    """Lists and reads audit entries, for callers who have `audit:read`.

    The entries about a team's links, members and keys are only for its members, and for callers
    who have `links:read_all`.
    """

    def __init__(self, store: AuditStore) -> None:
        self._store = store

    @in_thread
    def page(self, caller: Caller, paging: Paging, **fields: object) -> RecordPage[AuditEntry]:
        """Return a page of the entries that have these values in their fields, newest first."""
        caller.require(Permission.AUDIT_READ)
        before_id = check_id(paging.cursor, "cursor") if paging.cursor else None
        entries = self._store.newest(paging.limit + 1, before_id, _teams_of(caller), fields)
        items = entries[: paging.limit]
        return RecordPage(items, str(items[-1].id) if len(entries) > len(items) else None)

    @in_thread
    def get(self, caller: Caller, entry_id: str) -> AuditEntry:
        caller.require(Permission.AUDIT_READ)
        if RECORD_ID.fullmatch(entry_id) and (
            found := self._store.newest(1, None, _teams_of(caller), {"id": int(entry_id)})
        ):
            return found[0]
        raise NotFoundError("No {kind} has this id.", kind=Message("entry"))


def _teams_of(caller: Caller) -> list[int] | None:
    """Return the teams whose entries the caller may read, or None for all."""
    return None if caller.may(Permission.LINKS_READ_ALL) else list(caller.teams)
