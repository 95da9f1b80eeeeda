"""The queries about teams that `AccountTables` has no method for. They do blocking I/O."""

from collections.abc import Collection

import sqlalchemy as sa

from hopline.accounts.store import AccountTables
from hopline.storage.schema import ARCHIVE_LABEL, TEAM_LABEL, campaigns, link_labels, memberships


def has_links(tables: AccountTables, team_id: int) -> bool:
    """Return whether a team has links, in use or archived. Those in the trash do not count."""
    names = [f"{prefix}{TEAM_LABEL}{team_id}" for prefix in ("", ARCHIVE_LABEL)]
    query = sa.select(link_labels.c.link_id).where(link_labels.c.label.in_(names))
    return tables.teams.connection.scalar(query.limit(1)) is not None


def has_campaigns(tables: AccountTables, team_id: int) -> bool:
    query = sa.select(campaigns.c.id).filter_by(team_id=team_id)
    return tables.teams.connection.scalar(query.limit(1)) is not None


def count_members(tables: AccountTables, team_ids: Collection[int]) -> dict[int, int]:
    """Return the number of members by team id. A team without members is left out."""
    team_id = memberships.c.team_id
    query = sa.select(team_id, sa.func.count()).where(team_id.in_(team_ids)).group_by(team_id)
    return {row[0]: row[1] for row in tables.memberships.connection.execute(query)}
