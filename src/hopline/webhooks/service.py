"""Adding, listing, editing and deleting webhooks, reading their logs, and sending on request."""

import secrets
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from hopline.accounts.authentication import recheck_caller
from hopline.auth.models import Caller, Permission
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError, Message, NotFoundError, invalid_field
from hopline.core.records import NEW, Paging, RecordPage, check_id
from hopline.links.access import unknown_team, visible_scope
from hopline.links.events import EventType
from hopline.storage.repository import with_id
from hopline.webhooks.access import audible_parts, may_manage, scope_of
from hopline.webhooks.addresses import AddressGuard
from hopline.webhooks.changes import audit, remove
from hopline.webhooks.messages import SECRET_BYTES, body_of
from hopline.webhooks.models import (
    MAX_WEBHOOKS,
    MAX_WEBHOOKS_OF_A_MAKER,
    Delivery,
    DeliveryState,
    DisabledReason,
    Webhook,
    check_events,
    event_id,
)
from hopline.webhooks.store import WebhookStore, WebhookTables

# A delivery that someone has asked for goes before all that are merely due.
_AT_ONCE = 0.0


@dataclass(frozen=True)
class WebhookEdit:
    """The changes to a webhook. A field that is None stays as it is."""

    url: str | None = None
    events: Sequence[str] | None = None
    enabled: bool | None = None


