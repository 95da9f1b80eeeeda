"""Redirects and the change feed, read from an SQL database."""

import itertools
from collections.abc import Collection

import sqlalchemy as sa

from hopline.caching.model import Change
from hopline.links.model import LinkKey, Redirect, Standing
from hopline.storage.database import Database
from hopline.storage.schema import changes, links

# Two plain lists, not a list of pairs, so that every engine can use its key and pick its shards.
_LOAD = sa.select(
    links.c.domain_id, links.c.code, links.c.standing, links.c.id, links.c.url, links.c.expires_at
).where(links.c.code.in_(sa.bindparam("codes")), links.c.domain_id.in_(sa.bindparam("domain_ids")))
_KEYS = sa.select(links.c.domain_id, links.c.code).order_by(links.c.code, links.c.domain_id)
_CHANGES = (
    sa.select(changes)
    .where(changes.c.position >= sa.bindparam("position"))
    .order_by(changes.c.position)
    .limit(sa.bindparam("limit", type_=sa.Integer))
)
_LATEST = sa.select(changes).order_by(changes.c.position.desc()).limit(1)


class SqlRedirectSource:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self, keys: Collection[LinkKey]) -> dict[LinkKey, Redirect]:
        wanted = {"codes": [key[1] for key in keys], "domain_ids": list({key[0] for key in keys})}
        with self._database.reading() as connection:
            rows = connection.execute(_LOAD, wanted).all()
        return {
            (domain_id, code): Redirect(link_id, url.encode(), expires_at)
            for domain_id, code, standing, link_id, url, expires_at in rows
            if standing != Standing.DELETED and (domain_id, code) in keys
        }

    def count_keys(self) -> int:
        with self._database.reading() as connection:
            return connection.execute(sa.select(sa.func.count()).select_from(links)).scalar_one()

    def keys_after(self, key: LinkKey | None, limit: int) -> list[LinkKey]:
        query = _KEYS.limit(limit)
        if key is not None:
            domain_id, code = key
            query = query.where(
                links.c.code >= code, sa.or_(links.c.code > code, links.c.domain_id > domain_id)
            )
        with self._database.reading() as connection:
            return [(domain_id, code) for domain_id, code in connection.execute(query).all()]


class SqlChangeFeed:
    def __init__(self, database: Database) -> None:
        self._database = database

    def latest(self) -> Change:
        with self._database.reading() as connection:
            return Change(*connection.execute(_LATEST).one())

    def starting_at(self, position: int, limit: int) -> list[Change]:
        with self._database.reading() as connection:
            rows = connection.execute(_CHANGES, {"position": position, "limit": limit}).all()
        return list(itertools.starmap(Change, rows))

    def prune(self, before: float, limit: int) -> int:
        oldest = self.starting_at(0, limit + 1)[:-1]
        old = list(itertools.takewhile(lambda change: change.made_at < before, oldest))
        if old:
            with self._database.writing() as connection:
                connection.execute(changes.delete().where(changes.c.position <= old[-1].position))
        return len(old)
