"""Writes clicks to DuckDB, and takes snapshots of the file for backups."""

import struct
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import duckdb

from hopline.clicks.arrow import Column, arrow_table
from hopline.clicks.duckdb.database import BOT, NEW_EPOCH, Cursor, DuckDbFile
from hopline.clicks.duckdb.names import (
    AGENTS,
    PLACES,
    REFERRERS,
    TABLES,
    UTMS,
    VISITS,
    DimensionIds,
    NameTable,
)
from hopline.clicks.duckdb.rollups.builder import forget_before, roll_up
from hopline.clicks.duckdb.totals import TotalsCopier, add_gains, fold_gains, read_totals
from hopline.clicks.models.batches import DictColumn, EnrichedBatch, UserAgent, Value
from hopline.clicks.models.reports import SUMMARY_TIME
from hopline.clicks.ports import TotalsReceiver
from hopline.core.clock import DAY, MICROSECONDS, Clock

# How many clicks move from `fresh` to `sorted` at a time, and how many are rolled up at a time.
RUN_LENGTH = 1_000_000
# With more erased links than this, every insert looks its links up in the table.
MAX_CACHED_ERASED = 100_000

_OFFERED = f"SELECT * EXCLUDE (time), (time * {MICROSECONDS})::BIGINT AS microsecond FROM offered"
_NOT_IMPORTED = f"FROM ({_OFFERED}) ANTI JOIN imported USING (microsecond, mark)"

_ADD = """
INSERT INTO fresh BY NAME
    SELECT *, {last_arrival} + row_number() OVER () AS arrival FROM ({clicks});
UPDATE progress SET last_arrival = {last_arrival} + {offered};
"""

_SORT_RUN = """
INSERT INTO sorted FROM fresh WHERE rowid <= {last} ORDER BY link_id, microsecond;
DELETE FROM fresh WHERE rowid <= {last};
"""

_SUMMARISE = f"""
INSERT INTO summaries BY NAME
    SELECT {{at}} AS microsecond, link_id,
        count(*) FILTER (agent_id <> {BOT}) AS clicks,
        count(DISTINCT visitor) FILTER (agent_id <> {BOT}) AS visitors,
        count(*) FILTER (agent_id = {BOT}) AS bots
    FROM clicks WHERE microsecond < {{end}} GROUP BY link_id ORDER BY link_id;
UPDATE retention SET summarised_to = greatest(
    summarised_to,
    (SELECT max(arrival) FROM clicks WHERE microsecond < {{end}} AND agent_id <> {BOT})
);
DELETE FROM fresh WHERE microsecond < {{end}};
DELETE FROM sorted WHERE microsecond < {{end}};
"""


