"""The console's pages for teams, and what teams add to those for keys, domains and the log."""

import html
import re

import pytest
from msgspec.structs import replace

from tests.support.console import field_errors, text_of

pytestmark = pytest.mark.anyio


async def test_a_manager_adds_a_member_by_email_and_cannot_rename(staff, team_with, console_of):
    manager, user = await staff.join(), await staff.join()
    path = f"/teams/{await team_with('Sales', manager=manager)}"
    console, email = await console_of(manager), user.user["email"]
    for typed in ("nobody@example.com", manager.user["email"], "no address"):
        refused = await console.submit(f"{path}/members", email=typed, role="viewer")
        assert list(field_errors(refused)) == ["email"]
    added = await console.submit(f"{path}/members", email=f" {email.upper()}", role="editor")
    page = await console.follow(added)
    assert f"Added {email}." in text_of(page)
    assert "/invitations?team=" in page.text
    assert "Rename" not in text_of(page)
    assert (await console.submit(path, name="HR")).status_code == 403


async def test_a_stale_page_does_not_bring_back_a_removed_member(api, staff, team_with, console):
    user = await staff.join()
    path = f"/teams/{await team_with('Sales', editor=user)}/members"
    await console.submit(f"{path}/{user.user['id']}/delete")
    stale = await console.submit(f"{path}/{user.user['id']}", role="manager")
    assert "not a member" in text_of(stale)
    assert (await api.get(path)).json()["items"] == []


async def test_without_teams_only_an_administrator_is_offered_them(staff, console, console_of):
    member = await console_of(await staff.join("member"))
    assert 'href="/teams"' not in (await member.get("/keys")).text
    assert 'href="/teams"' in (await console.get("/keys")).text
    for path in ("/keys/new", "/domains/0", "/domains", "/audit"):
        assert "team" not in text_of(await console.get(path)).lower()


async def test_saving_a_domain_keeps_a_team_that_another_tab_added(api, team_with, console):
    first, second, third = [await team_with(name) for name in ("Sales", "HR", "Legal")]
    await api.patch("/domains/0", json={"teams": [first, third]})
    await console.submit("/domains/0", teams=[second], **{"was.teams": first})
    assert (await api.get("/domains/0")).json()["teams"] == [second, third]
    assert "Reserved HR, Legal" in text_of(await console.get("/domains"))
    await api.delete(f"/teams/{third}")
    assert f"Deleted team #{third}" in text_of(await console.get("/domains/0"))


async def test_the_log_names_keys_owners_and_teams_also_once_deleted(
    api, staff, team_with, console
):
    user, heir = await staff.join("member"), await staff.join("member")
    team = await team_with("Sales", editor=user)
    await (await user.make_key(team=team)).shorten("sale")
    await api.patch("/links/sale", json={"owner": heir.user["id"], "team": None})
    await api.delete("/links/sale")
    await api.post("/links/sale/restore")
    await api.delete(user.path)
    await api.delete(f"/teams/{team}")
    text = text_of(await console.get("/audit"))
    emails = f"Owner {user.user['email']} → {heir.user['email']}"
    for words in ("with the API key made", emails, "Team Sales → Not set", "Restored", "Joined"):
        assert words in text
    assert not re.search(r"#\d", text)
    await api.delete("/links/sale?erase=true")
    text = text_of(await console.get("/audit?kind=link"))
    assert "Erased" in text
    assert "example.com/" not in text


async def test_the_command_offered_with_a_new_key_works_with_it(api, team_with, console):
    team = await team_with("Sales")
    for fields, method in [
        ({"scope": "all"}, "POST"),
        ({"scope": "all", "team": team}, "POST"),
        ({"scope": "read"}, "GET"),
        ({"scope": "read", "team": team}, "GET"),
        ({"scope": "some", "permissions": ["metrics:read"]}, "GET"),
    ]:
        page = html.unescape((await console.submit("/keys/new", name="a", **fields)).text)
        secret = re.search('id="secret">([^<]+)', page)[1]
        verb, path = re.search(r"<pre>curl (?:-X (\w+) )?\S+/api/v1(\S+)", page).groups("GET")
        body = {"url": "https://example.com/"} if verb == "POST" else None
        sent = await api.request(
            verb, path, json=body, headers={"Authorization": f"Bearer {secret}"}
        )
        assert (verb, sent.is_success) == (method, True)


async def test_the_console_makes_no_key_or_role_that_can_do_nothing(api, staff, console):
    for permissions in ([], ["links:read_all"]):
        refused = await console.submit("/keys/new", name="a", scope="some", permissions=permissions)
        assert list(field_errors(refused)) == ["permissions"]
    refused = await console.submit(f"/keys/new?user_id={(await staff.join()).user['id']}", name="a")
    assert "could do nothing" in text_of(refused)
    assert list(field_errors(await console.submit("/roles/-/new", name="a"))) == ["permissions"]
    await console.submit("/roles/-/new", name="reader", scope="read")
    granted = (await api.get("/roles/reader")).json()["permissions"]
    assert "links:read" in granted
    assert not any("write" in each for each in granted)


@pytest.mark.parametrize("role", ["admin", "viewer"])
async def test_the_list_counts_only_members_that_one_may_see(staff, team_with, console_of, role):
    await team_with("Sales", editor=await staff.join())
    text = text_of(await (await console_of(await staff.join(role))).get("/teams"))
    assert ("Sales 1" if role == "admin" else "Sales —") in text


async def test_an_email_that_a_manager_could_have_claimed_joins_another_team_only_by_id(
    admin, staff, team_with, console
):
    claimed = (await staff.join()).user
    with admin.worker.backends.accounts.writing() as tables:
        tables.users.put(replace(tables.users.first(id=int(claimed["id"])), is_email_unproven=True))
    path = f"/teams/{await team_with('HR')}/members"
    refused = await console.submit(path, email=claimed["email"], role="viewer")
    assert f"type its id, {claimed['id']}" in field_errors(refused)["email"]
    added = await console.submit(path, email=claimed["id"], role="viewer")
    assert f"Added {claimed['email']}." in text_of(await console.follow(added))
