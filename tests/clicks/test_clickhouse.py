"""What it takes for many processes to share a store that has no transactions."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from traceback import format_exception

import pytest

from hopline.clicks.clickhouse import writer
from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    ERASED_LINKS,
    FORMAT_VIEW,
    MIRROR_PROGRESS,
    MIRRORED_LINKS,
    ClickOrigin,
)
from hopline.clicks.clickhouse.writer import ClickHouseClickStore
from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY, HOUR
from hopline.core.errors import SetupError, UnavailableError
from hopline.core.service_urls import CLICKHOUSE_SCHEMES, ServiceUrl
from tests.clicks.stores import BOT, copied, referred_by, summarise_all
from tests.support.clicks import NOON, click
from tests.support.waiting import PATIENCE


@pytest.fixture
def engine():
    return "clickhouse"


class KilledError(Exception):
    pass


class Interrupted:
    """A server whose user is interrupted once that many of its statements have run."""

    def __init__(self, server, statements, interruption):
        self._server, self._left, self._interruption = server, statements, interruption

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            result = getattr(self._server, name)(*arguments, **keywords)
            self._left -= 1
            if self._left == 0:
                self._interruption()
            return result

        return call


@pytest.fixture
def at_every_step(server, clock):
    """Yields a number and a store that is interrupted after that statement, while it gets there."""

    def steps(interruption):
        reached = []

        def interrupt():
            reached.append(True)
            interruption()

        for step in itertools.count(1):
            yield step, ClickHouseClickStore(Interrupted(server, step, interrupt), clock)
            if len(reached) < step:
                assert step > 2
                return

    return steps


@pytest.fixture
def clicks_of(reader):
    """With those that were summarised."""
    return lambda link: reader.trends([link], [0, int(NOON + DAY)])[link][0]


def kill():
    raise KilledError


def test_a_database_in_the_first_format_gains_the_mirror_and_keeps_its_clicks(
    server, store, reader, mirror_store, enriched
):
    store.add([enriched(click())])
    for table in (MIRRORED_LINKS, ERASED_LINKS, MIRROR_PROGRESS):
        server.run(f"DROP TABLE {table} SYNC")
    server.run(f"CREATE OR REPLACE VIEW {FORMAT_VIEW} AS SELECT 1 AS format")
    server.close()
    assert (reader.count(ClickFilter()), mirror_store.progress()) == (1, None)


def test_a_worker_killed_at_any_step_is_made_good_by_another(
    at_every_step, store, clicks_of, enriched
):
    for link, doomed in at_every_step(kill):
        first, second = enriched(click(link), click(link)), enriched(click(link, NOON - 40 * DAY))
        totals, is_acknowledged = [], False
        with suppress(KilledError):
            doomed.add([first, second])
            is_acknowledged = True
            doomed.copy_totals(totals.extend)
        if not is_acknowledged:
            store.add([second, first])
        assert {*totals, *copied(store)} == {(3, link)}
        assert clicks_of(link) == 3


def test_the_feed_misses_no_click_of_a_worker_that_stalls_at_any_step(
    at_every_step, store, reader, enriched
):
    listed, cursor = [], None

    def overtake():
        nonlocal cursor
        store.add([enriched(click(999))])
        page = reader.feed.read(ClickFilter(), cursor, reader.feed.head(), 100)
        listed.extend(each.link_id for each in page.clicks if each.link_id != 999)
        cursor = page.cursor

    for link, stalling in at_every_step(overtake):
        stalling.add([enriched(click(link))])
        copied(stalling)
    overtake()
    assert listed == list(range(1, link + 1))


def test_an_import_killed_at_any_step_leaves_the_total_true(
    at_every_step, store, reader, enriched, clock
):
    for link, doomed in at_every_step(kill):
        clicks = enriched(click(link), click(link))
        with suppress(KilledError):
            doomed.add_imported(clicks, [2 * link, 2 * link + 1])
        totals = copied(store)
        clock.now += HOUR
        stored = reader.count(ClickFilter([link]))
        assert {*totals, *copied(store)} == ({(2, link)} if stored else set())
        assert store.add_imported(clicks, [2 * link, 2 * link + 1]) == 2 - stored
        copied(store)


def test_a_summary_killed_at_any_step_changes_no_total(
    at_every_step, store, report, clicks_of, enriched, clock, monkeypatch
):
    monkeypatch.setattr(writer, "STEP_CLICKS", 3)
    for link, doomed in at_every_step(kill):
        store.add([enriched(*[click(link)] * 4, click(link, agent=BOT))])
        doomed.forget_batches(clock.now + 1)
        with suppress(KilledError):
            summarise_all(doomed, NOON + DAY)
        assert clicks_of(link) == 4
        summarise_all(store, NOON + DAY)
    assert report().counts[:4] == (4 * link, link, link, 4 * link)


def test_a_stalled_worker_adds_nothing_to_what_another_stored_and_summarised(
    at_every_step, store, report, enriched
):
    def take_over():
        store.add([clicks])
        store.copy_totals(totals.extend)
        assert store.summarise(NOON + DAY)

    for link, stalled in at_every_step(take_over):
        clicks, totals = enriched(click(link), click(link)), []
        stalled.add([clicks])
        stalled.copy_totals(totals.extend)
        assert set(totals) == {(2, link)}
    assert report().counts[:2] == (2 * link, link)


def test_processes_that_start_at_once_and_race_on_a_batch_count_it_once(
    url, report, enriched, clock
):
    shared, totals = enriched(*[click()] * 1000), []
    gate = threading.Barrier(3, timeout=PATIENCE)

    def work(own):
        with closing(SingleServer(url)) as server:
            gate.wait()
            server.open()
            store = ClickHouseClickStore(server, clock)
            gate.wait()
            store.add([own, shared])
            store.copy_totals(totals.extend)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, [enriched(click()) for _ in range(3)]))
    assert (report().counts.clicks, max(totals)) == (1003, (1003, 1))


def test_retention_erases_details_and_later_all_but_the_marks_of_imports(
    server, store, report, enriched, clock
):
    def kept():
        return sorted(server.rows(f"SELECT origin, referrer, visitor, browser FROM {CLICKS}"))

    store.add([enriched(*referred_by("a.example"))])
    store.add_imported(enriched(*referred_by("b.example")), [1])
    store.forget_batches(clock.now)
    summarise_all(store, NOON + DAY)
    assert kept() == [
        (origin, "", 0, "")
        for origin in (ClickOrigin.BATCH, ClickOrigin.IMPORT, ClickOrigin.SUMMARY)
    ]
    store.forget_batches(clock.now + 1)
    summarise_all(store, NOON + DAY)
    assert [origin for origin, *_ in kept()] == [ClickOrigin.IMPORT, ClickOrigin.SUMMARY]
    assert report().counts[:4] == (2, 1, 0, 2)


def test_an_outage_is_got_over_unaided_and_shows_no_password(
    clickhouse, url, store, reader, enriched, caplog
):
    first, second = enriched(click()), enriched(click())
    store.add([first])
    with closing(SingleServer(replace(url, user="hopline", password="s3cret"))) as late:
        with clickhouse.killed():
            for work in (
                late.open,
                lambda: store.add([second]),
                lambda: reader.count(ClickFilter()),
            ):
                with pytest.raises(UnavailableError, match="click store is unavailable") as outage:
                    work()
                assert "s3cret" not in "".join(format_exception(outage.value)) + caplog.text
        late.open()
    store.add([second, first])
    assert (reader.count(ClickFilter()), copied(store)) == (2, [(2, 1)])


def test_another_versions_tables_are_refused(server):
    server.run(f"CREATE OR REPLACE VIEW {FORMAT_VIEW} AS SELECT 99 AS format")
    server.close()
    with pytest.raises(SetupError, match="another version"):
        server.open()


def test_a_missing_database_is_named(url):
    server = SingleServer(replace(url, path="absent"))
    with closing(server), pytest.raises(UnavailableError) as outage:
        server.open()
    assert "absent" in str(outage.value.__cause__)


@pytest.mark.parametrize("text", ["http://127.0.0.1:1,127.0.0.1:2", "http://127.0.0.1:1/?a=b"])
def test_a_url_that_would_be_half_obeyed_is_refused(text):
    with pytest.raises(SetupError, match="one server"):
        SingleServer(ServiceUrl.parse(text, CLICKHOUSE_SCHEMES))
