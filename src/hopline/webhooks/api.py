"""The REST routes for webhooks and their deliveries."""

from datetime import datetime
from typing import Annotated, Any, NotRequired

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BeforeValidator, Field, with_config
from typing_extensions import TypedDict

from hopline.links.events import EventType
from hopline.web.deps import CurrentCaller, Services, ServicesDep
from hopline.web.schemas import (
    STRICT,
    Listed,
    Names,
    Paged,
    PageParameters,
    as_id,
    as_time,
    as_time_if_any,
    listed,
)
from hopline.webhooks.messages import secret_text
from hopline.webhooks.models import (
    SUBSCRIBABLE,
    Delivery,
    DeliveryState,
    DisabledReason,
    Failure,
    Webhook,
)
from hopline.webhooks.service import WebhookEdit

router = APIRouter(tags=["webhooks"])

# No host has a name that ends in `.invalid`, so trying the example sends nothing to a stranger.
ReceiverUrl = Annotated[
    str,
    Field(examples=["https://receiver.invalid/hopline"], description="Where events are posted."),
]
Events = Annotated[
    Names, Field(examples=[["link.created"]], description=f"Any of {', '.join(SUBSCRIBABLE)}.")
]


@with_config(STRICT)
class NewWebhook(TypedDict):
    """A webhook to create."""

    url: ReceiverUrl
    events: Events
    team: NotRequired[
        Annotated[str | None, Field(description="A team's id, to hear only of that team's links.")]
    ]


@with_config(STRICT)
class WebhookChanges(TypedDict, total=False):
    """A field that is left out stays as it is."""

    url: ReceiverUrl
    events: Events
    enabled: Annotated[bool, Field(description="While it is off, its events wait.")]


class WebhookView(TypedDict):
    """A URL to which events are posted."""

    id: str
    url: str
    events: list[EventType]
    team: Annotated[str | None, Field(description="The id of the team that it is limited to.")]
    maker: Annotated[str | None, Field(description="A user's id, or null for the operator.")]
    enabled: bool
    disabled_reason: DisabledReason | None
    pending: Annotated[int, Field(description="The deliveries in its queue. More may wait behind.")]
    failing_since: Annotated[
        datetime | None, Field(description="Since when nothing has got through.")
    ]
    missed_at: Annotated[
        datetime | None, Field(description="When events were last dropped before it had read them.")
    ]
    created_at: datetime


class CreatedWebhook(WebhookView):
    """A new webhook, with the secret that is shown only this once."""

    secret: Annotated[str, Field(description="Verifies its signatures. It starts with `whsec_`.")]


class DeliveryView(TypedDict):
    """One event for one webhook, with the result of the last attempt to send it."""

    id: str
    event_id: Annotated[str, Field(description="The header `webhook-id` of every attempt.")]
    type: EventType
    state: DeliveryState
    attempts: int
    status: Annotated[int | None, Field(description="The receiver's HTTP status.")]
    error: Annotated[Failure | None, Field(description="Why there was no status.")]
    seconds: float | None
    attempted_at: datetime | None
    next_attempt_at: Annotated[
        datetime | None, Field(description="A failing webhook may pause beyond it.")
    ]
    created_at: Annotated[datetime, Field(description="When the event happened.")]


class WholeDelivery(DeliveryView):
    """A delivery with its message."""

    body: Annotated[
        dict[str, Any] | None, Field(description="Null if its link may no longer be seen.")
    ]


class DeliveryParameters(PageParameters):
    """The filter and the paging of a webhook's deliveries."""

    state: Annotated[DeliveryState | None, BeforeValidator(lambda text: text or None)] = None


@router.post("/webhooks", status_code=201)
async def add_webhook(app: ServicesDep, caller: CurrentCaller, new: NewWebhook) -> CreatedWebhook:
    """Create a webhook, which hears of the links that the caller may read. Needs `links:read`."""
    webhook = await app.webhooks.add(caller, new["url"], new["events"], new.get("team"))
    return {**_view(webhook, 0), "secret": secret_text(webhook.secret)}


@router.get("/webhooks")
async def list_webhooks(
    app: ServicesDep, caller: CurrentCaller, query: Paged
) -> Listed[WebhookView]:
    """List the caller's webhooks and those of the teams that they manage."""
    page = await app.webhooks.page(caller, query.paging)
    pending = await app.webhooks.count_pending(page.items)
    return listed(page, lambda webhook: _view(webhook, pending[webhook.id]))


