"""ClickHouse's real engine on loopback, behind a stand-in for its HTTP layer."""

import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.ports import free_port
from tests.support.prerequisites import find_installed, find_program
from tests.support.servers import Server
from tests.support.waiting import PATIENCE

FRONT = Path(__file__).with_name("clickhouse_front.py")


class ClickHouseServer(Server):
    """A process that runs ClickHouse's engine, chdb, behind `clickhouse_front.py`."""

    def __init__(self, python, folder):
        port = free_port()
        super().__init__([python, "-P", FRONT, Path(folder, "data"), port], folder, port)
        self._url = f"http://127.0.0.1:{port}"

    def new_url(self):
        """Create an empty database, and return its URL."""
        self.run(f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
        return f"{self._url}/{name}"

    @contextmanager
    def database(self):
        """Yield the URL of an empty database, and drop that afterwards."""
        yield (url := self.new_url())
        self.run(f"DROP DATABASE {url.rpartition('/')[2]} SYNC")

    @contextmanager
    def cluster(self, shards):
        """Yield a new `DatabaseCluster` with this many shards, and drop it afterwards."""
        cluster = DatabaseCluster(self, self._url)
        cluster.define(*([f"shard{number}"] for number in range(1, shards + 1)))
        yield cluster
        for database in cluster.databases:
            self.run(f"DROP DATABASE IF EXISTS {database} SYNC")

    def engine_seconds(self):
        """Return the CPU time that the engine has used, background merges included."""
        return float(httpx.get(self._url, timeout=PATIENCE, trust_env=False, verify=False).text)

    def run(self, statement):
        """Run a statement, and return its answer as text."""
        options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
        response = httpx.post(self._url, content=statement, **options)
        assert response.is_success, response.text
        return response.text

    def is_ready(self):
        try:
            self.run("SELECT 1")
        except httpx.ConnectError:
            return False
        return True


class DatabaseCluster:
    """A cluster whose replicas are databases of one server, and at first `shard1` and so on."""

    def __init__(self, server, url):
        self._server, self._url = server, url
        self.name = f"cluster{uuid.uuid4().hex}"
        self.databases = set()

    def database(self, replica):
        return f"{self.name}_{replica}"

    def url(self, replica="shard1"):
        return f"{self._url}/{self.database(replica)}"

    def define(self, *shards):
        """Replace the cluster's definition. Each shard is a list of its replicas' names."""
        rows = [
            (self.name, shard, number, "127.0.0.1", self.database(replica))
            for shard, replicas in enumerate(shards, 1)
            for number, replica in enumerate(replicas, 1)
        ]
        for *_, database in rows:
            self._server.run(f"CREATE DATABASE IF NOT EXISTS {database}")
            self.databases.add(database)
        self._server.run(
            f"ALTER TABLE default.clusters DELETE WHERE cluster = '{self.name}' "
            "SETTINGS mutations_sync = 1"
        )
        if rows:
            self._server.run(f"INSERT INTO default.clusters VALUES {str(rows)[1:-1]}")

    @contextmanager
    def down(self, replica):
        """Make every statement on a replica fail."""
        self._server.run(f"RENAME DATABASE {self.database(replica)} TO down_{self.name}")
        yield
        self._server.run(f"RENAME DATABASE down_{self.name} TO {self.database(replica)}")


@contextmanager
def clickhouse_server():
    """Yield a running `ClickHouseServer` on a temporary folder."""
    python = find_program(str(find_installed("clickhouse") / "bin/python"))
    with tempfile.TemporaryDirectory() as folder:
        server = ClickHouseServer(python, folder)
        try:
            server.start()
            yield server
        finally:
            server.kill()
