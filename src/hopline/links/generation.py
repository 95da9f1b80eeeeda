"""Makes up codes."""

import secrets

from hopline.links.allocator import SegmentAllocator
from hopline.links.alphabet import Alphabet
from hopline.links.permutation import Permutation
from hopline.links.ports import Counters

# A link that has collided this often is in a crowded code space, and tries longer codes.
STRATEGY_ATTEMPTS = 8
MAX_ATTEMPTS = 16


class CodeGenerator:
    """Counts, and passes each number through a keyed permutation of the code space."""

    def __init__(self, alphabet: Alphabet, length: int, key: bytes, counters: Counters) -> None:
        self._alphabet = alphabet
        self._length = length
        self._key = key
        self._name = f"scrambled:{length}"
        self._numbers = SegmentAllocator(counters, self._name)
        self._permutations: dict[int, Permutation] = {}

    def prepare(self, count: int) -> None:
        """After this, `count` calls of `generate` need no database."""
        self._numbers.prepare(count)

    def generate(self, attempt: int) -> str:
        if attempt >= STRATEGY_ATTEMPTS:
            length = self._length + 1 + attempt - STRATEGY_ATTEMPTS
            return self._alphabet.write(secrets.randbelow(self._alphabet.base**length), length)
        number, length = self._numbers.take(), self._length
        while number >= (space := self._alphabet.base**length):
            number, length = number - space, length + 1
        return self._alphabet.write(self._permutation(length)(number), length)

    def close(self) -> None:
        self._numbers.close()

    def _permutation(self, length: int) -> Permutation:
        if length not in self._permutations:
            permutation = Permutation(self._key, self._alphabet.base, length, self._name)
            self._permutations[length] = permutation
        return self._permutations[length]
