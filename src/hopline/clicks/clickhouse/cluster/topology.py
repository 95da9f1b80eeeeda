"""Reads a cluster's servers and what they hold, and refuses what would give wrong counts."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from more_itertools import all_unique, flatten, map_reduce

from hopline.clicks.clickhouse.database import ClickHouse, Connection, database_of
from hopline.clicks.clickhouse.tables import CLICKS, CLUSTER_DEFINITIONS, DEFINITIONS, SHARD_VIEW
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.service_urls import ServiceUrl

# The feed's cursor grows with the shards, and must fit into a URL.
MAX_SHARDS = 64

_MEMBERS = """
SELECT shard_num, host_name, default_database FROM system.clusters
WHERE cluster = {cluster:String} ORDER BY shard_num, replica_num
"""
_KEEPER_PATHS = """
SELECT table, zookeeper_path FROM system.replicas WHERE database = currentDatabase()
"""


class Members(NamedTuple):
    """The servers of one shard."""

    cluster: str
    number: int  # counted from 1
    urls: Sequence[ServiceUrl]  # of its replicas
    has_own_databases: bool  # the cluster's definition names each replica's database


class Contents(NamedTuple):
    """What one server holds of Hopline's."""

    url: ServiceUrl
    number: int | None  # of the shard as which it was set up
    # Each table's path in Keeper, which is empty if the table is not replicated.
    tables: Mapping[str, str]

    @property
    def is_single_server(self) -> bool:
        """Whether it has been used without `CLICKHOUSE_CLUSTER`, and never with it."""
        return self.number is None and CLICKS in self.tables


def read_members(server: ClickHouse, cluster: str, url: ServiceUrl) -> list[Members]:
    """Ask a server for a cluster's shards.

    ClickHouse knows only its members' native ports, so each is given the HTTP port of `url`.
    """
    if not (rows := server.rows(_MEMBERS, {"cluster": cluster})):
        raise SetupError(
            f"ClickHouse at {url} has no cluster named {cluster}; "
            "check CLICKHOUSE_CLUSTER against its table system.clusters"
        )
    options = {name: value for name, value in url.options.items() if name != "database"}

    def url_of(row: Sequence[str]) -> ServiceUrl:
        _, host, database = row
        hosts = ((host, url.hosts[0][1]),)
        return replace(url, hosts=hosts, path=database or database_of(url), options=options)

    urls = map_reduce(rows, lambda row: row[0], url_of)
    if len(urls) > MAX_SHARDS:
        raise SetupError(f"the cluster {cluster} has more than {MAX_SHARDS} shards")
    if not all_unique(map(str, flatten(urls.values()))):
        raise SetupError(
            f"the cluster {cluster} names one host twice with the same database; "
            "give each replica a host name or a default_database of its own"
        )
    has_own_databases = {bool(database) for *_, database in rows}
    if len(has_own_databases) > 1:
        raise SetupError(f"give all replicas of the cluster {cluster} a default_database, or none")
    return [Members(cluster, number, each, any(has_own_databases)) for number, each in urls.items()]


def read_contents(url: ServiceUrl) -> Contents:
    """Look at a server without changing it."""
    with closing(Connection(url)) as server:
        names = {name for (name,) in server.rows("SHOW TABLES")}
        paths = {row[0]: row[1] for row in server.rows(_KEEPER_PATHS)}
        number = (
            server.rows(f"SELECT number FROM {SHARD_VIEW}")[0][0] if SHARD_VIEW in names else None
        )
    ours = sorted(names & (DEFINITIONS.keys() | CLUSTER_DEFINITIONS.keys()))
    return Contents(url, number, {name: paths.get(name, "") for name in ours})


def survey(members: Members) -> list[Contents]:
    """Return the checked contents of those of a shard's replicas that answer.

    Raises `UnavailableError` if a silent replica may be the only one with the shard's clicks.
    """
    found, outage = [], None
    for url in members.urls:
        try:
            found.append(read_contents(url))
        except UnavailableError as error:
            outage = error
    for contents in found:
        _check(contents, members)
    if outage and not any(contents.number for contents in found):
        raise outage
    return found


def _check(contents: Contents, members: Members) -> None:
    place = f"ClickHouse at {contents.url}"
    if contents.number not in (None, members.number):
        raise SetupError(
            f"{place} was shard {contents.number} of the cluster, and is now listed as shard "
            f"{members.number}; keep the shards in their order, and add new ones at the end"
        )
    if contents.is_single_server and members.number != 1:
        raise not_listed_first(contents)
    plain = [table for table, path in contents.tables.items() if not path]
    if plain and len(members.urls) > 1:
        raise SetupError(
            f"{place} has other replicas, but these tables are not replicated: {', '.join(plain)}; "
            "convert them with ATTACH TABLE … AS REPLICATED"
        )


def not_listed_first(contents: Contents) -> SetupError:
    """Return the error for a single server that the cluster does not have as its first shard."""
    return SetupError(
        f"ClickHouse at {contents.url} already holds clicks, so list it as the first shard"
    )
