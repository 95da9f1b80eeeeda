"""What a database on a server must get over."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

import psycopg
import pymysql
import pytest
import sqlalchemy as sa

from drill.relay import Relay
from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import HOUR
from hopline.core.concurrency import retried
from hopline.core.errors import SetupError, UnavailableError
from hopline.settings import Settings
from hopline.storage import servers
from hopline.storage.installation import Counters
from hopline.storage.migrations.upgrade import is_migrated, migrate
from hopline.storage.mysql_risks import crash_risks
from hopline.storage.schema import counters
from hopline.wiring.resources import open_database
from tests.support.engines import database_at
from tests.support.ports import free_port
from tests.support.servers import make_certificate
from tests.support.waiting import eventually


@pytest.fixture(params=["postgresql", "mariadb", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def database(server):
    with server.emptied_database() as database:
        yield database


def raise_counter(connection, name):
    connection.execute(counters.update().filter_by(name=name).values(value=counters.c.value + 1))


def use_every_pool(database):
    assert len(ChangeFeed(database).starting_at(0, 1)) == 1
    assert ChangeFeed(database).latest().position == 0
    assert len(Counters(database).reserve("any", 2)) == 2


def test_several_starts_can_meet_on_an_empty_database(server):
    url = server.new_url()

    def start(_):
        with database_at(url) as database:
            migrate(database)
            with database.reading() as connection:
                return connection.execute(counters.select().order_by("name")).all()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(start, range(4))) == [[("blocklist", 0), ("feed", 0)]] * 4


def test_another_programs_tables_are_left_alone(server):
    with database_at(server.new_url()) as database:
        assert not is_migrated(database)
        with database.writing() as connection:
            connection.exec_driver_sql("CREATE TABLE users (id INTEGER)")
        with pytest.raises(SetupError, match="users"):
            migrate(database)
        with database.reading() as connection:
            assert sa.inspect(connection).get_table_names() == ["users"]


def test_the_loser_of_a_deadlock_tries_again(database):
    both_hold_one, attempts = threading.Barrier(2), []

    @retried
    def raise_both(first, second):
        attempts.append(first)
        with database.writing() as connection:
            raise_counter(connection, first)
            if attempts.count(first) == 1:
                both_hold_one.wait()
            raise_counter(connection, second)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(raise_both, ("feed", "blocklist"), ("blocklist", "feed")))
    with database.reading() as connection:
        assert connection.scalars(sa.select(counters.c.value)).all() == [2, 2]
    assert len(attempts) > 2


def test_a_restart_of_the_server_is_an_outage_and_then_forgotten(server, database):
    use_every_pool(database)
    server.kill()
    try:
        with pytest.raises(UnavailableError):
            Counters(database).reserve("any", 1)
    finally:
        server.start()
    with server.emptied_database():  # the test's servers do not sync their commits
        use_every_pool(database)


def test_a_frozen_server_is_an_outage_too(server, monkeypatch):
    monkeypatch.setattr(servers, "FETCH_LIMIT", 1)
    with server.emptied_database() as database:
        use_every_pool(database)
        server.freeze()
        try:
            with pytest.raises(UnavailableError):
                ChangeFeed(database).starting_at(0, 1)
        finally:
            server.signal("resume")
        use_every_pool(database)


@contextmanager
def after_a_cut(server):
    """A database whose idle connections the network has dropped without a word."""
    with Relay(server.port) as relay, server.emptied_database():
        url = server.reused_url.replace(f":{server.port}/", f":{relay.port}/")
        with database_at(url) as database:
            use_every_pool(database)
            with relay.cut(drops=True):
                pass
            yield database


def test_a_dropped_connection_does_not_get_a_whole_statements_time(server, monkeypatch):
    monkeypatch.setattr(servers, "STATEMENT_LIMIT", HOUR)
    monkeypatch.setattr(servers, "PING_LIMIT", 0.2)
    with after_a_cut(server) as database:
        assert len(Counters(database).reserve("any", 2)) == 2


def test_a_read_that_meets_a_dropped_connection_spares_the_other_pools(postgresql, monkeypatch):
    monkeypatch.setattr(servers, "FETCH_LIMIT", 1)
    monkeypatch.setattr(servers, "PING_LIMIT", HOUR)
    with after_a_cut(postgresql) as database:
        use_every_pool(database)


def test_a_server_that_is_down_is_passed_over_for_the_next(server):
    with database_at(server.new_url().replace("@", f"@127.0.0.1:{free_port()},")) as database:
        assert not is_migrated(database)


def test_a_read_only_server_is_not_taken_for_the_primary(server):
    with database_at(server.new_url()) as database:
        with stepping_down(server) as step_down:
            step_down()
            with pytest.raises(UnavailableError) as refusal:
                is_migrated(database)
        assert "read-only" in str(refusal.value.__cause__)
        assert not is_migrated(database)


@contextmanager
def stepping_down(server):
    """Yield a function that makes the server read-only. That does not stop root's writes."""
    try:
        yield lambda: server.set_read_only(True)
    finally:
        server.set_read_only(False)


