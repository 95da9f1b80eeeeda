"""The store behind accounts."""

from dataclasses import dataclass

from hopline.accounts.audit import Entry
from hopline.accounts.model import Key, Role, Session, User
from hopline.records import Store, Table


@dataclass(frozen=True)
class AccountBooks:
    users: Table[User]
    roles: Table[Role]
    keys: Table[Key]
    sessions: Table[Session]
    audit: Table[Entry]


AccountStore = Store[AccountBooks]
