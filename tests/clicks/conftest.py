from contextlib import closing

import pytest

from hopline.clicks.duckdb import DuckDbClickStore
from hopline.clicks.enrichment import Enricher
from hopline.clicks.spool import SqliteSpool
from hopline.storage.secrets import SqlSecrets


@pytest.fixture
def spool(tmp_path):
    with closing(SqliteSpool(tmp_path / "spool.db", 1 << 20)) as spool:
        yield spool


@pytest.fixture
def store(tmp_path, clock):
    with closing(DuckDbClickStore(tmp_path / "clicks.duckdb", clock)) as store:
        yield store


@pytest.fixture
def enricher(sqlite, clock):
    return Enricher(SqlSecrets(sqlite), clock)
