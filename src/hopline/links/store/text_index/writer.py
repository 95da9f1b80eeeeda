"""Fills the search index, follows edits, and purges what was erased."""

import time
import zlib
from collections.abc import Callable, Collection, Iterator

import sqlalchemy as sa
from more_itertools import constrained_batches

from hopline.links.store.text_index.engines import Documents, index_of
from hopline.links.store.text_index.progress import (
    Progress,
    feed_ends,
    read_progress,
    removed_links,
    rewind,
)
from hopline.links.store.text_index.steps import LINKS_IN_A_STEP, Step, next_step, removal_step
from hopline.links.store.text_index.tokens import BLOCK_SIZE
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.schema import search_blocks, search_progress, search_removals

# SQLite has one writer at a time, so a commit's documents are limited, and a pause follows it.
CHARACTERS_IN_A_COMMIT = 300_000
PAUSE_BETWEEN_COMMITS = 0.02  # seconds
# Removed documents slow down searches until they are purged.
REWRITES_BEFORE_A_PURGE = 50_000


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
        return self._give_up() if self.obstacle() else self._take(next_step)

    def remove_next(self) -> bool:
        """Take the next removed links out, and add none. Return whether more are waiting."""
        if self.obstacle():
            return self._give_up()
        return self.has_begun() and self._take(removal_step)

    def due_purge(self) -> Progress | None:
        """Return the progress if the index should be purged, for `purge` and `note_purge`."""
        with self._database.reading() as connection:
            progress = read_progress(connection)
        is_due = progress and (progress.erasures or progress.rewrites >= REWRITES_BEFORE_A_PURGE)
        return progress if is_due else None

    def purge(self) -> Iterator[None]:
        """Rewrite the index without what removed documents left in it. Yield between steps.

        An index that cannot be used cannot be rewritten either, so it is emptied.
        """
        with self._database.reading() as connection:
            index = index_of(connection)
        if self.obstacle():
            index.clear(self._database)
        else:
            yield from index.purge(self._database)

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

    def _give_up(self) -> bool:
        """Have an unusable index purged whole, since no erased link could be taken out of it.

        Return whether more removed links are waiting to be forgotten.
        """
        with self._database.reading() as connection:
            progress, removed = (
                read_progress(connection),
                removed_links(connection, LINKS_IN_A_STEP),
            )
            has_documents = connection.execute(sa.select(search_blocks.c.block).limit(1)).first()
        if progress and (progress.next_block or progress.rewrites or has_documents):
            with self._database.writing() as connection:
                rewind(connection)
                connection.execute(
                    search_progress.update().filter_by(erasures=0).values(erasures=1)
                )
        if removed:
            with self._database.writing() as connection:
                _forget_removals(connection, removed)
        return len(removed) == LINKS_IN_A_STEP

    def _take(self, plan: Callable[[sa.Connection, Progress], Step]) -> bool:
        """Plan a step and write it. Return whether another is waiting."""
        progress = self._begin()
        with self._database.reading() as connection:
            step = plan(connection, progress)
        if step.goal != step.start or step.removed:
            try:
                self._write(step)
            except _OvertakenError:
                return False
        return step.has_more

    def _write(self, step: Step) -> None:
        """Replace the documents that differ. The last commit also records the progress."""
        old, new = step.old, step.new
        differing = sorted(each for each in {*old, *new} if old.get(each) != new.get(each))
        batches = constrained_batches(
            differing,
            CHARACTERS_IN_A_COMMIT,
            get_len=lambda block: len(old.get(block, "")) + len(new.get(block, "")),
            strict=False,
        )
        commits: list[Collection[int]] = list(batches)
        *earlier, last = commits or [()]
        for revision, blocks in enumerate(earlier, step.start.revision):
            with self._database.writing() as connection:
                _replace(connection, revision, blocks, old, new)
            time.sleep(PAUSE_BETWEEN_COMMITS)
        with self._database.writing() as connection:
            _replace(connection, step.start.revision + len(earlier), last, old, new)
            _record(connection, step)


def _record(connection: sa.Connection, step: Step) -> None:
    """Record that a step is written, and that a purge is due if it took in an erasure."""
    advance, row = search_progress.update(), search_progress.c
    connection.execute(advance.values(position=step.goal.position, next_block=step.goal.next_block))
    if step.erased:
        # If no document was removed, the index never had these links.
        has_leftovers = advance.where(row.rewrites > 0)
        connection.execute(has_leftovers.values(erasures=row.erasures + step.erased))
    if step.removed:
        _forget_removals(connection, step.removed)


def _forget_removals(connection: sa.Connection, link_ids: Collection[int]) -> None:
    connection.execute(search_removals.delete().where(search_removals.c.link_id.in_(link_ids)))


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
