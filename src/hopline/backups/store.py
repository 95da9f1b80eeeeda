"""The SQL that a backup and a restore run on an SQLite links database."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from hopline.accounts.one_time_codes import STEP
from hopline.links.models import Lifecycle
from hopline.storage import schema, sqlite
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database

_COUNT_LINKS = sa.select(sa.func.count()).where(
    schema.links.c.standing.in_([Lifecycle.PRESENT.value, Lifecycle.ARCHIVED.value])
)
_COUNT_USERS = sa.select(sa.func.count()).select_from(schema.users)


@contextmanager
def links_snapshot(path: Path) -> Iterator[Callable[[Path], None]]:
    """Yield a function that writes the database, as it was on entry, to a file.

    Writers do not wait for the snapshot.
    """
    with closing(sqlite.connect(path)) as source:
        source.execute("BEGIN")
        # The first read fixes what the transaction sees.
        source.execute("SELECT count(*) FROM sqlite_schema").fetchall()

        def write(target: Path) -> None:
            with closing(sqlite3.connect(target)) as snapshot:
                source.backup(snapshot)
            # While the transaction is open, the write-ahead log cannot be emptied and grows.
            source.rollback()

        yield write


def drop_short_lived_secrets(database: Database) -> None:
    """Erase the sessions, the one-time addresses, and the secrets that expire.

    A restore must not revive a session or an address that was ended after the backup. A day's salt
    lets that day's visitors be traced, and a backup is kept for longer than a salt.
    """
    with database.writing() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
        connection.execute(schema.secrets.delete().where(schema.secrets.c.expires_at.is_not(None)))
        for table in (schema.sessions, schema.user_tokens, schema.invitations):
            connection.execute(table.delete())


def drop_saved_filter(database: Database) -> None:
    """Erase the saved Bloom filter, which does not compress. The worker saves a new one."""
    with database.writing() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
        for table in schema.FILTER_TABLES:
            connection.execute(table.delete())


def spend_sign_in_codes(database: Database, now: float) -> None:
    """Use up every two-factor code that may have been used since the backup.

    Those are all recovery codes, and the apps' codes up to the next one, which is accepted early.
    """
    spent = schema.second_factors.update().values(
        recovery_digests=[], last_step=int(now // STEP) + 1
    )
    with database.writing() as connection:
        connection.execute(spent)


def count_links_and_users(database: Database) -> tuple[int, int]:
    """Return the number of links that are not deleted, and the number of users."""
    with database.reading() as connection:
        links, users = (connection.scalar(query) or 0 for query in (_COUNT_LINKS, _COUNT_USERS))
    return links, users


def skip_numbers(database: Database, counters: Iterable[str], count: int) -> None:
    """Advance each of the counters by `count`.

    A missing counter is created, because it may have been started after the backup.
    """
    names, table = list(counters), schema.counters
    with database.writing() as connection:
        insert_new(connection, table, [(name, 0) for name in names])
        advance = table.update().values(value=table.c.value + count)
        connection.execute(advance.where(table.c.name.in_(names)))


def skip_conversion_ids(database: Database, count: int) -> None:
    """Advance the ids of conversions by `count`, since shops and warehouses hold the lost ones."""
    sequences = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))
    name = schema.conversions.name
    advance = sequences.update().filter_by(name=name).values(seq=sequences.c.seq + count)
    with database.writing() as connection:
        if not connection.execute(advance).rowcount:
            connection.execute(sequences.insert().values(name=name, seq=count))


def invalidate_caches(database: Database) -> None:
    """Invalidate Redis and the CDN, which may hold what happened after the backup.

    Redis's keys carry the installation's id, so the id is dropped. A zone without a checkpoint is
    purged whole.
    """
    with database.writing() as connection:
        connection.execute(schema.fixed_settings.delete().filter_by(name="installation"))
        connection.execute(schema.purge_marks.delete())


def checkpoint(database: Database) -> None:
    """Move the write-ahead log into the database file, so that the file is whole by itself.

    Closing the database does this too, but hides a failure.
    """
    with database.reading() as connection:
        [(is_blocked, _, _)] = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert not is_blocked
