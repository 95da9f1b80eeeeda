"""Users, roles, keys, domains and the audit log."""

import re

import pytest

from hopline.accounts.views import keys, roles, users
from hopline.audit import views as audit_views
from hopline.auth.models import Permission
from hopline.core.clock import DAY
from hopline.domains import views as domains_views
from hopline.safety.views import blocks, reports
from tests.support.console import field_errors, text_of
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

EDITOR = {"name": "Editor", "email": "editor@example.com", "password": PASSWORD}


def ticked(page, name):
    return re.findall(rf'name="{name}" value="([^"]+)" checked', page.text)


async def test_someone_without_permissions_can_neither_see_nor_change_anything(
    console_of, staff, api, edge
):
    await (await staff.join("member")).shorten("secret")
    await edge.visit("/report", "POST", b"link=sho.rt/secret&reason=spam")
    await api.post("/blocks", json={"kind": "domain", "value": "secret.example"})
    nobody = await console_of(await staff.join_with())
    before = (await api.get("/audit")).json()
    modules = (audit_views, blocks, domains_views, keys, reports, roles, users)
    routes = [route for module in modules for route in module.router.routes]
    assert len(routes) > 30
    for route in routes:
        path = re.sub(r"{\w+}", "1", route.path)
        page = await (nobody.submit(path) if "POST" in route.methods else nobody.get(path))
        assert (route.path, page.status_code) == (route.path, 403)
        assert "secret" not in page.text
    assert (await api.get("/audit")).json() == before


async def test_a_user_is_added_edited_given_a_password_and_deleted(console, console_of, api):
    await console.submit("/users/new", **EDITOR, roles=["viewer", "member"])
    assert ticked(await console.get("/users/2"), "roles") == ["member", "viewer"]
    editor = await console_of(EDITOR["email"])
    await console.submit("/users/2", **EDITOR | {"name": "Chief", "password": ""})
    assert (await api.get("/users/2")).json()["roles"] == []
    assert await editor.is_signed_in()
    found = text_of(await console.get("/users?q=chief"))
    assert "editor@" in found
    assert "user0@" not in found

    await console.submit("/users/2", **EDITOR | {"password": "another password"})
    assert not await editor.is_signed_in()
    assert (await editor.sign_in(EDITOR["email"], "another password")).status_code == 303
    await console.submit("/users/2/delete")
    assert (await api.get("/users/2")).status_code == 404


async def test_a_refused_user_keeps_all_but_the_password(console):
    taken = EDITOR | {"email": "user0@example.com"}
    page = await console.submit("/users/new", **taken, roles=["viewer"])
    assert field_errors(page) == {"email": "Email belongs to another user."}
    assert ticked(page, "roles") == ["viewer"]
    assert 'value="Editor"' in page.text
    assert PASSWORD not in page.text


async def test_disabling_a_user_and_disabling_their_links_are_two_deeds(console, staff, api):
    await (await staff.join("member")).shorten("theirs")
    disabled = await console.follow(await console.submit("/users/2/switch", off=""))
    assert "Hand over links" in text_of(disabled)
    assert "Enable this user" in text_of(
        await console.get(str(disabled.url).removesuffix("/hand-over"))
    )
    assert (await api.get("/links/theirs")).json()["enabled"]
    await console.submit("/users/2/disable-links")
    assert not (await api.get("/links/theirs")).json()["enabled"]
    await console.submit("/users/2/switch", on="")
    assert (await api.get("/users/2")).json()["enabled"]


@pytest.mark.parametrize("action", ["", "/switch", "/delete"])
async def test_the_last_administrator_is_told_why_they_stay(console, action):
    page = await console.submit(f"/users/1{action}", **EDITOR, is_sure="on")
    assert page.status_code == 409
    assert "This is the last administrator" in text_of(page)


async def test_nobody_is_offered_what_is_beyond_their_own_permissions(console_of, staff):
    await staff.join("admin")
    granted = ("users:read", "users:write", "roles:write", "links:read", "links:read_all")
    manager = await console_of(await staff.join_with(*granted))
    offered = re.findall(r'name="roles" value="(\w+)"', (await manager.get("/users/new")).text)
    assert offered == ["viewer", "role1"]
    page = await manager.get("/roles/-/new")
    assert set(re.findall(r'name="permissions" value="(\S+)"', page.text)) == set(granted)
    text = text_of(await manager.get("/users/1"))
    assert "You cannot change this user" in text
    assert "Delete" not in text


async def test_a_role_is_added_edited_and_deleted_once_nobody_has_it(console, staff, api):
    page = await console.submit("/roles/-/new", name="No good", permissions=["audit:read"])
    assert (list(field_errors(page)), ticked(page, "permissions")) == (["name"], ["audit:read"])
    await console.submit("/roles/-/new", name="new", permissions=["audit:read"])
    await console.submit("/roles/new", permissions=list(Permission))
    assert ticked(await console.get("/roles/new"), "permissions") == list(Permission)
    assert text_of(await console.get("/roles")).count("Close abuse reports") == 3
    holder = await staff.join("new")
    assert "still has this role" in text_of(await console.submit("/roles/new/delete"))
    await api.delete(holder.path)
    await console.submit("/roles/new/delete")
    assert (await api.get("/roles/new")).status_code == 404


