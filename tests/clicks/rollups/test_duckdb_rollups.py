"""DuckDB's reports come from its rollups, which hold nothing that they should not."""

import random
from dataclasses import replace

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.duckdb.rollups import tables, visitors
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress, labels_of
from hopline.clicks.models.reports import ClickFilter, Dimension, LabelFilter
from hopline.core.clock import DAY, HOUR
from tests.clicks.rollups.history import BUSIEST, CHOICES, FIRST_DAY, GENERATION, answers
from tests.support.clicks import NOON, click


@pytest.fixture
def seed():
    return 2


def run(file, statement):
    with file.transaction() as cursor:
        return cursor.execute(statement).fetchall()


def build(store):
    while store.compact():
        pass


def test_whole_hours_are_answered_without_their_single_clicks(history, file, reader):
    history.retag()
    history.build()
    history.retag()
    history.build()
    [(last,)] = run(file, "SELECT max(last_arrival) FROM rollup_steps")
    run(file, f"DELETE FROM sorted WHERE arrival <= {last}")
    assert run(file, "SELECT count(*) FROM clicks")[0][0] < 100 < len(history.clicks) / 5
    for link_ids in (None, [BUSIEST]):
        for start, end in ((None, None), (FIRST_DAY + 16 * HOUR, FIRST_DAY + 3 * DAY + HOUR)):
            wanted = ClickFilter(link_ids, start, end)
            found, expected = answers(reader, wanted, 3), history.expected(wanted, 3)
            assert found | {"visitors": 0} == expected | {"visitors": 0}
    for choices in CHOICES:
        group = ClickFilter(start=FIRST_DAY + 1234.5, labels=LabelFilter(GENERATION, choices))
        assert reader.count(group) == history.expected(group, 3)["clicks"]


def test_a_link_that_is_never_busy_can_still_be_the_top_one(store, report, enriched):
    """Link 2 has too few clicks in each step for a rollup, and link 3 only newer ones besides."""
    others = iter(range(100, 2000))
    for busy in (80, 0, 0, 0):
        links = [1] * busy + [2] * 20 + [3] * (0 if busy else 5)
        links += [next(others) for _ in range(100 - len(links))]
        store.add([enriched(*map(click, links))])
    store.add([enriched(*[click(2)] * 5, *[click(3)] * 67)])
    build(store)
    assert list(report().links.items())[:3] == [(2, 85), (3, 82), (1, 80)]


def test_a_quiet_links_older_clicks_count_when_its_new_ones_near_the_top(store, reader, enriched):
    store.add([enriched(*[click(1)] * 90, *[click(2)] * 10, *[click(2)] * 81)])
    build(store)
    assert reader.report(ClickFilter(), top=1).links == {2: 91}


def test_a_sweep_leaves_the_rollups_as_if_the_link_had_never_been_clicked(
    store, mirror_store, eraser, file, enriched, small_rollups
):
    labels = labels_of(1, None, 0, ["secret"], None)
    progress = MirrorProgress(1, FeedPosition(1, NOON))
    mirror_store.save(progress, [MirroredLink(0, "a", 1, 1, labels)])
    clicks = [click(address=f"203.0.113.{n % 250}") for n in range(400)]
    store.add([replace(enriched(*clicks), visitors=bytes(8 * 400))])
    build(store)
    listed = [table for table in tables.ROLLUP_TABLES if table != "rollup_steps"]
    assert all(run(file, f"FROM {table}") for table in listed)
    mirror_store.save(progress, [MirroredLink(0, "a", 1, 2, [])], [1])
    eraser.erase([1])
    assert [table for table in (*listed, "relabelled") if run(file, f"FROM {table}")] == []
    file.close()
    assert b"secret" not in file.path.read_bytes()


def test_a_new_generation_of_the_mirror_gets_its_own_counts(
    store, mirror_store, reader, file, enriched
):
    store.add([enriched(*[click(1)] * 100)])
    for generation, tag in ((1, "old"), (2, "new")):
        link = MirroredLink(0, "a", 1, 1, labels_of(1, None, 0, [tag], None))
        mirror_store.save(MirrorProgress(generation, FeedPosition(1, NOON)), [link])
        for _ in ("before", "after"):
            tagged = ClickFilter(labels=LabelFilter(generation, [[f"tag:{tag}"]]))
            assert reader.results.tags(ClickFilter(), generation, 5) == {tag: 100}
            assert reader.count(tagged) == 100
            build(store)
    mirror_store.drop_generations_before(2)
    assert run(file, "SELECT DISTINCT generation FROM labels_by_day") == [(2,)]


@pytest.mark.parametrize(
    ("clicks", "ids", "is_estimated"),
    [(1_000_000, 1_000_000, False), (1_000_001, 600_000, True), (1_000_001, 1000, False)],
)
def test_visitors_are_estimated_only_above_a_million_clicks_and_within_one_per_cent(
    file, report, clicks, ids, is_estimated
):
    run(
        file,
        f"INSERT INTO sorted SELECT 0, 1, hash(n % {ids}) >> 1, 0, 1, 0, 0, 0, 0, 0, n + 1 "
        f"FROM range({clicks}) AS numbers(n)",
    )
    counts = report().counts
    assert (counts.clicks, counts.visitors_estimated) == (clicks, is_estimated)
    assert counts.visitors == pytest.approx(ids, rel=0.01 if is_estimated else 0)


@pytest.mark.parametrize("least", [3, 50])
def test_the_samples_give_the_estimate_that_the_single_clicks_give(
    store, report, file, enriched, monkeypatch, least
):
    monkeypatch.setattr(visitors, "MAX_EXACT_CLICKS", 10)
    monkeypatch.setattr(visitors, "MIN_SAMPLED", least)
    monkeypatch.setattr(store, "_run_length", 1500)
    batch = enriched(*(click(n % 3 + 1, NOON + n) for n in range(3100)))
    store.add([replace(batch, visitors=random.Random(1).randbytes(8 * 3100))])
    ranges = [{}, {"start": NOON + 77.5}, {"link_ids": [1, 2]}]
    before = [report(**each).counts for each in ranges]
    build(store)
    assert [report(**each).counts for each in ranges] == before
    assert report(filters={Dimension.REFERRER: ""}).counts == before[0]
    run(file, "DELETE FROM sorted")
    assert (report().counts, before[0].visitors_estimated) == (before[0], True)
