import asyncio

import pytest

from hopline.accounts import team_members
from hopline.teams.service import teams as team_service

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("on_every_engine")]

IN_AN_HOUR = "2027-01-15T09:00:00Z"


def member_path(team, holder):
    return f"/teams/{team}/members/{holder.user['id']}"


async def items(response):
    return (await response).raise_for_status().json()["items"]


async def test_a_team_is_added_found_renamed_and_deleted(api):
    team = (await api.post("/teams", json={"name": " Étoile\u00a0 市场 "})).json()
    assert (team["name"], team["role"]) == ("Étoile 市场", None)
    await api.post("/teams", json={"name": "Other"})
    path = f"/teams/{team['id']}"
    assert await items(api.get("/teams", params={"name": "éTOILE 市场"})) == [team]
    first = (await api.get("/teams?limit=1")).json()
    second = (await api.get(f"/teams?limit=1&cursor={first['next_cursor']}")).json()
    assert second == {"items": [team], "next_cursor": None}
    assert (await api.patch(path, json={"name": "ÉTOILE 市场"})).json()["name"] == "ÉTOILE 市场"
    assert (await api.patch(path, json={"name": "other"})).json()["code"] == "team_taken"
    assert [(await api.delete(path)).status_code for _ in range(2)] == [204, 404]
    entries = await items(api.get(f"/audit?team={team['id']}"))
    assert [entry["action"] for entry in entries] == ["delete", "edit", "create"]


async def test_a_name_that_is_unusable_or_taken_is_refused(api, monkeypatch):
    names = ["Straße", "STRASSE", "straße "]
    made = await asyncio.gather(*(api.post("/teams", json={"name": name}) for name in names))
    assert sorted(each.status_code for each in made) == [201, 409, 409]
    for name in (" ", "a\nb", "x" * 201, "12", "Personal"):
        problem = (await api.post("/teams", json={"name": name})).json()
        assert (problem["status"], problem["field"]) == (422, "name")
    monkeypatch.setattr(team_service, "MAX_TEAMS", 1)
    assert "limit of 1 teams" in (await api.post("/teams", json={"name": "More"})).text


async def test_members_see_their_own_teams_and_no_others(staff, team_with):
    viewer, reads_all = await staff.join(), await staff.join("viewer")
    own, other = await team_with("Sales", viewer=viewer), await team_with("HR")
    assert [(each["id"], each["role"]) for each in await items(viewer("GET", "/teams"))] == [
        (own, "viewer")
    ]
    [member] = await items(viewer("GET", f"/teams/{own}/members"))
    assert (member["email"], member["is_from_group"]) == (viewer.user["email"], False)
    for team, status in [(own, 403), (other, 404)]:
        assert await viewer.status("PATCH", f"/teams/{team}", name="New") == status
        assert await viewer.status("DELETE", f"/teams/{team}") == status
        assert await viewer.status("PUT", member_path(team, viewer), role="manager") == status
    for path in (f"/teams/{other}", f"/teams/{other}/members"):
        assert (await viewer("GET", path)).json() == (await viewer("GET", "/teams/99")).json()
    assert await reads_all.status("GET", f"/teams/{own}") == 200
    assert await reads_all.status("GET", f"/teams/{own}/members") == 403


async def test_managing_users_alone_opens_no_team(staff, team_with):
    helpdesk, team = await staff.join_with("users:read", "users:write"), await team_with("HR")
    assert await helpdesk.status("POST", "/teams", name="Mine") == 403
    assert await helpdesk.status("PUT", member_path(team, helpdesk), role="viewer") == 404


