"""The DuckDB file and its tables. Only one process at a time can have the file open.

Every click is a row. Clicks arrive in the table `fresh`, and each million then moves to `sorted` as
one run, ordered by link. DuckDB knows the lowest and the highest link id of each row group, so a
report on a quiet link skips all but one stretch of each run.

A click refers to its details by ids into the name tables `agents`, `referrers`, `places`, `visits`
and `utms` (see `names`). That halves the cost of storing it.

The other tables are:

- `summaries`: each link's daily counts, for the clicks that are past their retention.
- `totals`, `gains` and `copying`: links' totals, and how far they have been copied (see `totals`).
- `progress`: the file's format, and the last click's arrival number.
- `epochs` and `retention`: what tells whether a cursor of the feed is still valid (see `feed`).
- `batches` and `imported`: the keys by which repeated batches and imported clicks are recognised.
- `mirrored_links`, `erased_links`, `conversions` and `mirror_progress`: the mirror (see
  `clicks.mirror`).
- The rollups, from which reports are answered (see `rollups.tables`).
"""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from hopline.clicks.models.results import AMOUNT
from hopline.clicks.ports import store_unavailable
from hopline.core.errors import SetupError
from hopline.storage.files import FileWatch

FORMAT = 3
BOT = 0  # the id of the one user agent that stands for all bots
# The seconds to wait for the file, which a command or a stopping server may still have open.
OPEN_TIMEOUT = 15.0
# The seconds for which new transactions wait for old ones, so that the file can be replaced.
REPLACE_TIMEOUT = 15.0
# With fewer threads, DuckDB grows a grouping in memory instead of spilling it to disk.
THREADS = 3

# A link's labels are one text, which many links share and DuckDB searches far faster than a list.
# No tag has a control character.
LABEL_SEPARATOR = "\x1f"

Cursor = duckdb.DuckDBPyConnection

# SQL for the random id of an epoch.
NEW_EPOCH = "(hash(uuid()) >> 1)::BIGINT"

# A new file is made in the oldest format, and is then converted like any other.
_OLDEST_FORMAT = 2
_SCHEMA = f"""
BEGIN;
CREATE TABLE progress AS
    SELECT {_OLDEST_FORMAT} AS format, 0::BIGINT AS stored_round, 0::BIGINT AS copied_round;
CREATE TABLE fresh (
    microsecond BIGINT, link_id BIGINT, visitor BIGINT, arm INTEGER,
    agent_id INTEGER, referrer_id INTEGER, place_id INTEGER
);
CREATE TABLE sorted AS FROM fresh;
CREATE VIEW clicks AS FROM fresh UNION ALL FROM sorted;
CREATE TABLE agents AS SELECT {BOT} AS agent_id, '' AS browser, '' AS os, '' AS device;
CREATE TABLE referrers (referrer_id INTEGER, referrer VARCHAR);
CREATE TABLE places (place_id INTEGER, country VARCHAR, region VARCHAR);
CREATE TABLE summaries (
    microsecond BIGINT, link_id BIGINT, clicks BIGINT, visitors BIGINT, bots BIGINT
);
CREATE TABLE totals (link_id BIGINT, clicks BIGINT, round BIGINT);
CREATE TABLE batches (id UUID, first_click DOUBLE, stored_at DOUBLE);
CREATE TABLE imported (microsecond BIGINT, mark BIGINT);
COMMIT;
"""

# Writing a table again needs far less memory than updating each of its rows.
_WIDEN = """
CREATE TABLE widened AS SELECT *, 0 AS visit_id, 0 AS utm_id, 0 AS rule,
    (SELECT arrival FROM numbered) + rowid + 1 AS arrival FROM {table};
UPDATE numbered SET arrival = coalesce((SELECT max(arrival) FROM widened), arrival);
DROP TABLE {table};
ALTER TABLE widened RENAME TO {table};
"""

# The totals of format 2 include the clicks in `fresh`, so those move on. A total that has not been
# copied gets the last arrival number, and copying resumes just before that.
_RESHAPE_TOTALS = f"""
INSERT INTO sorted FROM fresh ORDER BY link_id, microsecond;
DELETE FROM fresh;
CREATE OR REPLACE TABLE totals AS
    SELECT link_id, clicks, if(round > copied_round, arrival, 0) AS arrival
    FROM totals, progress, numbered ORDER BY link_id;
CREATE TABLE gains AS FROM totals LIMIT 0;
CREATE VIEW counts AS FROM totals UNION ALL FROM gains
    UNION ALL SELECT link_id, 1, arrival FROM fresh WHERE agent_id <> {BOT};
CREATE TABLE copying AS
    SELECT if(stored_round > copied_round, arrival - 1, arrival) AS copied_to,
        copied_to AS pass_to, 0::BIGINT AS next_link, 0::BIGINT AS last_link
    FROM progress, numbered;
"""

