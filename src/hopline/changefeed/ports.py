"""The interfaces through which the worker tells edges of new rows in the change feed."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from hopline.changefeed.models import Change, Question


class Broadcast(Protocol):
    """Tells edges that the change feed has new rows.

    Any message may be lost, which only delays an edge until its next poll. The methods do blocking
    I/O, and raise `UnavailableError` in an outage.
    """

    def announce(self) -> None:
        """Send a wake-up to every listener."""

    def listen(self, seconds: float) -> bool:
        """Return whether a wake-up came since the last call, waiting up to `seconds` for one."""


class Relay(Protocol):
    """Carries edges' questions about the change feed to the worker, and its answers back.

    Any message may be lost, late or repeated. The methods do blocking I/O, and raise
    `UnavailableError` in an outage.
    """

    def ask(self, question: Question, seconds: float) -> list[Change]:
        """Return the answer to this very question, or fail if none comes within `seconds`."""

    def take_questions(self, seconds: float) -> list[Question]:
        """Remove and return the waiting questions, waiting up to `seconds` for the first."""

    def answer(
        self, questions: Sequence[Question], changes: Mapping[int, Sequence[Change]]
    ) -> None:
        """Answer each question with the changes that are listed for its position."""
