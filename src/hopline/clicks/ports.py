"""The stores behind clicks. Their methods block, and raise `UnavailableError` in an outage."""

from collections.abc import Callable, Sequence
from typing import Protocol

from hopline.clicks.model import Counts, Delivery, EnrichedBatch, Selection


class BatchSink(Protocol):
    def append(self, payload: bytes) -> None:
        """Once this returns, the batch survives the death of the process."""


class BatchQueue(Protocol):
    def peek(self, max_bytes: int) -> list[Delivery]:
        """The oldest batches, one at least if there are any. They come again until acknowledged."""

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None: ...

    def set_aside(self, delivery: Delivery) -> None:
        """Takes a batch that cannot be stored out of the way, and keeps it for inspection."""


class ClickStore(Protocol):
    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        """All or nothing. A batch that was added before, in whatever company, is passed over."""

    def count(self, selection: Selection) -> Counts: ...

    def copy_totals(self, receive: Callable[[Sequence[tuple[int, int]]], None]) -> None:
        """Hands over pairs of a total and a link's id, for links clicked since the last copy.

        A copy that fails part of the way is repeated in full by the next call.
        """

    def forget_batches(self, before: float) -> None:
        """Forgets the ids of batches stored before that time, which will not come again."""


class Secrets(Protocol):
    def secret(self, name: str, expires_at: float | None = None) -> bytes:
        """32 random bytes, the same for every caller until they are forgotten."""

    def forget_expired(self, now: float) -> None: ...


class Places(Protocol):
    def country(self, address: bytes) -> str:
        """The ISO code for a packed address, or empty. It neither blocks nor raises."""

    def refresh(self) -> None:
        """Takes up changes to the source. While that cannot be read, no address has a place."""
