"""Chooses a code for each attempt to store a link."""

from hopline.links.generation.strategies import STRATEGIES, CodeSetup

# A link that has collided this often is in a crowded code space, and tries longer codes.
STRATEGY_ATTEMPTS = 8
MAX_ATTEMPTS = 16


class CodeGenerator:
    def __init__(self, strategy: str, setup: CodeSetup) -> None:
        self._strategy = STRATEGIES[strategy](setup)
        self._alphabet = setup.alphabet
        self._length = setup.length
        self.prepare = self._strategy.prepare
        self.close = self._strategy.close

    def generate(self, target: str, attempt: int, unlisted_length: int | None) -> str:
        """An unlisted code is random under every strategy, so that no other code hints at it."""
        extra = max(attempt + 1 - STRATEGY_ATTEMPTS, 0)
        if unlisted_length or extra:
            return self._alphabet.draw((unlisted_length or self._length) + extra)
        return self._strategy.propose(target, attempt)
