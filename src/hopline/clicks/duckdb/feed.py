"""Lists DuckDB's clicks in the order of their arrival.

Each click is given the next arrival number in the transaction that stores it, and keeps it. A
restored file gives numbers out a second time. Each process that writes therefore begins an epoch,
with a random id, and a cursor is valid only while its number is in the epoch that it names.
"""

from typing import Any, NamedTuple

from hopline.clicks.duckdb.database import BOT, Cursor, DuckDbFile
from hopline.clicks.duckdb.filtering import FilteredQuery
from hopline.clicks.duckdb.names import NAME_JOINS
from hopline.clicks.models.feed import (
    FeedPage,
    StaleCursorError,
    click_id,
    decode_cursor,
    encode_cursor,
)
from hopline.clicks.models.reports import ClickFilter, StoredClick

# By this factor the range of numbers grows while a page is not full.
GROWTH = 8

_STATE = """
SELECT (SELECT arg_max(epoch, first_arrival) FROM epochs WHERE first_arrival <= $arrival),
    (SELECT summarised_to FROM retention), $arrival
"""
_PAGE = f"""
SELECT arrival, {", ".join(StoredClick._fields)} FROM (
    SELECT *, agent_id = {BOT} AS is_bot FROM people
    WHERE arrival > {{after:d}} AND arrival <= {{last:d}} ORDER BY arrival LIMIT {{limit:d}}
) {NAME_JOINS} ORDER BY arrival
"""


class _Position(NamedTuple):
    """The content of a cursor."""

    epoch: int
    summarised_to: int  # the highest arrival number that retention had removed at the time
    arrival: int  # the clicks up to this one have been listed


class DuckDbFeed:
    """Implements `ClickFeed` on DuckDB."""

    def __init__(self, file: DuckDbFile) -> None:
        self._file = file

    def head(self) -> int:
        with self._file.transaction() as cursor:
            return _last_arrival(cursor)

    def cursor_at(self, head: int) -> str:
        with self._file.transaction() as cursor:
            return encode_cursor(_position_at(cursor, head))

    def read(self, click_filter: ClickFilter, after: str | None, head: int, limit: int) -> FeedPage:
        with self._file.transaction() as cursor:
            reached = _checked_arrival(cursor, after) if after else 0
            filtered, span = FilteredQuery(cursor, click_filter), 2 * limit
            rows: list[Any] = []
            while reached < head and len(rows) <= limit:
                last = min(reached + span, head)
                wanted = limit + 1 - len(rows)
                rows += filtered.rows(_PAGE.format(after=reached, last=last, limit=wanted))
                reached, span = last, span * GROWTH
            has_more, rows = len(rows) > limit, rows[:limit]
            end = _position_at(cursor, rows[-1][0] if has_more else reached)
        clicks = [StoredClick._make(row[1:]) for row in rows]
        ids = [click_id(click, row[0]) for click, row in zip(clicks, rows, strict=True)]
        return FeedPage(clicks, ids, encode_cursor(end), has_more)


def _last_arrival(cursor: Cursor) -> int:
    return int(cursor.execute("SELECT last_arrival FROM progress").fetchall()[0][0])


def _position_at(cursor: Cursor, arrival: int) -> _Position:
    return _Position._make(cursor.execute(_STATE, {"arrival": arrival}).fetchall()[0])


def _checked_arrival(cursor: Cursor, text: str) -> int:
    """Return a cursor's arrival number, unless going on from there would skip clicks."""
    given = _Position._make(decode_cursor(text, len(_Position._fields)))
    present = _position_at(cursor, given.arrival)
    if present.epoch != given.epoch or given.arrival > _last_arrival(cursor):
        raise StaleCursorError.of_another_history()
    if present.summarised_to > max(given.summarised_to, given.arrival):
        raise StaleCursorError.past_retention(encode_cursor(present))
    return given.arrival
