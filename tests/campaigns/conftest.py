import pytest

from tests.support.campaigns import Campaigns


@pytest.fixture
def campaigns(api):
    return Campaigns(api)


@pytest.fixture
def small_steps(monkeypatch):
    """Makes a sheet of a few rows take several commits and pages. It must precede `admin`."""
    monkeypatch.setattr("hopline.campaigns.service.creating.ROWS_PER_STEP", 3)
    monkeypatch.setattr("hopline.campaigns.service.campaigns.ROWS_IN_A_COMMIT", 4)
    monkeypatch.setattr("hopline.campaigns.service.downloads.ROWS_PER_PAGE", 5)
    monkeypatch.setattr("hopline.campaigns.service.downloads.ROWS_PER_PART", 2)
