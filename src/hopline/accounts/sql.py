"""Accounts in an SQL database."""

import sqlalchemy as sa

from hopline.accounts.audit import Entry
from hopline.accounts.model import Key, Role, Session, User
from hopline.accounts.ports import AccountBooks, AccountStore
from hopline.storage.database import Database
from hopline.storage.feed import FeedWriter
from hopline.storage.records import SqlStore, SqlTable
from hopline.storage.schema import api_keys, audit_log, roles, sessions, users


def sql_account_store(database: Database) -> AccountStore:
    return SqlStore(database, _open_books)


def _open_books(connection: sa.Connection, feed: FeedWriter | None) -> AccountBooks:
    return AccountBooks(
        users=SqlTable(connection, users, User),
        roles=SqlTable(connection, roles, Role),
        keys=SqlTable(connection, api_keys, Key),
        sessions=SqlTable(connection, sessions, Session),
        audit=SqlTable(connection, audit_log, Entry),
    )