class WebhookService:
    """Manages webhooks for a caller. The worker does all the sending."""

    def __init__(
        self,
        store: WebhookStore,
        guard: AddressGuard,
        latest_click_cursor: Callable[[], Awaitable[str]],
        clock: Clock,
    ) -> None:
        self._store = store
        self._guard = guard
        self._latest_click_cursor = latest_click_cursor
        self._clock = clock

    async def add(
        self, caller: Caller, url: str, events: Sequence[str], team: str | None = None
    ) -> Webhook:
        """Create a webhook, which hears of what happens from now on."""
        caller.require_somewhere(Permission.LINKS_READ)
        webhook = Webhook(
            NEW,
            events=check_events(events),
            team_id=check_id(team, "team") if team else None,
            url=await self._guard.check_url(url),
            maker_id=caller.user_id,
            maker_key_id=caller.key.id if caller.key else None,
            secret=secrets.token_bytes(SECRET_BYTES),
            created_at=self._clock(),
        )
        return await self._add(caller, webhook, await self._click_cursor_for(webhook.events))

    async def edit(self, caller: Caller, webhook_id: str, edit: WebhookEdit) -> Webhook:
        """Change a webhook. After a new URL or being turned on, it retries what waits at once."""
        old = await self.get(caller, webhook_id)
        events = None if edit.events is None else check_events(edit.events)
        url = None if edit.url in (None, old.url) else await self._guard.check_url(edit.url or "")
        cursor = old.click_cursor or await self._click_cursor_for(events or ())
        return await self._edit(caller, webhook_id, url, events, edit.enabled, cursor)

    @in_thread
    def page(self, caller: Caller, paging: Paging) -> RecordPage[Webhook]:
        """Return a page of the webhooks that the caller may manage, newest first."""
        caller.require_somewhere(Permission.LINKS_READ)
        before_id = check_id(paging.cursor, "cursor") if paging.cursor else None
        with self._store.reading() as tables:
            older = tables.webhooks.newest(MAX_WEBHOOKS, before_id)
            own = [each for each in older if may_manage(caller, each)]
            items = [self._as_it_stands(tables, each) for each in own[: paging.limit]]
        return RecordPage(items, str(items[-1].id) if len(own) > len(items) else None)

    @in_thread
    def get(self, caller: Caller, webhook_id: str) -> Webhook:
        with self._store.reading() as tables:
            return self._as_it_stands(tables, _require_webhook(tables, caller, webhook_id))

    @in_thread
    def count_pending(self, webhooks: Collection[Webhook]) -> dict[int, int]:
        """Return the length of each webhook's queue, by the webhook's id."""
        with self._store.reading() as tables:
            return {each.id: tables.deliveries.count_pending(each.id) for each in webhooks}

    @in_thread
    def is_full(self, webhook: Webhook) -> bool:
        """Return whether further events must wait behind the webhook's queue."""
        with self._store.reading() as tables:
            return not tables.deliveries.has_room(webhook.id, 1)

    @in_thread
    def delete(self, caller: Caller, webhook_id: str) -> None:
        """Delete a webhook, with what waits for it and with its log."""
        with self._store.writing() as tables:
            remove(tables, caller, self._clock(), _require_webhook(tables, caller, webhook_id))

    @in_thread
    def deliveries(
        self, caller: Caller, webhook_id: str, paging: Paging, state: DeliveryState | None = None
    ) -> RecordPage[Delivery]:
        """Return a page of a webhook's queue and log, newest first and without the data."""
        before_id = check_id(paging.cursor, "cursor") if paging.cursor else None
        with self._store.reading() as tables:
            fields: dict[str, object] = {"state": state} if state else {}
            fields["webhook_id"] = _require_webhook(tables, caller, webhook_id).id
            found = tables.deliveries.summaries(paging.limit + 1, before_id, **fields)
        items = found[: paging.limit]
        return RecordPage(items, str(items[-1].id) if len(found) > len(items) else None)

    @in_thread
    def delivery(
        self, caller: Caller, webhook_id: str, delivery_id: str
    ) -> tuple[Delivery, bytes | None]:
        """Return a delivery and its body, as far as the caller and the maker may still see that."""
        with self._store.reading() as tables:
            webhook = _require_webhook(tables, caller, webhook_id)
            delivery = _require_delivery(tables, webhook, delivery_id)
            scope = scope_of(tables.accounts, webhook, self._clock())
            [part] = audible_parts(tables, scope.intersection(visible_scope(caller)), [delivery])
        return delivery, body_of(part) if part else None

    @in_thread
    def send_test(self, caller: Caller, webhook_id: str) -> Delivery:
        """Queue a test event. While one is waiting, that one is returned instead."""
        with self._store.writing() as tables:
            webhook = self._wake(tables, _require_webhook(tables, caller, webhook_id))
            waiting = tables.deliveries.first(
                webhook_id=webhook.id, state=DeliveryState.PENDING, type=EventType.TEST
            )
            test = Delivery(
                NEW,
                webhook.id,
                event_id(webhook, uuid.uuid4()),
                EventType.TEST,
                made_at=self._clock(),
                due_at=_AT_ONCE,
                data=msgspec.json.encode({"webhook_id": str(webhook.id)}).decode(),
            )
            return waiting or tables.deliveries.add(test)

    @in_thread
    def send_again(self, caller: Caller, webhook_id: str, delivery_id: str) -> Delivery:
        """Put a delivery at the front of the queue. It keeps its event's id."""
        with self._store.writing() as tables:
            webhook = _require_webhook(tables, caller, webhook_id)
            delivery = _require_delivery(tables, webhook, delivery_id)
            self._wake(tables, webhook)
            if delivery.state is not DeliveryState.PENDING:
                delivery = replace(delivery, state=DeliveryState.PENDING, attempts=0)
            tables.deliveries.put_results([delivery := replace(delivery, due_at=_AT_ONCE)])
        return delivery

    async def _click_cursor_for(self, events: Collection[EventType]) -> str | None:
        return await self._latest_click_cursor() if EventType.CLICKS_STORED in events else None

    @in_thread
    def _add(self, caller: Caller, webhook: Webhook, click_cursor: str | None) -> Webhook:
        with self._store.writing() as tables:
            recheck_caller(tables.accounts, caller)
            if scope_of(tables.accounts, webhook, self._clock()).is_empty:
                raise unknown_team()
            for count, most in (
                (tables.webhooks.count(maker_id=caller.user_id), MAX_WEBHOOKS_OF_A_MAKER),
                (tables.webhooks.count(), MAX_WEBHOOKS),
            ):
                if count >= most:
                    raise invalid_field(
                        "url", "would be over the limit of {most} webhooks", most=most
                    )
            webhook = tables.webhooks.add(_subscribed(tables, webhook, click_cursor))
            audit(tables, caller, self._clock(), None, webhook)
        return webhook

    @in_thread
    def _edit(
        self,
        caller: Caller,
        webhook_id: str,
        url: str | None,
        events: tuple[EventType, ...] | None,
        enabled: bool | None,
        click_cursor: str | None,
    ) -> Webhook:
        with self._store.writing() as tables:
            recheck_caller(tables.accounts, caller)
            old = self._as_it_stands(tables, _require_webhook(tables, caller, webhook_id))
            new = replace(old, url=url or old.url, events=events or old.events)
            new, now = _subscribed(tables, new, click_cursor), self._clock()
            if enabled is False and old.enabled:
                new = replace(new, disabled_reason=DisabledReason.BY_USER)
            elif enabled and not old.enabled:
                new = self._turned_on(tables, caller, new)
            is_restarted = new.url != old.url or (new.enabled and not old.enabled)
            is_widened = is_restarted or not set(new.events) <= set(old.events)
            if is_widened and caller.key and caller.key.id != new.maker_key_id:
                caller.require_lasting("change a webhook that outlasts it", "url")
            if is_restarted:
                new = replace(new, failures=0, failing_since=None, paused_until=0)
                tables.deliveries.hasten(new.id, now)
            tables.webhooks.put(new)
            audit(tables, caller, now, old, new)
        return new

    def _turned_on(self, tables: WebhookTables, caller: Caller, webhook: Webhook) -> Webhook:
        """Return the webhook turned on. If its key has ended, its maker lends it their own."""
        candidates = [webhook]
        if caller.user_id == webhook.maker_id:
            candidates.append(replace(webhook, maker_key_id=caller.key.id if caller.key else None))
        for candidate in candidates:
            if not scope_of(tables.accounts, candidate, self._clock()).is_empty:
                return replace(candidate, disabled_reason=None)
        raise ConflictError(
            "Its maker, or the key that they used, may no longer see its links. Add a new webhook.",
            code="no_access",
        )

    def _wake(self, tables: WebhookTables, webhook: Webhook) -> Webhook:
        """End a webhook's pause, since someone is waiting. Raise if it is turned off."""
        if not self._as_it_stands(tables, webhook).enabled:
            raise ConflictError("This webhook is off. Turn it on first.", code="webhook_disabled")
        tables.webhooks.put(replace(webhook, paused_until=0))
        return webhook

    def _as_it_stands(self, tables: WebhookTables, webhook: Webhook) -> Webhook:
        """Show a webhook as off if its maker has lost access, even before the worker notices."""
        if webhook.enabled and scope_of(tables.accounts, webhook, self._clock()).is_empty:
            return replace(webhook, disabled_reason=DisabledReason.NO_ACCESS)
        return webhook


