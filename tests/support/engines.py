"""Real PostgreSQL and MariaDB servers, on loopback, for the tests of the SQL stores."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.waiting import PATIENCE, eventually


def find_program(name, *folders):
    """A user's machine may lack a server. CI may not."""
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def postgresql():
    initdb = find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))
    with _folder() as folder:
        port = free_port()
        _run([initdb, "-D", folder, "-A", "trust", "-U", "postgres", "-E", "UTF8", "-N"], folder)
        command = [Path(initdb).with_name("postgres"), "-D", folder, "-h", "127.0.0.1", "-F"]
        command += ["-p", port, "-k", ""]
        url = f"postgresql+psycopg://postgres@127.0.0.1:{port}/postgres"
        yield from _serve(command, folder, url, signal.SIGQUIT)


@contextmanager
def mariadb():
    server = find_program("mariadbd", "/usr/sbin")
    with _folder() as folder:
        port = free_port()
        options = ["--no-defaults", f"--datadir={folder}", "--innodb-log-file-size=16M"]
        options += [f"--tmpdir={folder}", "--innodb-flush-log-at-trx-commit=0"]
        _run([find_program("mariadb-install-db"), *options, "--skip-test-db"], folder)
        command = [server, *options, f"--port={port}", "--bind-address=127.0.0.1"]
        command += [f"--socket={folder}/socket", "--skip-grant-tables"]
        yield from _serve(
            command, folder, f"mysql+pymysql://root@127.0.0.1:{port}/", signal.SIGKILL
        )


def _user():
    """Neither server runs as root."""
    return "nobody" if os.geteuid() == 0 else None


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory() as folder:
        if _user():
            shutil.chown(folder, _user())
        yield folder


def _run(command, folder):
    done = subprocess.run(command, user=_user(), cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def _serve(command, folder, url, stop_signal):
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT")
    process = subprocess.Popen(
        list(map(str, command)), user=_user(), cwd=folder, stderr=subprocess.DEVNULL
    )
    try:
        eventually(lambda: _accepts(engine))
        yield engine
    finally:
        engine.dispose()
        process.send_signal(stop_signal)
        process.wait(PATIENCE)


def _accepts(engine):
    try:
        engine.connect().close()
    except sa.exc.OperationalError:
        return False
    return True
