"""Two-factor sign-in."""

import asyncio

import pytest

from hopline.core.clock import HOUR, MINUTE
from hopline.wiring.admin import open_admin
from tests.support.console import Console, field_errors, text_of
from tests.support.signing_in import AT_CONSOLE, accept, app_for, enrol, recovery_codes
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

STEP, OWN = "/sign-in/two-factor", "/account/two-factor"
REQUIRED = AT_CONSOLE | {"require_two_factor": True}


@pytest.fixture
def settings():
    return AT_CONSOLE


@pytest.fixture
async def user(staff):
    return await staff.join("member")


@pytest.fixture
async def enrolled(user, console_of, clock):
    """The user's app and recovery codes."""
    return await enrol(await console_of(user), clock)


async def test_enrolling_needs_the_password_and_a_code_and_ends_other_sessions(
    user, console_of, clock
):
    console, other = await console_of(user), await console_of(user)
    app = app_for((await console.get(OWN)).text)
    assert app.secret == app_for((await console.get(OWN)).text).secret
    assert app.secret != app_for((await other.get(OWN)).text).secret
    for code, password, field in [("1", PASSWORD, "otp"), (app.at(clock()), "wrong", "present")]:
        assert list(field_errors(await console.submit(OWN, otp=code, present=password))) == [field]
    assert len(set((await enrol(console, clock))[1])) == 10
    assert (await console.is_signed_in(), await other.is_signed_in()) == (True, False)


async def test_a_password_alone_does_not_sign_in(user, enrolled, console_of, clock):
    console = await console_of(user)
    assert not await console.is_signed_in()
    console.cookies.set("hopline_session", console.cookies["hopline_pending"], "admin.local")
    assert not await console.is_signed_in()
    code = enrolled[0].at(clock() - 30)
    assert (await console.post(STEP, data={"otp": code})).status_code == 403
    done = await console.submit(f"{STEP}?next=/links", otp=f" {code[:3]} {code[3:]}")
    assert (done.headers["location"], await console.is_signed_in()) == ("/links", True)


async def test_a_second_tab_goes_on_once_the_first_has_signed_in(user, enrolled, console_of):
    console = await console_of(user)
    second_tab = {"form_token": await console.form_token(), "otp": enrolled[1][1]}
    await console.submit(STEP, otp=enrolled[1][0])
    late = await console.post(f"{STEP}?next=/links", data=second_tab)
    assert (late.status_code, late.headers["location"]) == (303, "/links")
    assert "9 recovery codes left" in text_of(await console.get(OWN))


@pytest.mark.parametrize("kind", ["app", "recovery"])
async def test_a_code_works_once_also_in_a_race(user, enrolled, console_of, clock, kind):
    code = enrolled[0].at(clock()) if kind == "app" else enrolled[1][0].upper()
    consoles = [await console_of(user) for _ in range(4)]
    await asyncio.gather(*(console.submit(STEP, otp=code) for console in consoles))
    assert sum([await console.is_signed_in() for console in consoles]) == 1


async def test_guesses_are_limited_for_the_account(user, enrolled, console_of, clock, installation):
    consoles = [await console_of(user) for _ in range(8)]
    guesses = await asyncio.gather(*(console.submit(STEP, otp="验证码") for console in consoles))
    assert sorted(guess.status_code for guess in guesses) == [401] * 5 + [429] * 3
    with open_admin(installation, clock) as another_process:
        console = Console(another_process)
        await console.sign_in(user, address="192.0.2.99")
        assert (await console.submit(STEP, otp=enrolled[0].at(clock()))).status_code == 429
    clock.now += MINUTE
    await consoles[0].submit(STEP, otp="000")
    assert (await consoles[0].submit(STEP, otp="000")).headers["retry-after"] == "120"
    clock.now += 2 * MINUTE
    assert (await consoles[0].submit(STEP, otp=enrolled[0].at(clock()))).status_code == 303


async def test_a_sign_in_does_not_wait_for_ever(user, enrolled, console_of, clock):
    console = await console_of(user)
    clock.now += HOUR
    late = await console.submit(STEP, otp=enrolled[0].at(clock()))
    assert (late.headers["location"], await console.is_signed_in()) == ("/sign-in", False)


