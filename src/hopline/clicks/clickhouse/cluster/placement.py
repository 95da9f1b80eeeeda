"""Decides which shard takes a click, in a way that adding a shard does not change.

Each shard drops only the repeats of what it holds itself, so a batch that comes again must reach
the same one. The shard is a hash of the batch's id, modulo the number of shards that the batch's
hour has. That number is fixed for good by the first process to store a click of the hour.

`hopline_placements` is the log of these decisions. An insert's token is the number of its entry, so
of two processes that write the same entry only one succeeds, and both then read what it wrote.
"""

import threading
from collections.abc import Collection, Sequence
from zlib import crc32

from hopline.clicks.clickhouse.database import ClickHouse, Columns
from hopline.clicks.clickhouse.tables import CLICKS, PLACEMENTS
from hopline.clicks.ports import store_unavailable
from hopline.core.clock import DAY, HOUR, MICROSECONDS

MAX_ATTEMPTS = 32

_HOUR = HOUR * MICROSECONDS
_DAY = DAY * MICROSECONDS

_LATER_ENTRIES = f"""
SELECT number, shards, hours FROM {PLACEMENTS} WHERE number > {{number:UInt64}} ORDER BY number
"""
_STORED_RANGES = f"SELECT min(microsecond), max(microsecond) FROM {CLICKS} GROUP BY _partition_id"


class Placement:
    """Reads and extends the log of placements, which the first shard keeps."""

    def __init__(self) -> None:
        self._shards_by_hour: dict[int, int] = {}
        self._last_entry = 0
        self._lock = threading.Lock()

    def indexes(
        self, shards: Sequence[ClickHouse], times: Sequence[int], keys: Sequence[int]
    ) -> list[int]:
        """Return the index of each thing's shard, given its microsecond and its key."""
        hours = [time // _HOUR for time in times]
        with self._lock:
            self._decide(shards, set(hours))
        return [
            crc32(b"%d" % key) % self._shards_by_hour[hour]
            for hour, key in zip(hours, keys, strict=True)
        ]

    def _decide(self, shards: Sequence[ClickHouse], hours: Collection[int]) -> None:
        first, attempt = shards[0], 0
        if self._undecided(hours):
            self._read(first)
        while undecided := self._undecided(hours):
            number = self._last_entry + 1
            if number == 1:
                # What a single server stored before it became the first shard stays there.
                self._propose(first, number, attempt, 1, _stored_hours(first))
            else:
                self._propose(first, number, attempt, len(shards), undecided)
            self._read(first)
            # A server that dies in an insert may remember the token and lose the row.
            attempt = attempt + 1 if self._last_entry < number else 0
            if attempt == MAX_ATTEMPTS:
                raise store_unavailable()

    def _undecided(self, hours: Collection[int]) -> list[int]:
        return [hour for hour in hours if hour not in self._shards_by_hour]

    def _propose(
        self, first: ClickHouse, number: int, attempt: int, shards: int, hours: Sequence[int]
    ) -> None:
        entry: Columns = {
            "number UInt64": [number],
            "shards UInt32": [shards],
            "hours Array(Int64)": [hours],
        }
        first.insert(PLACEMENTS, entry, token=f"{number} {attempt}")

    def _read(self, first: ClickHouse) -> None:
        for number, shards, hours in first.rows(_LATER_ENTRIES, {"number": self._last_entry}):
            for hour in hours:
                self._shards_by_hour.setdefault(hour, shards)
            self._last_entry = number


def shards_in_use(first: ClickHouse) -> int:
    """Return how many of the cluster's shards may hold clicks."""
    return int(first.rows(f"SELECT max(shards) FROM {PLACEMENTS}")[0][0])


def _stored_hours(server: ClickHouse) -> list[int]:
    """Return the hours by which a server's clicks would have been placed.

    `hopline copy` goes by the start of a click's day, and a batch by its last click, which may be
    in the next hour and not yet stored.
    """
    return [
        hour
        for first, last in server.rows(_STORED_RANGES)
        for hour in range((first - first % _DAY) // _HOUR, last // _HOUR + 2)
    ]
