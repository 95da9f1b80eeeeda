"""The shared cache of links, on Redis or Valkey.

The cache has 256 shards, each with its own position in the change feed. All keys of a shard have
the same hash tag. So one server holds both the shard's state and its rows, and a restart or a
failover takes both back to the same moment.
"""

import functools
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from redis import RedisCluster
from redis.exceptions import ResponseError

from hopline.cache.models import (
    SHARDS,
    CacheShard,
    CacheShardUpdate,
    LinkRow,
    shard_of,
    shards_with_duplicates,
)
from hopline.changefeed.models import FeedPosition
from hopline.core.clock import DAY, MINUTE, Clock
from hopline.core.service_urls import ServiceUrl
from hopline.links.models import LinkKey
from hopline.storage.redis import RedisServer
from hopline.storage.redis_reads import GroupReader

FORMAT = 3  # part of every key's name. Raise it when the encoding of rows or states changes.
TIMEOUT = 2.0  # seconds
LIFETIME = DAY
RANKING_LIFETIME = 5 * MINUTE
# A row's TTL is cut by up to this share, so that rows written together do not expire together.
JITTER = 0.2
# Warming stops at this share of the server's memory. The rest is for clicks, and for the links that
# visitors ask for.
WARM_SHARE = 0.6

# Applies a `CacheShardUpdate`. KEYS are the state and then the rows. ARGV are the old and the new
# state, and then each row with its TTL. The state is written last, so a server that runs out of
# memory half-way does not claim changes that it lacks.
_UPDATE = """
if ARGV[1] ~= '' and redis.call('GET', KEYS[1]) ~= ARGV[1] then return end
for i = 2, #KEYS do
  local row, milliseconds = ARGV[2 * i - 1], ARGV[2 * i]
  if row == '' then redis.call('DEL', KEYS[i])
  else redis.call('SET', KEYS[i], row, 'PX', milliseconds) end
end
if ARGV[1] ~= ARGV[2] then redis.call('SET', KEYS[1], ARGV[2]) end
"""

# Replaces the ranking. ARGV are its TTL, and then each link's rate and name.
_RANK = """
redis.call('DEL', KEYS[1])
for i = 2, #ARGV, 2 do redis.call('ZADD', KEYS[1], ARGV[i], ARGV[i + 1]) end
redis.call('EXPIRE', KEYS[1], ARGV[1])
"""

_encode = msgspec.msgpack.Encoder().encode
_decode_row = msgspec.msgpack.Decoder(tuple[int, LinkRow]).decode


