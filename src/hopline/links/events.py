"""The kinds of events that webhooks hear, and which one a change to a link is."""

from enum import StrEnum

from hopline.links.models import Link


class EventType(StrEnum):
    """What an event reports."""

    LINK_CREATED = "link.created"
    LINK_UPDATED = "link.updated"
    LINK_DELETED = "link.deleted"
    CONVERSION_CREATED = "conversion.created"
    CLICKS_STORED = "clicks.stored"
    TEST = "webhook.test"  # sent on request only, so nobody subscribes to it


def event_of_change(old: Link, new: Link) -> EventType | None:
    """Return the event for a link's change, or None for a change within the trash.

    A link is created only once. So a restore is an update, and so is a move to the archive.
    """
    if new.id != old.id:
        return EventType.LINK_CREATED
    if new.is_deleted:
        return None if old.is_deleted else EventType.LINK_DELETED
    return EventType.LINK_UPDATED
