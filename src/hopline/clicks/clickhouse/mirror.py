"""Keeps the mirror of links' labels in ClickHouse."""

from collections.abc import Sequence

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse.database import (
    ERASED_LINKS,
    MIRROR_PROGRESS,
    MIRRORED_LINKS,
    ClickHouse,
)
from hopline.clicks.clickhouse.eraser import refuse_clicks
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress

_PROGRESS = f"""
SELECT generation, max(reached), max(filled_to), max(erased_to) FROM {MIRROR_PROGRESS}
GROUP BY generation ORDER BY generation DESC LIMIT 1
"""
# In the order of the fields of `MirroredLink`.
_COLUMNS = (
    "domain_id Int32",
    "code String",
    "link_id Int64",
    "version UInt64",
    "labels Array(String)",
)


class ClickHouseMirror:
    """Implements `MirrorStore` on ClickHouse. Any number of processes can write at once."""

    def __init__(self, server: ClickHouse) -> None:
        self._server = server

    def progress(self) -> MirrorProgress | None:
        if not (rows := self._server.rows(_PROGRESS)):
            return None
        [(generation, reached, filled_to, erased_to)] = rows
        return MirrorProgress(generation, FeedPosition(*reached), filled_to, erased_to)

    def save(
        self,
        progress: MirrorProgress,
        links: Sequence[MirroredLink] = (),
        erased_ids: Sequence[int] = (),
    ) -> None:
        generation, reached, filled_to, erased_to = progress
        if links:
            columns = dict(zip(_COLUMNS, map(list, zip(*links, strict=True)), strict=True))
            columns["generation Int64"] = [generation] * len(links)
            self._server.insert(MIRRORED_LINKS, columns)
        refuse_clicks(self._server, generation, erased_ids)
        self._server.insert(
            MIRROR_PROGRESS,
            {
                "generation Int64": [generation],
                "reached Tuple(Int64,Float64)": [(reached.position, reached.made_at)],
                "filled_to UInt64": [filled_to],
                "erased_to UInt64": [erased_to],
            },
        )

    def drop_generations_before(self, generation: int) -> None:
        for table in (MIRRORED_LINKS, ERASED_LINKS, MIRROR_PROGRESS):
            for partition in self._server.partitions(table, f"generation < {generation:d}"):
                self._server.run(f"ALTER TABLE {table} DROP PARTITION {partition:d}")
