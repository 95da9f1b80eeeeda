"""Reads links, and opens the transactions that write them."""

import functools
from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

import sqlalchemy as sa

from hopline.audit.models import AuditEntry
from hopline.core.concurrency import retried
from hopline.core.errors import ContentionError
from hopline.core.records import Paging, RecordPage
from hopline.links.lists import Cursor, LinkPage, LinkQuery
from hopline.links.models import CodeHolder, Lifecycle, Link, LinkKey
from hopline.links.resolution import ResolvedPath
from hopline.links.store import codes as store_codes
from hopline.links.store.lookups import (
    WITH_CLICKS,
    find,
    find_by_ids,
    find_in_trash,
    has_key,
)
from hopline.links.store.rows import LINK_ID
from hopline.links.store.search import (
    ids_in,
    imported_clicks_in,
    is_search,
    select_among,
    select_page,
    shortlist,
)
from hopline.links.store.totals import raise_totals
from hopline.links.store.transaction import LinkTransaction, OrphanRowsError, recover_orphans
from hopline.links.store.walking import walk
from hopline.storage.database import Database
from hopline.storage.repository import FEED_POSITION, Table, appending, page_of
from hopline.storage.schema import (
    audit_log,
    links,
    trashed_links,
    users,
)


class LinkStore:
    """Reads links, and opens the transactions that write them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def transaction(self) -> Iterator[LinkTransaction]:
        """Begin a transaction. It commits durably unless the `with` statement's body raises."""
        try:
            with self._database.writing() as connection, appending(connection) as feed:
                yield LinkTransaction(connection, feed)
        except OrphanRowsError:
            with self._database.writing() as connection, appending(connection) as feed:
                recover_orphans(connection, feed)
            raise ContentionError("The links database is unavailable. Try again shortly.") from None

    def find(self, key: LinkKey) -> Link | None:
        """Return the link with a code or an alias, even if it is deleted or archived."""
        with self._database.reading() as connection:
            return find(connection, WITH_CLICKS, key)

    def find_at(self, address: ResolvedPath) -> Link | None:
        """Return the link that a visitor would reach at an address."""
        key = address.key_among(self.find_holders(address.keys))
        link = key and self.find(key)
        return link if link and not link.is_deleted else None

    def find_ids(self, keys: Collection[LinkKey]) -> dict[LinkKey, int]:
        """Return the ids of the links with these keys, archived ones included, but not deleted."""
        undeleted = sa.select(links.c.code, LINK_ID).where(links.c.standing != Lifecycle.DELETED)
        found: dict[LinkKey, int] = {}
        with self._database.reading() as connection:
            for domain_id, group in groupby(sorted(keys), itemgetter(0)):
                codes = links.c.code.in_([code for _, code in group])
                rows = connection.execute(undeleted.where(codes, links.c.domain_id == domain_id))
                found |= {(domain_id, code): link_id for code, link_id in rows}
        return found

    def find_holders(self, keys: Collection[LinkKey]) -> dict[LinkKey, CodeHolder]:
        """Return who holds each of these codes, with a link or with a tombstone."""
        if not keys:
            return {}
        with self._database.reading() as connection:
            return store_codes.by_keys(connection, keys)

    def generated_among(self, codes: Collection[str]) -> set[str]:
        """Return the codes that a generated link or its tombstone has on any domain."""
        if not codes:
            return set()
        with self._database.reading() as connection:
            return store_codes.generated_among(connection, list(codes))

    def custom_holders_after(self, key: LinkKey | None, limit: int) -> list[CodeHolder]:
        """Return the next links with custom codes, in the order of their keys."""
        with self._database.read_without_timeout() as connection:
            return store_codes.custom_after(connection, key, limit)

    def has_code_starting_with(self, prefix: str) -> bool:
        """Return whether a link or tombstone on any domain has such a code."""
        rows = self._database.fetch(store_codes.FIRST_CODE_FROM, [prefix])
        return any(code.startswith(prefix) for (code,) in rows)

    def find_by_ids(self, link_ids: Collection[int]) -> list[Link]:
        """Return the links with these ids. Archived links count, deleted ones do not."""
        with self._database.reading() as connection:
            return find_by_ids(connection, link_ids)

    def trashed_with_ids(self, link_ids: Collection[int]) -> list[Link]:
        """Return those of the links with these ids that are in the trash."""
        with self._database.reading() as connection:
            return find_in_trash(connection, trashed_links.c.id.in_(link_ids), len(link_ids))

    def last_trashed(self, key: LinkKey) -> Link | None:
        """Return the link with this key that went to the trash last."""
        with self._database.reading() as connection:
            return next(iter(find_in_trash(connection, has_key(key, trashed_links), 1)), None)

    def teams_of(self, link_ids: Collection[int]) -> dict[int, int | None]:
        """Return the teams' ids by link id. Links in the trash and tombstones count too."""
        teams: dict[int, int | None] = {}
        with self._database.reading() as connection:
            for table in (links, trashed_links):
                query = sa.select(table.c.id, table.c.team_id).where(table.c.id.in_(link_ids))
                teams.update(connection.execute(query).all())
        return teams

    def ids_in(self, query: LinkQuery) -> Sequence[int]:
        """Return the ids of all links that match the query's filters, archived ones included."""
        with self._database.reading() as connection:
            return array("q", connection.scalars(ids_in(query)))

    def imported_clicks_in(self, query: LinkQuery) -> int:
        """Return the sum of the imported totals of the links that `ids_in` gives."""
        sums = imported_clicks_in(query)
        rows = self._database.read_on_replica(lambda connection: connection.scalars(sums).all())
        return sum(int(each or 0) for each in rows)

    def entries_about(self, link_id: int, paging: Paging) -> RecordPage[AuditEntry]:
        """Return a page of the audit log's entries about a link, newest first."""
        with self._database.reading() as connection:
            log = Table(connection, audit_log, AuditEntry)
            return page_of(log, paging, subject_id=link_id, kind="link")

    def first_owner_of(self, link: Link) -> int | None:
        """Return the id of the earliest owner of a link that the audit log knows of."""
        query = sa.select(audit_log.c.changes).filter_by(subject_id=link.id, kind="link")
        with self._database.reading() as connection:
            history = connection.scalars(query.order_by(audit_log.c.id)).all()
        for changes in history:
            if "owner" in changes:
                earlier = changes["owner"]["from"]
                return None if earlier is None else int(earlier)
        return link.owner_id

    def email_of(self, user_id: int) -> str | None:
        with self._database.reading() as connection:
            email: str | None = connection.scalar(sa.select(users.c.email).filter_by(id=user_id))
            return email

    def select(self, query: LinkQuery, is_first: bool = False) -> LinkPage:
        """Return one page of links. A search reads from a replica that is up to date.

        A search examines a bounded number of links, so its page may be short and still have a next
        one. Its first step examines fewer.
        """
        if is_search(query):
            step = functools.partial(select_page, query=query, is_first=is_first)
            return self._database.read_on_replica(step)
        with self._database.reading() as connection:
            return select_page(connection, query)

    def shortlist(self, query: LinkQuery) -> list[Cursor] | None:
        """Return the entries whose links have the query's words, if the search index can tell."""
        return self._database.read_on_replica(functools.partial(shortlist, query=query))

    def select_among(self, query: LinkQuery, entries: list[Cursor]) -> LinkPage:
        """Do as `select` does, but examine only the entries of the query's `shortlist`."""
        step = functools.partial(select_among, query=query, entries=entries)
        return self._database.read_on_replica(step)

    def walk(self, query: LinkQuery) -> Iterator[list[Link]]:
        """Yield pages of the links of a scope, domain and tags, archived or not, oldest first.

        A link that exists throughout comes once. Pages are read from a replica that is up to date.
        """
        return walk(self._database, query, find_by_ids)

    @retried
    def set_clicks(self, totals: Sequence[tuple[int, int]]) -> None:
        """Raise links' totals, given pairs of the click store's total and a link's id.

        Unknown ids are ignored. A total never falls, because one worker's may arrive after
        another's later one.
        """
        with self._database.writing() as connection:
            position = connection.scalar(FEED_POSITION)
            raise_totals(connection, totals)
        if self._database.is_local:  # SQLite has one writer at a time
            return
        # Deleting, archiving or restoring a link moves its total to other rows, and may have read
        # it before it was raised. The feed's lock waits for such an edit. It is taken only now,
        # when little is left to write, because it holds up all edits.
        with self._database.writing() as connection, appending(connection) as feed:
            if feed.position != position:
                raise_totals(connection, totals)
