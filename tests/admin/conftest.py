import httpx
import pytest

from hopline.settings import Settings
from hopline.storage.folder import DataFolder
from hopline.wiring.admin import open_admin
from tests.support.processes import KEY


@pytest.fixture
def settings():
    """Changed by parametrising a test with this name."""
    return {}


@pytest.fixture
async def api(tmp_path, clock, settings):
    DataFolder(tmp_path).prepare()
    settings = Settings(
        **{"data": tmp_path, "admin_key": KEY, "base_url": "https://sho.rt"} | settings
    )
    with open_admin(settings, clock) as admin:
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(admin.app),
            base_url="http://admin/api/v1",
            headers={"Authorization": f"Bearer {KEY}"},
        ) as client:
            yield client
