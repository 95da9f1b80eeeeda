"""Writes links, and keeps their totals, labels and the change feed in step with them.

When `links` is sharded, the other tables stay on the coordinator. A commit can then reach a shard
and miss the coordinator, which leaves orphan rows. The next insert finds and recovers them.
"""

import zlib
from collections.abc import Collection, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from hopline.audit.models import AuditEntry
from hopline.links.models import CodeHolder, Lifecycle, Link, LinkKey
from hopline.links.store import codes as store_codes
from hopline.links.store.aliases import follow_ownership, overwrite, write_aliases
from hopline.links.store.erasure import erase_traces
from hopline.links.store.lookups import WITH_CLICKS, find, find_in_trash, has_key
from hopline.links.store.outbox import Outbox
from hopline.links.store.owners import Owners
from hopline.links.store.rows import (
    TABLES,
    from_row,
    index_labels,
    to_row,
    tombstone,
)
from hopline.links.store.totals import forget_arrivals, record_arrivals
from hopline.storage.bulk import insert_new, run_for_each
from hopline.storage.repository import FeedWriter, add_all
from hopline.storage.schema import (
    audit_log,
    domains,
    link_counts,
    link_labels,
    links,
    reports,
    search_removals,
    trashed_links,
)

_FOR_UPDATE = WITH_CLICKS.with_for_update(of=links)
_REUSABLE = WITH_CLICKS.where(
    links.c.fingerprint.in_(sa.bindparam("fingerprints", type_=sa.types.NullType())),
    sa.or_(links.c.expires_at.is_(None), links.c.expires_at > sa.bindparam("now")),
)
_LABELS = sa.select(link_labels.c.label).where(link_labels.c.link_id == sa.bindparam("id"))
_ADD_COUNT = link_counts.insert()
_ADD_LABEL = link_labels.insert()
_ADD_WHOLE_LINK = {lifecycle: table.insert() for lifecycle, table in TABLES.items()}
_ADVISORY_LOCK = sa.select(sa.func.pg_advisory_xact_lock(sa.bindparam("lock", type_=sa.BigInteger)))
# Codes share this many locks, so that a large commit does not fill the server's lock table.
_ADVISORY_LOCK_COUNT = 256


# Maps a new code to the id of the link that answered its path until now, which a CDN must purge.
Outdated = Mapping[LinkKey, int]


class OrphanRowsError(Exception):
    """A shard has links whose commit never reached the coordinator, so their ids seem free."""


