"""The SQL tables of accounts.

Every change to accounts takes the change feed's lock, in `Store.writing`. So changes run one at a
time, and two administrators cannot remove each other at once.
"""

from dataclasses import dataclass

import sqlalchemy as sa

from hopline.accounts.models import Membership, Role, Session, Team, User
from hopline.audit.models import AuditEntry
from hopline.auth.models import ApiKey
from hopline.storage.database import Database
from hopline.storage.repository import FeedWriter, Store, Table
from hopline.storage.schema import api_keys, audit_log, memberships, roles, sessions, teams, users


@dataclass(frozen=True)
class AccountTables:
    """The tables that one transaction on accounts works with."""

    users: Table[User]
    roles: Table[Role]
    teams: Table[Team]
    memberships: Table[Membership]
    keys: Table[ApiKey]
    sessions: Table[Session]
    audit: Table[AuditEntry]


AccountStore = Store[AccountTables]


def open_account_store(database: Database) -> AccountStore:
    return Store(database, _open_tables)


def _open_tables(connection: sa.Connection, feed: FeedWriter | None) -> AccountTables:
    return AccountTables(
        users=Table(connection, users, User),
        roles=Table(connection, roles, Role),
        teams=Table(connection, teams, Team),
        memberships=Table(connection, memberships, Membership),
        keys=Table(connection, api_keys, ApiKey),
        sessions=Table(connection, sessions, Session),
        audit=Table(connection, audit_log, AuditEntry),
    )
