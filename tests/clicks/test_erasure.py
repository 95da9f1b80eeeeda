"""Both click stores remove all that they hold about an erased link, and take no more of it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse import writer as clickhouse_writer
from hopline.clicks.clickhouse.eraser import SECOND_SWEEP_AFTER
from hopline.clicks.clickhouse.tables import (
    ARRIVALS,
    CLICKS,
    CONVERSIONS,
    MIRRORED_LINKS,
    NOTES,
    TALLIES,
    TOTALS,
)
from hopline.clicks.duckdb import database as duckdb_database
from hopline.clicks.erasure import MIN_REST, Erasing
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress
from hopline.clicks.models.batches import Batch, DictColumn, UtmStamp
from hopline.clicks.models.reports import ClickFilter, Dimension, LabelFilter
from hopline.core.clock import DAY
from hopline.core.errors import UnavailableError
from tests.clicks.stores import BOT, conversion, copied, referred_by, summarise_all
from tests.support.clicks import NOON, batch, click

on_each_store = pytest.mark.parametrize(
    "engine", ["duckdb", "clickhouse", "sharded", "distributed"]
)
PROGRESS = MirrorProgress(1, FeedPosition(9, NOON))
ERASED, KEPT = 1, 2


@pytest.fixture
def traces(engine, storage):
    """Returns the names of the tables with a row about the erased link, even a hidden one."""

    def in_duckdb():
        conditions = dict.fromkeys(("clicks", "summaries", "counts", "imported"), "link_id = 1")
        conditions |= {"conversions": "link_id = 1", "utms": "utm_source LIKE 'secret%'"}
        conditions["referrers"] = "referrer LIKE 'secret%'"
        conditions["mirrored_links"] = "contains(labels, 'tag:secret')"
        with storage.transaction() as cursor:
            return {
                table
                for table, condition in conditions.items()
                if cursor.execute(f"FROM {table} WHERE {condition}").fetchall()
            }

    def in_clickhouse():
        conditions = dict.fromkeys((CLICKS, TALLIES, TOTALS, CONVERSIONS), "link_id = 1")
        conditions[ARRIVALS] = "has(link_ids, 1)"
        conditions |= {NOTES: "has(link_ids, 1)", MIRRORED_LINKS: "has(labels, 'tag:secret')"}
        return {
            table
            for table, condition in conditions.items()
            if storage.rows(f"SELECT 1 FROM {storage.source(table)} WHERE {condition}")
        }

    return in_duckdb if engine == "duckdb" else in_clickhouse


@pytest.fixture
def history(store, mirror_store, enriched):
    """Gives both links summarised, imported and recent clicks, and lists one as erased."""
    for link_id, host in ((ERASED, "secret.example"), (KEPT, "kept.example")):
        store.add([enriched(click(link_id, NOON - 40 * DAY))])
        store.add_imported(enriched(click(link_id)), [link_id])
        clicks = referred_by(*[host] * 60, "both.example", link_id=link_id)
        recent = enriched(*clicks, click(link_id, agent=BOT))
        store.add([replace(recent, utms=DictColumn.of([UtmStamp(host)] * 62))])
    summarise_all(store, NOON - 30 * DAY)
    store.compact()
    assert sorted(copied(store)) == [(63, ERASED), (63, KEPT)]
    links = [
        MirroredLink(0, "a", ERASED, 1, ["tag:secret"]),
        MirroredLink(0, "b", KEPT, 2, ["tag:t"]),
    ]
    mirror_store.save(PROGRESS, conversions=[conversion(n, n, NOON) for n in (ERASED, KEPT)])
    mirror_store.save(PROGRESS, links, [ERASED])


@on_each_store
def test_a_sweep_removes_one_link_and_changes_no_answer(
    history, store, eraser, report, traces, enriched
):
    before = report()
    assert before == report(labels=LabelFilter(1, [["tag:t"]]))
    assert before.breakdowns[Dimension.REFERRER] == {"kept.example": 60, "both.example": 1, "": 1}
    assert (len(traces()) >= 4, list(eraser.due())) == (True, [ERASED])
    eraser.erase([ERASED])
    assert (traces(), list(eraser.due()), report()) == (set(), [], before)
    assert store.add_imported(enriched(click(KEPT)), [KEPT]) == 0
    store.add([enriched(*referred_by("new.example", link_id=KEPT))])
    assert (copied(store), report().breakdowns[Dimension.REFERRER]["new.example"]) == (
        [(64, KEPT)],
        1,
    )


@on_each_store
@pytest.mark.parametrize("has_many_erased", [False, True])
def test_late_clicks_of_an_erased_link_are_not_stored(
    history, store, eraser, report, traces, enriched, monkeypatch, has_many_erased
):
    if has_many_erased:
        monkeypatch.setattr("hopline.clicks.duckdb.writer.MAX_CACHED_ERASED", 0)
        monkeypatch.setattr("hopline.clicks.clickhouse.eraser.MAX_FETCHED", 0)
    eraser.erase([ERASED])
    late = referred_by("secret.example", link_id=ERASED)
    mixed = enriched(*late, click(KEPT))
    for batches in ([enriched(*late)], [mixed], [mixed, enriched(*late)]):
        store.add(batches)
    assert store.add_imported(enriched(*late), [7]) == 0
    assert store.add_imported(enriched(*late, click(KEPT)), [8, 9]) == 1
    assert (copied(store), report().counts.clicks, traces()) == ([(65, KEPT)], 65, set())


@on_each_store
@pytest.mark.parametrize("has_new_code", [False, True])
def test_an_older_row_or_progress_never_replaces_a_newer(
    store, mirror_store, reader, enriched, has_new_code
):
    store.add([enriched(click(1))])
    mirror_store.save(
        newer := MirrorProgress(1, FeedPosition(9, 1.5), 5, 7),
        [MirroredLink(0, "a", 1, 9, ["team:2"])],
    )
    mirror_store.save(
        MirrorProgress(1, FeedPosition(8, 2.5)),
        [MirroredLink(0, "a", 1, 8, ["team:1"], has_new_code)],
    )
    counts = [reader.count(ClickFilter(labels=LabelFilter(1, [[f"team:{n}"]]))) for n in (1, 2)]
    assert (counts, mirror_store.progress()) == ([0, 1], newer)


@on_each_store
def test_long_lists_of_labelled_and_erased_links_select_alike(
    store, mirror_store, reader, enriched
):
    store.add([enriched(*map(click, range(1, 301)))])
    mirror_store.save(PROGRESS, [MirroredLink(0, f"c{n}", n, n, ["team:1"]) for n in range(1, 201)])
    teams = [f"team:{n}" for n in range(1000)]
    assert reader.count(ClickFilter(labels=LabelFilter(1, [teams]))) == 200
    assert reader.count(ClickFilter(erased_ids=range(1, 201))) == 100


@pytest.mark.parametrize("engine", ["clickhouse"])
def test_the_second_sweep_takes_an_insert_that_overtook_the_first(
    history, store, eraser, report, traces, enriched, clock, monkeypatch
):
    eraser.erase([ERASED])
    monkeypatch.setattr(clickhouse_writer, "erased_among", lambda *_: set())
    store.add([enriched(click(ERASED))])
    assert (report().counts.clicks, CLICKS in traces()) == (63, True)
    clock.now += SECOND_SWEEP_AFTER
    eraser.erase(eraser.due())
    clock.now += DAY
    assert (traces(), eraser.due()) == (set(), [])


def files_with(text, folder):
    return [file.name for file in folder.glob("clicks.*") if text in file.read_bytes()]


def test_the_duckdb_file_keeps_no_bytes_of_an_erased_link(history, file, eraser, tmp_path):
    with file.transaction() as cursor:
        cursor.execute("CHECKPOINT")
    file.path.chmod(0o600)
    assert files_with(b"secret", tmp_path)
    eraser.erase([ERASED])
    assert (files_with(b"secret", tmp_path), file.path.stat().st_mode & 0o777) == ([], 0o600)
    assert files_with(b"kept.example", tmp_path) == ["clicks.duckdb"]


@pytest.mark.parametrize("obstacle", ["a long read", "a full disk", "a failed rename"])
def test_a_rewrite_that_fails_loses_nothing_and_is_repeated(
    history, file, eraser, report, tmp_path, monkeypatch, obstacle
):
    def fail(*arguments):
        raise OSError("cut off")

    before = report()
    with monkeypatch.context() as patch, ExitStack() as stack:
        if obstacle == "a long read":
            patch.setattr(duckdb_database, "REPLACE_TIMEOUT", 0)
            stack.enter_context(file.transaction())
        elif obstacle == "a full disk":
            patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
        else:
            patch.setattr(Path, "replace", fail)
        with pytest.raises((UnavailableError, OSError)):
            eraser.erase([ERASED])
    file.close()
    assert (report(), list(eraser.due()), list(tmp_path.glob("*.new*"))) == (before, [ERASED], [])
    (tmp_path / "clicks.duckdb.new").write_text("what a killed sweep left of a secret")
    eraser.erase([ERASED])
    assert (report(), files_with(b"secret", tmp_path)) == (before, [])


def test_clicks_and_reports_go_on_while_the_file_is_replaced(
    history, store, eraser, reader, enriched
):
    is_done, batches = threading.Event(), iter([enriched(click(3)) for _ in range(500)])

    def add_and_count():
        added = 0
        while not is_done.is_set() and (each := next(batches, None)):
            store.add([each])
            added += 1
            assert reader.count(ClickFilter([3])) == added
            store.compact()
        return added

    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(add_and_count)
        try:
            for _ in range(3):
                eraser.erase([ERASED])
        finally:
            is_done.set()
    assert reader.count(ClickFilter([3])) == adding.result() > 0


def test_old_import_marks_go_unless_they_may_be_another_links(
    file, store, mirror_store, eraser, enriched
):
    clicks = click(ERASED, NOON), click(ERASED, NOON + 1), click(KEPT, NOON + 1)
    store.add_imported(enriched(*clicks), [1, 2, 3])
    with file.transaction() as cursor:
        cursor.execute("UPDATE imported SET link_id = NULL")
    mirror_store.save(PROGRESS, erased_ids=[ERASED])
    eraser.erase([ERASED])
    with file.transaction() as cursor:
        assert cursor.execute("SELECT mark FROM imported ORDER BY 1").fetchall() == [(2,), (3,)]


def test_dead_letters_lose_the_erased_links_clicks(history, eraser, spool, clock, tmp_path):
    secret, other = referred_by("secret.example", link_id=ERASED), [click(KEPT)]
    for payload in (batch(*secret), batch(*secret, *other), batch(*other)):
        spool.append(payload.encode())
    spool.append(b"a damaged secret")
    for delivery in spool.peek(1 << 20):
        spool.dead_letter(delivery)
    Erasing(eraser, spool, lambda: None, clock).erase_clicks()
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("spool.*"))
    left = []
    spool.edit_dead_letters(left.append)
    assert [Batch.decode(payload).link_ids for payload in left] == [[KEPT], [KEPT]]


def test_an_erasure_stays_due_until_the_links_database_is_clean_too(history, eraser, spool, clock):
    failures = [UnavailableError("busy")]

    def scrub():
        if failures:
            raise failures.pop()

    erasing = Erasing(eraser, spool, scrub, clock)
    with pytest.raises(UnavailableError):
        erasing.erase_clicks()
    assert eraser.due()
    clock.now += MIN_REST
    erasing.erase_clicks()
    assert not eraser.due()
