import asyncio

import pytest

from hopline.accounts.authentication import Authenticator
from hopline.accounts.service.keys import KeyRequest, KeyService
from hopline.accounts.store import open_account_store
from hopline.auth.models import OPERATOR
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.anyio

IN_AN_HOUR, IN_A_DAY = "2027-01-15T09:00:00Z", "2027-01-16T08:00:00Z"


async def test_a_key_is_shown_once_and_stored_nowhere(api, staff, tmp_path):
    user = await staff.join("member")
    shown = dict(user.key)
    secret = shown.pop("key")
    assert (await user("GET", "/keys")).json()["items"] == [shown]
    assert secret.startswith(shown["prefix"])
    assert not any(secret.encode() in file.read_bytes() for file in tmp_path.glob("links.db*"))


async def test_a_key_ends_at_its_expiry_and_when_it_is_revoked(staff, clock):
    user = await staff.join("member")
    expiring, revoked = await user.make_key(expires_at=IN_AN_HOUR), await user.make_key()
    assert [await key.status("GET", "/links") for key in (expiring, revoked)] == [200, 200]
    await user("DELETE", f"/keys/{revoked.key['id']}")
    clock.now += 3600
    assert [await key.status("GET", "/links") for key in (expiring, revoked)] == [401, 401]
    assert await user.status("POST", "/keys", name="late", expires_at=IN_AN_HOUR) == 422


async def test_another_server_stops_believing_a_revoked_key(database, clock):
    keys = KeyService(open_account_store(database), clock)
    elsewhere = Authenticator(open_account_store(database), [], clock)
    key, secret = await keys.add(OPERATOR, KeyRequest("a", permissions=["links:read"]))
    assert (await elsewhere.identify(secret.encode())).permissions == {"links:read"}
    await keys.revoke(OPERATOR, str(key.id))
    async with asyncio.timeout(PATIENCE):
        while await elsewhere.identify(secret.encode()):  # noqa: ASYNC110 - it gives no event
            await asyncio.sleep(0.01)


async def test_a_key_never_does_more_than_its_owner_may_at_that_moment(api, staff):
    user = await staff.join("moderator")
    scoped = await user.make_key(permissions=["blocks:read"])
    for roles, status in [(["member"], 403), (["admin"], 200)]:
        await api.patch(user.path, json={"roles": roles})
        assert [await key.status("GET", "/blocks") for key in (user, scoped)] == [status] * 2
    assert [await key.status("GET", "/users") for key in (user, scoped)] == [200, 403]


async def test_a_key_passes_on_no_more_than_its_own_permissions_and_lifetime(staff):
    user = await staff.join("admin")
    narrow = await user.make_key(permissions=["keys:write", "links:read"], expires_at=IN_AN_HOUR)
    for more in ({"permissions": ["links:write"]}, {"expires_at": IN_A_DAY}, {"user_id": "9"}):
        assert await narrow.status("POST", "/keys", name="more", **more) == 403
    child = (await narrow.make_key(permissions=None, expires_at=None)).key
    assert (child["permissions"], child["expires_at"]) == (["links:read", "keys:write"], IN_AN_HOUR)


async def test_a_key_needs_an_owner_who_is_there_and_enabled(api, staff):
    user = await staff.join("member")
    await api.patch(user.path, json={"enabled": False})
    for user_id in (user.user["id"], "99", "0", "x", "9" * 30):
        problem = (await api.post("/keys", json={"name": "a", "user_id": user_id})).json()
        assert (problem["status"], problem["field"]) == (422, "user_id")


async def test_a_key_that_is_revoked_while_its_body_arrives_does_nothing(api, staff):
    user = await staff.join("member")

    async def slowly():
        yield b'{"url": '
        await api.delete(f"/keys/{user.key['id']}")
        yield b'"example.com"}'

    headers = {"Authorization": f"Bearer {user.key['key']}"}
    assert (await api.post("/links", content=slowly(), headers=headers)).status_code == 401


async def test_a_narrow_key_revokes_no_wider_one(staff):
    user = await staff.join("member")
    narrow = await user.make_key(permissions=["keys:write"])
    statuses = [await narrow.status("DELETE", f"/keys/{each.key['id']}") for each in (user, narrow)]
    assert statuses == [403, 204]


async def test_expired_keys_are_deleted_after_a_day(admin, staff, clock):
    user = await staff.join("member")
    await user.make_key(expires_at=IN_AN_HOUR)
    recent = await user.make_key(expires_at=IN_A_DAY)
    clock.now += 26 * 3600
    admin.worker.retention.forget_old_records()
    left = [key["id"] for key in (await user("GET", "/keys")).json()["items"]]
    assert left == [recent.key["id"], user.key["id"]]
