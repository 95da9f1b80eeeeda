"""Stores the uses that links with a click limit have spent, and the notes that go with them.

A note is a name that all processes see until it expires, such as a receipt or a hold. It is a row
of `secrets` with an expiry, so the worker deletes old ones and backups leave them out.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext

import sqlalchemy as sa

from hopline.links.models import Link, LinkKey
from hopline.links.store.aliases import own_key
from hopline.links.store.transaction import LinkTransaction
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.repository import FeedWriter, appending
from hopline.storage.schema import links, secrets

_NO_VALUE = bytes(32)
_SET_USES = (
    links.update()
    .where(links.c.code == sa.bindparam("its_code"), links.c.domain_id == sa.bindparam("domain"))
    .values(uses=sa.bindparam("spent"))
)
_IS_NAMED = secrets.c.name.in_(sa.bindparam("names", expanding=True))
_NOTED = sa.select(secrets.c.name).where(_IS_NAMED, secrets.c.expires_at > sa.bindparam("now"))
_FORGET = secrets.delete().where(_IS_NAMED)


class ClickLimitStore:
    """Opens the transactions in which uses are spent."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def own_key(self, key: LinkKey) -> LinkKey:
        """Return the key of the link's own row, which counts the uses of its aliases too."""
        with self._database.reading() as connection:
            return own_key(connection, key)

    def latest_notes(self, prefix: str, now: float, limit: int) -> list[str]:
        """Return the names with a prefix whose notes have not expired, the longest-lived first."""
        query = sa.select(secrets.c.name).where(
            secrets.c.name.startswith(prefix), secrets.c.expires_at > now
        )
        with self._database.reading() as connection:
            return list(
                connection.scalars(query.order_by(secrets.c.expires_at.desc()).limit(limit))
            )

    @contextmanager
    def transaction(self, with_feed: bool = False) -> Iterator["ClickLimitTransaction"]:
        """Begin a durable transaction. With the change feed, all other writers of links wait."""
        with (
            self._database.writing() as connection,
            appending(connection) if with_feed else nullcontext(FeedWriter(0)) as feed,
        ):
            yield ClickLimitTransaction(connection, feed)


class ClickLimitTransaction(LinkTransaction):
    """A transaction on links that can also write their uses and notes."""

    def set_uses(self, link: Link, uses: int) -> None:
        """Store a link's uses without recording a change, so the edges are not told."""
        values = {"its_code": link.code, "domain": link.domain_id, "spent": uses}
        self._connection.execute(_SET_USES, values)

    def noted(self, names: Collection[str], now: float) -> set[str]:
        """Return those of the names that have a note which has not expired."""
        return set(self._connection.scalars(_NOTED, {"names": list(names), "now": now}))

    def note(self, names: Collection[str], until: float) -> None:
        """Set a note for each name until a time, replacing any earlier one."""
        self.forget(names)
        insert_new(self._connection, secrets, [(name, _NO_VALUE, until) for name in sorted(names)])

    def forget(self, names: Collection[str]) -> None:
        """Delete the notes with these names."""
        if names:
            self._connection.execute(_FORGET, {"names": list(names)})
