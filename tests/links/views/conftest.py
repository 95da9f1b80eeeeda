from types import SimpleNamespace

import pytest


@pytest.fixture
def add_team(api):
    """Creates a team whose members have these roles, by `Holder`, and returns its id."""

    async def add(name, roles=None):
        team = (await api.post("/teams", json={"name": name})).raise_for_status().json()
        for member, role in (roles or {}).items():
            path = f"/teams/{team['id']}/members/{member.user['id']}"
            (await api.put(path, json={"role": role})).raise_for_status()
        return team["id"]

    return add


@pytest.fixture
async def firm(staff, add_team):
    """Sales has a manager, an editor and a viewer, of whom only the manager has a role besides.

    The manager also edits in Print, and nobody is in HR.
    """
    boss, editor, reader = await staff.join("member"), await staff.join(), await staff.join()
    return SimpleNamespace(
        boss=boss,
        editor=editor,
        reader=reader,
        sales=await add_team("Sales", {boss: "manager", editor: "editor", reader: "viewer"}),
        print=await add_team("Print", {boss: "editor"}),
        hr=await add_team("HR"),
    )
