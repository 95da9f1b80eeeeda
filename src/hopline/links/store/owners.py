"""Looks up the users and teams that links belong to."""

from collections.abc import Collection

import sqlalchemy as sa

from hopline.storage.schema import audit_log, memberships, teams, users


class Owners:
    """Answers questions about users and teams within a transaction on links."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def disabled_among(self, user_ids: Collection[int]) -> set[int]:
        """Return the ids of those of the users who are disabled."""
        query = sa.select(users.c.id).where(users.c.id.in_(user_ids), ~users.c.enabled)
        return set(self._connection.scalars(query))

    def teams_among(self, team_ids: Collection[int]) -> set[int]:
        """Return the ids of those of the teams that exist."""
        return set(self._connection.scalars(sa.select(teams.c.id).where(teams.c.id.in_(team_ids))))

    def is_enabled(self, user_id: int | None) -> bool:
        return self._has(sa.select(users.c.id).filter_by(id=user_id, enabled=True))

    def is_member(self, user_id: int | None, team_id: int | None) -> bool:
        return self._has(sa.select(memberships.c.id).filter_by(user_id=user_id, team_id=team_id))

    def has_existed(self, user_id: int) -> bool:
        """Return whether a user has or had this id. Ids count up, and are never reused."""
        later = sa.select(users.c.id).where(users.c.id >= user_id)
        logged = sa.select(audit_log.c.id).filter_by(subject_id=user_id, kind="user")
        return user_id > 0 and (self._has(later) or self._has(logged))

    def _has(self, query: sa.Select[int]) -> bool:
        return self._connection.scalar(query.limit(1)) is not None
