"""Brings the links database up to the schema that this program uses."""

from pathlib import Path

import sqlalchemy as sa

from hopline.errors import SetupError
from hopline.storage.database import Database

# The newest revision. Knowing it spares a start the import of Alembic.
HEAD = "0001"

_VERSIONS = sa.table("alembic_version", sa.column("version_num"))


def migrate(database: Database) -> None:
    with database.reading() as connection:
        if _revision(connection) == HEAD:
            return
    _upgrade(database)


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_VERSIONS.name):
        return None
    revision: str | None = connection.scalar(sa.select(_VERSIONS))
    return revision


def _upgrade(database: Database) -> None:
    from alembic import command
    from alembic.config import Config

    with database.writing() as connection:
        if (_revision(connection) or "") > HEAD:
            raise SetupError("the links database was written by a newer Hopline; upgrade this one")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        command.upgrade(config, HEAD)
