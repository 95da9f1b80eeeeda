"""Clicks in a DuckDB file, which one process at a time can have open."""

import threading
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb

from hopline.clicks.arrow import arrow_table
from hopline.clicks.model import Coded, Counts, EnrichedBatch, Selection
from hopline.clock import Clock
from hopline.errors import SetupError, UnavailableError

FORMAT = 1
# A command or a server that is stopping may still have the file open.
OPEN_PATIENCE = 15.0
TOTALS_PAGE = 10_000

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "memory_limit": "512MB",
    "threads": 2,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

# Every insert is a round, with the next number. A total names the round that last raised it.
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS clicks (
    time TIMESTAMP NOT NULL, link_id BIGINT NOT NULL, visitor BIGINT NOT NULL,
    is_bot BOOLEAN NOT NULL, browser VARCHAR NOT NULL, system VARCHAR NOT NULL,
    device VARCHAR NOT NULL, referrer VARCHAR NOT NULL
);
CREATE TABLE IF NOT EXISTS batches (id UUID, first_click DOUBLE, stored_at DOUBLE);
CREATE TABLE IF NOT EXISTS totals (link_id BIGINT, clicks BIGINT, round BIGINT);
CREATE TABLE IF NOT EXISTS progress AS
    SELECT {FORMAT} AS format, 0::BIGINT AS stored_round, 0::BIGINT AS copied_round;
COMMIT;
"""

_INSERT_CLICKS = """
CREATE TEMPORARY TABLE round AS
SELECT make_timestamp((time * 1e6)::BIGINT) AS time, link_id, visitor, is_bot = 1 AS is_bot,
    browser, system, device, referrer
FROM new_clicks JOIN new_agents USING (agent) JOIN new_referrers USING (source);

INSERT INTO clicks BY NAME SELECT * FROM round;

UPDATE progress SET stored_round = stored_round + 1;

MERGE INTO totals
USING (
    SELECT link_id, count(*) AS clicks, (SELECT stored_round FROM progress) AS round
    FROM round WHERE NOT is_bot GROUP BY link_id
) AS added ON totals.link_id = added.link_id
WHEN MATCHED THEN UPDATE SET clicks = totals.clicks + added.clicks, round = added.round
WHEN NOT MATCHED THEN INSERT BY NAME;

DROP TABLE round;
"""

_COUNT = """
SELECT count(*) FILTER (NOT is_bot), count(DISTINCT visitor) FILTER (NOT is_bot),
    count(*) FILTER (is_bot)
