"""The rules of the click store's ports, on each adapter."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from uuid import UUID

import pytest

from hopline.clicks.models.batches import DictColumn
from hopline.clicks.models.reports import ClickFilter, Dimension
from hopline.core.clock import DAY, HOUR
from hopline.core.errors import UnavailableError
from tests.clicks.stores import BOT, copied, referred_by, summarise_all
from tests.support.clicks import NOON, click

pytestmark = pytest.mark.parametrize("engine", ["duckdb", "clickhouse", "sharded", "distributed"])


def test_bots_are_counted_apart_and_a_visitor_once(store, report, enriched):
    store.add([enriched(click(), click(agent=BOT), click(2)), enriched(click(address="::1"))])
    assert report([1]).counts[:4] == (2, 2, 1, 0)
    assert report().counts[:4] == report(range(1000)).counts[:4] == (3, 2, 1, 0)
    assert report([3]).counts[:4] == report([]).counts[:4] == (0, 0, 0, 0)


def test_bots_are_listed_if_asked_for_and_counted_past_their_summary(store, reader, enriched):
    bots = [click(link_id, NOON + link_id, agent=BOT) for link_id in (1, 2, 2)]
    store.add([enriched(click(), click(), click(3), *bots)])
    every = ClickFilter()
    pages = [reader.newest(every, 2, skip, with_bots=True) for skip in (0, 2, 4, 6)]
    assert [[(each.link_id, each.is_bot) for each in page] for page in pages] == [
        [(2, True), (2, True)],
        [(1, True), (1, False)],
        [(1, False), (3, False)],
        [],
    ]
    assert (reader.count(every), reader.count(every, with_bots=True)) == (3, 6)
    summarise_all(store, NOON + DAY)
    assert (reader.count(every, with_bots=True), reader.bots(every)) == (0, 3)
    assert [reader.bots_by_link(every, limit) for limit in (1, 9)] == [{1: 1}, {1: 1, 2: 2}]
    assert reader.bots_by_link(every, 9, after=1) == {2: 2}


def test_a_range_includes_its_start_and_not_its_end(store, reader, enriched):
    store.add([enriched(*(click(time=NOON + offset) for offset in (-1e-3, 0, 0.5, 1)))])
    assert reader.count(ClickFilter(start=NOON, end=NOON + 1)) == 2


def test_a_batch_counts_once_however_it_is_regrouped(storage, store, reader, enriched):
    a, b, c = (enriched(*[click(time=NOON + n)] * 10**n) for n in range(3))
    store.add([a, b, a])
    storage.close()
    store.add([c, b])
    store.add([a])
    assert reader.count(ClickFilter()) == 111
    assert copied(store) == [(111, 1)]


def test_totals_are_absolute_and_only_for_links_clicked_since_the_last_copy(store, enriched):
    store.add([enriched(click(1), click(2), click(3, agent=BOT))])
    assert copied(store) == [(1, 1), (1, 2)]
    assert copied(store) == []
    store.add([enriched(click(2), click(2))])
    assert copied(store) == [(3, 2)]


def test_totals_that_could_not_be_copied_are_offered_again_after_a_restart(
    storage, store, enriched
):
    def fail(totals):
        raise UnavailableError("down")

    store.add([enriched(click())])
    with pytest.raises(UnavailableError):
        store.copy_totals(fail)
    storage.close()
    assert copied(store) == [(1, 1)]


def test_clicks_stored_during_a_copy_are_in_the_next(store, enriched):
    # These ids reach one shard. Another shard's clicks could still be in the same copy.
    first, second = (replace(enriched(click()), id=UUID(int=number)) for number in (0, 1))
    store.add([first])
    store.copy_totals(lambda totals: store.add([second]))
    assert copied(store) == [(2, 1)]


def test_an_imported_click_counts_once(store, enriched):
    assert store.add_imported(enriched(click(), click(), click(agent=BOT)), [1, 2, 3]) == 3
    assert store.add_imported(enriched(click(), click(), click(time=NOON + 1)), [2, 4, 1]) == 2
    assert copied(store) == [(4, 1)]


def test_the_names_of_a_failed_insert_are_stored_with_the_next(store, report, enriched):
    with pytest.raises(Exception, match=r"out of range|too big") as failure:
        store.add([enriched(*referred_by("a.example", time=1e15))])
    assert not isinstance(failure.value, UnavailableError)
    store.add([enriched(*referred_by("a.example"))])
    assert report().breakdowns[Dimension.REFERRER] == {"a.example": 1}


def test_a_report_is_of_one_moment_while_clicks_are_added_moved_and_summarised(
    engine, store, report, enriched
):
    done = threading.Event()
    rounds = 30 if engine == "duckdb" else 8  # a round on ClickHouse takes far longer
    today = NOON + 5 * DAY  # its three days are in one of ClickHouse's partitions

    def repeat(work):
        while not done.is_set():
            if work() is False:
                done.wait(0.001)

    def check():
        seen = report()
        assert seen.counts.clicks == sum(seen.steps.values()) == sum(seen.links.values())
        assert seen.counts.clicks % 60 == 0

    with ThreadPoolExecutor() as threads:
        works = (check, store.compact, lambda: store.summarise(today))
        running = [threads.submit(repeat, work) for work in works]
        for _ in range(rounds):
            store.add([enriched(*(click(n % 5, today - n % 3 * DAY) for n in range(60)))])
        done.set()
        for each in running:
            each.result()
    assert report().counts.clicks == 60 * rounds


def test_a_summary_keeps_a_days_totals_and_nothing_else(store, reader, report, enriched):
    old = referred_by("old.example", "old.example", time=NOON - DAY)
    store.add([enriched(*old, click(time=NOON - DAY, agent=BOT), *referred_by("new.example"))])
    assert [store.summarise(before=NOON + 1) for _ in range(2)] == [True, False]
    after = report()
    assert (after.counts[:4], after.links) == ((3, 2, 1, 2), {1: 3})
    assert after.steps == {NOON - DAY - HOUR: 2, NOON: 1}
    assert after.breakdowns[Dimension.REFERRER] == {"new.example": 1}
    assert report(filters={Dimension.DEVICE: "mobile"}).counts[:4] == (1, 1, 0, 0)
    assert reader.trends([1, 2], [int(NOON + days * DAY) for days in (-1.5, -0.5, 0.5)]) == {
        1: [2, 1],
        2: [0, 0],
    }
    assert (len(reader.newest(ClickFilter(), 9, 0)), copied(store)) == (1, [(3, 1)])
    store.add([enriched(*referred_by("old.example"))])
    assert report().breakdowns[Dimension.REFERRER] == {"new.example": 1, "old.example": 1}


def test_a_click_that_comes_again_after_its_day_was_summarised_counts_once(store, report, enriched):
    delivered, imported = enriched(click(), click()), enriched(click(address="::1"))
    store.add([delivered])
    store.add_imported(imported, [0])
    summarise_all(store, NOON + DAY)
    store.add([delivered])
    assert store.add_imported(imported, [0]) == 0
    assert (report().counts[:4], copied(store)) == ((3, 2, 0, 3), [(3, 1)])


def test_a_late_click_of_a_summarised_day_adds_to_it(store, report, enriched, clock):
    store.add([enriched(click(), click())])
    for total in (3, 4):
        summarise_all(store, NOON + DAY)
        clock.now += 30 * DAY
        store.forget_batches(clock.now)
        summarise_all(store, NOON + DAY)
        store.add([enriched(click())])
        assert (report().counts[:4], copied(store)) == (
            (total, total - 1, 0, total - 1),
            [(total, 1)],
        )


def test_a_total_covers_recent_hours_and_old_days(store, enriched, clock):
    for total, age in enumerate((0, 0, HOUR, DAY, 40 * DAY, 0, 40 * DAY), 1):
        store.add([enriched(click(time=clock.now - age))])
        assert copied(store) == [(total, 1)]
    clock.now += 5 * DAY
    store.add([enriched(click(time=clock.now - 5 * DAY))])
    assert copied(store) == [(8, 1)]


def test_a_million_links_can_be_selected(store, report, enriched):
    store.add([enriched(click(1), click(1_999_999), click(2))])
    assert report(range(1, 2_000_000, 2)).links == {1: 1, 1_999_999: 1}


def test_a_filter_is_only_ever_a_name(store, reader, enriched):
    names = ["' OR 1 --", "\\", "\\N", "a\tb\n", "{os:String}", "%s", "%", "微信"]
    clicks = enriched(*[click()] * len(names))
    store.add([replace(clicks, referrers=DictColumn.of(names))])
    for name in names:
        [found] = reader.newest(
            ClickFilter(start=NOON, end=NOON + 1, filters={Dimension.REFERRER: name}), 9, 0
        )
        assert found.referrer == name
