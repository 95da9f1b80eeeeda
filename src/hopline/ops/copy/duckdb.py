"""The DuckDB file as the source of a copy."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, Cursor, DuckDbFile
from hopline.clicks.duckdb.names import NAME_JOINS
from hopline.clicks.models.batches import Batch, Delivery
from hopline.clicks.models.reports import Dimension
from hopline.core.clock import DAY, MICROSECONDS
from hopline.ops.copy.models import (
    CONTENT,
    OUTLINE,
    CopiedKind,
    CopiedPart,
    CopiedRow,
    Digest,
    Page,
)

PAGE_ROWS = 50_000

_DAY = DAY * MICROSECONDS
_NO_DETAILS = ", ".join(["0 AS arm, 0 AS rule", *(f"'' AS {dimension}" for dimension in Dimension)])

_ROWS = {
    CopiedKind.SUMMARY: f"SELECT *, 0 AS visitor, {_NO_DETAILS} FROM summaries",
    # The target knows a copied mark by its lack of a link, so the link's id travels as `visitor`.
    CopiedKind.IMPORT_MARK: "SELECT microsecond, mark, 0 AS link_id, 0 AS clicks, 0 AS bots, "
    f"0 AS visitors, coalesce(imported.link_id, 0) AS visitor, {_NO_DETAILS} FROM imported",
    CopiedKind.CLICK: f"SELECT *, (agent_id <> {BOT})::INTEGER AS clicks, "
    f"(agent_id = {BOT})::INTEGER AS bots, 0 AS visitors FROM clicks {NAME_JOINS}",
}

# Clicks and summaries have no key here. Their order gives each the same mark in every run.
_MARK = f"row_number() OVER (PARTITION BY link_id, microsecond ORDER BY {', '.join(CONTENT[2:])})"


class DuckDbClickSource:
    """Reads the clicks of a DuckDB file, which must not change during the copy.

    With `last_link_id`, the clicks of links with higher ids are left out.
    """

    def __init__(self, file: DuckDbFile, last_link_id: int | None = None) -> None:
        self._file = file
        scope = "true" if last_link_id is None else f"link_id <= {last_link_id:d}"
        scope += " AND if(link_id = 0, visitor, link_id) NOT IN (FROM left_out)"
        self._left_out = array("q")
        self._rows = {kind: f"FROM ({rows}) WHERE {scope}" for kind, rows in _ROWS.items()}

    def erased_links(self) -> list[int]:
        """Return the ids of the links that the file lists as erased."""
        with self._file.transaction() as cursor:
            rows = cursor.execute("SELECT DISTINCT link_id FROM erased_links").fetchall()
        return [link_id for (link_id,) in rows]

    def leave_out(self, link_ids: Collection[int]) -> None:
        """Keep the rows of these links out of all digests and pages."""
        self._left_out = array("q", link_ids)

    def digests(self) -> dict[CopiedPart, Digest]:
        """Return the digest of each part."""
        digests: dict[CopiedPart, Digest] = {}
        with self._reading() as cursor:
            for kind, rows in self._rows.items():
                sums = f"{_sum(kind, OUTLINE)}, {_sum(kind, CONTENT)}"
                cursor.execute(
                    f"SELECT microsecond // {_DAY}, count(*), {sums} FROM ({rows}) GROUP BY 1"
                )
                digests |= {
                    CopiedPart(day, kind): Digest(*rest) for day, *rest in cursor.fetchall()
                }
        return digests

    def pages(self, part: CopiedPart) -> Iterator[Page]:
        """Yield the part's rows in pages."""
        start = part.day * _DAY
        rows = f"{self._rows[part.kind]} AND microsecond BETWEEN {start} AND {start + _DAY - 1}"
        if part.kind is not CopiedKind.IMPORT_MARK:
            rows = f"SELECT *, {_MARK} AS mark {rows}"
        # A visitor's clicks travel together, in case the target summarises between two pages.
        query = f"SELECT {', '.join(CopiedRow._fields)} FROM ({rows}) ORDER BY link_id, visitor"
        with self._reading() as cursor:
            cursor.execute(query)
            while page := cursor.fetchmany(PAGE_ROWS):
                yield page

    def stored_among(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Return the deliveries whose batches the file already holds."""
        ids = list(map(_batch_id, deliveries))
        with self._file.transaction() as cursor:
            cursor.execute("SELECT id::TEXT FROM batches WHERE id::TEXT IN (FROM unnest(?))", [ids])
            stored = {batch_id for (batch_id,) in cursor.fetchall()}
        return [each for each, batch_id in zip(deliveries, ids, strict=True) if batch_id in stored]

    @contextmanager
    def _reading(self) -> Iterator[Cursor]:
        with self._file.transaction() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE left_out (link_id BIGINT)")
            if self._left_out:
                cursor.register("given", arrow_table(link_id=self._left_out))
                cursor.execute("INSERT INTO left_out FROM given")
            yield cursor


def _sum(kind: CopiedKind, fields: Sequence[str]) -> str:
    mark = "mark" if kind is CopiedKind.IMPORT_MARK else "0"
    text = f"concat_ws(chr(9), {mark}, {', '.join(fields)})"
    return f"sum(md5_number_upper({text})) % {1 << 64}"


def _batch_id(delivery: Delivery) -> str:
    try:
        return str(Batch.decode(delivery.payload).id)
    except msgspec.DecodeError:
        return ""
