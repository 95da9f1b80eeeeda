"""Says how far the search index has come, and which blocks have changed since.

Ids are positions in the change feed, whose lock makes them commit in order. So two numbers say
what the index holds, and nothing that commits later can fall below them.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa
from more_itertools import chunked

from hopline.links.store.rows import LINK_ID
from hopline.links.store.text_index.tokens import BLOCK_SIZE
from hopline.storage.repository import NO_CODE
from hopline.storage.schema import (
    changes,
    links,
    search_blocks,
    search_progress,
    search_removals,
    trashed_links,
)

_CODES_IN_A_QUERY = 2000


class Progress(NamedTuple):
    """The index has the blocks below `next_block`, with all changes up to `position`."""

    revision: int  # counts the writes, so that two workers cannot overwrite each other's
    position: int
    next_block: int
    erasures: int  # links that were erased since the last purge
    rewrites: int  # documents that were removed or replaced since the last purge

    @property
    def next_id(self) -> int:
        """The lowest id that the index has not reached."""
        return self.next_block * BLOCK_SIZE


_PROGRESS = sa.select(*search_progress.c[Progress._fields])
_FEED_ENDS = sa.select(
    sa.select(sa.func.min(changes.c.position)).scalar_subquery(),
    sa.select(sa.func.max(changes.c.position)).scalar_subquery(),
)


def read_progress(connection: sa.Connection) -> Progress | None:
    """Return how far the index has come, or None if no worker has begun it."""
    row = connection.execute(_PROGRESS).first()
    return None if row is None else Progress(*row)


def start_again(connection: sa.Connection) -> None:
    """Forget every document, in the transaction that empties the full-text index."""
    connection.execute(search_blocks.delete())
    rewind(connection)


def rewind(connection: sa.Connection) -> None:
    """Record that the index has reached no link, so that every block is compared again."""
    revision = search_progress.c.revision + 1
    connection.execute(search_progress.update().values(revision=revision, next_block=0))


def feed_ends(connection: sa.Connection) -> tuple[int, int]:
    """Return the lowest position after which the feed has every change, and its newest one."""
    oldest, newest = connection.execute(_FEED_ENDS).one()
    return oldest - 1, newest


def stored_documents(connection: sa.Connection, which: sa.ColumnElement[bool]) -> dict[int, str]:
    """Return some blocks' documents as they were indexed."""
    rows = connection.execute(sa.select(search_blocks).where(which))
    return {block: zlib.decompress(document).decode() for block, document in rows}


def ids_of(blocks: Iterable[int]) -> list[int]:
    """Return all ids that these blocks cover, whether or not a link has them."""
    return [block * BLOCK_SIZE + place for block in blocks for place in range(BLOCK_SIZE)]


def removed_links(connection: sa.Connection, limit: int) -> list[int]:
    """Return ids of links that have left the trash for good, and may still be in the index."""
    return list(connection.scalars(sa.select(search_removals).limit(limit)))


def edited_blocks(connection: sa.Connection, after: int, up_to: int) -> set[int]:
    """Return the blocks whose links were changed, not made, between two positions of the feed."""
    blocks: set[int] = set()
    for codes in chunked(_edited_codes(connection, after, up_to), _CODES_IN_A_QUERY):
        # The trash is asked too, because a new link may have taken the code since.
        for link_id, table in ((LINK_ID, links), (trashed_links.c.id, trashed_links)):
            ids = connection.scalars(sa.select(link_id).where(table.c.code.in_(codes)))
            blocks.update(each // BLOCK_SIZE for each in ids)
    return blocks


def _edited_codes(connection: sa.Connection, after: int, up_to: int) -> set[str]:
    """Return the codes of the changes that made no link. A new link's id is its position."""
    changed = sa.select(changes.c.position, changes.c.code).where(
        changes.c.position.between(after + 1, up_to), changes.c.code != NO_CODE
    )
    if connection.dialect.name == "sqlite":
        is_creation = sa.exists().where(links.c.id == changes.c.position)
        return {code for _, code in connection.execute(changed.where(~is_creation))}
    # `links` may be on shards, where a subquery for each change would be a round trip.
    made = sa.select(links.c.id, links.c.code).where(links.c.id.between(after + 1, up_to))
    rows = set(map(tuple, connection.execute(changed))) - set(map(tuple, connection.execute(made)))
    return {code for _, code in rows}
