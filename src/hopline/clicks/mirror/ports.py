"""The interface of the mirror's tables in a click store."""

from collections.abc import Sequence
from typing import Protocol

from hopline.clicks.mirror.models import MirroredLink, MirrorProgress
from hopline.clicks.models.results import StoredConversion


class MirrorStore(Protocol):
    """Keeps the mirror. Its methods do blocking I/O, and raise `UnavailableError` in an outage."""

    def progress(self) -> MirrorProgress | None:
        """Return the progress of the highest generation, or None if there is none yet."""

    def save(
        self,
        progress: MirrorProgress,
        links: Sequence[MirroredLink] = (),
        erased_ids: Sequence[int] = (),
        conversions: Sequence[StoredConversion] = (),
    ) -> None:
        """Store links, erasures and conversions in a generation, and only then its progress.

        No row and no field of the progress goes back to an older value. From now on, the clicks of
        `erased_ids` are in no answer, and new ones are not stored.
        """

    def drop_generations_before(self, generation: int) -> None:
        """Delete all that older generations hold."""
