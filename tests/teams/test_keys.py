import pytest

pytestmark = pytest.mark.anyio

READ, WRITE = "links:read", "links:write"


async def codes_seen_by(holder):
    return {link["code"] for link in (await holder("GET", "/links")).json()["items"]}


async def test_a_teams_key_reaches_only_that_team_and_puts_its_links_there(staff, team_with):
    user = await staff.join("admin")
    sales, other = await team_with("Sales", editor=user), await team_with("HR", editor=user)
    await user.shorten("own")
    await user.shorten("other", team=other)
    key = await user.make_key(team=sales)
    assert key.key["team"] == sales
    assert (await key.shorten("made"))["team"] == sales
    assert await codes_seen_by(key) == {"made"}
    assert [team["id"] for team in (await key("GET", "/teams")).json()["items"]] == [sales]
    assert await key.status("POST", "/keys", name="wider") == 403
    assert await key.status("GET", f"/teams/{sales}/members") == 403


async def test_a_user_with_only_a_team_role_gets_keys_that_work(api, staff, team_with):
    user, admin = await staff.join(), await staff.join("admin")
    team = await team_with("Sales", editor=user)
    every_permission = (await api.get("/roles/admin")).json()["permissions"]
    for maker in (admin, await admin.make_key(permissions=every_permission)):
        for fields in ({}, {"team": team}, {"permissions": [READ, WRITE]}):
            key = await maker.make_key(user_id=user.user["id"], **fields)
            assert (await key.shorten())["team"] == team


async def test_a_user_may_list_a_permission_that_only_a_team_gives_them(staff, team_with):
    user = await staff.join_with("keys:write")
    team = await team_with("Sales", viewer=user)
    assert await (await user.make_key(permissions=[READ])).status("GET", "/links") == 200
    for fields in ({}, {"team": team}):
        assert await user.status("POST", "/keys", name="a", permissions=[WRITE], **fields) == 403


async def test_a_narrow_key_makes_no_team_key_that_reaches_further(staff, team_with):
    admin = await staff.join("admin")
    team = await team_with("Sales")
    own_links = await admin.make_key(permissions=["keys:write", READ, WRITE])
    assert await own_links.status("POST", "/keys", name="a", team=team) == 422
    reader = await admin.make_key(permissions=["keys:write", READ, WRITE, "links:read_all"])
    assert await reader.status("POST", "/keys", name="a", team=team, permissions=[WRITE]) == 403
    child = await reader.make_key(team=team)
    assert child.key["permissions"] == [READ]
    assert await child.status("POST", "/links", url="https://example.com/") == 403


async def test_a_key_for_another_user_gains_its_maker_no_team(api, staff, team_with):
    helpdesk = await staff.join_with("users:write", "keys:read", "keys:write", READ, WRITE)
    user = await staff.join("member")
    request = {"name": "a", "user_id": user.user["id"]}
    assert await helpdesk.status("POST", "/keys", **request) == 201
    team = await team_with("Sales", editor=user)
    assert await helpdesk.status("POST", "/keys", **request) == 403
    for role, status in [("viewer", 403), ("editor", 201)]:
        await api.put(f"/teams/{team}/members/{helpdesk.user['id']}", json={"role": role})
        assert await helpdesk.status("POST", "/keys", **request) == status


async def test_a_team_key_that_could_not_work_is_refused(api, staff, team_with):
    outsider, team = await staff.join("member"), await team_with("Sales")
    for fields, field in [
        ({"team": "99"}, "team"),
        ({"team": ""}, "team"),
        ({"team": team, "user_id": outsider.user["id"]}, "team"),
        ({"team": team, "permissions": ["users:read"]}, "permissions"),
    ]:
        problem = (await api.post("/keys", json={"name": "a", **fields})).json()
        assert (problem["status"], problem["field"]) == (422, field)


async def test_a_key_or_role_that_can_do_nothing_comes_with_a_warning(api, staff):
    for permissions, is_useless in [([], True), (["links:read_all"], True), ([READ], False)]:
        body = {"name": f"n{len(permissions)}{is_useless}".lower(), "permissions": permissions}
        for path in ("/keys", "/roles"):
            made = await api.post(path, json=body)
            assert (made.status_code, "warning" in made.json()) == (201, is_useless)
    assert "warning" in (await staff.join()).key


async def test_a_narrow_key_revokes_no_key_that_a_team_makes_wider(staff, team_with):
    user = await staff.join_with("keys:write")
    await team_with("Sales", editor=user)
    narrow = await user.make_key(permissions=["keys:write"])
    assert await narrow.status("DELETE", f"/keys/{user.key['id']}") == 403
