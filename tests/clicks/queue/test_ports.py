"""The rules of `BatchSink` and `BatchQueue`, on every adapter."""

import multiprocessing
from contextlib import closing

import pytest

from hopline.clicks.jobs import Ingestion
from hopline.clicks.models.reports import ClickFilter
from hopline.clicks.queue.spool import Spool
from hopline.core.errors import UnavailableError
from tests.support import kafka, redis
from tests.support.clicks import batch, click
from tests.support.ports import free_port
from tests.support.queues import EVERYTHING, drain, fill, hold, patiently, peek_all
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.xdist_group("brokers")

BROKERS = ["redis", "valkey", "sentinel", "cluster", "kafka"]
on_every_queue = pytest.mark.parametrize("kind", ["spool", *BROKERS])
on_every_broker = pytest.mark.parametrize("kind", BROKERS)

PAYLOADS = [b"batch %02d \x00\xff" % number for number in range(24)]


@pytest.fixture
def queue(request, kind, tmp_path):
    if kind != "spool":
        yield request.getfixturevalue("connect")()
        return
    with closing(Spool(tmp_path / "spool.db", 64 << 20)) as spool:
        yield spool


def payloads(deliveries):
    return sorted(delivery.payload for delivery in deliveries)


@on_every_queue
def test_batches_come_again_until_they_are_acknowledged(queue):
    assert patiently(queue.peek, EVERYTHING) == []
    fill(queue, *PAYLOADS)
    deliveries = peek_all(queue, len(PAYLOADS))
    assert payloads(deliveries) == payloads(queue.peek(EVERYTHING)) == PAYLOADS
    queue.acknowledge(deliveries[1::2])
    assert payloads(queue.peek(EVERYTHING)) == payloads(deliveries[::2])
    queue.acknowledge(deliveries)
    assert queue.peek(EVERYTHING) == []


@on_every_queue
def test_a_peek_ends_with_the_batch_that_reaches_its_size(queue):
    fill(queue, *PAYLOADS)
    first = eventually(lambda: patiently(queue.peek, 1))
    assert len(first) == 1
    for _ in range(3):
        assert queue.peek(1) == first
    assert payloads(peek_all(queue, len(PAYLOADS))) == PAYLOADS
    assert len(queue.peek(2 * len(PAYLOADS[0]) + 1)) == 3


@on_every_queue
def test_a_late_acknowledgement_hits_no_newer_batch(queue):
    fill(queue, b"old")
    old = peek_all(queue, 1)
    queue.acknowledge(old)
    fill(queue, *PAYLOADS)
    queue.acknowledge(old)
    assert drain(queue, *PAYLOADS) == PAYLOADS


@on_every_queue
def test_a_huge_batch_and_a_bad_one_hold_up_no_click(queue, enricher, store, reader):
    clicks = [click(n % 7, referrer=b"https://example.com/%0490d" % n) for n in range(6000)]
    huge = batch(*clicks).encode()
    assert len(huge) >= 3_000_000
    fill(queue, huge, b"\xc1" * (2 << 20), b"", huge, batch(click()).encode())
    ingestion = Ingestion(queue, enricher, store)

    def is_done():
        return not patiently(ingestion.store_next) and reader.count(ClickFilter()) >= 6001

    eventually(is_done)
    assert reader.count(ClickFilter()) == 6001


@pytest.mark.parametrize("kind", ["redis", "kafka"])
def test_a_killed_workers_batches_go_to_another(connect, server):
    other = connect(take_over_after=2)
    fill(other, *PAYLOADS)
    spawn = multiprocessing.get_context("spawn")
    holds_all = spawn.Event()
    url = (kafka if isinstance(server, kafka.Kafka) else redis).parsed(server.url)
    worker = spawn.Process(target=hold, args=(type(other), url, len(PAYLOADS), holds_all))
    worker.start()
    try:
        assert holds_all.wait(PATIENCE)
    finally:
        worker.kill()
        worker.join()
    assert drain(other, *PAYLOADS) == PAYLOADS


@on_every_broker
def test_what_a_stopped_worker_did_not_acknowledge_goes_to_the_next(connect):
    first = connect(take_over_after=2)
    fill(first, *PAYLOADS)
    deliveries = peek_all(first, len(PAYLOADS))
    first.acknowledge(deliveries[1::2])
    first.close()
    left = payloads(deliveries[::2])
    assert set(left) <= set(drain(connect(take_over_after=2), *left))


@on_every_broker
def test_a_full_backlog_refuses_batches_and_keeps_its_own(connect, kind):
    broker = connect(**{"max_records": 8} if kind == "kafka" else {"max_bytes": 8 * 11})
    fill(broker, *PAYLOADS[:8])
    for refused in (broker.check, lambda: broker.append(b"one more")):
        with pytest.raises(UnavailableError, match="backlog of clicks is full"):
            refused()
    assert drain(broker, *PAYLOADS[:8]) == PAYLOADS[:8]
    broker.check()
    for payload in PAYLOADS[8:16]:
        broker.append(payload)


@on_every_broker
def test_edges_and_workers_go_on_after_a_flush(connect, server):
    edge, worker = connect(timeout=1), connect()
    fill(edge, b"before")
    before = peek_all(worker, 1)
    server.flush()
    patiently(worker.acknowledge, before)
    fill(edge, *PAYLOADS)
    assert set(drain(worker, *PAYLOADS)) - {b"before"} == set(PAYLOADS)


@on_every_broker
def test_a_broker_that_is_down_is_an_outage_and_not_a_failure_to_start(connect, server):
    scheme, _, rest = server.url.partition("://")
    url = f"{scheme}://user:hunter2@127.0.0.1:{free_port()}/{rest.partition('/')[2]}"
    broker = connect(url, timeout=0.2)
    for call in (broker.check, lambda: broker.append(b"x"), lambda: broker.peek(1)):
        with pytest.raises(UnavailableError, match=r"127\.0\.0\.1.*refused") as outage:
            call()
        assert "hunter2" not in str(outage.value)
        assert outage.value.__cause__ is None
