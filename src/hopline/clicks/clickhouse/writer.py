"""Writes clicks to ClickHouse, and replaces those past their retention by daily summaries.

Each click has a key of its own, so a second insert replaces the first.

Summarising goes in atomic steps of about 260,000 clicks. One insert writes their summaries and
replaces each click by a stub, which has no details and keeps a repeated click from counting. The
worker then rewrites the partition to erase the details. A stub is deleted after a week at the
earliest, or is kept for good if its click came from an import or `hopline copy`. A note's key is
deleted after the stubs of its day.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Sequence, Set
from hashlib import blake2b
from itertools import chain, compress
from operator import and_, attrgetter
from typing import Any

from hopline.clicks.clickhouse.copier import TotalsCopier
from hopline.clicks.clickhouse.database import MAX_ATOMIC_ROWS, ClickHouse, Given
from hopline.clicks.clickhouse.eraser import erased_among
from hopline.clicks.clickhouse.feed import drop_arrivals, note_retention
from hopline.clicks.clickhouse.native import EncodedColumns
from hopline.clicks.clickhouse.rollups.builder import RollupBuilder
from hopline.clicks.clickhouse.rollups.periods import Periods, hours_of
from hopline.clicks.clickhouse.tables import (
    CLICKS,
    IS_CLICK,
    IS_COUNTED,
    IS_SUMMARY,
    NO_LINK,
    ClickOrigin,
)
from hopline.clicks.clickhouse.totals import BatchNote, LinkHour, Notes, Totals
from hopline.clicks.models.batches import DictColumn, EnrichedBatch, UserAgent
from hopline.clicks.models.reports import SUMMARY_TIME
from hopline.clicks.ports import TotalsReceiver
from hopline.core.clock import DAY, HOUR, MICROSECONDS, Clock, microseconds

# Each click leaves a stub and at most one summary, so a step's insert stays atomic.
STEP_CLICKS = MAX_ATOMIC_ROWS // 4

_OLDEST_UNSUMMARISED = f"""
SELECT day, link_id FROM {CLICKS} FINAL WHERE day < {{end:Int64}} AND {IS_CLICK}
ORDER BY day, link_id LIMIT 1
"""

_STEP_ORDER = f"ORDER BY link_id, {IS_CLICK}, bots, visitor, microsecond, origin, mark"
_ROWS_OF_STEP = f"""(
    SELECT link_id, microsecond, origin, mark, summarised_at, clicks, bots, visitor
    FROM {CLICKS} FINAL
    WHERE day = {{day:Int64}} AND link_id >= {{link_id:Int64}} AND {IS_COUNTED}
    {_STEP_ORDER} LIMIT {{step:UInt64}} + 1
)"""
_IS_PERSON = f"{IS_CLICK} AND bots = 0"

_VISITORS_OF_STEP = f"SELECT DISTINCT link_id, visitor FROM {_ROWS_OF_STEP} WHERE {_IS_PERSON}"
_GIVEN_VISITORS = f"""
SELECT DISTINCT link_id, visitor FROM {CLICKS} FINAL
WHERE day = {{day:Int64}} AND {_IS_PERSON} AND (link_id, visitor) IN (SELECT * FROM given)
"""

# One insert into one partition writes the summaries and the stubs, so no reader sees half of it. A
# visitor is counted at their last click, and one row beyond the step is read to tell which that is.
# A summary's mark is the number of summaries before it, so a step that runs twice at once counts
# once.
_SUMMARISE_STEP, _SUMMARISE_STEP_WITHOUT_GIVEN = (
    f"""