def read_through_the_pool(database):
    with database.reading() as connection:
        return connection.execute(counters.select()).all()


@pytest.mark.parametrize(
    "use",
    [
        lambda database: ChangeFeed(database).latest(),
        lambda database: ChangeFeed(database).starting_at(5, 1),
        read_through_the_pool,
        lambda database: Counters(database).reserve("any", 1),
    ],
    ids=["rows", "no rows", "read", "write"],
)
def test_open_connections_do_not_use_a_primary_that_has_stepped_down(server, database, use):
    use(database)
    with stepping_down(server) as step_down:
        step_down()
        with pytest.raises(UnavailableError):
            use(database)
    use(database)


def test_a_transaction_is_not_committed_on_a_primary_that_has_stepped_down(server, database):
    def write(step_down):
        with database.writing() as connection:
            raise_counter(connection, "feed")
            step_down()

    with stepping_down(server) as step_down, pytest.raises(UnavailableError):
        write(step_down)
    assert dict(read_through_the_pool(database))["feed"] == 0


@pytest.mark.parametrize(
    ("server", "driver"), [("postgresql", psycopg), ("mysql", pymysql)], indirect=["server"]
)
def test_a_commit_that_races_with_a_switchover_is_not_acknowledged(
    server, database, driver, monkeypatch
):
    commit = driver.Connection.commit
    with stepping_down(server) as step_down:
        monkeypatch.setattr(driver.Connection, "commit", lambda own: (step_down(), commit(own)))
        with pytest.raises(UnavailableError):
            Counters(database).reserve("any", 1)


@pytest.mark.parametrize(
    ("defaults", "is_primary"),
    [
        ({"DATABASE {}": "on"}, False),
        ({"ROLE root IN DATABASE {}": "true"}, False),
        ({"DATABASE {}": "on", "ROLE root IN DATABASE {}": "off"}, True),
        ({"DATABASE template1": "on", "ROLE other": "on"}, True),
    ],
)
def test_open_connections_heed_a_read_only_default_that_new_ones_would_get(
    postgresql, defaults, is_primary
):
    with postgresql.emptied_database() as database, ExitStack() as undo:
        use_every_pool(database)
        postgresql.run("CREATE ROLE other")
        undo.callback(postgresql.run, "DROP ROLE other")
        for scope, value in defaults.items():
            alter = "ALTER " + scope.format(postgresql.reused_url.rpartition("/")[2])
            postgresql.run(f"{alter} SET default_transaction_read_only = {value}")
            undo.callback(postgresql.run, f"{alter} RESET ALL")
        with nullcontext() if is_primary else pytest.raises(UnavailableError):
            assert ChangeFeed(database).latest().position == 0


def test_a_standby_that_commits_do_not_wait_for_is_a_risk(server):
    def is_warned(url):
        with database_at(url) as database:
            return any("replication is asynchronous" in risk for risk in database.risks())

    assert not is_warned(url := server.new_url())
    assert is_warned(url.replace("@", f"@127.0.0.1:{free_port()},"))