def _subscribed(tables: WebhookTables, webhook: Webhook, click_cursor: str | None) -> Webhook:
    """Return the webhook with a position in each source of its events, and in no other."""
    position = tables.outbox.last_position() if webhook.position is None else webhook.position
    hears_clicks = EventType.CLICKS_STORED in webhook.events
    return replace(
        webhook,
        position=None if webhook.events == (EventType.CLICKS_STORED,) else position,
        click_cursor=(webhook.click_cursor or click_cursor) if hears_clicks else None,
    )


def _require_webhook(tables: WebhookTables, caller: Caller, webhook_id: str) -> Webhook:
    """Return the webhook, or raise "not found" if it is missing or not the caller's to manage."""
    caller.require_somewhere(Permission.LINKS_READ)
    webhook = with_id(tables.webhooks, webhook_id, "webhook")
    if not may_manage(caller, webhook):
        raise NotFoundError("No {kind} has this id.", kind=Message("webhook"))
    return webhook


def _require_delivery(tables: WebhookTables, webhook: Webhook, delivery_id: str) -> Delivery:
    delivery = with_id(tables.deliveries, delivery_id, "delivery")
    if delivery.webhook_id != webhook.id:
        raise NotFoundError("No {kind} has this id.", kind=Message("delivery"))
    return delivery
