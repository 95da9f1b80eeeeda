import uuid

import pytest

from tests.support.processes import HOPLINE, Server, environment, run
from tests.support.staff import PASSWORD
from tests.support.terminals import Terminal


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cli")


@pytest.fixture(scope="session")
def server(folder):
    with Server(folder) as server:
        yield server


@pytest.fixture
def member(server):
    """The settings of a new user, who sees no other test's links."""
    fields = {"email": f"{uuid.uuid4()}@example.com", "name": "User", "password": PASSWORD}
    user = server.api.post("/users", json=fields | {"roles": ["member"]}).json()
    key = server.api.post("/keys", json={"name": "tests", "user_id": user["id"]}).json()
    return {"url": server.admin_url, "key": key["key"]}


@pytest.fixture
def hopline(member, tmp_path):
    return lambda *arguments, typed="": run(*arguments, cwd=tmp_path, typed=typed, **member)


@pytest.fixture
def on_terminal(member, tmp_path):
    def start(*arguments, columns=80):
        return Terminal([*HOPLINE, *arguments], tmp_path, environment(**member), columns)

    return start
