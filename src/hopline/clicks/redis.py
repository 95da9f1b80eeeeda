"""Keeps the live click counters in Redis.

Time is divided into slots. Each slot is a hash that holds the clicks of each link, their sum, and
the ids of the batches counted so far. An index hash holds each slot's sum a second time, so that a
mismatch reveals a slot that was evicted or is full. The index also holds `since`, the moment from
which no click is missing.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import msgspec

from hopline.clicks.live import LIVE_SPAN, live_range
from hopline.clicks.models.batches import EnrichedBatch
from hopline.core.clock import DAY
from hopline.storage.redis import RedisServer

# The braces are a hash tag, which keeps all these keys on one node of a Redis cluster.
PREFIX = "hopline:{live}:"
INDEX = PREFIX + "index"
SLOT = 10  # seconds
MAX_FIELDS = 200_000  # a slot with this many fields accepts no further batch

_RESTART = f"""
redis.call('HSET', KEYS[1], 'since', ARGV[1])
redis.call('EXPIRE', KEYS[1], {DAY})
"""

_ADD = f"""
local index, counters = unpack(KEYS)
local now, oldest, slot, batch, clicks, max_fields = unpack(ARGV)
if redis.call('HEXISTS', counters, batch) == 1 then return end
local sum, has_room = 0, redis.call('HLEN', counters) < tonumber(max_fields)
for link, count in pairs(cjson.decode(clicks)) do
    sum = sum + count
    if has_room then redis.call('HINCRBY', counters, link, count) end
end
if has_room then
    redis.call('HSET', counters, batch, '')
    redis.call('HINCRBY', counters, 'sum', sum)
    redis.call('EXPIRE', counters, {2 * LIVE_SPAN})
end
for _, field in ipairs(redis.call('HKEYS', index)) do
    if field ~= 'since' and tonumber(field) < tonumber(oldest) then
        redis.call('HDEL', index, field)
    end
end
redis.call('HINCRBY', index, slot, sum)
redis.call('HSETNX', index, 'since', now)
redis.call('EXPIRE', index, {DAY})
"""

# KEYS holds the index and then each slot. From the third on, ARGV names the fields to add up.
_COUNT = """
local start, oldest, clicks = tonumber(ARGV[1]), ARGV[2], 0
local since = redis.call('HGET', KEYS[1], 'since')
if not since or tonumber(since) > start then return false end
for n = 2, #KEYS do
    local counts = redis.call('HMGET', KEYS[n], 'sum', unpack(ARGV, 3))
    if counts[1] ~= redis.call('HGET', KEYS[1], oldest + n - 2) then return false end
    for field = 2, #counts do clicks = clicks + (counts[field] or 0) end
end
return clicks
"""


class RedisCounters:
    """Implements `ClickCounters` with Lua scripts, so that each change is atomic."""

    def __init__(self, server: RedisServer) -> None:
        self._server = server

    def restart(self, now: float) -> None:
        self._run(_RESTART, [], now)

    def add(self, batch: EnrichedBatch, now: float) -> None:
        slots, name = _live_slots(now), f"batch {batch.id.hex}"
        for slot, clicks in _people_by_slot(batch).items():
            if slot in slots:
                encoded = msgspec.json.encode(clicks)
                self._run(_ADD, [slot], now, slots[0], slot, name, encoded, MAX_FIELDS)

    def count(self, link_ids: Sequence[int] | None, now: float) -> int | None:
        slots, fields = _live_slots(now), ["sum"] if link_ids is None else link_ids
        clicks: int | None = self._run(_COUNT, slots, slots[0] * SLOT, slots[0], *fields)
        return clicks

    def _run(self, script: str, slots: Sequence[int], *arguments: str | bytes | float) -> Any:
        keys = [INDEX, *(f"{PREFIX}{slot}" for slot in slots)]
        with self._server.connected() as client:
            return client.eval(script, len(keys), *keys, *arguments)


def _live_slots(now: float) -> range:
    start, end = live_range(now)
    return range(int(start // SLOT), int(end // SLOT) + 1)


def _people_by_slot(batch: EnrichedBatch) -> dict[int, Counter[int]]:
    """Count people's clicks by slot and link. Nearly every batch takes the one-slot fast path."""
    is_person = batch.agents.map(lambda agent: not agent.is_bot).rows()
    if (slot := min(batch.times) // SLOT) == max(batch.times) // SLOT:
        clicks = Counter(compress(batch.link_ids, is_person))
        return {int(slot): clicks} if clicks else {}
    by_slot: dict[int, list[int]] = {}
    for time, link_id in compress(zip(batch.times, batch.link_ids, strict=True), is_person):
        by_slot.setdefault(int(time // SLOT), []).append(link_id)
    return {slot: Counter(link_ids) for slot, link_ids in by_slot.items()}
