"""ClickHouse's rollups are really used, and stay true whatever happens to those who build them."""

import itertools
from contextlib import suppress

import pytest

from hopline.clicks.clickhouse import reader as reading
from hopline.clicks.clickhouse.rollups import builder, periods, queries
from hopline.clicks.clickhouse.rollups.periods import CLAIM_LASTS
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    CLICKS,
    LINK_ROLLUPS,
    PERIODS,
    VISITOR_ROLLUPS,
)
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import DAY, HOUR, microseconds
from tests.clicks.rollups.history import BUSIEST, FIRST_DAY, answers
from tests.clicks.stores import referred_by, summarise_all
from tests.clicks.test_clickhouse import Interrupted, KilledError, kill
from tests.support.clicks import NOON, click


@pytest.fixture
def engine():
    return "clickhouse"


@pytest.fixture
def seed():
    return 2


@pytest.fixture
def build(store, clock, small_rollups, monkeypatch):
    """Return a function that builds all that is due a while later, however few its clicks."""
    monkeypatch.setattr(builder, "MIN_ROWS", 1)
    monkeypatch.setattr(builder, "BUSY_VISITS", 1)
    clock.now = NOON + 30 * DAY

    def build():
        clock.now += CLAIM_LASTS
        while store.compact():
            pass

    return build


def forget_clicks(storage):
    storage.on_each_shard(lambda shard: shard.run(f"TRUNCATE TABLE {CLICKS}"))


def insert_unannounced(server, time):
    """Store a click of link 2 as version 0.1.0 does, without touching its periods."""
    server.run(
        f"INSERT INTO {CLICKS} (link_id, microsecond, clicks) VALUES (2, {microseconds(time)}, 1)"
    )


def rolled_up(server, table, column):
    return {value for (value,) in server.rows(f"SELECT {column} FROM {table}")}


@pytest.mark.parametrize("engine", ["clickhouse", "sharded", "distributed"])
def test_rollups_alone_answer_for_all_links_and_a_busy_one(
    history, build, storage, reader, engine, monkeypatch
):
    monkeypatch.setattr(reading, "MAX_EXACT_CLICKS", 0)  # a sketch of so few is still exact
    history.summarise()
    build()
    forget_clicks(storage)
    kathmandu = {"start": FIRST_DAY + DAY - 23 * STEP, "end": FIRST_DAY + 3 * DAY - 23 * STEP}
    for click_filter, top in [
        (ClickFilter(), 2),
        (ClickFilter(**kathmandu), 100),
        (ClickFilter([BUSIEST], **kathmandu), 3),
    ]:
        expected = history.expected(click_filter, top) | {"visitors_estimated": True}
        found = answers(reader, click_filter, top)
        if click_filter.is_one_link:
            del found["tags"], expected["tags"]  # the link itself tells them
        assert found == expected
    bounds = [kathmandu["start"] + days * DAY for days in range(3)]
    assert reader.trends([2], bounds)[2] == [
        history.expected(ClickFilter([2], *day), 1)["clicks"] for day in itertools.pairwise(bounds)
    ]


def test_a_link_that_never_leads_a_day_can_top_the_range(
    store, build, reader, enriched, monkeypatch
):
    monkeypatch.setattr(builder, "LEADER_SHARE", 3)
    for day in range(3):
        time = NOON + day * DAY
        store.add([enriched(*[click(10 + day, time)] * 4, *[click(1, time)] * 2)])
    build()
    assert reader.report(ClickFilter(), top=1).links == {1: 6}


def test_nothing_of_an_erased_link_is_reported_or_kept(history, build, server, reader):
    build()
    history.erase()
    [erased] = history.erased
    assert erased in rolled_up(server, LINK_ROLLUPS, "link_id")
    assert answers(reader, ClickFilter(), 100) == history.expected(ClickFilter(), 100)
    with_link = set(server.rows(f"SELECT build FROM {LINK_ROLLUPS} WHERE link_id = {erased}"))
    history.sweep()
    for table in (LINK_ROLLUPS, BREAKDOWN_ROLLUPS, VISITOR_ROLLUPS):
        assert with_link.isdisjoint(server.rows(f"SELECT DISTINCT build FROM {table}"))
    assert answers(reader, ClickFilter(), 100) == history.expected(ClickFilter(), 100)


def test_retention_erases_details_from_rollups_too(store, build, server, enriched):
    store.add([enriched(*referred_by("a.example"))])
    build()
    assert "a.example" in rolled_up(server, BREAKDOWN_ROLLUPS, "name")
    summarise_all(store, NOON + DAY)
    assert "a.example" not in rolled_up(server, BREAKDOWN_ROLLUPS, "name")