# They begin empty, and the worker fills them in the background.
_ADD_ROLLUPS = """
CREATE TABLE rollup_steps (
    last_arrival BIGINT, first_hour BIGINT, last_hour BIGINT, ceiling BIGINT
);
CREATE TABLE details_by_hour (
    link_id BIGINT, kind VARCHAR, id BIGINT, microsecond BIGINT, clicks BIGINT
);
CREATE TABLE details_by_day AS FROM details_by_hour;
CREATE TABLE detailed_links (link_id BIGINT);
CREATE TABLE links_by_hour (link_id BIGINT, microsecond BIGINT, clicks BIGINT);
CREATE TABLE links_by_day AS FROM links_by_hour;
CREATE TABLE busy_links (link_id BIGINT);
CREATE TABLE labels_by_hour (
    generation BIGINT, labels VARCHAR, is_bot BOOLEAN, microsecond BIGINT, clicks BIGINT
);
CREATE TABLE labels_by_day AS FROM labels_by_hour;
CREATE TABLE relabelled (generation BIGINT, link_id BIGINT, labels VARCHAR, sign INTEGER);
CREATE TABLE grouped_clicks AS
    SELECT 0::BIGINT AS generation, 0::UBIGINT AS label_set, * FROM sorted LIMIT 0;
CREATE TABLE large_sample (microsecond BIGINT, link_id BIGINT, visitor BIGINT);
CREATE TABLE small_sample AS FROM large_sample;
"""

# The statements that lead to each later format.
_UPGRADES = {
    3: f"""
    DROP VIEW clicks;
    CREATE TABLE numbered AS SELECT 0::BIGINT AS arrival;
    {_WIDEN.format(table="sorted")}
    {_WIDEN.format(table="fresh")}
    CREATE VIEW clicks AS FROM fresh UNION ALL FROM sorted;
    {_RESHAPE_TOTALS}
    CREATE OR REPLACE TABLE progress AS
        SELECT format, arrival AS last_arrival FROM progress, numbered;
    DROP TABLE numbered;
    CREATE TABLE epochs AS SELECT {NEW_EPOCH} AS epoch, 0::BIGINT AS first_arrival;
    CREATE TABLE retention AS SELECT 0::BIGINT AS summarised_to;
    ALTER TABLE places ADD COLUMN city VARCHAR DEFAULT '';
    CREATE TABLE visits AS SELECT 0 AS visit_id, '' AS language, '' AS trigger;
    CREATE TABLE utms AS SELECT 0 AS utm_id, '' AS utm_source, '' AS utm_medium, '' AS utm_campaign;
    CREATE TABLE conversions (
        generation BIGINT, id BIGINT, link_id BIGINT, microsecond BIGINT, second BIGINT,
        currency VARCHAR, amount {AMOUNT}, decimals INTEGER
    );
    ALTER TABLE imported ADD COLUMN link_id BIGINT;
    CREATE TABLE mirrored_links (
        generation BIGINT, domain_id INTEGER, code VARCHAR, link_id BIGINT, version BIGINT,
        labels VARCHAR
    );
    CREATE TABLE erased_links (generation BIGINT, link_id BIGINT, is_swept BOOLEAN);
    CREATE TABLE mirror_progress (
        generation BIGINT, position BIGINT, made_at DOUBLE, filled_to BIGINT, erased_to BIGINT,
        converted_to BIGINT
    );
    {_ADD_ROLLUPS}
    """,
}


