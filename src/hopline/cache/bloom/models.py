"""The Bloom filter in memory, and the records in which it is saved."""

import operator
import secrets
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

import msgspec
from rbloom import Bloom
from xxhash import xxh3_64_intdigest

from hopline.changefeed.models import FeedPosition
from hopline.links.models import LinkKey

# A piece takes 396 KB, which fits the packets of any MySQL server.
PIECE_CAPACITY = 200_000  # keys
FALSE_POSITIVE_RATE = 0.0005  # of a full piece
# A new piece is filled to this share. It is over half, so that a full piece splits into only two.
FIRST_FILL = 0.6
# An edge lets a piece fill further than the worker does, so that the worker has split it by then.
OVERFULL = 1.1
# A piece's fill is measured whenever it has been given this share of its capacity.
_MEASURE_AFTER = 0.02

_CODE = operator.itemgetter(1)


class UnusableFilterError(Exception):
    """The saved filter may lack a key, so it must not be used. The message says why."""


class FilterState(msgspec.Struct, frozen=True):
    """The saved filter's progress. Every write to the filter replaces it."""

    seed: int  # of the hash, and new for each build
    reached: FeedPosition  # the pieces and the additions hold every key up to here
    merged_at: float
    unbuilt_from: str | None = ""  # the first code that has no piece yet, or None if all have one
    has_leftovers: bool = True  # whether rows of an earlier build may remain
    pieces: int = 0
    unmerged_keys: int = 0
    writes: int = 0


class Piece(msgspec.Struct, frozen=True):
    """The saved bits for the codes from `first_code` to before `end_code`, on every domain."""

    first_code: str
    end_code: str | None  # None in the last piece
    position: int  # in the change feed, up to which it holds every key
    bits: bytes

    def to_bloom(self) -> Bloom:
        return Bloom.load_bytes(self.bits, operator.index)


class Addition(msgspec.Struct, frozen=True):
    """The keys that the change feed named after one position and up to another."""

    after: int
    position: int
    # The sorted codes and their keys' hashes. Decoded, they would take ten times the memory.
    keys: msgspec.Raw

    @classmethod
    def of(cls, after: int, position: int, keys: Iterable[LinkKey], seed: int) -> "Addition":
        keys = sorted(keys, key=_CODE)
        columns = list(map(_CODE, keys)), hashes_of(keys, seed)
        return cls(after, position, msgspec.Raw(msgspec.msgpack.encode(columns)))

    def spread(self, bounds: Sequence[str], hashes: Sequence["array[int]"]) -> int:
        """Append each key's hash to the array of its piece, and return the number of keys."""
        codes, values = msgspec.msgpack.decode(self.keys, type=tuple[list[str], list[int]])
        start = 0
        while start < len(codes):
            index = bisect_right(bounds, codes[start])
            end = bisect_left(codes, bounds[index], start) if index < len(bounds) else len(codes)
            hashes[index].fromlist(values[start:end])
            start = end
        return len(codes)


def new_seed() -> int:
    """Return a secret seed, so that a scanner cannot work out which unknown codes would pass."""
    return secrets.randbits(59)


def new_bloom(capacity: int | None = None) -> Bloom:
    """Return an empty piece, whose members are hashes."""
    return Bloom(capacity or PIECE_CAPACITY, FALSE_POSITIVE_RATE, operator.index)


def is_full(bloom: Bloom, share: float = 1.0) -> bool:
    """Return whether a piece holds more than this share of its capacity."""
    return bloom.approx_items > share * PIECE_CAPACITY


def hashes_of(keys: Iterable[LinkKey], seed: int) -> list[int]:
    """Return the keys' hashes, which are the same in every process."""
    return [xxh3_64_intdigest(code.encode(), seed + domain_id) for domain_id, code in keys]


