"""Lists ClickHouse's clicks in the order of their arrival.

Workers insert at the same time, so no clock can order their clicks. The sums of `totals` can: they
are numbered, each ends before the next begins, and a note is written only after its clicks. Each
click names its note in the column `delivery`, and `hopline_arrivals` says which sum took the note.

Clicks that version 0.1.0 or `hopline copy` stored are in no sum, and are listed first, as sum 0.
Within a sum, clicks are in the order of the table's key.

Each shard of a cluster has sums of its own, so a cursor holds a place for each shard.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.filtering import IS_PERSON, FilteredQuery
from hopline.clicks.clickhouse.tables import ARRIVALS, CLICKS, FEED_STATE, MIRRORED_LINKS, NOTES
from hopline.clicks.clickhouse.totals import Notes, Totals
from hopline.clicks.models.feed import (
    FeedPage,
    StaleCursorError,
    click_id,
    decode_cursor,
    encode_cursor,
)
from hopline.clicks.models.reports import ClickFilter, StoredClick
from hopline.core.clock import DAY, MICROSECONDS, Clock, microseconds

# By this factor the range of sums or days grows while a page is not full, up to `MAX_SPAN`.
GROWTH = 8
MAX_SPAN = 4096

_SEPARATOR = "."  # between the shards' cursors
_HEAD = struct.Struct("<Q")
_DAY = DAY * MICROSECONDS
_FIELDS = ", ".join(StoredClick._fields)
_KEY = "day, link_id, hour, microsecond, mark"
_PEOPLE = f"SELECT *, false AS is_bot FROM filtered WHERE {IS_PERSON}"

# A batch that 0.1.0 stored and that came again names a note which no sum will take any more. The
# note has the time of the batch's last click, which may be just after midnight.
_EARLY_CLICKS = f"""
SELECT 0, mark, {_FIELDS} FROM ({_PEOPLE}) WHERE day BETWEEN {{first:d}} AND {{last:d}} AND (
    delivery = 0 OR delivery IN (
        SELECT mark FROM {NOTES} WHERE is_done = 1 AND is_listed = 0
        AND microsecond >= {{first:d}} * {_DAY} AND microsecond < ({{last:d}} + 2) * {_DAY}
    )
) AND {{is_later}} ORDER BY {_KEY}
"""

_IN_SUMS = f"FROM {ARRIVALS} WHERE number BETWEEN {{first:d}} AND {{last:d}}"
_CLICKS_OF_SUMS = f"""
SELECT number, mark, {_FIELDS} FROM (
    {_PEOPLE} AND link_id IN (SELECT arrayJoin(link_ids) {_IN_SUMS})
    AND day >= (SELECT intDiv(min(first_hour), 24) {_IN_SUMS})
    AND day <= (SELECT intDiv(max(last_hour), 24) {_IN_SUMS})
    AND hour >= (SELECT min(first_hour) {_IN_SUMS}) AND hour <= (SELECT max(last_hour) {_IN_SUMS})
    AND {{is_later}}
) AS people
JOIN (SELECT delivery, min(number) AS number FROM (SELECT * {_IN_SUMS}) GROUP BY delivery) AS sums
USING (delivery) ORDER BY number, {_KEY}
"""

_STATE = f"""
SELECT max(copied_at), max(summarised_to),
    (SELECT min(delivery) FROM {ARRIVALS} WHERE number = {{number:Int64}})
