"""Invitations, from the API to the page at which they are accepted."""

import asyncio

import pytest

from hopline.core.clock import DAY
from tests.support.console import Console, field_errors, text_of
from tests.support.signing_in import AT_CONSOLE, accept, new_team, team_roles, user_with
from tests.support.staff import PASSWORD

pytestmark = pytest.mark.anyio

EMAIL = "new@example.com"


@pytest.fixture
def settings():
    return AT_CONSOLE


async def invite(api, **fields):
    return (await api.post("/invitations", json={"email": EMAIL} | fields)).json()


async def works(admin, invitation):
    return (await Console(admin).get(invitation["url"])).status_code == 200


async def test_an_invitation_makes_one_member_and_no_get_spends_it(admin, api, staff):
    invitation = await invite(api, email=" New@Example.com")
    assert (invitation["mail"], invitation["expires_at"]) == ("off", "2027-01-22T08:00:00Z")
    page = await Console(admin).get(invitation["url"])
    assert page.headers["referrer-policy"] == "strict-origin"
    short = await Console(admin).submit(invitation["url"], name="N", password="short")
    assert list(field_errors(short)) == ["password"]
    assert await (await accept(admin, invitation["url"])).is_signed_in()
    assert (await user_with(api, EMAIL))["roles"] == ["member"]
    assert not await works(admin, invitation)
    assert (await api.get("/invitations")).json()["items"] == []


async def test_only_one_of_many_at_once_accepts(admin, api, staff):
    url = (await invite(api))["url"]
    tries = [Console(admin).submit(url, name="N", password=PASSWORD) for _ in range(5)]
    assert sorted(each.status_code for each in await asyncio.gather(*tries)) == [303, *[404] * 4]


@pytest.mark.parametrize("settings", [{"admin_url": "https://example.com/console/"}])
async def test_an_address_starts_with_admin_url_whatever_the_host(api):
    made = await api.post("/invitations", json={"email": EMAIL}, headers={"Host": "other.test"})
    assert made.json()["url"].startswith("https://example.com/console/invitation?token=")


async def test_a_token_is_in_no_file_list_or_audit_entry(api, console, tmp_path):
    token = (await invite(api))["url"].partition("=")[2]
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("links.db*"))
    assert EMAIL.encode() in stored
    assert token.encode() not in stored
    for page in (
        await api.get("/invitations"),
        await api.get("/audit"),
        await console.get("/audit"),
    ):
        assert (EMAIL in page.text, token in page.text) == (True, False)


async def test_someone_invited_to_a_team_sees_only_that_team(admin, api, staff):
    manager = await staff.join()
    team = await new_team(api, manager=manager)
    await api.post("/links", json={"url": "https://example.com/ours", "team": team})
    await api.post("/links", json={"url": "https://example.com/others"})
    made = await manager("POST", "/invitations", email=EMAIL, team=team, team_role="viewer")
    links = (await (await accept(admin, made.json()["url"])).get("/links")).text
    assert ("example.com/ours" in links, "example.com/others" in links) == (True, False)
    assert (await user_with(api, EMAIL))["roles"] == []
    assert (await team_roles(api, team))[EMAIL] == "viewer"


async def test_nobody_invites_to_more_than_they_could_give(api, staff):
    manager, editor = await staff.join("member"), await staff.join("member")
    clerk = await staff.join_with("users:read", "users:write")
    team, other = await new_team(api, manager=manager, editor=editor), await new_team(api, "HR")
    narrow = await manager.make_key(permissions=["links:write"])
    expiring = await manager.make_key(expires_at="2030-01-01")
    for caller, fields, status in [
        (manager, {}, 403),
        (manager, {"roles": []}, 403),
        (manager, {"team": team, "roles": ["member"]}, 403),
        (manager, {"team": other}, 404),
        (editor, {"team": team}, 403),
        (narrow, {"team": team}, 403),
        (expiring, {"team": team}, 403),
        (clerk, {"roles": ["admin"]}, 403),
        (clerk, {"team": team}, 404),
    ]:
        assert await caller.status("POST", "/invitations", email=EMAIL, **fields) == status, fields
    assert (await api.get("/invitations")).json()["items"] == []


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"email": "a@b\nBcc: c@d"}, "email"),
        ({"roles": ["king"]}, "roles[0]"),
        ({"team": "x"}, "team"),
        ({"team_role": "editor"}, "team_role"),
    ],
)
async def test_bad_input_names_its_field(api, fields, field):
    problem = await invite(api, **fields)
    assert (problem["status"], problem["field"]) == (422, field)


