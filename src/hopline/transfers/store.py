"""Finds the links that an import's rows would collide with, many at a time.

`ExistingLinks` looks in the links database, and `DryRunStore` in a temporary database of one
import. Their methods do blocking I/O and raise `UnavailableError` on failure.
"""

import functools
import sqlite3
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import sqlalchemy as sa
from more_itertools import sliced

from hopline.core.errors import UnavailableError
from hopline.links.models import Lifecycle, LinkKey
from hopline.links.store.rows import ALIAS_STANDING, LINK_ID
from hopline.storage.bulk import padded, placeholders
from hopline.storage.database import Database
from hopline.storage.schema import archived_links, link_counts, links, users

# Two rows are the same link if they have the same domain and code or, without a code, the same
# fingerprint.
Identity = LinkKey | bytes

_VALUES_PER_QUERY = 512
_LINK_COLUMNS = (
    *("domain_id", "code", "fingerprint", "url", "owner_id", "team_id"),
    *("enabled", "password_hash", "standing"),
)
_COUNT_COLUMNS = ("link_id", "clicks", "imported_clicks")


class ExistingLink(msgspec.Struct, frozen=True, gc=False):
    """A stored link that has the same identity as a row."""

    url: str
    owner_id: int | None
    team_id: int | None
    lifecycle: Lifecycle = Lifecycle.PRESENT
    clicks: int | None = None  # None if the link has no stored total
    imported_clicks: int = 0
    is_open: bool = False  # enabled, without a password, and not archived or deleted
    id: int = 0  # 0 for a link that only a dry run has


class ExistingLinks:
    """The queries that an import makes in the links database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, identities: Collection[Identity]) -> dict[Identity, ExistingLink]:
        """Return the links with these identities. Codes match deleted and archived links too."""
        fingerprints = [each for each in identities if isinstance(each, bytes)]
        codes = list({each[1] for each in identities if isinstance(each, tuple)})
        rows = self._fetch(links, "code", codes)
        aliases = [row for row in rows if row[-1] == ALIAS_STANDING]
        rows = [row for row in rows if row[-1] != ALIAS_STANDING]
        rows += self._fetch(links, "id", [row[0] for row in aliases])
        archived = [row[0] for row in rows if row[-1] == Lifecycle.ARCHIVED]
        rows += self._fetch(archived_links, "id", archived)
        # An alias stands for its link, under its own code.
        by_id = {row[0]: row for row in rows}
        rows += [(*row[:3], *by_id[row[0]][3:]) for row in aliases if row[0] in by_id]
        equal_links = self._fetch(links, "fingerprint", fingerprints)
        counts = self._fetch(link_counts, "link_id", [row[0] for row in rows + equal_links])
        totals = {link_id: clicks for link_id, *clicks in counts}
        found: dict[Identity, ExistingLink] = {}
        for link_id, domain_id, code, _, url, owner, team, enabled, password, lifecycle in rows:
            is_open = bool(enabled) and not password and lifecycle == Lifecycle.PRESENT
            clicks, imported = totals.get(link_id, (None, 0))
            existing = ExistingLink(
                url, owner, team, Lifecycle(lifecycle), clicks, imported, is_open, link_id
            )
            found[domain_id, code] = existing
        for link_id, _, _, digest, url, owner_id, team_id, *_ in equal_links:
            clicks, imported = totals.get(link_id, (None, 0))
            existing = ExistingLink(
                url, owner_id, team_id, Lifecycle.PRESENT, clicks, imported, id=link_id
            )
            # Of several links with one fingerprint, prefer one that was imported with a total.
            if bytes(digest) not in found or existing.imported_clicks:
                found[bytes(digest)] = existing
        return found

    def user_with(self, email: str) -> int | None:
        """Return the id of the user with this email address, or None."""
        with self._database.reading() as connection:
            user_id: int | None = connection.scalar(sa.select(users.c.id).filter_by(email=email))
            return user_id

    def release_cache(self) -> None:
        """Free the database's page cache, so that memory does not grow with the file."""
        self._database.release_cache()

    def _fetch(self, table: sa.Table, column: str, values: Sequence[object]) -> list[Any]:
        rows = []
        for chunk in map(padded, sliced(values, _VALUES_PER_QUERY)):
            rows += self._database.fetch(_select_where_in(table, column, len(chunk)), chunk)
        return rows


@functools.cache
def _select_where_in(table: sa.Table, column: str, count: int) -> sa.Select[Any]:
    if table is link_counts:
        wanted = [*table.c[_COUNT_COLUMNS]]
    else:
        wanted = [LINK_ID if table is links else table.c.id, *table.c[_LINK_COLUMNS]]
    return sa.select(*wanted).where(table.c[column].in_(placeholders(count)))


class DryRunStore:
    """Remembers the fingerprints and codes that one import has seen, and what a dry run would add.

    It is a temporary SQLite file, because each may be more than fits in memory.
    """

    def __init__(self) -> None:
        # Given an empty name, SQLite makes a temporary file and deletes it on closing.
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.execute("CREATE TABLE links (identity PRIMARY KEY, link)")
        self._connection.execute("CREATE TABLE seen (fingerprint PRIMARY KEY, times) WITHOUT ROWID")
        self._connection.execute("CREATE TABLE codes (written PRIMARY KEY, stored) WITHOUT ROWID")
        # A cancelled import closes the store while its last step may still run in another thread.
        self._lock = threading.Lock()

    def find(self, identities: Collection[Identity]) -> dict[Identity, ExistingLink]:
        """Return the links with these identities that the dry run has added so far."""
        query, pack = "SELECT link FROM links WHERE identity = ?", msgspec.msgpack.encode
        with self._transaction() as connection:
            return {
                identity: msgspec.msgpack.decode(packed, type=ExistingLink)
                for identity in identities
                for (packed,) in connection.execute(query, [pack(identity)])
            }

    def occurrences(self, fingerprints: Sequence[bytes]) -> list[int]:
        """Count each fingerprint, and return which occurrence in the file it is, starting at 1."""
        count = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1"
        with self._transaction() as connection:
            rows = (connection.execute(f"{count} RETURNING times", [each]) for each in fingerprints)
            return [times for [(times,)] in rows]

    def add(self, added: Mapping[Identity, ExistingLink]) -> None:
        """Remember links that the dry run would have stored."""
        rows = [tuple(map(msgspec.msgpack.encode, pair)) for pair in added.items()]
        with self._transaction() as connection:
            connection.executemany("INSERT INTO links VALUES (?, ?)", rows)

    def add_codes(self, codes: Sequence[tuple[str, str]]) -> None:
        """Remember links of the file that are here, each by its code in the file and as stored."""
        with self._transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO codes VALUES (?, ?)", codes)

    def stored_codes(self, written: Collection[str]) -> dict[str, str]:
        """Return how those of these codes that `add_codes` was given are stored."""
        query = "SELECT written, stored FROM codes WHERE written = ?"
        with self._transaction() as connection:
            return dict(row for code in written for row in connection.execute(query, [code]))

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection:
                yield self._connection
        except sqlite3.OperationalError as error:
            raise UnavailableError("The server has no room for the file.") from error


@contextmanager
def open_dry_run_store() -> Iterator[DryRunStore]:
    """Provide an empty `DryRunStore`, and delete it afterwards."""
    dry_run_store = DryRunStore()
    try:
        yield dry_run_store
    finally:
        dry_run_store.close()