async def test_a_manager_changes_members_but_not_with_a_limited_key(staff, team_with):
    manager, user = await staff.join("member"), await staff.join()
    team = await team_with("Sales", manager=manager)
    path = member_path(team, user)
    for limit in ({"team": team}, {"permissions": ["links:write"]}, {"expires_at": IN_AN_HOUR}):
        assert await (await manager.make_key(**limit)).status("PUT", path, role="viewer") == 403
    assert await manager.status("PATCH", f"/teams/{team}", name="HR") == 403
    assert await manager.status("PUT", path, role="owner") == 422
    assert await manager.status("PUT", f"/teams/{team}/members/99", role="viewer") == 404
    assert [await manager.status("PUT", path, role="editor") for _ in range(2)] == [200, 200]
    await user.shorten("made")
    expiring = await manager.make_key(expires_at=IN_AN_HOUR)
    roles = ("manager", "viewer")
    assert [await expiring.status("PUT", path, role=role) for role in roles] == [403, 200]
    assert [await manager.status("DELETE", path) for _ in range(2)] == [204, 404]
    assert [await each.status("GET", "/links/made") for each in (user, manager)] == [403, 200]


async def test_a_user_is_in_a_limited_number_of_teams(api, staff, team_with, monkeypatch):
    monkeypatch.setattr(team_members, "MAX_TEAMS_OF_A_USER", 1)
    user = await staff.join()
    first, second = await team_with("Sales", viewer=user), await team_with("HR")
    assert (await api.put(member_path(first, user), json={"role": "editor"})).status_code == 200
    refused = await api.put(member_path(second, user), json={"role": "editor"})
    assert refused.json()["code"] == "too_many_teams"


async def test_deleting_a_team_needs_it_empty_and_opens_nothing(api, staff, team_with):
    user = await staff.join("member")
    team = await team_with("Sales", editor=user)
    key = await user.make_key(team=team)
    await api.patch("/domains/0", json={"teams": [team]})
    await key.shorten("last")
    assert (await api.delete(f"/teams/{team}")).json()["code"] == "team_in_use"
    await key("DELETE", "/links/last")
    assert (await api.delete(f"/teams/{team}")).status_code == 204
    assert await key.status("GET", "/links") == 401
    assert await items(user("GET", "/teams")) == []
    assert await team_with("Sales") != team
    assert await user.status("POST", "/links", url="https://example.com/") == 403
    assert (await api.patch("/domains/0", json={"teams": [team]})).status_code == 200
    await api.patch("/domains/0", json={"teams": None})
    assert await user.status("POST", "/links", url="https://example.com/") == 201


async def test_a_reserved_domain_names_only_teams_that_the_caller_sees(api, staff, team_with):
    user = await staff.join("member")
    sales, hr = await team_with("Sales", editor=user), await team_with("HR")
    assert (await api.patch("/domains/0", json={"teams": [hr, "99"]})).json()["field"] == "teams[1]"
    saved = (await api.patch("/domains/0", json={"teams": [hr, sales, hr]})).json()
    assert saved["teams"] == [sales, hr]
    seen = (await user("GET", "/domains/0")).json()
    assert (seen["is_reserved"], seen["teams"]) == (True, [sales])
    [entry] = await items(api.get("/audit?kind=domain"))
    assert entry["changes"] == {"teams": {"from": None, "to": [sales, hr]}}


async def test_an_auditor_reads_no_entry_of_another_team(api, staff, team_with):
    auditor = await staff.join_with("audit:read")
    own, other = await team_with("Sales", viewer=auditor), await team_with("HR")
    for code, team in [("personal", None), ("own", own), ("secret", other), ("moved", own)]:
        await api.post("/links", json={"url": "https://example.com/", "code": code, "team": team})
    await api.patch("/links/moved", json={"team": other})
    seen = await items(auditor("GET", "/audit?kind=link"))
    assert [(each["subject"], each["team_id"]) for each in seen] == [
        ("own", own),
        ("personal", None),
    ]
    assert await items(auditor("GET", f"/audit?team={other}")) == []
    hidden = await items(api.get(f"/audit?team={other}&kind=link"))
    assert [await auditor.status("GET", f"/audit/{each['id']}") for each in hidden] == [404] * 3
