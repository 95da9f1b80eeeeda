"""Clicks on several shards. Each shard is a database, as `clickhouse_front` explains."""

from contextlib import ExitStack, closing
from dataclasses import replace
from uuid import UUID

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse import writer
from hopline.clicks.clickhouse.cluster import cluster as clusters
from hopline.clicks.clickhouse.cluster import shard, topology
from hopline.clicks.clickhouse.cluster.cluster import Cluster
from hopline.clicks.clickhouse.cluster.health import health_of_shards
from hopline.clicks.clickhouse.cluster.placement import Placement
from hopline.clicks.clickhouse.cluster.shard import replicated
from hopline.clicks.clickhouse.cluster.store import ShardedClickStore
from hopline.clicks.clickhouse.reader import ClickHouseClickReader
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.tables import CLICKS, DEFINITIONS, SUMS, TOTALS
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.mirror.models import MirrorProgress
from hopline.clicks.models.feed import StaleCursorError
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY, HOUR
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.service_urls import CLICKHOUSE_SCHEMES, ServiceUrl
from hopline.settings import Settings
from tests.clicks.stores import copied, summarise_all
from tests.support.clicks import NOON, click

ONE, TWO, THREE = ["shard1"], ["shard2"], ["shard3"]


@pytest.fixture
def engine():
    return "sharded"


@pytest.fixture
def batches(enriched):
    """Builds 12 batches of the same clicks, with ids that reach each of three shards."""

    def build(*clicks, first_id=0):
        ids = range(first_id, first_id + 12)
        return [replace(enriched(*clicks), id=UUID(int=number)) for number in ids]

    return build


@pytest.fixture
def connect(definition):
    """Builds another process's connection to the cluster, or to one server without the setting."""

    def build(replica="shard1", is_cluster=True, **options):
        url = ServiceUrl.parse(definition.url(replica), CLICKHOUSE_SCHEMES)
        server = Cluster(url, definition.name, **options) if is_cluster else SingleServer(url)
        return stack.enter_context(closing(server))

    with ExitStack() as stack:
        yield build


def rows_by_shard(cluster, table=CLICKS, condition="1"):
    query = f"SELECT count() FROM {table} WHERE {condition}"
    return cluster.on_each_shard(lambda each: each.rows(query)[0][0])


def read_feed(reader, cursor=None, limit=5):
    ids = []
    while True:
        page = reader.feed.read(ClickFilter(), cursor, reader.feed.head(), limit)
        ids, cursor = [*ids, *page.ids], page.cursor
        if not page.has_more:
            return ids, cursor
        assert len(page.ids) == limit


def test_every_answer_covers_all_shards_and_counts_a_repeat_once(
    sharded, connect, store, reader, report, mirror_store, eraser, batches, enriched, clock
):
    first, imported = batches(click(1), click(2)), enriched(*[click(1)] * 9)
    store.add(first)
    assert store.add_imported(imported, range(9)) == 9
    other = ShardedClickStore(connect("shard2"), clock)
    other.add(first[::-1])
    assert other.add_imported(imported, range(9)) == 0
    assert all(rows_by_shard(sharded, condition="link_id = 2"))

    assert (report().counts.clicks, report().counts.visitors) == (33, 1)
    assert len(reader.newest(ClickFilter(), 100, 0)) == 33
    assert (set(copied(store)), store.are_totals_copied()) == ({(21, 1), (12, 2)}, True)
    assert other.totals_of([1, 2, 3]) == {1: 21, 2: 12}
    ids, cursor = read_feed(reader, limit=11)
    assert len(ids) == len(set(ids)) == 33

    mirror_store.save(MirrorProgress(1, FeedPosition(1, 0)), erased_ids=[2])
    assert report().counts.clicks == 21
    eraser.erase(eraser.due())
    store.add(batches(click(2), click(3), first_id=12))
    assert rows_by_shard(sharded, condition="link_id = 2") == [0, 0, 0]
    assert rows_by_shard(sharded, TOTALS, "link_id = 2") == [0, 0, 0]
    assert len(read_feed(reader, cursor, limit=100)[0]) == 12


