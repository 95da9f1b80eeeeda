"""A key that expires gains no access that outlives it."""

from datetime import UTC, datetime

import pytest

from tests.support.console import Console
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

NEW_USER = {"email": "new@example.com", "name": "New", "password": PASSWORD}


@pytest.fixture
async def owner(staff):
    return await staff.join("admin")


@pytest.fixture
async def key(owner, clock):
    return await owner.make_key(expires_at=datetime.fromtimestamp(clock.now + 60, UTC).isoformat())


def refusal(answer):
    assert "A key that expires" in answer.text
    return answer.status_code, answer.json()["field"]


async def test_an_expiring_key_sets_nobodys_password_or_email(admin, staff, owner, key):
    for user in (owner, await staff.join("member")):
        for field, value in {"password": "another password", "email": "x@example.com"}.items():
            assert refusal(await key("PATCH", user.path, **{field: value})) == (403, field)
        assert (await Console(admin).sign_in(user)).status_code == 303


async def test_an_expiring_key_adds_members_and_nobody_who_may_do_more(api, key):
    await api.post("/roles", json={"name": "auditor", "permissions": ["audit:read"]})
    for roles in (["admin"], ["moderator"], ["viewer"], ["member", "auditor"]):
        assert refusal(await key("POST", "/users", **NEW_USER, roles=roles)) == (403, "roles")
    assert await key.status("POST", "/users", **NEW_USER) == 201


async def test_an_expiring_key_cannot_widen_the_account_that_it_added(key):
    assert await key.status("POST", "/roles", name="small", permissions=["links:read"]) == 201
    added = (await key("POST", "/users", **NEW_USER, roles=["small"])).json()
    assert refusal(await key("PATCH", f"/users/{added['id']}", roles=["admin"])) == (403, "roles")
    wider = await key("PATCH", "/roles/small", permissions=["links:read", "users:write"])
    assert refusal(wider) == (403, "permissions")


async def test_an_expiring_key_takes_access_away_but_does_not_give_it_back(staff, key):
    user = await staff.join("moderator")
    unchanged = {"email": user.user["email"], "enabled": True}
    assert await key.status("PATCH", user.path, name="Other", roles=["member"], **unchanged) == 200
    assert await key.status("PATCH", user.path, enabled=False) == 200
    assert refusal(await key("PATCH", user.path, enabled=True)) == (403, "enabled")


async def test_the_keys_that_an_expiring_key_makes_are_bound_like_it(staff, owner, key):
    other = await staff.join("admin")
    made = await key.make_key(user_id=other.user["id"], expires_at=None)
    assert made.key["expires_at"] == key.key["expires_at"]
    assert await made.status("PATCH", owner.path, password="another password") == 403


async def test_a_key_without_an_expiry_still_manages_users(owner):
    assert await owner.status("POST", "/users", **NEW_USER, roles=["admin"]) == 201
    assert await owner.status("PATCH", owner.path, password="another password") == 200