class DuckDbFile:
    """The connection to the DuckDB file.

    It opens at first use, and again after a failure from which DuckDB does not recover. It is
    unavailable while the file that it opened is missing from its path.
    """

    def __init__(self, path: Path, max_memory: int, open_timeout: float = OPEN_TIMEOUT) -> None:
        self.path = path
        self._open_timeout = open_timeout
        self._config: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": f"{max_memory}B",
            "threads": THREADS,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        self._database: Cursor | None = None
        self._watch: FileWatch | None = None
        self._watching = threading.Lock()
        self._opening = threading.Condition()  # also guards the next two
        self._transactions = 0
        self._is_being_replaced = False
        self.converted_from: int | None = None  # the format that the file had, if it was older

    def open(self) -> None:
        """Open or create the file now, instead of at first use."""
        with self.transaction():
            pass

    def open_if_free(self) -> bool:
        """Open the file unless another process has it, and return whether it is open."""
        try:
            with self._opening:
                self._database = self._database or self._connect(timeout=0)
        except duckdb.IOException as error:
            if not _is_locked(error):
                raise store_unavailable() from error
        return self._database is not None

    def check(self) -> None:
        """Raise `UnavailableError` if the file was deleted, moved or replaced."""
        with self._watching:
            if self._watch:
                self._watch.check(store_unavailable().message)

    def close(self) -> None:
        with self._opening:
            if self._database is not None:
                self._database.close()
                self._database = None

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        """Yield a cursor in a transaction, which commits unless the `with` body raises."""
        self.check()
        with self._translating_errors(), self._cursor() as cursor:
            cursor.begin()
            yield cursor
            cursor.commit()
        # Check again, so that no batch is acknowledged if the file was deleted meanwhile.
        self.check()

    def replace_with(self, new: Path) -> None:
        """Put another file in this one's place, atomically. Nobody may write meanwhile.

        Raises `UnavailableError` if a transaction, such as a backup's, does not end in time.
        """
        with self._translating_errors(), self._opening:
            self._is_being_replaced = True
            try:
                is_idle = self._opening.wait_for(lambda: not self._transactions, REPLACE_TIMEOUT)
                if not is_idle or self._database is None:
                    raise store_unavailable()
                # A log that is not empty would be applied to the new file.
                self._database.execute("CHECKPOINT")
                self.check()
                self._move_into_place(new)
                self._database = self._connect(self._open_timeout)
            finally:
                self._is_being_replaced = False
                self._opening.notify_all()

    def _move_into_place(self, new: Path) -> None:
        old = self.path.resolve()
        shutil.copymode(old, new)
        with self._watching:
            new.replace(old)
            self._watch = FileWatch(self.path)
        self.close()
        folder = os.open(old.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        with self._opening:
            self._opening.wait_for(lambda: not self._is_being_replaced)
            self._database = self._database or self._connect(self._open_timeout)
            cursor = self._database.cursor()
            self._transactions += 1
        try:
            with cursor:
                yield cursor
        finally:
            with self._opening:
                self._transactions -= 1
                self._opening.notify_all()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.OperationalError, duckdb.FatalException, duckdb.InternalError) as error:
            if not isinstance(error, duckdb.OperationalError):
                self.close()
            raise store_unavailable() from error

    def _connect(self, timeout: float) -> Cursor:
        database = self._wait_for_file(timeout)
        try:
            if is_new := not database.sql("SHOW TABLES").fetchall():
                database.execute(_SCHEMA)
            if (found := self._check_format(database)) < FORMAT:
                steps = "".join(_UPGRADES[each + 1] for each in range(found, FORMAT))
                database.execute(f"BEGIN; {steps} UPDATE progress SET format = {FORMAT}; COMMIT")
                self.converted_from = None if is_new else found
        except BaseException:
            database.close()
            raise
        self._watch = FileWatch(self.path)
        return database

    def _check_format(self, database: Cursor) -> int:
        """Return the file's format, or raise `SetupError` if it cannot be converted."""
        try:
            [(found,)] = database.sql("SELECT format FROM progress").fetchall()
        except (duckdb.ProgrammingError, ValueError):
            found = 0
        if found > FORMAT:
            raise SetupError(f"{self.path} was written by a newer Hopline; upgrade this one")
        if found < _OLDEST_FORMAT:
            raise SetupError(f"{self.path} is in no format that this Hopline knows")
        return int(found)

    def _wait_for_file(self, timeout: float) -> Cursor:
        deadline = time.monotonic() + timeout
        while True:
            try:
                return duckdb.connect(self.path.absolute(), config=self._config)
            except duckdb.IOException as error:
                if not _is_locked(error) or time.monotonic() >= deadline:
                    raise
                time.sleep(0.1)


def _is_locked(error: duckdb.IOException) -> bool:
    return "Could not set lock" in str(error)
