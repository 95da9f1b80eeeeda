"""Both click stores list every click once by arrival, or refuse a cursor that would skip one."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse import tables
from hopline.clicks.duckdb import database
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.clicks.mirror.models import MirrorProgress
from hopline.clicks.models.feed import StaleCursorError, encode_cursor
from hopline.clicks.models.reports import ClickFilter, Dimension
from hopline.core.clock import DAY, microseconds
from hopline.core.errors import InvalidError
from tests.clicks.stores import BOT, copied, summarise_all
from tests.support.clicks import NOON, click

on_each_store = pytest.mark.parametrize(
    "engine", ["duckdb", "clickhouse", "sharded", "distributed"]
)
RELEASED = Path(__file__).parents[1] / "release/0.1.0/clickhouse.json"


@pytest.fixture
def follow(reader):
    """Reads pages up to the end, and returns the link of each click's id, and the last cursor."""

    def follow(cursor=None, limit=3, link_ids=None):
        links, has_more = {}, True
        while has_more:
            head = reader.feed.head()
            clicks, ids, cursor, has_more = reader.feed.read(
                ClickFilter(link_ids), cursor, head, limit
            )
            assert len(set(ids) - links.keys()) == len(clicks)
            assert len(clicks) == limit or not has_more
            links |= {each: click.link_id for each, click in zip(ids, clicks, strict=True)}
        return links, cursor

    return follow


# Clicks on different shards have no order among them.
@pytest.mark.parametrize("engine", ["duckdb", "clickhouse", "distributed"])
def test_late_imported_and_identical_clicks_each_come_once(store, enriched, follow):
    nothing, start = follow()
    first = enriched(*[click(5)] * 4, click(5, agent=BOT))
    store.add([first])
    early, cursor = follow(start)
    assert (nothing, list(early.values())) == ({}, [5] * 4)
    store.add([first, enriched(click(4, NOON - 40 * DAY), click(4))])
    copied(store)
    for _ in range(2):
        store.add_imported(enriched(click(3, NOON - 900 * DAY), click(3, NOON + DAY)), [1, 2])
    late, end = follow(cursor)
    assert list(late.values()) == [4, 4, 3, 3]
    assert follow(end) == ({}, end)
    assert list(follow(limit=100)[0].items()) == [*early.items(), *late.items()]
    assert list(follow(limit=1, link_ids=[3])[0].values()) == [3, 3]


@on_each_store
def test_a_click_after_the_head_waits_for_the_next_page(store, reader, enriched, follow):
    head = reader.feed.head()
    store.add([enriched(click(7))])
    copied(store)
    page = reader.feed.read(ClickFilter([]), None, head, 10)
    assert page.cursor == reader.feed.cursor_at(head)
    assert list(follow(page.cursor)[0].values()) == [7]


@on_each_store
def test_a_cursor_outlasts_compaction_and_an_erasure(
    store, reader, mirror_store, eraser, enriched, follow
):
    store.add([enriched(*(click(n % 3 + 1, NOON - n) for n in range(210)))])
    everything, end = follow(limit=500)
    page = reader.feed.read(ClickFilter(), None, reader.feed.head(), 20)
    store.compact()
    mirror_store.save(MirrorProgress(1, FeedPosition(9, NOON)), erased_ids=[2])
    eraser.erase([2])
    rest = [each for each in list(everything.items())[20:] if each[1] != 2]
    assert list(follow(page.cursor, limit=100)[0].items()) == rest
    store.add([enriched(click(9))])
    assert list(follow(end)[0].values()) == [9]


@on_each_store
def test_only_a_cursor_whose_clicks_were_summarised_is_refused(store, enriched, follow):
    _, behind = follow()
    for _ in range(2):
        store.add([enriched(click(1, NOON - 9 * DAY))])
        _, up_to_date = follow()
    store.add([enriched(click(2), click(2))])
    summarise_all(store, NOON - DAY)
    assert list(follow(up_to_date)[0].values()) == list(follow(limit=1)[0].values()) == [2, 2]
    with pytest.raises(StaleCursorError, match="retention") as refusal:
        follow(behind)
    assert list(follow(refusal.value.resume)[0].values()) == [2, 2]


