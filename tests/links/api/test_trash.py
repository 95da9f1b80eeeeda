"""The routes for the trash and for hand-overs, as a client and a visitor meet them."""

import pytest

pytestmark = pytest.mark.anyio


async def test_a_restored_link_is_returned_with_its_id_and_its_clicks(api, admin, edge):
    await edge.create("a")
    await edge.visit("/a")
    await edge.hand_over(admin)
    link = (await api.get("/links/a")).json()
    await api.delete("/links/a")
    [trashed] = (await api.get("/links?deleted=true")).json()["items"]
    assert (trashed["id"], trashed["url"], trashed["clicks"]) == (link["id"], link["url"], 1)
    assert (link["deleted_at"], trashed["deleted_at"]) == (None, trashed["updated_at"])
    assert (await api.get("/links/a")).status_code == 404
    assert (await api.post("/links/a/restore")).json() == link
    assert (await api.post("/links/a/restore")).status_code == 404
    assert (await api.get("/links/a/stats")).json()["clicks"] == 1


@pytest.mark.parametrize(
    ("method", "path", "field"),
    [
        ("GET", "/links?deleted=true&archived=true", "deleted"),
        ("GET", "/links?team=Sales", "team"),
        ("DELETE", "/links/a?erase=perhaps", "erase"),
        ("POST", "/links/a/restore?id=first", "id"),
    ],
)
async def test_a_bad_parameter_is_named(api, method, path, field):
    answer = await api.request(method, path)
    assert (answer.status_code, answer.json()["field"]) == (422, field)


async def test_a_hand_over_answers_with_the_number_of_links(api, staff):
    leaver, heir = await staff.join("member"), await staff.join("member")
    await leaver.shorten("a")
    await api.delete(leaver.path)
    for count in (1, 0):
        answer = await api.post(f"{leaver.path}/hand-over", json={"owner": heir.user["id"]})
        assert (answer.status_code, answer.json()) == (200, {"links": count})
    assert (await heir("GET", "/links/a")).json()["owner"] == heir.user["id"]
