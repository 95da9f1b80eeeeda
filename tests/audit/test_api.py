import pytest

from hopline.core.clock import DAY
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

E = "https://example.com"


async def entries(api, query=""):
    return (await api.get(f"/audit?{query}")).json()["items"][::-1]


async def test_a_links_history_says_who_changed_what_from_what_to_what(api, staff):
    user = await staff.join("member")
    link = await user.shorten("a", f"{E}/old")
    await user("PATCH", "/links/a", url=f"{E}/new", expires_at="2030-01-01T00:00:00Z", password="p")
    await user("PATCH", "/links/a", url=f"{E}/new")
    await user("PATCH", "/links/a", url="ftp://refused")
    await api.delete("/links/a")
    made, edited, deleted = await entries(api, f"kind=link&subject_id={link['id']}")
    assert edited == {
        "team_id": None,
        "id": edited["id"],
        "time": "2027-01-15T08:00:00Z",
        "actor": user.user["email"],
        "user_id": user.user["id"],
        "key_id": user.key["id"],
        "action": "edit",
        "kind": "link",
        "subject_id": link["id"],
        "subject": "a",
        "changes": {
            "url": {"from": f"{E}/old", "to": f"{E}/new"},
            "expires_at": {"from": None, "to": "2030-01-01T00:00:00Z"},
            "password": {"from": None, "to": "(hidden)"},
        },
    }
    assert (made["action"], made["changes"]["url"]["to"]) == ("create", f"{E}/old")
    assert (deleted["actor"], deleted["changes"]["url"]["from"]) == ("operator", f"{E}/new")
    assert await entries(api, f"user_id={user.user['id']}") == [made, edited]


async def test_every_kind_of_change_is_logged_and_no_secret(api, staff, sqlite):
    user = await staff.join_with("links:write")
    await user("POST", "/links/batch", links=[{"url": E, "code": code} for code in "ab"])
    await api.post("/blocks", json={"kind": "domain", "value": "bad.example"})
    await api.patch("/blocks/1", json={"enabled": False})
    await api.delete("/blocks/1")
    await api.patch("/domains/0", json={"root_url": E})
    await api.patch("/roles/role0", json={"permissions": []})
    await api.patch(user.path, json={"password": f"new {PASSWORD}"})
    await api.delete(user.path)
    logged = await entries(api)
    assert [f"{entry['action']} {entry['kind']}" for entry in logged] == [
        *("create role", "create user", "create key", "create link", "create block", "edit block"),
        *("delete block", "edit domain", "edit role", "edit user", "delete key", "delete user"),
    ]
    assert logged[3]["changes"] == {"codes": {"from": None, "to": ["a", "b"]}}
    assert logged[9]["changes"] == {"password": {"from": "(hidden)", "to": "(hidden)"}}
    with sqlite.reading() as connection:
        stored = str(connection.exec_driver_sql("SELECT * FROM audit_log").all())
    assert not any(secret in stored for secret in (PASSWORD, "argon2", user.key["key"], "digest"))


@pytest.mark.parametrize("settings", [{"audit_retention": "30d"}])
async def test_old_entries_and_closed_reports_are_forgotten(api, admin, edge, clock):
    await edge.create("a")
    for _ in range(2):
        await edge.visit("/report", "POST", b"link=sho.rt/a&reason=spam")
    await api.post("/reports/1/dismiss")
    clock.now += 31 * DAY
    await edge.create("b")
    admin.worker.retention.forget_old_records()
    assert [entry["subject"] for entry in await entries(api)] == ["b"]
    assert [(await api.get(f"/reports/{n}")).status_code for n in (1, 2)] == [404, 200]
