"""Keeps conversions in the links database."""

import sqlalchemy as sa

from hopline.conversions.models import Conversion
from hopline.links.models import Link
from hopline.links.store.lookups import WITH_CLICKS, find_by_ids, find_in_trash
from hopline.links.store.outbox import Outbox
from hopline.links.store.rows import from_row
from hopline.storage.database import Database
from hopline.storage.repository import Store, Table
from hopline.storage.schema import conversions, links, trashed_links


class ConversionTables:
    """The conversions, and what recording one needs of other tables.

    A write holds the change feed's lock. So ids are committed in order, as the click store needs,
    and no link is moved or erased meanwhile.
    """

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.conversions = Table(connection, conversions, Conversion)
        self.outbox = Outbox(connection)

    def link(self, link_id: int) -> Link | None:
        """Return the link with this id, even if it is archived, but not if it is deleted."""
        return next(iter(find_by_ids(self._connection, [link_id])), None)

    def find_repeated(self, external_id: str, link: Link) -> tuple[Conversion, Link] | None:
        """Return the first conversion with this id among the links of a link's team or owner.

        Links that are archived or deleted count too. The conversion comes with its own link.
        """
        candidates = self.conversions.all(external_id=external_id)
        if not candidates:
            return None
        siblings = self._siblings(link, {each.link_id for each in candidates})
        found = ((each, siblings[each.link_id]) for each in candidates if each.link_id in siblings)
        return next(found, None)

    def _siblings(self, link: Link, link_ids: set[int]) -> dict[int, Link]:
        """Return those of these links that are now in a link's team, or are its owner's own."""

        def is_sibling(table: sa.Table) -> sa.ColumnElement[bool]:
            in_team = table.c.id.in_(link_ids) & (table.c.team_id == link.team_id)
            return in_team if link.team_id else in_team & (table.c.owner_id == link.owner_id)

        rows = self._connection.execute(WITH_CLICKS.where(is_sibling(links)))
        # A link in the trash has no tombstone once a new link has taken its code.
        trashed = find_in_trash(self._connection, is_sibling(trashed_links), len(link_ids))
        return {each.id: each for each in (*map(from_row, rows), *trashed)}


ConversionStore = Store[ConversionTables]


def open_conversion_store(database: Database) -> ConversionStore:
    return Store(database, lambda connection, _feed: ConversionTables(connection))
