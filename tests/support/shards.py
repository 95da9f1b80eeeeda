"""Databases whose links are partitioned, or sharded by the recipes in deploy/shards."""

from contextlib import contextmanager
from pathlib import Path

from deploy import shards
from deploy.shards.__main__ import spread, upgrade
from hopline.core.service_urls import DATABASE_SCHEMES, ServiceUrl
from hopline.storage.migrations.upgrade import migrate
from tests.support import engines
from tests.support.prerequisites import give_up


@contextmanager
def spider_coordinator():
    """Yield a MariaDB server that runs with the shipped spider.cnf."""
    lines = Path(shards.__file__).with_name("spider.cnf").read_text().splitlines()
    options = [f"--{line.replace(' ', '')}" for line in lines if " = " in line]
    # This lets the server's own databases be its shards.
    options.append("--spider-same-server-link")
    # With `--loose-`, a server without Spider starts too, so we can ask whether it has the plugin.
    with engines.mariadb(
        *(each.replace("--spider", "--loose-spider") for each in options)
    ) as server:
        if not server.run("SELECT 1 FROM information_schema.engines WHERE engine = 'SPIDER'"):
            give_up("MariaDB lacks the Spider plugin (mariadb-plugin-spider on Debian)")
        yield server


def partitioned_url(server):
    """Create a database with partitioned links, and return its URL."""
    with engines.database_at(url := server.new_url()) as database:
        migrate(database, partitioned=True)
    return url


def shard(url, shard_urls):
    """Spread a database's links over the shards, and return its URL."""
    spread(_parsed(url), list(map(_parsed, shard_urls)))
    return url


def upgrade_shards(url, shard_urls):
    """Bring a database's shards up to the schema, and return the lines that the tool prints."""
    return list(upgrade(_parsed(url), list(map(_parsed, shard_urls))))


def _parsed(url):
    return ServiceUrl.parse(url, DATABASE_SCHEMES)


def sharded_url(coordinator, servers):
    """Create a database with a new shard on each of the servers, and return its URL."""
    return shard(coordinator.new_url(), [server.new_url() for server in servers])
