"""What caches are filled from. The methods block, and raise `UnavailableError` in an outage."""

from collections.abc import Collection
from typing import Protocol

from hopline.caching.model import Change
from hopline.links.model import LinkKey
from hopline.links.redirects import Redirect


class RedirectSource(Protocol):
    is_local: bool  # a file of this machine, not a server

    def load(self, keys: Collection[LinkKey]) -> dict[LinkKey, Redirect]:
        """Unknown and deleted links are left out."""

    def count_keys(self) -> int: ...

    def keys_after(self, key: LinkKey | None, limit: int) -> list[LinkKey]:
        """Walks all keys, in an order of the store's choosing."""


class ChangeFeed(Protocol):
    is_local: bool

    def latest(self) -> Change: ...

    def starting_at(self, position: int, limit: int) -> list[Change]:
        """In order, with the change at `position` itself if it is still there."""

    def prune(self, before: float, limit: int) -> int:
        """Removes up to `limit` of the oldest changes, never the latest. Says how many."""
