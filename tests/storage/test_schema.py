from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from hopline.core.errors import SetupError
from hopline.storage.database import SqliteDatabase
from hopline.storage.migrations import upgrade as migrations
from hopline.storage.schema import metadata


def test_the_migrations_make_the_schema_that_the_code_uses(database):
    # The full-text table differs between the engines, so `metadata` does not describe it.
    options = {"include_name": lambda name, *_: name != "search_index"}
    with database.reading() as connection:
        assert (
            compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        )


def test_head_is_the_newest_migration():
    scripts = ScriptDirectory(Path(migrations.__file__).parent)
    assert scripts.get_heads() == [migrations.HEAD]


def test_links_can_be_sharded_by_code(database):
    with database.reading() as connection:
        schema = sa.inspect(connection)
        assert schema.get_pk_constraint("links")["constrained_columns"][0] == "code"
        assert not [index for index in schema.get_indexes("links") if index["unique"]]
        assert not [key for table in metadata.tables for key in schema.get_foreign_keys(table)]


def test_a_database_from_a_newer_program_is_refused(sqlite):
    with sqlite.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer Hopline"):
        migrations.migrate(sqlite)


def test_several_starts_can_meet_on_a_new_file(tmp_path):
    def start(_):
        with closing(SqliteDatabase(tmp_path / "links.db")) as database:
            migrations.migrate(database)
            with database.reading() as connection:
                return connection.exec_driver_sql("SELECT count(*) FROM changes").scalar()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(start, range(4))) == [1] * 4
