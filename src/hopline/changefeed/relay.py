"""Lets all edges share one read of the change feed, so that a scan adds few reads to the primary.

Before an edge calls a code unknown, it needs a read of the feed that began after the request. So it
sends the leading worker a question with a new random token. The worker takes all waiting questions,
then reads the primary, and answers each token with the changes after that edge's position.

An answer can carry a token only if its read began after the token was made. So nothing depends on
clocks, on writers, or on what the relay remembers: a relay that loses, delays or repeats messages
only makes an edge read the primary itself.

A question also names the database server that the edge reads. A worker that has read another one
sends no changes, because after a failover either of the two may still be on the old primary.
"""

import logging
import secrets
from functools import partial

from hopline.changefeed.models import Change, Question
from hopline.changefeed.ports import Relay
from hopline.changefeed.store import ChangeFeed
from hopline.core.backoff import CircuitBreaker
from hopline.core.concurrency import DeadlineReader
from hopline.core.errors import UnavailableError

log = logging.getLogger(__name__)

MAX_ANSWER = 500  # changes
# All times are in seconds.
LISTEN_FOR = 0.5
# The worker's pause after a read grows with the questions, which limits the relay's load too.
SHORTEST_PAUSE = 0.01
PAUSE_PER_QUESTION = 0.00005
LONGEST_PAUSE = 0.05


class FeedAsker:
    """Asks the worker for an edge's new changes. After a failure, it does not ask for a while."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._reader = DeadlineReader(is_local=False)
        self._breaker = CircuitBreaker(log, "asking the worker for changes")

    async def changes_after(
        self, last: Change, server: str, patience: float
    ) -> list[Change] | None:
        """Return every change after `last` that a server has by now, or None for no answer."""
        if self._breaker.is_open:
            return None
        question = Question(secrets.token_hex(16), last.position, server)
        ask = partial(self._relay.ask, question, patience)
        try:
            changes = await self._reader.read_in_thread(ask, patience)
        except UnavailableError as error:
            self._breaker.failed(error)
            return None
        self._breaker.succeeded()
        # Otherwise this edge is far behind, the worker reads another server, or one of the two has
        # seen changes that were lost.
        return changes[1:] if changes and changes[0] == last else None


class FeedAnswerer:
    """The leading worker's job that answers the edges' questions."""

    def __init__(self, feed: ChangeFeed, relay: Relay) -> None:
        self._feed = feed
        self._relay = relay

    def answer_edges(self) -> float:
        """Answer all waiting questions with one read, and return the seconds until the next."""
        if not (questions := self._relay.take_questions(LISTEN_FOR)):
            return 0
        positions = {question.position for question in questions}
        read = self._feed.newest(min(positions), MAX_ANSWER)
        changes = read.changes
        places = {change.position: index for index, change in enumerate(changes)}
        answers = {each: changes[places[each] :] if each in places else [] for each in positions}
        if answerable := [each for each in questions if each.server == read.server]:
            self._relay.answer(answerable, answers)
        if others := [each for each in questions if each.server != read.server]:
            self._relay.answer(others, {each.position: [] for each in others})
        return min(max(SHORTEST_PAUSE, PAUSE_PER_QUESTION * len(questions)), LONGEST_PAUSE)
