from datetime import datetime

import pytest


@pytest.fixture(autouse=True)
def in_march(clock):
    clock.now = datetime.fromisoformat("2026-03-02T03:04Z").timestamp()