async def test_a_key_is_shown_once_and_works_as_chosen_until_it_is_revoked(console, api, clock):
    made = await console.submit(
        "/keys/new", name="Reader", lifetime="7", scope="some", permissions=["links:read"]
    )
    secret = re.search(r'id="secret">([^<]+)', made.text)[1]
    assert made.headers["cache-control"] == "private, no-store"
    assert secret not in (await console.get("/keys")).text

    async def status(path):
        return (await api.get(path, headers={"Authorization": f"Bearer {secret}"})).status_code

    clock.now += 7 * DAY - 1
    assert (await status("/links"), await status("/users")) == (200, 403)
    clock.now += 1
    assert await status("/links") == 401
    assert "Expired" in text_of(await console.get("/keys"))
    await console.submit("/keys/2/delete")
    assert "Reader" not in text_of(await console.get("/keys"))


async def test_a_keys_end_is_typed_in_the_viewers_zone(console, api):
    console.cookies["hopline_zone"] = "Asia/Shanghai"
    for moment in ("", "1999-01-01T08:00"):
        page = await console.submit("/keys/new", name="a", lifetime="date", expires_at=moment)
        assert list(field_errors(page)) == ["expires_at"]
    await console.submit("/keys/new", name="a", lifetime="date", expires_at="2099-01-01T08:00")
    assert (await api.get("/keys/2")).json()["expires_at"] == "2099-01-01T00:00:00Z"


async def test_only_who_sees_users_sees_or_makes_their_keys(console, console_of, staff, api):
    member = await console_of(await staff.join("member"))
    await console.submit("/keys/new?user_id=2", name="Given")
    await api.post("/keys", json={"name": "Backup"})
    assert "Given" not in text_of(await console.get("/keys"))
    everyones = text_of(await console.get("/keys?everyone=true"))
    assert re.search(r"Backup \S+ The operator .* Given \S+ user1@example.com", everyones)
    theirs = text_of(await member.get("/keys?everyone=true"))
    assert ("Given" in theirs, "Backup" in theirs) == (True, False)
    assert (await member.submit("/keys/new?user_id=1", name="Taken")).status_code == 403
    assert (await member.submit("/keys/1/delete")).status_code == 404


async def test_a_domain_is_added_edited_and_removed_once_it_has_no_links(console, api):
    page = await console.submit("/domains/new", host="go.example", root_url="ftp://example.com")
    assert list(field_errors(page)) == ["root_url"]
    await console.submit("/domains/new", host="go.example", root_url="example.com")
    assert "go.example https://example.com/" in text_of(await console.get("/domains"))
    await console.submit("/domains/1", root_url=" ", not_found_url="example.com/lost")
    domain = (await api.get("/domains/1")).json()
    assert (domain["root_url"], domain["not_found_url"]) == (None, "https://example.com/lost")
    await api.post("/links?domain=go.example", json={"url": "example.com", "code": "a"})
    assert "The domain has links" in text_of(await console.submit("/domains/1/delete"))
    await api.delete("/links/a?domain=go.example")
    await console.submit("/domains/1/delete")
    assert "go.example" not in text_of(await console.get("/domains"))
    assert "Remove" not in text_of(await console.get("/domains/0"))


async def test_the_audit_log_puts_every_kind_of_change_into_words(console, staff, api, edge):
    e = "https://example.com/"
    await api.post("/links/batch", json={"links": [{"url": e, "code": code} for code in "ab"]})
    options = {"url": e + "new", "title": "T", "tags": ["t"], "status_code": 301, "max_clicks": 3}
    options |= {"starts_at": "2098-01-01T00:00:00Z", "expires_at": "2099-01-01T00:00:00Z"}
    options |= {"password": "sesame", "forward_query": True, "enabled": False}
    options |= {"rules": [{"when": {"os": ["ios"]}, "url": e}], "split": [{"url": e, "weight": 2}]}
    (await api.patch("/links/a", json=options)).raise_for_status()
    await api.patch("/links/b", json={"cache_seconds": 5})
    await edge.visit("/report", "POST", b"link=sho.rt/b&reason=spam")
    await api.post("/reports/1/block")
    await api.patch("/domains/0", json={"root_url": e, "not_found_url": e})
    holder = await staff.join_with("keys:write")
    await holder.make_key(permissions=[], expires_at="2099-01-01T00:00:00Z")
    await api.delete(holder.path)
    await api.delete("/links/a")
    page = await console.get("/audit")
    text = text_of(page)
    for words in (
        "Created 2 links in a batch",
        f"{e} → {e}new",
        "Yes → No",
        "Jan 1, 2099",
        "State Waiting → Blocked",
        "Covers Exactly this URL",
        f"Deleted User {holder.user['email']}",
        "with the API key first",
    ):
        assert words in text
    assert "sesame" not in page.text
    assert "argon2" not in page.text


async def test_the_audit_log_is_narrowed_by_kind_subject_and_user(console, staff):
    member = await staff.join("member")
    first, _ = await member.shorten("first"), await member.shorten("second")

    async def subjects(query):
        page = await console.get(f"/audit?lang=en&{query}")
        return re.findall(r'<a href="[^"]*subject_id=\d+">([^<]+)</a>', page.text)

    assert await subjects("kind=user") == ["user1@example.com", "user0@example.com"]
    assert await subjects("user_id=2") == ["second", "first"]
    assert await subjects(f"kind=link&subject_id={first['id']}") == ["first"]
    assert "No entries" in text_of(await console.get("/audit?kind=block&user_id=7"))
    for query in ("kind=cat", "user_id=x", "cursor=x"):
        assert (await console.get(f"/audit?{query}")).status_code == 422
