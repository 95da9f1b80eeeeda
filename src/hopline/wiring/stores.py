"""What every process opens."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hopline.errors import SetupError, UnavailableError
from hopline.links.codes import CodeRules
from hopline.settings import Settings
from hopline.storage.database import Database, SqliteDatabase
from hopline.storage.folder import DataFolder
from hopline.storage.migrations import migrate


@contextmanager
def open_database(folder: DataFolder) -> Iterator[Database]:
    with closing(SqliteDatabase(folder.links)) as database:
        with needed_to_start(folder.links):
            migrate(database)
        yield database


@contextmanager
def needed_to_start(store: object) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise SetupError(f"cannot open {store}: {reason}") from None


def code_rules(settings: Settings) -> CodeRules:
    return CodeRules(settings.code_length, settings.reserved_words)