INSERT INTO {CLICKS} (link_id, microsecond, origin, mark, clicks, bots, visitors, summarised_at)
SELECT link_id, made.1, made.2, made.3, made.4, made.5, made.6, {{now:UInt64}} FROM (
    SELECT link_id,
        groupArrayIf((microsecond, origin, mark, clicks, bots, 0), {IS_CLICK}) AS stubs,
        (
            ({{day:Int64}} * {DAY} + {SUMMARY_TIME}) * {MICROSECONDS},
            {ClickOrigin.SUMMARY},
            toInt64(countIf({IS_SUMMARY})),
            sumIf(clicks, {IS_CLICK}),
            sumIf(bots, {IS_CLICK}),
            countIf({_IS_PERSON} AND following != (link_id, clicks, visitor) AND {counts_here})
        ) AS summary
    FROM (
        SELECT *, row_number() OVER in_order AS place,
            leadInFrame((link_id, clicks, visitor)) OVER in_order AS following
        FROM {_ROWS_OF_STEP}
        WINDOW in_order AS ({_STEP_ORDER} ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING)
    )
    WHERE place <= {{step:UInt64}} GROUP BY link_id HAVING notEmpty(stubs)
)
ARRAY JOIN arrayPushBack(stubs, summary) AS made
"""
    for counts_here in ("1", "(link_id, visitor) NOT IN (SELECT * FROM given)")
)

ADD_UP_INTERVAL = 1.0  # seconds

_ANY_BOT = UserAgent(is_bot=True)
_HOUR = HOUR * MICROSECONDS

_ALREADY_IMPORTED = f"""
SELECT microsecond, mark FROM {CLICKS}
WHERE (day, link_id, microsecond) IN (
    SELECT intDiv(microsecond, {DAY * MICROSECONDS}), arrayJoin([link_id, {NO_LINK}]), microsecond
    FROM given
) AND origin = {ClickOrigin.IMPORT} AND mark IN (SELECT mark FROM given)
"""


class ClickHouseClickStore:
    """Implements `ClickStore` on ClickHouse. Any number of processes can write at once."""

    def __init__(self, server: ClickHouse, clock: Clock, cluster: ClickHouse | None = None) -> None:
        """Take a single server, or a shard and its `cluster`."""
        self._server = server
        self._clock = clock
        self._notes = Notes(server, clock)
        self._totals = Totals(server, self._notes)
        self._copier = TotalsCopier(server)
        self._periods = Periods(server, clock)
        self._rollups = RollupBuilder(server, clock, cluster)
        self._forgettable_before = 0.0

    def add(self, batches: Sequence[EnrichedBatch]) -> None:
        link_ids = list(chain.from_iterable(batch.link_ids for batch in batches))
        self.add_without(batches, erased_among(self._server, link_ids))

    def add_without(self, batches: Sequence[EnrichedBatch], erased: Set[int]) -> None:
        """Store batches, except for the clicks of the links that are `erased`."""
        # Marks and notes' keys come from the whole batch, so that they are the same in a retry.
        marks, notes = list(chain.from_iterable(map(_marks, batches))), list(map(_note, batches))
        if erased:
            link_ids = chain.from_iterable(batch.link_ids for batch in batches)
            marks = list(compress(marks, (link_id not in erased for link_id in link_ids)))
            batches = [batch.without(erased) for batch in batches]
            notes = [_without(note, erased) for note in notes]
        deliveries = array("q")
        for note, batch in zip(notes, batches, strict=True):
            deliveries += array("q", [note.mark]) * len(batch.times)
        if marks:
            columns = _columns(batches, ClickOrigin.BATCH, marks, deliveries)
            self._server.insert_encoded(CLICKS, columns)
            self._periods.touch(set(chain.from_iterable(map(_hours, batches))))
        self._notes.note_batches([note for note in notes if note.clicks])

    def add_imported(self, batch: EnrichedBatch, marks: Sequence[int]) -> int:
        return self.add_imported_without(batch, marks, erased_among(self._server, batch.link_ids))

    def add_imported_without(
        self, batch: EnrichedBatch, marks: Sequence[int], erased: Set[int]
    ) -> int:
        """Store imported clicks, except for those of the links that are `erased`."""
        times = list(map(microseconds, batch.times))
        given = {"link_id": batch.link_ids, "microsecond": times, "mark": marks}
        stored = set(self._server.rows(_ALREADY_IMPORTED, given=given))
        is_new = [
            link_id not in erased and (time, mark) not in stored
            for link_id, time, mark in zip(batch.link_ids, times, marks, strict=True)
        ]
        if added := sum(is_new):
            are_people = batch.agents.map(lambda agent: not agent.is_bot).rows()
            hours = zip(batch.link_ids, (time // _HOUR for time in times), strict=True)
            touched: set[LinkHour] = set(compress(hours, map(and_, is_new, are_people)))
            changing = self._periods.changing({time // _HOUR for time in compress(times, is_new)})
            with changing, self._notes.recounting(touched) as delivery:
                columns = _columns([batch], ClickOrigin.IMPORT, marks, [delivery] * len(marks))
                self._server.insert_encoded(CLICKS, _only(columns, is_new))
        return added

    def totals_of(self, link_ids: Sequence[int]) -> dict[int, int]:
        return self._totals.of(link_ids)

    def add_up_totals(self) -> float:
        """Add the waiting notes to the totals. This is a job for the leader."""
        self._totals.add_up()
        return ADD_UP_INTERVAL

    def copy_totals(self, receive: TotalsReceiver, most: int | None = None) -> bool:
        finished, copied = self._totals.add_up()
        return finished > copied and self._copier.copy(receive, most, copied, finished)

    def are_totals_copied(self) -> bool:
        return self._totals.are_copied()

    def forget_batches(self, before: float) -> None:
        """Only record the time. `summarise` drops the stubs, which is slow and for one process."""
        self._forgettable_before = before

    def compact(self) -> bool:
        """Add overdue notes to the totals, or else build the rollups of one period.

        The server merges its parts by itself, but notes pile up while there is no leader.
        """
        if not self._notes.are_overdue():
            return self._rollups.build_next()
        self._totals.add_up()
        return True

    def summarise(self, before: float, later_shards: Sequence[ClickHouse] = ()) -> bool:
        """Summarise some clicks. A visitor who is also on one of `later_shards` counts there."""
        end, now = int(before // DAY), self._clock()
        self._totals.add_up()
        note_retention(self._server, end)
        if summarise_step(self._server, end, now, later_shards):
            return True
        erase_details(self._server, end)
        self._rollups.drop_outdated(before_day=end)
        drop_stubs(self._server, end, self._forgettable_before)
        drop_arrivals(self._server, end)
        first_day = first_day_with_batches(self._server, end)
        self._notes.forget(first_day * DAY, self._forgettable_before)
        return False


def summarise_step(
    server: ClickHouse, end: int, now: float, later_shards: Sequence[ClickHouse] = ()
) -> bool:
    """Summarise some clicks of the oldest day before `end`, and return whether there were any.

    Here and below, `end` is a UTC day, counted from 1970.
    """
    if not (oldest := server.rows(_OLDEST_UNSUMMARISED, {"end": end})):
        return False
    [(day, link_id)] = oldest
    step = {"day": day, "link_id": link_id, "step": STEP_CLICKS, "now": int(now)}
    shared = _shared_visitors(server, step, later_shards)
    with Periods(server, lambda: now).changing(hours_of(day)):
        if shared:
            server.run(_SUMMARISE_STEP_WITHOUT_GIVEN, step, _as_given(shared))
        else:
            server.run(_SUMMARISE_STEP, step)
    return True


def _shared_visitors(
    server: ClickHouse, step: dict[str, int], others: Sequence[ClickHouse]
) -> set[Sequence[int]]:
    """Return the step's pairs of link and visitor that other shards have too, on the same day."""
    if not (others and (visitors := server.rows(_VISITORS_OF_STEP, step))):
        return set()
    given = _as_given(visitors)
    return {row for shard in others for row in shard.rows(_GIVEN_VISITORS, step, given)}


