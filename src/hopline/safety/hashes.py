"""A threat feed in 8 bytes an entry."""

import bisect
import hashlib
from array import array
from collections.abc import Iterable, Sequence

# Sorted parts, by the first bits of the hash. Each is small enough for one row on any engine.
_PART_BITS = 6


def hash_of(entry: str) -> int:
    """Of a canonical host, or of a canonical URL, which has a slash."""
    return int.from_bytes(hashlib.blake2b(entry.encode(), digest_size=8).digest())


def pack(entries: Iterable[str]) -> list[bytes]:
    parts = [array("Q") for _ in range(1 << _PART_BITS)]
    for number in map(hash_of, entries):
        parts[number >> (64 - _PART_BITS)].append(number)
    return [array("Q", sorted(set(part))).tobytes() for part in parts]


class HashSet:
    def __init__(self, parts: Sequence[bytes]) -> None:
        self._parts = [memoryview(part).cast("Q") for part in parts]

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __contains__(self, number: int) -> bool:
        part = self._parts[number >> (64 - _PART_BITS)]
        index = bisect.bisect_left(part, number)
        return index < len(part) and part[index] == number