class LinkTransaction:
    """Writes links, and records each write in the change feed.

    It holds the change feed's lock, so nobody else creates or edits a link while it lasts.
    """

    def __init__(self, connection: sa.Connection, feed: FeedWriter) -> None:
        self._connection = connection
        self._feed = feed
        self.owners = Owners(connection)
        self.outbox = Outbox(connection)

    @property
    def connection(self) -> sa.Connection:
        """The connection, for another subject's rows that must commit together with links."""
        return self._connection

    def next_position(self) -> int:
        """Take the change feed's next position, which becomes the written link's version."""
        return self._feed.next_position()

    def find(self, key: LinkKey) -> Link | None:
        """Return the link with a code or an alias, even if it is deleted or archived, and lock it.

        Nobody else can spend its uses until the commit.
        """
        _advisory_lock(self._connection, key)
        return find(self._connection, _FOR_UPDATE, key)

    def find_holders(self, keys: Collection[LinkKey]) -> dict[LinkKey, CodeHolder]:
        """Return who holds each of these codes, with a link or with a tombstone."""
        return store_codes.by_keys(self._connection, keys)

    def find_reusable(self, fingerprints: Collection[bytes], now: float) -> dict[bytes, Link]:
        """Return for each fingerprint the oldest link that has it and has not expired."""
        if not fingerprints:
            return {}
        rows = self._connection.execute(_REUSABLE, {"fingerprints": list(fingerprints), "now": now})
        # A link without a row in `link_counts` is an orphan, which no edge has heard of.
        known = (from_row(row) for row in rows if row.clicks is not None)
        newest_first = sorted(known, key=lambda link: -link.id)
        return {link.fingerprint: link for link in newest_first if link.fingerprint}

    def find_ended(self, before: float, limit: int) -> list[Link]:
        """Return and lock up to `limit` links that ended before a time, the earliest first."""
        ended = _FOR_UPDATE.where(links.c.ends_at < before).order_by(links.c.ends_at).limit(limit)
        return [from_row(row) for row in self._connection.execute(ended)]

    def find_trashed(self, key: LinkKey, link_id: int | None = None) -> Link | None:
        """Return the link in the trash that has this key and id, or else the last with the key."""
        which = has_key(key, trashed_links)
        if link_id is not None:
            which &= trashed_links.c.id == link_id
        return next(iter(find_in_trash(self._connection, which, 1)), None)

    def find_trashed_before(self, before: float, limit: int) -> list[Link]:
        """Return up to `limit` links that went to the trash before a time."""
        return find_in_trash(self._connection, trashed_links.c.updated_at < before, limit)

    def was_deleted(self, code: str, link_id: int) -> bool:
        """Return whether the audit log knows a link by this code and id that no table has."""
        entry = sa.select(audit_log.c.id).filter_by(subject_id=link_id, kind="link", subject=code)
        rows = (sa.select(table.c.id).filter_by(id=link_id) for table in (links, trashed_links))
        is_known, *has_rows = (self._connection.scalar(each.limit(1)) for each in (entry, *rows))
        return bool(is_known) and not any(has_rows)

    def removed_domains(self) -> set[int]:
        """Return the ids of the domains that have been removed."""
        return set(self._connection.scalars(sa.select(domains.c.id).where(domains.c.is_removed)))

    def insert(
        self, new_links: Sequence[Link], /, outdated: Mapping[LinkKey, int] = {}
    ) -> set[int]:
        """Insert links, and return the ids of those that were left out as their code is taken.

        The service has checked that they may have their aliases.
        """
        if new_links:
            self._require_free_ids(min(link.id for link in new_links))
        refused: set[int] = set()
        if insert_new(self._connection, links, list(map(to_row, new_links))) < len(new_links):
            ids = sa.select(links.c.id).where(links.c.code.in_({link.code for link in new_links}))
            refused = {link.id for link in new_links} - set(self._connection.scalars(ids))
        stored = [link for link in new_links if link.id not in refused]
        self._add_counts(stored)
        record_arrivals(self._connection, stored, is_code_reused=False)
        self._add_labels([(name, link) for link in stored for name in index_labels(link)])
        for link in stored:
            self._record_change(link, outdated.get(link.key))
        if with_aliases := [(link, ()) for link in stored if link.options.aliases]:
            write_aliases(self._connection, self._feed, with_aliases, outdated)
        self.outbox.add_creations(stored)
        return refused

    def replace(self, old: Link, new: Link, outdated: Mapping[LinkKey, int] = {}) -> None:
        """Overwrite a link, and move it to or from the archive or the trash by `new.standing`.

        If the ids differ, `old` is a tombstone whose code a new link takes. If the codes differ,
        the link is renamed.
        """
        if old.standing is Lifecycle.PRESENT and set(index_labels(new)) - set(index_labels(old)):
            new = self._with_latest_total(new)
        is_renamed = new.code != old.code
        if not (is_renamed and insert_new(self._connection, links, [_row_in_links(new)])):
            self._overwrite(new)
        if new.id != old.id:
            self._add_counts([new])
            record_arrivals(self._connection, [new], is_code_reused=True)
        elif not (old.standing is new.standing is Lifecycle.PRESENT):
            self._move(old, new)
        self._reindex(old, new)
        self._record_change(new, outdates=old.id if _may_be_in_a_cdn(old, new) else None)
        if is_renamed and new.key in outdated:
            self._feed.record(self.next_position(), new.updated_at, *new.key, outdated[new.key])
        self._write_aliases(old, new, outdated)
        self.outbox.add_change(old, new)

    def replace_trashed(self, old: Link, new: Link, holder: Link, now: float) -> None:
        """Change or restore a link in the trash. `holder` is the row that has its code now.

        Another link may have taken the code. Its row is overwritten only by a restore.
        """
        if holder.id == new.id or not new.is_deleted:
            self._overwrite(new)
        self._move(old, new)
        self._reindex(old, new)
        self._feed.record(new.version, now, *new.key)
        if not new.is_deleted:
            self._write_aliases(old, new, {})
        self.outbox.add_change(old, new)

    def discard(self, link_ids: Sequence[int]) -> None:
        """Take deleted links out of the trash for good. Their tombstones stay."""
        self._connection.execute(trashed_links.delete().where(trashed_links.c.id.in_(link_ids)))
        self._connection.execute(link_labels.delete().where(link_labels.c.link_id.in_(link_ids)))
        forget_arrivals(self._connection, link_ids)
        insert_new(self._connection, search_removals, [(link_id,) for link_id in link_ids])

    def erase(self, key: LinkKey, link_id: int, now: float) -> None:
        """Remove what this database holds about a deleted link, and order its clicks erased."""
        position = self.next_position()
        deleted = self.find_trashed(key, link_id) or self.find(key)
        self.discard([link_id])
        erase_traces(self._connection, link_id, position, now)
        self._feed.record(position, now, *key)
        if deleted and deleted.id == link_id:
            self.outbox.add_erasure(deleted, now)

    def log(self, entries: Sequence[AuditEntry]) -> None:
        """Add entries to the audit log, in this transaction."""
        add_all(self._connection, audit_log, entries)

    def _require_free_ids(self, first: int) -> None:
        """Raise `OrphanRowsError` if a stored link already has an id from `first` upwards."""
        taken = sa.select(links.c.id).where(links.c.id >= first)
        if self._connection.dialect.name != "sqlite" and self._connection.scalars(taken).all():
            raise OrphanRowsError

    def _write_aliases(self, old: Link, new: Link, outdated: Outdated) -> None:
        if old.options.aliases or new.options.aliases:
            self._require_free_ids(self._feed.position + 1)
            write_aliases(self._connection, self._feed, [(new, old.options.aliases)], outdated)

    def _with_latest_total(self, link: Link) -> Link:
        """Return the link with its total as it is stored now, to be copied to a new label.

        The link's lock does not cover its total, and there may be no later click to correct the
        copy.
        """
        total = sa.select(link_counts.c.clicks).filter_by(link_id=link.id).with_for_update()
        return msgspec.structs.replace(link, clicks=self._connection.scalar(total) or link.clicks)

    def _overwrite(self, new: Link) -> None:
        overwrite(self._connection, new.key, _row_in_links(new))

    def _move(self, old: Link, new: Link) -> None:
        """Move a link's rows between `link_counts`, the archive and the trash."""
        # The new place is cleared too, because a commit that only a shard finished leaves a row.
        for lifecycle in {old.standing, new.standing}:
            is_in_use = lifecycle is Lifecycle.PRESENT
            link_id = link_counts.c.link_id if is_in_use else TABLES[lifecycle].c.id
            self._connection.execute(link_id.table.delete().where(link_id == old.id))
        if new.standing is Lifecycle.PRESENT:
            self._add_counts([new])
        else:
            run_for_each(self._connection, _ADD_WHOLE_LINK[new.standing], [to_row(new)])

    def _reindex(self, old: Link, new: Link) -> None:
        """Update a link's labels, and let its aliases and its audit entries follow its team."""
        self._relabel(new)
        if new.id == old.id and (new.owner_id, new.team_id) != (old.owner_id, old.team_id):
            follow_ownership(self._connection, new)
        if new.id == old.id and new.team_id != old.team_id:
            its_reports = sa.select(reports.c.id).filter_by(link_id=new.id)
            for kind, subject_ids in (("link", [new.id]), ("report", its_reports)):
                entries = audit_log.update().where(audit_log.c.subject_id.in_(subject_ids))
                self._connection.execute(entries.filter_by(kind=kind).values(team_id=new.team_id))

    def _relabel(self, new: Link) -> None:
        # The stored labels are read, so that an edit repairs a commit that only a shard finished.
        had = set(self._connection.scalars(_LABELS, {"id": new.id}))
        has = set(index_labels(new))
        if lost := had - has:
            is_lost = sa.and_(link_labels.c.link_id == new.id, link_labels.c.label.in_(lost))
            self._connection.execute(link_labels.delete().where(is_lost))
        self._add_labels([(name, new) for name in has - had])

    def _add_counts(self, new_links: Sequence[Link]) -> None:
        rows = [(link.id, link.clicks, link.imported_clicks) for link in new_links]
        run_for_each(self._connection, _ADD_COUNT, rows)

    def _add_labels(self, labelled: Sequence[tuple[str, Link]]) -> None:
        rows = [
            (link.id, name, link.listed_at, link.clicks, link.imported_clicks)
            for name, link in labelled
        ]
        run_for_each(self._connection, _ADD_LABEL, rows)

    def _record_change(self, link: Link, outdates: int | None = None) -> None:
        self._feed.record(link.version, link.updated_at, link.domain_id, link.code, outdates)


