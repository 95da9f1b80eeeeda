"""Retries, pauses, leases and the log."""

import asyncio
import logging

import pytest

from hopline.webhooks import store
from hopline.webhooks.models import MAX_ATTEMPTS
from hopline.webhooks.sending import LEASE_TERM
from hopline.wiring.webhooks import build_webhook_jobs
from tests.support.waiting import soon

pytestmark = pytest.mark.anyio


@pytest.fixture
def log_of(read):
    async def deliveries(receiver):
        return (await read(f"{receiver.path}/deliveries"))["items"]

    return deliveries


async def test_a_failed_delivery_is_repeated_later_with_the_same_id_and_body(
    on_every_engine, subscribe, shorten, deliver, log_of, read, clock
):
    (receiver := await subscribe()).status = 500
    await shorten("a")
    for seconds, requests in [(0, 1), (4, 1), (2, 2), (8, 2)]:
        clock.now += seconds
        await deliver()
        assert len(receiver.requests) == requests
    assert (await read(receiver.path))["failing_since"]
    receiver.status = 200
    clock.now += 4
    await deliver()
    [delivery] = await log_of(receiver)
    assert {(each.id, each.body) for each in receiver.requests} == {
        (delivery["event_id"], receiver.requests[0].body)
    }
    assert (delivery["state"], delivery["attempts"], delivery["status"]) == ("delivered", 3, 200)
    assert len(receiver.heard()) == 1
    assert (await read(receiver.path))["failing_since"] is None


@pytest.mark.parametrize(
    ("asked", "wait"), [("100", 100), ("9" * 400, 3600)], ids=["short", "endless"]
)
async def test_retry_after_holds_back_the_whole_webhook_for_an_hour_at_most(
    subscribe, shorten, deliver, clock, asked, wait
):
    receiver = await subscribe()
    receiver.status, receiver.headers = 429, {"Retry-After": asked}
    await shorten("a")
    await deliver()
    receiver.status = 204
    await shorten("b")
    clock.now += wait - 1
    await deliver()
    assert len(receiver.requests) == 1
    clock.now += 1
    await deliver()
    assert len(receiver.accepted) == 2


async def test_410_turns_a_webhook_off_and_turning_it_on_sends_what_waited(
    api, subscribe, shorten, deliver, read
):
    (receiver := await subscribe()).status = 410
    for code in "ab":
        await shorten(code)
        await deliver()
    assert (len(receiver.requests), (await read(receiver.path))["disabled_reason"]) == (1, "gone")
    assert (await read("/audit?kind=webhook"))["items"][0]["actor"] == "Hopline"
    assert (await api.post(f"{receiver.path}/test")).json()["code"] == "webhook_disabled"
    receiver.status = 204
    await api.patch(receiver.path, json={"enabled": True})
    await deliver()
    assert len(receiver.heard()) == 2


async def test_a_delivery_is_given_up_and_a_webhook_that_keeps_failing_is_turned_off(
    subscribe, shorten, deliver, log_of, read, jobs, clock
):
    receiver = await subscribe()
    receiver.behaviour = receiver.hang_up
    for code in "abc":
        assert (await read(receiver.path))["enabled"]
        await shorten(code)
        for _ in range(MAX_ATTEMPTS):
            await deliver()
            clock.now += 7 * 3600
    first = (await log_of(receiver))[-1]
    assert (first["state"], first["attempts"], first["error"]) == ("failed", 24, "connection")
    assert (jobs.sender.given_up, (await read(receiver.path))["disabled_reason"]) == (2, "failing")


async def test_events_that_the_receiver_refuses_hold_up_no_other(subscribe, shorten, deliver):
    receiver = await subscribe()
    receiver.status = lambda request: 204 if request.message["data"]["code"] == "c19" else 500
    for number in range(20):
        await shorten(f"c{number}")
    await deliver()
    assert (len(receiver.requests), len(receiver.accepted)) == (20, 1)


async def test_a_receiver_that_is_down_gets_single_requests_at_growing_gaps(
    subscribe, shorten, deliver, clock
):
    receiver = await subscribe()
    receiver.behaviour = receiver.hang_up
    for number in range(20):
        await shorten(f"c{number}")
    counts = []
    for _ in range(8):
        await deliver()
        counts.append(len(receiver.requests))
        clock.now += 1
    assert counts == [8, 9, 9, 10, 10, 10, 10, 11]


