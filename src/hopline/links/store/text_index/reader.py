"""Finds the links that have a search's words, by reading only those that the index proposes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from more_itertools import chunked

from hopline.links.store.filters import Condition, FilterSql
from hopline.links.store.text_index.engines import index_of
from hopline.links.store.text_index.progress import (
    Progress,
    edited_blocks,
    feed_ends,
    ids_of,
    read_progress,
    stored_documents,
)
from hopline.links.store.text_index.tokens import BLOCK_SIZE, OVERSIZED, Term, terms_of
from hopline.storage.schema import search_blocks

# A search goes without the index while that is more links or more changes behind than this.
MAX_TAIL = 50_000
# A term that more blocks have than these limits allow is too common to be of use. See `_limit`.
MIN_BLOCKS, MAX_BLOCKS = 256, 4096
SAMPLED_BLOCKS = 24
MAX_TERMS = 100  # of one search, that are compared with the sample
MAX_LOOKUPS = 6
FEW_BLOCKS = 16  # are quicker to read than to narrow down by another term
_IDS_IN_A_QUERY = 2000


class Candidates(NamedTuple):
    """The ids among which are all links that have some texts."""

    ids: list[int]
    tail_start: int  # The index has not reached the ids from this one on.


def propose(connection: sa.Connection, texts: Sequence[str]) -> Candidates | None:
    """Return the links that may have all the texts, or None if the index cannot narrow them down.

    The reads need no snapshot, thanks to their order. Whatever the worker changes in the index
    after its progress was read is among the changes that are read last.
    """
    terms, progress = terms_of(texts), read_progress(connection)
    if not (terms and progress) or index_of(connection).obstacle(connection):
        return None
    if _is_far_behind(connection, progress):
        return None
    if (blocks := _blocks_with(connection, terms, progress.next_block)) is None:
        return None
    _, newest = feed_ends(connection)
    blocks |= edited_blocks(connection, progress.position, newest)
    if feed_ends(connection)[0] > progress.position:
        return None
    if (read_progress(connection) or progress).next_block < progress.next_block:
        return None  # A purge has emptied the index meanwhile.
    indexed = sorted(block for block in blocks if block < progress.next_block)
    return Candidates(ids_of(indexed), progress.next_id)


def ids_with_texts(
    connection: sa.Connection, filters: FilterSql, candidates: Candidates
) -> list[int]:
    """Return the ids of the candidates that meet the filters' conditions on a link's own row."""
    link = filters.table.c
    parts: list[Condition] = [link.id.in_(ids) for ids in chunked(candidates.ids, _IDS_IN_A_QUERY)]
    parts.append(link.id >= candidates.tail_start)
    # The standing is no condition, which would tempt an engine to use the index that it leads.
    matching = sa.select(link.id, link.standing).where(*filters.row_conditions)
    return [
        link_id
        for part in parts
        for link_id, standing in connection.execute(matching.where(part))
        if standing == filters.lifecycle
    ]


def _is_far_behind(connection: sa.Connection, progress: Progress) -> bool:
    _, newest = feed_ends(connection)
    return newest - min(progress.position, progress.next_id) > MAX_TAIL


def _blocks_with(connection: sa.Connection, terms: list[Term], total: int) -> set[int] | None:
    """Return the blocks that have the rarest of the terms, or None if all terms are common."""
    index, limit = index_of(connection), _limit(total)
    most_rows = limit * BLOCK_SIZE  # A block can come once for each of its links.
    blocks: set[int] | None = None
    for term in _rarest_first(connection, terms, total, limit)[:MAX_LOOKUPS]:
        if len(found := index.blocks_with(connection, term, most_rows)) < most_rows:
            blocks = set(found) if blocks is None else blocks.intersection(found)
            if len(blocks) <= FEW_BLOCKS:
                break
    if blocks is None:
        return None
    blocks.update(index.blocks_with(connection, Term(OVERSIZED, False), limit + 1))
    return blocks if len(blocks) <= limit else None


def _limit(total: int) -> int:
    """Return the most blocks that are worth reading, of an index that has `total`.

    The more links match, the sooner a plain scan fills its page. For a page of 50, the two ways
    cost the same at about this number, since a link costs 2.5 times as much to read by its id.
    """
    return max(MIN_BLOCKS, min(math.isqrt(20 * total), MAX_BLOCKS))


def _rarest_first(
    connection: sa.Connection, terms: list[Term], total: int, limit: int
) -> list[Term]:
    """Sort terms by a sample of the documents, and drop those that are too common.

    A server reads all of a term's blocks before it returns the first, so it is never asked for a
    common one.
    """
    spread = [total * number // SAMPLED_BLOCKS for number in range(SAMPLED_BLOCKS)]
    sample = stored_documents(connection, search_blocks.c.block.in_(spread)).values()
    heaviest = sorted(terms, key=lambda term: -term.weight)[:MAX_TERMS]
    hits = {term: sum(map(term.seems_in, sample)) for term in heaviest}
    most_hits = max(1, len(sample) * limit // max(total, 1))
    return sorted((term for term in hits if hits[term] <= most_hits), key=hits.__getitem__)
