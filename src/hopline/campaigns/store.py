"""The SQL for campaigns and their recipients. All of it does blocking I/O."""

from collections.abc import Collection, Sequence

import msgspec
import sqlalchemy as sa

from hopline.accounts.authentication import caller_for, holder_of
from hopline.accounts.store import open_account_tables
from hopline.audit.models import AuditEntry
from hopline.auth.models import Caller
from hopline.campaigns.models import BadRow, Campaign, Cell, Recipient
from hopline.links.models import Lifecycle, LinkKey
from hopline.links.scopes import Scope
from hopline.links.store.filters import owned_within
from hopline.links.store.owners import Owners
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.repository import Store, Table
from hopline.storage.schema import (
    RECIPIENT_IDS_PER_CAMPAIGN,
    audit_log,
    campaigns,
    links,
    recipients,
    shares,
)

_CELLS = msgspec.json.Decoder(list[Cell])


class CampaignTables:
    """The tables that campaigns use, within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.campaigns = Table(connection, campaigns, Campaign)
        self.recipients = Recipients(connection)
        self.audit = Table(connection, audit_log, AuditEntry)
        self.owners = Owners(connection)

    def present_caller(self, caller: Caller, now: float) -> Caller | None:
        """Return a caller with the rights that they have now, or None if their access has ended."""
        accounts = open_account_tables(self._connection, None)
        if caller.key is None:
            return caller_for(accounts, caller.user_id) if caller.user_id else caller
        key = accounts.keys.first(id=caller.key.id)
        if key is None or (key.expires_at is not None and now >= key.expires_at):
            return None
        return holder_of(accounts, key)

    def named(self, folded_name: str, owner_id: int | None, team_id: int | None) -> Campaign | None:
        """Return a team's campaign with a name or, without a team, an owner's personal one."""
        if team_id is None:
            return self.campaigns.first(folded_name=folded_name, team_id=None, owner_id=owner_id)
        return self.campaigns.first(folded_name=folded_name, team_id=team_id)

    def newest(
        self, scope: Scope, limit: int, before_id: int | None, folded_name: str, folded_text: str
    ) -> list[Campaign]:
        """Return a scope's campaigns, newest first. A name must match whole, and a text in part."""
        query = sa.select(campaigns).where(owned_within(scope, campaigns))
        if before_id is not None:
            query = query.where(campaigns.c.id < before_id)
        if folded_name:
            query = query.where(campaigns.c.folded_name == folded_name)
        if folded_text:
            query = query.where(campaigns.c.folded_name.contains(folded_text, autoescape=True))
        rows = self._connection.execute(query.order_by(campaigns.c.id.desc()).limit(limit))
        return [msgspec.convert(row, Campaign) for row in rows.mappings()]

    def move(self, campaign: Campaign) -> None:
        """Store a campaign with its new owner or team, and let its audit entries follow it."""
        self.campaigns.put(campaign)
        entries = audit_log.update().filter_by(subject_id=campaign.id, kind="campaign")
        self._connection.execute(entries.values(team_id=campaign.team_id))

    def delete(self, campaign: Campaign) -> None:
        """Delete a campaign whose recipients are gone, and end its shared reports."""
        self._connection.execute(shares.delete().filter_by(campaign_id=campaign.id))
        self.campaigns.delete(id=campaign.id)

    def visible_links(self, scope: Scope, link_ids: Collection[int]) -> dict[int, LinkKey]:
        """Return, by id, the keys of those links that are in a scope and are not deleted."""
        query = sa.select(links.c.id, links.c.domain_id, links.c.code, links.c.standing).where(
            links.c.id.in_(link_ids), owned_within(scope, links)
        )
        return {
            link_id: (domain_id, code)
            for link_id, domain_id, code, standing in self._connection.execute(query)
            if standing != Lifecycle.DELETED
        }


class Recipients:
    """The rows of all campaigns' sheets. A row's place counts from 0 within its sheet."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def add(
        self, campaign_id: int, first_place: int, rows: Sequence[tuple[list[Cell], int | BadRow]]
    ) -> None:
        """Store consecutive rows, each with the id of its link or the reason why it has none."""
        encode = msgspec.json.encode
        values = [
            (row_id, None, encode(cells).decode(), encode(outcome).decode())
            if isinstance(outcome, BadRow)
            else (row_id, outcome, encode(cells).decode(), None)
            for row_id, (cells, outcome) in enumerate(rows, _id_of(campaign_id, first_place))
        ]
        insert_new(self._connection, recipients, values)

    def at(self, campaign_id: int, places: range) -> list[Recipient]:
        """Return the rows at these places, in order. That of an erased link is missing."""
        cells = sa.type_coerce(recipients.c.cells, sa.Text)
        query = sa.select(recipients.c.link_id, cells)
        rows = self._connection.execute(
            query.where(_at(campaign_id, places)).order_by(recipients.c.id)
        )
        return [Recipient(link_id, _CELLS.decode(text) if text else []) for link_id, text in rows]

    def link_ids(self, campaign_id: int, places: range) -> list[int]:
        query = sa.select(recipients.c.link_id).where(_at(campaign_id, places))
        return [each for each in self._connection.scalars(query) if each is not None]

    def bad_rows(self, campaign: Campaign, limit: int) -> list[BadRow]:
        """Return the first rows that got no link, unless they have been forgotten."""
        query = sa.select(recipients.c.refusal).where(
            recipients.c.link_id.is_(None), _at(campaign.id, range(campaign.rows_read))
        )
        found = self._connection.scalars(query.order_by(recipients.c.id).limit(limit))
        return [msgspec.convert(each, BadRow) for each in found if each]

    def forget(self, campaign_id: int, places: range) -> None:
        """Empty the rows' cells, and the reasons for refusing rows, which can quote cells."""
        update = recipients.update().where(_at(campaign_id, places))
        self._connection.execute(update.values(cells=None, refusal=None))

    def delete(self, campaign_id: int, places: range) -> None:
        self._connection.execute(recipients.delete().where(_at(campaign_id, places)))


CampaignStore = Store[CampaignTables]


def open_campaign_store(database: Database) -> CampaignStore:
    return Store(database, lambda connection, feed: CampaignTables(connection))


def _id_of(campaign_id: int, place: int) -> int:
    return campaign_id * RECIPIENT_IDS_PER_CAMPAIGN + place


def _at(campaign_id: int, places: range) -> sa.ColumnElement[bool]:
    first, end = _id_of(campaign_id, places.start), _id_of(campaign_id, places.stop)
    return (recipients.c.id >= first) & (recipients.c.id < end)
