import random
from collections import Counter

import duckdb
import pytest

from hopline.clicks.duckdb import database, names, totals
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.clicks.models.reports import ClickFilter, Dimension
from hopline.core.clock import DAY, HOUR
from tests.clicks.stores import BOT, copied, referred_by, summarise_all
from tests.support.clicks import NOON, click


def test_only_old_batch_ids_are_forgotten(store, enriched, clock):
    old, recent = enriched(click(1)), enriched(click(2))
    store.add([old])
    clock.now += 10
    store.add([recent])
    store.forget_batches(before=clock.now)
    store.add([old, recent])
    assert copied(store) == [(2, 1), (1, 2)]


def test_a_name_is_one_row_however_many_ids_it_has(store, report, enriched, monkeypatch):
    monkeypatch.setattr(names, "MAX_REMEMBERED", 2)
    for _ in range(3):
        store.add([enriched(*referred_by("a.example", "b.example", "c.example", "b.example"))])
    referrers = report().breakdowns[Dimension.REFERRER]
    assert list(referrers.items()) == [("b.example", 6), ("a.example", 3), ("c.example", 3)]
    assert report(filters={Dimension.REFERRER: "B.example"}).counts.clicks == 6


def test_compacting_changes_no_answer(store, reader, report, enriched):
    store.add([enriched(*(click(n % 7, NOON + n % 40 * 9999) for n in range(250)))])
    before = report(), report([3]), reader.newest(ClickFilter(), 300, 0)
    assert [store.compact() for _ in range(6)] == [True] * 5 + [False]  # 2 runs, a fold, 2 rollups
    assert (report(), report([3]), reader.newest(ClickFilter(), 300, 0)) == before


def test_a_visitor_counts_once_a_day(store, report, enriched):
    store.add([enriched(*(click(time=NOON + hours * HOUR) for hours in range(-12, 60)))])
    assert report().counts[:2] == (72, 3)


def test_the_names_of_summarised_clicks_are_deleted(file, store, enriched):
    old = referred_by("old.example", time=NOON - DAY)
    store.add([enriched(*old, *referred_by("new.example"))])
    summarise_all(store, before=NOON + 1)
    with file.transaction() as cursor:
        assert cursor.sql("SELECT referrer FROM referrers").fetchall() == [("new.example",)]


@pytest.mark.parametrize("seed", range(2))
def test_totals_are_exact_whatever_is_sorted_folded_summarised_or_restarted(
    file, enriched, clock, monkeypatch, seed
):
    monkeypatch.setattr(totals, "FOLD_WIDTH", 10)
    chance, expected, received = random.Random(seed), Counter(), {}
    store = DuckDbClickStore(file, clock, run_length=15)

    def receive(page):
        assert [link_id for _, link_id in page] == sorted({link_id for _, link_id in page})
        received.update((link_id, clicks) for clicks, link_id in page)

    for step in chance.choices(["add", "compact", "summarise", "copy", "restart"], k=60):
        if step == "add":
            links, time = chance.choices(range(1, 30), k=12), NOON - chance.randrange(3) * DAY
            store.add([enriched(click(30, time, agent=BOT), *(click(n, time) for n in links))])
            expected.update(links)
        elif step == "compact":
            while store.compact():
                pass
        elif step == "summarise":
            store.summarise(NOON)
        elif step == "copy":
            store.copy_totals(receive, most=8)
        else:
            store = DuckDbClickStore(file, clock, run_length=15)
        assert store.totals_of(range(40)) == expected
        assert received == expected or not store.are_totals_copied()
    assert not store.copy_totals(receive)
    assert (received, store.are_totals_copied()) == (expected, True)


def test_the_link_that_gained_most_does_not_wait_for_its_turn(store, enriched):
    store.add([enriched(*[click(20)] * 9, *map(click, range(1, 30)))])
    first, second = [], []
    assert store.copy_totals(first.extend, most=2)
    store.add([enriched(*[click(25)] * 6, *[click(20)] * 5, *[click(26, agent=BOT)] * 7)])
    assert store.copy_totals(second.extend, most=2)
    assert (first, second) == ([(1, 1), (1, 2), (10, 20)], [(1, 3), (1, 4), (7, 25)])


def test_a_flood_of_new_links_does_not_starve_an_old_one(store, enriched):
    received = []
    for first in range(1, 25, 4):
        new = [click(link_id) for link_id in range(first, first + 4)] * 2
        store.add([enriched(*new, *([click(1)] if first == 5 else []))])
        store.copy_totals(received.extend, most=2)
    assert (3, 1) in received


@pytest.mark.parametrize("table", ["fresh", "sorted", "summaries"])
def test_a_total_that_format_2_had_not_copied_is_copied_after_the_upgrade(file, store, table):
    row = "0, 7, 1, 1, 0" if table == "summaries" else "0, 7, 1, 0, 1, 1, 1"
    with duckdb.connect(file.path) as old:
        old.execute(database._SCHEMA)
        old.execute(f"INSERT INTO {table} VALUES ({row}); INSERT INTO totals VALUES (7, 1, 2)")
        old.execute("UPDATE progress SET stored_round = 2, copied_round = 1")
    assert (store.totals_of([7]), store.are_totals_copied()) == ({7: 1}, False)
    assert (copied(store), copied(store)) == ([(1, 7)], [])
