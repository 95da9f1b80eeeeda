"""The parts of the promises that no other test holds, and the table that names all the tests."""

import asyncio
import re
import selectors
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from hopline.changefeed import follower
from hopline.changefeed.models import Change, FeedRead
from hopline.clicks.queue.buffer import ClickBuffer
from hopline.core.clock import DAY, HOUR
from hopline.storage.database import SqliteDatabase
from hopline.storage.migrations.upgrade import migrate
from tests.support.clicks import click
from tests.support.links import create_all, draft, open_links

ROOT = Path(__file__).parents[2]


class LeapingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return super().select(0)


class LeapingLoop(asyncio.SelectorEventLoop):
    """Its clock leaps to the next timer, and work takes no time, not even in a thread."""

    def __init__(self):
        super().__init__(selector := LeapingSelector())
        self.time = lambda: selector.now

    def run_in_executor(self, executor, function, *arguments):
        (future := self.create_future()).set_result(function(*arguments))
        return future


def longest_wait(run, cause, effects):
    """From each of many causes, at all points of a round, until there is one more effect."""

    async def measure():
        loop, running, waits = asyncio.get_running_loop(), asyncio.create_task(run()), []
        for pause in range(1, 100):
            await asyncio.sleep(pause / 100)
            began, before = loop.time(), len(effects)
            cause()
            while len(effects) == before and loop.time() < began + 10:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            waits.append(loop.time() - began)
        running.cancel()
        return max(waits)

    with asyncio.Runner(loop_factory=LeapingLoop) as runner:
        return runner.run(measure())


def test_a_click_is_in_the_spool_within_a_quarter_second():
    buffer = ClickBuffer(spool := [])
    assert 0 < longest_wait(buffer.run, lambda: buffer.record((*click(), b"", b"")), spool) < 0.25


@pytest.mark.parametrize("has_broadcast", [False, True])
def test_a_change_is_applied_within_a_second_even_if_its_announcement_is_lost(
    has_broadcast, monkeypatch
):
    deaf = SimpleNamespace(is_listening=True, run=lambda wake: asyncio.sleep(DAY))
    monkeypatch.setattr(follower, "ChangeListener", lambda broadcast: deaf)
    monkeypatch.setattr("hopline.core.concurrency.SLOW_READ", DAY)
    changes, applied = [Change(0, 0, 0, "")], []
    feed = SimpleNamespace(commit_mark=lambda: len(changes))
    feed.page = feed.newest = lambda position, limit: FeedRead(changes[position:], "")

    async def apply(news):
        applied.extend(news)

    def edit():
        changes.append(Change(len(changes), 0, 0, "a"))

    following = follower.FeedFollower(feed, has_broadcast, apply, apply, lambda *waiters: None)
    assert 0 < longest_wait(following.run, edit, applied) < 1


@pytest.mark.anyio
async def test_a_link_in_memory_expires_in_an_outage_too(edge, api, clock, installation):
    await edge.create(expires_at="2027-01-15T10:00:00Z")  # two hours from now
    await edge.caught_up()
    assert (await edge.visit()).status == 302
    with closing(SqliteDatabase(installation.data / "links.db")) as database:
        for table in ("links", "changes"):
            with database.writing() as connection:
                connection.exec_driver_sql(f"ALTER TABLE {table} RENAME TO away_{table}")
    clock.now += HOUR
    assert [(await edge.visit(path)).status for path in ("/a", "/b", "/a")] == [302, 503, 302]
    clock.now += HOUR
    assert (await edge.visit()).status == 410


@pytest.mark.anyio
async def test_default_codes_differ_between_installations_and_follow_no_order(tmp_path, clock):
    runs = []
    for name in ("one.db", "other.db"):
        with closing(SqliteDatabase(tmp_path / name)) as database:
            migrate(database)
            with open_links(database, clock) as links:
                made = await create_all(links, [draft(reuse=False)] * 200)
        runs.append([link.code for link in made])
    assert not set(runs[0]) & set(runs[1])
    # By chance it is 100, give or take 4.
    assert 65 < sum(earlier < later for earlier, later in pairwise(runs[0])) < 135


def test_each_promise_names_tests_that_exist():
    page = (ROOT / "docs/background/testing.md").read_text()
    rows = re.findall(r"^\| \*\*(\d)\..*", page, re.MULTILINE)
    named = set(re.findall(r"`(test_\w+)`", page))
    sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert (rows, bool(named)) == (list("1234567"), True)
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
