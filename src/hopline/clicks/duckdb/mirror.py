"""Keeps the mirror of links' labels in DuckDB."""

from array import array
from collections.abc import Sequence

from hopline.changefeed.models import FeedPosition
from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import LABEL_SEPARATOR, Cursor, DuckDbFile
from hopline.clicks.duckdb.rollups.builder import forget_generations_before
from hopline.clicks.duckdb.rollups.tables import IS_IN_A_GROUP
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress
from hopline.clicks.models.results import AMOUNT, StoredConversion

# Comparing codes reads every row. So this compares only the rows from the version `oldest` on, and
# those with the changed links' ids, which lets DuckDB skip most row groups.
_FIND_CHANGES = """
CREATE OR REPLACE TEMPORARY TABLE changes AS
SELECT $generation::BIGINT AS generation, new.*,
    old.rowid AS old_row, old.link_id AS old_link_id, old.labels AS old_labels
FROM changed_links AS new LEFT JOIN (
    SELECT rowid, * FROM mirrored_links WHERE generation = $generation AND version >= $oldest
    UNION ALL SELECT rowid, * FROM mirrored_links SEMI JOIN changed_links USING (link_id)
    WHERE generation = $generation AND version < $oldest
) AS old USING (domain_id, code)
WHERE old.version IS NULL OR new.version > old.version
"""

_APPLY_CHANGES = f"""
INSERT INTO mirrored_links
    SELECT generation, domain_id, code, link_id, version, labels FROM changes WHERE old_row IS NULL;
UPDATE mirrored_links SET link_id = new.link_id, version = new.version, labels = new.labels
    FROM (FROM changes WHERE old_row IS NOT NULL) AS new WHERE mirrored_links.rowid = old_row;
INSERT INTO relabelled SELECT generation, link_id, labels, sum(sign) FROM (
    SELECT generation, link_id, labels, 1 AS sign FROM changes
    UNION ALL SELECT generation, old_link_id, old_labels, -1 FROM changes
) WHERE {IS_IN_A_GROUP} GROUP BY ALL HAVING sum(sign) <> 0;
"""

_ADD_ERASED = "INSERT INTO erased_links SELECT ?, link_id, false FROM erased"

# Another thread may have copied some of them, and a link may have been erased since they were read.
_ADD_CONVERSIONS = f"""
INSERT INTO conversions BY NAME
SELECT $generation AS generation, * REPLACE (amount::{AMOUNT} AS amount) FROM new_conversions
WHERE link_id NOT IN (SELECT link_id FROM erased_links) AND id > (
    SELECT coalesce(max(converted_to), 0) FROM mirror_progress WHERE generation = $generation
)
"""

_MERGE_PROGRESS = """
MERGE INTO mirror_progress AS old
USING (VALUES (?::BIGINT, ?::BIGINT, ?::DOUBLE, ?::BIGINT, ?::BIGINT, ?::BIGINT))
    AS new (generation, position, made_at, filled_to, erased_to, converted_to)
ON old.generation = new.generation
WHEN MATCHED THEN UPDATE SET
    position = greatest(old.position, new.position),
    made_at = if(new.position > old.position, new.made_at, old.made_at),
    filled_to = greatest(old.filled_to, new.filled_to),
    erased_to = greatest(old.erased_to, new.erased_to),
    converted_to = greatest(old.converted_to, new.converted_to)
WHEN NOT MATCHED THEN INSERT BY NAME
"""


class DuckDbMirror:
    """Implements `MirrorStore` on DuckDB. Each step is one transaction."""

    def __init__(self, file: DuckDbFile, store: DuckDbClickStore) -> None:
        self._file = file
        self._store = store

    def progress(self) -> MirrorProgress | None:
        with self._file.transaction() as cursor:
            row = cursor.execute("FROM mirror_progress ORDER BY generation DESC LIMIT 1").fetchone()
        if row is None:
            return None
        generation, position, made_at, *rest = row
        return MirrorProgress(generation, FeedPosition(position, made_at), *rest)

    def save(
        self,
        progress: MirrorProgress,
        links: Sequence[MirroredLink] = (),
        erased_ids: Sequence[int] = (),
        conversions: Sequence[StoredConversion] = (),
    ) -> None:
        generation, reached, *rest = progress
        with self._store.writing() as cursor:
            if links:
                _merge_links(cursor, generation, links)
            if erased_ids:
                cursor.register("erased", arrow_table(link_id=array("q", erased_ids)))
                cursor.execute(_ADD_ERASED, [generation])
                self._store.forget_erased()
            if conversions:
                _add_conversions(cursor, generation, conversions)
            values = [generation, reached.position, reached.made_at, *rest]
            cursor.execute(_MERGE_PROGRESS, values)

    def drop_generations_before(self, generation: int) -> None:
        with self._store.holding_moves(), self._store.writing() as cursor:
            forget_generations_before(cursor, generation)
            for table in ("mirrored_links", "erased_links", "conversions", "mirror_progress"):
                cursor.execute(f"DELETE FROM {table} WHERE generation < ?", [generation])
            self._store.forget_erased()


def _add_conversions(cursor: Cursor, generation: int, new: Sequence[StoredConversion]) -> None:
    ids, link_ids, microseconds, seconds, currencies, amounts, decimals = zip(*new, strict=True)
    table = arrow_table(
        id=array("q", ids),
        link_id=array("q", link_ids),
        microsecond=array("q", microseconds),
        second=array("q", seconds),
        currency=currencies,
        amount=[f"{amount:f}" for amount in amounts],
        decimals=array("i", decimals),
    )
    cursor.register("new_conversions", table)
    cursor.execute(_ADD_CONVERSIONS, {"generation": generation})


def _merge_links(cursor: Cursor, generation: int, links: Sequence[MirroredLink]) -> None:
    domain_ids, codes, link_ids, versions, labels, new_codes = zip(*links, strict=True)
    table = arrow_table(
        domain_id=array("i", domain_ids),
        code=codes,
        link_id=array("q", link_ids),
        version=array("q", versions),
        labels=list(map(LABEL_SEPARATOR.join, labels)),
        has_new_code=array("i", new_codes),
    )
    cursor.register("changed_links", table)
    cursor.execute(_FIND_CHANGES, {"generation": generation, "oldest": min(versions)})
    if cursor.execute("FROM changes WHERE old_row IS NULL AND NOT has_new_code LIMIT 1").fetchall():
        # Such a code may have been another link's, whose row can be anywhere.
        cursor.execute(_FIND_CHANGES, {"generation": generation, "oldest": 0})
    cursor.execute(_APPLY_CHANGES)
