"""Reads the rows that redirects need from the primary SQL database or from a replica.

The methods do blocking I/O, and raise `UnavailableError` in an outage.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from more_itertools import sliced

from hopline.cache.models import LinkRow, RedirectPolicyRow
from hopline.cache.ports import Rank
from hopline.changefeed.models import FeedPosition
from hopline.core.errors import UnavailableError
from hopline.links.models import Lifecycle, LinkKey
from hopline.links.store.rows import LINK_ID
from hopline.storage.bulk import padded, placeholders, with_limit
from hopline.storage.database import Database
from hopline.storage.repository import LATEST_CHANGE
from hopline.storage.schema import changes, fixed_settings, link_counts, links

_MAX_CODES_IN_A_QUERY = 1024
_IS_DELETED = links.c.standing == sa.literal_column(str(Lifecycle.DELETED.value))
# A link's key, and then the fields of `LinkRow` and `RedirectPolicyRow` in their order.
_COLUMNS = sa.select(
    *links.c["domain_id", "code"],
    LINK_ID,
    *links.c["url", "title", "expires_at", "status_code", "origin", "enabled"],
    links.c.uses >= links.c.max_clicks,
    *links.c["starts_at", "password_hash", "forward_query", "cache_seconds", "rules", "split"],
    *links.c["track_conversions", "forward_path", "card", "open_in_browser"],
)
_ROWS = _COLUMNS.where(~_IS_DELETED)
_INSTALLATION = sa.select(fixed_settings.c.value).where(
    fixed_settings.c.name == sa.bindparam("name")
)

_Values = tuple[Any, ...]


class RedirectSource:
    """Reads links for the caches from the primary database.

    `is_local` says that the database is a file on this machine, and not a server.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_local = database.is_local

    def load(self, keys: Collection[LinkKey]) -> dict[LinkKey, LinkRow]:
        """Return the rows of these keys, leaving out unknown and deleted links."""
        return {key: row for key, row in self.load_with_tombstones(keys).items() if row}

    def load_with_tombstones(self, keys: Collection[LinkKey]) -> dict[LinkKey, LinkRow | None]:
        """Return the rows of these keys, with None for a deleted link and no unknown ones."""
        rows = _fetch_by_keys(self._database, _by_codes_with_tombstones, keys)
        return {row[:2]: None if row[-1] else _link_row(row) for row in rows}

    def load_by_ids(self, link_ids: Sequence[int]) -> dict[LinkKey, LinkRow]:
        """Return the rows of the links with these ids, leaving out unknown and deleted links."""
        # The ids are written into the SQL, because psycopg spends more on a parameter than on a
        # row.
        numbers = sa.text(f"({','.join(f'{link_id:d}' for link_id in link_ids) or 'NULL'})")
        query = _ROWS.where(links.c.id.op("IN")(numbers))
        with self._database.reading() as connection:
            rows = connection.exec_driver_sql(str(query.compile(connection))).all()
        return {row[:2]: _link_row(row[:]) for row in rows}

    def ranks_below(self, rank: Rank | None, limit: int) -> Sequence[Rank]:
        """Return the next page of the links in use after `rank`, the most clicked first.

        Pass None for the first page. A page may be short, and only an empty page marks the end.
        """
        clicks, link_id = link_counts.c["clicks", "link_id"]
        ranks = sa.select(clicks, link_id).order_by(clicks.desc(), link_id.desc()).limit(limit)
        with self._database.reading() as connection:
            if rank is None:
                return connection.execute(ranks).all()
            # This takes two queries, because engines seek to a pair only if its first value is
            # fixed.
            ties = connection.execute(ranks.where(clicks == rank[0], link_id < rank[1])).all()
            return ties or connection.execute(ranks.where(clicks < rank[0])).all()

    def keys_after(self, key: LinkKey | None, limit: int) -> list[LinkKey]:
        """Return the next page of all keys after `key`, or the first page for None."""
        domain_id, code = key or (0, "")
        return self._database.fetch(_keys_after(limit), [code, code, domain_id])


class SqlReplica:
    """A replica of the links database, as a `SecondarySource`."""

    def __init__(self, database: Database, installation: str) -> None:
        self._database = database
        self._installation = installation
        self._is_ours = False

    def read(self, keys: Collection[LinkKey]) -> dict[LinkKey, tuple[LinkRow, FeedPosition]]:
        """Return the rows that it has, each with the feed position that the replica has reached."""
        if not self.is_ours():
            raise UnavailableError.because("It is not a replica of this database")
        rows = _fetch_by_keys(self._database, _by_codes_with_position, keys)
        return {row[:2]: (_link_row(row), FeedPosition(*row[-2:])) for row in rows}

    def is_ours(self) -> bool:
        """Return whether the server is a replica of this installation's database."""
        if not self._is_ours:
            found = self._database.fetch(_INSTALLATION, ["installation"])
            self._is_ours = found == [(self._installation,)]
        return self._is_ours


def _link_row(values: _Values) -> LinkRow:
    link_id, url, title, expires_at = values[2:6]
    return LinkRow(link_id, url, title, expires_at, RedirectPolicyRow(*values[6:20]))


def _fetch_by_keys(
    database: Database, query: Callable[[int], sa.Select[Any]], keys: Collection[LinkKey]
) -> Iterator[_Values]:
    codes_by_domain: dict[int, list[str]] = {}
    for domain_id, code in keys:
        codes_by_domain.setdefault(domain_id, []).append(code)
    for domain_id, codes in codes_by_domain.items():
        for part in sliced(codes, _MAX_CODES_IN_A_QUERY):
            parameters = padded(part)
            yield from database.fetch(query(len(parameters)), (*parameters, domain_id))


def _by_codes(query: sa.Select[Any], size: int) -> sa.Select[Any]:
    is_on_domain = links.c.domain_id == sa.bindparam("domain_id")
    return query.where(links.c.code.in_(placeholders(size)), is_on_domain)


@functools.cache
def _by_codes_with_tombstones(size: int) -> sa.Select[Any]:
    return _by_codes(_COLUMNS.add_columns(_IS_DELETED), size)


@functools.cache
def _by_codes_with_position(size: int) -> sa.Select[Any]:
    """Return the query for rows together with the latest feed position.

    It is one statement, so that both come from the same server at the same moment.
    """
    position = [LATEST_CHANGE.with_only_columns(each) for each in changes.c["position", "made_at"]]
    return _by_codes(_ROWS, size).add_columns(*(each.scalar_subquery() for each in position))


@functools.lru_cache(maxsize=4)
def _keys_after(limit: int) -> sa.Select[Any]:
    code = sa.bindparam("code", type_=sa.String())
    domain_id = sa.bindparam("domain_id", type_=sa.Integer())
    return with_limit(
        limit,
        sa.select(links.c.domain_id, links.c.code)
        .where(links.c.code >= code, sa.or_(links.c.code > code, links.c.domain_id > domain_id))
        .order_by(links.c.code, links.c.domain_id),
    )
