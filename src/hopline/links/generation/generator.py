"""Chooses a code for each attempt to store a link."""

from hopline.links.generation.strategies import STRATEGIES, Makings

# A link that has collided this often is in a crowded code space, and tries longer codes.
STRATEGY_ATTEMPTS = 8
MAX_ATTEMPTS = 16


class CodeGenerator:
    def __init__(self, strategy: str, makings: Makings) -> None:
        self._strategy = STRATEGIES[strategy](makings)
        self._alphabet = makings.alphabet
        self._length = makings.length
        self.prepare = self._strategy.prepare
        self.close = self._strategy.close

    def generate(self, target: str, attempt: int, unlisted_length: int | None) -> str:
        """An unlisted code is random under every strategy, so that no other code hints at it."""
        if unlisted_length:
            return self._alphabet.draw(unlisted_length)
        if attempt >= STRATEGY_ATTEMPTS:
            return self._alphabet.draw(self._length + 1 + attempt - STRATEGY_ATTEMPTS)
        return self._strategy.propose(target, attempt)
