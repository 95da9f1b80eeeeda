"""Spread the links of a new database, the one in HOPLINE_DATABASE_URL, over shards."""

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
from hopline.storage.migrations.upgrade import migrate
from hopline.storage.schema import links
from hopline.wiring.resources import choose_database, startup_errors

MAX_SHARDS = 64


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m deploy.shards", description=__doc__, fromfile_prefix_chars="@"
    )
    parser.add_argument(
        "shards", nargs="+", metavar="URL", help="of an empty database; or @FILE, with one a line"
    )
    texts = filter(str.strip, parser.parse_args(arguments).shards)
    try:
        shards = list(map(_parse, texts))
        if (coordinator := load_settings().database_url) is None:
            raise SetupError("set HOPLINE_DATABASE_URL to the coordinator's database")
        spread(coordinator, shards)
    except SetupError as error:
        sys.exit(f"error: {error.detail}")
    sys.stdout.write(f"{coordinator} now keeps its links on {len(shards)} shards\n")


def spread(coordinator: ServiceUrl, shards: Sequence[ServiceUrl]) -> None:
    """Create `links` on each shard, and make the coordinator's table forward to them.

    After a failure the shards are empty again, so the command can be repeated.
    """
    if not 2 <= len(shards) <= MAX_SHARDS:
        raise SetupError(f"name 2 to {MAX_SHARDS} shards")
    if any(_is_postgres(shard) != _is_postgres(coordinator) for shard in shards):
        raise SetupError("the coordinator and its shards must be of one engine")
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


def _drop_table(shard: ServiceUrl) -> None:
    with _changing(shard) as connection:
        links.drop(connection)


if __name__ == "__main__":
    main(sys.argv[1:])
