"""The worker's job that clears away what webhooks no longer need."""

from msgspec.structs import replace

from hopline.core.clock import MINUTE, Clock
from hopline.core.scheduler import SHORT_PAUSE
from hopline.webhooks.changes import WORKER, remove, scope_or_turn_off
from hopline.webhooks.models import LOG_RETENTION, OUTBOX_RETENTION, Webhook
from hopline.webhooks.queueing import EVENTS_DROPPED_IN_A_ROUND
from hopline.webhooks.store import WebhookStore, WebhookTables

INTERVAL = 10 * MINUTE


class WebhookUpkeep:
    """Deletes old events and log entries, and the webhooks of deleted users and teams."""

    def __init__(self, store: WebhookStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    def tidy_webhooks(self) -> float:
        now = self._clock()
        with self._store.reading() as tables:
            webhooks = tables.webhooks.all()
            expired = tables.outbox.last_before(now - OUTBOX_RETENTION, EVENTS_DROPPED_IN_A_ROUND)
        if expired is not None:
            with self._store.writing() as tables:
                tables.outbox.drop(expired, now)
            return SHORT_PAUSE
        for webhook in webhooks:
            has_access = not scope_or_turn_off(self._store, webhook, now).is_empty
            with self._store.writing() as tables:
                tables.deliveries.forget_log(webhook.id, now - LOG_RETENTION)
                _forget_old_gap(tables, webhook, now)
                if not has_access and _is_abandoned(tables, webhook):
                    remove(tables, WORKER, now, webhook)
        return INTERVAL


def _forget_old_gap(tables: WebhookTables, webhook: Webhook, now: float) -> None:
    """Stop telling of missed events once the log no longer reaches back to them."""
    stored = tables.webhooks.first(id=webhook.id)
    if stored and stored.missed_at and stored.missed_at < now - LOG_RETENTION:
        tables.webhooks.put(replace(stored, missed_at=None))


def _is_abandoned(tables: WebhookTables, webhook: Webhook) -> bool:
    """Return whether the webhook's maker or team has been deleted, so that it can never run."""
    users, teams = tables.accounts.users, tables.accounts.teams
    has_maker = webhook.maker_id is None or users.count(id=webhook.maker_id)
    has_team = webhook.team_id is None or teams.count(id=webhook.team_id)
    return tables.webhooks.count(id=webhook.id) > 0 and not (has_maker and has_team)
