import random
from contextlib import closing, contextmanager

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse.eraser import LINK_OF_ROW
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.mirror.models import MirrorProgress
from hopline.clicks.models.feed import StaleCursorError
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY
from hopline.core.errors import SetupError
from hopline.ops.copy import duckdb
from hopline.wiring.backends import open_backends
from tests.clicks.stores import copied, summarise_all
from tests.clicks.test_same_answers import SELECTIONS, answers, random_batch
from tests.ops.copy.runs import Killed, copy, kill_after, running, send, settings_of, shorten
from tests.support.clicks import NOON, batch, click


@pytest.fixture(autouse=True)
def short_pages(monkeypatch, clock):
    monkeypatch.setattr(duckdb, "PAGE_ROWS", 100)
    monkeypatch.setattr("hopline.clicks.clickhouse.reader.WINDOWS", [])
    clock.now = NOON + DAY


@pytest.fixture
def clicks_in(old, clock):
    @contextmanager
    def opened(**target):
        with open_backends(settings_of(old, **target), clock) as backends:
            yield backends.clicks

    return opened


def reports(clicks):
    return [answers(clicks.storage.reader, each) for each in (SELECTIONS[0], SELECTIONS[3])]


def counts(clicks):
    return clicks.storage.reader.report(ClickFilter(), top=1).counts


@pytest.fixture(params=["clickhouse", "sharded"])
def target(request, clickhouse):
    if request.param == "clickhouse":
        yield {"clickhouse_url": request.getfixturevalue("clickhouse_url")}
        return
    with clickhouse.cluster(shards=3) as cluster:
        yield {"clickhouse_url": cluster.url(), "clickhouse_cluster": cluster.name}


def test_reports_totals_and_imports_outlast_a_killed_copy(old, clock, clicks_in, target):
    chance = random.Random(1)
    imported, marks = random_batch(chance), range(-150, 150)
    with clicks_in() as clicks:
        clicks.storage.store.add([random_batch(chance)])
        clicks.storage.store.add_imported(imported, marks)
    with pytest.raises(Killed):
        copy(old, clock, kill_after("clicks", 500), **target)
    # The old server runs again, and summarises days that were copied in detail.
    with clicks_in() as clicks:
        summarise_all(clicks.storage.store, before=NOON)
        clicks.storage.store.add([random_batch(chance)])
        expected, totals = reports(clicks), copied(clicks.storage.store)
        assert 0 < counts(clicks).without_details < counts(clicks).clicks

    assert copy(old, clock, **target)["clicks"].startswith("equal")
    assert copy(old, clock, **target)["clicks"].endswith(" 0 written")

    with clicks_in(**target) as clicks:
        assert clicks.storage.store.add_imported(imported, marks) == 0
        assert reports(clicks) == expected
        assert sorted(set(copied(clicks.storage.store))) == sorted(totals)


def test_a_summary_that_replaces_copied_clicks_leaves_their_total(old, clock, clicks_in, target):
    with clicks_in() as clicks:
        clicks.storage.store.add([clicks.import_enricher.enrich(batch(click(), click()))])
    copy(old, clock, **target)
    with clicks_in() as clicks:
        summarise_all(clicks.storage.store, before=NOON + DAY)
    assert copy(old, clock, **target)["clicks"].startswith("equal")
    with clicks_in(**target) as clicks:
        assert copied(clicks.storage.store) == [(2, 1)]


def test_a_copy_refuses_earlier_cursors_and_brings_its_clicks_into_the_feed(
    old, clock, clicks_in, target
):
    def read(clicks, cursor=None):
        feed = clicks.storage.reader.feed
        return feed.read(ClickFilter(), cursor, feed.head(), 10)

    with clicks_in() as source, clicks_in(**target) as new:
        source.storage.store.add([source.import_enricher.enrich(batch(click(), click()))])
        cursors = read(source).cursor, read(new).cursor
    copy(old, clock, **target)
    with clicks_in(**target) as new:
        for cursor in cursors:
            with pytest.raises(StaleCursorError):
                read(new, cursor)
        assert len(set(read(new).ids)) == 2


def test_a_changed_detail_is_mended_but_no_click_is_taken_away(
    old, clock, clicks_in, clickhouse_url
):
    with clicks_in() as clicks:
        clicks.spool.append(batch(click(referrer=b"https://t.co/")).encode())
        clicks.ingestion.store_next()
        expected = reports(clicks)
    copy(old, clock, clickhouse_url=clickhouse_url)
    url = settings_of(old, clickhouse_url=clickhouse_url).clickhouse_url
    with closing(SingleServer(url)) as server:
        server.run("ALTER TABLE hopline_clicks UPDATE referrer = 'other.example' WHERE 1")
    outcomes = copy(old, clock, clickhouse_url=clickhouse_url)
    assert outcomes == {"clicks": "equal: 1 rows compared, 1 written"}
    (old / "clicks.duckdb").unlink()
    assert copy(old, clock, clickhouse_url=clickhouse_url)["clicks"].startswith("NOT EQUAL")
    with clicks_in(clickhouse_url=clickhouse_url) as clicks:
        assert reports(clicks) == expected


def test_a_day_is_copied_again_to_a_table_that_deduplicates_inserts(
    old, clock, clicks_in, clickhouse_url
):
    with clicks_in() as clicks:
        clicks.storage.store.add([clicks.import_enricher.enrich(batch(click()))])
    url = settings_of(old, clickhouse_url=clickhouse_url).clickhouse_url
    with closing(SingleServer(url)) as server:
        server.run(
            "ALTER TABLE hopline_clicks MODIFY SETTING non_replicated_deduplication_window=99"
        )
        copy(old, clock, clickhouse_url=clickhouse_url)
        server.run("ALTER TABLE hopline_clicks UPDATE referrer = 'other.example' WHERE 1")
    outcomes = copy(old, clock, clickhouse_url=clickhouse_url)
    assert outcomes == {"clicks": "equal: 1 rows compared, 1 written"}


