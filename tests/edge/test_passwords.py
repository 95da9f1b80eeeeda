import asyncio
from collections import Counter
from urllib.parse import urlencode

import pytest

from tests.support.edge import TARGET

pytestmark = pytest.mark.anyio

PASSWORD = "café 123 &=+活动"


@pytest.fixture
def settings():
    return {"trusted_proxies": "127.0.0.1"}


async def guess(edge, password, address="192.0.2.1", path="/a"):
    form = urlencode({"password": password}).encode()
    return await edge.visit(path, "POST", form, x_forwarded_for=address)


async def test_only_the_right_password_is_redirected_and_counted(edge):
    await edge.create(password=PASSWORD, status_code=308)
    form, wrong, right = await edge.visit(), await guess(edge, "no"), await guess(edge, PASSWORD)
    assert (form.status, wrong.status, right.status, right.location) == (200, 403, 303, TARGET)
    assert all('name="password"' in page.text for page in (form, wrong))
    assert ("is wrong" in form.text, "is wrong" in wrong.text) == (False, True)
    again = [await guess(edge, text) for text in (PASSWORD, PASSWORD.upper(), "")]
    assert [answer.status for answer in again] == [303, 403, 403]
    assert (await edge.visit(f"/a?{urlencode({'password': PASSWORD})}")).status == 200
    assert ((await edge.visit(method="PUT")).status, await edge.recorded()) == (405, 2)


async def test_a_password_fits_however_a_keyboard_encodes_it(edge):
    await edge.create(password=PASSWORD)
    assert (await guess(edge, "cafe\u0301 １２３ &=+活动")).status == 303


@pytest.mark.parametrize("body", [b"", b"\xff\x00", b"password=%ff%00", b"password=" + b"a" * 9000])
async def test_an_odd_form_is_a_wrong_password(edge, body):
    await edge.create(password=PASSWORD)
    assert (await edge.visit("/a", "POST", body)).status == 403


async def test_a_changed_password_ends_the_old_one(edge):
    await edge.create(password="old")
    assert (await guess(edge, "old")).status == 303
    await edge.edit("/links/a", password="new")
    assert [(await guess(edge, text)).status for text in ("old", "new")] == [403, 303]


async def test_a_wrong_password_spends_no_use(edge):
    await edge.create(password="a", max_clicks=1)
    assert [(await guess(edge, text)).status for text in "baa"] == [403, 303, 410]


async def test_wrong_guesses_hold_up_one_address_on_one_link_for_a_while(edge, clock):
    await edge.create("a", password="right")
    await edge.create("b", password="right")
    together = await asyncio.gather(*(guess(edge, "no", f"2001:db8::{n}") for n in range(15)))
    assert Counter(answer.status for answer in together) == {403: 10, 429: 5}
    held = await guess(edge, "right", "2001:db8::1")
    assert (held.status, held.headers["retry-after"], "in 30 s" in held.text) == (429, "30", True)
    assert (await guess(edge, "right", "2001:db8:0:1::1")).status == 303
    assert (await guess(edge, "right", "2001:db8::1", "/b")).status == 303
    clock.now += 30
    assert (await guess(edge, "right", "2001:db8::1")).status == 303


async def test_guesses_from_many_addresses_meet_the_links_own_limit(edge):
    await edge.create(password="right")
    answers = [await guess(edge, "", f"192.0.2.{n}") for n in range(101)]
    assert [answer.status for answer in answers] == [403] * 100 + [429]


async def test_right_passwords_are_never_limited(edge):
    await edge.create(password="right")
    assert {(await guess(edge, "right")).status for _ in range(120)} == {303}


async def test_other_visitors_are_served_while_a_password_is_checked(edge, monkeypatch):
    await edge.create("a", password="right")
    await edge.create("b")
    loop, served = asyncio.get_running_loop(), []

    def verify_after_a_visit(*arguments):
        served.append(asyncio.run_coroutine_threadsafe(edge.visit("/b"), loop).result(60).status)
        return True

    monkeypatch.setattr("argon2.PasswordHasher.verify", verify_after_a_visit)
    assert ((await guess(edge, "right")).status, served) == (303, [302])
