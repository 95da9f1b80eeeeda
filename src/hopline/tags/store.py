"""Counts the links and clicks of tags, from the labels that index the links."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from more_itertools import sliced

from hopline.core.text import fold
from hopline.links.models import StoredTotal
from hopline.links.scopes import Scope
from hopline.links.store.filters import FilterSql, ids_with_any_label, is_tag
from hopline.links.store.rows import TAG_LABEL, labels_for
from hopline.storage.database import Database
from hopline.storage.schema import link_labels, links
from hopline.tags.models import TagOrder, TagUse

_IDS_IN_A_QUERY = 2000
_TAG = link_labels.alias("tag").c
_LINKS, _CLICKS = sa.func.count(), sa.func.sum(_TAG.clicks)
_SORT_KEYS: dict[TagOrder, list[sa.ColumnElement[Any]]] = {
    TagOrder.NAME: [],
    TagOrder.MOST_LINKS: [_LINKS.desc()],
    TagOrder.MOST_CLICKS: [_CLICKS.desc()],
}


class TagStore:
    """Reads the tags of the links in use, without the archive and the trash. Does blocking I/O."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def uses(self, scope: Scope, text: str, order: TagOrder, skip: int, limit: int) -> list[TagUse]:
        """Return a range of the tags in a scope that contain the text. It may read a replica."""
        query = _sums(scope).where(is_tag(_TAG.label, text))
        query = query.order_by(*_SORT_KEYS[order], _TAG.label).offset(skip).limit(limit)
        return self._database.read_on_replica(lambda connection: _uses(connection, query))

    def find(self, scope: Scope, name: str) -> TagUse | None:
        """Return one tag in a scope. It reads the primary, and so sees an edit at once."""
        query = _sums(scope).where(_TAG.label.in_(labels_for([name])))
        with self._database.reading() as connection:
            return next(iter(_uses(connection, query)), None)

    def totals(self, scope: Scope, names: Sequence[str]) -> list[tuple[str, StoredTotal]]:
        """Return the total of each link in a scope with one of these tags, and the folded tag."""
        query = _within(scope, sa.select(*_TAG["label", "link_id", "clicks", "imported_clicks"]))
        rows: list[Sequence[Any]] = []
        with self._database.reading() as connection:
            for some in sliced(names, _IDS_IN_A_QUERY):
                rows += connection.execute(query.where(_TAG.label.in_(labels_for(some))))
        return [(row[0].removeprefix(TAG_LABEL), StoredTotal(*row[1:])) for row in rows]


def _sums(scope: Scope) -> sa.Select[Any]:
    """Select each label in a scope, with its oldest link's id and its counts."""
    columns: list[Any] = [_TAG.label, sa.func.min(_TAG.link_id), _LINKS, _CLICKS]
    return _within(scope, sa.select(*columns).group_by(_TAG.label))


def _within(scope: Scope, query: sa.Select[Any]) -> sa.Select[Any]:
    filters = FilterSql(scope)
    if filters.index_labels:
        query = query.where(_TAG.link_id.in_(ids_with_any_label(filters.index_labels)))
    if filters.row_conditions:
        query = query.where(_TAG.link_id.in_(sa.select(links.c.id).where(*filters.row_conditions)))
    return query


def _uses(connection: sa.Connection, query: sa.Select[Any]) -> list[TagUse]:
    rows: Sequence[Sequence[Any]] = connection.execute(query).all()
    spellings = _spellings(connection, list({row[1] for row in rows}))
    named = ((label.removeprefix(TAG_LABEL), *rest) for label, *rest in rows)
    return [
        TagUse(spellings.get((oldest, name), name), count, int(clicks))
        for name, oldest, count, clicks in named
    ]


def _spellings(connection: sa.Connection, link_ids: Sequence[int]) -> dict[tuple[int, str], str]:
    """Return how each of these links spells its tags, by the link's id and the folded tag."""
    query = sa.select(links.c.id, links.c.tags)
    return {
        (link_id, fold(tag)): tag
        for some in sliced(link_ids, _IDS_IN_A_QUERY)
        for link_id, tags in connection.execute(query.where(links.c.id.in_(some)))
        for tag in msgspec.json.decode(tags or "[]")
    }