def _row_in_links(link: Link) -> tuple[object, ...]:
    """Return a link's row in `links`, which is a tombstone unless the link is in use."""
    return to_row(link if link.standing is Lifecycle.PRESENT else tombstone(link))


def _may_be_in_a_cdn(old: Link, new: Link) -> bool:
    """Return whether a CDN may hold a redirect that this change makes wrong.

    `cache_seconds` does not decide, because a hot link is cached too. Archiving needs no purge,
    because only links that have ended are archived.
    """
    was_served = old.standing is Lifecycle.PRESENT and new.standing is not Lifecycle.ARCHIVED
    differs = (old.standing, old.options) != (new.standing, new.options)
    return was_served and differs and old.options.max_clicks is None


def recover_orphans(connection: sa.Connection, feed: FeedWriter) -> None:
    """Finish the commit of links that reached a shard but not the coordinator.

    A link's id is the position in the change feed that its creation would have had.
    """
    rows = connection.execute(WITH_CLICKS.where(links.c.id > feed.position))
    for row in sorted(rows, key=lambda row: row.id):
        if row.standing == Lifecycle.PRESENT:
            link = from_row(row)
            insert_new(connection, link_counts, [(link.id, 0, 0)])
            labelled = [(link.id, name, link.created_at, 0, 0) for name in index_labels(link)]
            insert_new(connection, link_labels, labelled)
            Outbox(connection).add_creations([link])
        feed.position = row.id
        feed.record(row.id, row.updated_at, row.domain_id, row.code)


def _advisory_lock(connection: sa.Connection, key: LinkKey) -> None:
    """On PostgreSQL, wait until no other transaction is writing this code.

    Through postgres_fdw, a transaction fails if it has waited for a row's lock. So writers queue
    here instead.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(
            _ADVISORY_LOCK, {"lock": zlib.crc32(key[1].encode()) % _ADVISORY_LOCK_COUNT}
        )