def test_a_visitor_on_several_shards_is_summarised_once(
    store, reader, report, batches, enriched, monkeypatch
):
    monkeypatch.setattr(writer, "STEP_CLICKS", 5)
    cursor = reader.feed.cursor_at(reader.feed.head())
    stored = [*batches(click(), click(address="192.0.2.1")), enriched(click(address="192.0.2.2"))]
    store.add(stored)
    before = report().counts[:2]
    assert before == (25, 3)
    while store.summarise(NOON + DAY):
        assert report().counts[:2] == before
    store.add(stored)
    assert (report().counts[:2], reader.count(ClickFilter())) == (before, 0)
    with pytest.raises(StaleCursorError) as refusal:
        read_feed(reader, cursor)
    assert read_feed(reader, refusal.value.resume)[0] == []


def test_a_single_server_grows_into_a_cluster_and_what_comes_again_counts_once(
    definition, connect, batches, enriched, clock, monkeypatch
):
    monkeypatch.setattr(clusters, "REFRESH_INTERVAL", 0)
    alone = connect(is_cluster=False)
    stored, imported = batches(click()), enriched(*[click()] * 9)
    ClickHouseClickStore(alone, clock).add(stored)
    ClickHouseClickStore(alone, clock).add_imported(imported, range(9))
    _, cursor = read_feed(ClickHouseClickReader(alone), limit=100)

    definition.define(TWO, ONE)
    with pytest.raises(SetupError, match="list it as the first shard"):
        connect().open()
    definition.define(TWO)
    with pytest.raises(SetupError, match="list it as the first shard"):
        connect().open()

    cluster = connect()
    store, reader = ShardedClickStore(cluster, clock), ClickHouseClickReader(cluster)
    for step, shards in enumerate([(ONE, TWO), (ONE, TWO, THREE)], 1):
        definition.define(*shards)
        stored += batches(click(1, NOON + 2 * step * HOUR), first_id=12 * step)
        store.add(stored)
        assert store.add_imported(imported, range(9)) == 0
        assert all(rows_by_shard(cluster))
        ids, cursor = read_feed(reader, cursor, limit=100)
        assert len(ids) == 12
    assert (reader.count(ClickFilter()), store.totals_of([1])) == (45, {1: 45})
    with pytest.raises(SetupError, match="set CLICKHOUSE_CLUSTER"):
        connect(is_cluster=False).open()


def test_a_process_that_has_not_seen_a_new_shard_follows_one_that_has(
    definition, connect, batches, clock, monkeypatch
):
    monkeypatch.setattr(clusters, "REFRESH_INTERVAL", HOUR)
    definition.define(ONE)
    late_writer, late_reader, stored = connect(), connect(), batches(click())
    late_writer.open()
    late_reader.open()
    definition.define(ONE, TWO)
    ShardedClickStore(early := connect(), clock).add(stored)
    ShardedClickStore(late_writer, clock).add(stored)
    ids, cursor = read_feed(ClickHouseClickReader(early), limit=100)
    assert (len(ids), read_feed(ClickHouseClickReader(late_reader), cursor)[0]) == (12, [])


def test_processes_that_see_different_shards_agree_on_a_place(sharded, monkeypatch):
    shards, places = sharded.shards(), []
    things, insert = ([0] * 20, range(20)), shards[0].insert
    Placement().indexes(shards, [10**15], [1])

    def overtaken(*arguments, **keywords):
        monkeypatch.setattr(shards[0], "insert", insert)
        places.extend(Placement().indexes(shards[:2], *things))
        insert(*arguments, **keywords)

    monkeypatch.setattr(shards[0], "insert", overtaken)
    assert Placement().indexes(shards, *things) == places
    assert set(places) == {0, 1}


def test_while_a_shard_is_down_clicks_wait_and_no_total_is_low(
    definition, sharded, store, reader, batches
):
    first, second = batches(click()), batches(click(), first_id=12)
    store.add(first)
    before = rows_by_shard(sharded)
    with definition.down("shard2"):
        for work in (
            lambda: store.add(second),
            lambda: store.totals_of([1]),
            lambda: copied(store),
            lambda: summarise_all(store, NOON + DAY),
            reader.feed.head,
        ):
            with pytest.raises(UnavailableError):
                work()
    assert rows_by_shard(sharded) == before
    store.add(second + first)
    assert (reader.count(ClickFilter()), max(copied(store))) == (24, (24, 1))


def test_bounded_steps_copy_the_totals_of_every_shard(store, enriched):
    store.add([replace(enriched(click(link)), id=UUID(int=link)) for link in range(1, 13)])
    steps = []
    while store.copy_totals(steps.append, 4):
        pass
    assert {total for step in steps for total in step} == {(1, link) for link in range(1, 13)}
    assert max(map(len, steps)) <= 4


