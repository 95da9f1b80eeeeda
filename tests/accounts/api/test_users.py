import asyncio

import pytest

from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

NEW = {"email": " Zoë@Example.COM ", "name": "新用户", "password": PASSWORD}


async def test_a_new_user_is_a_member_whose_password_is_kept_only_as_a_hash(api, sqlite):
    response = await api.post("/users", json=NEW)
    user = {"id": "1", "email": "zoë@example.com", "name": "新用户", "roles": ["member"]}
    user |= {"enabled": True, "created_at": "2027-01-15T08:00:00Z"}
    user |= {"has_password": True, "two_factor": False, "single_sign_on": False}
    user |= {"is_email_unproven": False}
    assert (response.status_code, response.json()) == (201, user)
    assert (await api.get("/users?email=ZOË@example.com")).json()["items"] == [user]
    with sqlite.reading() as connection:
        stored = connection.exec_driver_sql("SELECT password_hash FROM users").scalar()
    assert stored.startswith("$argon2id$v=19$m=19456,t=2,p=1$")
    assert (await api.post("/users", json=NEW)).json()["code"] == "email_taken"


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"email": "nobody"}, "email"),
        ({"email": "a b@example.com"}, "email"),
        ({"email": "a" * 250 + "@example.com"}, "email"),
        ({"email": "a\u200b@example.com"}, "email"),
        ({"name": " "}, "name"),
        ({"name": "a\x1b[2J"}, "name"),
        ({"password": "short"}, "password"),
        ({"password": None}, "password"),
        ({"roles": ["member", "king"]}, "roles[1]"),
        ({"roles": ["member"] * 201}, "roles"),
    ],
)
async def test_a_bad_field_is_named(api, staff, fields, field):
    user = await staff.join()
    answers = [await api.post("/users", json=NEW | fields), await api.patch(user.path, json=fields)]
    assert [(a.status_code, a.json()["field"]) for a in answers] == [(422, field)] * 2


async def test_users_come_in_pages(api, staff):
    ids = [(await staff.join()).user["id"] for _ in range(3)]
    first = (await api.get("/users?limit=2")).json()
    rest = (await api.get(f"/users?limit=2&cursor={first['next_cursor']}")).json()
    assert [user["id"] for user in first["items"] + rest["items"]] == ids[::-1]
    assert (rest["next_cursor"], (await api.get("/users?cursor=x")).status_code) == (None, 422)


async def test_the_last_administrator_stays_even_when_two_remove_each_other(api, staff):
    one, other = await staff.join("admin"), await staff.join("admin")
    answers = await asyncio.gather(*(api.delete(each.path) for each in (one, other)))
    assert sorted(answer.status_code for answer in answers) == [204, 409]
    last = one if answers[0].status_code == 409 else other
    for change in ({"enabled": False}, {"roles": ["moderator"]}):
        assert (await api.patch(last.path, json=change)).json()["code"] == "last_administrator"
    assert await last.status("GET", "/users") == 200


async def test_disabling_ends_keys_for_good_and_can_take_all_links_along(
    api, staff, edge, monkeypatch
):
    monkeypatch.setattr("hopline.links.service.edit.LINKS_IN_A_COMMIT", 2)
    user, other = await staff.join("member"), await staff.join("member")
    for code in "abcde":
        await user.shorten(code)
    await other.shorten("other")
    await edge.edit(user.path, enabled=False)
    assert (await user.status("GET", "/links"), (await edge.visit()).status) == (401, 302)
    await edge.edit(user.path, enabled=False, disable_links=True)
    assert [(await edge.visit(f"/{code}")).status for code in [*"abcde", "other"]] == [410] * 5 + [
        302
    ]
    await api.patch(user.path, json={"enabled": True})
    assert await user.status("GET", "/links") == 401


async def test_a_deleted_users_links_stay_and_pass_to_nobody(api, staff, edge):
    user = await staff.join("member")
    await user.shorten("a")
    await api.delete(user.path)
    successor = await staff.join("member")
    assert (await user.status("GET", "/links"), (await edge.visit()).status) == (401, 302)
    assert await successor.status("GET", "/links/a") == 404


async def test_nobody_gives_or_takes_over_more_than_they_have(api, staff):
    manager = await staff.join_with("users:write", "roles:write", "keys:write", "links:read")
    member, reader = await staff.join("member"), await staff.join_with("links:read")
    refused = [
        await manager("POST", "/users", **NEW),
        await manager("PATCH", manager.path, roles=["admin"]),
        await manager("PATCH", member.path, password=PASSWORD),
        await manager("DELETE", member.path),
        await manager("PATCH", reader.path, disable_links=True, name="Changed"),
        await manager("POST", "/keys", name="theirs", user_id=member.user["id"]),
        await manager("DELETE", f"/keys/{member.key['id']}"),
        await manager("POST", "/roles", name="more", permissions=["audit:read"]),
        await manager("PATCH", f"/roles/{manager.user['roles'][0]}", permissions=["audit:read"]),
    ]
    assert [answer.status_code for answer in refused] == [403] * 9
    assert (await manager("PATCH", reader.path, roles=[])).json() == reader.user | {"roles": []}


async def test_a_role_counts_at_once_and_goes_only_when_nobody_has_it(api, staff):
    user = await staff.join_with("blocks:read")
    role = f"/roles/{user.user['roles'][0]}"
    assert [await user.status("GET", path) for path in ("/blocks", "/audit")] == [200, 403]
    await api.patch(role, json={"permissions": ["audit:read"]})
    assert [await user.status("GET", path) for path in ("/blocks", "/audit")] == [403, 200]
    refused = [
        await api.delete(role),
        await api.delete("/roles/viewer"),
        await api.patch("/roles/admin", json={"permissions": []}),
        await api.post("/roles", json={"name": "admin", "permissions": []}),
        await api.post("/roles", json={"name": "A b", "permissions": []}),
        await api.post("/roles", json={"name": "a", "permissions": ["all"]}),
    ]
    assert [answer.status_code for answer in refused] == [409] * 4 + [422] * 2
    await api.patch(user.path, json={"roles": []})
    assert (await api.delete(role)).status_code == 204
    names = [each["name"] for each in (await api.get("/roles")).json()["items"]]
    assert names == ["admin", "moderator", "member", "viewer"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/links", {"url": "example.com"}),
        ("PATCH", "/links/a", {"enabled": True}),
        ("PATCH", "/users/1", {"enabled": True}),
        ("POST", "/users", NEW),
    ],
)
async def test_a_request_that_waits_while_its_user_is_disabled_does_nothing(
    api, staff, monkeypatch, method, path, body
):
    user, _ = await staff.join("admin"), await staff.join("admin")
    await user.shorten("a")

    async def disable_during_the_hash(passwords, password):
        await api.patch(user.path, json={"enabled": False, "disable_links": True})
        return "hash"

    monkeypatch.setattr("hopline.auth.passwords.Passwords.hash", disable_during_the_hash)
    assert await user.status(method, path, **body | {"password": PASSWORD}) == 401
    assert [link["state"] for link in (await api.get("/links")).json()["items"]] == ["disabled"]
