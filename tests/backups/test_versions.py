"""`hopline migrate`, and stores that are newer than the program."""

import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from hopline.core.errors import HoplineError, SetupError
from hopline.ops import migrate
from hopline.ops.doctor import Verdict, examine
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.storage.migrations import upgrade as migrations
from hopline.wiring import admin, edge, worker
from hopline.wiring.child import ChildConfig
from tests.backups.runs import command
from tests.release.installation import unpack
from tests.release.test_stored import RELEASES

NEWER = "written by a newer Hopline; upgrade this one"
STORES = {
    "links.db": (sqlite3.connect, "UPDATE alembic_version SET version_num = '9999'"),
    "spool.db": (sqlite3.connect, "PRAGMA user_version = 99"),
    "clicks.duckdb": (duckdb.connect, "UPDATE progress SET format = 99"),
}


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    folder = tmp_path_factory.mktemp("current")
    command("migrate", "--data", folder)
    command("stats", "--data", folder)
    return folder


@pytest.fixture
def folder(current):
    return shutil.copytree(current, Path("hopline-data"))


@pytest.fixture
def newer(folder, store):
    connect, statement = STORES[store]
    with closing(connect(folder / store)) as connection:
        connection.execute(statement)
        connection.commit()
    return folder


def actions():
    return [step["action"] for step in command("migrate", "--json")]


def test_migrate_makes_a_new_links_database_once():
    assert command("migrate").startswith("created    links database: hopline-data/links.db now has")
    assert actions() == ["unchanged", "skipped", "skipped"]


def test_migrate_leaves_a_running_server_its_clicks(folder):
    assert actions() == ["unchanged"] * 3
    with DataFolder(folder).claimed(insists=True):
        assert actions() == ["unchanged", "skipped", "unchanged"]


def test_migrate_runs_a_later_revision_but_not_under_a_server(folder, monkeypatch):
    scripts = shutil.copytree(Path(migrations.__file__).parent, Path("scripts").absolute())
    (scripts / "versions" / "9000_later.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', {migrations.HEAD!r}\n"
        "def upgrade(): op.execute('CREATE TABLE later (id INTEGER)')\n"
    )
    before = migrations.HEAD
    monkeypatch.setattr(migrations, "__file__", str(scripts / "__init__.py"))
    for module in (migrations, migrate):
        monkeypatch.setattr(module, "HEAD", "9000")
    with DataFolder(folder).claimed(insists=True), pytest.raises(SetupError, match="stop it"):
        command("migrate")
    assert f"went from schema {before} to 9000" in command("migrate")
    with closing(sqlite3.connect(folder / "links.db")) as database:
        assert database.execute("SELECT * FROM later").fetchall() == []


def test_migrate_reports_the_stores_of_a_release_as_migrated():
    (folder := Path("hopline-data")).mkdir()
    unpack(RELEASES[0] / "data.tar.gz", folder)
    assert [actions(), actions()] == [["migrated", "migrated", "unchanged"], ["unchanged"] * 3]


def test_migrate_prepares_a_database_server(postgresql, monkeypatch):
    monkeypatch.setenv("HOPLINE_DATABASE_URL", str(postgresql.new_url()))
    assert [actions()[0], actions()[0]] == ["created", "unchanged"]


def test_migrate_prepares_clickhouse(clickhouse, monkeypatch):
    with clickhouse.database() as url:
        monkeypatch.setenv("HOPLINE_CLICKHOUSE_URL", str(url))
        assert [actions()[1], actions()[1]] == ["created", "unchanged"]


@pytest.mark.parametrize("store", STORES)
def test_commands_refuse_a_newer_store_and_leave_it_as_it_is(newer, store):
    before = (newer / store).read_bytes()
    for arguments in (["migrate"], ["stats"], ["backup", "file"]):
        with pytest.raises(HoplineError, match=NEWER):
            command(*arguments)
    [failure] = [each for each in examine(Settings(data=newer)) if each.verdict is Verdict.FAILED]
    assert NEWER in failure.text
    assert (newer / store).read_bytes() == before


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("role", "store"),
    [(role, store) for role in (admin, worker) for store in STORES]
    + [(edge, "links.db"), (edge, "spool.db")],
    ids=lambda value: getattr(value, "__name__", value),
)
async def test_no_role_starts_on_a_newer_store(newer, role, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setattr(ChildConfig, "listener", lambda self: listener)
        config = ChildConfig(Settings(data=newer), is_alone=True)
        with pytest.raises(SetupError, match=NEWER):
            async with role.running(config):
                pass