def test_hours_serve_until_their_day_has_ended(store, build, server, report, enriched, clock):
    clock.now = NOON + HOUR
    store.add([enriched(click(), click(time=NOON + HOUR))])
    build()
    assert (rolled_up(server, LINK_ROLLUPS, "hours"), report().counts.clicks) == ({1}, 2)
    clock.now += DAY
    build()
    assert (rolled_up(server, LINK_ROLLUPS, "hours"), report().counts.clicks) == ({24}, 2)


def test_too_large_a_day_is_built_by_the_hour(store, build, server, report, enriched, monkeypatch):
    monkeypatch.setattr(periods, "MAX_ROWS_IN_A_DAY", 1)
    store.add([enriched(click(), click(time=NOON + HOUR))])
    build()
    forget_clicks(server)
    assert (rolled_up(server, LINK_ROLLUPS, "hours"), report().counts.clicks) == ({1}, 2)


def test_clicks_from_before_rollups_existed_count_before_and_after_they_are_built(
    store, build, server, report, enriched, clock
):
    store.add([enriched(click(), click(time=NOON - 40 * DAY))])
    server.run(f"TRUNCATE TABLE {PERIODS}")
    store.add_up_totals()
    # Each step is made by a new process.
    while ClickHouseClickStore(server, clock).compact():
        assert report().counts.clicks == 2
    forget_clicks(server)
    assert report().counts.clicks == 2


@pytest.mark.parametrize("time", [NOON, NOON + DAY], ids=["a built day", "a day without clicks"])
def test_rows_that_no_period_was_told_of_are_found(store, build, server, report, enriched, time):
    store.add([enriched(click())])
    build()
    insert_unannounced(server, time)
    build()
    assert report().links == {1: 1, 2: 1}


def test_rows_that_no_hour_of_too_large_a_day_was_told_of_are_found(
    store, build, server, report, enriched, clock, monkeypatch
):
    monkeypatch.setattr(periods, "MAX_ROWS_IN_A_DAY", 1)
    clock.now = NOON + HOUR
    store.add([enriched(click())])
    build()
    insert_unannounced(server, NOON)
    clock.now += DAY
    build()
    assert report().links == {1: 1, 2: 1}
    build()
    build()
    forget_clicks(server)
    assert report().links == {1: 1, 2: 1}


def test_a_report_starts_again_if_its_build_is_replaced_meanwhile(
    store, build, report, enriched, monkeypatch
):
    store.add([enriched(click())])
    build()
    groups = queries.RolledQuery.groups

    def overtaken(rolled, top):
        monkeypatch.setattr(queries.RolledQuery, "groups", groups)
        store.add([enriched(click())])
        build()
        return groups(rolled, top)

    monkeypatch.setattr(queries.RolledQuery, "groups", overtaken)
    assert report().counts.clicks == 2


@pytest.mark.thorough
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_builder_that_dies_or_is_overtaken_at_any_step_leaves_the_counts_true(
    store, build, server, report, enriched, clock, is_killed
):
    added, interrupted = [], []

    def add():
        added.append(enriched(click()))
        store.add(added[-2:])  # the older batch is a repeat
        store.add_up_totals()

    def interrupt():
        interrupted.append(True)
        if is_killed:
            kill()
        build()
        add()

    for step in itertools.count(1):
        add()
        clock.now += CLAIM_LASTS
        with suppress(KilledError):
            ClickHouseClickStore(Interrupted(server, step, interrupt), clock).compact()
        assert report().counts.clicks == len(added)
        if len(interrupted) < step:
            break
    assert step > 10
    build()
    forget_clicks(server)
    assert report().counts.clicks == len(added)


@pytest.mark.thorough
def test_visitors_above_a_million_clicks_are_estimated_within_a_hundredth(
    server, store, report, clock
):
    server.run(
        f"INSERT INTO {CLICKS} (link_id, microsecond, mark, clicks, visitor) "
        f"SELECT 1, {microseconds(NOON)} + number * 100000, number, 1, "
        "toInt64(intHash64(intDiv(number, 3))) FROM numbers(1200000)"
    )
    while store.compact():
        pass
    whole, part = report().counts, report(end=NOON + 3 * HOUR).counts
    assert whole.visitors_estimated
    assert whole.visitors == pytest.approx(400_000, rel=0.01)
    assert (part.visitors, part.visitors_estimated) == (36_000, False)
