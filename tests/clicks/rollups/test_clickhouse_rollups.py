"""ClickHouse's rollups are really used, and stay true whatever happens to those who build them."""

import itertools
from contextlib import suppress

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse import labels
from hopline.clicks.clickhouse import reader as reading
from hopline.clicks.clickhouse.database import MAX_JOIN_BYTES, SPILLING_JOINS
from hopline.clicks.clickhouse.rollups import builder, counting, periods, queries
from hopline.clicks.clickhouse.rollups.periods import CLAIM_LASTS
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    CLICKS,
    GROUPED_CLICKS,
    LINK_ROLLUPS,
    PERIODS,
    TIMELINES,
    VISITOR_ROLLUPS,
)
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.mirror.models import ALL_LINKS, MirroredLink, MirrorProgress, labels_of
from hopline.clicks.models.reports import STEP, ClickFilter, LabelFilter
from hopline.core.clock import DAY, HOUR, microseconds
from hopline.core.errors import UnavailableError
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
    monkeypatch.setattr(builder, "MIN_ROWS_FOR_A_TIMELINE", 1)
    monkeypatch.setattr(counting, "BUSY_VISITS", 1)
    clock.now = NOON + 30 * DAY

    def build():
        clock.now += CLAIM_LASTS
        while store.compact():
            pass

    return build


@pytest.fixture
def label(mirror_store):
    """Return a function that mirrors a link with tags. Its first version is its id."""

    def label(link_id, *tags, version=None, code=None, generation=1):
        names, is_new = labels_of(1, None, 0, tags, None), version is None
        link = MirroredLink(0, code or f"c{link_id}", link_id, version or link_id, names, is_new)
        position = FeedPosition(link.version, NOON)
        mirror_store.save(MirrorProgress(generation, position, ALL_LINKS), [link])

    return label


def tagged(tag, generation=1):
    return LabelFilter(generation, [[f"tag:{tag}"]])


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


@pytest.mark.parametrize("engine", ["clickhouse", "sharded", "distributed"])
def test_copies_alone_answer_for_a_group_in_any_range(
    store, build, storage, label, report, enriched, engine, monkeypatch
):
    monkeypatch.setattr(counting, "BUSY_VISITS", 100)
    label(1, "print")
    label(2, "mail")
    store.add([enriched(click(1), click(1, NOON + 1), click(2), click(3)) for _ in range(3)])
    build()
    label(1, "print", "mail", version=5)
    forget_clicks(storage)
    assert report(labels=tagged("mail")).links == {1: 6, 2: 3}
    assert report(labels=tagged("print"), start=NOON + 0.5).links == {1: 3}


@pytest.mark.parametrize("engine", ["clickhouse", "sharded", "distributed"])
def test_timelines_answer_for_the_ends_of_a_range_except_for_busy_links(
    store, build, storage, report, enriched, engine, monkeypatch
):
    monkeypatch.setattr(counting, "BUSY_VISITS", 5)
    times = (NOON + 1, NOON + 3, NOON + HOUR, NOON + DAY + 1, NOON + DAY + 3)
    store.add([enriched(*(click(link_id, time) for time in times for link_id in (1, 1, 2)))])
    build()
    storage.on_each_shard(lambda shard: shard.run(f"ALTER TABLE {CLICKS} DELETE WHERE link_id = 2"))
    assert report(start=NOON + 2, end=NOON + DAY + 2).links == {1: 6, 2: 3}


def test_a_links_clicks_follow_its_labels_after_they_were_counted(
    store, build, label, reader, report, enriched, monkeypatch
):
    monkeypatch.setattr(counting, "BUSY_VISITS", 2)
    for link_id in (1, 2, 3, 4):
        label(link_id, "print")
    label(5)
    store.add([enriched(*map(click, [1, 1, 2, 3, 4, 5, 6]))])
    build()
    label(6, "print")  # the mirror was behind
    label(3, version=7)
    label(8, version=8, code="c4")
    label(5, "print", version=9)
    assert report(labels=tagged("print")).links == {1: 2, 2: 1, 5: 1, 6: 1}
    assert reader.results.tags(ClickFilter(), 1, 10) == {"print": 5}


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["clickhouse", "distributed"])
def test_a_selection_too_large_for_a_set_of_codes_has_only_its_present_links(
    store, label, reader, report, enriched, engine, monkeypatch
):
    monkeypatch.setattr(labels, "MAX_SOUGHT_ROWS", 2)
    for link_id in (1, 2, 3):
        label(link_id, "print", "mail")
    label(2, "mail", version=5)
    label(4, "web", version=6)
    label(7, version=7, code="c3")
    store.add([enriched(*map(click, [1, 2, 3, 4, 7]))])
    assert report(labels=tagged("print")).links == {1: 1}
    assert reader.results.tags(ClickFilter(), 1, 10) == {"mail": 2, "print": 1, "web": 1}


def test_a_join_that_outgrows_its_memory_goes_on_with_files(server):
    numbers = "(SELECT number, number AS same FROM numbers(300000))"
    clause = SPILLING_JOINS.replace(str(MAX_JOIN_BYTES), str(2 << 20))
    query = f"SELECT uniqExact(b.same) FROM {numbers} AS a JOIN {numbers} AS b USING (number)"
    assert server.rows(f"{query} {clause}") == [(300_000,)]


