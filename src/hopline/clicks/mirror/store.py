"""Reads from the links database what the mirror needs: labels, erasures and conversions."""

from array import array
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa
from more_itertools import chunked

from hopline.clicks.mirror.models import MirroredLink, labels_of
from hopline.clicks.models.results import StoredConversion
from hopline.links.lists import LinkQuery
from hopline.links.models import Lifecycle, LinkKey
from hopline.links.store.rows import ALIAS_STANDING
from hopline.links.store.search import ids_in
from hopline.storage.database import Database
from hopline.storage.schema import archived_links, conversions, erasures, link_arrivals, links

_CODES_IN_A_QUERY = 1000

# An archived link has its tags only in the archive.
_LINKS = sa.select(
    *links.c["domain_id", "code", "id", "version", "standing", "owner_id", "team_id"],
    links.c.tags,
    archived_links.c.tags,
    sa.func.coalesce(links.c.campaign_id, archived_links.c.campaign_id),
    link_arrivals.c.is_code_reused,
).select_from(
    links.outerjoin(archived_links, archived_links.c.id == links.c.id).outerjoin(
        link_arrivals, link_arrivals.c.link_id == links.c.id
    )
)
_decode_tags = msgspec.json.Decoder(list[str]).decode


class MirrorSource:
    """The mirror's reads, which go to the primary. They raise `UnavailableError` in an outage."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def links_after(self, link_id: int, last_id: int, limit: int) -> list[MirroredLink]:
        """Return the first `limit` links with ids above `link_id` and up to `last_id`."""
        in_range = _LINKS.where(links.c.id > link_id, links.c.id <= last_id)
        return self._read(in_range.order_by(links.c.id).limit(limit))

    def links_at(self, keys: Collection[LinkKey]) -> list[MirroredLink]:
        """Return the links, or the tombstones, that have these codes."""
        found: list[MirroredLink] = []
        for domain_id, group in groupby(sorted(keys), itemgetter(0)):
            on_domain = _LINKS.where(links.c.domain_id == domain_id)
            for codes in chunked((code for _, code in group), _CODES_IN_A_QUERY):
                found += self._read(on_domain.where(links.c.code.in_(codes)))
        return found

    def ids_in(self, query: LinkQuery, limit: int | None = None) -> Sequence[int]:
        """Return the ids of the links that match a query, for where the mirror cannot be used."""
        with self._database.reading() as connection:
            return array("q", connection.scalars(ids_in(query).limit(limit)))

    def erasures_after(self, position: int, limit: int | None = None) -> Sequence[sa.Row[int, int]]:
        """Return the `position` and `link_id` of the erasures after a position, in order."""
        later = sa.select(erasures.c.position, erasures.c.link_id)
        later = later.where(erasures.c.position > position).order_by(erasures.c.position)
        with self._database.reading() as connection:
            return connection.execute(later.limit(limit)).all()

    def conversions_after(self, conversion_id: int, limit: int) -> list[StoredConversion]:
        """Return the next conversions. Their ids rise in the order in which they are committed."""
        columns = "id", "link_id", "click_microsecond", "created_at", "currency", "amount"
        later = sa.select(*conversions.c[columns]).where(conversions.c.id > conversion_id)
        with self._database.reading() as connection:
            rows = connection.execute(later.order_by(conversions.c.id).limit(limit)).all()
        return list(map(_conversion, rows))

    def last_erased_at(self) -> float:
        """Return the time of the latest erasure, or 0."""
        latest = sa.select(erasures.c.erased_at).order_by(erasures.c.position.desc()).limit(1)
        with self._database.reading() as connection:
            return connection.scalar(latest) or 0

    def _read(self, query: sa.Select[Any]) -> list[MirroredLink]:
        with self._database.reading() as connection:
            return list(map(_mirrored, connection.execute(query).all()))


def _conversion(row: Sequence[Any]) -> StoredConversion:
    conversion_id, link_id, microsecond, created_at, currency, amount = row
    money = currency or "", Decimal(amount or 0), len((amount or "").partition(".")[2])
    return StoredConversion(conversion_id, link_id, microsecond, int(created_at), *money)


def _mirrored(row: Sequence[Any]) -> MirroredLink:
    domain_id, code, link_id, version, standing, owner_id, team_id = row[:7]
    tags, archived_tags, campaign_id, is_code_reused = row[7:]
    if standing in (Lifecycle.DELETED, ALIAS_STANDING):
        return MirroredLink(domain_id, code, link_id, version, [])
    tags = archived_tags if standing == Lifecycle.ARCHIVED else tags
    labels = labels_of(
        owner_id, team_id, domain_id, _decode_tags(tags) if tags else (), campaign_id
    )
    has_new_code = version == link_id and not is_code_reused
    return MirroredLink(domain_id, code, link_id, version, labels, has_new_code)
