"""Which events a change gives, and what they hold."""

import pytest

from hopline.clicks.models.feed import StaleCursorError
from hopline.links.jobs import Archiving
from hopline.links.store import outbox
from hopline.links.store.transaction import LinkTransaction
from hopline.storage.schema import webhook_deliveries, webhook_events
from hopline.web.schemas import as_time
from hopline.webhooks import store
from hopline.webhooks.store import WebhookTable
from tests.support.clicks import batch, click, import_clicks

pytestmark = pytest.mark.anyio


def codes(receiver):
    return sorted(data["code"] for _, data in receiver.heard())


def clicks_heard(receiver):
    return [click for _, data in receiver.heard() for click in data["clicks"]]


async def test_a_links_life_arrives_signed_in_order_and_in_the_apis_shape(
    on_every_engine, api, subscribe, shorten, deliver, rows
):
    await shorten("earlier")
    receiver = await subscribe()
    created = await shorten("a", title="春季 🌸", password="open sesame", tags=["x"])
    assert "argon2" not in str(rows(webhook_events))
    edited = (await api.patch("/links/a", json={"title": "new"})).json()
    await api.delete("/links/a")
    restored = (await api.post("/links/a/restore")).json()
    await deliver()
    first, second, (kind, deleted), fourth = receiver.heard()
    assert [first, second] == [("link.created", created), ("link.updated", edited)]
    assert (kind, deleted["erased"], deleted["url"]) == ("link.deleted", False, created["url"])
    assert fourth == ("link.updated", restored)
    assert len({each.id for each in receiver.requests}) == 4
    assert rows(webhook_events) == []


async def test_an_event_has_the_total_that_is_not_yet_copied_unless_the_link_is_erased(
    admin, api, subscribe, shorten, deliver
):
    link_ids = [int((await shorten(code))["id"]) for code in "ab"]
    receiver, clicks = await subscribe(), admin.worker.backends.clicks
    clicks.storage.store.add([clicks.import_enricher.enrich(batch(*map(click, link_ids)))])
    await api.patch("/links/a", json={"title": "new"})
    await api.delete("/links/b?erase=true")
    await deliver()
    assert {data["code"]: data["clicks"] for _, data in receiver.heard()} == {"a": 1, "b": 0}


async def test_nothing_is_written_for_events_that_nobody_subscribes_to(subscribe, shorten, rows):
    await shorten("a")
    await subscribe("link.deleted", "clicks.stored")
    await shorten("b")
    assert rows(webhook_events) == []