def _as_given(visitors: Collection[Sequence[int]]) -> Given:
    return dict(zip(("link_id", "visitor"), zip(*visitors, strict=True), strict=True))


def erase_details(server: ClickHouse, end: int) -> None:
    """Rewrite the partitions with summarised clicks. Until then, a stub only hides its click."""
    for partition in server.partitions(CLICKS, f"day < {end:d} AND {IS_CLICK}"):
        server.run(f"OPTIMIZE TABLE {CLICKS} PARTITION {partition:d} FINAL")


def drop_stubs(server: ClickHouse, end: int, made_before: float) -> None:
    """Delete the old stubs of clicks that came in batches.

    Call `erase_details` first, or the clicks would reappear. Other stubs are kept, because an
    import or `hopline copy` can be repeated at any time.
    """
    is_old_stub = (
        f"day < {end:d} AND origin = {ClickOrigin.BATCH} "
        f"AND NOT {IS_CLICK} AND summarised_at < {int(made_before)}"
    )
    for partition in server.partitions(CLICKS, is_old_stub):
        server.run(f"ALTER TABLE {CLICKS} DELETE IN PARTITION {partition:d} WHERE {is_old_stub}")


def first_day_with_batches(server: ClickHouse, end: int) -> int:
    """Return the first day that has clicks or stubs from batches, or `end` if none is earlier."""
    query = (
        f"SELECT minOrNull(day) FROM {CLICKS} WHERE day < {end:d} AND origin = {ClickOrigin.BATCH}"
    )
    [(day,)] = server.rows(query)
    return end if day is None else int(day)