def test_a_change_that_would_lose_or_double_clicks_is_refused(
    clickhouse, definition, connect, store, batches, monkeypatch
):
    monkeypatch.setattr(clusters, "REFRESH_INTERVAL", 0)
    store.add(batches(click()))
    for shards, reason in [
        ((), "has no cluster named"),
        ((ONE, TWO), "a shard cannot be removed"),
        ((ONE, THREE, TWO), "keep the shards in their order"),
        ((ONE, TWO, THREE, TWO), "names one host twice"),
        ((ONE, [*TWO, "new"], THREE), "these tables are not replicated"),
        ((["new"], TWO, THREE), "shard 1 of the cluster .* is empty"),
        ((ONE, TWO, ["new"]), "shard 3 of the cluster .* is empty"),
    ]:
        definition.define(*shards)
        with pytest.raises(SetupError, match=reason):
            connect().open()
        # A running worker must keep its batches, and not set them aside as faulty.
        with pytest.raises(UnavailableError):
            store.add(batches(click()))
    connect(accepts_loss=True).open()
    assert rows_by_shard(connect())[2] == 0


@pytest.mark.parametrize("name", ["once", "twice"])
def test_real_distributed_tables_give_a_report_each_shards_clicks(url, batches, clock, name):
    """Both shards of `twice` are the same database, so it has every click two times."""
    with closing(Cluster(url, "once")) as cluster:
        cluster.open()
        ShardedClickStore(cluster, clock).add(batches(click(1), click(2)) * 2)
        for table in DEFINITIONS:
            cluster.run(
                f"CREATE OR REPLACE TABLE {cluster.source(table)} AS {table} "
                f"ENGINE = Distributed({name}, currentDatabase(), {table})"
            )
        reader, shards = ClickHouseClickReader(cluster), 1 + (name == "twice")
        for link_ids in (None, [1, 2], range(1, 200)):
            assert reader.report(ClickFilter(link_ids), 10).counts[:2] == (24 * shards, 1)


def test_a_replica_that_is_down_or_cannot_catch_up_is_passed_over(definition, connect, monkeypatch):
    """The tables are plain ones, and a replica that lacks a table stands for one that lags."""
    paths = "SELECT name, '/path' FROM system.tables WHERE database = currentDatabase()"
    monkeypatch.setattr(topology, "_KEEPER_PATHS", paths)
    monkeypatch.setattr(shard, "replicated", lambda definition, *_: definition)
    monkeypatch.setattr(shard, "_SYNC", "SELECT 1 FROM {table} LIMIT 0")
    monkeypatch.setattr(shard, "REST_AFTER_FAILURE", 0)
    definition.define(["shard1", "spare"])
    cluster = connect()

    def replica_for(table):
        [(database, _)] = cluster.rows(f"SELECT currentDatabase(), count() FROM {table}")
        return database.rpartition("_")[2]

    assert replica_for(CLICKS) == "shard1"
    with definition.down("shard1"):
        assert replica_for(CLICKS) == "spare"
        shards = health_of_shards(connect("spare"))
        assert [(each.healthy, each.takes_clicks) for each in shards] == [(1, False)]
    cluster.run(f"DROP TABLE {SUMS} SYNC")
    assert (replica_for(CLICKS), replica_for(SUMS)) == ("shard1", "spare")
    with definition.down("spare"), pytest.raises(UnavailableError):
        replica_for(SUMS)


def test_a_replicated_table_deduplicates_only_where_a_plain_one_does():
    clicks, sums = (replicated(DEFINITIONS[table], "/a", "it's") for table in (CLICKS, SUMS))
    assert r"ENGINE = ReplicatedReplacingMergeTree('/a', 'it\'s', summarised_at)" in clicks
    assert clicks.endswith(", replicated_deduplication_window = 0")
    assert r"ENGINE = ReplicatedReplacingMergeTree('/a', 'it\'s')" in sums
    assert " replicated_deduplication_window = 1000" in sums


@pytest.mark.parametrize(
    ("name", "url", "reason"),
    [
        ("clicks", None, "set CLICKHOUSE_URL too"),
        ("{cluster}", "http://127.0.0.1:1", "without quotes or a macro"),
        ("it's", "http://127.0.0.1:1", "without quotes or a macro"),
    ],
)
def test_a_clusters_name_is_checked_before_it_reaches_any_sql(name, url, reason):
    with pytest.raises(ValueError, match=reason):
        Settings(clickhouse_cluster=name, clickhouse_url=url)
