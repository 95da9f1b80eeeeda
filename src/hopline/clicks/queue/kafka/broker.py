"""Sends and receives batches of clicks through Kafka.

An edge waits for every in-sync replica (`acks=all`), and splits a batch that is larger than
`MAX_RECORD_BYTES` (512 KB). Stored records are deleted within about 5 s, and leave the disk with
their segment. A lost batch is sent again about 6 s after the batches before it have been read.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from uuid import uuid5

import msgspec
from confluent_kafka import KafkaException
from more_itertools import sliced

from hopline.clicks.models.batches import Batch, Delivery, DictColumn
from hopline.clicks.ports import TAKE_OVER_AFTER
from hopline.clicks.queue.forwarder import Ticket, TicketStatus, digest_of
from hopline.clicks.queue.kafka.consumer import Confirmations, GroupConsumer
from hopline.clicks.queue.kafka.topics import CLICKS, STORED, UNREADABLE, ClickTopics
from hopline.core.logs import OutageLogger
from hopline.core.service_urls import ServiceUrl
from hopline.storage.kafka import MAX_RECORD_BYTES, client_properties, unavailable

log = logging.getLogger(__name__)

TIMEOUT = 5.0
# The backlog is limited in records and not in bytes, because offsets count records.
MAX_BACKLOG_RECORDS = 1_000_000
# Seconds between two measurements of the backlog, and between two deletions.
UPKEEP_INTERVAL = 5.0
# The bytes that are allowed for Kafka's own framing around a record.
RECORD_OVERHEAD = 1024


class KafkaBroker:
    """Implements an edge's `Broker` and a worker's `BatchQueue` on Kafka.

    It refuses to append once the backlog has reached `max_records`.
    """

    def __init__(
        self,
        url: ServiceUrl,
        *,
        max_records: int = MAX_BACKLOG_RECORDS,
        take_over_after: float = TAKE_OVER_AFTER,
        timeout: float = TIMEOUT,
    ) -> None:
        self._url = url
        self._properties = client_properties(url)
        self._max_records = max_records
        self._take_over_after = take_over_after
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: ClickTopics | None = None
        self._consumer: GroupConsumer | None = None
        self._confirmations = Confirmations()
        self._room = 0
        self._measure_at = self._delete_at = 0.0
        self._has_undeleted = True
        self._deleting = OutageLogger(log, "deleting acknowledged clicks from Kafka")

    def append(self, payload: bytes) -> list[Ticket]:
        with self._connected() as connection:
            if self._room <= 0 or time.monotonic() > self._measure_at:
                self._require_room(connection)
            records = split(payload, MAX_RECORD_BYTES)
            connection.send(CLICKS, records)
            self._room -= len(records)
            return list(map(self._confirmations.expect, records))

    def trace(self, tickets: Sequence[Ticket]) -> list[TicketStatus]:
        if not tickets and self._connection is None:
            return []
        # Read even without tickets, so that other edges' confirmations do not pile up meanwhile.
        with self._connected() as connection:
            return self._confirmations.trace(tickets, connection)

    def peek(self, max_bytes: int) -> list[Delivery]:
        with self._connected() as connection:
            if self._consumer is None:
                connection.ensure_topic(CLICKS)
                connection.ensure_topic(STORED)
                self._consumer = GroupConsumer(self._properties, self._take_over_after)
            deliveries = self._consumer.peek(max_bytes)
            if self._has_undeleted and time.monotonic() > self._delete_at:
                self._delete_acknowledged(connection)
            return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        with self._connected() as connection:
            if self._consumer is not None and deliveries:
                digests = b"".join(digest_of(delivery.payload) for delivery in deliveries)
                connection.send(STORED, cut(digests, MAX_RECORD_BYTES))
                self._consumer.acknowledge(deliveries)
                self._has_undeleted = True

    def dead_letter(self, delivery: Delivery) -> None:
        with self._connected() as connection:
            connection.ensure_topic(UNREADABLE)
            connection.send(UNREADABLE, cut(delivery.payload, MAX_RECORD_BYTES))
        self.acknowledge([delivery])

    def unacknowledged(self) -> dict[int, range]:
        """Return, for each partition, the offsets that no worker has acknowledged."""
        with self._connected() as connection:
            return connection.unacknowledged()

    def check(self) -> None:
        """Raise `UnavailableError` if Kafka would refuse batches, or could drop them unread."""
        with self._connected() as connection:
            self._require_room(connection)
            connection.ensure_topic(STORED)
            config = connection.configuration(CLICKS)
        required = MAX_RECORD_BYTES + RECORD_OVERHEAD
        if int(config.get("max.message.bytes", required)) < required:
            raise unavailable(
                self._url, f"raise max.message.bytes of {CLICKS.name} to {required} at least"
            )
        for name in ("retention.ms", "retention.bytes"):
            if config.get(name, "-1") != "-1":
                raise unavailable(
                    self._url, f"it may drop unread clicks; set {name} of {CLICKS.name} to -1"
                )

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    @contextmanager
    def _connected(self) -> Iterator[ClickTopics]:
        """Hold the lock and yield the connection. A Kafka error becomes `UnavailableError`.

        After a failure all clients are created anew, because the cluster may come back changed.
        """
        with self._lock:
            try:
                self._connection = self._connection or ClickTopics(self._properties, self._timeout)
                yield self._connection
            except KafkaException as error:
                causes = (
                    error.args[0].str(),
                    self._connection.last_error() if self._connection else "",
                )
                self._disconnect()
                raise unavailable(self._url, "; ".join(filter(None, causes))) from None

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.stop_following()
        consumer, self._consumer, self._connection, self._room = self._consumer, None, None, 0
        if consumer is not None:
            consumer.close()

    def _require_room(self, connection: ClickTopics) -> None:
        self._room = self._max_records - connection.backlog()
        self._measure_at = time.monotonic() + UPKEEP_INTERVAL
        if self._room <= 0:
            raise unavailable(self._url, "the backlog of clicks is full; see that a worker runs")

    def _delete_acknowledged(self, connection: ClickTopics) -> None:
        """Delete the stored records. If Kafka refuses, log that and go on storing clicks."""
        try:
            connection.delete_acknowledged()
        except KafkaException as error:
            self._deleting.failed(unavailable(self._url, error.args[0].str()))
        else:
            self._deleting.succeeded()
            self._has_undeleted = False
        self._delete_at = time.monotonic() + UPKEEP_INTERVAL


def split(payload: bytes, max_bytes: int) -> list[bytes]:
    """Split a batch that is too large for one record into smaller batches.

    The parts and their ids are the same every time, so a part that is sent twice counts once. A
    payload that is not a valid batch is cut at arbitrary bytes, and ends up as dead letters.
    """
    if len(payload) <= max_bytes:
        return [payload]
    try:
        return _split_batch(Batch.decode(payload), max_bytes)
    except (ValueError, IndexError, msgspec.DecodeError):
        return cut(payload, max_bytes)


def cut(payload: bytes, max_bytes: int) -> list[bytes]:
    """Cut a payload into pieces of at most `max_bytes`. An empty payload gives one empty piece."""
    return list(sliced(payload, max_bytes)) or [payload]


def _split_batch(batch: Batch, max_bytes: int) -> list[bytes]:
    if len(payload := batch.encode()) <= max_bytes:
        return [payload]
    middle = len(batch.times) // 2
    halves = (
        _sub_batch(batch, slice(middle), "first"),
        _sub_batch(batch, slice(middle, None), "second"),
    )
    return [part for half in halves for part in _split_batch(half, max_bytes)]


def _sub_batch(batch: Batch, rows: slice, name: str) -> Batch:
    """Return some rows as a batch, with an id that is derived from the parent's and `name`."""
    columns = {
        field: DictColumn.of(list(column.rows())[rows])
        if isinstance(column, DictColumn)
        else column[rows]
        for field, column in msgspec.structs.asdict(batch).items()
        if field != "id" and column is not None
    }
    return Batch(uuid5(batch.id, name), **columns)  # type: ignore[arg-type]
