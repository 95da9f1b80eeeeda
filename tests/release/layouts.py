"""Puts the links database of a release on any engine, plain, partitioned or sharded."""

from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import sqlalchemy as sa

from hopline.storage.database import SqliteDatabase
from hopline.storage.migrations import upgrade
from hopline.storage.partitions import partition
from tests.support import engines
from tests.support.databases import ENGINES, PARTITIONED
from tests.support.shards import shard

COORDINATORS = {"fdw": "postgresql", "spider": "spider_coordinator"}
SHARDED = list(COORDINATORS)
ON_SERVERS = [*ENGINES[1:], *PARTITIONED, *SHARDED]


@dataclass
class Layout:
    """The empty databases for one installation."""

    url: str
    is_partitioned: bool = False
    shards: list[str] = field(default_factory=list)


def new_layout(name, request):
    """Create the databases for one of the layouts in `ON_SERVERS`."""
    server = request.getfixturevalue(COORDINATORS.get(name, name.removeprefix("partitioned_")))
    if name == "fdw":
        server.require_extension("postgres_fdw")
    shards = [server.new_url() for _ in range(3 * (name in SHARDED))]
    return Layout(server.new_url(), name in PARTITIONED, shards)


def move_as_released(file, layout):
    """Move the rows of a release's links.db into the layout, with that release's schema."""
    with closing(SqliteDatabase(file)) as source:
        _create_schema(layout, upgrade.revision_in(source))
        with (
            source.reading() as old,
            engines.database_at(layout.url) as target,
            target.writing() as new,
        ):
            (stored := sa.MetaData()).reflect(old)
            for table in stored.tables.values():
                _copy_rows(table, old, new)
    file.unlink()


@contextmanager
def links_as(table):
    """Have the code that partitions and shards `links` take another version's table."""
    with (
        patch("hopline.storage.partitions.links", table),
        patch("deploy.shards.__main__.links", table),
    ):
        yield


def _create_schema(layout, revision):
    with patch.object(upgrade, "HEAD", revision), engines.database_at(layout.url) as database:
        upgrade.migrate(database)
        with database.reading() as connection:
            links = sa.Table("links", sa.MetaData(), autoload_with=connection)
        with links_as(links):
            if layout.is_partitioned:
                with database.migrating() as connection:
                    partition(connection)
            if layout.shards:
                shard(layout.url, layout.shards)


def _copy_rows(table, old, new):
    untyped = sa.table(table.name, *map(sa.column, table.c.keys()))
    new.execute(untyped.delete())
    if rows := old.execute(table.select()).mappings().all():
        new.execute(untyped.insert(), rows)
    if rows and new.dialect.name == "postgresql" and table.primary_key.c.keys() == ["id"]:
        sequence = sa.func.pg_get_serial_sequence(table.name, "id")
        new.execute(sa.select(sa.func.setval(sequence, max(row["id"] for row in rows))))
