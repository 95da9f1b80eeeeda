"""The types for the feed, which lists clicks in the order in which the store received them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from hashlib import blake2b
from typing import Annotated, NamedTuple, Self

import msgspec

from hopline.clicks.models.reports import StoredClick
from hopline.core.errors import ConflictError, Message, invalid_field

_Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class FeedPage(NamedTuple):
    """Some of the feed's clicks, and the cursor that continues after them."""

    clicks: Sequence[StoredClick]
    ids: Sequence[str]  # of each click
    cursor: str
    has_more: bool


class StaleCursorError(ConflictError):
    """Going on from a cursor would skip clicks."""

    code = "stale_cursor"
    resume: str | None = None  # a cursor that accepts the loss, if the store can give one

    @classmethod
    def of_another_history(cls) -> Self:
        message = Message(
            "The click store has been restored, copied or replaced since it gave this cursor. "
            "Load all clicks again, without a cursor."
        )
        return cls(message, field="cursor")

    @classmethod
    def past_retention(cls, resume: str) -> Self:
        message = Message(
            "Some clicks after this cursor have passed their retention. "
            "To go on without them, use the cursor {cursor}",
            cursor=resume,
        )
        error = cls(message, field="cursor", code="expired_cursor")
        error.resume = resume
        return error


def encode_cursor(numbers: Sequence[int]) -> str:
    """Write a store's numbers as text that needs no escaping in a URL."""
    return urlsafe_b64encode(msgspec.msgpack.encode(list(numbers))).decode().rstrip("=")


def decode_cursor(text: str, length: int) -> list[int]:
    """Read what `encode_cursor` wrote. Each kind of store has its own `length`."""
    try:
        numbers = msgspec.msgpack.decode(urlsafe_b64decode(text + "=="), type=list[_Number])
    except (ValueError, msgspec.DecodeError):
        raise invalid_field("cursor", "must be a value that the API has given") from None
    if len(numbers) != length:
        raise StaleCursorError.of_another_history()
    return numbers


def click_id(click: StoredClick, key: int) -> str:
    """Return a click's id. `key` is what the store tells it from simultaneous clicks by."""
    text = f"{click.link_id} {click.microsecond} {key}"
    # The prefix keeps a spreadsheet from reading the id as a number.
    return f"c{blake2b(text.encode(), digest_size=16).hexdigest()}"