FROM {FEED_STATE}
"""


class _Place(NamedTuple):
    """The last click that has been listed. Without a link, all of the sum has been listed."""

    number: int
    link_id: int = 0
    microsecond: int = 0
    mark: int = 0

    @property
    def is_later(self) -> str:
        """SQL for the condition that a click of this sum is still to be listed."""
        if not self.link_id:
            return "1"
        day, key = self.microsecond // _DAY, f"({self.microsecond:d}, {self.mark:d})"
        return (
            f"(day > {day:d} OR day = {day:d} AND (link_id > {self.link_id:d} "
            f"OR link_id = {self.link_id:d} AND (microsecond, mark) > {key}))"
        )

    @property
    def next_number(self) -> int:
        """The first sum that may still have clicks to list."""
        return self.number if self.link_id else self.number + 1


class _State(NamedTuple):
    """What a cursor remembers of the store, so that it can tell when it would skip clicks."""

    copied_at: int  # when `hopline copy` last added to sum 0
    summarised_to: int  # the highest sum from which retention has removed clicks
    delivery: int  # one of the cursor's own sum, which a restored database would fill differently


class ClickHouseFeed:
    """Implements `ClickFeed` on ClickHouse, by filling a page from one shard after another.

    The head has 64 bits for each shard's last sum. A cursor lacks the shards that it has not yet
    reached, such as one that was added since, and those are read from their start.
    """

    def __init__(self, server: ClickHouse, clock: Clock) -> None:
        self._server = server
        self._clock = clock

    def head(self) -> int:
        heads = self._server.on_each_shard(lambda shard: _ShardFeed(shard).head(self._clock))
        return int.from_bytes(b"".join(map(_HEAD.pack, heads)), "little")

    def cursor_at(self, head: int) -> str:
        return _SEPARATOR.join(feed.cursor_at(end) for feed, end in self._feeds(head))

    def read(self, click_filter: ClickFilter, after: str | None, head: int, limit: int) -> FeedPage:
        cursors = after.split(_SEPARATOR) if after else []
        if len(cursors) > len(self._server.shards()):
            self._server.refresh()  # another process may have seen a new shard first
        feeds = self._feeds(head)
        if len(cursors) > len(feeds) or not all(cursors):
            raise StaleCursorError.of_another_history()
        if click_filter.labels:
            # A replica that lacked a new link's labels would make the cursor pass over its clicks.
            self._server.await_replicas(MIRRORED_LINKS)
        clicks: list[StoredClick] = []
        ids: list[str] = []
        given, has_more = list(cursors), False
        for index, (feed, end) in enumerate(feeds):
            cursor, room = given[index] if index < len(given) else None, limit - len(clicks)
            try:
                page = feed.read(click_filter, cursor, end, max(room, 1))
            except StaleCursorError as error:
                if error.resume is None:
                    raise
                resumed = (each.resumed(own) for (each, _), own in zip(feeds, given, strict=False))
                raise StaleCursorError.past_retention(_SEPARATOR.join(resumed)) from None
            if len(page.clicks) > room:
                has_more = True
                break
            clicks += page.clicks
            ids += page.ids
            cursors[index : index + 1] = [page.cursor]
            if has_more := page.has_more:
                break
        return FeedPage(clicks, ids, _SEPARATOR.join(cursors), has_more)

    def _feeds(self, head: int) -> list[tuple["_ShardFeed", int]]:
        """Return each shard's feed, with its part of the head."""
        shards = self._server.shards()
        heads = _HEAD.iter_unpack(head.to_bytes(_HEAD.size * len(shards), "little"))
        return [(_ShardFeed(shard), end) for shard, (end,) in zip(shards, heads, strict=True)]


