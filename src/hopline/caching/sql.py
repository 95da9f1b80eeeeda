"""Redirects and the change feed, read from an SQL database."""

import functools
import itertools
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from hopline.caching.model import Change
from hopline.links.model import LinkKey, Redirect, Standing
from hopline.storage.database import Database
from hopline.storage.schema import changes, links

_LATEST = sa.select(changes).order_by(changes.c.position.desc()).limit(1)


class SqlRedirectSource:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_local = database.is_local

    def load(self, keys: Collection[LinkKey]) -> dict[LinkKey, Redirect]:
        codes_by_domain: dict[int, list[str]] = {}
        for domain_id, code in keys:
            codes_by_domain.setdefault(domain_id, []).append(code)
        found = {}
        for domain_id, codes in codes_by_domain.items():
            # Padded to a power of two, so that a few prepared statements serve every count.
            size = 1 << (len(codes) - 1).bit_length()
            padded = codes + codes[-1:] * (size - len(codes))
            for code, link_id, url, expires_at in self._database.fetch(
                _redirects(size), [*padded, domain_id, Standing.DELETED.value]
            ):
                found[domain_id, code] = Redirect(link_id, url.encode(), expires_at)
        return found

    def count_keys(self) -> int:
        with self._database.reading() as connection:
            return connection.execute(sa.select(sa.func.count()).select_from(links)).scalar_one()

    def keys_after(self, key: LinkKey | None, limit: int) -> list[LinkKey]:
        domain_id, code = key or (0, "")
        return self._database.fetch(_keys_after(limit), [code, code, domain_id])


@functools.lru_cache(maxsize=32)
def _redirects(size: int) -> sa.Select[Any]:
    return sa.select(links.c.code, links.c.id, links.c.url, links.c.expires_at).where(
        links.c.code.in_([sa.bindparam(f"code{number}") for number in range(size)]),
        links.c.domain_id == sa.bindparam("domain_id"),
        links.c.standing != sa.bindparam("deleted"),
    )


@functools.lru_cache(maxsize=4)
def _keys_after(limit: int) -> sa.Select[Any]:
    code = sa.bindparam("code", type_=sa.String())
    domain_id = sa.bindparam("domain_id", type_=sa.Integer())
    return _first(
        limit,
        sa.select(links.c.domain_id, links.c.code)
        .where(links.c.code >= code, sa.or_(links.c.code > code, links.c.domain_id > domain_id))
        .order_by(links.c.code, links.c.domain_id),
    )


@functools.lru_cache(maxsize=4)
def _changes_from(limit: int) -> sa.Select[Any]:
    query = sa.select(changes).where(changes.c.position >= sa.bindparam("position"))
    return _first(limit, query.order_by(changes.c.position))


def _first(limit: int, query: sa.Select[Any]) -> sa.Select[Any]:
    # `limit()` would add parameters of its own, and different ones for each engine.
    return query.suffix_with(f"LIMIT {limit:d}")


class SqlChangeFeed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_local = database.is_local

    def latest(self) -> Change:
        with self._database.reading() as connection:
            return Change(*connection.execute(_LATEST).one())

    def starting_at(self, position: int, limit: int) -> list[Change]:
        rows = self._database.fetch(_changes_from(limit), [position])
        return list(itertools.starmap(Change, rows))

    def prune(self, before: float, limit: int) -> int:
        oldest = sa.select(changes).order_by(changes.c.position).limit(limit + 1).subquery()
        first_recent = sa.func.min(sa.case((oldest.c.made_at >= before, oldest.c.position)))
        first_kept = sa.select(sa.func.coalesce(first_recent, sa.func.max(oldest.c.position)))
        with self._database.writing() as connection:
            position = connection.scalar(first_kept)
            return connection.execute(
                changes.delete().where(changes.c.position < position)
            ).rowcount
