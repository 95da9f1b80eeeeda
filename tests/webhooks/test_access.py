"""What a webhook may hear, and who may manage it."""

import pytest

from hopline.web.schemas import as_time
from hopline.webhooks import service
from hopline.webhooks.store import hold_restored_webhooks
from tests.support.clicks import import_clicks

pytestmark = pytest.mark.anyio

EVENTS = ("link.created", "link.updated", "link.deleted", "clicks.stored")


def heard_of(receiver):
    """Return the codes that a receiver has heard of, each with the events' types."""
    return {
        (kind, each["code"])
        for kind, data in receiver.heard()
        for each in (data["clicks"] if kind == "clicks.stored" else [data])
    }


async def test_a_webhook_hears_only_what_its_maker_and_their_key_may_see(
    on_every_engine, api, staff, team_with, subscribe, shorten, deliver
):
    member, boss = await staff.join("member"), await staff.join("admin")
    sales, people = await team_with("Sales", editor=member), await team_with("People")
    expected = {
        await subscribe(*EVENTS, by=member): ["own", "sales"],
        await subscribe(*EVENTS, by=member, team=sales): ["sales"],
        await subscribe(*EVENTS, by=await boss.make_key(team=people)): ["people"],
        await subscribe(*EVENTS, by=await boss.make_key(permissions=["links:read"])): [],
        await subscribe(*EVENTS, by=boss): ["own", "sales", "people", "operators"],
    }
    await member.shorten("own")
    await shorten("sales", team=sales)
    await shorten("people", team=people)
    await shorten("operators")
    await import_clicks(api, *({"code": code} for code in ("own", "sales", "people", "operators")))
    await deliver()
    for receiver, codes in expected.items():
        kinds = ("link.created", "clicks.stored")
        assert heard_of(receiver) == {(kind, code) for kind in kinds for code in codes}


async def test_what_is_queued_of_a_link_that_has_left_the_webhooks_sight_is_not_sent(
    api, staff, team_with, subscribe, shorten, deliver, jobs, read
):
    member = await staff.join("member")
    sales, people = await team_with("Sales", viewer=member), await team_with("People")
    left, entered = await subscribe(*EVENTS, by=member), await subscribe(team=people)
    for code in "ab":
        await shorten(code, team=sales)
    await import_clicks(api, {"code": "a"}, {"code": "b"})
    jobs.events.queue_events()
    jobs.clicks.queue_clicks()
    await api.patch("/links/a", json={"team": people})
    await deliver()
    assert heard_of(left) == {("link.created", "b"), ("clicks.stored", "b")}
    assert heard_of(entered) == {("link.updated", "a")}
    [skipped] = (await read(f"{left.path}/deliveries?state=skipped"))["items"]
    path = f"{left.path}/deliveries/{skipped['id']}"
    assert (await member("GET", path)).json()["body"] is None
    await member("POST", f"{path}/resend")
    await deliver()
    assert len(left.requests) == 2


@pytest.mark.parametrize("loss", ["disabled", "left", "revoked", "expired", "deleted"])
async def test_a_webhook_stops_when_its_maker_loses_access(
    api, staff, team_with, subscribe, shorten, deliver, jobs, read, clock, loss
):
    member = await staff.join("member")
    sales = await team_with("Sales", editor=member)
    key = await member.make_key(expires_at=as_time(clock.now + 10).isoformat())
    receiver = await subscribe(by=key, team=sales)
    await shorten("a", team=sales)
    jobs.events.queue_events()
    if loss == "expired":
        clock.now += 10
    elif loss == "disabled":
        await api.patch(member.path, json={"enabled": False})
    else:
        paths = {
            "left": f"/teams/{sales}/members/{member.user['id']}",
            "revoked": f"/keys/{key.key['id']}",
        }
        (await api.delete(paths.get(loss, member.path))).raise_for_status()
    assert (await read(receiver.path))["disabled_reason"] == "no_access"
    await deliver()
    assert receiver.requests == []
    assert (await api.patch(receiver.path, json={"enabled": True})).json()["code"] == "no_access"
    jobs.upkeep.tidy_webhooks()
    assert (await api.get(receiver.path)).status_code == (404 if loss == "deleted" else 200)
    if loss in ("revoked", "expired"):
        assert await member.status("PATCH", receiver.path, enabled=True) == 200
        await deliver()
        assert len(receiver.heard()) == 1


async def test_only_those_who_see_all_that_a_webhook_hears_may_manage_it(
    staff, team_with, subscribe, clock
):
    maker, manager, editor = [await staff.join("member") for _ in range(3)]
    sales = await team_with("Sales", viewer=maker, manager=manager, editor=editor)
    own, teams = await subscribe(by=maker), await subscribe(by=maker, team=sales)
    expected = [
        (await maker.make_key(), [teams, own]),
        (await staff.join("admin"), [teams, own]),
        (manager, [teams]),
        (editor, []),
        (await staff.join("moderator"), []),
        (await maker.make_key(team=sales), []),
        (await maker.make_key(permissions=["links:read"]), []),
    ]
    for caller, managed in expected:
        listed = (await caller("GET", "/webhooks")).json()["items"]
        assert [each["url"] for each in listed] == [each.url for each in managed]
        for receiver in {own, teams} - set(managed):
            calls = [("GET", ""), ("DELETE", ""), ("GET", "/deliveries"), ("POST", "/test")]
            assert {await caller.status(method, receiver.path + end) for method, end in calls} == {
                404
            }
            assert await caller.status("PATCH", receiver.path, enabled=False) == 404
    temporary = await maker.make_key(expires_at=as_time(clock.now + 60).isoformat())
    assert await temporary.status("PATCH", own.path, url=teams.url) == 403


async def test_bad_input_is_refused_by_its_field(staff, team_with, monkeypatch):
    monkeypatch.setattr(service, "MAX_WEBHOOKS_OF_A_MAKER", 1)
    member, good = (
        await staff.join("member"),
        {"url": "https://a.invalid", "events": ["link.created"]},
    )
    mistakes = [("events", []), ("events", ["webhook.test"]), ("url", "a.invalid")]
    mistakes += [("team", await team_with("Others")), ("team", "999"), ("team", "Sales")]
    for field, value in mistakes:
        response = await member("POST", "/webhooks", **good | {field: value})
        assert (response.status_code, response.json()["field"]) == (422, field)
    assert [await member.status("POST", "/webhooks", **good) for _ in range(2)] == [201, 422]
    writer = await member.make_key(permissions=["links:write"])
    assert await writer.status("POST", "/webhooks", **good) == 403


async def test_a_restored_webhook_sends_nothing_until_it_is_turned_on(
    admin, api, subscribe, shorten, deliver, read
):
    receiver = await subscribe()
    await shorten("a")
    hold_restored_webhooks(admin.worker.backends.database)
    await deliver()
    assert (receiver.requests, (await read(receiver.path))["disabled_reason"]) == ([], "restored")
    await api.patch(receiver.path, json={"enabled": True})
    await deliver()
    assert len(receiver.heard()) == 1
