from hopline.clicks.duckdb import database
from hopline.clicks.duckdb import reader as readers
from hopline.clicks.models.reports import ClickFilter, Dimension
from hopline.core.clock import DAY, HOUR
from tests.clicks.stores import copied, referred_by, summarise_all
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
    monkeypatch.setattr(database, "MAX_REMEMBERED", 2)
    for _ in range(3):
        store.add([enriched(*referred_by("a.example", "b.example", "c.example", "b.example"))])
    referrers = report().breakdowns[Dimension.REFERRER]
    assert list(referrers.items()) == [("b.example", 6), ("a.example", 3), ("c.example", 3)]
    assert report(filters={Dimension.REFERRER: "B.example"}).counts.clicks == 6


def test_compacting_changes_no_answer(store, reader, report, enriched):
    store.add([enriched(*(click(n % 7, NOON + n % 40 * 9999) for n in range(250)))])
    before = report(), report([3]), reader.newest(ClickFilter(), 300, 0)
    assert [store.compact() for _ in range(3)] == [True, True, False]
    assert (report(), report([3]), reader.newest(ClickFilter(), 300, 0)) == before


def test_a_visitor_counts_once_a_day_however_many_clicks_there_are(
    store, report, enriched, monkeypatch
):
    monkeypatch.setattr(readers, "VISITORS_SLICE", 2)
    store.add([enriched(*(click(time=NOON + hours * HOUR) for hours in range(-12, 60)))])
    assert report().counts[:2] == (72, 3)


def test_the_names_of_summarised_clicks_are_deleted(file, store, enriched):
    old = referred_by("old.example", time=NOON - DAY)
    store.add([enriched(*old, *referred_by("new.example"))])
    summarise_all(store, before=NOON + 1)
    with file.transaction() as cursor:
        assert cursor.sql("SELECT referrer FROM referrers").fetchall() == [("new.example",)]
