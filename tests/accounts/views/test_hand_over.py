"""The console's steps when a user leaves."""

import pytest

from tests.support.console import field_errors, text_of
from tests.support.signing_in import new_team

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("action", ["switch", "delete"])
async def test_a_leavers_links_are_offered_for_a_hand_over(api, console, staff, action):
    leaver, heir = await staff.join("member"), await staff.join("member")
    team, path = await new_team(api), f"{leaver.path}/hand-over"
    await leaver.shorten("theirs")
    assert (await console.submit(f"{leaver.path}/{action}")).headers["location"] == path
    for owner in ("", "nobody", "nobody@example.com", leaver.user["email"]):
        assert list(field_errors(await console.submit(path, owner=owner))) == ["owner"]
    assert leaver.user["email"] in text_of(await console.get(path))
    assert "unless you choose a team" in field_errors(await console.submit(path))["owner"]
    done = await console.follow(await console.submit(path, owner=heir.user["email"], team=team))
    assert "1 link is handed over." in text_of(done)
    link = (await api.get("/links/theirs")).json()
    assert (link["owner"], link["team"]) == (heir.user["id"], team)
    assert "Nothing to hand over" in text_of(await console.get(path))


async def test_a_deleted_users_links_can_be_found_later(api, console, staff):
    leaver = await staff.join("member")
    await leaver.shorten()
    await api.delete(leaver.path)
    page, path = await console.get("/users/deleted"), f"{leaver.path}/hand-over"
    assert (leaver.user["email"] in text_of(page), path in page.text) == (True, True)
    assert (await console.get(leaver.path)).headers["location"] == path


async def test_a_users_page_shows_their_teams_and_deleting_them_ends_those(api, console, staff):
    user = await staff.join()
    team = await new_team(api, "Spring", manager=user)
    assert "Spring Manager" in text_of(await console.get(user.path))
    await api.delete(user.path)
    [entry, _] = (await api.get("/audit?kind=member")).json()["items"]
    assert (entry["action"], entry["subject"]) == ("delete", user.user["email"])
    assert (await api.get(f"/teams/{team}/members")).json()["items"] == []
