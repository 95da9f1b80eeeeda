"""Keeps links' totals in ClickHouse, without rereading the stored clicks.

Every worker stores clicks and leaves notes, which say how the totals must change. The leader looks
for notes every second, and adds them to the totals in numbered steps called sums:

1. It proposes the waiting notes as the next sum. The insert's token is the sum's number, so the
   first proposal is the only one.
2. It adds the sum to the totals of the links that do not hold it yet, lists its notes for the feed,
   and marks them as done. A total names the last sum that it holds, so any process can repeat or
   finish this step. No later sum begins before it is finished.

Once a note has waited for a minute, every worker does these steps, so at most a minute of notes
piles up. `copier` passes the totals on to the links database, at a pace of its own.

The cost of a sum does not grow with the stored clicks. It reads its notes, and for each link one
block of 256 rows from each of the parts in which ClickHouse keeps `hopline_totals`.

Clicks from an import or from `hopline copy` may repeat stored ones, so they cannot simply be added.
The hours that they touched are counted again from `hopline_clicks`, and these counts are called
tallies. When such a click is summarised, a row without details (a stub) stays for good, so a tally
never falls.
"""

import secrets
import threading
from bisect import bisect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

from hopline.clicks.clickhouse.database import QUERY_TIMEOUT, ClickHouse, Columns
from hopline.clicks.clickhouse.tables import (
    ARRIVALS,
    CLICKS,
    IS_COPIED_SUMMARY,
    NOTES,
    SUMS,
    TALLIES,
    TOTALS,
    ClickOrigin,
)
from hopline.clicks.ports import TOTALS_PAGE, store_unavailable
from hopline.core.clock import HOUR, MICROSECONDS, MINUTE, Clock, microseconds

OVERDUE_AFTER = MINUTE

MAX_NOTES_IN_A_SUM = 10_000
# A link counts here once for each note that names it.
MAX_LINKS_IN_A_SUM = 4_000_000
LINKS_FOR_A_RECOUNT = 25  # a link that needs a recount counts as this many
# After this many sums a call returns, even if more notes are waiting.
MAX_SUMS_AT_ONCE = 16
MAX_TOKENS_FOR_A_SUM = 16

# A link's id, and an hour counted from 1970.
LinkHour = tuple[int, int]

_KEYS_OF_SUM = f"""
SELECT microsecond, mark FROM {SUMS} ARRAY JOIN microseconds AS microsecond, marks AS mark
WHERE is_copied = 0 AND number = {{number:UInt64}}
"""

# The notes of the sum `number`, each once.
NOTES_OF_SUM = f"""(
    SELECT microsecond, mark, first_hour, link_ids, clicks, hours FROM {NOTES}
    WHERE (microsecond, mark) IN ({_KEYS_OF_SUM}) AND is_done = 0 LIMIT 1 BY microsecond, mark
)"""

_LIST_ARRIVALS = f"""
INSERT INTO {ARRIVALS} SELECT {{number:UInt64}}, mark,
    if(empty(hours), first_hour, arrayMin(hours)),
    if(empty(hours), intDiv(microsecond, {HOUR * MICROSECONDS}), arrayMax(hours)),
    arraySort(arrayDistinct(link_ids))
FROM {NOTES_OF_SUM} WHERE notEmpty(link_ids)
"""

# The notes that are not done. This avoids FINAL, which would read every note that was ever done.
_WAITING = f"""
SELECT microsecond, mark, max(length(link_ids)) AS links, max(notEmpty(hours)) AS needs_recount,
    min(greatest(written, due)) AS since, max(due) AS due_at
FROM {NOTES}
WHERE (microsecond, mark) IN (SELECT microsecond, mark FROM {NOTES} WHERE is_done = 0)
GROUP BY microsecond, mark HAVING max(is_done) = 0
"""

# A note that a sum has taken counts as due, even if this machine's clock is behind the taker's.
_NEXT_NOTES = f"""
SELECT microsecond, mark, links, needs_recount, (microsecond, mark) IN ({_KEYS_OF_SUM}) AS is_taken
FROM ({_WAITING}) WHERE is_taken OR due_at <= {{now:UInt64}}
ORDER BY is_taken DESC, since, microsecond LIMIT {{limit:UInt64}}
"""

