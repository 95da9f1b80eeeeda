"""Keeps links' click totals in DuckDB, and copies the changed ones to the links database.

Storing a click updates no total. A link's total is instead the sum of its rows in the view
`counts`, which has three parts:

- the link's clicks in `fresh`;
- `gains`, which gets a row for the link whenever some of its clicks leave `fresh`;
- `totals`, which has at most one row for a link, and into which `gains` is folded now and then.

Both tables are written in the order of the links, so a look-up skips most row groups. Each row also
has the arrival number of its newest click, which tells whether it has been copied.
"""

import math
import threading
from array import array
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass

from hopline.clicks.arrow import arrow_table
from hopline.clicks.duckdb.database import BOT, Cursor, DuckDbFile
from hopline.clicks.ports import TOTALS_PAGE, TotalsPage, TotalsReceiver

# `gains` is folded once it has this share of the rows of `totals`. A larger share would make
# folding cheaper, and look-ups dearer.
MAX_GAINS_SHARE = 0.25
# How many consecutive link ids one fold covers, which bounds its time and memory.
FOLD_WIDTH = 1_000_000

# By this factor the range of link ids grows while a page of changed totals is not full.
GROWTH = 8
# While copying is behind, it adds this share of a call's links from among the busiest.
BUSIEST_SHARE = 0.1
# The busiest links are those with the most clicks since the last call, among at most this many.
MAX_RECENT_CLICKS = 100_000
# A link that gained fewer clicks waits for its turn, because scattered totals are dear to read.
MIN_BUSY_GAIN = 5

_ADD_GAINS = f"""
INSERT INTO gains
    SELECT link_id, count(*), max(arrival) FROM fresh WHERE agent_id <> {BOT} AND {{leaving}}
    GROUP BY link_id ORDER BY link_id
"""

_FOLD = """
CREATE TEMPORARY TABLE folded AS
    SELECT link_id, sum(clicks)::BIGINT, max(arrival) FROM (FROM totals UNION ALL FROM gains)
    WHERE {links} GROUP BY link_id;
DELETE FROM totals WHERE {links};
DELETE FROM gains WHERE {links};
INSERT INTO totals FROM folded ORDER BY link_id;
"""

_CHANGED = """
SELECT DISTINCT link_id FROM counts WHERE arrival > ? AND link_id BETWEEN ? AND ?
ORDER BY link_id LIMIT ?
"""

_BUSIEST = f"""
SELECT link_id FROM clicks WHERE arrival > {{after}} AND agent_id <> {BOT}
GROUP BY link_id HAVING count(*) >= {MIN_BUSY_GAIN} ORDER BY count(*) DESC LIMIT {{limit}}
"""


def add_gains(cursor: Cursor, leaving: str) -> None:
    """Count the clicks that are about to leave `fresh`, which the condition `leaving` selects."""
    cursor.execute(_ADD_GAINS.format(leaving=leaving))


def fold_gains(cursor: Cursor) -> bool:
    """Fold the range of links with the most rows in `gains`, if that is due. Return whether so."""
    cursor.execute("SELECT (SELECT count(*) FROM gains), (SELECT count(*) FROM totals)")
    [(gains, totals)] = cursor.fetchall()
    if gains <= totals * MAX_GAINS_SHARE:
        return False
    cursor.execute(f"SELECT mode(link_id // {FOLD_WIDTH}) * {FOLD_WIDTH} FROM gains")
    [(first,)] = cursor.fetchall()
    cursor.execute(_FOLD.format(links=f"link_id BETWEEN {first} AND {first + FOLD_WIDTH - 1}"))
    return True


def read_totals(cursor: Cursor, link_ids: Collection[int]) -> TotalsPage:
    """Return the totals of those of the links that have clicks, in the order of their ids."""
    if not link_ids:
        return []
    cursor.register("wanted", arrow_table(link_id=array("q", link_ids)))
    return cursor.execute(
        "SELECT sum(clicks)::BIGINT, link_id FROM counts SEMI JOIN wanted USING (link_id) "
        f"WHERE link_id BETWEEN {min(link_ids):d} AND {max(link_ids):d} "
        "GROUP BY link_id ORDER BY link_id"
    ).fetchall()


