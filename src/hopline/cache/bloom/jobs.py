"""The worker's job that saves the Bloom filter, so that edges need not read every code."""

import logging
from array import array
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from hopline.cache.bloom import loading, models
from hopline.cache.bloom.loading import changes_after
from hopline.cache.bloom.models import (
    Addition,
    FilterBuilder,
    FilterState,
    Piece,
    UnusableFilterError,
)
from hopline.cache.bloom.store import FilterStore, OvertakenError
from hopline.cache.store import RedirectSource
from hopline.changefeed.store import ChangeFeed
from hopline.core.clock import DAY, MINUTE, Clock

log = logging.getLogger(__name__)

# Seconds between two steps.
IDLE_PAUSE = 2.0
BUSY_PAUSE = 0.002
KEYS_IN_A_READ = 5000
# An addition is written once this many changes have gathered, or the last saved one is this old.
ADDITION_CHANGES = 5000
ADDITION_AGE = 10 * MINUTE
# The additions are merged once they have this many keys for each piece. A smaller number means
# more writing, and a larger one a slower start of edges.
MERGE_KEYS_PER_PIECE = 5000
MAX_MERGE_KEYS = 8_000_000  # Each takes 8 bytes of the worker's memory.
# A merge reads every row, so this is also the longest time for which damage goes unnoticed.
MERGE_AGE = DAY
PIECES_IN_A_BUILD_STEP = 4


@dataclass
class _Merge:
    """The hashes of the additions between two positions, by the first code of their piece."""

    hashes: dict[str, "array[int]"]
    after: int
    position: int
    keys: int = 0


