"""Fills the search index, follows edits, and purges what was erased.

Links are read and turned into documents outside any transaction. A link that changes meanwhile has
a later position in the change feed, so the next step indexes it again.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from more_itertools import chunked, constrained_batches

from hopline.core.text import fold
from hopline.links.store.rows import TABLES
from hopline.links.store.text_index.engines import Documents, index_of
from hopline.links.store.text_index.progress import (
    Progress,
    edited_blocks,
    feed_ends,
    ids_of,
    read_progress,
    removed_links,
    stored_documents,
)
from hopline.links.store.text_index.tokens import BLOCK_SIZE, document_of
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.schema import (
    changes,
    erasures,
    search_blocks,
    search_progress,
    search_removals,
)

LINKS_IN_A_STEP = 4096  # and as many changes
BLOCKS_IN_A_READ = 128
# SQLite has one writer at a time, so a commit's documents are limited, and a pause follows it.
CHARACTERS_IN_A_COMMIT = 300_000
PAUSE_BETWEEN_COMMITS = 0.02  # seconds
# Removed documents slow down searches until they are purged.
REWRITES_BEFORE_A_PURGE = 50_000

_TAGS = msgspec.json.Decoder(list[str])


class _OvertakenError(Exception):
    """Another worker has written to the index since this step read its progress."""


class IndexWriter:
    """Writes the search index. It does blocking I/O, and never takes the change feed's lock."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def obstacle(self) -> str | None:
        """Return why this database can have no index and what to do about it, or None."""
        with self._database.reading() as connection:
            return index_of(connection).obstacle(connection)

    def has_begun(self) -> bool:
        """Return whether any worker has written to the index."""
        with self._database.reading() as connection:
            return read_progress(connection) is not None

    def backlog(self) -> int:
        """Return about how many links and changes the index has yet to take in."""
        with self._database.reading() as connection:
            progress, (_, newest) = read_progress(connection), feed_ends(connection)
            if progress is None:
                return newest
        return newest - min(progress.position, progress.next_id + BLOCK_SIZE - 1)

    def index_next(self) -> bool:
        """Take the next new links and changes into the index. Return whether more are waiting."""
        if self.obstacle():
            return False
        progress = self._begin()
        with self._database.reading() as connection:
            _, newest = feed_ends(connection)
            position = _end_of_changes(connection, progress.position, newest)
            removed = removed_links(connection, BLOCKS_IN_A_READ)
            edited = edited_blocks(connection, progress.position, position)
            goal = progress._replace(position=position)
            if feed_ends(connection)[0] > progress.position:
                # The feed was pruned first, so every block is compared with its links again.
                goal = progress._replace(position=newest, next_block=0)
            erased = erasures.c.position.between(progress.position + 1, goal.position)
            erased_ids = connection.scalars(sa.select(erasures.c.link_id).where(erased)).all()
            # Only whole blocks are added, or each new link would rewrite the last document.
            whole_blocks = (newest + 1) // BLOCK_SIZE
            added = range(goal.next_block, _end_of_step(connection, goal.next_id, whole_blocks))
            old, new = _read_range(connection, added)
            edited = {each for each in edited if each < goal.next_block}
            edited |= {each // BLOCK_SIZE for each in (*removed, *erased_ids)}
            for blocks in chunked(sorted(edited), BLOCKS_IN_A_READ):
                stored, current = _read_blocks(connection, blocks)
                old |= stored
                # A block beyond the index may be left from an earlier pass, and is only removed.
                new |= {each: text for each, text in current.items() if each < added.stop}
        goal = goal._replace(next_block=max(added.stop, goal.next_block))
        if goal != progress or removed:
            try:
                self._write(progress, goal, old, new, removed, len(erased_ids))
            except _OvertakenError:
                return False
        has_removals_left = len(removed) == BLOCKS_IN_A_READ
        return goal.position < newest or goal.next_block < whole_blocks or has_removals_left

    def due_purge(self) -> Progress | None:
        """Return the progress if the index should be purged, for `purge` and `note_purge`."""
        with self._database.reading() as connection:
            progress = read_progress(connection)
        is_due = progress and (progress.erasures or progress.rewrites >= REWRITES_BEFORE_A_PURGE)
        return progress if is_due and not self.obstacle() else None

    def purge(self) -> Iterator[None]:
        """Rewrite the index without what removed documents left in it. Yield between steps."""
        with self._database.reading() as connection:
            index = index_of(connection)
        return index.purge(self._database)

    def note_purge(self, due: Progress) -> None:
        """Record that a purge has ended, given what `due_purge` returned before it began."""
        row = search_progress.c
        # Two workers may note the same purge, and a count below zero would hide later erasures.
        purged = search_progress.update().where(
            row.erasures >= due.erasures, row.rewrites >= due.rewrites
        )
        left = {"erasures": row.erasures - due.erasures, "rewrites": row.rewrites - due.rewrites}
        with self._database.writing() as connection:
            connection.execute(purged.values(left))

    def _begin(self) -> Progress:
        """Return the progress. A new index starts at the feed's end, since it reads every link."""
        while True:
            with self._database.reading() as connection:
                if progress := read_progress(connection):
                    return progress
            with self._database.writing() as connection:
                index_of(connection).create(connection)
                first = Progress(0, feed_ends(connection)[1], 0, 0, 0)
                insert_new(connection, search_progress, [(1, *first)])

    def _write(
        self,
        progress: Progress,
        goal: Progress,
        old: Documents,
        new: Documents,
        removed: Collection[int],
        erased: int,
    ) -> None:
        """Replace the documents that differ. The last commit also records the progress."""
        differing = sorted(each for each in {*old, *new} if old.get(each) != new.get(each))
        batches = constrained_batches(
            differing,
            CHARACTERS_IN_A_COMMIT,
            get_len=lambda block: len(old.get(block, "")) + len(new.get(block, "")),
            strict=False,
        )
        commits: list[Collection[int]] = list(batches)
        *earlier, last = commits or [()]
        for revision, blocks in enumerate(earlier, progress.revision):
            with self._database.writing() as connection:
                _replace(connection, revision, blocks, old, new)
            time.sleep(PAUSE_BETWEEN_COMMITS)
        with self._database.writing() as connection:
            _replace(connection, progress.revision + len(earlier), last, old, new)
            advance = search_progress.update()
            connection.execute(advance.values(position=goal.position, next_block=goal.next_block))
            if erased:
                # If no document was removed, the index never had these links.
                has_leftovers = advance.where(search_progress.c.rewrites > 0)
                connection.execute(
                    has_leftovers.values(erasures=search_progress.c.erasures + erased)
                )
            if removed:
                is_done = search_removals.c.link_id.in_(removed)
                connection.execute(search_removals.delete().where(is_done))


def _replace(
    connection: sa.Connection,
    revision: int,
    blocks: Collection[int],
    old: Documents,
    new: Documents,
) -> None:
    """Replace some blocks' documents, unless the index is no longer at this revision."""
    old = {block: old[block] for block in blocks if block in old}
    new = {block: new[block] for block in blocks if block in new}
    advance = search_progress.update().filter_by(revision=revision)
    rewrites = search_progress.c.rewrites + len(old)
    if not connection.execute(advance.values(revision=revision + 1, rewrites=rewrites)).rowcount:
        raise _OvertakenError
    if old:
        connection.execute(search_blocks.delete().where(search_blocks.c.block.in_(old)))
    rows = [(block, zlib.compress(text.encode(), 1)) for block, text in new.items()]
    insert_new(connection, search_blocks, rows)
    if blocks:
        index_of(connection).replace(connection, old, new)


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
