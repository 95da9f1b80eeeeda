"""What links' totals cost on ClickHouse, and how they catch up."""

import pytest

from hopline.clicks import ports
from hopline.clicks.clickhouse import totals
from hopline.clicks.clickhouse.database import QUERY_TIMEOUT
from hopline.clicks.clickhouse.tables import CLICKS, NOTES, PARTITION_SUMS, SUMS, TOTALS
from hopline.clicks.clickhouse.totals import OVERDUE_AFTER
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.ports import store_unavailable
from hopline.core.clock import DAY, microseconds
from hopline.core.errors import UnavailableError
from tests.clicks.stores import copied, summarise_all
from tests.support.clicks import NOON, click


@pytest.fixture
def engine():
    return "clickhouse"


def rows_read(server):
    [(rows,)] = server.rows("SELECT sum(value) FROM system.events WHERE event = 'SelectedRows'")
    return rows


def test_a_round_reads_little_of_what_is_stored(server, store, enriched):
    stored, noon = 200_000, microseconds(NOON)
    for table, values in {
        f"{CLICKS} (link_id, microsecond, clicks)": f"1, {noon} + number, 1",
        f"{NOTES} (microsecond, is_done)": f"{noon} - number, 1",
        f"{TOTALS} (link_id, from_batches)": "number, 7",
    }.items():
        server.run(f"INSERT INTO {table} SELECT {values} FROM numbers({stored})")
    before = rows_read(server)
    store.add([enriched(click(1), click(100_000))])
    assert copied(store) == [(8, 1), (8, 100_000)]
    assert 0 < rows_read(server) - before < stored / 20


@pytest.mark.parametrize("engine", ["duckdb", "clickhouse"])
def test_a_link_is_handed_over_once_for_many_rounds(store, enriched, monkeypatch):
    monkeypatch.setattr(totals, "MAX_LINKS_IN_A_SUM", 4)
    monkeypatch.setattr(ports, "TOTALS_IN_A_QUERY", 2)
    store.add([enriched(click(1), click(2), click(3)) for _ in range(3)])
    assert copied(store) == [(3, 1), (3, 2), (3, 3)]


def test_notes_do_not_pile_up_while_nobody_copies_totals(server, store, enriched, clock):
    store.add([enriched(click(), click())])
    assert not store.compact()
    clock.now += OVERDUE_AFTER + 1
    assert [store.compact(), store.compact()] == [True, False]
    assert server.rows(f"SELECT link_ids FROM {NOTES} FINAL") == [([],)]
    assert copied(store) == [(2, 1)]


def test_a_batch_that_comes_again_after_its_total_was_copied_adds_nothing(store, enriched, clock):
    first, second = enriched(click()), enriched(click())
    store.add([first])
    store.add_imported(enriched(click()), [1])
    assert copied(store) == [(2, 1)]
    clock.now += 100 * DAY
    store.forget_batches(clock.now - DAY)
    summarise_all(store, NOON - DAY)
    store.add([second, first])
    assert copied(store) == [(3, 1)]


def test_the_first_proposal_for_a_sum_decides_it(server, store, enriched, monkeypatch):
    insert, handed_over = server.insert, []

    def overtaken(table, columns, token=""):
        if token:
            monkeypatch.setattr(server, "insert", insert)
            store.add([enriched(click())])
            handed_over.extend(copied(store))
        insert(table, columns, token)

    store.add([enriched(click())])
    monkeypatch.setattr(server, "insert", overtaken)
    assert {*copied(store), *handed_over} == {(2, 1)}
    assert server.rows(f"SELECT number, length(marks) FROM {SUMS} WHERE NOT is_copied") == [(1, 2)]


def test_a_token_whose_row_was_lost_holds_up_no_sum(server, store, enriched):
    server.insert(SUMS, {"number UInt64": [1]}, token="1 0")
    server.run(f"ALTER TABLE {SUMS} DELETE WHERE 1")
    store.add([enriched(click())])
    assert copied(store) == [(1, 1)]


