import pytest

from hopline.clicks.model import Counts, Selection
from hopline.errors import UnavailableError
from tests.support.clicks import NOON, batch, click


@pytest.fixture
def enriched(enricher):
    return lambda *clicks: enricher.enrich(batch(*clicks))


def copied(store):
    totals = []
    store.copy_totals(totals.extend)
    return totals


def test_bots_are_counted_apart_and_a_visitor_once(store, enriched):
    store.add([enriched(click(), click(agent=b"curl/8"), click(2)), enriched(click(address="::1"))])
    assert store.count(Selection([1])) == Counts(clicks=2, visitors=2, bots=1)
    assert store.count(Selection()) == Counts(clicks=3, visitors=2, bots=1)
    assert store.count(Selection([3])) == Counts(0, 0, 0)


def test_a_range_includes_its_start_and_not_its_end(store, enriched):
    store.add([enriched(*(click(time=NOON + offset) for offset in (-1e-3, 0, 0.5, 1)))])
    assert store.count(Selection(start=NOON, end=NOON + 1)).clicks == 2


def test_a_batch_counts_once_however_it_is_regrouped(store, enriched):
    a, b, c = (enriched(*[click(time=NOON + n)] * 10**n) for n in range(3))
    store.add([a, b, a])
    store.close()
    store.add([c, b])
    store.add([a])
    assert store.count(Selection()).clicks == 111
    assert copied(store) == [(111, 1)]


def test_totals_are_absolute_and_only_for_links_clicked_since_the_last_copy(store, enriched):
    store.add([enriched(click(1), click(2), click(3, agent=b"curl/8"))])
    assert copied(store) == [(1, 1), (1, 2)]
    assert copied(store) == []
    store.add([enriched(click(2), click(2))])
    assert copied(store) == [(3, 2)]


def test_totals_that_could_not_be_copied_are_offered_again_after_a_restart(store, enriched):
    def fail(totals):
        raise UnavailableError("down")

    store.add([enriched(click())])
    with pytest.raises(UnavailableError):
        store.copy_totals(fail)
    store.close()
    assert copied(store) == [(1, 1)]


def test_clicks_stored_during_a_copy_are_in_the_next(store, enriched):
    store.add([enriched(click())])
    store.copy_totals(lambda totals: store.add([enriched(click())]))
    assert copied(store) == [(2, 1)]


def test_only_old_batch_ids_are_forgotten(store, enriched, clock):
    old, recent = enriched(click(1)), enriched(click(2))
    store.add([old])
    clock.now += 10
    store.add([recent])
    store.forget_batches(before=clock.now)
    store.add([old, recent])
    assert copied(store) == [(2, 1), (1, 2)]
