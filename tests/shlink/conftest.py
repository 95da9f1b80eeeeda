import pytest

from tests.support.processes import KEY
from tests.support.shlink import Shlink


@pytest.fixture
def rest(admin):
    return Shlink(admin, KEY)


@pytest.fixture
def rest_of(admin):
    """For a member of `staff`."""
    return lambda holder: Shlink(admin, holder.key["key"])


@pytest.fixture
async def other_domain(api, monkeypatch):
    monkeypatch.setattr("hopline.domains.service.SPREADING_TIME", 0)
    (await api.post("/domains", json={"host": "go.example"})).raise_for_status()
    return "go.example"