@router.get("/webhooks/{webhook_id}")
async def get_webhook(app: ServicesDep, caller: CurrentCaller, webhook_id: str) -> WebhookView:
    """Get a webhook, without its secret."""
    return await _counted_view(app, await app.webhooks.get(caller, webhook_id))


@router.patch("/webhooks/{webhook_id}")
async def edit_webhook(
    app: ServicesDep, caller: CurrentCaller, webhook_id: str, changes: WebhookChanges
) -> WebhookView:
    """Change a webhook's URL or events, or turn it off or on."""
    webhook = await app.webhooks.edit(caller, webhook_id, WebhookEdit(**changes))
    return await _counted_view(app, webhook)


@router.delete("/webhooks/{webhook_id}", status_code=204)
async def delete_webhook(app: ServicesDep, caller: CurrentCaller, webhook_id: str) -> Response:
    """Delete a webhook, with what waits for it and with its log."""
    await app.webhooks.delete(caller, webhook_id)
    return Response(status_code=204)


@router.post("/webhooks/{webhook_id}/test", status_code=202)
async def test_webhook(app: ServicesDep, caller: CurrentCaller, webhook_id: str) -> DeliveryView:
    """Have the worker send a `webhook.test` event. Its delivery then shows the result."""
    return _delivery_view(app, await app.webhooks.send_test(caller, webhook_id))


@router.get("/webhooks/{webhook_id}/deliveries")
async def list_deliveries(
    app: ServicesDep,
    caller: CurrentCaller,
    webhook_id: str,
    query: Annotated[DeliveryParameters, Query()],
) -> Listed[DeliveryView]:
    """List a webhook's waiting and finished deliveries, newest first."""
    page = await app.webhooks.deliveries(caller, webhook_id, query.paging, query.state)
    return listed(page, lambda delivery: _delivery_view(app, delivery))


@router.get("/webhooks/{webhook_id}/deliveries/{delivery_id}")
async def get_delivery(
    app: ServicesDep, caller: CurrentCaller, webhook_id: str, delivery_id: str
) -> WholeDelivery:
    """Get a delivery with its message."""
    delivery, body = await app.webhooks.delivery(caller, webhook_id, delivery_id)
    return {**_delivery_view(app, delivery), "body": msgspec.json.decode(body) if body else None}


@router.post("/webhooks/{webhook_id}/deliveries/{delivery_id}/resend", status_code=202)
async def resend_delivery(
    app: ServicesDep, caller: CurrentCaller, webhook_id: str, delivery_id: str
) -> DeliveryView:
    """Have the worker send a delivery again, under the same `webhook-id`."""
    return _delivery_view(app, await app.webhooks.send_again(caller, webhook_id, delivery_id))


async def _counted_view(app: Services, webhook: Webhook) -> WebhookView:
    return _view(webhook, (await app.webhooks.count_pending([webhook]))[webhook.id])


def _view(webhook: Webhook, pending: int) -> WebhookView:
    return {
        "id": str(webhook.id),
        "url": webhook.url,
        "events": list(webhook.events),
        "team": as_id(webhook.team_id),
        "maker": as_id(webhook.maker_id),
        "enabled": webhook.enabled,
        "disabled_reason": webhook.disabled_reason,
        "pending": pending,
        "failing_since": as_time_if_any(webhook.failing_since),
        "missed_at": as_time_if_any(webhook.missed_at),
        "created_at": as_time(webhook.created_at),
    }


def _delivery_view(app: Services, delivery: Delivery) -> DeliveryView:
    is_pending = delivery.state is DeliveryState.PENDING
    return {
        "id": str(delivery.id),
        "event_id": delivery.event_id,
        "type": delivery.type,
        "state": delivery.state,
        "attempts": delivery.attempts,
        "status": delivery.status,
        "error": delivery.error,
        "seconds": None if delivery.seconds is None else round(delivery.seconds, 3),
        "attempted_at": as_time_if_any(delivery.attempted_at),
        "next_attempt_at": as_time(max(delivery.due_at, app.clock())) if is_pending else None,
        "created_at": as_time(delivery.made_at),
    }
