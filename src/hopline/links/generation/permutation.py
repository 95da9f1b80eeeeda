"""A keyed permutation, which makes consecutive numbers look unrelated."""

import hashlib
import math

_ROUNDS = 8


class Permutation:
    """A Feistel network over the numbers below `base ** length`, with keyed BLAKE2 in each round.

    The halves are groups of digits, not of bits, so every result is in range.
    """

    def __init__(self, key: bytes, base: int, length: int, purpose: str = "") -> None:
        self._high = base ** (length // 2)
        self._low = base ** (length - length // 2)
        self._width = math.ceil(self._low.bit_length() / 8)
        self._rounds = [
            hashlib.blake2s(f"{purpose}:{base}:{length}:{number}:".encode(), key=key)
            for number in range(_ROUNDS)
        ]

    def __call__(self, number: int) -> int:
        high, low = divmod(number, self._low)
        size, other_size = self._high, self._low
        for keyed in self._rounds:
            digest = keyed.copy()
            digest.update(low.to_bytes(self._width))
            high, low = low, (high + int.from_bytes(digest.digest())) % size
            size, other_size = other_size, size
        result: int = high * self._low + low
        return result
