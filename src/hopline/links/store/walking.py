"""Walks through all links that match a query, in use or archived, for an export."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from hopline.core.text import fold
from hopline.links.lists import LinkQuery
from hopline.links.models import Link
from hopline.links.store.filters import filters_of
from hopline.links.store.rows import UNDELETED
from hopline.storage.database import Database
from hopline.storage.schema import link_labels, links

_Position = tuple[float, int]  # a link's creation time and its id


def walk(
    database: Database,
    query: LinkQuery,
    read_links: Callable[[sa.Connection, Collection[int]], list[Link]],
) -> Iterator[list[Link]]:
    """Yield the matching links, in use or archived, oldest first, in at least one page.

    A link keeps its creation time and its id when it enters or leaves the archive. So one position
    in both indexes, which one statement advances, passes every link exactly once. `read_links`
    finds links by their ids.
    """

    def read_page(
        connection: sa.Connection, after: _Position | None
    ) -> tuple[list[_Position], list[Link]]:
        positions = _positions_after(connection, query, after)
        # Later links are left out, or a code that is deleted and made again could come twice.
        ids = [link_id for _, link_id in positions if link_id <= newest_id]
        return positions, read_links(connection, ids) if ids else []

    with database.reading() as connection:
        newest_id = (
            connection.scalar(sa.select(links.c.id).order_by(links.c.id.desc()).limit(1)) or 0
        )
    after = None
    while True:
        positions, found = database.read_on_replica(partial(read_page, after=after))
        wanted = (link for link in found if _matches(link, query))
        yield sorted(wanted, key=lambda link: (link.created_at, link.id))
        if len(positions) < query.limit:
            return
        after = positions[-1]


def _positions_after(
    connection: sa.Connection, query: LinkQuery, after: _Position | None
) -> list[_Position]:
    """Return the next page of positions, among which are those of the links that are wanted."""
    queries = []
    for created_at, link_id, is_listed in _indexes_to_walk(query):
        # There are two ranges, as engines seek to a pair of values only if the first is fixed.
        ranges: list[sa.ColumnElement[bool]] = [sa.true()]
        if after:
            ranges = [sa.and_(created_at == after[0], link_id > after[1]), created_at > after[0]]
        for part in ranges:
            statement = sa.select(created_at, link_id).where(is_listed, part)
            page = statement.order_by(created_at, link_id).limit(query.limit).subquery()
            queries.append(sa.select(page))
    found = {(row[0], row[1]) for row in connection.execute(sa.union_all(*queries))}
    return sorted(found)[: query.limit]


def _matches(link: Link, query: LinkQuery) -> bool:
    """Return whether a link has the query's scope, domain and tags. An index covers only one."""
    return (
        query.scope.includes(link)
        and query.owner_id in (None, link.owner_id)
        and query.campaign_id in (None, link.campaign_id)
        and query.domain_id in (None, link.domain_id)
        and set(map(fold, query.tags)).issubset(map(fold, link.options.tags))
    )


def _indexes_to_walk(
    query: LinkQuery,
) -> Iterator[tuple[sa.Column[float], sa.Column[int], sa.ColumnElement[bool]]]:
    """Yield the ranges of the links in use, and those of the archived ones."""
    for standing in UNDELETED:
        if choices := filters_of(replace(query, lifecycle=standing)).labels:
            for name in choices[0]:
                yield link_labels.c.created_at, link_labels.c.link_id, link_labels.c.label == name
        else:
            yield links.c.created_at, links.c.id, links.c.standing == standing.value