@on_each_store
def test_a_made_up_cursor_is_refused(follow):
    for text in ("12-3", "é", "a", encode_cursor([2**63] * 3)):
        with pytest.raises(InvalidError):
            follow(text)
    for length in (0, 3, 7):
        for number in (2**63 - 1, -(2**63), 5):
            with pytest.raises(StaleCursorError):
                follow(encode_cursor([number] * length))


def test_a_restored_file_refuses_only_the_cursors_from_after_its_backup(
    file, store, enriched, follow, clock, tmp_path
):
    store.add([enriched(click(1))])
    _, before = follow()
    file.close()
    shutil.copy(file.path, tmp_path / "backup")
    store.add([enriched(click(2))])
    _, after = follow(before)
    file.close()
    shutil.copy(tmp_path / "backup", file.path)
    restarted = DuckDbClickStore(file, clock)
    for _ in range(2):
        with pytest.raises(StaleCursorError, match="restored"):
            follow(after)
        restarted.add([enriched(click(3))])
    assert list(follow(before)[0].values()) == [3, 3]


@pytest.mark.parametrize("engine", ["clickhouse"])
def test_a_restored_server_refuses_a_cursor_from_after_its_backup(server, store, enriched, follow):
    store.add([enriched(click(1))])
    _, after = follow()
    for table in (tables.CLICKS, tables.NOTES, tables.ARRIVALS):
        server.run(f"TRUNCATE TABLE {table}")
    for _ in range(2):
        with pytest.raises(StaleCursorError, match="restored"):
            follow(after)
        store.add([enriched(click(3))])


def test_a_file_of_0_1_0_lists_its_clicks_first_with_the_new_details_unknown(
    file, store, report, enriched, follow
):
    with duckdb.connect(file.path) as old:
        old.execute(database._SCHEMA)
        old.execute(
            "INSERT INTO agents VALUES (1, '', '', ''); INSERT INTO referrers VALUES (1, '')"
        )
        old.execute("INSERT INTO places VALUES (1, 'GB', '')")
        for table, link_id in (("sorted", 1), ("fresh", 2)):
            row = f"{microseconds(NOON)}, {link_id}, 0, 0, 1, 1, 1"
            old.execute(f"INSERT INTO {table} SELECT {row} FROM range(2)")
    for dimension in (Dimension.CITY, Dimension.TRIGGER, Dimension.UTM_SOURCE):
        assert report(filters={dimension: ""}).breakdowns[dimension] == {"": 4}
    store.add([enriched(click(3))])
    assert list(follow()[0].values()) == [1, 1, 2, 2, 3]


@pytest.mark.parametrize("engine", ["clickhouse"])
def test_tables_of_0_1_0_list_their_clicks_first_even_if_a_batch_comes_again(
    server, store, report, enriched, follow
):
    repeated = enriched(click(1, NOON - DAY / 2 - 1), click(1, NOON - DAY / 2))
    store.add([repeated, enriched(click(2), click(2)), enriched(click(1, NOON - 70 * DAY))])
    copied(store)
    released = json.loads(RELEASED.read_text())["tables"]
    for table in (tables.CLICKS, tables.NOTES):
        server.run(f"CREATE TABLE old {released[table]}")
        columns = [name for name, _, kind, *_ in server.rows("DESCRIBE old") if not kind]
        server.run(f"INSERT INTO old SELECT {', '.join(columns)} FROM {table}")
        server.run(f"DROP TABLE {table} SYNC")
        server.run(f"RENAME TABLE old TO {table}")
    for table in tables.DEFINITIONS.keys() - released.keys():
        server.run(f"DROP TABLE {table} SYNC")
    server.close()
    assert report(filters={Dimension.CITY: ""}).breakdowns[Dimension.TRIGGER] == {"": 5}
    store.add([repeated, enriched(click(3, NOON - DAY))])
    assert list(follow(limit=2)[0].values()) == [1, 1, 1, 2, 2, 3]
