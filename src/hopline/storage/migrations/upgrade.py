"""Brings the links database up to the schema that this program uses."""

from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from hopline.core.errors import ContentionError, SetupError
from hopline.storage.database import Database
from hopline.storage.partitions import is_partitioned, partition
from hopline.storage.schema import metadata
from hopline.storage.shards import require_current_shards

# The newest revision. Knowing it spares a start the import of Alembic.
HEAD = "0008"

# A migration locks table after table while older processes write, so it can lose a deadlock.
_ATTEMPTS = 3

_VERSIONS = sa.table("alembic_version", sa.column("version_num"))


def migrate(database: Database, partitioned: bool = False) -> None:
    """Apply the missing migrations. Several processes may call this at once.

    With `partitioned`, a new database gets a partitioned `links` table. Raise `SetupError` for a
    database that this program cannot use.
    """
    with database.reading() as connection:
        # Another process may be in the middle of the first start, so only `_upgrade` refuses.
        if _revision(connection) == HEAD and (not partitioned or is_partitioned(connection)):
            return
    for _ in range(_ATTEMPTS - 1):
        with suppress(ContentionError):
            _upgrade(database, partitioned)
            return
    _upgrade(database, partitioned)


def is_migrated(database: Database, partitioned: bool = False) -> bool:
    """Return whether the schema is current. Change nothing, but refuse what `migrate` would.

    Shards are left to `check_shards`, which needs the migration's lock.
    """
    with database.reading() as connection:
        return _usable_revision(connection, partitioned) == HEAD


def revision_in(database: Database) -> str | None:
    """Return the schema's revision, or None if the database is new. Refuse one that is unusable."""
    with database.reading() as connection:
        return _usable_revision(connection, partitioned=False)


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_VERSIONS.name):
        return None
    revision: str | None = connection.scalar(sa.select(_VERSIONS))
    return revision


def _upgrade(database: Database, partitioned: bool) -> None:
    from alembic import command
    from alembic.config import Config

    with database.migrating() as connection:
        is_new = _usable_revision(connection, partitioned) is None
        require_current_shards(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        command.upgrade(config, HEAD)
        if is_new and partitioned:
            partition(connection)


def _usable_revision(connection: sa.Connection, partitioned: bool) -> str | None:
    revision = _revision(connection)
    if revision and revision > HEAD:
        raise SetupError("the links database was written by a newer Hopline; upgrade this one")
    if revision and partitioned and not is_partitioned(connection):
        raise SetupError(
            "PARTITIONED: this database was first started without it; unset it, or move to a new "
            "database with `hopline copy`"
        )
    # Such tables are another program's or, on MySQL, those of a first start that was killed.
    if not revision and (
        taken := metadata.tables.keys() & sa.inspect(connection).get_table_names()
    ):
        raise SetupError(
            f"the links database has tables such as {min(taken)} but no finished Hopline schema; "
            "give Hopline an empty database"
        )
    return revision
