"""Reads and writes shares within a transaction on accounts, which also holds their makers."""

from collections.abc import Sequence

import sqlalchemy as sa

from hopline.accounts.store import AccountTables
from hopline.links.store.lookups import find_by_ids
from hopline.shares.models import Share, ShareKind, Subject
from hopline.storage import schema
from hopline.storage.repository import Table


def shares_in(tables: AccountTables) -> Table[Share]:
    return Table(tables.users.connection, schema.shares, Share)


def subject_of(tables: AccountTables, share: Share) -> Subject | None:
    return subjects_of(tables, [share])[0]


def subjects_of(tables: AccountTables, shares: Sequence[Share]) -> list[Subject | None]:
    """Return what each share is about, or None where that is deleted or in the trash."""
    connection = tables.users.connection
    link_ids = {share.link_id for share in shares if share.link_id is not None}
    links: dict[int | None, Subject] = {
        link.id: Subject(link.code, link.owner_id, link.team_id, link)
        for link in (find_by_ids(connection, link_ids) if link_ids else ())
    }
    campaigns = _campaigns(connection, {each.campaign_id for each in shares if each.campaign_id})
    team_ids = {share.team_id for share in shares if share.team_id is not None}
    teams: dict[int | None, Subject] = {
        team.id: Subject(team.name, None, team.id)
        for team in (tables.teams.among(team_ids) if team_ids else ())
    }

    def subject(share: Share) -> Subject | None:
        match share.kind:
            case ShareKind.LINK:
                return links.get(share.link_id)
            case ShareKind.CAMPAIGN:
                return campaigns.get(share.campaign_id)
            case ShareKind.TEAM:
                return teams.get(share.team_id)
            case ShareKind.TAG:
                is_gone = share.team_id is not None and share.team_id not in teams
                return None if is_gone else Subject(share.tag or "", share.maker_id, share.team_id)

    return list(map(subject, shares))


def _campaigns(connection: sa.Connection, ids: set[int]) -> dict[int | None, Subject]:
    if not ids:
        return {}
    columns = schema.campaigns.c
    query = sa.select(columns.id, columns.name, columns.owner_id, columns.team_id)
    rows = connection.execute(query.where(columns.id.in_(ids)))
    return {row.id: Subject(row.name, row.owner_id, row.team_id) for row in rows}
