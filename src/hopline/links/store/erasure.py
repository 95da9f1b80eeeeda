"""Removes what other subjects' tables hold about a link that is being erased."""

import sqlalchemy as sa

from hopline.storage.schema import advisories, audit_log, erasures, reports, unchecked_links


def erase_traces(connection: sa.Connection, link_id: int, position: int, now: float) -> None:
    """Empty the link's audit entries and abuse reports, and list it in `erasures`.

    The entries themselves stay, so that the log still says who changed the link and when.
    """
    entries = audit_log.update().filter_by(subject_id=link_id, kind="link")
    connection.execute(entries.values(changes={}))
    connection.execute(reports.update().filter_by(link_id=link_id).values(targets=[], details=""))
    for table in (advisories, unchecked_links, erasures):
        connection.execute(table.delete().filter_by(link_id=link_id))
    connection.execute(erasures.insert().values(position=position, link_id=link_id, erased_at=now))
