"""The SQL tables of accounts.

Every change to accounts takes the change feed's lock, in `Store.writing`. So changes run one at a
time, and two administrators cannot remove each other at once.
"""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from hopline.accounts.models import (
    Identity,
    Invitation,
    Membership,
    Role,
    SecondFactor,
    Session,
    Team,
    User,
    UserToken,
)
from hopline.audit.models import AuditEntry
from hopline.auth.models import ApiKey
from hopline.core.records import R, Record
from hopline.storage.database import Database
from hopline.storage.repository import FeedWriter, Store, Table
from hopline.storage.schema import (
    api_keys,
    audit_log,
    identities,
    invitations,
    memberships,
    roles,
    second_factors,
    sessions,
    shares,
    teams,
    user_tokens,
    users,
)


class TableOfUsers(Table[R]):
    """A table whose records each belong to a user."""

    def holders_among(self, user_ids: Collection[int]) -> set[int]:
        """Return those of the users who have a record here."""
        column = self._table.c.user_id
        return set(self._connection.scalars(sa.select(column).where(column.in_(user_ids))))


@dataclass(frozen=True)
class AccountTables:
    """The tables that one transaction on accounts works with."""

    users: Table[User]
    roles: Table[Role]
    teams: Table[Team]
    memberships: Table[Membership]
    keys: Table[ApiKey]
    sessions: Table[Session]
    invitations: Table[Invitation]
    user_tokens: Table[UserToken]
    identities: TableOfUsers[Identity]
    second_factors: TableOfUsers[SecondFactor]
    shares: Table[Record]  # only to delete from; the package `shares` reads and adds them
    audit: Table[AuditEntry]


AccountStore = Store[AccountTables]


def open_account_store(database: Database) -> AccountStore:
    return Store(database, open_account_tables)


def open_account_tables(connection: sa.Connection, feed: FeedWriter | None) -> AccountTables:
    return AccountTables(
        users=Table(connection, users, User),
        roles=Table(connection, roles, Role),
        teams=Table(connection, teams, Team),
        memberships=Table(connection, memberships, Membership),
        keys=Table(connection, api_keys, ApiKey),
        sessions=Table(connection, sessions, Session),
        invitations=Table(connection, invitations, Invitation),
        user_tokens=Table(connection, user_tokens, UserToken),
        identities=TableOfUsers(connection, identities, Identity),
        second_factors=TableOfUsers(connection, second_factors, SecondFactor),
        shares=Table(connection, shares, Record),
        audit=Table(connection, audit_log, AuditEntry),
    )
