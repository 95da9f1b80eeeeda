"""Lists and searches links, each page from one range of an index.

`filters.py` says which links a query matches. This file chooses the index and pages through it by
cursor. A scope with teams has one range for each team, and a page merges their first entries. If no
index lists exactly the matching links, the query is a search: one step of it examines at most
`SEARCH_STEP` links, and returns a cursor to go on from. A search for rare words goes through a
shortlist from `text_index` instead.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from more_itertools import chunked

from hopline.links.lists import Cursor, LinkPage, LinkQuery, Sort
from hopline.links.models import Lifecycle, State
from hopline.links.store.filters import Condition, FilterSql, filters_of, search_words
from hopline.links.store.lookups import WHOLE_LINKS
from hopline.links.store.rows import UNDELETED, from_row, labels_for
from hopline.links.store.text_index.reader import ids_with_texts, propose
from hopline.storage.schema import (
    link_counts,
    link_labels,
    links,
)

# The most links that one step of a search looks at.
SEARCH_STEP = 10_000
# A search for words first looks at this many, which fills a page for a common word.
FIRST_STEP = 1000
_MAX_IDS_IN_A_QUERY = 2000


@dataclass(frozen=True)
class _Index:
    """An index that lists links in the order of a value, and by id where values are equal."""

    value: sa.Column[Any]
    link_id: sa.Column[Any]
    conditions: list[Condition]  # each selects some of the listed links among the index's rows
    sort: Sort

    def ranges(self, after: Cursor | None) -> list[tuple[Condition, bool]]:
        """Return the conditions for what follows a cursor, each with whether its values all tie.

        There are two, because engines seek to a pair of values only if the first is fixed: the
        links that tie with the cursor's value, and those beyond it.
        """
        if after is None:
            return [(sa.true(), False)]
        value = self._value_at(after)
        ties = sa.and_(self.value == value, self._follows(self.link_id, after.link_id))
        return [(ties, True), (self._follows(self.value, value), False)]

    def up_to(self, end: Cursor, is_tie: bool) -> Condition:
        """Return the condition for the entries of a range up to and including `end`."""
        by_id = ~self._follows(self.link_id, end.link_id)
        value = self._value_at(end)
        if is_tie:
            return by_id
        return sa.and_(~self._follows(self.value, value), sa.or_(self.value != value, by_id))

    def scan(self, statement: sa.Select[Any], part: Condition, which: int = 0) -> sa.Select[Any]:
        """Return the statement restricted to a range of one of the `conditions`, and in order.

        It gains the columns `sort_value` and `sort_id`, from which `cursor` makes a cursor.
        """
        keys = [self.value, self.link_id]
        return (
            statement.add_columns(self.value.label("sort_value"), self.link_id.label("sort_id"))
            .where(self.conditions[which], part)
            .order_by(*(key if self.sort is Sort.OLDEST else key.desc() for key in keys))
        )

    def cursor(self, row: sa.Row[Any]) -> Cursor:
        return Cursor(self.sort, row.sort_value, row.sort_id)

    def _follows(self, column: sa.Column[Any], value: float) -> Condition:
        return column > value if self.sort is Sort.OLDEST else column < value

    def _value_at(self, cursor: Cursor) -> float:
        return int(cursor.value) if self.sort is Sort.MOST_CLICKED else cursor.value


def is_search(query: LinkQuery) -> bool:
    """Return whether links must be examined one by one, because no index lists just these."""
    filters = filters_of(query)
    return len(filters.labels) > 1 or bool(filters.row_conditions or query.state)


def select_page(connection: sa.Connection, query: LinkQuery, is_first: bool = False) -> LinkPage:
    """Return one page of links, or what one step of a search finds. A first step is short."""
    index, statement = _plan(query)
    step = min(FIRST_STEP, SEARCH_STEP) if is_first else SEARCH_STEP
    joins_links = query.lifecycle is Lifecycle.PRESENT and index.value.table is not links
    if len(index.conditions) > 1 or (joins_links and connection.dialect.name != "sqlite"):
        return _select_by_ids(connection, query, partial(_index_entries, connection, index), step)
    rows: list[sa.Row[Any]] = []
    end = None
    for part, is_tie in index.ranges(query.after):
        wanted = index.scan(statement, part).limit(query.limit + 1 - len(rows))
        if is_search(query) and (end := _end_of_step(connection, index, part, step)):
            wanted = wanted.where(index.up_to(end, is_tie))
        rows += connection.execute(wanted)
        if end or len(rows) > query.limit:
            break
    if len(rows) > query.limit:
        rows.pop()
        end = index.cursor(rows[-1])
    return LinkPage([from_row(row) for row in rows], end)


def shortlist(connection: sa.Connection, query: LinkQuery) -> list[Cursor] | None:
    """Return the entries of the query's list whose links have its words, in the list's order.

    The result is None if going through the list is quicker, or the only way.
    """
    index, _ = _plan(query)
    if (candidates := propose(connection, search_words(query.text))) is None:
        return None
    if query.text_domain_id is not None:
        if (on_domain := _few_on_domain(connection, query, query.text_domain_id)) is None:
            return None
        candidates = candidates._replace(ids=sorted({*candidates.ids, *on_domain}))
    if len(candidates.ids) > FIRST_STEP and _has_fewer(connection, index, len(candidates.ids)):
        return None
    link_ids = set(ids_with_texts(connection, filters_of(query), candidates))
    # As a condition, `is_listed` would tempt an engine to go through the whole list.
    listed = sa.select(index.value, index.link_id, sa.or_(*index.conditions).label("is_listed"))
    entries = [
        Cursor(query.sort, value, link_id)
        for some in chunked(link_ids, _MAX_IDS_IN_A_QUERY)
        for value, link_id, is_listed in connection.execute(listed.where(index.link_id.in_(some)))
        if is_listed
    ]
    return sorted(entries, key=_place)


def select_among(connection: sa.Connection, query: LinkQuery, entries: list[Cursor]) -> LinkPage:
    """Return what one step of a search finds among the entries of its `shortlist`."""

    def entries_after(after: Cursor | None, count: int) -> list[Cursor]:
        start = bisect_right(entries, _place(after), key=_place) if after else 0
        return entries[start : start + count]

    return _select_by_ids(connection, query, entries_after, SEARCH_STEP)


def _place(entry: Cursor) -> tuple[float, int]:
    """Return a key that sorts entries as their list does."""
    value = int(entry.value) if entry.sort is Sort.MOST_CLICKED else entry.value
    return (value, entry.link_id) if entry.sort is Sort.OLDEST else (-value, -entry.link_id)


def _few_on_domain(
    connection: sa.Connection, query: LinkQuery, domain_id: int
) -> Sequence[int] | None:
    """Return the ids of a domain's links, or None if they are many or have no label."""
    if not labels_for((), domain_id):
        return None
    on_domain = _ids(LinkQuery(domain_id=domain_id, lifecycle=query.lifecycle))
    ids = connection.scalars(on_domain.limit(SEARCH_STEP)).all()
    return ids if len(ids) < SEARCH_STEP else None


