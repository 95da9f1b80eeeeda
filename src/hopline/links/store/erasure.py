"""Removes what other subjects' tables hold about a link that is being erased."""

import sqlalchemy as sa

from hopline.links.store.outbox import erase_events
from hopline.storage.schema import (
    RECIPIENT_IDS_PER_CAMPAIGN,
    advisories,
    audit_log,
    campaigns,
    conversions,
    erasures,
    recipients,
    reports,
    shares,
    unchecked_links,
)


def erase_traces(connection: sa.Connection, link_id: int, position: int, now: float) -> None:
    """Empty or delete what other tables hold about the link, and note the erasure.

    Its audit entries stay, emptied, so that the log still says who changed the link and when.
    """
    entries = audit_log.update().filter_by(subject_id=link_id, kind="link")
    connection.execute(entries.values(changes={}))
    connection.execute(reports.update().filter_by(link_id=link_id).values(targets=[], details=""))
    for table in (advisories, conversions, shares, unchecked_links, erasures):
        connection.execute(table.delete().filter_by(link_id=link_id))
    _erase_recipient(connection, link_id)
    erase_events(connection, link_id)
    connection.execute(erasures.insert().values(position=position, link_id=link_id, erased_at=now))


def _erase_recipient(connection: sa.Connection, link_id: int) -> None:
    """Remove the link's row from its campaign's sheet, if it has one."""
    row_id = connection.scalar(sa.select(recipients.c.id).filter_by(link_id=link_id))
    if row_id is not None:
        connection.execute(recipients.delete().filter_by(id=row_id))
        campaign = campaigns.update().filter_by(id=row_id // RECIPIENT_IDS_PER_CAMPAIGN)
        connection.execute(campaign.values(links=campaigns.c.links - 1))
