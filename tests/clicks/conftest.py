from contextlib import closing

import pytest

from hopline.clicks.clickhouse.cluster.cluster import Cluster
from hopline.clicks.clickhouse.cluster.store import ShardedClickStore
from hopline.clicks.clickhouse.eraser import ClickHouseEraser
from hopline.clicks.clickhouse.mirror import ClickHouseMirror
from hopline.clicks.clickhouse.reader import ClickHouseClickReader
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.duckdb.database import DuckDbFile
from hopline.clicks.duckdb.eraser import DuckDbEraser
from hopline.clicks.duckdb.mirror import DuckDbMirror
from hopline.clicks.duckdb.reader import DuckDbClickReader
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.clicks.enrichment import Enricher
from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.queue.spool import Spool
from hopline.core.service_urls import CLICKHOUSE_SCHEMES, ServiceUrl
from hopline.storage.installation import Secrets
from tests.support.clicks import batch


@pytest.fixture
def spool(tmp_path):
    with closing(Spool(tmp_path / "spool.db", 1 << 20)) as spool:
        yield spool


@pytest.fixture
def file(tmp_path):
    with closing(DuckDbFile(tmp_path / "clicks.duckdb", 256 << 20)) as file:
        yield file


@pytest.fixture
def url(clickhouse):
    with clickhouse.database() as url:
        yield ServiceUrl.parse(url, CLICKHOUSE_SCHEMES)


@pytest.fixture
def server(url):
    with closing(SingleServer(url)) as server:
        yield server


@pytest.fixture
def definition(clickhouse):
    with clickhouse.cluster(shards=3) as definition:
        yield definition


@pytest.fixture
def sharded(definition):
    """A cluster of three shards, each of which is a database."""
    url = ServiceUrl.parse(definition.url(), CLICKHOUSE_SCHEMES)
    with closing(Cluster(url, definition.name)) as cluster:
        yield cluster


@pytest.fixture
def distributed(url):
    """A cluster of one shard, which is read through real `Distributed` tables."""
    with closing(Cluster(url, "once")) as cluster:
        yield cluster


@pytest.fixture
def engine():
    """Changed by parametrising a test with this name."""
    return "duckdb"


@pytest.fixture
def storage(request, engine):
    return request.getfixturevalue({"duckdb": "file", "clickhouse": "server"}.get(engine, engine))


@pytest.fixture
def store(engine, storage, clock):
    if engine == "duckdb":
        return DuckDbClickStore(storage, clock, run_length=100)
    return (ClickHouseClickStore if engine == "clickhouse" else ShardedClickStore)(storage, clock)


@pytest.fixture
def reader(engine, storage):
    return ClickHouseClickReader(storage) if engine != "duckdb" else DuckDbClickReader(storage)


@pytest.fixture
def mirror_store(engine, storage, store, clock):
    return ClickHouseMirror(storage, clock) if engine != "duckdb" else DuckDbMirror(storage, store)


@pytest.fixture
def eraser(engine, storage, store, clock):
    if engine != "duckdb":
        return ClickHouseEraser(storage, clock)
    return DuckDbEraser(storage, store)


@pytest.fixture
def report(reader):
    return lambda *arguments, **keywords: reader.report(ClickFilter(*arguments, **keywords), top=10)


@pytest.fixture
def enricher(sqlite, clock):
    return Enricher(None, Secrets(sqlite), clock, limits_new_headers=True)


@pytest.fixture
def enriched(enricher):
    return lambda *clicks: enricher.enrich(batch(*clicks))