FROM clicks
"""


class DuckDbClickStore:
    """Opens its file at first use, and again after a failure that DuckDB does not get over."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self._path = path
        self._clock = clock
        self._database: duckdb.DuckDBPyConnection | None = None
        self._opening = threading.Lock()
        self._writing = threading.Lock()

    def open(self) -> None:
        with self._cursor():
            pass

    def close(self) -> None:
        with self._opening:
            if self._database is not None:
                self._database.close()
                self._database = None

    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        with self._writing, self._cursor() as cursor:
            cursor.begin()
            if new := _not_yet_stored(cursor, batches):
                _insert_clicks(cursor, new)
                _remember(cursor, new, self._clock())
            cursor.commit()

    def count(self, selection: Selection) -> Counts:
        conditions = {
            "link_id = ?": selection.link_id,
            "time >= make_timestamp(?::BIGINT)": _microseconds(selection.start),
            "time < make_timestamp(?::BIGINT)": _microseconds(selection.end),
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        query = f"{_COUNT} WHERE {' AND '.join(given) or 'true'}"
        with self._cursor() as cursor:
            [counts] = cursor.execute(query, list(given.values())).fetchall()
        return Counts(*counts)

    def copy_totals(self, receive: Callable[[Sequence[tuple[int, int]]], None]) -> None:
        with self._cursor() as cursor:
            [(stored, copied)] = cursor.sql(
                "SELECT stored_round, copied_round FROM progress"
            ).fetchall()
            if stored == copied:
                return
            cursor.execute(
                "SELECT clicks, link_id FROM totals WHERE round > ? ORDER BY link_id", [copied]
            )
            while totals := cursor.fetchmany(TOTALS_PAGE):
                receive(totals)
            with self._writing:
                cursor.execute("UPDATE progress SET copied_round = ?", [stored])

    def forget_batches(self, before: float) -> None:
        with self._writing, self._cursor() as cursor:
            cursor.execute("DELETE FROM batches WHERE stored_at < ?", [before])

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Closing the cursor rolls back what it has not committed."""
        try:
            with self._opening:
                self._database = self._database or self._connect()
                cursor = self._database.cursor()
            with cursor:
                yield cursor
        except (duckdb.OperationalError, duckdb.FatalException, duckdb.InternalError) as error:
            if not isinstance(error, duckdb.OperationalError):
                self.close()
            raise UnavailableError("The click store is unavailable. Try again shortly.") from error

    def _connect(self) -> duckdb.DuckDBPyConnection:
        database = _wait_for_file(self._path)
        try:
            database.execute(_SCHEMA)
            if database.sql("SELECT format FROM progress").fetchall() != [(FORMAT,)]:
                raise SetupError(f"{self._path} was written by a newer Hopline; upgrade this one")
        except BaseException:
            database.close()
            raise
        return database


def _wait_for_file(path: Path) -> duckdb.DuckDBPyConnection:
    deadline = time.monotonic() + OPEN_PATIENCE
    while True:
        try:
            return duckdb.connect(path.absolute(), config=_CONFIG)
        except duckdb.IOException as error:
            if "Could not set lock" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _microseconds(moment: float | None) -> int | None:
    return None if moment is None else round(moment * 1e6)


def _not_yet_stored(
    cursor: duckdb.DuckDBPyConnection, batches: Sequence[EnrichedBatch]
) -> list[EnrichedBatch]:
    by_id = {str(batch.id): batch for batch in batches}
    # The time lets DuckDB skip nearly all of the table, which therefore needs no index.
    earliest = min(batch.times[0] for batch in batches)
    cursor.register("offered", arrow_table(id=list(by_id)))
    cursor.execute(
        "SELECT offered.id FROM offered JOIN batches ON batches.id = offered.id::UUID "
        "WHERE first_click >= ?",
        [earliest],
    )
    stored = {batch_id for (batch_id,) in cursor.fetchall()}
    return [batch for batch_id, batch in by_id.items() if batch_id not in stored]


def _remember(
    cursor: duckdb.DuckDBPyConnection, batches: Sequence[EnrichedBatch], now: float
) -> None:
    table = arrow_table(
        id=[str(batch.id) for batch in batches],
        first_click=array("d", [batch.times[0] for batch in batches]),
    )
    cursor.register("new_batches", table)
    cursor.execute("INSERT INTO batches SELECT id::UUID, first_click, ? FROM new_batches", [now])


def _insert_clicks(cursor: duckdb.DuckDBPyConnection, batches: Sequence[EnrichedBatch]) -> None:
    agents = Coded.joined(batch.agents for batch in batches)
    referrers = Coded.joined(batch.referrers for batch in batches)
    clicks = arrow_table(
        time=array("d", list(chain.from_iterable(batch.times for batch in batches))),
        link_id=array("q", list(chain.from_iterable(batch.link_ids for batch in batches))),
        visitor=array("q", b"".join(batch.visitors for batch in batches)),
        agent=array("i", agents.indexes),
        source=array("i", referrers.indexes),
    )
    is_bot, browser, system, device = zip(*agents.values, strict=True)
    agent_table = arrow_table(
        agent=array("i", range(len(agents.values))),
        is_bot=array("i", is_bot),
        browser=browser,
        system=system,
        device=device,
    )
    referrer_table = arrow_table(
        source=array("i", range(len(referrers.values))), referrer=referrers.values
    )
    cursor.register("new_clicks", clicks)
    cursor.register("new_agents", agent_table)
    cursor.register("new_referrers", referrer_table)
    cursor.execute(_INSERT_CLICKS)
