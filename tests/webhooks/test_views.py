"""The console's pages, without a browser."""

import pytest

from hopline.links.store import outbox
from tests.support.console import field_errors, fields_of, text_of

pytestmark = pytest.mark.anyio


async def test_mistakes_are_shown_at_their_fields(console):
    response = await console.submit("/webhooks/new", url="http://10.0.0.1/", events="link.created")
    assert "HOPLINE_WEBHOOK_NETWORKS" in field_errors(response)["url"]
    assert fields_of(response, "webhook")["events"] == ["link.created"]
    assert "events" in field_errors(await console.submit("/webhooks/new", url="https://a.invalid"))


async def test_an_edit_keeps_what_another_tab_has_changed(api, console, subscribe, read):
    path = (await subscribe("link.created")).path
    fields = fields_of(await console.get(f"{path}/edit"), "webhook")
    await api.patch(path, json={"url": "https://b.invalid/", "events": ["link.deleted"]})
    fields["events"].append("link.updated")
    await console.follow(await console.submit(f"{path}/edit", **fields))
    webhook = await read(path)
    assert (webhook["url"], webhook["events"]) == (
        "https://b.invalid/",
        ["link.updated", "link.deleted"],
    )
    assert "https://b.invalid" in text_of(await console.get("/audit?kind=webhook"))


async def test_the_page_tells_of_failures_and_of_missed_events(
    console, subscribe, shorten, deliver, monkeypatch
):
    monkeypatch.setattr(outbox, "MAX_EVENTS", 1)
    (receiver := await subscribe()).status = 503
    for code in "ab":
        await shorten(code)
    await deliver()
    text = text_of(await console.get(receiver.path))
    assert all(each in text for each in ("Nothing has got through", "dropped events", "HTTP 503"))
    assert "Missed events" in text_of(await console.get("/webhooks"))


async def test_a_message_is_shown_as_text_and_only_to_who_manages_its_webhook(
    console, console_of, staff, subscribe, shorten, deliver
):
    receiver = await subscribe()
    await shorten("a", title="</textarea><b>")
    await deliver()
    page = await console.get(f"{receiver.path}/deliveries/1")
    assert ("<b>" in page.text, "</textarea><b>" in text_of(page)) == (False, True)
    stranger = await console_of(await staff.join("member"))
    for end in ("", "/edit", "/deliveries/1"):
        assert (await stranger.get(receiver.path + end)).status_code == 404
    for end in ("/edit", "/switch", "/delete", "/test", "/deliveries/1/resend"):
        assert (await stranger.submit(receiver.path + end)).status_code == 404
