import pytest


@pytest.fixture
def new_team(api):
    """A function that creates a team, with members by their roles, and returns its id."""

    async def create(name="Sales", **members):
        team = (await api.post("/teams", json={"name": name})).raise_for_status().json()
        for role, holder in members.items():
            path = f"/teams/{team['id']}/members/{holder.user['id']}"
            (await api.put(path, json={"role": role})).raise_for_status()
        return team["id"]

    return create
