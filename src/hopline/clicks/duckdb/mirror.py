"""Keeps the mirror of links' labels in DuckDB."""

from array import array
from collections.abc import Sequence

from hopline.changefeed.models import FeedPosition
from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import LABEL_SEPARATOR, Cursor, DuckDbFile
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.clicks.mirror.models import MirroredLink, MirrorProgress
from hopline.clicks.models.results import AMOUNT, StoredConversion

_MERGE_LINKS = """
MERGE INTO mirrored_links AS old
USING (SELECT $generation::BIGINT AS generation, * FROM changed_links) AS new
ON old.generation = new.generation AND old.domain_id = new.domain_id AND old.code = new.code
    AND old.version >= $oldest
WHEN MATCHED AND new.version > old.version THEN
    UPDATE SET link_id = new.link_id, version = new.version, labels = new.labels
WHEN NOT MATCHED THEN INSERT BY NAME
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
        with self._store.writing() as cursor:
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
    )
    cursor.register("changed_links", table)
    # With a lower bound, DuckDB skips the older rows, so making links costs the same at any size.
    oldest = min(versions) if all(new_codes) else 0
    cursor.execute(_MERGE_LINKS, {"generation": generation, "oldest": oldest})