def test_the_spool_and_the_targets_own_work_count_once(old, clock, clicks_in, clickhouse_url):
    stored, waiting = batch(click(), click()).encode(), batch(click()).encode()
    with clicks_in() as clicks:
        clicks.spool.append(stored)
        clicks.ingestion.store_next()
        for payload in (stored, b"unreadable", waiting):  # as a killed worker leaves it
            clicks.spool.append(payload)
    copy(old, clock, clickhouse_url=clickhouse_url)
    with clicks_in(clickhouse_url=clickhouse_url) as clicks:
        assert not clicks.spool.receipts()
        assert counts(clicks)[:2] == (3, 1)
        summarise_all(clicks.storage.store, before=NOON + DAY)
        assert copy(old, clock, clickhouse_url=clickhouse_url)["clicks"].startswith("equal")
        assert counts(clicks)[:2] == (3, 1)

    with clicks_in() as clicks:
        summarise_all(clicks.storage.store, before=NOON + DAY)
    outcomes = copy(old, clock, clickhouse_url=clickhouse_url)
    assert outcomes == {"clicks": "NOT EQUAL: the copy differs in 2026-03-01"}
    with clicks_in(clickhouse_url=clickhouse_url) as clicks:
        assert counts(clicks)[:2] == (3, 1)


@pytest.mark.anyio
async def test_clicks_follow_to_a_live_cluster_but_for_stranded_links(
    old, new, clock, database_url, clickhouse_url
):
    targets = {"database_url": database_url, "clickhouse_url": clickhouse_url}

    def visit(api, link):
        api.worker.backends.clicks.spool.append(batch(click(int(link["id"]))).encode())
        api.worker.click_jobs.finish()

    async with running(old, clock) as api:
        visit(api, first := await shorten(api, "first"))
        copy(old, clock, database_url=database_url)
        visit(api, stranded := await shorten(api, "stranded"))
    async with running(new, clock, **targets) as api:
        assert (await shorten(api, "own"))["id"] == stranded["id"]
        visit(api, first)
        outcomes = copy(old, clock, **targets)
        assert [text.partition(":")[0] for text in outcomes.values()] == ["NOT EQUAL"] * 2
        api.worker.backends.clicks.storage.store.copy_totals(api.worker.backends.links.set_clicks)
        assert (await send(api, "GET", "/links/first"))["clicks"] == 2
        stats = await send(api, "GET", "/stats")
        assert (stats["clicks"], stats["visitors"]) == (2, 1)


def test_clickhouse_belongs_to_one_installation(old, new, clock, clicks_in, clickhouse_url):
    with open_backends(settings_of(new, clickhouse_url=clickhouse_url), clock) as first:
        first.clicks.storage.open()
    with (
        clicks_in(clickhouse_url=clickhouse_url) as clicks,
        pytest.raises(SetupError, match="clicks of another links database"),
    ):
        clicks.storage.open()
    with pytest.raises(SetupError, match="clicks of another links database"):
        copy(old, clock, clickhouse_url=clickhouse_url)


@pytest.mark.anyio
async def test_a_rehearsal_takes_no_click_from_the_folder(
    old, clock, clicks_in, database_url, clickhouse_url
):
    with clicks_in() as clicks:
        clicks.storage.open()
        clicks.spool.append(batch(click()).encode())
    copy(old, clock, database_url=database_url, clickhouse_url=clickhouse_url)
    for settings in ({}, {"clickhouse_url": clickhouse_url}):
        with clicks_in(**settings) as clicks:
            assert counts(clicks)[0] == 1


@pytest.mark.anyio
async def test_the_spool_follows_after_a_late_edit_that_made_no_link(
    old, new, clock, database_url, clickhouse_url
):
    targets = {"database_url": database_url, "clickhouse_url": clickhouse_url}
    async with running(old, clock) as api:
        link = await shorten(api, "a")
        copy(old, clock, database_url=database_url)
        await send(api, "PATCH", "/links/a", title="Late")
        api.worker.backends.clicks.spool.append(batch(click(int(link["id"]))).encode())
    async with running(new, clock, **targets) as api:
        outcomes = copy(old, clock, **targets)
        assert [text.partition(":")[0] for text in outcomes.values()] == ["NOT EQUAL", "equal"]
        assert (await send(api, "GET", "/stats"))["clicks"] == 1


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_link_that_one_side_has_erased_is_erased_in_the_target_for_good(
    old, clock, clicks_in, clickhouse_url, side
):
    target = {"clickhouse_url": clickhouse_url}
    with clicks_in() as clicks:
        imported = clicks.import_enricher.enrich(batch(click(1), click(2)))
        clicks.storage.store.add_imported(imported, [1, 2])
    copy(old, clock, **target)
    with clicks_in(**(target if side == "target" else {})) as clicks:
        clicks.storage.mirror.save(MirrorProgress(1, FeedPosition(1, NOON)), erased_ids=[1])
        clicks.storage.eraser.erase([1])
    assert copy(old, clock, **target) == {"clicks": "equal: 2 rows compared, 0 written"}
    with clicks_in(**target) as clicks:
        if due := clicks.storage.eraser.due():
            clicks.storage.eraser.erase(due)
    with closing(SingleServer(settings_of(old, **target).clickhouse_url)) as server:
        assert server.rows(f"SELECT {LINK_OF_ROW} FROM hopline_clicks") == [(2,), (2,)]
