"""Loads the saved Bloom filter, and checks that it can lack no key."""

from hopline.cache.bloom.models import Addition, FilterState, PiecewiseFilter, UnusableFilterError
from hopline.cache.bloom.store import FilterStore
from hopline.changefeed.models import Change, FeedPosition
from hopline.changefeed.store import ChangeFeed
from hopline.links.models import LinkKey

# An edge builds its own filter if the saved one is further behind the change feed than this.
MAX_REPLAY = 200_000  # changes
CHANGES_IN_A_READ = 5000


def load_filter(store: FilterStore, feed: ChangeFeed, position: FeedPosition) -> PiecewiseFilter:
    """Return a filter that has every key up to a position in the change feed. Does blocking I/O.

    Raise `UnusableFilterError` in any doubt. The worker may write meanwhile: it deletes an addition
    only once every piece has its keys, so the additions are read before the pieces.
    """
    state = store.state()
    if state.unbuilt_from is not None:
        raise UnusableFilterError("the worker is still building it")
    recent = _replay(feed, state.reached, position)
    recent += store.keys_on_shards(state.reached.position, None, MAX_REPLAY)
    additions = list(store.additions(state))
    loaded = _read_pieces(store, state, _unbroken_from(additions, state.reached.position))
    loaded.merge(additions)
    loaded.add(recent)
    return loaded


def changes_after(feed: ChangeFeed, reached: FeedPosition, limit: int) -> list[Change]:
    """Return the next changes. Raise `UnusableFilterError` if some may have been missed."""
    changes = feed.starting_at(reached.position, limit + 1)
    if not changes or changes[0].feed_position != reached:
        raise UnusableFilterError("the change feed was pruned or rewound")
    return changes[1:]


def _replay(feed: ChangeFeed, saved: FeedPosition, wanted: FeedPosition) -> list[LinkKey]:
    """Return the keys in the change feed between two positions, whichever comes first.

    The feed must have both. Otherwise the filter is that of a server which has had other changes
    than the edge has followed, such as an old primary that has come back.
    """
    reached, end = sorted((saved, wanted), key=lambda each: each.position)
    keys: list[LinkKey] = []
    replayed = 0
    while True:
        changes = changes_after(feed, reached, CHANGES_IN_A_READ)
        changes = [change for change in changes if change.position <= end.position]
        keys += [change.key for change in changes if change.code]
        reached = changes[-1].feed_position if changes else reached
        if reached == end:
            return keys
        if not changes:
            raise UnusableFilterError("the change feed was pruned or rewound")
        if (replayed := replayed + len(changes)) >= MAX_REPLAY:
            raise UnusableFilterError("it is too far behind the change feed")


def _unbroken_from(additions: list[Addition], position: int) -> int:
    """Return the position from which the additions lead to `position` without a gap."""
    for addition in reversed(additions):
        if addition.position == position:
            position = addition.after
    return position


def _read_pieces(store: FilterStore, state: FilterState, position: int) -> PiecewiseFilter:
    """Read the pieces, each of which names the next and must have reached `position`."""
    first_codes, blooms = [], []
    code: str | None = ""
    while code is not None:
        piece = store.piece(state, code)
        if piece.position < position:
            raise UnusableFilterError("an addition is missing")
        first_codes.append(code)
        blooms.append(piece.to_bloom())
        code = piece.end_code
    return PiecewiseFilter(state.seed, first_codes[1:], blooms)
