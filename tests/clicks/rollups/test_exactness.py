"""Reports equal a plain count of the clicks, however far the rollups have been built."""

import pytest

from tests.clicks.rollups.history import answers

CHANGES = [
    *("add", "add", "add", "add_late", "add_late", "add_imported", "repeat", "retag", "retag"),
    *("erase", "erase", "sweep", "summarise", "compact", "compact", "build", "build"),
]


def check(history, reader, reports=2):
    for _ in range(reports):
        click_filter, top = history.random_filter(), history.chance.choice([1, 3, 100])
        found = answers(reader, click_filter, top)
        assert found == history.expected(click_filter, top), (click_filter, top)


@pytest.mark.timeout(900)  # about two minutes on a cluster of ClickHouse, on an idle machine
@pytest.mark.parametrize(
    ("seed", "engine"),
    [
        *((1, engine) for engine in ("duckdb", "clickhouse", "sharded", "distributed")),
        *(pytest.param(seed, "duckdb", marks=pytest.mark.thorough) for seed in (2, 3, 4)),
    ],
)
def test_every_part_of_a_report_is_exact_whatever_has_happened(history, reader):
    check(history, reader)
    for change in ("compact", "compact", "build", *history.chance.sample(CHANGES, len(CHANGES))):
        getattr(history, change)()
        check(history, reader)
    history.build()
    check(history, reader, reports=10)
