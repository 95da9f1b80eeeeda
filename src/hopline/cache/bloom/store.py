"""Keeps the saved Bloom filter in the links database.

Every row has a checksum. That of a piece or an addition depends on the filter's seed, so a row of
another build fails it too. The methods do blocking I/O. They raise `UnavailableError` in an outage,
and `UnusableFilterError` for a row that is missing or damaged.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from more_itertools import chunked
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from hopline.cache.bloom.models import (
    Addition,
    FilterState,
    Piece,
    UnusableFilterError,
    hashes_of,
    new_bloom,
)
from hopline.links.models import LinkKey
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.schema import filter_additions, filter_pieces, filter_state, links
from hopline.storage.shards import is_sharded

FORMAT = 1  # Raise it when a record or the meaning of a field changes.
_CHECKSUM_BYTES = 8
_ROWS_IN_A_READ = 16
_ROWS_IN_A_DELETE = 32
_IDS_IN_A_READ = 2000

Record = TypeVar("Record", FilterState, Piece, Addition)


class OvertakenError(Exception):
    """Another worker has changed the saved filter since its state was read."""


class FilterStore:
    """Reads and writes the saved filter.

    A write takes the state on which it is based, and returns the new state. It changes nothing and
    raises `OvertakenError` if the stored state is another, so two workers cannot mix their work.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def state(self) -> FilterState:
        """Return the saved filter's state."""
        with self._database.reading() as connection:
            content = connection.scalar(sa.select(filter_state.c.content))
        if content is None:
            raise UnusableFilterError("none has been saved")
        return _decode(content, FilterState, seed=0)

    def piece(self, state: FilterState, first_code: str) -> Piece:
        """Return the piece that begins at a code."""
        rows = self._database.fetch(_PIECE, [first_code])
        piece = _decode(rows[0][0], Piece, state.seed) if rows else None
        if piece is None or piece.first_code != first_code:
            raise UnusableFilterError("a piece is missing")
        return piece

    def first_codes(self) -> list[str]:
        """Return the first code of every piece, in order."""
        with self._database.reading() as connection:
            return sorted(connection.scalars(sa.select(filter_pieces.c.first_code)))

    def additions(self, state: FilterState) -> Iterator[Addition]:
        """Yield the additions up to the state's position, oldest first."""
        position, content = filter_additions.c["position", "content"]
        query = sa.select(position, content).where(position <= state.reached.position)
        query, last = query.order_by(position).limit(_ROWS_IN_A_READ), -1
        while rows := self._read(query.where(position > last)):
            yield from (_decode(row.content, Addition, state.seed) for row in rows)
            last = rows[-1].position

    def keys_on_shards(self, after: int, position: int | None, limit: int) -> list[LinkKey]:
        """Return the keys whose rows were made between two positions, if `links` is sharded.

        A shard commits before the coordinator, so it can have links that the change feed lacks. So
        can the shards of a coordinator that was restored or has failed over.
        """
        if not self._is_sharded:
            return []
        query = sa.select(links.c.domain_id, links.c.code)
        made = query.add_columns(links.c.alias_of).where(links.c.id > after)
        if position is not None:
            made = made.where(links.c.id <= position)
        if len(rows := self._read(made.limit(limit + 1))) > limit:
            raise UnusableFilterError("the shards are far ahead of it")
        # A renamed link keeps its id, and it is the alias for its old code that gets a new one.
        for ids in chunked({row.alias_of for row in rows if row.alias_of}, _IDS_IN_A_READ):
            rows = [*rows, *self._read(query.where(links.c.id.in_(ids)))]
        return [(row.domain_id, row.code) for row in rows]

    def restart(self, state: FilterState) -> None:
        """Replace the state, whatever it is, by that of a new build."""
        with self._database.writing() as connection:
            connection.execute(filter_state.delete())
            insert_new(connection, filter_state, [(1, _encode(state, seed=0))])

    def delete_leftovers(self, state: FilterState) -> FilterState:
        """Delete some rows of earlier builds, and note in the state if there were none."""
        keys = (filter_pieces.c.first_code, filter_additions.c.position)
        found = [
            [row[0] for row in self._read(sa.select(key).limit(_ROWS_IN_A_DELETE))] for key in keys
        ]
        with self._writing(state, has_leftovers=any(found)) as (connection, new):
            for key, values in zip(keys, found, strict=True):
                connection.execute(key.table.delete().where(key.in_(values)))
        return new

    def append(self, state: FilterState, addition: Addition, **changes: Any) -> FilterState:
        """Store an addition, and make these changes to the state."""
        row = addition.position, _encode(addition, state.seed)
        with self._writing(state, **changes) as (connection, new):
            if not insert_new(connection, filter_additions, [row]):
                raise UnusableFilterError("its state is older than its additions")
        return new

    def put(self, state: FilterState, parts: Sequence[Piece], **changes: Any) -> FilterState:
        """Store pieces in place of any with the same first codes, and change the state."""
        with self._writing(state, **changes) as (connection, new):
            for piece in parts:
                row = {"content": _encode(piece, state.seed)}
                update = filter_pieces.update().filter_by(first_code=piece.first_code)
                if not connection.execute(update, row).rowcount:
                    connection.execute(
                        filter_pieces.insert().values(first_code=piece.first_code), row
                    )
        return new

    def drop_additions(self, state: FilterState, position: int, **changes: Any) -> FilterState:
        """Delete the additions up to a position that every piece has reached."""
        with self._writing(state, **changes) as (connection, new):
            merged = filter_additions.c.position <= position
            connection.execute(filter_additions.delete().where(merged))
        return new

    @functools.cached_property
    def _is_sharded(self) -> bool:
        with self._database.reading() as connection:
            return is_sharded(connection)

    def _read(self, query: sa.Select[Any]) -> Sequence[sa.Row[Any]]:
        with self._database.reading() as connection:
            return connection.execute(query).all()

    @contextmanager
    def _writing(
        self, state: FilterState, **changes: Any
    ) -> Iterator[tuple[sa.Connection, FilterState]]:
        new = replace(state, writes=state.writes + 1, **changes)
        contents = {"old": _encode(state, seed=0), "content": _encode(new, seed=0)}
        with self._database.writing() as connection:
            if not connection.execute(_SWAP_STATE, contents).rowcount:
                raise OvertakenError
            yield connection, new


_PIECE = sa.select(filter_pieces.c.content).where(
    filter_pieces.c.first_code == sa.bindparam("first_code")
)
_SWAP_STATE = filter_state.update().where(filter_state.c.content == sa.bindparam("old"))


@functools.cache
def _format_mark() -> int:
    """Return a number that changes with `FORMAT`, and if a library hashes or sets bits anew."""
    sample = new_bloom(capacity=100)
    sample.update(hashes_of([(number, "码" * number + "a") for number in range(64)], FORMAT))
    return xxh3_64_intdigest(sample.save_bytes())


def _encode(record: FilterState | Piece | Addition, seed: int) -> bytes:
    body = msgspec.msgpack.encode(record)
    return xxh3_64_digest(body, seed ^ _format_mark()) + body


def _decode(content: object, kind: type[Record], seed: int) -> Record:
    if isinstance(content, bytes):
        body = memoryview(content)[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] == xxh3_64_digest(body, seed ^ _format_mark()):
            return msgspec.msgpack.decode(body, type=kind)
    raise UnusableFilterError("a row is damaged, or from another build or version")
