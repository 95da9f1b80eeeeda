"""The stores behind links. Their methods block, and raise `UnavailableError` in an outage."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from hopline.links.listing import Listing
from hopline.links.model import Link, LinkKey


class LinkTransaction(Protocol):
    """The only writer of links while it lasts. What it writes also goes to the change feed."""

    def next_position(self) -> int:
        """The feed position for the next write, and so the version of the link written."""

    def find(self, key: LinkKey) -> Link | None:
        """A deleted link too."""

    def find_reusable(self, fingerprints: Collection[bytes], now: float) -> dict[bytes, Link]:
        """The oldest link with each fingerprint that has not ended."""

    def insert(self, links: Sequence[Link], /) -> set[int]:
        """Returns the ids of the links that were left out because their code is taken."""

    def replace(self, old: Link, new: Link) -> None: ...


class LinkStore(Protocol):
    def transaction(self) -> AbstractContextManager[LinkTransaction]:
        """Commits durably at the end of the block, unless the block raises."""

    def find(self, key: LinkKey) -> Link | None:
        """A deleted link too."""

    def select(self, listing: Listing) -> list[Link]: ...

    def set_clicks(self, totals: Sequence[tuple[int, int]]) -> None:
        """Takes pairs of a total and a link's id. Unknown ids are passed over."""


class Counters(Protocol):
    def reserve(self, name: str, count: int) -> range:
        """Numbers, from 0 upwards, that no other call with this name has had or will have."""
