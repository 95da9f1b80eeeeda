"""Sends a machine's spool to the broker, and keeps each batch until the click store has it.

A broker can lose its data, so its acceptance of a batch proves nothing. The worker that has stored
a batch therefore sends a confirmation back through the broker, which holds only a hash of the
batch. The edge then deletes the batch, usually a few seconds after the click. If a batch has left
the broker's backlog without a confirmation, the edge logs that and sends it again.

Sending a batch twice is harmless, because the click store recognises its id. The store keeps an id
for as long as the batch's clicks: for good, or for CLICK_RETENTION and at least 7 days.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Sequence
from enum import Enum, auto
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple, Protocol

from hopline.clicks.models.batches import Delivery
from hopline.clicks.queue.spool import Spool
from hopline.core.errors import UnavailableError
from hopline.core.logs import OutageLogger

log = logging.getLogger(__name__)

DIGEST_BYTES = 16

# One round sends at most this many bytes, for this many seconds, and traces this many batches.
MAX_ROUND_BYTES = 1 << 20
MAX_ROUND_TIME = 1.0
MAX_ROUND_TRACES = 1000
# The tickets of this many batches take about 20 MB of memory. Further batches wait in the spool.
MAX_UNCONFIRMED = 50_000
IDLE_PAUSE = 0.2
STANDBY_PAUSE = 1.0

_END_OF_RECEIPTS = 2**63 - 1


class Ticket(NamedTuple):
    """Identifies one message that a broker has accepted."""

    digest: bytes  # the hash of the message, which is all that a confirmation holds
    position: int | str  # where the message is in the backlog, in the adapter's own terms


class TicketStatus(Enum):
    """What has become of a message that was sent to the broker."""

    WAITING = auto()
    STORED = auto()
    LOST = auto()  # it has left the backlog, and no worker has confirmed it


class Broker(Protocol):
    """An edge's side of a broker.

    Its methods do blocking I/O, and raise `UnavailableError` in an outage.
    """

    def append(self, payload: bytes) -> list[Ticket]:
        """Send a batch, and return a ticket for each of the messages that carry it."""

    def trace(self, tickets: Sequence[Ticket]) -> list[TicketStatus]:
        """Return each message's status. Only a ticket that is `WAITING` may be traced again."""


def digest_of(payload: bytes) -> bytes:
    """Return the hash by which a confirmation names a message."""
    return blake2b(payload, digest_size=DIGEST_BYTES).digest()


class Forwarder:
    """Forwards the spool's batches, and deletes them once a worker has confirmed them.

    Each edge process has a forwarder. The one that claims the spool does the work, and the others
    stand by. Tickets are kept in memory only, so a new forwarder sends all that the spool holds.
    """

    def __init__(self, spool: Spool, broker: Broker) -> None:
        self._spool = spool
        self._broker = broker
        self._first_unsent = 0
        # The batches that are with the broker and those that it lost, by their spool receipts.
        self._unconfirmed: OrderedDict[int, list[Ticket]] = OrderedDict()
        self._lost: set[int] = set()
        self._is_stopping = False

    def forward(self) -> float:
        """Do one round, and return the seconds until the next is due."""
        if not self._spool.claim():
            return STANDBY_PAUSE
        try:
            has_more_to_confirm = self._drop_stored()
        finally:
            # Send even if tracing failed, so that one dead shard does not starve the others.
            has_more_to_send = self._send()
        return 0 if has_more_to_confirm or has_more_to_send else IDLE_PAUSE

    def finish(self, timeout: float) -> None:
        """Forward until the batches that are now in the spool are stored, or `timeout` passes.

        Batches that are not stored by then stay in the spool.
        """
        deadline = time.monotonic() + timeout
        outage = OutageLogger(log, "forwarding the last clicks")
        # The machine may never come back, so `MAX_UNCONFIRMED` no longer applies.
        self._is_stopping = True
        try:
            end = self._spool.receipts().stop
            while self._holds_any_before(end):
                if time.monotonic() > deadline:
                    log.warning("clicks stay in the spool until the next start")
                    break
                try:
                    pause = self.forward()
                except UnavailableError as error:
                    outage.failed(error)
                    pause = IDLE_PAUSE
                if pause and self._holds_any_before(end):
                    time.sleep(IDLE_PAUSE)
        except UnavailableError as error:
            outage.failed(error)
        finally:
            self._spool.release()

    def _drop_stored(self) -> bool:
        """Delete confirmed batches and note lost ones. Return whether there may be more."""
        traced = list(islice(self._unconfirmed.items(), MAX_ROUND_TRACES))
        statuses = iter(self._broker.trace([each for _, tickets in traced for each in tickets]))
        stored, lost = [], []
        for receipt, tickets in traced:
            outcomes = [(ticket, next(statuses)) for ticket in tickets]
            del self._unconfirmed[receipt]
            if any(status is TicketStatus.LOST for _, status in outcomes):
                lost.append(receipt)
            elif waiting := [
                ticket for ticket, status in outcomes if status is TicketStatus.WAITING
            ]:
                self._unconfirmed[receipt] = waiting  # goes last, so that all get traced
            else:
                stored.append(receipt)
        if lost:
            log.warning(
                "the broker has lost batches; sending them again", extra={"batches": len(lost)}
            )
            self._lost.update(lost)
        if stored:
            self._delete(stored)
        return bool(stored) and len(traced) == MAX_ROUND_TRACES

    def _delete(self, receipts: list[int]) -> None:
        try:
            self._spool.acknowledge([Delivery(receipt, b"") for receipt in receipts])
        except UnavailableError:
            # A batch without tickets counts as stored, so the next round tries again.
            self._unconfirmed.update((receipt, []) for receipt in receipts)
            raise

    def _send(self) -> bool:
        """Send lost batches again, and then new ones. Return whether there may be more to send."""
        deadline = time.monotonic() + MAX_ROUND_TIME
        for receipt in sorted(self._lost):
            for delivery in self._spool.peek(1, among=range(receipt, receipt + 1)):
                self._unconfirmed[receipt] = self._broker.append(delivery.payload)
            self._lost.remove(receipt)
            if time.monotonic() > deadline:
                return True
        if len(self._unconfirmed) >= MAX_UNCONFIRMED and not self._is_stopping:
            return False
        unsent = self._spool.peek(MAX_ROUND_BYTES, range(self._first_unsent, _END_OF_RECEIPTS))
        for delivery in unsent:
            receipt = int(delivery.receipt)
            self._unconfirmed[receipt] = self._broker.append(delivery.payload)
            self._first_unsent = receipt + 1
            if time.monotonic() > deadline:
                return True
        return sum(len(each.payload) for each in unsent) >= MAX_ROUND_BYTES

    def _holds_any_before(self, end: int) -> bool:
        """Return whether the spool still holds a batch with a receipt below `end`.

        Edges that are not stopping go on appending, so the spool may never become empty.
        """
        receipts = self._spool.receipts()
        return bool(receipts) and receipts.start < end
