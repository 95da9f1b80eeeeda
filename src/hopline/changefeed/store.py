"""Reads and prunes the change feed in an SQL database."""

import functools
import itertools
from typing import Any

import sqlalchemy as sa

from hopline.changefeed.models import Change, FeedRead
from hopline.core.clock import DAY
from hopline.storage.bulk import with_column, with_limit
from hopline.storage.database import Database, SqliteDatabase
from hopline.storage.repository import LATEST_CHANGE
from hopline.storage.schema import changes

_KEYS_BETWEEN = sa.select(changes.c.domain_id, changes.c.code).where(
    changes.c.position > sa.bindparam("after"),
    changes.c.position <= sa.bindparam("position"),
    changes.c.code != sa.literal_column("''"),
)


class ChangeFeed:
    """The reading side of the change feed.

    The methods do blocking I/O, and raise `UnavailableError` in an outage. `commit_mark` is that of
    a database in a local file, and None for a server.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.commit_mark = database.commit_mark if isinstance(database, SqliteDatabase) else None

    def latest(self) -> Change:
        """Return the newest change. The feed is never empty."""
        return Change(*self._database.fetch(LATEST_CHANGE, ())[0])

    def starting_at(self, position: int, limit: int) -> list[Change]:
        """Return up to `limit` changes in order, from `position` itself if that is still there."""
        rows = self._database.fetch(_changes_from(limit), [position])
        return list(itertools.starmap(Change, rows))

    def page(self, position: int, limit: int) -> FeedRead:
        """Read the same changes as `starting_at`, and name the server that has them."""
        return self._read(_changes_from(limit), position)

    def keys_between(self, after: int, position: int) -> list[tuple[int, str]]:
        """Return the keys of the links that changed after one position and up to another."""
        return self._database.fetch(_KEYS_BETWEEN, [after, position])

    def newest(self, position: int, limit: int) -> FeedRead:
        """Read the last `limit` changes in order, but none before `position`."""
        read = self._read(_newest_from(limit), position)
        read.changes.reverse()
        return read

    def prune(self, before: float, limit: int, keep_from: int | None = None) -> int:
        """Delete up to `limit` of the oldest changes made before a time, and return how many.

        The newest change is never deleted, nor is any from the position `keep_from` on.
        """
        oldest = sa.select(changes).order_by(changes.c.position).limit(limit + 1).subquery()
        # A change from the far future was stamped by a wrong clock, and must not hold up the rest.
        is_recent = oldest.c.made_at.between(before, before + DAY)
        first_recent = sa.func.min(sa.case((is_recent, oldest.c.position)))
        first_kept = sa.select(sa.func.coalesce(first_recent, sa.func.max(oldest.c.position)))
        with self._database.writing() as connection:
            position = connection.scalar(first_kept)
            if position is not None and keep_from is not None:
                position = min(position, keep_from)
            return connection.execute(
                changes.delete().where(changes.c.position < position)
            ).rowcount

    def _read(self, query: sa.Select[Any], position: int) -> FeedRead:
        rows = self._database.fetch(with_column(query, self._database.identity_sql), [position])
        return FeedRead([Change(*row[:-1]) for row in rows], rows[0][-1] if rows else "")


@functools.lru_cache(maxsize=4)
def _newest_from(limit: int) -> sa.Select[Any]:
    query = sa.select(changes).where(changes.c.position >= sa.bindparam("position"))
    return with_limit(limit, query.order_by(changes.c.position.desc()))


@functools.lru_cache(maxsize=8)
def _changes_from(limit: int) -> sa.Select[Any]:
    query = sa.select(changes).where(changes.c.position >= sa.bindparam("position"))
    return with_limit(limit, query.order_by(changes.c.position))
