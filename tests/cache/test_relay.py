"""Edges that ask the worker through a real Redis. No fault may hide an acknowledged link."""

import asyncio
from contextlib import ExitStack, closing

import pytest

from hopline.cache.models import Miss
from hopline.changefeed import follower, relay
from hopline.changefeed import redis as redis_relay
from hopline.changefeed.models import Question
from hopline.changefeed.redis import RedisRelay
from hopline.changefeed.relay import FeedAnswerer
from hopline.changefeed.store import ChangeFeed
from hopline.core.errors import UnavailableError
from hopline.core.scheduler import repeating
from tests.support import redis
from tests.support.caches import NEW, OLD, Tap
from tests.support.links import create, create_all, draft
from tests.support.waiting import PATIENCE, soon

pytestmark = pytest.mark.anyio

QUESTIONS = "hopline:{feed:ours}:questions"


@pytest.fixture
def database(sqlite):
    return sqlite


@pytest.fixture
def connect(server):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(RedisRelay(redis.parsed(server.url), "ours")))


@pytest.fixture
def asking_edge(start_edge, connect, monkeypatch):
    """Starts an edge that never polls, and that reads the primary only if it gets no answer."""
    for name in ("POLL_INTERVAL", "MAX_LAG_WHILE_ASKING", "OWN_READ_INTERVAL"):
        monkeypatch.setattr(follower, name, 3600)
    monkeypatch.setattr(follower, "ANSWER_DEADLINE", PATIENCE)
    monkeypatch.setattr(relay, "LISTEN_FOR", 0.02)

    async def start():
        edge = await start_edge(relay=connect())
        await soon(lambda: not edge.cache.may_hold((0, "unknown")))
        edge.feed_reads.calls.clear()
        return edge

    return start


class Worker:
    """The worker's job, which a test runs step by step."""

    def __init__(self, database, relay):
        feed = ChangeFeed(database)
        self.reads = Tap(feed, "newest")
        self.answers = Tap(relay, "answer")
        self.job = FeedAnswerer(feed, relay).answer_edges

    async def answer_once(self):
        answers = len(self.answers.calls)
        while len(self.answers.calls) == answers:
            await asyncio.to_thread(self.job)


@pytest.fixture
def worker(database, connect):
    return Worker(database, connect())


@pytest.mark.parametrize("server", ["single", "valkey", "sentinel", "cluster"], indirect=True)
async def test_the_workers_answer_brings_new_links_and_edits(asking_edge, worker, links):
    await create(links, OLD, code="a")
    edge = await asking_edge()
    assert await edge.look_up("a") == OLD
    with repeating(worker.job):
        assert await edge.look_up("b") is Miss.ABSENT
        await links.edit("a", {"url": NEW})
        await create(links, NEW, code="b")
        assert [await edge.look_up(code) for code in "ba"] == [NEW, NEW]
    assert edge.feed_reads.calls == []


async def test_one_read_answers_all_edges_at_their_own_positions(
    asking_edge, worker, links, server
):
    edges = []
    for number in range(4):
        edges.append(await asking_edge())
        await create(links, NEW, code=f"b{number}")
    found = asyncio.gather(*(edge.look_up(f"b{n}") for n, edge in enumerate(edges)))
    await soon(lambda: server.ask("LLEN", QUESTIONS) == len(edges))
    await worker.answer_once()
    assert await found == [NEW] * len(edges)
    assert len(worker.reads.calls) == 1
    assert not any(edge.feed_reads.calls for edge in edges)


async def test_a_read_that_began_before_a_request_does_not_answer_it(asking_edge, worker, links):
    first, second = await asking_edge(), await asking_edge()
    worker.reads.hold()
    with repeating(worker.job):
        early = first.look_up("b")
        await soon(lambda: worker.reads.is_holding)
        await create(links, NEW, code="b")
        late = asyncio.gather(first.look_up("b"), second.look_up("b"))
        worker.reads.release()
        assert (await early, await late) == (Miss.ABSENT, [NEW, NEW])


async def test_messages_that_a_stale_redis_brings_back_answer_no_later_request(
    asking_edge, worker, links, server, connect
):
    edge = await asking_edge()
    early = edge.look_up("b")
    await worker.answer_once()
    assert await early is Miss.ABSENT
    await create(links, NEW, code="b")
    late = edge.look_up("b")
    await soon(lambda: server.ask("LLEN", QUESTIONS))
    connect().answer(*worker.answers.calls[0])
    await worker.answer_once()
    assert await late == NEW