def test_two_servers_that_take_writes_are_a_risk_but_two_names_of_one_are_not(mysql, mariadb):
    def is_warned(port):
        with database_at(url.replace("@", f"@127.0.0.1:{port},")) as database:
            return any("take writes" in risk for risk in database.risks())

    url = mysql.new_url()
    mariadb.run(f"CREATE DATABASE {url.rpartition('/')[2]}")
    assert is_warned(mariadb.port)
    with stepping_down(mariadb) as step_down, Relay(mysql.port) as alias:
        step_down()
        assert not is_warned(mariadb.port)
        assert not is_warned(alias.port)


def test_each_weak_setting_of_semi_synchronous_replication_is_named(mysql):
    def named():
        found = re.findall(r"rpl_semi_sync_source_(\w+)", " ".join(database.risks()))
        return set(found)

    mysql.run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    try:
        with database_at(mysql.new_url()) as database:
            mysql.run("SET GLOBAL rpl_semi_sync_source_wait_point = AFTER_COMMIT")
            mysql.run("SET GLOBAL rpl_semi_sync_source_wait_no_replica = OFF")
            mysql.run("SET GLOBAL rpl_semi_sync_source_enabled = ON")
            assert named() == {"timeout", "wait_point", "wait_no_replica"}
            assert "commits no longer wait" in " ".join(database.risks())
            mysql.run("SET GLOBAL rpl_semi_sync_source_wait_point = AFTER_SYNC")
            mysql.run("SET GLOBAL rpl_semi_sync_source_wait_no_replica = ON")
            mysql.run("SET GLOBAL rpl_semi_sync_source_timeout = 4294967295")
            assert named() == set()
    finally:
        mysql.run("UNINSTALL PLUGIN rpl_semi_sync_source")


@pytest.mark.parametrize(("log_bin", "sync", "risks"), [("ON", 0, 1), ("ON", 1, 0), ("OFF", 0, 0)])
def test_a_binary_log_must_be_synced_at_each_commit(log_bin, sync, risks):
    state = {"innodb_flush_log_at_trx_commit": "1", "log_bin": log_bin, "sync_binlog": str(sync)}
    assert len(list(crash_risks(state))) == risks


def test_a_frozen_writer_does_not_keep_its_locks(postgresql, monkeypatch):
    monkeypatch.setattr("hopline.storage.postgres.SILENCE_LIMIT", 1)

    def hold_the_lock():
        with database.writing() as connection:
            raise_counter(connection, "feed")
            waiting = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"
            eventually(lambda: not postgresql.run(waiting))

    with postgresql.emptied_database() as database, pytest.raises(UnavailableError):
        hold_the_lock()


def test_a_password_may_hold_any_character(mysql):
    url = mysql.new_url()
    mysql.run("CREATE USER IF NOT EXISTS odd IDENTIFIED BY 'p@ss/:?#密'")
    mysql.run("GRANT ALL ON *.* TO odd")
    for password in ("p@ss/:?#密", "p%40ss%2F%3A%3F%23%E5%AF%86"):
        with database_at(url.replace("root", f"odd:{password}")) as database:
            assert not is_migrated(database)


def test_a_user_who_may_not_make_tables_is_told_so(postgresql):
    postgresql.run("CREATE ROLE guest LOGIN")
    with database_at(postgresql.new_url().replace("root", "guest")) as database:
        assert "owner" in database.risks()[0]
        with pytest.raises(SetupError, match="owner"):
            migrate(database)


def test_a_folder_with_clicks_is_refused_another_links_database(installation, admin, postgresql):
    admin.worker.run_inline()
    moved = Settings(data=installation.data, database_url=postgresql.new_url())
    with pytest.raises(SetupError, match="another links database"), open_database(moved):
        pass


def test_mysql_is_spoken_to_over_tls_unasked_and_checked_only_against_a_named_ca(mysql, tmp_path):
    with database_at(url := mysql.new_url()) as database, database.reading() as connection:
        assert connection.exec_driver_sql("SHOW STATUS LIKE 'Ssl_cipher'").one()[1]
    stranger, _ = make_certificate(tmp_path)
    with (
        database_at(f"{url}?ssl_ca={stranger}") as database,
        pytest.raises(UnavailableError) as refused,
    ):
        migrate(database)
    assert "certificate verify failed" in str(refused.value.__cause__)
