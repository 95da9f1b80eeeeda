import os
import uuid
from contextlib import closing

import pytest
import sqlalchemy as sa
from hypothesis import settings

from hopline.storage.database import Database, SqliteDatabase
from hopline.storage.migrations import migrate
from tests.support import engines
from tests.support.links import open_links
from tests.support.waiting import FakeClock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HOPLINE_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(scope="session")
def postgresql():
    with engines.postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with engines.mariadb() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    with closing(SqliteDatabase(tmp_path / "links.db")) as database:
        migrate(database)
        yield database


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database(request):
    """An empty links database on each engine."""
    server = request.getfixturevalue(request.param)
    if request.param == "sqlite":
        yield server
        return
    name = f"test_{uuid.uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine = sa.create_engine(
        server.url.set(database=name), paramstyle="format", isolation_level="READ COMMITTED"
    )
    with closing(Database(engine)) as database:
        migrate(database)
        yield database


@pytest.fixture
def links(database, clock):
    with open_links(database, clock) as service:
        yield service
