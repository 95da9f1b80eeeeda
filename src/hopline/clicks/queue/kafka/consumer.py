"""The two readers of Kafka: a worker consumes batches, and an edge follows their confirmations."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from more_itertools import sliced

from hopline.clicks.models.batches import Delivery
from hopline.clicks.queue.forwarder import DIGEST_BYTES, Ticket, TicketStatus, digest_of
from hopline.clicks.queue.kafka.topics import CLICKS, GROUP, ClickTopics

# The seconds for which a worker that is alive but stuck keeps its partitions.
MAX_ROUND_TIME = 60
PREFETCH_KB = 32 << 10

# The errors with which a commit fails when the partitions have gone to another worker.
_REASSIGNED = {
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError._ASSIGNMENT_LOST,
}

# The seconds between an edge's checks of the workers' offsets. A record is usually confirmed
# sooner, and then no check is needed.
OFFSET_CHECK_INTERVAL = 3.0


class _Record(NamedTuple):
    partition: int
    offset: int
    payload: bytes


class GroupConsumer:
    """One worker's membership of the consumer group.

    Its methods raise `KafkaException`, after which it must be closed.
    """

    def __init__(self, properties: Mapping[str, Any], take_over_after: float) -> None:
        self._errors: deque[KafkaError] = deque(maxlen=8)
        # The fetched but unacknowledged records by receipt, in offset order within a partition.
        self._held: dict[int | str, _Record] = {}
        self._next_offsets: dict[int, int] = {}
        self._consumer = Consumer(
            {
                **properties,
                "error_cb": self._errors.append,
                "group.id": GROUP,
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "session.timeout.ms": round(take_over_after * 1000),
                "heartbeat.interval.ms": round(take_over_after * 100),
                "max.poll.interval.ms": round(max(MAX_ROUND_TIME, take_over_after) * 1000),
                "queued.max.messages.kbytes": PREFETCH_KB,
                "fetch.queue.backoff.ms": 100,
            }
        )
        self._consumer.subscribe(
            [CLICKS.name], on_revoke=self._drop_held_records, on_lost=self._drop_held_records
        )

    def peek(self, max_bytes: int) -> list[Delivery]:
        """Return the records that are held, after fetching more if they are below `max_bytes`."""
        self._fetch(max_bytes - sum(len(record.payload) for record in self._held.values()))
        deliveries = []
        for receipt, record in self._held.items():
            deliveries.append(Delivery(receipt, record.payload))
            max_bytes -= len(record.payload)
            if max_bytes <= 0:
                break
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """Commit the offsets of these records.

        An offset covers all earlier records, so it stops at a partition's first record that is
        still held.
        """
        records = filter(None, [self._held.pop(each.receipt, None) for each in deliveries])
        partitions = {record.partition for record in records}
        offsets = self._next_offsets | {
            record.partition: record.offset for record in reversed(self._held.values())
        }
        if not partitions:
            return
        positions = [
            TopicPartition(CLICKS.name, partition, offsets[partition]) for partition in partitions
        ]
        try:
            self._consumer.commit(offsets=positions, asynchronous=False)
        except KafkaException as error:
            # The partitions' next owner stores these batches again, which changes nothing.
            if error.args[0].code() not in _REASSIGNED:
                raise

    def close(self) -> None:
        self._consumer.close()

    def _fetch(self, room: int) -> None:
        if room <= 0:
            # Poll even without room, because the group waits for a member that does not.
            if record := self._poll():
                self._consumer.seek(TopicPartition(CLICKS.name, record.partition, record.offset))
            return
        while room > 0 and (record := self._poll()):
            self._held[f"{record.partition}:{record.offset}"] = record
            self._next_offsets[record.partition] = record.offset + 1
            room -= len(record.payload)

    def _poll(self) -> _Record | None:
        message = self._consumer.poll(0)
        while self._errors:
            error = self._errors.popleft()
            # Kafka may come back without its data, and the old offsets would then skip records.
            if error.fatal() or error.code() == KafkaError._ALL_BROKERS_DOWN:
                raise KafkaException(error)
        if message is None:
            return None
        if message.error():
            raise KafkaException(message.error())
        return _Record(message.partition() or 0, message.offset() or 0, message.value() or b"")

    def _drop_held_records(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._held.clear()
        self._next_offsets.clear()


class _Checkpoint(NamedTuple):
    """The partitions' end offsets, at a moment when Kafka had accepted `sent` of our records."""

    sent: int
    ends: Mapping[int, int]


class Confirmations:
    """Works out which of one edge's records the workers have confirmed, and which Kafka has lost.

    Offsets alone prove nothing, because a Kafka that has lost its data reuses them. A record counts
    as lost once the workers have read past where it must have been, without confirming it. A
    ticket's position is the record's sequence number among those of this edge.
    """

    def __init__(self) -> None:
        self._is_confirmed: dict[bytes, bool] = {}
        self._sent = 0
        self._passed = 0  # the workers have read past every record with a lower number
        self._checkpoint: _Checkpoint | None = None
        self._check_offsets_at = 0.0

    def expect(self, record: bytes) -> Ticket:
        """Return the ticket of a record that Kafka has just accepted."""
        ticket = Ticket(digest_of(record), self._sent)
        self._is_confirmed[ticket.digest] = False
        self._sent += 1
        return ticket

    def trace(self, tickets: Sequence[Ticket], topics: ClickTopics) -> list[TicketStatus]:
        """Read the new confirmations, and return each ticket's status."""
        self._read(topics)
        if not all(self._is_confirmed.get(ticket.digest) for ticket in tickets):
            self._check_offsets(topics)
            # A worker confirms before it commits, so this read covers every offset just seen.
            self._read(topics)
        elif tickets:
            self._check_offsets_at = time.monotonic() + OFFSET_CHECK_INTERVAL
        statuses = list(map(self._settle, tickets))
        if TicketStatus.LOST in statuses:
            # The confirmations may be gone too, which would leave their reader at a wrong offset.
            topics.stop_following()
        return statuses

    def _read(self, topics: ClickTopics) -> None:
        for record in topics.new_confirmations():
            for digest in sliced(record, DIGEST_BYTES):
                if digest in self._is_confirmed:
                    self._is_confirmed[digest] = True

    def _check_offsets(self, topics: ClickTopics) -> None:
        """Advance `_passed` if the workers have read past the checkpoint, and set the next one."""
        if time.monotonic() < self._check_offsets_at:
            return
        unread = topics.unacknowledged()
        if checkpoint := self._checkpoint:
            holds_older = any(
                offsets and offsets.start < checkpoint.ends.get(partition, 0)
                for partition, offsets in unread.items()
            )
            if not holds_older:
                self._passed, self._checkpoint = checkpoint.sent, None
        ends = {partition: offsets.stop for partition, offsets in unread.items()}
        if checkpoint := self._checkpoint:
            # A partition that has lost records ends earlier than it did.
            ends = {each: min(end, checkpoint.ends.get(each, 0)) for each, end in ends.items()}
        self._checkpoint = _Checkpoint(checkpoint.sent if checkpoint else self._sent, ends)
        self._check_offsets_at = time.monotonic() + OFFSET_CHECK_INTERVAL

    def _settle(self, ticket: Ticket) -> TicketStatus:
        """Return a ticket's status, and forget the ticket unless it is still waiting."""
        if not self._is_confirmed.get(ticket.digest) and int(ticket.position) >= self._passed:
            return TicketStatus.WAITING
        return (
            TicketStatus.STORED
            if self._is_confirmed.pop(ticket.digest, False)
            else TicketStatus.LOST
        )
