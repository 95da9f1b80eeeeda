"""Counts, sorts and sums links for Shlink's lists.

The conditions come from `links/store/filters.py`. Wherever `link_labels` or `link_counts` can
answer, `links` is not read, because it may be on shards.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from more_itertools import sliced

from hopline.links.models import Lifecycle, StoredTotal
from hopline.links.scopes import EVERYONE, Scope
from hopline.links.store.filters import (
    Condition,
    FilterSql,
    has_any_label,
    has_label,
    ids_with_any_label,
)
from hopline.links.store.rows import TAG_LABEL, labels_for
from hopline.links.store.text_index.reader import ids_with_texts, propose
from hopline.shlink.models import Column, Ordering, ShlinkFilter, Tags
from hopline.storage.database import Database
from hopline.storage.schema import link_counts, link_labels, links

# Only this many characters of a target or a title are sorted by, which bounds a sort's memory.
SORTED_LENGTH = 255
_IDS_IN_A_QUERY = 2000
# If the search index finds more links than this, a query goes through all links instead.
_MAX_SHORTLIST = 20_000


class _Selection(NamedTuple):
    """A query for the matching links, without columns yet, with their id and their sort key."""

    query: sa.Select[Any]
    link_id: sa.Column[Any]
    key: sa.ColumnElement[Any]


class ShlinkQueries:
    """Runs the queries behind Shlink's lists, on a replica if there is one. It does blocking I/O.

    Only `clicks` and `totals` include archived links.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def count(self, link_filter: ShlinkFilter) -> int:
        """Return the number of matching links."""
        # `link_counts`, which the order by clicks reads, is the smallest table with every link.
        column = Column.CLICKS if link_filter == ShlinkFilter() else Column.CREATED
        selection = _select(link_filter, column, self._shortlist(link_filter))
        [(count,)] = self._rows(selection.query.add_columns(sa.func.count()))
        return int(count)

    def ids(
        self, link_filter: ShlinkFilter, ordering: Ordering, skip: int, limit: int
    ) -> list[int]:
        """Return the ids on one page of the matching links."""
        query, link_id, key = _select(link_filter, ordering.column, self._shortlist(link_filter))
        keys = [each.desc() if ordering.is_descending else each for each in (key, link_id)]
        rows = self._rows(query.add_columns(link_id).order_by(*keys).offset(skip).limit(limit))
        return [row[0] for row in rows]

    def clicks_by_link(self, link_filter: ShlinkFilter) -> dict[int, int]:
        """Return the total clicks of each matching link, by its id."""
        query, link_id, clicks = _select(link_filter, Column.CLICKS, self._shortlist(link_filter))
        return {row[0]: row[1] for row in self._rows(query.add_columns(link_id, clicks))}

    def clicks(self, scope: Scope) -> int:
        """Return the total clicks of the links in a scope, archived ones included."""
        sums = (query.add_columns(sa.func.sum(table.c.clicks)) for query, table in _counted(scope))
        return sum(int(row[0] or 0) for row in self._rows(sa.union_all(*sums)))

    def totals(self, scope: Scope, limit: int) -> list[StoredTotal]:
        """Return up to `limit` of the totals that `clicks` adds up."""
        parts = (
            query.add_columns(*table.c["link_id", "clicks", "imported_clicks"])
            for query, table in _counted(scope)
        )
        return list(map(StoredTotal._make, self._rows(sa.union_all(*parts).limit(limit))))

    def tags_of(self, link_ids: Sequence[int]) -> list[tuple[int, str]]:
        """Return a pair of a link's id and a case-folded tag for every tag of these links."""
        query = sa.select(link_labels.c.link_id, link_labels.c.label)
        # Tags are picked out in Python. In SQL, an engine may scan all tags instead of these ids.
        return [
            (link_id, label.removeprefix(TAG_LABEL))
            for link_id, label in self._among(query, link_labels.c.link_id, link_ids)
            if label.startswith(TAG_LABEL)
        ]

    def _shortlist(self, link_filter: ShlinkFilter) -> list[int] | None:
        """Return the ids of the links in use with the text, if the search index finds few."""
        if not link_filter.text:
            return None
        texts = [link_filter.text]
        filters = FilterSql(EVERYONE, texts=texts, text_in_tags=True)

        def read(connection: sa.Connection) -> list[int] | None:
            candidates = propose(connection, texts)
            return None if candidates is None else ids_with_texts(connection, filters, candidates)

        ids = self._database.read_on_replica(read)
        return ids if ids is not None and len(ids) <= _MAX_SHORTLIST else None

    def _among(
        self, query: sa.Select[Any], column: sa.Column[Any], ids: Sequence[int]
    ) -> Iterator[Sequence[Any]]:
        for some in sliced(ids, _IDS_IN_A_QUERY):
            yield from self._rows(query.where(column.in_(some)))

    def _rows(self, query: sa.Executable) -> Sequence[Sequence[Any]]:
        return self._database.read_on_replica(lambda connection: connection.execute(query).all())


