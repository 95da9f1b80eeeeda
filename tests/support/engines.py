"""Real PostgreSQL, MariaDB and MySQL servers, on loopback."""

import os
import shutil
import signal
import tempfile
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

from hopline.settings import Settings
from hopline.storage import schema
from hopline.storage.migrations.upgrade import migrate
from hopline.wiring.resources import choose_database
from tests.support.ports import free_port
from tests.support.prerequisites import (
    find_installed,
    find_program,
    give_up,
    last_lines,
    require_success,
    require_version,
)
from tests.support.waiting import PATIENCE, eventually, freeze


def database_at(url):
    """Open the links database at a URL, as a context manager that closes it."""
    return closing(choose_database(Settings(database_url=url), writes_much=True))


class SqlServer:
    """A PostgreSQL, MariaDB or MySQL server that a test can kill, freeze and start again."""

    def __init__(self, command, folder, port, scheme):
        self.folder, self.port, self._command = folder, port, command
        self._start_of_url = f"{scheme}://root@127.0.0.1:{port}/"
        driver = "+psycopg" if scheme == "postgresql" else "+pymysql"
        own_database = "postgres" if scheme == "postgresql" else ""
        url = self._start_of_url.replace(scheme, scheme + driver) + own_database
        self._engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        self.reused_url = None
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        log, is_first = Path(self.folder, "test.log"), self._process is None
        with log.open("w") as output:
            log.chmod(0o644)  # pg_basebackup copies it, as the server's user
            command = list(map(str, self._command))
            self._process = psutil.Popen(command, user=_user(), cwd=self.folder, stderr=output)
        eventually(lambda: self._process.poll() is not None or self._accepts())
        if is_first and self._process.poll() is not None:
            give_up(f"{Path(command[0]).name} does not start: {last_lines(log.read_text())}")
        assert self._process.poll() is None, log.read_text()

    def kill(self):
        # PostgreSQL frees its shared memory only if it is asked to quit.
        self.signal("resume")
        if self._engine.dialect.name == "postgresql":
            with suppress(psutil.NoSuchProcess):
                self._process.send_signal(signal.SIGQUIT)
        else:
            self.signal("kill")
        self.wait_until_ended()

    def wait_until_ended(self):
        self._process.wait(PATIENCE)

    @contextmanager
    def killed(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.signal("resume")

    def freeze(self):
        freeze(self._process.pid)
        for child in self._process.children():
            with suppress(psutil.NoSuchProcess):
                freeze(child.pid)

    def signal(self, deed):
        """Call psutil's `resume` or `kill` on each of the server's processes."""
        with suppress(psutil.NoSuchProcess):
            for process in [self._process, *self._process.children()]:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, deed)()

    def run(self, statement):
        """Run a statement in autocommit mode, and return its rows if it has any."""
        with self._engine.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def set_read_only(self, is_read_only):
        """Make the server refuse writes or take them again, as in a switchover."""
        if self._engine.dialect.name == "mysql":
            self.run(f"SET GLOBAL read_only = {is_read_only}")
            return
        value = "on" if is_read_only else "off"
        with self._engine.connect() as connection:
            run = connection.exec_driver_sql
            run(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            run("SELECT pg_reload_conf()")
        # The server signals its open sessions before it accepts a new one with the new value.
        eventually(lambda: self.run("SHOW default_transaction_read_only") == [(value,)])

    def require_extension(self, name):
        """Give up unless this PostgreSQL has the extension."""
        if not self.run(f"SELECT 1 FROM pg_available_extensions WHERE name = '{name}'"):
            give_up(f"PostgreSQL lacks {name}, which is in its contrib package")

    def new_url(self):
        """Create a database without tables, and return its URL."""
        self.run(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
        return self._start_of_url + name

    def emptied_database(self):
        """Return a context manager for the server's one reusable database, freshly emptied."""
        self.reused_url = self.reused_url or self.new_url()
        return emptied(self.reused_url)

    def _accepts(self):
        try:
            return self.run("SELECT 1")
        except sa.exc.OperationalError:
            return False


@contextmanager
def emptied(url):
    """Yield the database as it is just after its migrations.

    Emptying a database is several times quicker than making a new one.
    """
    with database_at(url) as database:
        migrate(database)
        with database.writing() as connection:
            _empty(connection)
        yield database


def _empty(connection):
    """Remove all rows, with DELETE where possible, because TRUNCATE makes new files."""
    run, names = connection.exec_driver_sql, [*schema.metadata.tables, "search_index"]
    if connection.dialect.name == "postgresql":
        run("; ".join(f"DELETE FROM {name}" for name in names))
        run("SELECT setval(oid::regclass, 1, false) FROM pg_class WHERE relkind = 'S'")
    else:
        for name in names:
            has_counted = "AUTO_INCREMENT=" in run(f"SHOW CREATE TABLE {name}").one()[1]
            run(f"TRUNCATE {name}" if has_counted else f"DELETE FROM {name}")
    connection.execute(schema.changes.insert().values((0, 0.0, 0, "")))
    connection.execute(schema.counters.insert().values([("feed", 0), ("blocklist", 0)]))


@contextmanager
def postgresql(primary=None):
    """Yield a running PostgreSQL server. If `primary` is given, the server is its standby."""
    newest_first = sorted(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin"), reverse=True)
    programs = Path(find_program("initdb", *newest_first)).resolve().parent
    require_version(programs / "postgres", "15")
    with server_folder() as folder:
        if primary:
            source = f"postgresql://root@127.0.0.1:{primary.port}"
            _run([programs / "pg_basebackup", "-d", source, "-D", folder, "-RN", "-cfast"], folder)
        else:
            _run([programs / "initdb", "-D", folder, "-Atrust", "-Uroot", "-EUTF8", "-N"], folder)
        command = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-F", "-k", folder]
        with SqlServer([*command, "-p", port := free_port()], folder, port, "postgresql") as server:
            yield server


@contextmanager
def mariadb(*further_options):
    program, install = find_program("mariadbd", "/usr/sbin"), find_program("mariadb-install-db")
    require_version(program, "10.11")
    with server_folder() as folder:
        options = [*_mysql_options(folder), "--innodb-log-file-size=16M"]
        _run([install, *options, "--skip-test-db"], folder)
        options += ["--skip-grant-tables", "--skip-ssl", *further_options]
        with _mysql_server([program, *options], folder) as server:
            yield server


@contextmanager
def mysql(*further_options):
    program = find_installed("mysql") / "bin/mysqld"
    with server_folder() as folder:
        options = [*_mysql_options(folder), "--mysqlx=OFF", "--skip-log-bin"]
        options += ["--performance-schema=OFF", "--innodb-doublewrite=OFF"]
        _run([program, *options, "--initialize-insecure"], folder)
        with _mysql_server([program, *options, *further_options], folder) as server:
            yield server


def _mysql_options(folder):
    durability = "--innodb-flush-log-at-trx-commit=0"
    return ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", durability]


def _mysql_server(command, folder):
    place = [f"--port={(port := free_port())}", "--bind-address=127.0.0.1", f"--socket={folder}/s"]
    return SqlServer(command + place, folder, port, "mysql")


def _user():
    """Return the user to run servers as, or None for this one. Servers refuse to run as root."""
    return "nobody" if os.geteuid() == 0 else None


@contextmanager
def server_folder():
    """Make a temporary folder that belongs to the user whom servers run as."""
    with tempfile.TemporaryDirectory() as folder:
        if _user():
            try:
                shutil.chown(folder, _user())
            except (OSError, LookupError) as error:
                give_up(f"servers refuse to run as root, and cannot run as {_user()}: {error}")
        yield folder


def _run(command, folder):
    purpose = f"run {Path(command[0]).name} as {_user() or 'this user'}"
    require_success(command, purpose, user=_user(), cwd=folder)
