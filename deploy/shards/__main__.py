"""Spread the links of the database in HOPLINE_DATABASE_URL over shards, or upgrade its shards."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

import sqlalchemy as sa

from deploy.shards import postgres_fdw, spider
from hopline.core.errors import SetupError
from hopline.core.service_urls import DATABASE_SCHEMES, ServiceUrl
from hopline.settings import Settings
from hopline.settings_loader import load_settings
from hopline.storage.database import Database
from hopline.storage.migrations.upgrade import migrate, revision_in
from hopline.storage.schema import links
from hopline.storage.shards import is_sharded, require_current_shards
from hopline.wiring.resources import choose_database, startup_errors

MAX_SHARDS = 64


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m deploy.shards", description=__doc__, fromfile_prefix_chars="@"
    )
    parser.add_argument(
        "shards", nargs="+", metavar="URL", help="of a shard's database; or @FILE, with one a line"
    )
    parser.add_argument(
        "--upgrade",
        action="store_true",
        help="give existing shards the columns and indexes that this version needs",
    )
    options = parser.parse_args(arguments)
    try:
        shards = list(map(_parse, filter(str.strip, options.shards)))
        if (coordinator := load_settings().database_url) is None:
            raise SetupError("set HOPLINE_DATABASE_URL to the coordinator's database")
        if options.upgrade:
            for line in upgrade(coordinator, shards):
                sys.stdout.write(f"{line}\n")
        else:
            spread(coordinator, shards)
            sys.stdout.write(f"{coordinator} now keeps its links on {len(shards)} shards\n")
    except SetupError as error:
        sys.exit(f"error: {error.detail}")


def spread(coordinator: ServiceUrl, shards: Sequence[ServiceUrl]) -> None:
    """Create `links` on each shard, and make the coordinator's table forward to them.

    After a failure the shards are empty again, so the command can be repeated.
    """
    if not 2 <= len(shards) <= MAX_SHARDS:
        raise SetupError(f"name 2 to {MAX_SHARDS} shards")
    _require_one_engine(coordinator, shards)
    recipe = postgres_fdw if _is_postgres(coordinator) else spider
    with startup_errors(coordinator), _database_at(coordinator) as database:
        migrate(database)
    with _changing(coordinator) as connection:
        _require_no_links(connection)
        recipe.prepare(connection, shards)
    with ExitStack() as undo:
        for shard in shards:
            _make_table(shard)
            undo.callback(_drop_table, shard)
        with _changing(coordinator) as connection, recipe.attaching(connection, shards):
            _require_no_links(connection)
        undo.pop_all()


def upgrade(coordinator: ServiceUrl, shards: Sequence[ServiceUrl]) -> Iterator[str]:
    """Add the columns and indexes that each shard's `links` lacks, and yield a line for each shard.

    The coordinator is left to the next start, and an older Hopline can keep running. Nothing is
    dropped or rewritten, so the command can be repeated.
    """
    _require_one_engine(coordinator, shards)
    with startup_errors(coordinator), _database_at(coordinator) as database:
        revision_in(database)  # This refuses the database of a newer Hopline.
    with _changing(coordinator) as connection:
        if not is_sharded(connection):
            raise SetupError(f"{coordinator} has no shards, so it needs no step before a start")
    for shard in shards:
        with _changing(shard) as connection:
            if sa.inspect(connection).get_table_names() != [links.name]:
                raise SetupError(f"{shard} is no shard, which has `links` as its only table")
    for shard in shards:
        added = _complete_table(shard)
        yield f"{shard} now has {', '.join(added)}" if added else f"{shard} is up to date"
    # Only the coordinator knows whether the operator has left out a shard.
    with _changing(coordinator) as connection:
        require_current_shards(connection)
    yield f"the shards of {coordinator} are ready for this version"


def _require_one_engine(coordinator: ServiceUrl, shards: Sequence[ServiceUrl]) -> None:
    if any(_is_postgres(shard) != _is_postgres(coordinator) for shard in shards):
        raise SetupError("the coordinator and its shards must be of one engine")


def _parse(text: str) -> ServiceUrl:
    try:
        return ServiceUrl.parse(text, DATABASE_SCHEMES)
    except ValueError as error:
        raise SetupError(f"for each shard, {error}") from None


def _is_postgres(url: ServiceUrl) -> bool:
    return url.scheme.startswith("postgres")


def _database_at(url: ServiceUrl) -> AbstractContextManager[Database]:
    return closing(choose_database(Settings.model_construct(database_url=url), writes_much=False))


@contextmanager
def _changing(url: ServiceUrl) -> Iterator[sa.Connection]:
    """Yield a connection for schema changes, and turn the server's errors into SetupError."""
    with (
        startup_errors(url),
        _database_at(url) as database,
        database.migrating() as connection,
    ):
        try:
            yield connection
        except sa.exc.DBAPIError as error:
            # Leave out the statement, which may hold a password.
            reason = str(error.orig).partition("\n")[0]
            raise SetupError(f"{url} refused: {reason}") from None


def _require_no_links(connection: sa.Connection) -> None:
    if connection.scalar(sa.select(links.c.code).limit(1)) is not None:
        raise SetupError(
            "this database has links; shard a new one, and move them there with `hopline copy`"
        )


def _make_table(shard: ServiceUrl) -> None:
    with _changing(shard) as connection:
        if sa.inspect(connection).get_table_names():
            raise SetupError(f"{shard} has tables; give each shard an empty database of its own")
        links.create(connection)


def _complete_table(shard: ServiceUrl) -> list[str]:
    """Add what the shard's `links` lacks, and return the names of those columns and indexes."""
    added = []
    with _changing(shard) as connection:
        present = {each["name"] for each in sa.inspect(connection).get_columns(links.name)}
        for column in links.c:
            if column.name not in present:
                definition = sa.schema.CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {links.name} ADD COLUMN {definition}")
                added.append(column.name)
    # On PostgreSQL a new column locks out readers until its commit, and an index can take long.
    for index in sorted(links.indexes, key=lambda index: str(index.name)):
        with _changing(shard) as connection:
            if not sa.inspect(connection).has_index(links.name, str(index.name)):
                index.create(connection)
                added.append(str(index.name))
    return added


def _drop_table(shard: ServiceUrl) -> None:
    with _changing(shard) as connection:
        links.drop(connection)


if __name__ == "__main__":
    main(sys.argv[1:])