class DuckDbClickStore:
    """Implements `ClickStore` on DuckDB.

    One transaction stores the clicks and their batches' ids. A batch whose id is already there is
    skipped.
    """

    def __init__(self, file: DuckDbFile, clock: Clock, run_length: int = RUN_LENGTH) -> None:
        self._file = file
        self._clock = clock
        self._run_length = run_length
        self._dimension_ids = {table: DimensionIds(table) for table in TABLES}
        self._has_unused_names = False
        self._last_arrival: int | None = None  # None until this object has begun an epoch
        self._erased: set[int] | None = None
        self._adding = threading.Lock()
        # Moving and deleting have their own lock, so that clicks can be added meanwhile.
        self._moving = threading.Lock()
        self._copier = TotalsCopier(file, self.writing)

    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        with self.writing() as cursor:
            if new := _not_yet_stored(cursor, batches):
                erased = self._erased_among(cursor, new)
                kept = [batch.without(erased) for batch in new] if erased else new
                if offered := sum(len(batch.times) for batch in kept):
                    cursor.register("offered", arrow_table(**self._columns(cursor, kept)))
                    self._insert(cursor, _OFFERED, offered)
                _record_batches(cursor, new, self._clock())

    def add_imported(self, batch: EnrichedBatch, marks: Sequence[int]) -> int:
        with self.writing() as cursor:
            if erased := self._erased_among(cursor, [batch]):
                marks = list(compress(marks, (each not in erased for each in batch.link_ids)))
                if not (batch := batch.without(erased)).times:
                    return 0
            columns = self._columns(cursor, [batch])
            cursor.register("offered", arrow_table(mark=array("q", marks), **columns))
            self._insert(cursor, f"SELECT * EXCLUDE (mark) {_NOT_IMPORTED}", len(marks))
            cursor.execute(
                f"INSERT INTO imported SELECT microsecond, mark, link_id {_NOT_IMPORTED}"
            )
            [(added,)] = cursor.fetchall()
        return int(added)

    def _insert(self, cursor: Cursor, clicks: str, offered: int) -> None:
        """Store the rows of the query `clicks`, of which there are at most `offered`."""
        if self._last_arrival is None:
            [(last,)] = cursor.execute("SELECT last_arrival FROM progress").fetchall()
            cursor.execute(f"INSERT INTO epochs VALUES ({NEW_EPOCH}, ?)", [last + 1])
            self._last_arrival = last
        self._copier.note_new_clicks()
        cursor.execute(
            _ADD.format(
                clicks=clicks, last_arrival=f"{self._last_arrival}::BIGINT", offered=offered
            )
        )
        self._last_arrival += offered

    def forget_erased(self) -> None:
        """Empty the cache of `erased_links`. Call this in the transaction that changes it."""
        self._erased = None

    def _erased_among(self, cursor: Cursor, batches: Sequence[EnrichedBatch]) -> Set[int]:
        if self._erased is None:
            query = f"SELECT DISTINCT link_id FROM erased_links LIMIT {MAX_CACHED_ERASED + 1}"
            self._erased = {link_id for (link_id,) in cursor.execute(query).fetchall()}
        clicked = chain.from_iterable(batch.link_ids for batch in batches)
        if len(self._erased) <= MAX_CACHED_ERASED:
            return self._erased and self._erased.intersection(clicked)
        cursor.register("clicked", arrow_table(link_id=array("q", clicked)))
        cursor.execute("SELECT link_id FROM erased_links SEMI JOIN clicked USING (link_id)")
        return {link_id for (link_id,) in cursor.fetchall()}

    def totals_of(self, link_ids: Sequence[int]) -> dict[int, int]:
        with self._file.transaction() as cursor:
            return {link_id: clicks for clicks, link_id in read_totals(cursor, link_ids)}

    def copy_totals(self, receive: TotalsReceiver, most: int | None = None) -> bool:
        return self._copier.copy(receive, most)

    def are_totals_copied(self) -> bool:
        return self._copier.is_copied()

    @contextmanager
    def holding_totals(self) -> Iterator[None]:
        """Keep totals from being written to the links database. Clicks are still stored."""
        with self._copier.lock:
            yield

    @contextmanager
    def holding_moves(self) -> Iterator[None]:
        """Keep `sorted`, `summaries`, the totals and the rollups as they are. Clicks are stored."""
        with self._moving:
            yield

    @contextmanager
    def holding_writes(self) -> Iterator[None]:
        """Keep every transaction of `writing` waiting."""
        with self._adding:
            yield

    def drop_unused_names(self, cursor: Cursor) -> None:
        """Delete the names that no click has any more, in a transaction from `writing`."""
        for ids in self._dimension_ids.values():
            ids.drop_unused(cursor)

    def forget_batches(self, before: float) -> None:
        with self.writing() as cursor:
            cursor.execute("DELETE FROM batches WHERE stored_at < ?", [before])

    def compact(self) -> bool:
        with self._moving, self._file.transaction() as cursor:
            cursor.execute("SELECT rowid FROM fresh LIMIT 1 OFFSET ?", [self._run_length - 1])
            if (last := cursor.fetchone()) is None:
                return fold_gains(cursor) or roll_up(cursor, self._run_length)
            add_gains(cursor, f"rowid <= {last[0]}")
            cursor.execute(_SORT_RUN.format(last=last[0]))
        return True

    def summarise(self, before: float) -> bool:
        with self._moving:
            if self._summarise_oldest_day(before):
                self._has_unused_names = True
                return True
            if self._has_unused_names:
                with self.writing() as cursor:
                    self.drop_unused_names(cursor)
                self._has_unused_names = False
        return False

    def _summarise_oldest_day(self, before: float) -> bool:
        with self._file.transaction() as cursor:
            [(oldest,)] = cursor.sql("SELECT min(microsecond) FROM clicks").fetchall()
            if oldest is None or (day := oldest // MICROSECONDS // DAY * DAY) + DAY > before:
                return False
            at, end = (day + SUMMARY_TIME) * MICROSECONDS, (day + DAY) * MICROSECONDS
            add_gains(cursor, f"microsecond < {end}")
            cursor.execute(_SUMMARISE.format(at=at, end=end))
            forget_before(cursor, end)
        return True

    @contextmanager
    def writing(self) -> Iterator[Cursor]:
        """Open a write transaction. If it fails, forget the cached ids, which it may have added."""
        with self._adding:
            try:
                with self._file.transaction() as cursor:
                    yield cursor
            except BaseException:
                self._last_arrival = None
                for ids in self._dimension_ids.values():
                    ids.forget()
                raise

    def _columns(self, cursor: Cursor, batches: Sequence[EnrichedBatch]) -> dict[str, Column]:
        def ids_in(table: NameTable, names: Iterable[Any]) -> list[int]:
            return self._dimension_ids[table].ids_of(cursor, list(names))

        def agent_ids(agents: list[UserAgent]) -> list[int]:
            people = iter(ids_in(AGENTS, (agent[1:] for agent in agents if not agent.is_bot)))
            return [BOT if agent.is_bot else next(people) for agent in agents]

        referrers = [batch.referrers for batch in batches]
        visits = [batch.visits for batch in batches]
        return {
            "time": _joined("d", (batch.times for batch in batches)),
            "link_id": _joined("q", (batch.link_ids for batch in batches)),
            "visitor": array("q", b"".join(batch.visitors for batch in batches)),
            "arm": _joined("i", (batch.arms for batch in batches)),
            "agent_id": _numbered([batch.agents for batch in batches], agent_ids),
            "referrer_id": _numbered(referrers, lambda hosts: ids_in(REFERRERS, zip(hosts))),
            "place_id": _numbered([batch.places for batch in batches], partial(ids_in, PLACES)),
            "visit_id": _numbered(visits, lambda some: ids_in(VISITS, (each[:2] for each in some))),
            "utm_id": _numbered([batch.utms for batch in batches], partial(ids_in, UTMS)),
            "rule": _numbered(visits, lambda some: [each.rule for each in some]),
        }


def _joined(kind: str, columns: Iterable[Sequence[Any]]) -> Column:
    # `struct` converts numbers twice as fast as `array` does.
    return array(kind, b"".join(struct.pack(f"{len(each)}{kind}", *each) for each in columns))


def _numbered(
    columns: Sequence[DictColumn[Value]], numbers_of: Callable[[list[Value]], list[int]]
) -> Column:
    """Return a number for each row of the columns. `numbers_of` gets each distinct value once."""
    distinct = list(dict.fromkeys(chain.from_iterable(column.values for column in columns)))
    numbers = numbers_of(distinct)
    if len(set(numbers)) == 1:
        return array("i", numbers[:1]) * sum(len(column.indexes) for column in columns)
    number_of = dict(zip(distinct, numbers, strict=True)).__getitem__
    return _joined("i", (column.map(number_of).rows() for column in columns))


def _not_yet_stored(cursor: Cursor, batches: Sequence[EnrichedBatch]) -> list[EnrichedBatch]:
    by_id = {str(batch.id): batch for batch in batches}
    # Filtering by time lets DuckDB skip nearly all of the table, which therefore needs no index.
    earliest = min(batch.times[0] for batch in batches)
    cursor.register("sent", arrow_table(id=list(by_id)))
    cursor.execute(
        "SELECT sent.id FROM sent JOIN batches ON batches.id = sent.id::UUID "
        "WHERE first_click >= ?",
        [earliest],
    )
    stored = {batch_id for (batch_id,) in cursor.fetchall()}
    return [batch for batch_id, batch in by_id.items() if batch_id not in stored]


def _record_batches(cursor: Cursor, batches: Sequence[EnrichedBatch], now: float) -> None:
    table = arrow_table(
        id=[str(batch.id) for batch in batches],
        first_click=array("d", [batch.times[0] for batch in batches]),
    )
    cursor.register("new_batches", table)
    cursor.execute("INSERT INTO batches SELECT id::UUID, first_click, ? FROM new_batches", [now])


class DuckDbSnapshots:
    """Takes consistent snapshots of the DuckDB file while clicks go on arriving."""

    def __init__(self, file: DuckDbFile, store: DuckDbClickStore) -> None:
        self._file = file
        self.holding_totals = store.holding_totals

    @contextmanager
    def snapshot(self) -> Iterator[Callable[[Path], None]]:
        """Yield a function that writes the store, as it was on entry, to a new file.

        Writers do not wait for the snapshot.
        """
        try:
            with self._file.transaction() as cursor:
                # The first read decides what the transaction sees.
                [(name,)] = cursor.execute("SELECT current_database() FROM progress").fetchall()

                def write(target: Path) -> None:
                    literal = str(target.absolute()).replace("'", "''")
                    cursor.execute(f"ATTACH '{literal}' AS snapshot")
                    cursor.execute(f'COPY FROM DATABASE "{name}" TO snapshot')

                yield write
        finally:
            with suppress(duckdb.Error), self._file.transaction() as cursor:
                cursor.execute("DETACH DATABASE IF EXISTS snapshot")

    def seal(self) -> int:
        """Flush the write-ahead log into the file, and return the sum of all links' totals."""
        with self._file.transaction() as cursor:
            [(clicks,)] = cursor.execute("SELECT coalesce(sum(clicks), 0) FROM counts").fetchall()
        with self._file.transaction() as cursor:
            cursor.execute("CHECKPOINT")
        return int(clicks)
