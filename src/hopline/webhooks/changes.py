"""Stores a change to a webhook together with its audit entry, for users and for the worker."""

import logging

from msgspec.structs import replace

from hopline.audit.models import audit_entry
from hopline.auth.models import Caller
from hopline.links.scopes import Scope
from hopline.webhooks.access import scope_of
from hopline.webhooks.addresses import origin_of
from hopline.webhooks.models import DisabledReason, Webhook
from hopline.webhooks.store import WebhookStore, WebhookTables

log = logging.getLogger(__name__)

# The audit log's name for what the worker does by itself.
WORKER = Caller(None, "Hopline", frozenset())


def audit(
    tables: WebhookTables, caller: Caller, now: float, old: Webhook | None, new: Webhook | None
) -> None:
    """Log a change. The entry has the URL's origin only, since the rest may hold a secret."""
    webhook, before, after = new or old, old and _logged(old), new and _logged(new)
    assert webhook
    if old and new and after and old.url != new.url:
        after["is_url_changed"] = True
    if before != after:
        subject = (webhook.id, origin_of(webhook.url))
        entry = audit_entry(caller, now, "webhook", subject, before, after, webhook.team_id)
        tables.accounts.audit.add(entry)


def turn_off(tables: WebhookTables, webhook: Webhook, reason: DisabledReason, now: float) -> None:
    """Turn a webhook off on the worker's own account."""
    tables.webhooks.put(off := replace(webhook, disabled_reason=reason))
    audit(tables, WORKER, now, webhook, off)
    log.warning("webhook turned off", extra={"webhook": webhook.id, "reason": reason.value})


def scope_or_turn_off(store: WebhookStore, webhook: Webhook, now: float) -> Scope:
    """Return what a webhook may hear, and turn it off if that is nothing."""
    with store.reading() as tables:
        scope = scope_of(tables.accounts, webhook, now)
    if scope.is_empty:
        with store.writing() as tables:
            stored = tables.webhooks.first(id=webhook.id, disabled_reason=None)
            if stored and scope_of(tables.accounts, stored, now).is_empty:
                turn_off(tables, stored, DisabledReason.NO_ACCESS, now)
    return scope


def remove(tables: WebhookTables, caller: Caller, now: float, webhook: Webhook) -> None:
    """Delete a webhook with its queue and its log."""
    tables.deliveries.delete(webhook_id=webhook.id)
    tables.webhooks.delete(id=webhook.id)
    audit(tables, caller, now, webhook, None)


def _logged(webhook: Webhook) -> dict[str, object]:
    return {
        "receiver": origin_of(webhook.url),
        "events": list(webhook.events),
        "team_id": webhook.team_id,
        "enabled": webhook.enabled,
    }
