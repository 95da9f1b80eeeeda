"""Clicks in a DuckDB file, which one process at a time can have open."""

import threading
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb

from hopline.clicks.arrow import Column, arrow_table
from hopline.clicks.model import Coded, Counts, EnrichedBatch, Selection
from hopline.clock import Clock
from hopline.errors import SetupError, UnavailableError

FORMAT = 1
BOT = 0  # the number of the one agent that stands for all bots
# A command or a server that is stopping may still have the file open.
OPEN_PATIENCE = 15.0
TOTALS_PAGE = 10_000

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "memory_limit": "512MB",
    "threads": 2,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}

# A click names its agent and its referrer by number, which halves the cost of storing it.
# Every insert is a round, with the next number, and a total names the round that last raised it.
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS clicks (
    time TIMESTAMP, link_id BIGINT, visitor BIGINT, agent_id INTEGER, referrer_id INTEGER
);
CREATE TABLE IF NOT EXISTS agents AS
    SELECT {BOT} AS agent_id, true AS is_bot, '' AS browser, '' AS system, '' AS device;
CREATE TABLE IF NOT EXISTS referrers AS SELECT 0 AS referrer_id, '' AS referrer;
CREATE TABLE IF NOT EXISTS batches (id UUID, first_click DOUBLE, stored_at DOUBLE);
CREATE TABLE IF NOT EXISTS totals (link_id BIGINT, clicks BIGINT, round BIGINT);
CREATE TABLE IF NOT EXISTS progress AS
    SELECT {FORMAT} AS format, 0::BIGINT AS stored_round, 0::BIGINT AS copied_round;
COMMIT;
"""

_RAISE_TOTALS = f"""
UPDATE progress SET stored_round = stored_round + 1;
MERGE INTO totals
USING (
    SELECT link_id, count(*) AS clicks, (SELECT stored_round FROM progress) AS round
    FROM new_clicks WHERE agent_id <> {BOT} GROUP BY link_id
) AS added ON totals.link_id = added.link_id
WHEN MATCHED THEN UPDATE SET clicks = totals.clicks + added.clicks, round = added.round
WHEN NOT MATCHED THEN INSERT BY NAME;
"""

_COUNT = f"""
SELECT count(*) FILTER (agent_id <> {BOT}), count(DISTINCT visitor) FILTER (agent_id <> {BOT}),
    count(*) FILTER (agent_id = {BOT})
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
        ids = selection.link_ids
        if ids is not None and not ids:
            return Counts(0, 0, 0)
        conditions = {
            "link_id = ?": ids[0] if ids and len(ids) == 1 else None,
            "time >= make_timestamp(?::BIGINT)": _microseconds(selection.start),
            "time < make_timestamp(?::BIGINT)": _microseconds(selection.end),
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        query = f"{_COUNT} WHERE {' AND '.join(given) or 'true'}"
        with self._cursor() as cursor:
            if ids and len(ids) > 1:
                cursor.register("chosen", arrow_table(link_id=array("q", ids)))
                query += " AND link_id IN (FROM chosen)"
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
    is_bot, browser, system, device = zip(*agents.values, strict=True)
    agent_ids = _number(
        cursor, "agent", is_bot=array("b", is_bot), browser=browser, system=system, device=device
    )
    referrer_ids = _number(cursor, "referrer", referrer=referrers.values)
    clicks = arrow_table(
        time=array("d", list(chain.from_iterable(batch.times for batch in batches))),
        link_id=array("q", list(chain.from_iterable(batch.link_ids for batch in batches))),
        visitor=array("q", b"".join(batch.visitors for batch in batches)),
        agent_id=array("i", list(Coded(agent_ids, agents.indexes).rows())),
        referrer_id=array("i", list(Coded(referrer_ids, referrers.indexes).rows())),
    )
    cursor.register("new_clicks", clicks)
    cursor.execute(
        "INSERT INTO clicks BY NAME "
        "SELECT * REPLACE (make_timestamp((time * 1e6)::BIGINT) AS time) FROM new_clicks"
    )
    cursor.execute(_RAISE_TOTALS)


def _number(cursor: duckdb.DuckDBPyConnection, kind: str, **columns: Column) -> list[int]:
    """The numbers of some distinct agents or referrers. Those not seen before get the next."""
    table, number, names = f"{kind}s", f"{kind}_id", ", ".join(columns)
    count = len(next(iter(columns.values())))
    cursor.register("wanted", arrow_table(place=array("i", range(count)), **columns))
    look_up = f"SELECT {number} FROM wanted JOIN {table} USING ({names}) ORDER BY place"
    if len(rows := cursor.execute(look_up).fetchall()) < count:
        cursor.execute(
            f"INSERT INTO {table} BY NAME SELECT {names}, "
            f"(SELECT max({number}) FROM {table}) + row_number() OVER () AS {number} "
            f"FROM wanted ANTI JOIN {table} USING ({names})"
        )
        rows = cursor.execute(look_up).fetchall()
    return [row[0] for row in rows]
