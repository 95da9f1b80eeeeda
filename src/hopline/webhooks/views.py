"""The console's pages for webhooks and their deliveries."""

import msgspec
from fastapi import APIRouter, Response

from hopline.auth.models import Permission
from hopline.core.errors import HoplineError
from hopline.core.records import Paging
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import not_offered
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer
from hopline.webhooks.addresses import origin_of
from hopline.webhooks.messages import secret_text
from hopline.webhooks.models import DeliveryState, Webhook
from hopline.webhooks.service import WebhookEdit

router = APIRouter(prefix="/webhooks", include_in_schema=False)


@router.get("")
async def list_webhooks(app: ServicesDep, viewer: CurrentViewer, cursor: str = "") -> Response:
    page = await app.webhooks.page(viewer.caller, Paging(cursor=cursor))
    return viewer.render(
        "webhooks.html",
        page=page,
        pending=await app.webhooks.count_pending(page.items),
        makers=await app.directory.owner_names({each.maker_id for each in page.items}),
        origin_of=origin_of,
    )


@router.get("/new")
async def new_webhook(viewer: CurrentViewer) -> Response:
    return _form(viewer, None)


@router.post("/new")
async def add_webhook(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Create a webhook, and show its secret this one time."""
    form = viewer.form
    fields = form.text("url"), form.getlist("events"), form.text("team")
    try:
        webhook = await once(viewer, lambda: app.webhooks.add(viewer.caller, *fields))
    except HoplineError as error:
        return _form(viewer, None, error)
    # There is no redirect, because the secret must not go into a cookie or a URL.
    return viewer.render(
        "webhook_made.html",
        webhook=webhook,
        name=origin_of(webhook.url),
        secret=secret_text(webhook.secret),
    )


@router.get("/{webhook_id}")
async def show_webhook(
    app: ServicesDep, viewer: CurrentViewer, webhook_id: str, state: str = "", cursor: str = ""
) -> Response:
    """Show how a webhook is doing, and its deliveries."""
    return await _page(app, viewer, webhook_id, state=state, cursor=cursor)


@router.get("/{webhook_id}/edit")
async def edit_form(app: ServicesDep, viewer: CurrentViewer, webhook_id: str) -> Response:
    return _form(viewer, await app.webhooks.get(viewer.caller, webhook_id))


@router.post("/{webhook_id}/edit")
async def edit_webhook(app: ServicesDep, viewer: CurrentViewer, webhook_id: str) -> Response:
    """Save what the viewer changed, and keep what another tab has changed meanwhile."""
    webhook, form = await app.webhooks.get(viewer.caller, webhook_id), viewer.form
    edit = WebhookEdit(
        form.changed_texts("url").get("url"), form.merge_checkboxes("events", webhook.events)
    )
    try:
        webhook = await app.webhooks.edit(viewer.caller, webhook_id, edit)
    except HoplineError as error:
        return _form(viewer, webhook, error)
    flash = viewer.gettext("Saved %(name)s.", name=origin_of(webhook.url))
    return viewer.redirect(f"/webhooks/{webhook.id}", flash)


@router.post("/{webhook_id}/switch")
async def switch_webhook(app: ServicesDep, viewer: CurrentViewer, webhook_id: str) -> Response:
    """Turn a webhook on or off. The form says which, so sending it twice does no harm."""
    edit = WebhookEdit(enabled=viewer.form.text("enabled") == "on")
    try:
        webhook = await app.webhooks.edit(viewer.caller, webhook_id, edit)
    except HoplineError as error:
        return await _page(app, viewer, webhook_id, error)
    return viewer.redirect(f"/webhooks/{webhook.id}")


@router.post("/{webhook_id}/delete")
async def delete_webhook(app: ServicesDep, viewer: CurrentViewer, webhook_id: str) -> Response:
    await once(viewer, lambda: app.webhooks.delete(viewer.caller, webhook_id))
    return viewer.redirect("/webhooks", viewer.gettext("The webhook is deleted."))


@router.post("/{webhook_id}/test")
async def test_webhook(app: ServicesDep, viewer: CurrentViewer, webhook_id: str) -> Response:
    try:
        delivery = await once(viewer, lambda: app.webhooks.send_test(viewer.caller, webhook_id))
    except HoplineError as error:
        return await _page(app, viewer, webhook_id, error)
    return viewer.redirect(f"/webhooks/{delivery.webhook_id}/deliveries/{delivery.id}")


@router.get("/{webhook_id}/deliveries/{delivery_id}")
async def show_delivery(
    app: ServicesDep, viewer: CurrentViewer, webhook_id: str, delivery_id: str
) -> Response:
    """Show a delivery with its message. While its attempt is imminent, the page reloads itself."""
    webhook = await app.webhooks.get(viewer.caller, webhook_id)
    delivery, body = await app.webhooks.delivery(viewer.caller, webhook_id, delivery_id)
    is_due = max(delivery.due_at, webhook.paused_until) <= app.clock()
    is_sending = webhook.enabled and delivery.state is DeliveryState.PENDING and is_due
    response = viewer.render(
        "webhook_delivery.html",
        webhook=webhook,
        name=origin_of(webhook.url),
        delivery=delivery,
        body=msgspec.json.format(body).decode() if body else None,
        now=app.clock(),
    )
    if is_sending:
        response.headers["Refresh"] = "2"
    return response


@router.post("/{webhook_id}/deliveries/{delivery_id}/resend")
async def resend_delivery(
    app: ServicesDep, viewer: CurrentViewer, webhook_id: str, delivery_id: str
) -> Response:
    try:
        delivery = await once(
            viewer, lambda: app.webhooks.send_again(viewer.caller, webhook_id, delivery_id)
        )
    except HoplineError as error:
        return await _page(app, viewer, webhook_id, error)
    return viewer.redirect(f"/webhooks/{delivery.webhook_id}/deliveries/{delivery.id}")


def _form(viewer: Viewer, webhook: Webhook | None, error: HoplineError | None = None) -> Response:
    viewer.caller.require_somewhere(Permission.LINKS_READ)
    name = origin_of(webhook.url) if webhook else None
    return viewer.render("webhook_form.html", error, webhook=webhook, name=name)


async def _page(
    app: Services,
    viewer: Viewer,
    webhook_id: str,
    error: HoplineError | None = None,
    state: str = "",
    cursor: str = "",
) -> Response:
    webhook = await app.webhooks.get(viewer.caller, webhook_id)
    if state not in ("", *DeliveryState):
        raise not_offered("state")
    page = await app.webhooks.deliveries(
        viewer.caller, webhook_id, Paging(cursor=cursor), DeliveryState(state) if state else None
    )
    return viewer.render(
        "webhook.html",
        error,
        webhook=webhook,
        name=origin_of(webhook.url),
        page=page,
        state=state,
        is_full=await app.webhooks.is_full(webhook),
        now=app.clock(),
    )
