import random

import pytest

from hopline.clicks.clickhouse.rollups import builder, counting
from hopline.clicks.duckdb.rollups import builder as duckdb_builder
from tests.clicks.rollups.history import FIRST_DAY, History


@pytest.fixture
def small_rollups(engine, clock, monkeypatch):
    """Lower the thresholds, so that a few hundred clicks get every kind of rollup."""
    if engine == "duckdb":
        monkeypatch.setattr(duckdb_builder, "BUSY_CLICKS", 4)
        monkeypatch.setattr(duckdb_builder, "URGENT_CLICKS", 7)
        monkeypatch.setattr(duckdb_builder, "DETAILED_CLICKS", 50)
    else:
        clock.now = FIRST_DAY
        monkeypatch.setattr(builder, "MIN_ROWS", 16)
        monkeypatch.setattr(builder, "MIN_ROWS_FOR_A_TIMELINE", 30)
        monkeypatch.setattr(counting, "BUSY_VISITS", 8)
        monkeypatch.setattr(builder, "LEADER_SHARE", 60)


@pytest.fixture
def history(seed, store, mirror_store, eraser, clock, small_rollups):
    """A store that has clicks of several days, and no rollups yet."""
    history = History(random.Random(seed), store, mirror_store, eraser, clock)
    for change in ("add", "add", "add_imported", "add", "add", "add_late", "add"):
        getattr(history, change)()
    return history
