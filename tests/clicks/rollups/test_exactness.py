"""Reports equal a plain count of the clicks, however far the rollups have been built."""

import random

import pytest

from tests.clicks.rollups.history import History, answers

CHANGES = [
    *("add", "add", "add", "add_late", "add_late", "add_imported", "repeat", "retag", "retag"),
    *("erase", "erase", "sweep", "summarise", "compact", "compact", "build", "build"),
]


@pytest.fixture
def history(seed, store, mirror_store, eraser):
    """A store that has clicks of several days, and no rollups yet."""
    history = History(random.Random(seed), store, mirror_store, eraser)
    for change in ("add", "add", "add_imported", "add", "add", "add_late", "add"):
        getattr(history, change)()
    return history


def check(history, reader, reports=2):
    for _ in range(reports):
        click_filter, top = history.random_filter(), history.chance.choice([1, 3, 100])
        found = answers(reader, click_filter, top)
        assert found == history.expected(click_filter, top), (click_filter, top)


@pytest.mark.parametrize("engine", ["duckdb", "clickhouse"])
@pytest.mark.parametrize("seed", [1])
def test_every_part_of_a_report_is_exact_whatever_has_happened(history, reader):
    check(history, reader)
    for change in ("compact", "compact", "build", *history.chance.sample(CHANGES, len(CHANGES))):
        getattr(history, change)()
        check(history, reader)
    history.build()
    check(history, reader, reports=10)
