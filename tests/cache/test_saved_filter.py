"""The saved Bloom filter: it never rules out a stored code, and in any doubt it is not used."""

import asyncio
import itertools
import random
import subprocess
import sys

import pytest
import sqlalchemy as sa

from hopline.cache.bloom import jobs, loading, models, store
from hopline.cache.bloom.jobs import IDLE_PAUSE, FilterSaver
from hopline.cache.bloom.loading import load_filter
from hopline.cache.bloom.models import FilterBuilder, UnusableFilterError, hashes_of
from hopline.cache.bloom.store import FilterStore, OvertakenError
from hopline.cache.models import Miss
from hopline.cache.store import RedirectSource
from hopline.changefeed.jobs import FeedPruner
from hopline.changefeed.models import FeedPosition
from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import DAY
from hopline.storage import schema
from tests.support.caches import NEW, OLD, Tap
from tests.support.engines import emptied
from tests.support.links import create, create_all, draft, open_links
from tests.support.waiting import soon

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def tiny_sizes(monkeypatch):
    """With these, a few hundred links need many pieces, additions, merges and splits."""
    monkeypatch.setattr(models, "PIECE_CAPACITY", 40)
    monkeypatch.setattr(jobs, "KEYS_IN_A_READ", 17)
    monkeypatch.setattr(jobs, "ADDITION_CHANGES", 10)
    monkeypatch.setattr(jobs, "MERGE_KEYS_PER_PIECE", 15)
    monkeypatch.setattr(jobs, "MAX_MERGE_KEYS", 80)
    monkeypatch.setattr(jobs, "PIECES_IN_A_BUILD_STEP", 2)
    monkeypatch.setattr(loading, "CHANGES_IN_A_READ", 7)
    monkeypatch.setattr("hopline.cache.bloom.service.PAGE", 17)


class Installation:
    """A links database, with the worker's job and an edge's loading on it."""

    def __init__(self, database, links, clock):
        self.database, self.links, self.clock = database, links, clock
        self.store, self.feed = FilterStore(database), ChangeFeed(database)
        self.source = RedirectSource(database)
        self.saver = self.new_saver()
        self._random = random.Random(1)

    def new_saver(self):
        return FilterSaver(self.store, self.source, self.feed, self.clock)

    async def add(self, count, prefix=""):
        letters = "abzABZ09活动é🎉"
        codes = {prefix + "".join(self._random.choices(letters, k=7)) for _ in range(count)}
        await create_all(self.links, [draft(NEW, code) for code in sorted(codes)])
        return codes

    def save(self):
        for _ in range(2000):
            if self.saver.save_filter() == IDLE_PAUSE:
                return
        raise AssertionError("the job never rests")

    def load(self):
        return load_filter(self.store, self.feed, self.feed.latest().feed_position)

    def missing_from(self, loaded):
        keys = self.source.keys_after(None, 10_000)
        return [key for key in keys if not holds(loaded, key)]

    def run(self, statement):
        with self.database.writing() as connection:
            connection.execute(statement)

    def column(self, column):
        with self.database.reading() as connection:
            return connection.scalars(sa.select(column).order_by(column)).all()


def holds(loaded, key):
    index = sum(bound <= key[1] for bound in loaded.bounds)
    return hashes_of([key], loaded.seed)[0] in loaded.blooms[index]


@pytest.fixture
async def saved(database, links, clock):
    """Its filter has several pieces and additions, and is a few changes behind the feed."""
    installation = Installation(database, links, clock)
    await installation.add(130)
    installation.save()
    await installation.add(35)
    installation.save()
    assert len(installation.column(schema.filter_additions.c.position)) == 3
    return installation


