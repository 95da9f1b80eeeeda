"""PostgreSQL behind a pooler that gives every transaction another session."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
import sqlalchemy as sa

from hopline.changefeed.store import ChangeFeed
from hopline.core.errors import UnavailableError
from hopline.storage import servers
from hopline.storage.bulk import run_for_each
from hopline.storage.migrations.upgrade import migrate
from hopline.storage.repository import appending
from tests.support import engines
from tests.support.engines import database_at, emptied
from tests.support.pgbouncer import pgbouncer, through
from tests.support.processes import Server, run
from tests.support.waiting import eventually

LIMITS = ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
SHOW_LIMITS = sa.select(*(sa.func.current_setting(sa.literal_column(f"'{x}'")) for x in LIMITS))


@pytest.fixture
def sessions():
    return 3


@pytest.fixture
def pooler(postgresql, sessions):
    with pgbouncer(postgresql, sessions=sessions) as pooler:
        yield pooler


@pytest.fixture
def url(pooler, postgresql):
    return through(pooler, postgresql, postgresql.new_url())


def test_links_are_made_edited_visited_and_counted(url, tmp_path):
    with Server(tmp_path, database_url=url, create_rate=0) as server:
        with ThreadPoolExecutor(6) as threads:
            links = list(threads.map(lambda _: server.create(tags=["a"]), range(30)))
        for link in links:
            target = f"{link['url']}/new"
            server.api.patch(f"/links/{link['code']}", json={"url": target}).raise_for_status()
            assert server.visit(f"/{link['code']}").location == target

        def totals():
            page = server.api.get("/links?tag=a&limit=50").raise_for_status().json()
            return [link["clicks"] for link in page["items"]]

        eventually(lambda: totals() == [1] * 30)
    assert '"level": "error"' not in server.log


@pytest.mark.parametrize("sessions", [1])
def test_each_kind_of_work_has_its_own_limits_and_leaves_nothing_in_the_session(url):
    with database_at(url) as database:
        migrate(database)
        for _ in range(7):  # psycopg would prepare a statement at its sixth use
            assert database.fetch(SHOW_LIMITS, ()) == [("3s", "5s", "15s")]
            for opened, limits in [
                (database.reading, ("15s", "5s", "15s")),
                (database.read_without_timeout, ("0", "0", "15s")),
                (database.writing, ("15s", "5s", "15s")),
                (database.migrating, ("0", "5s", "15s")),
            ]:
                with opened() as connection:
                    assert connection.execute(SHOW_LIMITS).one() == limits
    with psycopg.connect(url, autocommit=True) as other:
        assert [other.execute(f"SHOW {name}").fetchone() for name in LIMITS] == [("0",)] * 3
        assert other.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
        held = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
        assert other.execute(held).fetchall() == []


@pytest.mark.parametrize("sessions", [1])
def test_a_read_gives_its_session_back_to_the_pooler(url):
    with database_at(url) as database, psycopg.connect(url, autocommit=True) as other:
        for _ in range(300):
            database.fetch(SHOW_LIMITS, ())
            with database.reading() as connection:
                assert connection.execute(SHOW_LIMITS).one() == ("15s", "5s", "15s")
        assert other.execute("SELECT 1").fetchone() == (1,)


def test_a_reads_own_transaction_has_its_limits_too(url):
    with (
        database_at(url) as database,
        database.reading() as connection,
        connection.connection.driver_connection.transaction(),
    ):
        assert connection.execute(SHOW_LIMITS).one() == ("15s", "5s", "15s")


def test_a_transaction_that_begins_with_many_rows_has_its_limits_too(url):
    table = sa.table("numbers", sa.column("number"))
    with database_at(url) as database:
        with database.writing() as connection:
            connection.exec_driver_sql("CREATE TABLE numbers (number integer)")
        with database.writing() as connection:
            run_for_each(connection, table.insert(), [(1,), (2,)])
            shown = psycopg.Cursor(connection.connection.dbapi_connection)
            assert shown.execute("SHOW lock_timeout").fetchone() == ("5s",)


def test_the_server_ends_a_slow_read(url, monkeypatch):
    monkeypatch.setattr(servers, "STATEMENT_LIMIT", 1)
    monkeypatch.setattr("hopline.storage.postgres.CLIENT_GRACE", 60)
    with database_at(url) as database:
        with pytest.raises(UnavailableError) as outage, database.reading() as connection:
            connection.exec_driver_sql("SELECT pg_sleep(30)")
        assert "statement timeout" in str(outage.value.__cause__)


def test_several_starts_can_meet_on_an_empty_database(url):
    def start(_):
        with database_at(url) as database:
            migrate(database)
            return ChangeFeed(database).latest().position

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(start, range(3))) == [0] * 3


@pytest.mark.parametrize("fault", ["frozen", "killed"])
def test_a_pooler_that_fails_is_an_outage_and_then_forgotten(url, pooler, fault, monkeypatch):
    monkeypatch.setattr(servers, "FETCH_LIMIT", 1)
    with database_at(url) as database:
        migrate(database)
        feed = ChangeFeed(database)
        assert len(feed.starting_at(0, 1)) == 1
        with getattr(pooler, fault)(), pytest.raises(UnavailableError):
            feed.starting_at(0, 1)
        assert len(feed.starting_at(0, 1)) == 1


def test_statement_mode_fails_the_doctor_with_its_reason(postgresql, tmp_path):
    with database_at(url := postgresql.new_url()) as database:
        migrate(database)
    with pgbouncer(postgresql, mode="statement") as pooler:
        done = run("doctor", cwd=tmp_path, database_url=through(pooler, postgresql, url))
    assert done.returncode == 1
    assert "statement pooling" in " ".join(done.stdout.split())


@pytest.mark.thorough
def test_a_switchover_between_two_poolers_is_followed_at_once():
    """Each pooler goes on greeting its clients as its server once did."""
    with engines.postgresql() as old, emptied(url := old.new_url()), ExitStack() as stack:
        new = stack.enter_context(engines.postgresql(old))
        to_old, to_new = (stack.enter_context(pgbouncer(each)) for each in (old, new))
        psycopg.connect(through(to_new, old, url)).close()
        both = url.replace(f":{old.port}/", f":{to_old.port},127.0.0.1:{to_new.port}/")
        database = stack.enter_context(database_at(both))
        before = ChangeFeed(database).page(0, 9)
        old.set_read_only(True)
        new.run("SELECT pg_promote()")
        with database.writing() as connection, appending(connection) as feed:
            feed.record(feed.next_position(), 1.0, 0, "a")
        after = ChangeFeed(database).page(0, 9)
        assert [change.code for change in after.changes] == ["", "a"]
        assert after.server != before.server
