"""Reads links, and works out what the next step should write to the search index.

This happens outside any transaction. A link that changes meanwhile has a later position in the
change feed, so the next step indexes it again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from more_itertools import chunked

from hopline.core.text import fold
from hopline.links.store.rows import TABLES
from hopline.links.store.text_index.engines import Documents
from hopline.links.store.text_index.progress import (
    Progress,
    edited_blocks,
    feed_ends,
    ids_of,
    removed_links,
    stored_documents,
)
from hopline.links.store.text_index.tokens import BLOCK_SIZE, document_of
from hopline.storage.schema import changes, erasures, search_blocks

LINKS_IN_A_STEP = 4096  # and as many changes
BLOCKS_IN_A_READ = 128  # and as many removed links in a step

_TAGS = msgspec.json.Decoder(list[str])


class Step(NamedTuple):
    """Some blocks' stored and present documents, which take the index from `start` to `goal`."""

    start: Progress
    goal: Progress
    old: Documents
    new: Documents
    removed: Collection[int]  # the ids of links that have left the trash for good
    erased: int  # how many erasures this step takes in
    has_more: bool  # whether another step is waiting


def next_step(connection: sa.Connection, start: Progress) -> Step:
    """Return the step that takes in the next new links, edits and removals."""
    _, newest = feed_ends(connection)
    goal, edited = _follow_feed(connection, start, newest)
    # Only whole blocks are added, or each new link would rewrite the last document.
    whole_blocks = (newest + 1) // BLOCK_SIZE
    added = range(goal.next_block, _end_of_step(connection, goal.next_id, whole_blocks))
    goal = goal._replace(next_block=max(added.stop, goal.next_block))
    step = _rewriting(connection, start, goal, edited)
    old, new = _read_range(connection, added)
    return step._replace(
        old={**old, **step.old},
        new={**new, **step.new},
        has_more=step.has_more or goal.position < newest or goal.next_block < whole_blocks,
    )


def removal_step(connection: sa.Connection, start: Progress) -> Step:
    """Return the step that takes out the next removed links, and does nothing else."""
    return _rewriting(connection, start, start, edited=set())


def _follow_feed(
    connection: sa.Connection, start: Progress, newest: int
) -> tuple[Progress, set[int]]:
    """Return the progress after the next changes, and the indexed blocks that they have edited."""
    position = _end_of_changes(connection, start.position, newest)
    edited = edited_blocks(connection, start.position, position)
    if feed_ends(connection)[0] > start.position:
        # The feed was pruned first, so every block is compared with its links again.
        return start._replace(position=newest, next_block=0), set()
    return start._replace(position=position), {each for each in edited if each < start.next_block}


def _rewriting(
    connection: sa.Connection, start: Progress, goal: Progress, edited: set[int]
) -> Step:
    """Return the step that rewrites the edited blocks, and those of the next removed links."""
    removed = removed_links(connection, BLOCKS_IN_A_READ)
    erased = _erased_links(connection, removed, start.position, goal.position)
    old: dict[int, str] = {}
    new: dict[int, str] = {}
    changed = edited | {each // BLOCK_SIZE for each in (*removed, *erased)}
    for blocks in chunked(sorted(changed), BLOCKS_IN_A_READ):
        stored, current = _read_blocks(connection, blocks)
        old |= stored
        # A block beyond the index may be left from an earlier pass, and is only removed.
        new |= {each: text for each, text in current.items() if each < goal.next_block}
    return Step(start, goal, old, new, removed, len(erased), len(removed) == BLOCKS_IN_A_READ)


def _erased_links(
    connection: sa.Connection, removed: Collection[int], after: int, up_to: int
) -> set[int]:
    """Return the erased links among the removed ones, and those erased between two positions.

    The first need not wait for the index to reach their erasure in the feed. The second include a
    link that is erased just while an earlier removal of it is being taken in.
    """
    conditions = [erasures.c.link_id.in_(removed)] if removed else []
    conditions += [erasures.c.position.between(after + 1, up_to)] if up_to > after else []
    link_ids = sa.select(erasures.c.link_id)
    return {link_id for each in conditions for link_id in connection.scalars(link_ids.where(each))}


def _end_of_changes(connection: sa.Connection, position: int, newest: int) -> int:
    """Return the position up to which a step follows the feed."""
    later = sa.select(changes.c.position).where(changes.c.position > position)
    end = connection.scalar(later.order_by(changes.c.position).offset(LINKS_IN_A_STEP).limit(1))
    return min(end or newest, newest)


def _end_of_step(connection: sa.Connection, first_id: int, whole_blocks: int) -> int:
    """Return the block before which a step stops adding. Ids have gaps, such as after a restore."""
    end = whole_blocks
    for table in TABLES.values():
        later = sa.select(table.c.id).where(table.c.id >= first_id).order_by(table.c.id)
        if link_id := connection.scalar(later.offset(LINKS_IN_A_STEP).limit(1)):
            end = min(end, link_id // BLOCK_SIZE)
    return end


def _read_range(connection: sa.Connection, blocks: range) -> tuple[dict[int, str], dict[int, str]]:
    """Return the stored documents of a range of blocks, and those that their links give now."""
    if not blocks:
        return {}, {}
    first, last = blocks.start * BLOCK_SIZE, blocks.stop * BLOCK_SIZE - 1
    return (
        stored_documents(connection, search_blocks.c.block.between(blocks[0], blocks[-1])),
        _documents(connection, lambda link_id: link_id.between(first, last)),
    )


def _read_blocks(connection: sa.Connection, blocks: list[int]) -> tuple[Documents, Documents]:
    """Return the stored documents of some blocks, and those that their links give now."""
    ids = ids_of(blocks)
    return (
        stored_documents(connection, search_blocks.c.block.in_(blocks)),
        _documents(connection, lambda link_id: link_id.in_(ids)),
    )


def _documents(
    connection: sa.Connection, which: Callable[[sa.Column[int]], sa.ColumnElement[bool]]
) -> dict[int, str]:
    """Build the documents of the links with certain ids, in use, archived or in the trash."""
    by_block: defaultdict[int, list[Any]] = defaultdict(list)
    for lifecycle, table in TABLES.items():
        # The standing is no condition, which would tempt an engine to use the index that it leads.
        columns = table.c["id", "standing", "code", "url", "search_text", "tags"]
        query = sa.select(*columns).where(which(table.c.id)).order_by(table.c.id)
        for row in connection.execute(query).all():
            if row[1] == lifecycle:
                by_block[row[0] // BLOCK_SIZE].append(row)
    documents = {}
    for block, rows in by_block.items():
        _, _, codes, urls, texts, tags = zip(*rows, strict=True)
        # Shlink's API searches tags too.
        folded_tags = [fold(tag) for each in tags if each for tag in _TAGS.decode(each)]
        documents[block] = document_of(codes, urls, [*filter(None, texts), *folded_tags])
    return documents