class FilterSaver:
    """Builds the saved filter, appends the change feed's keys to it, and merges them.

    The leading worker runs it in short steps. It holds only a few pieces in memory, and any worker
    can carry on from the stored state. In any doubt it builds the filter anew.
    """

    def __init__(
        self, store: FilterStore, source: RedirectSource, feed: ChangeFeed, clock: Clock
    ) -> None:
        self._store = store
        self._source = source
        self._feed = feed
        self._clock = clock
        self._state: FilterState | None = None  # as this worker last read or wrote it
        self._task: Iterator[None] | None = None  # a build or a merge that is under way

    def save_filter(self) -> float:
        """Do one step of work, and return the seconds until the next is due."""
        task, self._task = self._task, None  # An error ends the task.
        try:
            return BUSY_PAUSE if self._step(task) else IDLE_PAUSE
        except OvertakenError:
            return IDLE_PAUSE
        except UnusableFilterError as error:
            level = logging.WARNING if self._state else logging.DEBUG
            log.log(level, "saving a new filter", extra={"reason": str(error)})
            reached = self._feed.latest().feed_position
            was_building = self._state is not None and self._state.unbuilt_from is not None
            self._store.restart(FilterState(models.new_seed(), reached, self._clock()))
            return IDLE_PAUSE if was_building else BUSY_PAUSE

    def needed_position(self) -> int | None:
        """Return the position from which the change feed must be kept for the saved filter."""
        try:
            position = self._store.state().reached.position
        except UnusableFilterError:
            return None
        return position if self._feed.latest().position - position <= loading.MAX_REPLAY else None

    @property
    def _current(self) -> FilterState:
        assert self._state
        return self._state

    def _step(self, task: Iterator[None] | None) -> bool:
        """Do the most urgent work, and return whether there was any."""
        if (state := self._store.state()) != self._state:
            self._state, task = state, None
        if state.has_leftovers:
            self._state = self._store.delete_leftovers(state)
            return True
        has_appended = self._append_if_due(state)
        if task is None and state.unbuilt_from is not None:
            task = self._build(state.unbuilt_from)
        elif task is None and self._is_merge_due(self._current):
            task = self._merge()
        if task is not None:
            for _ in task:
                self._task = task
                break
        return has_appended or task is not None

    def _append_if_due(self, state: FilterState) -> bool:
        reached = state.reached
        if not changes_after(self._feed, reached, 1):
            return False
        after, is_old = reached.position, abs(self._clock() - reached.made_at) >= ADDITION_AGE
        if not ((ahead := self._feed.starting_at(after + ADDITION_CHANGES, 1)) or is_old):
            return False
        last = (ahead[0] if ahead else self._feed.latest()).feed_position
        keys = self._feed.keys_between(after, last.position)
        for end in (reached, last):  # Both must have stayed in the feed during that read.
            changes_after(self._feed, end, 1)
        if on_shards := self._store.keys_on_shards(after, last.position, 2 * ADDITION_CHANGES):
            keys = list({*keys, *on_shards})
        addition, unmerged = (
            Addition.of(after, last.position, keys, state.seed),
            state.unmerged_keys,
        )
        self._state = self._store.append(
            state, addition, reached=last, unmerged_keys=unmerged + len(keys)
        )
        return True

    def _is_merge_due(self, state: FilterState) -> bool:
        enough = min(state.pieces * MERGE_KEYS_PER_PIECE, MAX_MERGE_KEYS)
        return state.unmerged_keys >= enough or abs(self._clock() - state.merged_at) >= MERGE_AGE

    def _build(self, first_code: str) -> Iterator[None]:
        """Build and store the next few pieces of a new filter."""
        position = self._current.reached.position
        builder = FilterBuilder(self._current.seed, first_code)
        while not builder.is_done and len(builder.filter.blooms) <= PIECES_IN_A_BUILD_STEP:
            builder.take(self._source.keys_after(builder.last_key, KEYS_IN_A_READ))
            yield
        # Unless the codes have ended, the last piece is incomplete, and the next step repeats it.
        pieces = builder.to_pieces(position)[: None if builder.is_done else -1]
        count, end_code = self._current.pieces + len(pieces), pieces[-1].end_code
        self._state = self._store.put(self._current, pieces, pieces=count, unbuilt_from=end_code)
        if end_code is None:
            log.debug("filter saved", extra={"pieces": count})

    def _merge(self) -> Iterator[None]:
        """Merge the additions into the pieces, split the full ones, and drop the additions."""
        merge = yield from self._read_additions()
        code: str | None = ""
        while code is not None:
            piece = self._store.piece(self._current, code)
            if piece.position < merge.after or code not in merge.hashes:
                raise UnusableFilterError("an addition is missing")
            hashes = merge.hashes.pop(code)
            if piece.position < merge.position:
                pieces = yield from self._extended(piece, hashes, merge.position)
                count = self._current.pieces + len(pieces) - 1
                self._state = self._store.put(self._current, pieces, pieces=count)
            code = piece.end_code
            yield
        if merge.hashes:
            raise UnusableFilterError("its pieces overlap")
        unmerged = self._current.unmerged_keys - merge.keys
        self._state = self._store.drop_additions(
            self._current, merge.position, unmerged_keys=unmerged, merged_at=self._clock()
        )

    def _read_additions(self) -> Generator[None, None, _Merge]:
        """Hash the keys of the oldest additions, and sort the hashes by piece."""
        state, first_codes = self._current, self._store.first_codes()
        bounds, hashes = first_codes[1:], [array("Q") for _ in first_codes]
        if not first_codes:
            raise UnusableFilterError("a piece is missing")
        position = state.reached.position
        merge = _Merge(dict(zip(first_codes, hashes, strict=True)), position, position)
        for number, addition in enumerate(self._store.additions(state)):
            if number == 0:
                merge.after = addition.after
            elif addition.after != merge.position:
                raise UnusableFilterError("an addition is missing")
            merge.position = addition.position
            merge.keys += addition.spread(bounds, hashes)
            if merge.keys >= MAX_MERGE_KEYS:
                return merge
            yield
        if (merge.position, merge.keys) != (position, state.unmerged_keys):
            raise UnusableFilterError("an addition is missing")
        return merge

    def _extended(
        self, piece: Piece, hashes: "array[int]", position: int
    ) -> Generator[None, None, list[Piece]]:
        """Return the piece with these hashes added, or new pieces if that fills it."""
        bloom = piece.to_bloom()
        bloom.update(hashes)
        if not models.is_full(bloom):
            return [replace(piece, position=position, bits=bloom.save_bytes())]
        builder = FilterBuilder(self._current.seed, piece.first_code, piece.end_code)
        while not builder.is_done:
            builder.take(self._source.keys_after(builder.last_key, KEYS_IN_A_READ))
            yield
        return builder.to_pieces(position)
