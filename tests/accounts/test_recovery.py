"""Password resets, "Forgot password", and the operator's way back in."""

import asyncio

import pytest

from hopline.accounts.mail import Delivery, Mailer
from hopline.accounts.models import User
from hopline.accounts.service.sessions import device_id, with_device_token
from hopline.core.clock import HOUR
from tests.support.console import Console, text_of
from tests.support.mail import address_in, mail_server
from tests.support.signing_in import AT_CONSOLE, accept, enrol, new_team, user_with
from tests.support.staff import PASSWORD
from tests.support.waiting import soon

pytestmark = pytest.mark.anyio

NEW_PASSWORD = "quite another password"


@pytest.fixture
def inbox():
    with mail_server() as inbox:
        yield inbox


@pytest.fixture
def settings(inbox):
    return AT_CONSOLE | inbox.settings


async def test_a_reset_is_mailed_works_once_and_ends_sessions(admin, api, staff, console_of, inbox):
    user = await staff.join("member")
    signed_in, guest = await console_of(user), Console(admin)
    made = await api.post(f"{user.path}/password-reset")
    assert (made.status_code, made.json()["mail"]) == (201, "sent")
    assert (inbox[0].recipients, address_in(inbox[0])) == ([user.user["email"]], made.json()["url"])
    assert (await guest.get(url := made.json()["url"])).status_code == 200
    assert await signed_in.is_signed_in()
    assert (await guest.submit(url, password=NEW_PASSWORD)).status_code == 303
    assert (await guest.submit(url, password="yet another one")).status_code == 404
    assert not await signed_in.is_signed_in()
    assert (await guest.sign_in(user)).status_code == 401
    assert (await guest.sign_in(user, NEW_PASSWORD)).status_code == 303


@pytest.mark.parametrize(
    "event",
    ["expiry", "replaced", "password", "email", "disabled", "promoted", "joined", "demoted"],
)
async def test_a_reset_ends_with_what_it_rests_on(admin, api, staff, clock, event):
    clerk, user = await staff.join_with("users:write"), await staff.join()
    url = (await clerk("POST", f"{user.path}/password-reset")).json()["url"]
    match event:
        case "expiry":
            clock.now += HOUR
        case "replaced":
            await api.post(f"{user.path}/password-reset")
        case "password":
            await api.patch(user.path, json={"password": "set meanwhile"})
        case "email":
            await api.patch(user.path, json={"email": "moved@example.com"})
        case "disabled":
            await api.patch(user.path, json={"enabled": False})
            await api.patch(user.path, json={"enabled": True})
        case "promoted":
            await api.patch(user.path, json={"roles": ["admin"]})
        case "joined":
            await new_team(api, viewer=user)
        case "demoted":
            await api.patch(clerk.path, json={"roles": []})
    assert (await Console(admin).submit(url, password=NEW_PASSWORD)).status_code == 404


async def test_a_token_serves_only_its_own_purpose(admin, api, staff):
    url = (await api.post(f"{(await staff.join()).path}/password-reset")).json()["url"]
    other = url.replace("/reset-password", "/sign-in/once")
    assert (await Console(admin).submit(other)).status_code == 404


async def test_managing_a_user_gains_no_team_and_no_lasting_access(api, staff):
    clerk, user = await staff.join_with("users:write"), await staff.join()
    expiring = await (await staff.join("admin")).make_key(expires_at="2030-01-01")
    team = await new_team(api, editor=user, viewer=clerk)
    openings = [
        ("PATCH", "", {"password": NEW_PASSWORD}),
        ("PATCH", "", {"email": "mine@example.com"}),
        ("POST", "/password-reset", {}),
        ("DELETE", "/two-factor", {}),
        ("DELETE", "/single-sign-on", {}),
    ]
    for method, path, body in [*openings, ("POST", "/sign-in-address", {})]:
        for caller in (clerk, expiring):
            assert await caller.status(method, user.path + path, **body) == 403, (path, body)
    await api.put(f"/teams/{team}/members/{clerk.user['id']}", json={"role": "editor"})
    for method, path, body in openings:
        assert (await clerk(method, user.path + path, **body)).is_success


async def test_forgot_password_answers_everyone_alike(admin, api, staff, inbox):
    user, disabled = await staff.join(), await staff.join()
    await api.patch(disabled.path, json={"enabled": False})
    await api.post("/users", json={"email": "sso@example.com", "name": "No password"})
    answers = set()
    for email in ["no@example.com", "sso@example.com", disabled.user["email"], user.user["email"]]:
        guest = Console(admin)
        answers.add(
            text_of(await guest.follow(await guest.submit("/forgot-password", email=email)))
        )
    assert len(answers) == 1
    await soon(lambda: not admin.services.recovery._waiting)
    assert [mail.recipients for mail in inbox] == [[user.user["email"]]]
    assert (await guest.submit(address_in(inbox[0]), password=NEW_PASSWORD)).status_code == 303


async def test_forgot_password_does_not_wait_for_the_mail(admin, staff, monkeypatch):
    may_finish = asyncio.Event()

    async def slow(*_):
        await may_finish.wait()
        return Delivery.SENT

    monkeypatch.setattr(Mailer, "send", slow)
    email = (await staff.join()).user["email"]
    assert (await Console(admin).submit("/forgot-password", email=email)).status_code == 303
    may_finish.set()
    await soon(lambda: not admin.services.recovery._waiting)


