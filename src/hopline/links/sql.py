"""Links in an SQL database."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from hopline.links.listing import Listing, Sort
from hopline.links.model import Link, LinkKey, Options, Standing
from hopline.storage.bulk import insert_new, run_for_each
from hopline.storage.database import Database
from hopline.storage.feed import FeedWriter, appending
from hopline.storage.schema import link_counts, links

_WITH_CLICKS = sa.select(links, link_counts.c.clicks).outerjoin(
    link_counts, link_counts.c.link_id == links.c.id
)
_REUSABLE = _WITH_CLICKS.where(
    links.c.fingerprint.in_(sa.bindparam("fingerprints", type_=sa.types.NullType())),
    sa.or_(links.c.expires_at.is_(None), links.c.expires_at > sa.bindparam("now")),
)
_ADD_COUNT = link_counts.insert()
_SET_CLICKS = (
    link_counts.update()
    .values(clicks=sa.bindparam("total"))
    .where(link_counts.c.link_id == sa.bindparam("id"))
)


class SqlLinkStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def transaction(self) -> Iterator["SqlLinkTransaction"]:
        with self._database.writing() as connection, appending(connection) as feed:
            yield SqlLinkTransaction(connection, feed)

    def find(self, key: LinkKey) -> Link | None:
        with self._database.reading() as connection:
            return _find(connection, key)

    def select(self, listing: Listing) -> list[Link]:
        query = _by_clicks(listing) if listing.sort is Sort.MOST_CLICKED else _by_age(listing)
        with self._database.reading() as connection:
            return [_link(row) for row in connection.execute(query.limit(listing.limit))]

    def set_clicks(self, totals: Sequence[tuple[int, int]]) -> None:
        with self._database.writing() as connection:
            run_for_each(connection, _SET_CLICKS, totals)


class SqlLinkTransaction:
    def __init__(self, connection: sa.Connection, feed: FeedWriter) -> None:
        self._connection = connection
        self._feed = feed

    def next_position(self) -> int:
        return self._feed.next_position()

    def find(self, key: LinkKey) -> Link | None:
        return _find(self._connection, key)

    def find_reusable(self, fingerprints: Collection[bytes], now: float) -> dict[bytes, Link]:
        if not fingerprints:
            return {}
        rows = self._connection.execute(_REUSABLE, {"fingerprints": list(fingerprints), "now": now})
        newest_first = sorted(map(_link, rows), key=lambda link: -link.id)
        return {link.fingerprint: link for link in newest_first if link.fingerprint}

    def insert(self, new_links: Sequence[Link], /) -> set[int]:
        refused: set[int] = set()
        if insert_new(self._connection, links, [_row(link) for link in new_links]) < len(new_links):
            ids = sa.select(links.c.id).where(links.c.code.in_({link.code for link in new_links}))
            refused = {link.id for link in new_links} - set(self._connection.scalars(ids))
        stored = [link for link in new_links if link.id not in refused]
        self._add_counts(stored)
        self._announce(stored)
        return refused

    def replace(self, old: Link, new: Link) -> None:
        values = dict(zip(links.c.keys(), _row(new), strict=True))
        del values["code"], values["domain_id"]
        self._connection.execute(links.update().where(_has_key(old.key)).values(values))
        if new.standing is Standing.DELETED:
            self._connection.execute(link_counts.delete().where(link_counts.c.link_id == old.id))
        elif new.id != old.id:
            self._add_counts([new])
        self._announce([new])

    def _add_counts(self, new_links: Sequence[Link]) -> None:
        rows = [(link.id, link.clicks) for link in new_links]
        run_for_each(self._connection, _ADD_COUNT, rows)

    def _announce(self, written: Sequence[Link]) -> None:
        for link in written:
            self._feed.record(link.version, link.updated_at, link.domain_id, link.code)


def _has_key(key: LinkKey) -> sa.ColumnElement[bool]:
    domain_id, code = key
    return sa.and_(links.c.code == code, links.c.domain_id == domain_id)


def _find(connection: sa.Connection, key: LinkKey) -> Link | None:
    row = connection.execute(_WITH_CLICKS.where(_has_key(key))).first()
    return None if row is None else _link(row)


def _by_age(listing: Listing) -> sa.Select[Any]:
    query = _WITH_CLICKS.where(links.c.standing == Standing.PRESENT.value)
    after = listing.after
    if listing.sort is Sort.OLDEST:
        if after:
            query = query.where(
                links.c.created_at >= after.value,
                sa.or_(links.c.created_at > after.value, links.c.id > after.link_id),
            )
        return query.order_by(links.c.created_at, links.c.id)
    if after:
        query = query.where(
            links.c.created_at <= after.value,
            sa.or_(links.c.created_at < after.value, links.c.id < after.link_id),
        )
    return query.order_by(links.c.created_at.desc(), links.c.id.desc())


def _by_clicks(listing: Listing) -> sa.Select[Any]:
    query = sa.select(links, link_counts.c.clicks).select_from(link_counts)
    query = query.join(links, links.c.id == link_counts.c.link_id)
    if after := listing.after:
        place = sa.tuple_(link_counts.c.clicks, link_counts.c.link_id)
        query = query.where(place < (int(after.value), after.link_id))
    return query.order_by(link_counts.c.clicks.desc(), link_counts.c.link_id.desc())


def _row(link: Link) -> tuple[object, ...]:
    """In the order of the table's columns."""
    options = link.options
    return (
        link.code,
        link.domain_id,
        link.id,
        link.version,
        int(link.standing),
        link.owner_id,
        link.fingerprint,
        link.created_at,
        link.updated_at,
        options.url,
        options.expires_at,
    )


def _link(row: sa.Row[Any]) -> Link:
    return Link(
        code=row.code,
        domain_id=row.domain_id,
        id=row.id,
        version=row.version,
        standing=Standing(row.standing),
        owner_id=row.owner_id,
        fingerprint=row.fingerprint,
        created_at=row.created_at,
        updated_at=row.updated_at,
        options=Options(url=row.url, expires_at=row.expires_at),
        clicks=row.clicks or 0,
    )
