"""ClickHouse as the target of a copy, perhaps while workers store clicks of their own in it."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any

from hopline.clicks.clickhouse import totals
from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.eraser import LINK_OF_ROW, refuse_clicks
from hopline.clicks.clickhouse.feed import note_copy
from hopline.clicks.clickhouse.rollups.periods import Periods, hours_of
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    ERASED_LINKS,
    IS_CLICK,
    IS_COPIED_SUMMARY,
    NO_LINK,
    PARTITION_DAYS,
    ClickOrigin,
)
from hopline.clicks.clickhouse.totals import Notes
from hopline.core.clock import DAY, MICROSECONDS, Clock
from hopline.ops.copy.models import (
    CONTENT,
    OUTLINE,
    CopiedKind,
    CopiedPart,
    CopiedRow,
    Digest,
    Page,
)

_ORIGINS = {
    CopiedKind.SUMMARY: ClickOrigin.SUMMARY,
    CopiedKind.IMPORT_MARK: ClickOrigin.IMPORT,
    CopiedKind.CLICK: ClickOrigin.COPY,
}
_KINDS = {origin: kind for kind, origin in _ORIGINS.items()}
_IS_COPIED = (
    f"(origin = {ClickOrigin.COPY} OR {IS_COPIED_SUMMARY} "
    f"OR origin = {ClickOrigin.IMPORT} AND link_id = {NO_LINK})"
)
_TYPES = dict.fromkeys(("clicks", "bots", "visitors"), "UInt32") | {"arm": "Int32", "rule": "Int32"}
_COLUMNS = [
    f"{name} {_TYPES.get(name, 'String' if kind is str else 'Int64')}"
    for name, kind in CopiedRow.__annotations__.items()
]


def _sum(fields: Sequence[str]) -> str:
    texts = [
        f"toString({each})" for each in (f"if(origin = {ClickOrigin.IMPORT}, mark, 0)", *fields)
    ]
    return f"sum(reinterpretAsUInt64(MD5(concatWithSeparator('\\t', {', '.join(texts)}))))"


_DIGESTS = f"""
SELECT day, origin, count(), {_sum(OUTLINE)},
    if(countIf(origin = {ClickOrigin.COPY} AND NOT {IS_CLICK}) = 0, {_sum(CONTENT)}, NULL)
FROM {CLICKS} FINAL WHERE _partition_id = {{partition:String}} AND {_IS_COPIED}
    AND {LINK_OF_ROW} NOT IN (SELECT link_id FROM {ERASED_LINKS})
GROUP BY day, origin
"""


class ClickHouseClickTarget:
    """The `ClickTarget` for ClickHouse. It recognises copied rows by their origin."""

    def __init__(self, server: ClickHouse, clock: Clock) -> None:
        self._server = server
        self._clock = clock

    def add_erased_links(self, link_ids: Sequence[int]) -> set[int]:
        """List these links as erased, and return all that are. No digest has their rows."""
        listed = {row[0] for row in self._server.rows(f"SELECT link_id FROM {ERASED_LINKS}")}
        # The mirror's own generations are higher, and take their lists from the links database.
        refuse_clicks(self._server, 0, [each for each in link_ids if each not in listed])
        return listed.union(link_ids)

    def digests(self) -> dict[CopiedPart, Digest]:
        digests: dict[CopiedPart, Digest] = {}
        for part, digest in chain.from_iterable(self._server.on_each_shard(_digests)):
            digests[part] = _combined(digests[part], digest) if part in digests else digest
        return digests

    def clear(self, part: CopiedPart) -> None:
        # A stub that a worker has made meanwhile stays, because its click is now in a summary.
        statement = (
            f"ALTER TABLE {CLICKS} DELETE IN PARTITION {part.day // PARTITION_DAYS:d} "
            f"WHERE day = {part.day:d} AND origin = {_ORIGINS[part.kind]} AND {_IS_COPIED} "
            f"AND (origin != {ClickOrigin.COPY} OR {IS_CLICK})"
        )

        def delete(shard: ClickHouse) -> None:
            with self._changing(shard, part):
                shard.run(statement)

        self._server.on_each_shard(delete)

    def add(self, part: CopiedPart, page: Page) -> None:
        pages: dict[ClickHouse, list[tuple[Any, ...]]] = defaultdict(list)
        for shard, row in zip(self._shards_of(part, page), page, strict=True):
            pages[shard].append(row)
        for shard, rows in pages.items():
            self._insert(shard, part, rows)

    def recount(self) -> None:
        self._server.on_each_shard(self._recount)

    def _shards_of(self, part: CopiedPart, page: Page) -> Sequence[ClickHouse]:
        times, link_ids, marks = zip(*(row[:3] for row in page), strict=True)
        if part.kind is CopiedKind.IMPORT_MARK:
            # This is where an import looks for its click.
            return self._server.shards_of(times, marks)
        # A link's day stays on one shard, because a later run may replace it by its summary.
        return self._server.shards_of([part.day * DAY * MICROSECONDS] * len(page), link_ids)

    def _insert(self, shard: ClickHouse, part: CopiedPart, page: Page) -> None:
        columns = dict(zip(_COLUMNS, map(list, zip(*page, strict=True)), strict=True))
        if part.kind is CopiedKind.SUMMARY:
            columns["mark Int64"] = [-mark for mark in columns["mark Int64"]]
        columns["origin UInt8"] = [_ORIGINS[part.kind].value] * len(page)
        columns["summarised_at UInt64"] = [int(part.kind is not CopiedKind.CLICK)] * len(page)
        # A table that deduplicates inserts, as replicated ones do, remembers a page even after
        # `clear` has deleted it. With a new token it takes the same rows again.
        with self._ending_cursors(shard), self._changing(shard, part):
            shard.insert(CLICKS, columns, token=uuid.uuid4().hex)

    def _changing(self, shard: ClickHouse, part: CopiedPart) -> AbstractContextManager[None]:
        return Periods(shard, self._clock).changing(hours_of(part.day))

    def _recount(self, shard: ClickHouse) -> None:
        for partition in shard.partitions(CLICKS, _IS_COPIED):
            totals.recount_copies(shard, partition)
        Notes(shard, self._clock).note_every_tallied_link()

    @contextmanager
    def _ending_cursors(self, shard: ClickHouse) -> Iterator[None]:
        """Make the feed's cursors stale after an insert, and before it in case the process dies."""
        note_copy(shard, self._clock())
        yield
        note_copy(shard, self._clock())


def _digests(shard: ClickHouse) -> list[tuple[CopiedPart, Digest]]:
    query = _DIGESTS.replace(ERASED_LINKS, shard.source(ERASED_LINKS))
    # Read one partition at a time, to stay within a query's limits.
    return [
        (CopiedPart(day, _KINDS[origin]), Digest(*rest))
        for partition in shard.partitions(CLICKS, _IS_COPIED)
        for day, origin, *rest in shard.rows(query, {"partition": str(partition)})
    ]


def _combined(first: Digest, second: Digest) -> Digest:
    """Return the digest of the rows that two shards have of one part."""
    rows, outline = first.rows + second.rows, (first.outline + second.outline) % 2**64
    if first.content is None or second.content is None:
        return Digest(rows, outline, None)
    return Digest(rows, outline, (first.content + second.content) % 2**64)