@dataclass
class _Position:
    """The row of the table `copying`.

    Copying goes in passes over the changed links, in the order of their ids. A pass ends at the
    link that was the last at its start, so that new links cannot keep it from coming round again.
    """

    copied_to: int  # the links database has counted every click up to this arrival number
    pass_to: int  # what `copied_to` becomes when the pass ends; equal to it between passes
    next_link: int
    last_link: int


class TotalsCopier:
    """Passes changed totals on, a bounded number at a time. `writing` opens a write transaction."""

    def __init__(
        self, file: DuckDbFile, writing: Callable[[], AbstractContextManager[Cursor]]
    ) -> None:
        self._file = file
        self._writing = writing
        # Without this lock, an older total could overtake a newer one.
        self.lock = threading.Lock()
        # This changes only in a write transaction, so that no new click is overlooked.
        self._is_copied: bool | None = None
        self._ranked_to = 0  # the last arrival number when the busiest links were last sought

    def note_new_clicks(self) -> None:
        """Record that totals are changing. Call this in the transaction that stores the clicks."""
        self._is_copied = False

    def is_copied(self) -> bool:
        """Return whether every total has been passed on. Only the first call does I/O."""
        if self._is_copied is None:
            with self._writing() as cursor:
                self._check_if_copied(cursor)
        return bool(self._is_copied)

    def copy(self, receive: TotalsReceiver, most: int | None) -> bool:
        """Pass on about `most` changed totals, or all, and return whether more are waiting.

        No transaction is open while `receive` runs. A snapshot that waited for a slow receiver
        would make DuckDB keep all later changes in memory.
        """
        with self.lock:
            if self._is_copied:
                return False
            with self._file.transaction() as cursor:
                [(head, *row)] = cursor.execute(
                    "SELECT last_arrival, copying.* FROM progress, copying"
                ).fetchall()
            position, left = _Position(*row), math.inf if most is None else most
            while position.copied_to < head and left > 0:
                with self._file.transaction() as cursor:
                    link_ids = _advance(cursor, position, head, int(min(left, TOTALS_PAGE)))
                    page = read_totals(cursor, link_ids)
                if page:
                    receive(page)
                left -= len(page)
            is_behind: bool = position.copied_to < head
            if most and is_behind and (page := self._busiest(head, most)):
                receive(page)
            self._ranked_to = head
            with self._writing() as cursor:
                cursor.execute("DELETE FROM copying")
                cursor.execute("INSERT INTO copying VALUES (?, ?, ?, ?)", astuple(position))
                self._check_if_copied(cursor)
            return is_behind

    def _busiest(self, head: int, most: int) -> TotalsPage:
        """Return the totals of the links that gained most since the last call, out of turn."""
        after = max(self._ranked_to, head - MAX_RECENT_CLICKS)
        limit = min(math.ceil(most * BUSIEST_SHARE), TOTALS_PAGE)
        with self._file.transaction() as cursor:
            rows = cursor.execute(_BUSIEST.format(after=after, limit=limit)).fetchall()
            return read_totals(cursor, [link_id for (link_id,) in rows])

    def _check_if_copied(self, cursor: Cursor) -> None:
        cursor.execute("SELECT copied_to = last_arrival FROM copying, progress")
        [(self._is_copied,)] = cursor.fetchall()


def _advance(cursor: Cursor, position: _Position, head: int, limit: int) -> list[int]:
    """Move the position past up to `limit` changed links, and return their ids.

    Between passes, it begins one that covers the clicks up to the arrival number `head`.
    """
    if position.pass_to == position.copied_to:
        cursor.execute(f"SELECT max(link_id) FROM counts WHERE arrival > {position.copied_to}")
        [(last_link,)] = cursor.fetchall()
        position.pass_to, position.next_link, position.last_link = head, 0, last_link or 0
    link_ids: list[int] = []
    width = 2 * limit
    while position.next_link <= position.last_link and len(link_ids) < limit:
        last = min(position.next_link + width, position.last_link)
        wanted = limit - len(link_ids)
        cursor.execute(_CHANGED, [position.copied_to, position.next_link, last, wanted])
        link_ids += [link_id for (link_id,) in cursor.fetchall()]
        position.next_link = (link_ids[-1] if len(link_ids) == limit else last) + 1
        width *= GROWTH
    if position.next_link > position.last_link:
        position.copied_to = position.pass_to
    return link_ids
