"""Checks that the shards of `links` have every column that this program uses.

A migration runs only on the coordinator, which accepts a new column whether or not the shards have
it. Nothing would fail until a link was read. `deploy/shards` creates and upgrades the shards.

The coordinator cannot list a shard's columns. So the check makes a scratch table that forwards to
the shard and has all the columns, and reads a row through it.
"""

from contextlib import closing

import sqlalchemy as sa

from hopline.core.errors import SetupError
from hopline.storage.database import Database
from hopline.storage.schema import links

_PROBE = sa.table("shard_probe", *map(sa.column, links.c.keys()))
_FOREIGN_PARTITIONS = """
    SELECT inhrelid::regclass::text, quote_ident(srvname) || ' OPTIONS (' || (
        SELECT string_agg(quote_ident(option_name) || ' ' || quote_literal(option_value), ', ')
        FROM pg_options_to_table(ftoptions)
    ) || ')'
    FROM pg_inherits
    JOIN pg_foreign_table ON ftrelid = inhrelid JOIN pg_foreign_server s ON s.oid = ftserver
    WHERE inhparent = to_regclass('links') ORDER BY inhrelid
"""
_SPIDER_PARTITIONS = """
    SELECT partition_name, CONCAT_WS(', ', NULLIF(table_comment, ''), partition_comment)
    FROM information_schema.tables JOIN information_schema.partitions
        USING (table_schema, table_name)
    WHERE table_schema = DATABASE() AND table_name = 'links' AND tables.engine = 'SPIDER'
    ORDER BY partition_ordinal_position
"""
# How PostgreSQL and MariaDB name a column that a shard lacks.
_UNDEFINED_COLUMN, _UNKNOWN_COLUMN = "42703", 1054


def is_sharded(connection: sa.Connection) -> bool:
    """Return whether `links` forwards to other servers."""
    return bool(_shards(connection))


def check_shards(database: Database) -> None:
    """Refuse the shards that a migration would. Without shards, this takes no lock."""
    with database.reading() as connection:
        if not is_sharded(connection):
            return
    with database.migrating() as connection:
        require_current_shards(connection)


def require_current_shards(connection: sa.Connection) -> None:
    """Raise `SetupError` if `links` has a shard that lacks a column. Leave nothing changed.

    The connection must be that of `Database.migrating`. Every shard must be up.
    """
    is_postgres = connection.dialect.name == "postgresql"
    is_current = _foreign_table_is_current if is_postgres else _spider_partition_is_current
    if outdated := [
        name for name, route in _shards(connection) if not is_current(connection, route)
    ]:
        raise SetupError(
            f"this version needs new columns on {', '.join(outdated)}; run "
            "`python -m deploy.shards --upgrade` with the URL of every shard, as "
            "docs/how-to/shard-the-database.md describes"
        )


def _shards(connection: sa.Connection) -> list[tuple[str, str]]:
    """Return each shard's name, and the text with which a table's definition reaches it."""
    queries = {"postgresql": _FOREIGN_PARTITIONS, "mysql": _SPIDER_PARTITIONS}
    query = queries.get(connection.dialect.name)
    return [(row[0], row[1]) for row in connection.exec_driver_sql(query)] if query else []


def _foreign_table_is_current(connection: sa.Connection, route: str) -> bool:
    with closing(connection.begin_nested()):  # Closing rolls the scratch table back.
        connection.exec_driver_sql(
            f"CREATE FOREIGN TABLE {_PROBE.name} ({_text_columns(connection)}) SERVER {route}",
            execution_options={"no_parameters": True},
        )
        try:
            connection.execute(sa.select(_PROBE).limit(1)).all()
        except sa.exc.DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) == _UNDEFINED_COLUMN:
                return False
            raise
    return True


def _spider_partition_is_current(connection: sa.Connection, route: str) -> bool:
    # Spider drops or replaces only its own table, never the shard's.
    connection.exec_driver_sql(
        f"CREATE OR REPLACE TABLE {_PROBE.name} ({_text_columns(connection)}) "
        "ENGINE SPIDER COMMENT %s",
        (route,),
    )
    try:
        connection.execute(sa.select(_PROBE).limit(1)).all()
    except sa.exc.DBAPIError as error:
        if error.orig and error.orig.args[0] == _UNKNOWN_COLUMN:
            return False
        raise
    finally:
        connection.exec_driver_sql(f"DROP TABLE {_PROBE.name}")
    return True


def _text_columns(connection: sa.Connection) -> str:
    """Return the definitions of the columns of `links`, in a type that takes any value."""
    kind = "text" if connection.dialect.name == "postgresql" else "longblob"
    quote = connection.dialect.identifier_preparer.quote
    return ", ".join(f"{quote(column.name)} {kind}" for column in _PROBE.c)