async def test_no_one_time_address_gets_past_the_second_factor(admin, api, user, enrolled):
    console = Console(admin)
    url = (await api.post(f"{user.path}/password-reset")).json()["url"]
    await console.submit(url, password="a new password")
    assert (await console.sign_in(user, "a new password")).headers["location"] == STEP
    url = (await api.post(f"{user.path}/sign-in-address")).json()["url"]
    assert (await console.submit(url)).headers["location"] == STEP
    assert not await console.is_signed_in()


async def test_an_administrator_resets_it_and_the_log_has_no_secret(
    api, console, user, enrolled, console_of
):
    assert (await api.get(user.path)).json()["two_factor"]
    assert (await api.delete(f"{user.path}/two-factor")).status_code == 204
    assert await (await console_of(user)).is_signed_in()
    entries = (await api.get("/audit")).json()["items"]
    assert [entry["changes"] for entry in entries[:2]] == [
        {"two_factor": {"from": True, "to": False}},
        {"two_factor": {"from": False, "to": True}},
    ]
    assert "Two-factor sign-in" in text_of(await console.get("/audit"))


async def test_new_recovery_codes_and_turning_off_need_a_code(user, console_of, clock):
    console = await console_of(user)
    app, old = await enrol(console, clock)
    for path in ("recovery-codes", "off"):
        assert (await console.submit(f"{OWN}/{path}", otp="")).status_code == 401
    new = recovery_codes(await console.submit(f"{OWN}/recovery-codes", otp=old[0]))
    assert (await console.submit(f"{OWN}/off", otp=old[1])).status_code == 401
    page = await console.follow(await console.submit(f"{OWN}/off", otp=new[0]))
    assert app_for(page.text).secret != app.secret


@pytest.mark.parametrize("settings", [REQUIRED])
async def test_where_it_is_required_nothing_works_before_enrolling(api, user, console_of, clock):
    console = await console_of(user)
    assert (await console.submit("/keys/new", name="early")).headers["location"] == "/sign-in"
    assert (await user("GET", "/links")).json()["code"] == "two_factor_required"
    shlink = await console.get("/rest/v3/short-urls", headers={"X-Api-Key": user.key["key"]})
    assert shlink.status_code == 403
    app = app_for((await console.get(STEP)).text)
    assert len(recovery_codes(await console.submit(STEP, otp=app.at(clock())))) == 10
    assert (await console.is_signed_in(), await user.status("GET", "/links")) == (True, 200)


@pytest.mark.parametrize("settings", [REQUIRED])
async def test_the_invited_must_enrol_but_a_programs_account_need_not(admin, api, staff):
    url = (await api.post("/invitations", json={"email": "new@example.com"})).json()["url"]
    assert not await (await accept(admin, url)).is_signed_in()
    bot = (await api.post("/users", json={"email": "bot@example.com", "name": "Bot"})).json()
    key = (await api.post("/keys", json={"name": "bot", "user_id": bot["id"]})).json()["key"]
    assert (await api.get("/links", headers={"Authorization": f"Bearer {key}"})).status_code == 200


async def test_a_session_from_before_the_requirement_ends(user, console_of, installation, clock):
    before = await console_of(user)
    with open_admin(installation.model_copy(update=REQUIRED), clock) as stricter:
        after = Console(stricter)
        after.cookies = before.cookies
        assert (await before.is_signed_in(), await after.is_signed_in()) == (True, False)


@pytest.mark.parametrize("settings", [REQUIRED])
async def test_where_it_is_required_another_app_is_set_up_at_once(user, console_of, clock):
    console = await console_of(user)
    old = app_for((await console.get(STEP)).text)
    codes = recovery_codes(await console.submit(STEP, otp=old.at(clock())))
    new = app_for((await console.follow(await console.submit(f"{OWN}/off", otp=codes[0]))).text)
    assert (new.secret != old.secret, await console.is_signed_in()) == (True, False)
    await console.submit(STEP, otp=new.at(clock()))
    assert await console.is_signed_in()
