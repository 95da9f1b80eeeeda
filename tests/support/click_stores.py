"""Fixtures that put `api`, `admin` and `edge` on either click store.

A test file imports `settings`, and `engine` too unless all its tests are parametrised with it.
"""

import pytest

on_each_store = pytest.mark.parametrize("engine", ["duckdb", "clickhouse"])


@pytest.fixture
def engine():
    """The click store's name. Changed by parametrising a test with this name."""
    return "duckdb"


@pytest.fixture
def settings(request, engine):
    """The settings that choose the click store, which is empty."""
    if engine == "duckdb":
        yield {}
        return
    with request.getfixturevalue("clickhouse").database() as url:
        yield {"clickhouse_url": url}