async def test_a_change_that_is_rolled_back_has_no_event(
    api, subscribe, shorten, rows, monkeypatch
):
    await shorten("a")
    await subscribe()
    monkeypatch.setattr(LinkTransaction, "log", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await api.patch("/links/a", json={"title": "new"})
    assert rows(webhook_events) == []


async def test_archiving_is_an_update_and_a_reused_code_is_a_creation(
    admin, api, subscribe, shorten, deliver, clock
):
    await shorten("a")
    await api.delete("/links/a")
    await shorten("b", expires_at=as_time(clock.now + 1).isoformat())
    receiver = await subscribe()
    await shorten("a")
    clock.now += 10
    Archiving(admin.worker.backends.links, 1, clock).archive_links()
    await deliver()
    heard = {(kind, data["code"], data["archived"]) for kind, data in receiver.heard()}
    assert heard == {("link.created", "a", False), ("link.updated", "b", True)}


async def test_a_conversion_is_heard_once_as_the_api_returns_it(
    api, edge, subscribe, shorten, deliver
):
    await shorten("a", track_conversions=True)
    receiver = await subscribe("conversion.created")
    click_id = (await edge.visit("/a")).headers["location"].partition("hl_click=")[2]
    order = {
        "click_id": click_id,
        "name": "order",
        "external_id": "1",
        "amount": "9.90",
        "currency": "CNY",
    }
    first, repeat = [await api.post("/conversions", json=order) for _ in range(2)]
    await deliver()
    assert (first.status_code, repeat.status_code) == (201, 200)
    assert receiver.heard() == [("conversion.created", first.json())]


async def test_clicks_come_once_in_bounded_batches_as_the_feed_lists_them(
    api, subscribe, shorten, deliver, read
):
    await shorten("a")
    await import_clicks(api, {})
    receiver = await subscribe("clicks.stored")
    await import_clicks(api, *[{}] * 250)
    await deliver()
    await deliver()
    assert sorted(len(data["clicks"]) for _, data in receiver.heard()) == [50, 100, 100]
    feed = (await read("/clicks?order=arrival&limit=1000"))["items"][1:]
    assert {each["id"]: each for each in clicks_heard(receiver)} == {
        each["id"]: each for each in feed
    }


@pytest.fixture
def on_clickhouse(clickhouse, settings):
    """Put the clicks of a test into ClickHouse. It must come before the `api` fixture."""
    with clickhouse.database() as url:
        settings["clickhouse_url"] = url
        yield


async def test_clicks_from_clickhouse_come_once_and_only_to_who_may_see_them(
    on_clickhouse, api, staff, subscribe, shorten, deliver, read
):
    ann = await staff.join("member")
    await ann.shorten("a")
    await shorten("b")
    await import_clicks(api, {})
    everyones, anns = await subscribe("clicks.stored"), await subscribe("clicks.stored", by=ann)
    for _ in range(2):
        await import_clicks(api, {}, {"code": "b"})
        await deliver()
    await deliver()
    feed = (await read("/clicks?order=arrival"))["items"][1:]
    assert len(feed) == 4
    assert clicks_heard(everyones) == feed
    assert clicks_heard(anns) == [click for click in feed if click["code"] == "a"]


@pytest.mark.parametrize("event", ["link.created", "clicks.stored"])
async def test_a_crash_while_queueing_loses_nothing_and_repeats_nothing(
    api, subscribe, shorten, deliver, monkeypatch, event
):
    receiver = await subscribe(event)
    await shorten("a")
    await import_clicks(api, {})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(WebhookTable, "put", lambda *arguments: 1 / 0)
        await deliver()
    await deliver()
    assert [kind for kind, _ in receiver.heard()] == [event]


async def test_erasing_a_link_removes_it_from_the_outbox_the_queue_and_the_log(
    on_every_engine, api, subscribe, shorten, deliver, rows
):
    working, broken = [
        await subscribe("link.created", "link.updated", "link.deleted", "clicks.stored")
        for _ in range(2)
    ]
    broken.status = 500
    await shorten("a", url="https://example.com/secret", external_id="secret")
    await shorten("b")
    await import_clicks(api, {"referer": "https://secret.example/"}, {"code": "b"})
    await deliver()
    await api.patch("/links/a", json={"title": "secret"})
    assert all("secret" in str(rows(table)) for table in (webhook_events, webhook_deliveries))
    (await api.delete("/links/a?erase=true")).raise_for_status()
    await deliver()
    assert "secret" not in str(rows(webhook_events) + rows(webhook_deliveries))
    assert sum(row.type == "clicks.stored" for row in rows(webhook_deliveries)) == 2
    kind, data = working.heard()[-1]
    assert (kind, data["code"], data["url"], data["erased"]) == ("link.deleted", "a", "", True)


async def test_events_wait_behind_a_full_queue(
    subscribe, shorten, deliver, read, clock, monkeypatch
):
    monkeypatch.setattr(store, "MAX_PENDING", 2)
    receiver = await subscribe()
    receiver.status = 500
    for code in "abcde":
        await shorten(code)
        await deliver()
    assert (await read(receiver.path))["pending"] == 2
    receiver.status = 204
    clock.now += 60
    for _ in range(3):
        await deliver()
    assert (codes(receiver), (await read(receiver.path))["missed_at"]) == (list("abcde"), None)


@pytest.mark.parametrize(("status", "failed_rounds"), [(400, 1), (500, 8)])
async def test_events_that_are_refused_hold_up_no_others_and_are_not_lost(
    on_every_engine, subscribe, shorten, deliver, clock, monkeypatch, status, failed_rounds
):
    monkeypatch.setattr(store, "MAX_PENDING", 2)
    receiver = await subscribe()
    receiver.status = lambda request: 204 if request.message["data"]["code"] == "c" else status
    for code in "abc":
        await shorten(code)
    for _ in range(failed_rounds):
        clock.now += 400
        await deliver()
    assert not receiver.accepted
    await deliver()
    assert [each.message["data"]["code"] for each in receiver.accepted] == ["c"]
    receiver.status = 204
    clock.now += 800
    await deliver()
    assert sorted(each.message["data"]["code"] for each in receiver.accepted) == list("abc")


async def test_refused_events_have_a_bound_too(subscribe, shorten, deliver, read, monkeypatch):
    monkeypatch.setattr(store, "MAX_PENDING", 2)
    monkeypatch.setattr(store, "MAX_REFUSED", 1)
    receiver = await subscribe()
    receiver.status = 400
    for code in "abcde":
        await shorten(code)
        await deliver()
    assert (await read(receiver.path))["pending"] == 3


async def test_a_full_outbox_drops_its_oldest_events_and_tells_only_who_missed_them(
    on_every_engine, api, subscribe, shorten, deliver, read, rows, jobs, monkeypatch
):
    monkeypatch.setattr(outbox, "MAX_EVENTS", 3)
    working, off = await subscribe(), await subscribe()
    await api.patch(off.path, json={"enabled": False})
    for code in "abcde":
        await shorten(code)
        await deliver()
    assert len(rows(webhook_events)) == 3
    assert (jobs.events.standing.outbox_events, jobs.events.standing.missing) == (3, 1)
    await api.patch(off.path, json={"enabled": True})
    await deliver()
    assert (codes(working), codes(off)) == (list("abcde"), list("cde"))
    assert [bool((await read(each.path))["missed_at"]) for each in (working, off)] == [False, True]


async def test_old_events_and_old_log_entries_are_deleted(
    on_every_engine, api, subscribe, shorten, deliver, read, rows, jobs, clock
):
    receiver = await subscribe()
    await shorten("a")
    await deliver()
    await api.patch(receiver.path, json={"enabled": False})
    await shorten("b")
    for days, counts in [(6, [1, 1]), (2, [0, 1]), (23, [0, 0])]:
        clock.now += days * 86400
        jobs.upkeep.tidy_webhooks()
        assert [len(rows(table)) for table in (webhook_events, webhook_deliveries)] == counts
    assert (await read(receiver.path))["missed_at"]
    clock.now += 8 * 86400
    jobs.upkeep.tidy_webhooks()
    assert (await read(receiver.path))["missed_at"] is None


async def test_a_cursor_that_the_click_store_cannot_continue_is_shown_as_a_gap(
    api, subscribe, shorten, deliver, read, jobs, monkeypatch
):
    def refuse(scope, cursor, limit):
        raise StaleCursorError.of_another_history()

    await shorten("a")
    receiver = await subscribe("clicks.stored")
    await import_clicks(api, {})
    with monkeypatch.context() as patch:
        patch.setattr(jobs.clicks._source, "read", refuse)
        await deliver()
    await import_clicks(api, {})
    await deliver()
    assert (await read(receiver.path))["missed_at"]
    assert len(clicks_heard(receiver)) == 1