async def test_forgot_password_is_limited_by_address_and_silently_by_email(admin, staff, inbox):
    guest, email = Console(admin), (await staff.join()).user["email"]
    statuses = [
        (await guest.submit("/forgot-password", email=email)).status_code for _ in range(11)
    ]
    await soon(lambda: not admin.services.recovery._waiting)
    assert (statuses, len(inbox)) == ([303] * 10 + [429], 3)


@pytest.mark.parametrize("settings", [AT_CONSOLE])
async def test_without_a_mail_server_nobody_is_offered_a_mail(admin):
    assert "/forgot-password" not in (await Console(admin).get("/sign-in")).text
    assert (await Console(admin).get("/forgot-password")).status_code == 404


@pytest.mark.parametrize("settings", [AT_CONSOLE | {"password_sign_in": False}])
async def test_without_passwords_only_the_operators_address_signs_in(admin, api, staff):
    user, guest = await staff.join("admin"), Console(admin)
    assert 'name="password"' not in (await guest.get("/sign-in")).text
    assert (await guest.sign_in(user)).status_code == 409
    assert (await api.post(f"{user.path}/password-reset")).json()["code"] == "passwords_off"
    invitation = (await api.post("/invitations", json={"email": "new@example.com"})).json()
    refused = await guest.submit(invitation["url"], name="N", password=NEW_PASSWORD)
    assert refused.status_code == 409
    assert await user.status("POST", f"{user.path}/sign-in-address") == 403
    url = (await api.post(f"{user.path}/sign-in-address")).json()["url"]
    await guest.get(url)
    assert not await guest.is_signed_in()
    await guest.submit(url)
    assert await guest.is_signed_in()
    assert (await Console(admin).submit(url)).status_code == 404


async def test_a_user_without_a_password_has_none_that_fits(admin, api):
    made = await api.post("/users", json={"email": "bot@example.com", "name": "Bot"})
    assert made.json()["has_password"] is False
    for password in ("", "anything at all"):
        assert (await Console(admin).sign_in("bot@example.com", password)).status_code == 401
    user = User(1, "bot@example.com", "Bot", "", (), True, 0)
    assert device_id(with_device_token("", user), user) is None


async def test_a_reset_revokes_keys_until_a_mail_has_proved_the_email(
    admin, api, staff, console, inbox
):
    manager, guest, email = await staff.join(), Console(admin), "mei@example.com"
    team = await new_team(api, manager=manager)
    made = await manager("POST", "/invitations", email=email, team=team)
    await accept(admin, made.json()["url"])
    user_id = (await user_with(api, email))["id"]

    async def key_outlasts_the_mailed_reset():
        await soon(lambda: not admin.services.recovery._waiting)
        key = (await api.post("/keys", json={"name": "key", "user_id": user_id})).json()["key"]
        url = address_in(inbox[-1])
        is_warned = "revokes the account's API keys" in text_of(await guest.get(url))
        assert ("Email unproven" in text_of(await console.get("/users"))) == is_warned
        assert (await guest.submit(url, password=NEW_PASSWORD)).status_code == 303
        used = await api.get("/links", headers={"Authorization": f"Bearer {key}"})
        assert used.is_success != is_warned
        return used.is_success

    await api.post(f"/users/{user_id}/password-reset")
    assert not await key_outlasts_the_mailed_reset()
    await guest.submit("/forgot-password", email=email)
    assert not await key_outlasts_the_mailed_reset()
    await guest.submit("/forgot-password", email=email)
    assert await key_outlasts_the_mailed_reset()


@pytest.mark.parametrize("form", ["invitation", "forgot", "reset", "sign-in", "second step"])
async def test_a_guests_form_needs_this_browsers_token_and_this_site(
    admin, api, staff, console_of, clock, inbox, form
):
    user, guest = await staff.join(), Console(admin)
    fields = {"name": "N", "password": PASSWORD, "email": user.user["email"]}
    match form:
        case "invitation":
            url = (await api.post("/invitations", json={"email": "n@example.com"})).json()["url"]
        case "forgot":
            url = "/forgot-password"
        case "reset":
            url = (await api.post(f"{user.path}/password-reset")).json()["url"]
        case "sign-in":
            url = (await api.post(f"{user.path}/sign-in-address")).json()["url"]
        case "second step":
            _, codes = await enrol(await console_of(user), clock)
            url, fields = "/sign-in/two-factor", {"otp": codes[0]}
            await guest.sign_in(user)
    own_token, mails = await guest.form_token(), len(inbox)
    for token, site in [
        ("", "same-origin"),
        (await Console(admin).form_token(), "same-origin"),
        (own_token, "same-site"),
        (own_token, "cross-site"),
    ]:
        refused = await guest.submit(url, {"Sec-Fetch-Site": site}, form_token=token, **fields)
        assert refused.status_code == 403
    await soon(lambda: not admin.services.recovery._waiting)
    assert (await guest.is_signed_in(), len(inbox)) == (False, mails)
    assert (await guest.submit(url, **fields)).status_code == 303
    await soon(lambda: not admin.services.recovery._waiting)
