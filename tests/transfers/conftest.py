import httpx
import pytest

from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.wiring.admin import open_admin
from tests.support.processes import KEY


@pytest.fixture
def send(api):
    """Imports a file through the API, as the operator or as a member of `staff`."""

    async def send(content, by=None, status=200, **query):
        headers = {"Authorization": f"Bearer {by.key['key']}"} if by else {}
        body = content.encode() if isinstance(content, str) else content
        answer = await api.post("/imports", content=body, params=query, headers=headers)
        assert answer.status_code == status, answer.text
        return answer.json()

    return send


@pytest.fixture
def stored(api):
    async def stored():
        links = (await api.get("/links", params={"limit": 1000})).json()["items"]
        return {link["code"]: link for link in links}

    return stored


@pytest.fixture
async def elsewhere(tmp_path_factory, clock):
    """A second installation."""
    folder = tmp_path_factory.mktemp("elsewhere")
    DataFolder(folder).prepare()
    with open_admin(
        Settings(data=folder, admin_key=KEY, base_url="https://sho.rt"), clock
    ) as admin:
        transport, headers = httpx.ASGITransport(admin.app), {"Authorization": f"Bearer {KEY}"}
        async with httpx.AsyncClient(
            transport=transport, base_url="http://admin/api/v1", headers=headers
        ) as client:
            yield client
