"""Guessers shut out nobody but themselves, whether or not Redis shares the limits."""

from collections import Counter

import pytest

from hopline.ratelimit.passwords import FAILURE_MEMORY
from hopline.wiring.resources import open_limiter
from tests.support.console import Console
from tests.support.edge import open_edge
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

NEWCOMER = "198.51.100.1"
named_or_not = pytest.mark.parametrize("settings", [{"trusted_proxies": "127.0.0.1"}, {}])


@pytest.fixture(params=["alone", "with Redis"])
def installation(request, installation):
    alone = installation.model_copy(update={"redis_url": None})
    return alone if request.param == "alone" else installation


@pytest.fixture
async def user(staff):
    return await staff.join("member")


@pytest.fixture
async def edge(installation, admin, api, staff, clock):
    with open_limiter(installation, admin.worker.backends.database, clock) as limiter:
        async with open_edge(installation, api, clock, limiter) as edge:
            await edge.create(password="right")
            yield edge


async def guess_at_account(admin, user, addresses):
    guesser = Console(admin)
    form = {"form_token": await guesser.form_token(), "email": user.user["email"], "password": ""}
    answers = [
        await guesser.post("/sign-in", data=form, headers={"X-Forwarded-For": address})
        for address in addresses
    ]
    return Counter(answer.status_code for answer in answers)


async def guess_at_link(edge, password, address):
    form = f"password={password}".encode()
    return (await edge.visit("/a", "POST", form, x_forwarded_for=address)).status


@named_or_not
async def test_an_address_without_failures_signs_in_while_others_guess(admin, user, other_admin):
    addresses = [f"192.0.2.{n % 7}" for n in range(31)]
    assert await guess_at_account(admin, user, addresses) == {401: 30, 429: 1}
    assert (await Console(admin).sign_in(user, address="192.0.2.6")).status_code == 429
    for process in (admin, other_admin, admin):
        assert (await Console(process).sign_in(user, address=NEWCOMER)).status_code == 303


@pytest.mark.parametrize("settings", [{"trusted_proxies": "127.0.0.1"}])
async def test_past_the_accounts_limit_an_address_has_one_try_in_ten_minutes(admin, user, clock):
    crowd = [f"192.0.2.{n % 7}" for n in range(35)]
    await guess_at_account(admin, user, [*crowd, NEWCOMER])
    for wait, status in [(FAILURE_MEMORY - 60, 429), (60, 303)]:
        clock.now += wait
        await guess_at_account(admin, user, crowd)
        assert (await Console(admin).sign_in(user, address=NEWCOMER)).status_code == status


@named_or_not
async def test_an_address_without_failures_opens_a_link_while_others_guess(edge):
    answers = [await guess_at_link(edge, "", f"192.0.2.{n // 10}") for n in range(140)]
    assert 80 <= answers.count(403) <= 100
    assert await guess_at_link(edge, "right", "192.0.2.13") == 429
    assert [await guess_at_link(edge, "right", NEWCOMER) for _ in range(2)] == [303, 303]


async def test_forged_addresses_meet_the_limit_of_an_unnamed_proxy(edge, clock):
    answers = [await guess_at_link(edge, "", f"192.0.2.{n}") for n in range(101)]
    assert answers == [403] * 100 + [429]
    assert await guess_at_link(edge, "right", NEWCOMER) == 429
    clock.now += 1
    assert await guess_at_link(edge, "right", NEWCOMER) == 303


async def test_a_browser_that_has_signed_in_is_exempt_from_others_failures(admin, staff, user):
    browser, colleague = Console(admin), await staff.join("member")
    for who in (user, colleague):
        await browser.sign_in(who)
        await browser.submit("/sign-out")
    await guess_at_account(admin, user, [NEWCOMER] * 5 + [f"192.0.2.{n}" for n in range(95)])
    assert (await Console(admin).sign_in(user, address="203.0.113.1")).status_code == 429
    for who in (colleague, user):
        assert (await browser.sign_in(who, address=NEWCOMER)).status_code == 303
    changed = await browser.submit("/account", present=PASSWORD, password="another password")
    assert changed.status_code == 303
    assert (await browser.sign_in(user, "another password", NEWCOMER)).status_code == 303


async def test_a_known_browser_has_a_limit_of_its_own(admin, user):
    browser = Console(admin)
    await browser.sign_in(user)
    answers = [await browser.sign_in(user, "", f"192.0.2.{n}") for n in range(6)]
    assert [answer.status_code for answer in answers] == [401] * 5 + [429]


@pytest.mark.parametrize("cookie", ["of another user", "of an old password", "made up"])
async def test_only_a_true_device_cookie_exempts_a_browser(admin, api, staff, user, cookie):
    browser = Console(admin)
    if cookie == "made up":
        browser.cookies["hopline_device"] = f"{'0' * 16}-{'0' * 32}.%ff.-"
    elif cookie == "of another user":
        await browser.sign_in(await staff.join("member"))
    else:
        await browser.sign_in(user)
        await api.patch(user.path, json={"password": PASSWORD})
    await guess_at_account(admin, user, [NEWCOMER] * 5)
    assert (await browser.sign_in(user, address=NEWCOMER)).status_code == 429
