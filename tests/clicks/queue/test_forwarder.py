import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from hopline.clicks.jobs import Ingestion
from hopline.clicks.models.batches import Batch
from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.queue import forwarder as queue_forwarder
from hopline.clicks.queue.forwarder import IDLE_PAUSE, MAX_ROUND_BYTES, STANDBY_PAUSE, Forwarder
from hopline.clicks.queue.kafka import consumer
from hopline.clicks.queue.spool import Spool
from hopline.core.errors import UnavailableError
from hopline.core.scheduler import repeating
from tests.support.clicks import batch, click
from tests.support.queues import EVERYTHING, drain, fill, patiently, peek_all
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.xdist_group("brokers")

CLAIM_AND_WAIT = """
import pathlib, sys
from hopline.clicks.queue.spool import Spool
spool = Spool(pathlib.Path(sys.argv[1]), 1 << 20)
print(spool.claim(), flush=True)
input()
"""


@pytest.fixture
def kind():
    return "redis"


@pytest.fixture
def neighbour(tmp_path):
    """The same spool, as another edge has it."""
    with closing(Spool(tmp_path / "spool.db", 8 << 20)) as spool:
        yield spool


def waiting(queue):
    return [delivery.payload for delivery in queue.peek(EVERYTHING)]


@pytest.fixture(autouse=True)
def quick_surveys(monkeypatch):
    monkeypatch.setattr(consumer, "OFFSET_CHECK_INTERVAL", 0.1)


def send_all(forwarder):
    eventually(lambda: patiently(forwarder.forward) == IDLE_PAUSE)


def forward_until(forwarder, condition):
    eventually(lambda: patiently(forwarder.forward) is not None and condition())


@contextmanager
def storing(queue):
    """Run a worker that acknowledges whatever comes, and yield the payloads that it has taken."""
    taken = []

    def store():
        deliveries = queue.peek(EVERYTHING)
        taken.extend(delivery.payload for delivery in deliveries)
        queue.acknowledge(deliveries)
        return 0.02

    with repeating(store):
        yield taken


@pytest.mark.parametrize("kind", ["redis", "cluster", "kafka"])
def test_the_spool_keeps_exactly_what_no_worker_has_stored_and_sends_it_once(spool, connect):
    forwarder, worker = Forwarder(spool, connect()), connect()
    fill(spool, b"a", b"b", b"c")
    send_all(forwarder)
    deliveries = peek_all(worker, 3)
    assert waiting(spool) == [b"a", b"b", b"c"]
    worker.acknowledge([each for each in deliveries if each.payload == b"b"])
    forward_until(forwarder, lambda: waiting(spool) == [b"a", b"c"])
    assert sorted(waiting(worker)) == [b"a", b"c"]


@pytest.mark.parametrize("kind", ["redis", "valkey", "cluster", "kafka"])
def test_a_broker_that_loses_its_data_loses_no_click_and_none_counts_twice(
    spool, connect, server, enricher, store, reader
):
    forwarder, worker = Forwarder(spool, connect(timeout=1)), connect(take_over_after=2)
    # The first batch is stored, but its confirmation is lost. The second is lost unread.
    fill(spool, batch(click()).encode(), batch(click(), click()).encode())
    send_all(forwarder)
    first = min(peek_all(worker, 2), key=lambda delivery: len(delivery.payload))
    store.add([enricher.enrich(Batch.decode(first.payload))])
    patiently(worker.acknowledge, [first])
    worker.close()
    server.flush()
    fill(spool, batch(*[click()] * 4).encode())
    ingestion = Ingestion(connect(take_over_after=2), enricher, store)
    forward_until(forwarder, lambda: patiently(ingestion.store_next) == 0 and not waiting(spool))
    assert reader.count(ClickFilter()) == 7


@pytest.mark.parametrize("kind", ["kafka"])
def test_a_batch_that_was_split_stays_until_every_part_is_stored(neighbour, connect):
    forwarder, worker = Forwarder(neighbour, connect()), connect()
    clicks = [click(referrer=b"https://example.com/%0490d" % n) for n in range(1500)]
    fill(neighbour, huge := batch(*clicks).encode(), b"small")
    send_all(forwarder)
    last, *others = sorted(peek_all(worker, 3), key=lambda each: -len(each.payload))
    worker.acknowledge(others)
    forward_until(forwarder, lambda: waiting(neighbour) == [huge])
    worker.acknowledge([last])
    forward_until(forwarder, lambda: waiting(neighbour) == [])


def test_a_batch_that_is_lost_between_two_others_is_sent_again(spool, connect, server):
    forwarder, worker = Forwarder(spool, connect()), connect()
    fill(spool, b"a", b"b", b"c")
    send_all(forwarder)
    server.ask("XDEL", *peek_all(worker, 3)[1].receipt.split())
    with storing(worker) as taken:
        forward_until(forwarder, lambda: not waiting(spool))
    assert taken == [b"a", b"c", b"b"]


