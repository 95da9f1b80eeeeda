"""Writes the events that webhooks hear, in the transaction of the change that they report.

An event is written once, however many webhooks there are, and not at all if none subscribes to
its type. Each webhook reads the outbox from a position of its own; see the package `webhooks`.
"""

from collections.abc import Mapping, Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from hopline.links.events import EventType, event_of_change
from hopline.links.models import Link
from hopline.links.store.rows import tombstone
from hopline.storage.bulk import compiled, insert_new
from hopline.storage.schema import counters, webhook_deliveries, webhook_events, webhooks

# The outbox has room for a campaign of a million links, twice over.
MAX_EVENTS = 2_000_000

_COUNTER = "webhook events"
_LAST_POSITION = sa.select(counters.c.value).filter_by(name=_COUNTER)
_ANY_SUBSCRIBER = (
    sa.select(webhooks.c.id)
    .where(webhooks.c.events.like(sa.bindparam("pattern")))
    .suffix_with("LIMIT 1")
)


class Outbox:
    """Adds events to the outbox. The transaction must hold the change feed's lock.

    That lock makes positions appear in order, so that a webhook which follows them skips none.
    """

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._is_heard: dict[EventType, bool] = {}

    def add_creations(self, links: Sequence[Link]) -> None:
        self._add_links(EventType.LINK_CREATED, links)

    def add_change(self, old: Link, new: Link) -> None:
        if event := event_of_change(old, new):
            self._add_links(event, [new])

    def add_erasure(self, deleted: Link, now: float) -> None:
        """Add a deletion that has nothing but the link's tombstone, whose target is empty."""
        nothing = replace(tombstone(deleted), uses=0, clicks=0, imported_clicks=0, updated_at=now)
        self._add_links(EventType.LINK_DELETED, [nothing])

    def add_conversion(self, link: Link, data: Mapping[str, object], now: float) -> None:
        """Add a new conversion on a link. `data` is the conversion as the API shows it."""
        if self._has_subscriber(EventType.CONVERSION_CREATED):
            self._append(EventType.CONVERSION_CREATED, [(link, data, now)])

    def _add_links(self, event: EventType, links: Sequence[Link]) -> None:
        if links and self._has_subscriber(event):
            self._append(event, [(each, _without_secrets(each), each.updated_at) for each in links])

    def _has_subscriber(self, event: EventType) -> bool:
        if event not in self._is_heard:
            sql = compiled(self._connection.dialect, _ANY_SUBSCRIBER)
            found = self._connection.exec_driver_sql(sql, (f'%"{event}"%',)).first()
            self._is_heard[event] = found is not None
        return self._is_heard[event]

    def _append(self, event: EventType, items: Sequence[tuple[Link, object, float]]) -> None:
        before = last_position(self._connection)
        rows = [
            (position, at, event.value, link.id, link.owner_id, link.team_id, _as_json(data))
            for position, (link, data, at) in enumerate(items, before + 1)
        ]
        insert_new(self._connection, webhook_events, rows)
        last = before + len(rows)
        if before:
            self._connection.execute(counters.update().filter_by(name=_COUNTER).values(value=last))
        else:
            self._connection.execute(counters.insert().values(name=_COUNTER, value=last))
        # The writer keeps the bound, so that it holds while no worker runs.
        if last > MAX_EVENTS:
            drop_events(self._connection, last - MAX_EVENTS, items[-1][2])


def last_position(connection: sa.Connection) -> int:
    """Return the position of the newest event that was ever written, or 0."""
    return connection.scalar(_LAST_POSITION) or 0


def drop_events(connection: sa.Connection, through: int, now: float) -> None:
    """Delete the events up to a position, and mark the webhooks that had not read them."""
    old = webhook_events.delete().where(webhook_events.c.position <= through)
    if connection.execute(old).rowcount:
        behind = webhooks.update().where(webhooks.c.position < through)
        connection.execute(behind.values(position=through, missed_at=now))


def erase_events(connection: sa.Connection, link_id: int) -> None:
    """Remove a link's events from the outbox and the deliveries, and its clicks from batches."""
    deliveries = webhook_deliveries
    for table in (webhook_events, deliveries):
        connection.execute(table.delete().filter_by(link_id=link_id))
    has_clicks = deliveries.c.link_id.is_(None) & deliveries.c.link_ids.like(f"% {link_id:d} %")
    for batch_id in connection.scalars(sa.select(deliveries.c.id).where(has_clicks)).all():
        query = sa.select(deliveries.c.data, deliveries.c.link_ids).filter_by(id=batch_id)
        data, link_ids = connection.execute(query).one()
        clicks = msgspec.json.decode(data)["clicks"]
        if kept := [click for click in clicks if click["link_id"] != str(link_id)]:
            rest = {
                "data": _as_json({"clicks": kept}),
                "link_ids": link_ids.replace(f" {link_id} ", " "),
            }
            connection.execute(deliveries.update().filter_by(id=batch_id).values(rest))
        else:
            connection.execute(deliveries.delete().filter_by(id=batch_id))


def _without_secrets(link: Link) -> Link:
    """Return the link without its password's hash. It still shows that it has a password."""
    if link.options.password_hash is None:
        return link
    return replace(link, options=replace(link.options, password_hash=""), fingerprint=None)


def _as_json(data: object) -> str:
    return msgspec.json.encode(data).decode()
