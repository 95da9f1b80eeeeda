"""Keeps the mirror of links' labels in ClickHouse."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.eraser import refuse_clicks
from hopline.clicks.clickhouse.labels import mirror_progress, rows_of
from hopline.clicks.clickhouse.rollups.periods import Periods
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    CONVERSIONS,
    ERASED_LINKS,
    MIRROR_PROGRESS,
    MIRRORED_LINKS,
)
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress
from hopline.clicks.models.results import AMOUNT, StoredConversion
from hopline.core.clock import Clock

# The links that only older generations list as erased, because the links database was restored.
_NO_LONGER_ERASED = f"""
SELECT link_id FROM {ERASED_LINKS} GROUP BY link_id HAVING max(generation) < {{generation:Int64}}
"""
# In the order of `labels.rows_of`.
_COLUMNS = (
    "label String",
    "group_key Int64",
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

    def __init__(self, server: ClickHouse, clock: Clock = time.time) -> None:
        self._server = server
        self._clock = clock

    def progress(self) -> MirrorProgress | None:
        return mirror_progress(self._server)

    def save(
        self,
        progress: MirrorProgress,
        links: Sequence[MirroredLink] = (),
        erased_ids: Sequence[int] = (),
        conversions: Sequence[StoredConversion] = (),
    ) -> None:
        generation, reached, filled_to, erased_to, converted_to = progress
        rows = [row for link in links for row in rows_of(link)]
        self._insert(MIRRORED_LINKS, _COLUMNS, generation, rows)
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
        for table in (MIRRORED_LINKS, CONVERSIONS, MIRROR_PROGRESS):
            self._drop(table, generation)
        # The clicks of these links count again, but rollups may have been built without them.
        rows = self._server.rows(_NO_LONGER_ERASED, {"generation": generation})
        given = {"link_id": [link_id for (link_id,) in rows]}
        query = f"SELECT DISTINCT hour FROM {CLICKS} WHERE link_id IN given"
        with ExitStack() as changes:
            for shard in self._server.shards() if rows else ():
                hours = [hour for (hour,) in shard.rows(query, given=given)]
                changes.enter_context(Periods(shard, self._clock).changing(hours))
            self._drop(ERASED_LINKS, generation)

    def _drop(self, table: str, before_generation: int) -> None:
        for partition in self._server.partitions(table, f"generation < {before_generation:d}"):
            self._server.run(f"ALTER TABLE {table} DROP PARTITION {partition:d}")
