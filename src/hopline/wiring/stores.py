"""What every process opens."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from hopline.errors import SetupError, UnavailableError
from hopline.links.codes import CodeRules
from hopline.links.generation.alphabet import ALPHABETS, BASE36, Alphabet
from hopline.settings import Settings
from hopline.storage.database import Database, SqliteDatabase
from hopline.storage.fixed import fix_setting
from hopline.storage.folder import DataFolder
from hopline.storage.migrations import migrate


@contextmanager
def open_database(folder: DataFolder, writes_much: bool = True) -> Iterator[Database]:
    with closing(SqliteDatabase(folder.links, writes_much)) as database:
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


def fixed_alphabet(settings: Settings, database: Database) -> Alphabet:
    """A change would put stored codes out of reach, or stop those printed in capitals."""
    name = fix_setting(database, "code_alphabet", settings.code_alphabet or "base62")
    if settings.code_alphabet not in (None, name):
        raise SetupError(f"CODE_ALPHABET: it was fixed as {name} at the first start")
    return ALPHABETS[name]


def code_rules(settings: Settings, alphabet: Alphabet) -> CodeRules:
    return CodeRules(settings.code_length, settings.reserved_words, folds_case=alphabet is BASE36)
