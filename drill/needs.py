"""The servers that each run needs, so that a drill can name all missing ones before it starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.prerequisites import INSTALLED, find_installed, find_program


class Need(NamedTuple):
    """A program that a run needs, with the command that installs it."""

    name: str
    find: Callable[[], object]  # raises pytest's skip or failure if the program is missing
    remedy: str


POSTGRES = Need(
    "PostgreSQL",
    partial(find_program, "initdb", *Path("/usr/lib/postgresql").glob("*/bin")),
    "apt-get install postgresql",
)
REDIS = Need(
    "Redis",
    partial(find_program, "redis-server", INSTALLED / "valkey/bin"),
    "apt-get install redis-server",
)
MARIADB = Need(
    "MariaDB", partial(find_program, "mariadbd", "/usr/sbin"), "apt-get install mariadb-server"
)
MYSQL = Need("MySQL", partial(find_installed, "mysql"), "make .servers/mysql.done")
CLICKHOUSE = Need(
    "ClickHouse", partial(find_installed, "clickhouse"), "make .servers/clickhouse.done"
)
JAVA = Need("Java", partial(find_program, "java"), "apt-get install default-jre-headless")
KAFKA = Need(
    "Kafka", partial(find_installed, "kafka"), "apt-get install maven && make .servers/kafka.done"
)

NEEDS_OF_SITES = {
    "machine": [],
    "mixed": [POSTGRES],
    "redis": [POSTGRES, REDIS],
    "cluster": [POSTGRES, REDIS, CLICKHOUSE],
    "kafka": [MARIADB, JAVA, KAFKA, CLICKHOUSE],
    "mysql": [MYSQL, CLICKHOUSE],
    "redis-cluster": [POSTGRES, REDIS, CLICKHOUSE],
}


def explain_missing(sites):
    """Return what these sites lack and how to install it, or an empty text."""
    needs = dict.fromkeys(need for site in sites for need in NEEDS_OF_SITES[site])
    if not (missing := [need for need in needs if not _is_met(need)]):
        return ""
    possible = [site for site, own in NEEDS_OF_SITES.items() if all(map(_is_met, own))]
    return "\n".join(
        [
            "No drill was started, because this machine lacks:",
            *(f"  {need.name:<11} {need.remedy}" for need in missing),
            f'It has all for `make drill ARGS="{" ".join(possible)}"`.',
        ]
    )


def _is_met(need):
    try:
        need.find()
    except (pytest.skip.Exception, pytest.fail.Exception):
        return False
    return True
