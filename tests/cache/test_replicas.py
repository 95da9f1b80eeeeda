"""Edges and searches on a real PostgreSQL standby."""

import asyncio
from contextlib import closing, contextmanager

import pytest

from hopline.cache import models as cache_models
from hopline.cache.models import Miss
from hopline.cache.store import SqlReplica
from hopline.changefeed.store import ChangeFeed
from hopline.core.errors import UnavailableError
from hopline.ops.doctor import examine
from hopline.settings import Settings
from hopline.storage.migrations.upgrade import migrate
from hopline.wiring.resources import choose_database, installation_id
from tests.support import engines
from tests.support.caches import NEW, OLD, Tap
from tests.support.links import create, walk
from tests.support.ports import free_port
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def servers():
    with engines.postgresql() as primary, engines.postgresql(primary) as standby:
        yield primary, standby


@pytest.fixture
def standby(servers):
    return servers[1]


@pytest.fixture
def database(servers, monkeypatch):
    """Its second replica is a server that is down."""
    monkeypatch.setattr("hopline.storage.servers.PATIENCE", PATIENCE)
    url = servers[0].new_url()
    hosts = f"127.0.0.1:{servers[1].port},127.0.0.1:{free_port()}"
    replicas = url.replace(f"127.0.0.1:{servers[0].port}", hosts)
    with closing(choose_database(Settings(database_url=url, replica_urls=replicas), True)) as both:
        migrate(both)
        installation_id(both)
        yield both


@pytest.fixture
async def replica(database, links):
    """It has the links `a` and `b`."""
    for code in "ab":
        await create(links, OLD, code=code)
    catch_up(database)
    return SqlReplica(database.replicas[0], installation_id(database))


def catch_up(database):
    def is_level():
        try:
            return ChangeFeed(database.replicas[0]).latest() == ChangeFeed(database).latest()
        except UnavailableError:
            return False

    eventually(is_level)


@contextmanager
def paused(standby):
    standby.run("SELECT pg_wal_replay_pause()")
    try:
        eventually(lambda: standby.run("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        yield
    finally:
        standby.run("SELECT pg_wal_replay_resume()")


async def test_a_paused_replica_serves_only_what_has_not_changed(
    standby, replica, links, start_edge
):
    with paused(standby):
        await links.edit("a", {"url": NEW})
        await create(links, NEW, code="c")
        edge = await start_edge(replicas={"standby": replica})
        assert replica.read([(0, "a")])[0, "a"][0].url == OLD
        found = [await edge.find(code) for code in "abc"]
        assert found == [(NEW, "primary"), (OLD, "replica"), (NEW, "primary")]
        await links.delete("b")
        await edge.feed_read()
        assert await edge.find("b") == (Miss.DELETED,)


async def test_a_replica_behind_the_edges_window_is_passed_over(
    standby, replica, links, start_edge, monkeypatch
):
    monkeypatch.setattr(cache_models, "MAX_CHANGES", 2)
    monkeypatch.setattr("hopline.core.backoff.FIRST_PAUSE", 3600)
    with paused(standby):
        await links.edit("a", {"url": NEW})
        for code in "cd":
            await create(links, code=code)
        edge = await start_edge(replicas={"standby": replica})
        assert [await edge.find(code) for code in "ab"] == [(NEW, "primary"), (OLD, "primary")]
    assert edge.cache.counts()["replica_loads"] == 1


async def test_a_dead_replica_is_passed_over_for_a_live_one(
    replica, database, start_edge, monkeypatch
):
    monkeypatch.setattr("hopline.core.backoff.FIRST_PAUSE", 3600)
    dead = SqlReplica(database.replicas[1], installation_id(database))
    edge, found = await start_edge(replicas={"live": replica, "dead": dead}), []
    for _ in range(4):
        edge.cache.forget((0, "a"))
        found.append(await edge.find("a"))
    assert sorted(found) == [(OLD, "primary")] + [(OLD, "replica")] * 3


async def test_another_installations_database_is_not_taken_for_a_replica(
    replica, database, start_edge
):
    edge = await start_edge(replicas={"stranger": SqlReplica(database.replicas[0], "another")})
    assert await edge.find("a") == (OLD, "primary")


async def test_doctor_tells_a_replica_from_a_dead_server_and_a_stranger(servers, replica, database):
    with database.reading() as connection:
        name = connection.exec_driver_sql("SELECT current_database()").scalar()
    ours, standby, dead = (
        f"postgresql://root@127.0.0.1:{port}/{name}"
        for port in (servers[0].port, servers[1].port, free_port())
    )
    with engines.database_at(stranger := servers[0].new_url()) as other:
        migrate(other)
        installation_id(other)
    findings = examine(Settings(database_url=ours, replica_urls=f"{standby}, {dead},{stranger}"))
    found = [(verdict, text) for subject, verdict, text in findings if subject == "replicas"]
    assert [verdict for verdict, _ in found] == ["ok", "failed", "failed"]
    assert ("cannot open" in found[1][1], "no replica" in found[2][1]) == (True, True)


async def test_a_search_waits_for_a_replica_and_runs_there(standby, replica, database, links):
    reads = Tap(database.replicas[0], "read_on_replica")
    assert (await walk(links), reads.calls) == (["b", "a"], [])
    with paused(standby):
        await create(links, NEW, code="c")
        search = asyncio.create_task(walk(links, text="new"))
        await asyncio.sleep(0.05)
    assert (await search, len(reads.calls)) == (["c"], 1)


@pytest.mark.parametrize("fault", ["paused", "frozen"])
async def test_a_search_passes_over_a_replica_that_does_not_catch_up(
    standby, replica, links, monkeypatch, fault
):
    monkeypatch.setattr("hopline.storage.servers.PATIENCE", 0.05)
    with paused(standby):
        await create(links, NEW, code="c")
        if fault == "frozen":
            standby.freeze()
        try:
            assert await walk(links, text="new") == ["c"]
        finally:
            standby.signal("resume")


async def test_a_link_from_a_replica_still_tracks_conversions(database, replica, links):
    await links.edit("a", {"track_conversions": True})
    catch_up(database)
    [(row, _)] = replica.read([(0, "a")]).values()
    assert row.to_cached_link().policy.tracks_conversions
