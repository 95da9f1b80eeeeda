"""Reads the audit log. Each subject writes its own entries, in the transaction of the change."""

from collections.abc import Collection, Mapping

import msgspec
import sqlalchemy as sa

from hopline.audit.models import AuditEntry
from hopline.storage.database import Database
from hopline.storage.schema import audit_log


class AuditStore:
    """Selects audit entries. It does blocking I/O."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def newest(
        self,
        limit: int,
        before_id: int | None,
        teams: Collection[int] | None,
        fields: Mapping[str, object],
    ) -> list[AuditEntry]:
        """Return up to `limit` entries with these values and ids below `before_id`, newest first.

        An entry that belongs to a team is left out unless `teams` has that team, or is None.
        """
        columns = audit_log.c
        query = sa.select(audit_log).filter_by(**fields).order_by(columns.id.desc()).limit(limit)
        if before_id is not None:
            query = query.where(columns.id < before_id)
        if teams is not None:
            query = query.where(columns.team_id.is_(None) | columns.team_id.in_(teams))
        with self._database.reading() as connection:
            return [
                msgspec.convert(row, AuditEntry) for row in connection.execute(query).mappings()
            ]


def open_audit_store(database: Database) -> AuditStore:
    return AuditStore(database)