@pytest.mark.also_partitioned
@pytest.mark.also_sharded
async def test_the_saved_filter_has_every_code_as_it_grows_and_rules_out_others(saved):
    pieces = saved.store.state().pieces
    assert saved.missing_from(saved.load()) == []
    await saved.add(250)
    saved.save()
    assert saved.missing_from(loaded := saved.load()) == []
    assert len(loaded.blooms) == saved.store.state().pieces > pieces
    assert sum(holds(loaded, (0, f"a{number}")) for number in range(500)) < 25


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
class TestOnSqlite:
    async def test_no_step_of_two_workers_that_are_killed_and_replaced_loses_a_code(
        self, database, links, clock
    ):
        site, chance, loads = Installation(database, links, clock), random.Random(2), 0
        await site.add(100)
        savers = [site.new_saver(), site.new_saver()]
        for step in range(400):
            if step % 25 == 0:
                await site.add(20, prefix=chance.choice(["", "z"]))
            if chance.random() < 0.03:
                savers[0] = site.new_saver()
            savers[chance.random() < 0.1].save_filter()
            if loads or (step > 1 and site.store.state().unbuilt_from is None):
                assert site.missing_from(site.load()) == []
                loads += 1
        assert loads > 300
        assert site.store.state().pieces > 10

    @pytest.mark.parametrize("read", ["additions", "piece"])
    async def test_a_merge_in_the_middle_of_a_load_loses_no_code(self, saved, read, monkeypatch):
        reader, calls = FilterStore(saved.database), itertools.count()
        method, position = getattr(reader, read), saved.feed.latest().feed_position
        keys = saved.source.keys_after(None, 1000)
        await saved.add(150)

        def merge_first(*arguments):
            if next(calls) == (read == "piece"):
                saved.save()
            return method(*arguments)

        monkeypatch.setattr(reader, read, merge_first)
        loaded = load_filter(reader, saved.feed, position)
        assert saved.column(schema.filter_additions.c.position)[0] > position.position
        assert all(holds(loaded, key) for key in keys)

    async def test_a_write_that_is_based_on_an_old_state_changes_nothing(self, saved):
        old = saved.store.state()
        await saved.add(10)
        saved.save()
        with pytest.raises(OvertakenError):
            saved.store.drop_additions(old, old.reached.position)
        assert saved.missing_from(saved.load()) == []

    @pytest.mark.parametrize("table", schema.FILTER_TABLES, ids=lambda table: table.name)
    @pytest.mark.parametrize("harm", ["deleted", "flipped", "cut", "text", "of another build"])
    @pytest.mark.parametrize("row", [0, -1])
    async def test_a_harmed_row_is_refused_and_mended_within_a_day(self, saved, table, harm, row):
        key = next(iter(table.primary_key))
        chosen = key == saved.column(key)[row]
        with saved.database.reading() as connection:
            content = connection.scalar(sa.select(table.c.content).where(chosen))
        if harm == "of another build":
            saved.run(schema.filter_state.delete())
            saved.save()
            await saved.add(10)
            saved.save()
            chosen = key == saved.column(key)[row]
        contents = {
            "flipped": content[:-1] + bytes([content[-1] ^ 1]),
            "cut": content[: len(content) // 2],
            "text": sa.literal("text"),
        }
        update = table.update().values(content=contents.get(harm, content))
        saved.run((table.delete() if harm == "deleted" else update).where(chosen))
        with pytest.raises(UnusableFilterError):
            saved.load()
        saved.clock.now += DAY
        saved.save()
        assert saved.missing_from(saved.load()) == []

    async def test_a_piece_from_before_a_merge_is_refused(self, saved):
        old = saved.store.piece(saved.store.state(), "")
        saved.clock.now += DAY
        saved.save()
        saved.store.put(saved.store.state(), [old])
        with pytest.raises(UnusableFilterError, match="addition is missing"):
            saved.load()

    async def test_a_filter_of_another_format_is_refused(self, saved, monkeypatch):
        monkeypatch.setattr(store, "FORMAT", store.FORMAT + 1)
        monkeypatch.setattr(store, "_format_mark", store._format_mark.__wrapped__)
        with pytest.raises(UnusableFilterError, match="version"):
            saved.load()

    @pytest.mark.parametrize("fate", ["pruned", "rewound"])
    async def test_a_filter_whose_position_has_left_the_feed_is_built_anew(self, saved, fate):
        if fate == "pruned":  # as by a worker of 0.1.0
            saved.feed.prune(saved.clock.now + 1, 1000)
        else:
            saved.run(schema.changes.update().values(made_at=saved.clock.now + 1))
        with pytest.raises(UnusableFilterError, match="pruned or rewound"):
            saved.load()
        saved.save()
        assert saved.missing_from(saved.load()) == []

    @pytest.mark.parametrize("ahead", [-30, -1, 0, 1])
    async def test_a_database_that_lacks_the_edges_last_change_gives_no_filter(self, saved, ahead):
        latest = saved.feed.latest()
        elsewhere = FeedPosition(latest.position + ahead, latest.made_at + 1)
        with pytest.raises(UnusableFilterError, match="pruned or rewound"):
            load_filter(saved.store, saved.feed, elsewhere)

    async def test_the_feed_is_kept_for_the_filter_only_while_a_replay_would_be_short(
        self, saved, monkeypatch
    ):
        pruner = FeedPruner(saved.feed, saved.clock, saved.saver.needed_position)
        await saved.add(30)
        saved.clock.now += DAY
        pruner.prune_feed()
        assert saved.missing_from(saved.load()) == []
        monkeypatch.setattr(loading, "MAX_REPLAY", 20)
        with pytest.raises(UnusableFilterError, match="too far behind"):
            saved.load()
        pruner.prune_feed()
        assert len(saved.column(schema.changes.c.position)) == 1

    async def test_an_edge_starts_without_reading_the_codes(self, saved, start_edge):
        codes = await saved.add(3)
        edge = await start_edge()
        await edge.filter_built()
        assert set(await asyncio.gather(*map(edge.look_up, codes))) == {NEW}
        assert (edge.walks.calls, edge.cache.counts()["filters_from_saved"]) == ([], 1)

    async def test_a_link_that_is_made_during_the_load_is_found(self, saved, start_edge):
        edge = await start_edge()
        edge.piece_reads.hold()
        await soon(lambda: edge.piece_reads.is_holding)
        await create(saved.links, OLD, code="late")
        await edge.feed_read()
        edge.piece_reads.release()
        await edge.filter_built()
        assert await edge.look_up("late") == OLD

    async def test_a_load_is_discarded_if_the_edge_has_missed_changes_since(
        self, saved, start_edge
    ):
        edge = await start_edge()
        edge.piece_reads.hold()
        await soon(lambda: edge.piece_reads.is_holding)
        edge.feed_reads.hold()
        await soon(lambda: edge.feed_reads.is_holding)
        codes = await saved.add(3)
        saved.feed.prune(saved.clock.now + 1, 1000)
        edge.feed_reads.release()
        await edge.feed_read()
        edge.piece_reads.release()
        await edge.filter_built()
        assert set(await asyncio.gather(*map(edge.look_up, codes))) == {NEW}

    @pytest.mark.parametrize("fault", ["damaged", "unreadable"])
    async def test_an_edge_builds_its_own_filter_in_any_doubt(self, saved, start_edge, fault):
        if fault == "damaged":
            saved.run(schema.filter_pieces.update().values(content=b"x"))
        edge = await start_edge()
        edge.piece_reads.is_down = fault == "unreadable"
        await edge.filter_built()
        assert all(map(edge.cache.may_hold, saved.source.keys_after(None, 1000)))
        assert edge.cache.counts()["filters_from_links"] == 1

    async def test_an_edge_reads_again_only_the_piece_that_has_filled_up(self, saved, start_edge):
        await saved.add(400)
        saved.run(schema.filter_state.delete())
        saved.save()
        edge = await start_edge()
        await edge.filter_built()
        codes = await saved.add(40, prefix="aaaa")
        await soon(lambda: edge.walks.calls and not edge.cache._filter._built.overfull)
        assert set(await asyncio.gather(*map(edge.look_up, codes))) == {NEW}
        assert all(map(edge.cache.may_hold, saved.source.keys_after(None, 1000)))
        assert len(edge.walks.calls) < 12
        assert await edge.look_up("no-such-code") is Miss.ABSENT

    async def test_an_idle_worker_writes_nothing(self, saved):
        writes = Tap(saved.database, "writing")
        saved.save()
        assert writes.calls == []


async def test_a_link_that_only_its_shard_has_committed_is_in_the_filter(fdw, clock):
    with emptied(fdw) as database, open_links(database, clock) as links:
        site = Installation(database, links, clock)
        kept = await create(links, code="kept")
        site.save()
        orphan = await create(links, code="orphan")
        site.run(schema.changes.delete().filter_by(position=orphan.id))
        site.run(schema.counters.update().filter_by(name="feed").values(value=kept.id))
        assert site.missing_from(site.load()) == []
        await links.edit("kept", {"url": NEW})  # takes the orphan's position
        clock.now += DAY
        site.save()
        assert site.store.state().reached.position >= orphan.id
        assert site.missing_from(site.load()) == []


async def test_a_new_code_from_a_rename_that_the_coordinator_has_lost_is_in_the_filter(fdw, clock):
    with emptied(fdw) as database, open_links(database, clock) as links:
        site = Installation(database, links, clock)
        other = await create(links, code="other")
        link = await create(links, code="before")
        site.save()
        await links.edit("before", {"code": "after"})
        site.run(schema.changes.delete().where(schema.changes.c.position > link.id))
        assert site.missing_from(site.load()) == []
        await links.edit(other.code, {"url": NEW})
        clock.now += DAY
        site.save()
        assert site.store.state().reached == site.feed.latest().feed_position
        assert site.missing_from(site.load()) == []


def test_a_code_on_several_domains_stays_in_one_piece():
    keys = [(domain_id, code) for code in "abcd" for domain_id in range(19)]
    builder = FilterBuilder(seed=1)
    for page in (keys[:30], keys[30:], []):
        builder.take(page)
    assert builder.filter.bounds == ["c"]
    assert all(holds(builder.filter, key) for key in keys)


def test_codes_in_another_order_than_pythons_build_no_filter():
    with pytest.raises(UnusableFilterError, match="sort"):
        FilterBuilder(seed=1).take([(0, "a"), (0, "B")])


def test_a_key_has_the_same_hash_in_every_process():
    script = "from hopline.cache.bloom.models import *; print(hashes_of([(1, 'a')], 7))"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert printed.stdout.decode().strip() == str(hashes_of([(1, "a")], 7))