def test_an_unreadable_batch_leaves_the_spool_too(spool, connect):
    forwarder, worker = Forwarder(spool, connect()), connect()
    fill(spool, b"bad")
    forwarder.forward()
    worker.dead_letter(*peek_all(worker, 1))
    forwarder.forward()
    assert (waiting(worker), waiting(spool)) == ([], [])


def test_no_file_of_an_edge_holds_an_address_once_its_click_is_stored(spool, connect, tmp_path):
    def holders():
        return [file for file in tmp_path.iterdir() if bytes([203, 0, 113, 9]) in file.read_bytes()]

    forwarder, payload = Forwarder(spool, connect()), batch(click(address="203.0.113.9")).encode()
    fill(spool, payload)
    forwarder.forward()
    assert holders()
    drain(connect(), payload)
    forwarder.forward()
    assert holders() == []


def test_a_batch_that_an_older_edge_left_in_the_broker_is_stored(
    connect, server, enricher, store, reader
):
    server.ask("XADD", "hopline:clicks:{0}", "*", "batch", batch(click()).encode())
    Ingestion(connect(), enricher, store).store_next()
    assert reader.count(ClickFilter()) == 1


def test_a_forwarder_holds_a_bounded_number_of_tickets(spool, connect, monkeypatch):
    monkeypatch.setattr(queue_forwarder, "MAX_UNCONFIRMED", 1)
    forwarder = Forwarder(spool, broker := connect())
    for payload in (b"a", b"b"):
        fill(spool, payload)
        forwarder.forward()
    assert drain(broker, b"a") == [b"a"]
    forwarder.forward()
    assert waiting(broker) == waiting(spool) == [b"b"]


def test_a_forwarder_pauses_only_once_it_has_caught_up(neighbour, connect):
    fill(neighbour, bytes(MAX_ROUND_BYTES))
    forwarder = Forwarder(neighbour, connect())
    assert [forwarder.forward(), forwarder.forward()] == [0, IDLE_PAUSE]


def test_one_process_forwards_and_another_takes_over_at_its_death(spool, connect, tmp_path):
    broker = connect()
    forwarder = Forwarder(spool, broker)
    fill(spool, b"a")
    command = [sys.executable, "-c", CLAIM_AND_WAIT, tmp_path / "spool.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"True\n"
        assert forwarder.forward() == STANDBY_PAUSE
        assert waiting(broker) == []
        other.kill()
    forwarder.forward()
    assert waiting(broker) == [b"a"]


def test_edges_that_stop_one_after_another_leave_nothing_behind(spool, neighbour, connect):
    broker = connect()
    with storing(connect()) as taken:
        for each, payload in [(spool, b"a"), (neighbour, b"b")]:
            fill(each, payload)
            Forwarder(each, broker).finish(PATIENCE)
    assert (taken, waiting(spool)) == ([b"a", b"b"], [])


def test_a_stop_does_not_wait_for_later_batches_of_other_edges(spool, neighbour, connect):
    broker = connect()

    class BusyMachine:
        trace = broker.trace

        def append(self, payload):
            tickets = broker.append(payload)
            neighbour.append(b"later")
            if payload == b"a":
                drain(broker, b"a")
            return tickets

    fill(spool, b"a")
    Forwarder(spool, BusyMachine()).finish(PATIENCE)
    assert set(waiting(spool)) == {b"later"}


@pytest.mark.parametrize("room", [0, 100], ids=["a full broker", "no worker"])
def test_a_stop_gives_up_on_batches_that_nobody_stores(spool, connect, caplog, room):
    fill(spool, b"a")
    Forwarder(spool, connect(max_bytes=room)).finish(timeout=0.3)
    assert waiting(spool) == [b"a"]
    assert "clicks stay in the spool until the next start" in caplog.messages


@pytest.mark.parametrize(
    ("kind", "outage"), [("redis", "killed"), ("redis", "frozen"), ("kafka", "frozen")]
)
def test_an_outage_of_the_broker_loses_nothing(spool, connect, server, outage):
    forwarder, worker = Forwarder(spool, connect(timeout=1)), connect(take_over_after=2)
    fill(spool, b"held")
    send_all(forwarder)
    peek_all(worker, 1)
    fill(spool, b"unread")
    send_all(forwarder)
    with getattr(server, outage)():
        fill(spool, b"spooled")
        with pytest.raises(UnavailableError):
            forwarder.forward()
        assert waiting(spool) == [b"held", b"unread", b"spooled"]
    with storing(worker) as taken:
        forward_until(forwarder, lambda: not waiting(spool))
    assert set(taken) == {b"held", b"unread", b"spooled"}
