import pytest

from tests.support.outside import serve_outside


@pytest.fixture
def outside():
    with serve_outside() as outside:
        yield outside
