"""ClickHouse as the target of a copy, perhaps while workers store clicks of their own in it."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hopline.clicks.clickhouse import totals
from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.eraser import LINK_OF_ROW, refuse_clicks
from hopline.clicks.clickhouse.feed import note_copy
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
from hopline.core.clock import Clock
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
        self._notes = Notes(server, clock)

    def add_erased_links(self, link_ids: Sequence[int]) -> set[int]:
        """List these links as erased, and return all that are. No digest has their rows."""
        listed = {row[0] for row in self._server.rows(f"SELECT link_id FROM {ERASED_LINKS}")}
        # The mirror's own generations are higher, and take their lists from the links database.
        refuse_clicks(self._server, 0, [each for each in link_ids if each not in listed])
        return listed.union(link_ids)

    def digests(self) -> dict[CopiedPart, Digest]:
        # Read one partition at a time, to stay within a query's limits.
        return {
            CopiedPart(day, _KINDS[origin]): Digest(*rest)
            for partition in self._partitions()
            for day, origin, *rest in self._server.rows(_DIGESTS, {"partition": str(partition)})
        }

    def clear(self, part: CopiedPart) -> None:
        # A stub that a worker has made meanwhile stays, because its click is now in a summary.
        self._server.run(
            f"ALTER TABLE {CLICKS} DELETE IN PARTITION {part.day // PARTITION_DAYS:d} "
            f"WHERE day = {part.day:d} AND origin = {_ORIGINS[part.kind]} AND {_IS_COPIED} "
            f"AND (origin != {ClickOrigin.COPY} OR {IS_CLICK})"
        )

    def add(self, part: CopiedPart, page: Page) -> None:
        columns = dict(zip(_COLUMNS, map(list, zip(*page, strict=True)), strict=True))
        if part.kind is CopiedKind.SUMMARY:
            columns["mark Int64"] = [-mark for mark in columns["mark Int64"]]
        columns["origin UInt8"] = [_ORIGINS[part.kind].value] * len(page)
        columns["summarised_at UInt64"] = [int(part.kind is not CopiedKind.CLICK)] * len(page)
        # A table that deduplicates inserts, as replicated ones do, remembers a page even after
        # `clear` has deleted it. With a new token it takes the same rows again.
        with self._ending_cursors():
            self._server.insert(CLICKS, columns, token=uuid.uuid4().hex)

    def recount(self) -> None:
        for partition in self._partitions():
            totals.recount_copies(self._server, partition)
        self._notes.note_every_tallied_link()

    @contextmanager
    def _ending_cursors(self) -> Iterator[None]:
        """Make the feed's cursors stale after an insert, and before it in case the process dies."""
        note_copy(self._server, self._clock())
        yield
        note_copy(self._server, self._clock())

    def _partitions(self) -> list[int]:
        return self._server.partitions(CLICKS, _IS_COPIED)