def test_old_sums_are_dropped_and_old_notes_go_with_their_stubs(server, store, enriched, clock):
    last = 3 * PARTITION_SUMS - 1
    server.insert(SUMS, {"number UInt64": [1, last], "is_copied UInt8": [1, 1]})
    store.add([enriched(click())])
    assert copied(store) == [(1, 1)]
    assert server.rows(f"SELECT min(number) FROM {SUMS}") == [(last,)]
    for notes in (1, 0):
        clock.now += 30 * DAY
        store.forget_batches(clock.now - DAY)
        summarise_all(store, NOON + DAY)
        assert server.rows(f"SELECT count() FROM {NOTES} FINAL") == [(notes,)]


def test_a_process_that_stalled_for_many_sums_puts_no_new_note_into_an_old_one(
    server, store, enriched, monkeypatch
):
    rows, handed_over = server.rows, []

    def stalled(*arguments):
        monkeypatch.setattr(server, "rows", rows)
        progress = rows(*arguments)
        # By now the next sum has been dropped, and its token with it.
        last = 3 * PARTITION_SUMS - 1
        server.insert(SUMS, {"number UInt64": [last], "is_copied UInt8": [1]})
        store.add([enriched(click())])
        handed_over.extend(copied(store))
        store.add([enriched(click())])
        return progress

    monkeypatch.setattr(server, "rows", stalled)
    assert {*copied(store), *handed_over, *copied(store)} == {(1, 1), (2, 1)}


def test_a_sum_is_finished_before_the_next_even_if_its_note_is_not_due_by_this_clock(
    server, store, enriched, clock, monkeypatch
):
    insert, run, handed_over = server.insert_encoded, server.run, []

    def dying(table, columns):
        insert(table, columns)
        monkeypatch.setattr(server, "insert_encoded", insert)
        raise store_unavailable()

    def overtaken(*arguments):
        monkeypatch.setattr(server, "run", run)
        behind = ClickHouseClickStore(server, lambda: clock.now - 1)
        behind.add([enriched(click())])
        handed_over.extend(copied(behind))
        run(*arguments)

    monkeypatch.setattr(server, "insert_encoded", dying)
    with pytest.raises(UnavailableError):
        store.add_imported(enriched(click()), [1])
    clock.now += 2 * QUERY_TIMEOUT
    monkeypatch.setattr(server, "run", overtaken)
    assert max([*copied(store), *handed_over, *copied(store)]) == (2, 1)


def test_a_total_counts_a_batch_once_at_each_stage_of_its_sum(server, store, enriched, monkeypatch):
    run, seen = server.run, []

    def watched(*arguments):
        seen.append(store.totals_of([1, 2, 3]))
        run(*arguments)
        seen.append(store.totals_of([1, 2, 3]))

    first, second = enriched(click()), enriched(click(), click(2))
    store.add([first])
    copied(store)
    store.add([first, second])
    store.add([second])
    seen.append(store.totals_of([1, 2, 3]))
    monkeypatch.setattr(server, "run", watched)
    store.add_up_totals()
    assert [*seen, store.totals_of([1, 2, 3])] == [{1: 2, 2: 1}] * 6
    assert not store.are_totals_copied()
    copied(store)
    assert store.are_totals_copied()


def test_steps_put_the_largest_totals_first_and_still_reach_every_link(server, enriched, clock):
    steps = []
    for _ in range(4):
        store = ClickHouseClickStore(server, clock)
        store.add([enriched(*map(click, [1, 2, 3, 4, 5, 9, 9]))])
        assert store.copy_totals(steps.append, 2)
    assert steps == [[(step, step), (2 * step, 9)] for step in (1, 2, 3, 4)]
    while store.copy_totals(steps.append, 2):
        pass
    latest = {link_id: total for step in steps for total, link_id in step}
    assert latest == {1: 4, 2: 4, 3: 4, 4: 4, 5: 4, 9: 8}