def _has_fewer(connection: sa.Connection, index: _Index, count: int) -> bool:
    """Return whether a list has fewer than `count` entries, as one user's may."""
    entries = sa.select(index.link_id).where(sa.or_(*index.conditions))
    return connection.scalar(entries.offset(count).limit(1)) is None


def _select_by_ids(
    connection: sa.Connection,
    query: LinkQuery,
    entries_after: Callable[[Cursor | None, int], list[Cursor]],
    step: int,
) -> LinkPage:
    """Return a page by reading the index first, and then the links with those ids.

    A join would be shorter, but to join with shards an engine fetches all that they hold, and to
    merge several ranges it sorts all of their links.
    """
    found: list[tuple[Cursor, sa.Row[Any]]] = []
    after, count, left = query.after, query.limit + 1, step
    while left > 0:
        entries = entries_after(after, count)
        rows = _matching(connection, query, [entry.link_id for entry in entries])
        found += [(entry, rows[entry.link_id]) for entry in entries if entry.link_id in rows]
        if len(found) > query.limit:
            del found[query.limit :]
            after = found[-1][0]
            break
        if len(entries) < count:
            after = None
            break
        left -= count
        after, count = entries[-1], min(count * 4, _MAX_IDS_IN_A_QUERY, left)
    return LinkPage([from_row(row) for _, row in found], after)


def _index_entries(
    connection: sa.Connection, index: _Index, after: Cursor | None, count: int
) -> list[Cursor]:
    """Return the next `count` entries of an index after a cursor."""
    entries: list[Cursor] = []
    for part, _ in index.ranges(after):
        if missing := count - len(entries):
            scans = [
                sa.select(index.scan(sa.select(), part, which).limit(missing).subquery())
                for which in range(len(index.conditions))
            ]
            found = map(index.cursor, connection.execute(sa.union_all(*scans)))
            by_position = attrgetter("value", "link_id")
            entries += sorted(found, key=by_position, reverse=index.sort is not Sort.OLDEST)[
                :missing
            ]
    return entries


