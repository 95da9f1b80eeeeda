"""What callers can learn from the audit log."""

from hopline.accounts.audit import Entry
from hopline.accounts.model import Caller
from hopline.accounts.permissions import Permission
from hopline.accounts.ports import AccountStore
from hopline.records import Paging, RecordPage, page_of, with_id
from hopline.threads import in_thread


class AuditService:
    def __init__(self, store: AccountStore) -> None:
        self._store = store

    @in_thread
    def page(self, caller: Caller, paging: Paging, **fields: object) -> RecordPage[Entry]:
        caller.require(Permission.AUDIT_READ)
        with self._store.reading() as books:
            return page_of(books.audit, paging, **fields)

    @in_thread
    def get(self, caller: Caller, entry_id: str) -> Entry:
        caller.require(Permission.AUDIT_READ)
        with self._store.reading() as books:
            return with_id(books.audit, entry_id, "entry")
