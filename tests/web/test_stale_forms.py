"""A form may be open for long, while others change what it shows or its sign-in ends."""

import html
import re

import pytest

from tests.support.console import field_errors, text_of

pytestmark = pytest.mark.anyio

E = "https://example.com"
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def hidden_fields(page):
    main = page.text.partition("<main")[2]
    found = re.findall(r'<input type="hidden" name="([^"]*)" value="([^"]*)"', main)
    return {name: html.unescape(value) for name, value in found}


async def test_an_old_form_does_not_give_back_a_role_that_was_taken(api, console, staff):
    user = (await staff.join("admin")).user
    path = f"/users/{user['id']}"
    shown = hidden_fields(await console.get(path)) | {"email": user["email"], "roles": ["admin"]}
    await api.patch(path, json={"roles": ["viewer"], "email": "moved@example.com"})
    await console.submit(path, **shown, name="Renamed")
    saved = (await api.get(path)).json()
    assert (saved["name"], saved["email"], saved["roles"]) == (
        "Renamed",
        "moved@example.com",
        ["viewer"],
    )


async def test_an_old_form_changes_only_the_permissions_that_were_ticked_or_unticked(api, console):
    await api.post("/roles", json={"name": "own", "permissions": ["links:read", "audit:read"]})
    shown = hidden_fields(await console.get("/roles/own"))
    await api.patch("/roles/own", json={"permissions": ["links:read", "keys:read"]})
    await console.submit("/roles/own", **shown, permissions=["audit:read", "blocks:read"])
    assert (await api.get("/roles/own")).json()["permissions"] == ["keys:read", "blocks:read"]


async def test_giving_up_ones_own_role_asks_first(api, console_of, staff):
    _, own = await staff.join("admin"), await staff.join("admin")
    console, path = await console_of(own), f"/users/{own.user['id']}"
    form = {"name": "Own", "email": own.user["email"], "roles": ["member"]}
    asked = await console.submit(path, **form)
    assert (list(field_errors(asked)), 'name="is_sure"' in asked.text) == (["roles"], True)
    assert (await console.follow(await console.submit(path, **form, is_sure="on"))).is_success
    assert (await api.get(path)).json()["roles"] == ["member"]


@pytest.mark.parametrize("path", ["/links/a", "/links/a/delete"])
async def test_an_old_page_leaves_the_next_link_with_its_code_alone(api, console, path):
    await api.post("/links", json={"url": f"{E}/old", "code": "a"})
    shown = hidden_fields(await console.get("/links/a"))
    await api.delete("/links/a")
    await api.post("/links", json={"url": f"{E}/new", "code": "a"})
    assert (await console.submit(path, **shown, url=f"{E}/edited")).status_code == 404
    assert (await api.get("/links/a")).json()["url"] == f"{E}/new"


async def test_what_was_typed_outlasts_a_sign_in(api, console_of, staff):
    user = await staff.join("member")
    console = await console_of(user)
    typed = {"form_token": await console.form_token(), "url": f"{E}/1\n{E}/2?a&b"}
    await console.submit("/sign-out")
    assert (await console.post("/", data=typed)).status_code == 303
    signed_out = await console.post("/", data=typed, headers=OWN_PAGE)
    await console.sign_in(user)
    signed_in = await console.post("/", data=hidden_fields(signed_out), headers=OWN_PAGE)
    assert all("Send it again" in text_of(page) for page in (signed_out, signed_in))
    assert (await api.get("/links")).json()["items"] == []
    await console.post("/", data=hidden_fields(signed_in), headers=OWN_PAGE)
    links = (await api.get("/links")).json()["items"]
    assert [link["url"] for link in links] == [f"{E}/2?a&b", f"{E}/1"]


async def test_a_stale_form_asks_for_its_passwords_again(console):
    typed = {"form_token": "old", "present": "the old secret", "password": "the new secret"}
    page = await console.post("/account", data=typed, headers=OWN_PAGE)
    assert "secret" not in page.text
    asked = re.findall(r'<input type="password" id="[^"]*" name="(\w+)"', page.text)
    assert asked == ["present", "password"]


@pytest.mark.parametrize("has_signed_in_again", [False, True])
async def test_signing_out_in_a_second_tab_signs_out(console_of, staff, has_signed_in_again):
    user = await staff.join("member")
    console = await console_of(user)
    second_tab = {"form_token": await console.form_token()}
    await console.submit("/sign-out")
    if has_signed_in_again:
        await console.sign_in(user)
    answer = await console.post("/sign-out", data=second_tab, headers=OWN_PAGE)
    assert (answer.headers["location"], await console.is_signed_in()) == ("/sign-in", False)


async def test_a_stale_change_of_password_says_which_one_is_the_new_one(console):
    console.cookies.clear()
    page = await console.post("/account", data={"present": "a", "password": "b"}, headers=OWN_PAGE)
    assert re.search("Current password.*New password", text_of(page))
