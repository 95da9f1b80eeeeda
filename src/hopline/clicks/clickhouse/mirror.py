"""Keeps the mirror of links' labels in ClickHouse."""

from collections.abc import Sequence

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.eraser import refuse_clicks
from hopline.clicks.clickhouse.tables import (
    CONVERSIONS,
    ERASED_LINKS,
    MIRROR_PROGRESS,
    MIRRORED_LINKS,
)
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress
from hopline.clicks.models.results import AMOUNT, StoredConversion

_PROGRESS = f"""
SELECT generation, max(reached), max(filled_to), max(erased_to), max(converted_to)
FROM {MIRROR_PROGRESS} GROUP BY generation ORDER BY generation DESC LIMIT 1
"""
# In the order of the fields of `MirroredLink`.
_COLUMNS = (
    "domain_id Int32",
    "code String",
    "link_id Int64",
    "version UInt64",
    "labels Array(String)",
)
# In the order of the fields of `StoredConversion`.
_CONVERSION_COLUMNS = (
    "id Int64",
    "link_id Int64",
    "microsecond Int64",
    "second Int64",
    "currency String",
    f"amount {AMOUNT.replace(' ', '')}",
    "decimals UInt8",
)


class ClickHouseMirror:
    """Implements `MirrorStore` on ClickHouse. Any number of processes can write at once."""

    def __init__(self, server: ClickHouse) -> None:
        self._server = server

    def progress(self) -> MirrorProgress | None:
        if not (rows := self._server.rows(_PROGRESS)):
            return None
        [(generation, reached, *rest)] = rows
        return MirrorProgress(generation, FeedPosition(*reached), *rest)

    def save(
        self,
        progress: MirrorProgress,
        links: Sequence[MirroredLink] = (),
        erased_ids: Sequence[int] = (),
        conversions: Sequence[StoredConversion] = (),
    ) -> None:
        generation, reached, filled_to, erased_to, converted_to = progress
        self._insert(
            MIRRORED_LINKS, _COLUMNS, generation, [each[: len(_COLUMNS)] for each in links]
        )
        self._insert(CONVERSIONS, _CONVERSION_COLUMNS, generation, conversions)
        refuse_clicks(self._server, generation, erased_ids)
        self._server.insert(
            MIRROR_PROGRESS,
            {
                "generation Int64": [generation],
                "reached Tuple(Int64,Float64)": [(reached.position, reached.made_at)],
                "filled_to UInt64": [filled_to],
                "erased_to UInt64": [erased_to],
                "converted_to UInt64": [converted_to],
            },
        )

    def _insert(
        self, table: str, names: Sequence[str], generation: int, rows: Sequence[Sequence[object]]
    ) -> None:
        if rows:
            columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
            self._server.insert(table, columns | {"generation Int64": [generation] * len(rows)})

    def drop_generations_before(self, generation: int) -> None:
        for table in (MIRRORED_LINKS, ERASED_LINKS, CONVERSIONS, MIRROR_PROGRESS):
            for partition in self._server.partitions(table, f"generation < {generation:d}"):
                self._server.run(f"ALTER TABLE {table} DROP PARTITION {partition:d}")