class _ShardFeed:
    """The feed of one shard. Its head is the number of a sum."""

    def __init__(self, server: ClickHouse) -> None:
        self._server = server

    def head(self, clock: Clock) -> int:
        Totals(self._server, Notes(self._server, clock)).add_up()
        return int(self._server.rows(f"SELECT max(number) FROM {ARRIVALS}")[0][0])

    def cursor_at(self, head: int) -> str:
        return encode_cursor((*self._state(head), *_Place(head)))

    def read(self, click_filter: ClickFilter, after: str | None, head: int, limit: int) -> FeedPage:
        given, place = self._parse(after) if after else (self._state(0), _Place(-1))
        filtered = FilteredQuery(self._server, click_filter)
        rows: list[Sequence[Any]] = []
        for query in self._queries(place, head):
            rows += filtered.rows(f"{query} LIMIT {limit + 1 - len(rows):d}")
            if len(rows) > limit:
                break
        # Checking after the read also catches a copy or a summary that happened during it.
        self._check(given, place)
        has_more, rows = len(rows) > limit, rows[:limit]
        clicks = [StoredClick._make(row[2:]) for row in rows]
        ids = [click_id(click, row[1]) for click, row in zip(clicks, rows, strict=True)]
        if has_more:
            place = _Place(rows[-1][0], clicks[-1].link_id, clicks[-1].microsecond, rows[-1][1])
        elif head >= place.number:
            place = _Place(head)
        state = given._replace(delivery=self._state(place.number).delivery)
        return FeedPage(clicks, ids, encode_cursor((*state, *place)), has_more)

    def resumed(self, cursor: str) -> str:
        """Return a cursor that accepts the loss of the clicks that retention has removed."""
        try:
            self._check(*self._parse(cursor))
        except StaleCursorError as error:
            if error.resume is None:
                raise
            return error.resume
        return cursor

    def _queries(self, place: _Place, head: int) -> Iterator[str]:
        """Yield queries that together list the clicks after a place, up to the sum `head`."""
        if place.next_number == 0:
            [(oldest, newest)] = self._server.rows(
                f"SELECT min(microsecond), max(microsecond) FROM {CLICKS}"
            )
            for first, last in _spans(max(oldest, place.microsecond) // _DAY, newest // _DAY):
                yield _EARLY_CLICKS.format(first=first, last=last, is_later=place.is_later)
        for first, last in _spans(max(place.next_number, 1), head):
            is_later = place.is_later if first == place.number else "1"
            yield _CLICKS_OF_SUMS.format(first=first, last=last, is_later=is_later)

    def _parse(self, text: str) -> tuple[_State, _Place]:
        numbers = decode_cursor(text, len(_State._fields) + len(_Place._fields))
        state, place = _State._make(numbers[:3]), _Place._make(numbers[3:])
        if place.number < 0:
            raise StaleCursorError.of_another_history()
        return state, place

    def _check(self, given: _State, place: _Place) -> None:
        present = self._state(place.number)
        # The arrivals of sums below `summarised_to` may have been deleted.
        is_known = present.delivery == given.delivery or place.number < present.summarised_to
        if present.copied_at != given.copied_at or not (is_known or place.number < 0):
            raise StaleCursorError.of_another_history()
        if place.number >= 0 and present.summarised_to > max(
            given.summarised_to, place.next_number - 1
        ):
            raise StaleCursorError.past_retention(encode_cursor((*present, *place)))

    def _state(self, number: int) -> _State:
        return _State._make(self._server.rows(_STATE, {"number": number})[0])


def _spans(first: int, last: int) -> Iterator[tuple[int, int]]:
    """Divide a range into growing ones, of which the first holds only `first`."""
    length = 1
    while first <= last:
        yield first, min(first + length - 1, last)
        first, length = first + length, min(length * GROWTH, MAX_SPAN)


def note_copy(server: ClickHouse, now: float) -> None:
    """Make all cursors stale, because `hopline copy` adds clicks to the start of the feed."""
    server.run(
        f"INSERT INTO {FEED_STATE} (copied_at) "
        f"SELECT greatest(max(copied_at) + 1, {microseconds(now):d}) FROM {FEED_STATE}"
    )


def note_retention(server: ClickHouse, end: int) -> None:
    """Record the last sum that has clicks from before the UTC day `end`, which are about to go."""
    server.run(
        f"INSERT INTO {FEED_STATE} (summarised_to) SELECT max(number) FROM {ARRIVALS} "
        f"WHERE first_hour < {end * 24:d} "
        f"AND number > (SELECT max(summarised_to) FROM {FEED_STATE}) HAVING count() > 0"
    )


def drop_arrivals(server: ClickHouse, end: int) -> None:
    """Delete the arrivals whose clicks are all from before the UTC day `end`, and summarised."""
    [(number,)] = server.rows(f"SELECT max(summarised_to) FROM {FEED_STATE}")
    is_old = f"last_hour < {end * 24:d} AND number < {number:d}"
    for partition in server.partitions(ARRIVALS, is_old):
        server.run(f"ALTER TABLE {ARRIVALS} DELETE IN PARTITION {partition:d} WHERE {is_old}")
