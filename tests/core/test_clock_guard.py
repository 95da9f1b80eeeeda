"""Nothing is deleted or archived by age until a jump of the clock is confirmed."""

import time

import pytest

from hopline.clicks.models.reports import ClickFilter
from hopline.core.clock import DAY, HOUR, MINUTE
from hopline.core.clock_guard import MAX_WAIT, ClockGuard, ClockNote
from hopline.core.scheduler import repeating
from hopline.ops.doctor import Verdict, believe_clock, examine
from hopline.storage.installation import SqlClockNotes
from hopline.wiring import worker as wiring
from tests.support.clicks import batch, click
from tests.support.waiting import FakeClock

pytestmark = pytest.mark.anyio

YEARS = 3 * 365 * DAY


@pytest.fixture
def steady():
    return FakeClock(0.0)


@pytest.fixture
def start(database, clock, steady):
    """Starts a worker's guard, which checks the clock."""

    def start():
        guard = ClockGuard(SqlClockNotes(database), clock, steady)
        guard.check_clock()
        return guard

    return start


@pytest.mark.parametrize("jump", [YEARS, -YEARS])
def test_starts_with_a_wrong_clock_confirm_nothing(start, clock, jump):
    assert start().is_clock_trusted()
    clock.now += jump
    assert not any(start().is_clock_trusted() for _ in range(3))
    clock.now += HOUR - jump
    assert start().is_clock_trusted()


def test_a_jump_under_a_running_worker_is_doubted_before_its_next_check(start, clock):
    guard = start()
    clock.now += YEARS
    assert not guard.is_clock_trusted()


@pytest.mark.parametrize(("stop", "wait"), [(3 * DAY, 0.3 * DAY), (YEARS, MAX_WAIT)])
def test_a_clock_confirms_itself_by_holding(start, database, clock, steady, stop, wait):
    start()
    clock.now += stop
    guard, notes = start(), SqlClockNotes(database)
    # All but the last minute and a half has passed.
    clock.now += (passed := wait - 1.5 * MINUTE)
    notes.write(ClockNote(notes.read()[0] + passed, passed))
    for is_believed in (False, True):
        clock.now += MINUTE
        steady.now += MINUTE
        guard.check_clock()
        assert guard.is_clock_trusted() == is_believed


def run_every_job_once(worker, monkeypatch):
    def run_now(*jobs, patience=None):
        for job in jobs:
            job()
        return repeating()

    monkeypatch.setattr(wiring, "repeating", run_now)
    with worker.working():
        pass


@pytest.mark.parametrize("settings", [{"archive_after": "30d", "click_retention": "90d"}])
async def test_a_start_years_ahead_deletes_nothing_until_the_clock_is_confirmed(
    admin, api, installation, clock, monkeypatch
):
    """No worker has run before, as in a folder of a release that noted no time."""
    clock.now = time.time() - YEARS
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(clock.now + 2 * DAY))
    await api.post("/links", json={"url": "example.com", "expires_at": soon})
    await api.post("/keys", json={"name": "brief", "expires_at": soon})
    await api.post("/blocks", json={"kind": "domain", "value": "evil.example"})
    backends = admin.worker.backends
    backends.clicks.spool.append(batch(click(time=clock.now)).encode())
    backends.clicks.ingestion.store_next()
    salt = backends.secrets.secrets(["salt"], clock.now + DAY)

    async def kept():
        lists = [await api.get(path) for path in ("/audit", "/links", "/keys")]
        return [
            *(bool(each.json()["items"]) for each in lists),
            backends.clicks.storage.reader.count(ClickFilter()) == 1,
            backends.secrets.secrets(["salt"], clock.now + DAY) == salt,
        ]

    clock.now += YEARS
    run_every_job_once(admin.worker, monkeypatch)
    assert await kept() == [True] * 5
    [finding] = [each for each in examine(installation) if each.subject == "clock"]
    assert (finding.verdict, "--confirm-clock" in finding.text) == (Verdict.WARNING, True)
    believe_clock(installation)
    run_every_job_once(admin.worker, monkeypatch)
    assert await kept() == [False] * 5


def test_a_batch_that_an_edge_sends_again_after_months_counts_once(admin, clock):
    worker, payload = admin.worker, batch(click()).encode()
    for _ in range(2):
        worker.backends.clicks.spool.append(payload)
        worker.click_jobs.store_clicks()
        clock.now += 100 * DAY
        SqlClockNotes(worker.backends.database).write(ClockNote(clock.now))
        worker.clock_guard.check_clock()
        worker.click_jobs.store_clicks()
    assert worker.backends.clicks.storage.reader.count(ClickFilter()) == 1