class RedisCache:
    """The `SharedCache` on Redis. See that protocol for what each method promises."""

    def __init__(self, url: ServiceUrl, installation: str, clock: Clock) -> None:
        self._server = RedisServer(url, TIMEOUT)
        self._reader = GroupReader(self._server)
        self._clock = clock
        prefix = f"hopline:links{FORMAT}:{installation[:8]}"
        self._state_names = [f"{prefix}:{{{number}}}".encode() for number in range(SHARDS)]
        self._ranking = f"hopline:hot:{installation[:8]}"
        self._hot_keys: frozenset[LinkKey] = frozenset()

    def read(self, keys: Collection[LinkKey]) -> dict[LinkKey, tuple[LinkRow, FeedPosition]]:
        """Return the cached rows, each with the feed position that its shard has reached.

        A hot link is read from one of its duplicates, chosen at random.
        """
        shard_numbers = {key: shard_of(key) for key in keys}
        hot = self._hot_keys.intersection(keys)
        found = self._read(
            shard_numbers | {key: random.choice(shards_with_duplicates(key)) for key in hot}
        )
        # The worker may not have written the duplicates yet.
        return found | self._read({key: shard_numbers[key] for key in hot if key not in found})

    def set_hot_keys(self, keys: frozenset[LinkKey]) -> None:
        self._hot_keys = keys

    def publish_ranking(self, rates: Mapping[LinkKey, int]) -> None:
        members = [
            part for (domain, code), rate in rates.items() for part in (rate, f"{domain}:{code}")
        ]
        with self._server.connected() as client:
            client.eval(_RANK, 1, self._ranking, RANKING_LIFETIME, *members)

    def shards(self, numbers: Collection[int]) -> dict[int, CacheShard]:
        states = self._reader.read([(self._state_names[number],) for number in numbers])
        return {
            number: shard
            for number, state in zip(numbers, states, strict=True)
            if state and (shard := _decode_shard(state))
        }

    def update(self, updates: Sequence[CacheShardUpdate]) -> None:
        now = self._clock()
        with self._server.connected() as client, client.pipeline(transaction=False) as pipeline:
            for update in updates:
                pipeline.execute_command("EVAL", _UPDATE, *self._arguments(update, now))
            pipeline.execute()

    def has_room(self) -> bool:
        return all(
            not node.get("maxmemory") or node["used_memory"] < node["maxmemory"] * WARM_SHARE
            for node in self._memory_info()
        )

    def risks(self) -> list[str]:
        """Return warnings about the server's memory settings, for the operator."""
        return sorted(set(filter(None, map(_risk, self._memory_info()))))

    def close(self) -> None:
        self._server.close()

    def _read(
        self, shard_numbers: Mapping[LinkKey, int]
    ) -> dict[LinkKey, tuple[LinkRow, FeedPosition]]:
        names = []
        for key, number in shard_numbers.items():
            state_name = self._state_names[number]
            names.append((state_name, _row_name(state_name, key)))
        values, found = self._reader.read(names), {}
        for key, state, value in zip(shard_numbers, values[::2], values[1::2], strict=True):
            if state and value and (shard := _decode_shard(state)):
                try:
                    epoch, row = _decode_row(value)
                except msgspec.DecodeError:
                    continue
                if epoch == shard.edition:
                    found[key] = row, shard.reached
        return found

    def _memory_info(self) -> list[dict[str, Any]]:
        """Return `INFO memory` of each primary, or nothing if the server refuses that command."""
        with self._server.connected() as client:
            try:
                if not isinstance(client, RedisCluster):
                    return [client.info("memory")]
                return [client.info("memory", target_nodes=node) for node in client.get_primaries()]
            except ResponseError:
                return []

    def _arguments(self, update: CacheShardUpdate, now: float) -> list[bytes | int]:
        """Return the number of keys, the keys and the arguments for the `_UPDATE` script."""
        state = self._state_names[update.number]
        values: list[bytes | int] = [
            _encode(update.old) if update.old else b"",
            _encode(update.new),
        ]
        for row in update.rows.values():
            if row and (lifetime := _milliseconds_left(row, now)) > 0:
                values += (_encode((update.new.edition, row)), lifetime)
            else:
                values += (b"", 0)
        names = [_row_name(state, key) for key in update.rows]
        return [1 + len(names), state, *names, *values]


def _risk(memory: dict[str, Any]) -> str | None:
    policy = memory.get("maxmemory_policy", "")
    if memory.get("maxmemory") == 0:
        return "nothing bounds its memory; set maxmemory, and maxmemory-policy volatile-lru"
    if policy == "noeviction":
        return "cached links can crowd out clicks; set maxmemory-policy to volatile-lru"
    if policy.startswith("allkeys"):
        return "it may evict waiting clicks; set maxmemory-policy to volatile-lru"
    return None


def _row_name(state: bytes, key: LinkKey) -> bytes:
    return b"%b%d:%b" % (state, key[0], key[1].encode())


def _milliseconds_left(row: LinkRow, now: float) -> int:
    seconds = LIFETIME * (1 - JITTER * random.random())
    return int(1000 * (seconds if row.expires_at is None else min(seconds, row.expires_at - now)))


@functools.lru_cache(maxsize=2 * SHARDS)
def _decode_shard(state: bytes) -> CacheShard | None:
    try:
        return msgspec.msgpack.decode(state, type=CacheShard)
    except msgspec.DecodeError:
        return None
