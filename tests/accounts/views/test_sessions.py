import re
from urllib.parse import urlencode

import argon2
import pytest

from hopline.accounts.service.sessions import SESSION_LIFETIME
from tests.support.console import Console
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

FIRST = {"name": "First", "email": "first@example.com", "password": PASSWORD}


@pytest.fixture
def settings():
    return {"trusted_proxies": "127.0.0.1"}


@pytest.fixture
def browser(admin):
    return Console(admin)


@pytest.fixture
async def user(staff):
    return await staff.join("member")


async def test_the_first_administrator_is_made_once_and_only_at_the_printed_address(
    api, admin, browser
):
    address = f"/setup?token={admin.services.setup_token}"
    for wrong in ("/setup", "/setup?token=", "/setup?token=é", address[:-1]):
        assert (await browser.post(wrong, data=FIRST)).status_code == 404
    refused = await browser.submit(address, **FIRST | {"password": "short", "name": '"><b>'})
    assert (refused.status_code, 'value="&#34;&gt;&lt;b&gt;"' in refused.text) == (422, True)
    assert (await browser.submit(address, **FIRST)).status_code == 303
    assert (await browser.is_signed_in(), (await browser.get(address)).status_code) == (True, 404)
    assert [each["roles"] for each in (await api.get("/users")).json()["items"]] == [["admin"]]


async def test_a_sign_in_gives_a_fresh_guarded_cookie_that_opens_no_api(browser, user):
    await browser.get("/sign-in")
    before = browser.cookies["hopline_session"]
    cookie = (await browser.sign_in(user.user["email"].upper())).headers["set-cookie"]
    assert all(flag in cookie for flag in ("HttpOnly", "Secure", "SameSite=lax"))
    assert (before in cookie, await browser.is_signed_in()) == (False, True)
    assert (await browser.get("/api/v1/links")).status_code == 401


async def test_unknown_wrong_and_disabled_get_one_answer_after_one_hash(
    api, browser, staff, user, monkeypatch
):
    disabled = await staff.join("member")
    await api.patch(disabled.path, json={"enabled": False})
    hashes = []
    for name in ("hash", "verify"):
        real = getattr(argon2.PasswordHasher, name)
        monkeypatch.setattr(
            argon2.PasswordHasher, name, lambda *a, real=real: hashes.append(1) or real(*a)
        )
    attempts = {user.user["email"]: "wrong", disabled.user["email"]: PASSWORD}
    attempts |= {"nobody@example.com": PASSWORD, "no-address": PASSWORD}
    answers = {email: await browser.sign_in(email, text) for email, text in attempts.items()}
    pages = {(a.status_code, a.text.replace(email, "")) for email, a in answers.items()}
    assert ([status for status, _ in pages], len(hashes)) == ([401], 4)


async def test_wrong_passwords_are_throttled_but_shut_nobody_else_out(browser, user, clock):
    for email in (user.user["email"], "nobody@example.com"):
        answers = [await browser.sign_in(email, "wrong") for _ in range(6)]
        assert [answer.status_code for answer in answers] == [401] * 5 + [429]
    assert (await browser.sign_in(user)).headers["retry-after"] == "60"
    assert (await browser.sign_in(user, address="192.0.2.2")).status_code == 303
    clock.now += 60
    assert (await browser.sign_in(user)).status_code == 303


async def test_many_addresses_on_one_account_and_one_address_on_many_meet_a_limit(browser, user):
    spread = [await browser.sign_in(user, "", f"10.0.0.{n}") for n in range(31)]
    sprayed = [await browser.sign_in(f"{n}@example.com", "") for n in range(31)]
    for answers in (spread, sprayed):
        assert [answer.status_code for answer in answers] == [401] * 30 + [429]


async def test_a_form_counts_only_with_its_own_token_and_from_this_site(admin, browser, user):
    stranger = Console(admin)
    theirs = re.search(r'value="(\w{64})"', (await stranger.get("/sign-in")).text)[1]
    credentials = {"email": user.user["email"], "password": PASSWORD, "form_token": theirs}
    assert (await browser.post("/sign-in", data=credentials)).status_code == 403
    await browser.sign_in(user)
    answers = [
        await browser.post("/sign-out"),
        await browser.post("/sign-out", data={"form_token": theirs}),
        await browser.submit("/sign-out", {"Sec-Fetch-Site": "same-site"}),
    ]
    assert [answer.status_code for answer in answers] == [403] * 3
    assert await browser.is_signed_in()


@pytest.mark.parametrize("end", ["sign out", "time", "disabling", "reset", "own change"])
async def test_a_stolen_cookie_dies_with_its_session(api, admin, browser, user, clock, end):
    await browser.sign_in(user)
    thief = Console(admin)
    thief.cookies = browser.cookies
    assert await thief.is_signed_in()
    if end == "sign out":
        await browser.submit("/sign-out")
    elif end == "time":
        clock.now += SESSION_LIFETIME
    elif end == "disabling":
        for enabled in (False, True):
            await api.patch(user.path, json={"enabled": enabled})
    elif end == "reset":
        await api.patch(user.path, json={"password": "another password"})
    else:
        change = {"password": "another password"}
        assert (await thief.submit("/account", present="wrong", **change)).status_code == 401
        await browser.submit("/account", present=PASSWORD, **change)
        assert (await browser.sign_in(user, "another password")).status_code == 303
    assert not await thief.is_signed_in()


async def test_the_oldest_of_too_many_sessions_ends(admin, user, monkeypatch):
    monkeypatch.setattr("hopline.accounts.service.sessions.MAX_SESSIONS_OF_A_USER", 2)
    browsers = [Console(admin) for _ in range(3)]
    for browser in browsers:
        await browser.sign_in(user)
    assert [await browser.is_signed_in() for browser in browsers] == [False, True, True]


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/links/%E6%B4%BB?tag=a%26b", "/links/%E6%B4%BB?tag=a%26b"),
        *[(away, "/") for away in ("//example.com", "/\\example.com", "/\t/example.com")],
        *[(away, "/") for away in ("https://example.com", "example.com", "/a\r\nb: c", "")],
    ],
)
async def test_a_sign_in_leads_on_only_within_the_console(browser, user, wanted, reached):
    address = f"/sign-in?{urlencode({'next': wanted})}"
    answer = await browser.submit(address, email=user.user["email"], password=PASSWORD)
    assert answer.headers["location"] == reached


async def test_a_body_without_a_key_has_a_small_limit(browser):
    assert (await browser.post("/sign-in", content=b"a" * 200_000)).status_code == 413
