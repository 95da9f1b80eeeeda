import pytest

from tests.support.company import found_company


@pytest.fixture
async def company(admin, api, staff, team_with, clock):
    return await found_company(admin, api, staff, team_with, clock)