def _counted(scope: Scope) -> list[tuple[sa.Select[Any], sa.Table]]:
    """Select a scope's links in use and its archived ones, each with the table of its totals."""
    in_use, link_id, _ = _select(ShlinkFilter(scope), Column.CLICKS)
    archive = FilterSql(scope, lifecycle=Lifecycle.ARCHIVED)
    archived = sa.select().where(link_labels.c.label.in_(archive.index_labels))
    if archive.row_conditions:
        in_scope = sa.select(archive.table.c.id).where(*archive.row_conditions)
        archived = archived.where(link_labels.c.link_id.in_(in_scope))
    return [(in_use, link_id.table), (archived, link_labels)]


def _select(
    link_filter: ShlinkFilter, column: Column, shortlist: list[int] | None = None
) -> _Selection:
    """Select the matching links from the cheapest table that can also sort them by `column`.

    `shortlist` has the ids of all links that can match, if they are known.
    """
    is_each_needed = link_filter.tags.needs_all or len(link_filter.tags.names) == 1
    needed_tags = link_filter.tags.names if is_each_needed else ()
    texts = [link_filter.text] if link_filter.text else []
    filters = FilterSql(
        link_filter.scope, needed_tags, link_filter.domain_id, texts, text_in_tags=True
    )
    names = filters.labels
    row_conditions = [*_not_ended(link_filter), *filters.row_conditions]
    table = link_labels if names else link_counts if column is Column.CLICKS else links
    link_id = links.c.id if table is links else table.c.link_id
    created_at = link_labels.c.created_at if names else links.c.created_at
    age_conditions = list(_created_within(link_filter, created_at))
    query = sa.select().select_from(table).where(*row_conditions, *age_conditions)
    if shortlist is not None:
        query = query.where(link_id.in_(shortlist))
    if table is links:
        # Adding 0 keeps an engine from preferring the index that this column leads to a shortlist.
        standing = links.c.standing if shortlist is None else links.c.standing + 0
        query = query.where(standing == Lifecycle.PRESENT.value)
    elif row_conditions or not column.is_indexed or (age_conditions and not names):
        query = query.join(links, links.c.id == link_id)
    if names:
        query = query.where(
            link_labels.c.label.in_(filters.index_labels), *filters.other_labels(link_id)
        )
    if link_filter.tags.names and not is_each_needed:
        query = query.where(link_id.in_(ids_with_any_label(labels_for(link_filter.tags.names))))
    if link_filter.without.names:
        query = query.where(~_has_tags(link_id, link_filter.without))
    if column.is_indexed:
        return _Selection(query, link_id, table.c.clicks if column is Column.CLICKS else created_at)
    return _Selection(query, link_id, _text_key(column))


def _text_key(column: Column) -> sa.ColumnElement[Any]:
    if column is Column.CODE:
        return links.c.code
    text = links.c.url if column is Column.URL else sa.func.coalesce(links.c.title, "")
    return sa.func.lower(sa.func.substr(text, 1, SORTED_LENGTH))


def _created_within(link_filter: ShlinkFilter, created_at: sa.Column[Any]) -> Iterator[Condition]:
    if link_filter.created_from is not None:
        yield created_at >= link_filter.created_from
    if link_filter.created_before is not None:
        yield created_at < link_filter.created_before


def _not_ended(link_filter: ShlinkFilter) -> Iterator[Condition]:
    """Yield the conditions that leave out expired and used-up links, if the filter asks so."""
    link = links.c
    if link_filter.unexpired_at is not None:
        yield link.expires_at.is_(None) | (link.expires_at > link_filter.unexpired_at)
    if link_filter.has_uses_left:
        yield link.max_clicks.is_(None) | (link.uses < link.max_clicks)


def _has_tags(link_id: sa.Column[Any], tags: Tags) -> Condition:
    labels = labels_for(tags.names)
    if tags.needs_all:
        return sa.and_(*(has_label(link_id, label) for label in labels))
    return has_any_label(link_id, labels)