@pytest.mark.parametrize("fault", ["no worker", "flushed", "killed", "frozen", "full"])
async def test_without_an_answer_an_edge_reads_the_primary(
    asking_edge, links, server, fault, monkeypatch
):
    edge = await asking_edge()
    monkeypatch.setattr(follower, "ANSWER_DEADLINE", 0.1)
    await create(links, NEW, code="b")
    with ExitStack() as faults:
        if fault in ("killed", "frozen"):
            faults.enter_context(getattr(server, fault)())
        elif fault == "full":
            server.ask("CONFIG", "SET", "maxmemory", 1)
            faults.callback(server.ask, "CONFIG", "SET", "maxmemory", 0)
        found = edge.look_up("b")
        if fault == "flushed":
            await soon(lambda: server.ask("LLEN", QUESTIONS) or found.done())
            server.flush()
        assert (await found, await edge.look_up("c")) == (NEW, Miss.ABSENT)
    assert len(edge.feed_reads.calls) == 2


async def test_an_outage_of_the_primary_is_no_absence(asking_edge, worker, monkeypatch):
    edge = await asking_edge()
    monkeypatch.setattr(follower, "ANSWER_DEADLINE", 0.1)
    worker.reads.is_down = edge.feed_reads.is_down = True
    with repeating(worker.job):
        assert await edge.look_up("b") is Miss.UNAVAILABLE


@pytest.mark.parametrize("doubt", ["far behind", "rewound"])
async def test_an_answer_that_does_not_begin_with_the_edges_last_change_is_not_used(
    asking_edge, worker, links, database, doubt, monkeypatch
):
    await create(links, OLD, code="a")
    edge = await asking_edge()
    await create_all(links, [draft(NEW, f"b{number}") for number in range(5)])
    if doubt == "rewound":
        with database.writing() as connection:
            connection.exec_driver_sql("UPDATE changes SET made_at = made_at + 1")
    else:
        monkeypatch.setattr(relay, "MAX_ANSWER", 3)
    found = edge.look_up("b0")
    await worker.answer_once()
    assert await found == NEW
    assert edge.cache.counts()["feed_answers"] == 0


@pytest.mark.parametrize("engine", ["postgresql", "mysql"])
async def test_a_worker_on_another_server_than_the_edges_hides_no_new_link(
    asking_edge, links, connect, engine, request
):
    """Its feed is the edge's without the last change, as that of an old primary would be."""
    edge = await asking_edge()
    with request.getfixturevalue(engine).emptied_database() as old_primary:
        await create(links, NEW, code="b")
        found = edge.look_up("b")
        await Worker(old_primary, connect()).answer_once()
        assert await found == NEW


@pytest.mark.parametrize("limit", ["OWN_READ_INTERVAL", "MAX_LAG_WHILE_ASKING"])
async def test_asking_never_makes_an_edit_late(asking_edge, server, limit, monkeypatch):
    edge = await asking_edge()
    monkeypatch.setattr(follower, limit, 0)
    assert await edge.look_up("b") is Miss.ABSENT
    assert (len(edge.feed_reads.calls), server.ask("LLEN", QUESTIONS)) == (1, 0)


async def test_an_answer_does_not_put_off_the_edges_own_read(
    asking_edge, worker, links, clock, monkeypatch
):
    await create(links, OLD, code="a")
    edge = await asking_edge()
    assert await edge.look_up("a") == OLD
    worker.reads.hold()
    with repeating(worker.job):
        unknown = edge.look_up("b")
        await soon(lambda: worker.reads.is_holding)
        await links.edit("a", {"url": NEW})  # The answer lacks this, as a former primary's would.
        monkeypatch.setattr(follower, "OWN_READ_INTERVAL", 0)
        worker.reads.release()
        assert await unknown is Miss.ABSENT
        await soon(lambda: edge.cache.get((0, "a"), clock()) is None)


def test_unanswered_questions_are_capped_and_expire(connect, server, monkeypatch):
    monkeypatch.setattr(redis_relay, "MAX_QUESTIONS", 1)
    monkeypatch.setattr(redis_relay, "MESSAGE_LIFETIME", 1000)
    for token in "ab":
        with pytest.raises(UnavailableError, match="no worker answered"):
            connect().ask(Question(token, 0, ""), 0.01)
    assert server.ask("TTL", QUESTIONS) > 0
    server.ask("RPUSH", QUESTIONS, "not a question")
    assert connect().take_questions(0.01) == [Question("b", 0, "")]