async def test_a_receiver_that_hangs_delays_no_other(subscribe, shorten, jobs):
    hanging, working = await subscribe(), await subscribe()
    hanging.behaviour, tasks = hanging.hang, []
    for count, code in enumerate("abc", 1):
        await shorten(code)
        jobs.events.queue_events()
        tasks += (started := await jobs.sender.start_due())
        await asyncio.wait(started, return_when=asyncio.FIRST_COMPLETED)
        assert len(working.accepted) == count
    assert sum(not task.done() for task in tasks) == 1
    hanging.released.set()
    await asyncio.gather(*tasks)


async def test_a_second_worker_takes_over_only_when_the_lease_has_ended(
    on_every_engine, admin, installation, subscribe, shorten, jobs, log_of, clock
):
    other = build_webhook_jobs(installation, admin.worker.backends, clock)
    receiver = await subscribe()
    receiver.behaviour = receiver.hang
    await shorten("a")
    await asyncio.gather(*(asyncio.to_thread(each.events.queue_events) for each in (jobs, other)))
    [stuck] = await jobs.sender.start_due()
    await soon(lambda: receiver.requests)
    receiver.behaviour = None
    assert await other.sender.start_due() == []
    clock.now += LEASE_TERM
    await asyncio.gather(*await other.sender.start_due())
    receiver.released.set()
    await stuck
    [delivery] = await log_of(receiver)
    assert (delivery["state"], delivery["attempts"]) == ("delivered", 1)
    assert [each.id for each in receiver.requests] == [delivery["event_id"]] * 2


async def test_a_worker_that_stops_gives_its_leases_up(subscribe, shorten, jobs, deliver):
    receiver = await subscribe()
    receiver.behaviour = receiver.hang
    await shorten("a")
    jobs.events.queue_events()
    [task] = await jobs.sender.start_due()
    await soon(lambda: receiver.requests)
    task.cancel()
    await asyncio.wait([task])
    receiver.behaviour = None
    await deliver()
    assert len(receiver.heard()) == 1


async def test_a_test_is_queued_once_and_any_delivery_can_be_sent_again(
    api, subscribe, deliver, read
):
    receiver = await subscribe("link.deleted")
    first, second = [await api.post(f"{receiver.path}/test") for _ in range(2)]
    assert (first.status_code, first.json()) == (202, second.json())
    await deliver()
    path = f"{receiver.path}/deliveries/{first.json()['id']}"
    assert (await api.post(f"{path}/resend")).json()["state"] == "pending"
    await deliver()
    assert [each.id for each in receiver.accepted] == [first.json()["event_id"]] * 2
    assert (await read(path))["body"] == receiver.verify(receiver.accepted[0])
    assert (await api.get(path.replace(receiver.path, (await subscribe()).path))).status_code == 404


async def test_the_log_is_bounded_and_successes_push_out_no_failure(
    on_every_engine, api, subscribe, shorten, deliver, log_of, read, monkeypatch, clock
):
    monkeypatch.setattr(store, "MAX_LOGGED", 3)
    (receiver := await subscribe()).status = 500
    await api.post(f"{receiver.path}/test")
    await deliver()
    receiver.status = 204
    clock.now += 1
    for code in "abcde":
        await shorten(code)
    await deliver()
    assert [each["state"] for each in await log_of(receiver)] == ["delivered"] * 3 + ["failed"]
    page = await read(f"{receiver.path}/deliveries?state=delivered&limit=2")
    rest = await read(f"{receiver.path}/deliveries?state=delivered&cursor={page['next_cursor']}")
    assert (len(page["items"]), len(rest["items"]), rest["next_cursor"]) == (2, 1, None)


async def test_no_secret_reaches_a_log(api, subscribe, shorten, deliver, read, caplog):
    caplog.set_level(logging.DEBUG, "hopline")
    (receiver := await subscribe()).status = 500
    url = f"http://ann:hidden@127.0.0.1:{receiver.port}/hidden?token=hidden"
    assert "secret" not in (await api.patch(receiver.path, json={"url": url})).json()
    await shorten("a")
    await deliver()
    await api.delete(receiver.path)
    entries = (await read("/audit?kind=webhook"))["items"]
    assert [each["action"] for each in entries] == ["delete", "edit", "create"]
    assert "webhook failing" in caplog.text
    logged = str(entries) + str([vars(each) for each in caplog.records if "hopline" in each.name])
    assert not any(word in logged for word in ("hidden", "secret'", receiver.secret[6:]))