_NOTE_EVERY_TALLIED_LINK = f"""
INSERT INTO {NOTES} (microsecond, mark, written, link_ids, hours)
SELECT {{microsecond:Int64}}, {{mark:Int64}} + intDiv(link_id, {TOTALS_PAGE}) AS mark,
    {{now:UInt64}}, groupArray(link_id), groupArray({{hour:Int64}})
FROM (SELECT DISTINCT link_id FROM {TALLIES}) GROUP BY mark
"""

# The hour of a tally that covers a whole day. `hopline copy` is tallied by the day, because a later
# run may bring a summary in place of the day's clicks.
_COPIED_DAY = -1

_RECOUNT_IMPORTS = f"""
INSERT INTO {TALLIES} SELECT link_id, day, hour, sum(clicks) FROM {CLICKS} FINAL
WHERE origin = {ClickOrigin.IMPORT} AND (day, link_id, hour) IN (
    SELECT intDiv(hour, 24), link_id, hour
    FROM (SELECT * FROM {NOTES_OF_SUM} WHERE notEmpty(hours))
    ARRAY JOIN link_ids AS link_id, arrayResize(hours, length(link_ids)) AS hour
)
GROUP BY link_id, day, hour
"""

_RECOUNT_COPIES = f"""
INSERT INTO {TALLIES} SELECT link_id, day, {_COPIED_DAY}, sum(clicks) FROM {CLICKS} FINAL
WHERE _partition_id = {{partition:String}} AND clicks > 0
    AND (origin = {ClickOrigin.COPY} OR {IS_COPIED_SUMMARY})
GROUP BY link_id, day
"""


_PROGRESS = f"SELECT max(number), maxIf(number, is_copied) FROM {SUMS}"

_SUM = f"""
SELECT needs_recount, microseconds, marks FROM {SUMS}
WHERE is_copied = 0 AND number = {{number:UInt64}} LIMIT 1
"""

_EARLIER = f"""
SELECT link_id, from_batches AS earlier, 0 AS added, from_tallies AS tallied, last_sum
FROM {TOTALS} WHERE link_id IN (SELECT arrayJoin(link_ids) FROM {NOTES_OF_SUM})
"""

_ADDED = f"""
SELECT link_id, 0, added, 0, 0 FROM {NOTES_OF_SUM}
ARRAY JOIN link_ids AS link_id, arrayResize(clicks, length(link_ids)) AS added
"""

_TALLIED = f"""
SELECT link_id, 0, 0, sum(clicks), 0 FROM {TALLIES} FINAL
WHERE link_id IN (SELECT arrayJoin(link_ids) FROM {NOTES_OF_SUM} WHERE notEmpty(hours))
GROUP BY link_id
"""

# A stalled process may see only some of the notes. It then writes too little, and the larger total
# stays.
_ADD, _ADD_WITH_TALLIES = (
    f"""
    INSERT INTO {TOTALS} SELECT link_id, max(earlier) + sum(added), max(tallied), {{number:UInt64}}
    FROM ({" UNION ALL ".join(parts)}) GROUP BY link_id HAVING max(last_sum) < {{number:UInt64}}
    """
    for parts in ([_EARLIER, _ADDED], [_EARLIER, _ADDED, _TALLIED])
)

# A link's total, plus its clicks in the waiting notes that the total cannot hold yet. If a sum
# after `number` has raised it, it may hold any of them, and is recent enough as it is.
_CURRENT = f"""
SELECT link_id, max(from_batches) + max(from_tallies) + multiIf(
    max(last_sum) < {{number:UInt64}}, sum(added),
    max(last_sum) = {{number:UInt64}}, sumIf(added, NOT is_taken),
    0
) FROM (
    SELECT link_id, from_batches, from_tallies, last_sum, 0 AS added, 0 AS is_taken
    FROM {TOTALS} WHERE link_id IN given
    UNION ALL
    SELECT link_id, 0, 0, 0, added, (microsecond, mark) IN ({_KEYS_OF_SUM}) FROM (
        SELECT microsecond, mark, link_ids, clicks FROM {NOTES}
        WHERE (microsecond, mark) IN (SELECT microsecond, mark FROM ({_WAITING})) AND is_done = 0
        LIMIT 1 BY microsecond, mark
    )
    ARRAY JOIN link_ids AS link_id, arrayResize(clicks, length(link_ids)) AS added
    WHERE link_id IN given
) GROUP BY link_id
"""

_ARE_COPIED = f"""
SELECT max(number) = maxIf(number, is_copied)
    AND (SELECT count() FROM ({_WAITING}) WHERE links > 0) = 0
FROM {SUMS}
"""