def _marks(batch: EnrichedBatch) -> range:
    """Return a deduplication key for each click, derived from the batch's id.

    Keys need to differ only among one link's clicks in one microsecond, so 62 bits are plenty.
    """
    first = int.from_bytes(blake2b(batch.id.bytes, digest_size=8).digest()) >> 2
    return range(first, first + len(batch.times))


def _hours(batch: EnrichedBatch) -> set[int]:
    """Return the hours, counted from 1970, in which a batch has clicks."""
    ends = (min(batch.times), max(batch.times)) if batch.times else ()
    hours = {microseconds(time) // _HOUR for time in ends}
    return hours if len(hours) < 2 else {microseconds(time) // _HOUR for time in batch.times}


def _note(batch: EnrichedBatch) -> BatchNote:
    are_people = batch.agents.map(lambda agent: not agent.is_bot).rows()
    clicks = Counter(compress(batch.link_ids, are_people))
    first_hour = microseconds(min(batch.times)) // _HOUR
    return BatchNote(microseconds(max(batch.times)), _marks(batch).start, clicks, first_hour)


def _without(note: BatchNote, link_ids: Set[int]) -> BatchNote:
    clicks = {link_id: count for link_id, count in note.clicks.items() if link_id not in link_ids}
    return note._replace(clicks=clicks)


def _only(columns: EncodedColumns, are_kept: Sequence[bool]) -> EncodedColumns:
    return {
        name: each.only(are_kept) if isinstance(each, DictColumn) else [*compress(each, are_kept)]
        for name, each in columns.items()
    }


def _columns(
    batches: Sequence[EnrichedBatch],
    origin: ClickOrigin,
    marks: Sequence[int],
    deliveries: Sequence[int],
) -> EncodedColumns:
    agents = DictColumn.joined(batch.agents for batch in batches)
    agents = agents.map(lambda agent: _ANY_BOT if agent.is_bot else agent)
    places = DictColumn.joined(batch.places for batch in batches)
    visits = DictColumn.joined(batch.visits for batch in batches)
    utms = DictColumn.joined(batch.utms for batch in batches)
    texts = {
        "referrer String": DictColumn.joined(batch.referrers for batch in batches),
        "country String": places.map(attrgetter("country")),
        "region String": places.map(attrgetter("region")),
        "city String": places.map(attrgetter("city")),
        "browser String": agents.map(attrgetter("browser")),
        "os String": agents.map(attrgetter("system")),
        "device String": agents.map(attrgetter("device")),
        "language String": visits.map(attrgetter("language")),
        "trigger String": visits.map(attrgetter("trigger")),
        "utm_source String": utms.map(attrgetter("source")),
        "utm_medium String": utms.map(attrgetter("medium")),
        "utm_campaign String": utms.map(attrgetter("campaign")),
    }
    return {
        "microsecond Int64": [microseconds(time) for batch in batches for time in batch.times],
        "link_id Int64": list(chain.from_iterable(batch.link_ids for batch in batches)),
        "origin UInt8": array("B", [origin.value]) * len(marks),
        "mark Int64": marks,
        "delivery Int64": deliveries,
        "clicks UInt32": _decoded("I", agents, lambda agent: 1 - agent.is_bot),
        "bots UInt32": _decoded("I", agents, lambda agent: int(agent.is_bot)),
        "visitor Int64": array("q", b"".join(batch.visitors for batch in batches)),
        "arm Int32": list(chain.from_iterable(batch.arms for batch in batches)),
        "rule Int32": _decoded("i", visits, attrgetter("rule")),
        **texts,
    }


def _decoded(typecode: str, column: DictColumn[Any], part: Callable[[Any], int]) -> Sequence[int]:
    """Expand a dictionary-encoded column into a number for each row."""
    numbers = column.map(part)
    if len(set(numbers.values)) == 1:
        return array(typecode, numbers.values[:1]) * len(numbers.indexes)
    return list(numbers.rows())