class PiecewiseFilter:
    """A Bloom filter with one piece for each range of codes.

    `bounds` has the first code of every piece but the first.
    """

    def __init__(self, seed: int, bounds: list[str], blooms: list[Bloom]) -> None:
        self.seed = seed
        self.bounds = bounds
        self.blooms = blooms
        self._unmeasured = [0] * len(blooms)  # the keys added to each piece since it was measured
        self.overfull: set[str] = set()  # the first codes of the pieces that should be split

    @property
    def size(self) -> int:
        """The size in bytes."""
        return sum(bloom.size_in_bits for bloom in self.blooms) // 8

    def add(self, keys: Iterable[LinkKey]) -> None:
        """Add keys in any order, and note the pieces that become overfull."""
        seed, bounds, blooms, unmeasured = self.seed, self.bounds, self.blooms, self._unmeasured
        limit = int(_MEASURE_AFTER * PIECE_CAPACITY)
        for domain_id, code in keys:
            index = bisect_right(bounds, code)
            blooms[index].add(xxh3_64_intdigest(code.encode(), seed + domain_id))
            unmeasured[index] += 1
            if unmeasured[index] > limit:
                self._measure(index)

    def merge(self, additions: Iterable[Addition]) -> None:
        """Add the keys of saved additions. Filling one piece at a time is several times quicker."""
        hashes = [array("Q") for _ in self.blooms]
        for addition in additions:
            addition.spread(self.bounds, hashes)
        for index, new in enumerate(hashes):
            if new:
                self.blooms[index].update(new)
                self._measure(index)

    def end_of(self, first_code: str) -> str | None:
        """Return the code before which a piece ends, or None for the last piece."""
        index = bisect_right(self.bounds, first_code)
        return self.bounds[index] if index < len(self.bounds) else None

    def append(self, first_code: str) -> None:
        """End the last piece before this code, and begin an empty one."""
        self.bounds.append(first_code)
        self.blooms.append(new_bloom())
        self._unmeasured.append(0)

    def replace(self, first_code: str, parts: "PiecewiseFilter") -> None:
        """Replace one piece by the pieces of a filter that was built for its range."""
        index = bisect_right(self.bounds, first_code)
        self.bounds[index:index] = parts.bounds
        self.blooms[index : index + 1] = parts.blooms
        self._unmeasured[index : index + 1] = [0] * len(parts.blooms)
        self.overfull.discard(first_code)

    def _measure(self, index: int) -> None:
        self._unmeasured[index] = 0
        if is_full(self.blooms[index], OVERFULL):
            self.overfull.add(self.bounds[index - 1] if index else "")


class FilterBuilder:
    """Builds the pieces for a range of codes from pages of its keys, in the order of the codes."""

    def __init__(self, seed: int, first_code: str = "", end_code: str | None = None) -> None:
        self.filter = PiecewiseFilter(seed, [], [new_bloom()])
        self.first_code = first_code
        self.end_code = end_code
        self.last_key: LinkKey = (-1, first_code)  # the next page follows this key
        self.is_done = False
        self._filled = 0  # the keys in the last piece

    def take(self, page: Sequence[LinkKey]) -> None:
        """Add the next page of keys. An empty page, or a key past the range, ends the build."""
        codes = [self.last_key[1], *map(_CODE, page)]
        if codes != sorted(codes):
            # A key would then be read for one piece, and looked for in another.
            raise UnusableFilterError("the database does not sort codes by their bytes")
        end = len(page) if self.end_code is None else bisect_left(page, self.end_code, key=_CODE)
        self.is_done = not page or end < len(page)
        while keys := page[:end]:
            if self._filled >= FIRST_FILL * PIECE_CAPACITY and keys[0][1] != self.last_key[1]:
                self.filter.append(keys[0][1])
                self._filled = 0
            room = max(1, int(FIRST_FILL * PIECE_CAPACITY) - self._filled)
            keys = keys[:room]
            self.filter.blooms[-1].update(hashes_of(keys, self.filter.seed))
            self._filled += len(keys)
            self.last_key, page, end = keys[-1], page[len(keys) :], end - len(keys)

    def to_pieces(self, position: int) -> list[Piece]:
        """Return the pieces for saving. Their keys must have been read after this position."""
        edges = [self.first_code, *self.filter.bounds]
        ranges = zip(edges, [*edges[1:], self.end_code], self.filter.blooms, strict=True)
        return [Piece(first, end, position, bloom.save_bytes()) for first, end, bloom in ranges]
