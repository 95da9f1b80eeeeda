"""Totals are copied beside the storing of clicks, and by one worker."""

import threading
from contextlib import contextmanager

import pytest

from hopline.clicks import jobs as clicks_jobs
from hopline.clicks.models.reports import ClickFilter
from hopline.core.errors import UnavailableError
from hopline.settings import Settings
from hopline.storage.data_folder import DataFolder
from hopline.wiring.backends import open_backends
from hopline.wiring.worker import build_worker
from tests.support.clicks import batch, click
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture
def worker(admin):
    return admin.worker


def store_a_click(worker):
    """Returns when a running worker has stored it."""
    clicks = worker.backends.clicks
    before = clicks.storage.reader.count(ClickFilter())
    clicks.spool.append(batch(click()).encode())
    eventually(lambda: clicks.storage.reader.count(ClickFilter()) > before)
    eventually(lambda: not clicks.spool.receipts())


def test_clicks_are_stored_while_totals_wait_and_totals_then_catch_up_at_once(worker, monkeypatch):
    written, is_free = [], threading.Event()

    def set_clicks(totals):
        written.append(totals)
        assert is_free.wait(2 * PATIENCE)

    monkeypatch.setattr(worker.backends.links, "set_clicks", set_clicks)
    monkeypatch.setattr(clicks_jobs, "MAX_ROUND_INTERVAL", 0)
    monkeypatch.setattr(clicks_jobs, "COPY_INTERVAL", 0)
    with worker.working():
        store_a_click(worker)
        eventually(lambda: written)
        for _ in range(3):
            store_a_click(worker)
        is_free.set()
        eventually(lambda: len(written) > 1)
    assert written == [[(1, 1)], [(4, 1)]]


def test_a_failed_copy_is_repeated_without_waiting_for_another_click(worker, monkeypatch):
    def fail(totals):
        raise UnavailableError("down")

    worker.backends.clicks.spool.append(batch(click()).encode())
    worker.click_jobs.store_clicks()
    monkeypatch.setattr(worker.backends.links, "set_clicks", fail)
    with pytest.raises(UnavailableError):
        worker.click_jobs.copy_totals()
    monkeypatch.setattr(worker.backends.links, "set_clicks", (written := []).extend)
    worker.click_jobs.copy_totals()
    assert written == [(1, 1)]


def test_the_leader_alone_copies_the_totals_of_all_workers(
    tmp_path, clickhouse, clock, monkeypatch
):
    written = []

    @contextmanager
    def working(name, settings):
        with open_backends(settings, clock) as backends:
            monkeypatch.setattr(backends.links, "set_clicks", lambda _: written.append(name))
            worker = build_worker(settings, backends, clock)
            with worker.working():
                yield worker

    with clickhouse.database() as url:
        DataFolder(tmp_path).prepare()
        settings = Settings(data=tmp_path, clickhouse_url=url)
        with working("leader", settings), working("other", settings) as other:
            copiers = []
            store = other.backends.clicks.storage.store
            monkeypatch.setattr(store, "copy_totals", lambda *given: copiers.append(given))
            store.add([other.backends.clicks.import_enricher.enrich(batch(click()))])
            eventually(lambda: written)
            assert (written, copiers) == (["leader"], [])