async def test_an_invitation_never_opens_an_existing_account(admin, api, staff, console_of):
    manager, victim = await staff.join(), await staff.join("admin")
    team, email = await new_team(api, manager=manager), victim.user["email"]
    assert (await invite(api, email=email))["code"] == "email_taken"
    url = (await manager("POST", "/invitations", email=email, team=team)).json()["url"]
    stranger = Console(admin)
    for console, status in [(stranger, 409), (await console_of(manager), 403)]:
        assert (await console.submit(url, name="X", password="another one")).status_code == status
    assert not await stranger.is_signed_in()
    assert (await (await console_of(victim)).submit(url)).status_code == 303
    assert (await team_roles(api, team))[email] == "editor"


async def test_an_invitation_lowers_nobody(api, staff, console_of):
    manager = await staff.join()
    team = await new_team(api, manager=manager)
    made = await invite(api, email=manager.user["email"], team=team, team_role="viewer")
    assert (await (await console_of(manager)).submit(made["url"])).status_code == 303
    assert await team_roles(api, team) == {manager.user["email"]: "manager"}


@pytest.mark.parametrize(
    "event", ["expiry", "revoked", "replaced", "disabled", "demoted", "key revoked", "team deleted"]
)
async def test_an_invitation_ends_with_what_it_rests_on(admin, api, staff, clock, event):
    manager = await staff.join()
    team = await new_team(api, manager=manager)
    made = (await manager("POST", "/invitations", email=EMAIL, team=team)).json()
    assert await works(admin, made)
    match event:
        case "expiry":
            clock.now += 7 * DAY
        case "revoked":
            await manager("DELETE", f"/invitations/{made['id']}")
        case "replaced":
            await invite(api, team=team)
        case "disabled":
            await api.patch(manager.path, json={"enabled": False})
            await api.patch(manager.path, json={"enabled": True})
        case "demoted":
            await api.put(f"/teams/{team}/members/{manager.user['id']}", json={"role": "editor"})
        case "key revoked":
            await api.delete(f"/keys/{manager.key['id']}")
        case "team deleted":
            await api.delete(f"/teams/{team}")
    late = await Console(admin).submit(made["url"], name="N", password=PASSWORD)
    assert (late.status_code, await user_with(api, EMAIL)) == (404, None)
    assert made["id"] not in [
        each["id"] for each in (await api.get("/invitations")).json()["items"]
    ]


async def test_a_deleted_user_cannot_come_back_with_an_old_invitation(admin, api, staff):
    leaver = await staff.join()
    made = await invite(api, email=leaver.user["email"], team=await new_team(api))
    await api.delete(leaver.path)
    assert not await works(admin, made)


async def test_a_manager_lists_and_revokes_only_their_teams_invitations(api, staff, console_of):
    manager = await staff.join()
    team, other = await new_team(api, manager=manager), await new_team(api, "HR")
    hidden = await invite(api, email="hidden@example.com", team=other)
    assert await manager.status("GET", "/invitations") == 403
    assert await manager.status("GET", f"/invitations?team={other}") == 403
    assert await manager.status("DELETE", f"/invitations/{hidden['id']}") == 404
    console, path = await console_of(manager), f"/invitations?team={team}"
    form = {"email": EMAIL, "team": team, "team_role": "editor", "submission_id": "once"}
    first, again = await console.submit(path, **form), await console.submit(path, **form)
    assert "https://admin/invitation?token=" in text_of(first) == text_of(again)
    for each in (path, "/invitations", f"/invitations?team={other}"):
        assert "hidden@" not in (await console.get(each)).text
    assert EMAIL in text_of(await console.get(path))
    [own] = (await manager("GET", path)).json()["items"]
    page = await console.follow(await console.submit(f"/invitations/{own['id']}/delete"))
    assert "No pending invitations" in text_of(page)