class NoteKey(NamedTuple):
    """The primary key of a note."""

    microsecond: int
    mark: int


class BatchNote(NamedTuple):
    """The note of one batch. Its key is the same however often the batch comes."""

    microsecond: int  # the time of the batch's last click
    mark: int
    clicks: Mapping[int, int]  # people's clicks, by link id
    first_hour: int  # of its first click, counted from 1970


class WaitingNote(NamedTuple):
    """A note that is not yet done."""

    microsecond: int
    mark: int
    links: int  # how many links it names
    needs_recount: bool
    is_taken: bool  # it belongs to the latest sum


class Notes:
    """Reads and writes the notes that writers leave for the totals.

    A note holds a batch's clicks by link, or the hours that an import touched. A note that is done
    stays done, even if it is written again.
    """

    def __init__(self, server: ClickHouse, clock: Clock) -> None:
        self._server = server
        self._clock = clock

    def note_batches(self, notes: Sequence[BatchNote]) -> None:
        """Write batches' notes. Insert their clicks first, so no total is ahead of its report."""
        if notes:
            contents: Columns = {
                "link_ids Array(Int64)": [list(note.clicks) for note in notes],
                "clicks Array(UInt32)": [list(note.clicks.values()) for note in notes],
                "first_hour Int64": [note.first_hour for note in notes],
            }
            self._write(notes, contents)

    @contextmanager
    def recounting(self, touched: Collection[LinkHour]) -> Iterator[int]:
        """Wrap an insert that may never be retried, and have the hours it touches recounted.

        A spare note is written first. It falls due later, in case the process dies in between.
        Yields the mark that both notes have.
        """
        spare = self._new_key()
        self._note_hours(spare, touched, due=int(self._clock() + 2 * QUERY_TIMEOUT))
        yield spare.mark
        if touched:
            self._note_hours(spare._replace(microsecond=spare.microsecond + 1), touched, due=0)
        self.finish([spare])

    def note_every_tallied_link(self) -> None:
        """Write notes that bring the total of every link with a tally up to date."""
        now = int(self._clock())
        parameters = {"now": now, "hour": now // HOUR, **self._new_key()._asdict()}
        self._server.run(_NOTE_EVERY_TALLIED_LINK, parameters)

    def waiting(self, last_sum: int, limit: int) -> list[WaitingNote]:
        """Return the notes that are due: first those that `last_sum` took, and then the oldest."""
        parameters = {"number": last_sum, "limit": limit, "now": int(self._clock())}
        return list(map(WaitingNote._make, self._server.rows(_NEXT_NOTES, parameters)))

    def are_overdue(self) -> bool:
        """Return whether any note has waited for longer than `OVERDUE_AFTER`."""
        query = f"SELECT 1 FROM ({_WAITING}) WHERE since < {{now:UInt64}} - {OVERDUE_AFTER} LIMIT 1"
        return bool(self._server.rows(query, {"now": int(self._clock())}))

    def finish(self, notes: Sequence[NoteKey]) -> None:
        """Mark notes as done."""
        self._write(notes, dict.fromkeys(("is_done UInt8", "is_listed UInt8"), [1] * len(notes)))

    def forget(self, clicked_before: float, done_before: float) -> None:
        """Delete old notes that are done. Their batches would count again if they came again."""
        is_old = (
            f"is_done = 1 AND microsecond < {microseconds(clicked_before):d} "
            f"AND written < {int(done_before)}"
        )
        for partition in self._server.partitions(NOTES, is_old):
            # Merge first, or a note could outlive the row that hides it.
            self._server.run(f"OPTIMIZE TABLE {NOTES} PARTITION {partition:d} FINAL")
            self._server.run(
                f"ALTER TABLE {NOTES} DELETE IN PARTITION {partition:d} WHERE {is_old}"
            )

    def _note_hours(self, key: NoteKey, touched: Collection[LinkHour], due: int) -> None:
        contents: Columns = {
            "due UInt64": [due],
            "link_ids Array(Int64)": [[link_id for link_id, _ in touched]],
            "hours Array(Int64)": [[hour for _, hour in touched]],
        }
        self._write([key], contents)

    def _new_key(self) -> NoteKey:
        return NoteKey(microseconds(self._clock()), secrets.randbits(62))

    def _write(self, notes: Sequence[NoteKey | BatchNote], contents: Columns) -> None:
        common = {
            "microsecond Int64": [note.microsecond for note in notes],
            "mark Int64": [note.mark for note in notes],
            "written UInt64": [int(self._clock())] * len(notes),
        }
        self._server.insert(NOTES, {**common, **contents})


class Sum(NamedTuple):
    """The notes that are added to the totals in one numbered step."""

    notes: Sequence[NoteKey]
    needs_recount: bool

    def covers(self, waiting: Sequence[WaitingNote]) -> bool:
        """Return whether all of these notes belong to the sum."""
        return {(note.microsecond, note.mark) for note in waiting}.issubset(self.notes)


class Totals:
    """Adds notes to the totals, and reads the totals."""

    def __init__(self, server: ClickHouse, notes: Notes) -> None:
        self._server = server
        self._notes = notes
        # Two threads that add up at once do no harm, but would do the same work twice.
        self._adding_up = threading.RLock()

    def of(self, link_ids: Sequence[int]) -> dict[int, int]:
        """Return links' totals, with the batches that wait for a sum. This writes nothing."""
        if not link_ids:
            return {}
        [(number, _)] = self._server.rows(_PROGRESS)
        rows = self._server.rows(_CURRENT, {"number": number}, given={"link_id": link_ids})
        return {link_id: total for link_id, total in rows if total}

    def are_copied(self) -> bool:
        """Return whether no note waits, and the links database has every sum."""
        [(are_copied,)] = self._server.rows(_ARE_COPIED)
        return bool(are_copied)

    def add_up(self) -> tuple[int, int]:
        """Add the waiting notes to the totals.

        Returns the numbers of the last finished sum, and of the last that the links database has.
        """
        with self._adding_up:
            return self._add_up()

    def _add_up(self) -> tuple[int, int]:
        for _ in range(MAX_SUMS_AT_ONCE):
            [(number, copied)] = self._server.rows(_PROGRESS)
            if not (waiting := self._notes.waiting(number, MAX_NOTES_IN_A_SUM)):
                break
            if not waiting[0].is_taken:
                # The server forgets old tokens, so after a long stall new notes could join a
                # finished sum.
                if self._server.rows(_PROGRESS)[0][0] != number:
                    continue
                number += 1
            taken = self._agree_on(number, _notes_that_fit(waiting))
            self._add(number, taken)
            if len(waiting) < MAX_NOTES_IN_A_SUM and taken.covers(waiting):
                break
        return number, copied

    def _agree_on(self, number: int, proposed: Sequence[WaitingNote]) -> Sum:
        """Propose notes for a sum, and return the first proposal that any process made for it."""
        columns: Columns = {
            "number UInt64": [number],
            "needs_recount UInt8": [int(any(note.needs_recount for note in proposed))],
            "microseconds Array(Int64)": [[note.microsecond for note in proposed]],
            "marks Array(Int64)": [[note.mark for note in proposed]],
        }
        # A server that dies in an insert may remember the token and lose the row.
        for attempt in range(MAX_TOKENS_FOR_A_SUM):
            if not proposed[0].is_taken:
                self._server.insert(SUMS, columns, token=f"{number} {attempt}")
            if rows := self._server.rows(_SUM, {"number": number}):
                [(needs_recount, microseconds, marks)] = rows
                return Sum(list(map(NoteKey, microseconds, marks)), needs_recount)
        raise store_unavailable()

    def _add(self, number: int, taken: Sum) -> None:
        if taken.needs_recount:
            recount_imports(self._server, number)
        self._server.run(_ADD_WITH_TALLIES if taken.needs_recount else _ADD, {"number": number})
        self._server.run(_LIST_ARRIVALS, {"number": number})
        self._notes.finish(taken.notes)


def recount_imports(server: ClickHouse, sum_number: int) -> None:
    """Recount the tallies of imported clicks, for the hours that a sum's notes name."""
    server.run(_RECOUNT_IMPORTS, {"number": sum_number})


def recount_copies(server: ClickHouse, partition: int) -> None:
    """Recount the tallies of the clicks that `hopline copy` brought into one partition."""
    server.run(_RECOUNT_COPIES, {"partition": str(partition)})


def _notes_that_fit(waiting: Sequence[WaitingNote]) -> Sequence[WaitingNote]:
    """Return the first notes that fit into one sum, and always at least one."""
    sizes = (note.links * (LINKS_FOR_A_RECOUNT if note.needs_recount else 1) for note in waiting)
    return waiting[: bisect(list(accumulate(sizes)), MAX_LINKS_IN_A_SUM) or 1]