def test_a_new_generation_of_the_mirror_gets_copies_of_its_own(
    store, build, server, label, reader, report, enriched, monkeypatch
):
    monkeypatch.setattr(counting, "BUSY_VISITS", 100)
    label(9)
    store.add([enriched(click(1))])
    build()
    label(1, "print", generation=2)
    assert report(labels=tagged("print", 2)).links == {1: 1}
    assert reader.results.tags(ClickFilter(), 2, 10) == {"print": 1}
    build()
    build()
    forget_clicks(server)
    assert report(labels=tagged("print", 2)).links == {1: 1}


def test_a_link_counts_again_if_a_restore_undoes_its_erasure_before_the_sweep(
    store, build, mirror_store, report, enriched
):
    store.add([enriched(click(1), click(2))])
    mirror_store.save(MirrorProgress(1, FeedPosition(1, NOON)), erased_ids=[2])
    build()
    mirror_store.save(MirrorProgress(2, FeedPosition(1, NOON)))
    mirror_store.drop_generations_before(2)
    assert report().links == {1: 1, 2: 1}


@pytest.mark.thorough
def test_a_link_can_top_the_range_by_the_clicks_of_a_partial_step(store, build, reader, enriched):
    clicks = [*[click(1, NOON - 1)] * 3, *[click(2)] * 2, *[click(3, NOON - 3)] * 4]
    store.add([enriched(*clicks)])
    build()
    assert reader.report(ClickFilter(start=NOON - 2), top=1).links == {1: 3}


def test_a_day_takes_the_counts_of_its_hours_and_adds_what_they_lack(
    store, build, server, report, enriched, clock, monkeypatch
):
    monkeypatch.setattr(builder, "MIN_ROWS", 2)
    monkeypatch.setattr(counting, "BUSY_VISITS", 3)
    monkeypatch.setattr(reading, "MAX_EXACT_CLICKS", 0)
    clock.now = NOON + 5 * HOUR
    # Link 1 is busy only in the first hour, and the third hour is too small for a build.
    for hour, link_ids in enumerate([[1, 1, 1, 2], [1, 2, 3], [1], [3, 3]]):
        times = NOON + hour * HOUR + STEP
        store.add([enriched(*(click(each, times, address=f"192.0.2.{hour}") for each in link_ids))])
    build()
    server.run(f"ALTER TABLE {CLICKS} UPDATE referrer = 'recounted.example' WHERE link_id = 2")
    insert_unannounced(server, NOON + 3 * HOUR)
    clock.now += DAY
    build()
    forget_clicks(server)
    assert rolled_up(server, LINK_ROLLUPS, "hours") == {24}
    assert "recounted.example" not in report(end=NOON + HOUR).breakdowns["referrer"]
    assert report().links == {1: 5, 2: 3, 3: 3}
    assert report(start=NOON + HOUR + STEP, end=NOON + 2 * HOUR).links == {1: 1, 2: 1, 3: 1}
    assert (report().counts[:2], report([1]).counts[:2]) == ((11, 5), (5, 3))


@pytest.mark.thorough
def test_a_day_is_void_if_its_hours_are_deleted_while_it_is_built(
    store, build, server, report, enriched, clock, monkeypatch
):
    clock.now = NOON + HOUR
    store.add([enriched(click())])
    build()

    def overtaken(shard, day, *arguments):
        monkeypatch.setattr(builder, "write_build", counting.write_build)
        periods.Periods(server, clock).retire_hours(day)
        builder.RollupBuilder(server, clock).drop_outdated()
        return counting.write_build(shard, day, *arguments)

    monkeypatch.setattr(builder, "write_build", overtaken)
    clock.now += DAY
    build()
    assert report().counts.clicks == 1


def test_a_build_that_fails_leaves_no_rows(store, build, server, enriched):
    store.add([enriched(click())])
    server.run(f"ALTER TABLE {VISITOR_ROLLUPS} ADD CONSTRAINT never CHECK hours = 0")
    with pytest.raises(UnavailableError):
        build()
    assert not rolled_up(server, LINK_ROLLUPS, "build") | rolled_up(server, TIMELINES, "build")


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
    for table in (LINK_ROLLUPS, BREAKDOWN_ROLLUPS, VISITOR_ROLLUPS, GROUPED_CLICKS, TIMELINES):
        assert with_link.isdisjoint(server.rows(f"SELECT DISTINCT build FROM {table}"))
    assert answers(reader, ClickFilter(), 100) == history.expected(ClickFilter(), 100)


def test_retention_erases_details_from_rollups_too(
    store, build, server, label, enriched, monkeypatch
):
    monkeypatch.setattr(counting, "BUSY_VISITS", 100)
    label(1, "print")
    store.add([enriched(*referred_by("a.example"))])
    build()
    assert "a.example" in rolled_up(server, BREAKDOWN_ROLLUPS, "name")
    for copies in (GROUPED_CLICKS, TIMELINES):
        assert "a.example" in rolled_up(server, copies, "referrer")
    summarise_all(store, NOON + DAY)
    assert "a.example" not in rolled_up(server, BREAKDOWN_ROLLUPS, "name")
    for copies in (GROUPED_CLICKS, TIMELINES):
        assert "a.example" not in rolled_up(server, copies, "referrer")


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