def _matching(
    connection: sa.Connection, query: LinkQuery, link_ids: Sequence[int]
) -> dict[int, sa.Row[Any]]:
    """Return, by id, the rows of those links that also match the filters beyond the index."""
    filters = filters_of(query)
    for choice in filters.other_choices:
        labelled = sa.select(link_labels.c.link_id).where(link_labels.c.label.in_(choice))
        link_ids = connection.scalars(labelled.where(link_labels.c.link_id.in_(link_ids))).all()
    if not link_ids:
        return {}
    statement = WHOLE_LINKS[query.lifecycle].where(
        filters.table.c.id.in_(link_ids), *_row_conditions(filters, query)
    )
    # A link may have been deleted, or moved to another team, since the index was read.
    return {
        row.id: row
        for row in connection.execute(statement)
        if row.standing == query.lifecycle and query.scope.includes(row)
    }


def ids_in(query: LinkQuery) -> sa.CompoundSelect[Any]:
    """Return a statement for the ids of all matching links, in use or archived.

    It is one statement, so that a link on its way to the archive counts once.
    """
    return sa.union_all(*(_ids(replace(query, lifecycle=each)) for each in UNDELETED))


def imported_clicks_in(query: LinkQuery) -> sa.CompoundSelect[Any]:
    """Return a query for two sums of imported totals: of links in use, and of archived ones."""
    sums = []
    for part in (replace(query, lifecycle=each) for each in UNDELETED):
        # In this order the index is `link_counts` or `link_labels`, which both have the totals.
        ids = _ids(replace(part, sort=Sort.MOST_CLICKED))
        totals = (link_labels if filters_of(part).index_labels else link_counts).c.imported_clicks
        if part == LinkQuery():
            ids = sa.select()  # no condition needs the links' own rows
        sums.append(ids.with_only_columns(sa.func.sum(totals)).where(totals > 0))
    return sa.union_all(*sums)


def _ids(query: LinkQuery) -> sa.Select[Any]:
    """Return a statement for the ids of the matching links, either in use or archived."""
    index, statement = _plan(query)
    # The links' own rows may be on shards, so they are not read if the labels can decide.
    if index.link_id.table is link_labels and not query.state:
        conditions = filters_of(query).by_labels_alone(index.link_id)
        statement = statement if conditions is None else sa.select().where(*conditions)
    return statement.with_only_columns(index.link_id).where(sa.or_(*index.conditions))


def _end_of_step(
    connection: sa.Connection, index: _Index, part: Condition, step: int
) -> Cursor | None:
    """Return the entry at which this step of a search stops, or None if the range ends first."""
    entries = index.scan(sa.select(), part)
    last = connection.execute(entries.offset(step - 1).limit(1)).first()
    return None if last is None else index.cursor(last)


def _plan(query: LinkQuery) -> tuple[_Index, sa.Select[Any]]:
    """Choose the index for a query, and return it with the statement for the matching links."""
    by_clicks, sort = query.sort is Sort.MOST_CLICKED, query.sort
    filters = filters_of(query)
    table = filters.table
    counted = link_counts.c.link_id == table.c.id
    is_in_use = query.lifecycle is Lifecycle.PRESENT
    if names := filters.index_labels:
        value = link_labels.c.clicks if by_clicks else link_labels.c.created_at
        index = _Index(
            value, link_labels.c.link_id, [link_labels.c.label == name for name in names], sort
        )
        source = link_labels.join(table, table.c.id == link_labels.c.link_id)
        source = source.outerjoin(link_counts, counted) if is_in_use else source
    elif by_clicks:
        index = _Index(link_counts.c.clicks, link_counts.c.link_id, [sa.true()], sort)
        source = link_counts.join(links, counted)
    else:
        is_present = links.c.standing == Lifecycle.PRESENT.value
        if query.external_id is not None:
            is_present &= links.c.external_id == query.external_id
        index = _Index(links.c.created_at, links.c.id, [is_present], sort)
        source = links.outerjoin(link_counts, counted)
    counts = (link_counts if is_in_use else link_labels).c
    statement = sa.select(table, counts.clicks, counts.imported_clicks).select_from(source)
    return index, statement.where(
        *filters.other_labels(index.link_id), *_row_conditions(filters, query)
    )


def _row_conditions(filters: FilterSql, query: LinkQuery) -> Iterator[Condition]:
    """Yield the conditions on a link's own row: those of the filters, and that for its state."""
    yield from filters.row_conditions
    if query.state:
        yield _may_be_in(filters.table, query.state, query.now)


def _may_be_in(table: sa.Table, state: State, now: float) -> Condition:
    """Return the condition that a link may be in a state.

    SQL does not know the blocklist, so the service checks each result with `Link.state`.
    """
    link = table.c
    signs = {
        State.DISABLED: ~link.enabled,
        State.EXPIRED: link.expires_at <= now,
        State.USED_UP: link.uses >= link.max_clicks,
        State.SCHEDULED: link.starts_at > now,
    }
    if state is State.BLOCKED:
        return sa.true()
    return (
        sa.case(*((sign, each.value) for each, sign in signs.items()), else_=State.ACTIVE.value)
        == state.value
    )
