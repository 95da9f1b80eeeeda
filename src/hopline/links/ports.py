"""What links need from the click store, whose package they may not import."""

from collections.abc import Sequence
from typing import Protocol


class ClickCounts(Protocol):
    """The click store's count of each link's clicks.

    The methods do blocking I/O, and raise `UnavailableError` in an outage.
    """

    def totals_of(self, link_ids: Sequence[int]) -> dict[int, int]:
        """Return the number of people's clicks of these links. One without any may be left out."""

    def are_totals_copied(self) -> bool:
        """Return whether the links database has every count as it is now."""
