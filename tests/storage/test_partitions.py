import re

import pytest
import sqlalchemy as sa

from hopline.cache.store import RedirectSource
from hopline.core.errors import SetupError
from hopline.settings import Settings
from hopline.storage.bulk import compiled
from hopline.storage.migrations.upgrade import migrate
from hopline.storage.partitions import is_partitioned
from hopline.storage.schema import links as links_table
from hopline.wiring.resources import open_database
from tests.support.databases import PARTITIONED, layouts
from tests.support.links import create, create_all, draft

pytestmark = pytest.mark.anyio

EXPLAIN = {
    "partitioned_postgresql": "EXPLAIN",
    "partitioned_mariadb": "EXPLAIN PARTITIONS",
    "partitioned_mysql": "EXPLAIN FORMAT=TRADITIONAL",
}

on_partitions = pytest.mark.parametrize("database", layouts(*PARTITIONED), indirect=True)


@on_partitions
async def test_partitions_fill_evenly(links, database):
    codes = [f"{number * 7919:x}-promo" for number in range(1000)]
    await create_all(links, [draft(code=code) for code in codes])
    with database.reading() as connection:
        is_postgres = connection.dialect.name == "postgresql"
        part, count = ("links_{}", 16) if is_postgres else ("links PARTITION (p{})", 17)
        queries = [f"SELECT count(*) FROM {part.format(number)}" for number in range(count)]
        sizes = [connection.exec_driver_sql(query).scalar() for query in queries]
    assert sum(sizes) == len(codes)
    assert max(sizes) < 1.5 * len(codes) / count


@on_partitions
async def test_a_redirect_reads_one_partition(links, database, monkeypatch, request):
    link, reads = await create(links), []
    monkeypatch.setattr(database, "fetch", lambda *read: reads.append(read) or [])
    RedirectSource(database).load([link.key])
    [(query, parameters)] = reads
    explain = EXPLAIN[request.node.callspec.params["database"]]
    with database.reading() as connection:
        sql = f"{explain} {compiled(connection.dialect, query)}"
        plan = str(connection.exec_driver_sql(sql, tuple(parameters)).all())
    assert len(set(re.findall(r"\b(?:links_|p)\d+\b", plan))) == 1, plan


@pytest.mark.parametrize("engine", ["postgresql", "mariadb", "mysql"])
def test_the_setting_is_refused_where_it_comes_too_late(engine, request):
    server = request.getfixturevalue(engine)
    with server.emptied_database() as database, pytest.raises(SetupError, match="hopline copy"):
        migrate(database, partitioned=True)


def test_only_the_first_start_needs_the_setting(postgresql, tmp_path):
    url = postgresql.new_url()
    for partitioned in (True, False, True):
        settings = Settings(data=tmp_path, database_url=url, partitioned=partitioned)
        with open_database(settings) as database, database.reading() as connection:
            assert is_partitioned(connection)


@on_partitions
def test_partitions_keep_the_key_and_the_indexes(database):
    with database.reading() as connection:
        schema = sa.inspect(connection)
        assert schema.get_pk_constraint("links")["constrained_columns"] == ["code", "domain_id"]
        names = {index["name"] for index in schema.get_indexes("links")}
    assert names == {index.name for index in links_table.indexes}
