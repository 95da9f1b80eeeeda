"""Redis Streams as the broker between edges and workers.

A stream holds only unacknowledged batches: a stored batch is deleted at once, and an unread one is
never trimmed. Each stream has three more keys:

- `<stream>:bytes` counts the bytes in the stream.
- `<stream>:stored` is a sorted set in which the workers' confirmations wait until their edges fetch
  them. It holds at most `MAX_CONFIRMATIONS`.
- `<stream>:unreadable` is a list of the latest dead letters.

A batch that Redis has lost is sent again once the batches before it have been read.
"""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from more_itertools import sliced
from redis import RedisCluster
from redis.exceptions import NoPermissionError

from hopline.clicks.models.batches import Delivery
from hopline.clicks.ports import KEPT_UNREADABLE, TAKE_OVER_AFTER, UNREADABLE_RETENTION
from hopline.clicks.queue.forwarder import Ticket, TicketStatus, digest_of
from hopline.core.clock import HOUR
from hopline.core.errors import UnavailableError
from hopline.core.service_urls import ServiceUrl
from hopline.storage.redis import Client, RedisServer

TIMEOUT = 5.0
MAX_BACKLOG_BYTES = 256 << 20
# The hash tags 0 to 3 fall into the four quarters of a cluster's slots.
CLUSTER_STREAMS = 4
# Redis serves no other client while a script runs, so each call does at most this much.
STEP_BATCHES = 200
STEP_BYTES = 1 << 20
# Confirmations are bounded, because an edge that was killed never fetches its own.
MAX_CONFIRMATIONS = 100_000
CONFIRMATION_RETENTION = HOUR

# Every script starts with this line. A server that is out of memory lets a script write only after
# a deletion, so the workers' scripts delete first, and can drain such a server.
_PREAMBLE = """
local stream, bytes, unreadable, stored, group = KEYS[1], KEYS[2], KEYS[3], KEYS[4], 'workers'
"""

# Adds a batch and returns its entry's id, unless the stream already holds `limit` bytes.
_APPEND = """
local payload, limit = ARGV[1], tonumber(ARGV[2])
local held = redis.call('XLEN', stream) > 0 and tonumber(redis.call('GET', bytes)) or 0
if held >= limit then return false end
local id = redis.call('XADD', stream, '*', 'batch', payload)
redis.call('SET', bytes, held + #payload)
return id
"""

# Creates the consumer group if it is missing. Claims the entries of silent workers, and then
# removes those workers from the group.
_TAKE_OVER = """
local worker, silence, step = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if redis.call('XLEN', stream) == 0 then return end
if #redis.call('XINFO', 'GROUPS', stream) == 0 then
  redis.call('XDEL', stream, '0-1') -- Deletes nothing, but lets the script go on.
  redis.call('XGROUP', 'CREATE', stream, group, '0')
end
for _, fields in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
  local name, pending, idle = fields[2], fields[4], fields[6]
  if name ~= worker and idle >= silence then
    for _, entry in ipairs(redis.call('XPENDING', stream, group, '-', '+', step, name)) do
      redis.call('XCLAIM', stream, group, worker, 0, entry[1], 'JUSTID')
    end
    if pending <= step then redis.call('XGROUP', 'DELCONSUMER', stream, group, name) end
  end
end
"""

# Reads this worker's unacknowledged entries after an id, and then new ones. It reads one at a time,
# because Redis limits a read by entries and not by bytes.
_READ = """
local worker, after, room, step = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local function read(from)
  local reply = redis.call(
    'XREADGROUP', 'GROUP', group, worker, 'COUNT', 1, 'STREAMS', stream, from)
  return reply and reply[1][2][1]
end
local found = {}
while room > 0 and #found < step and redis.call('XLEN', stream) > 0 do
  local entry = read(after) or read('>')
  if not entry then break end
  after = entry[1]
  if entry[2] then
    found[#found + 1] = {after, entry[2][2]}
    room = room - #entry[2][2]
  else
    redis.call('XACK', stream, group, after)
  end
end
return found
"""

# Defines a function that deletes an entry and adds its confirmation, scored by the entry's time.
_FORGET = f"""
local function forget(id, size, digest)
  redis.call('XACK', stream, group, id)
  if redis.call('XDEL', stream, id) == 0 then return end
  redis.call('INCRBY', bytes, -tonumber(size))
  redis.call('ZADD', stored, string.match(id, '%d+'), digest)
  redis.call('ZREMRANGEBYRANK', stored, 0, -{MAX_CONFIRMATIONS + 1})
  redis.call('EXPIRE', stored, {CONFIRMATION_RETENTION})
end
"""

# Takes three arguments for each batch: its entry's id, its size and its digest.
_ACKNOWLEDGE = _FORGET + "for i = 1, #ARGV, 3 do forget(ARGV[i], ARGV[i + 1], ARGV[i + 2]) end"

# Removes the confirmations of the given digests. Returns the ids of the stream's first and last
# entries, and which of the digests were confirmed.
_TRACE = """
local ends, confirmed = {}, {}
for i, digest in ipairs(ARGV) do confirmed[i] = redis.call('ZREM', stored, digest) end
if redis.call('XLEN', stream) > 0 then
  ends[1] = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1][1]
  ends[2] = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1][1]
end
return {ends, confirmed}
"""

_DEAD_LETTER = (
    _FORGET
    + """
local id, payload, digest, kept, retention = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
forget(id, #payload, digest)
redis.call('LPUSH', unreadable, payload)
redis.call('LTRIM', unreadable, 0, kept - 1)
redis.call('EXPIRE', unreadable, retention)
"""
)


class RedisStreams:
    """Implements an edge's `Broker` and a worker's `BatchQueue` on Redis Streams.

    It refuses to append once the backlog has reached `max_bytes`.
    """

    def __init__(
        self,
        url: ServiceUrl,
        *,
        max_bytes: int = MAX_BACKLOG_BYTES,
        take_over_after: float = TAKE_OVER_AFTER,
        timeout: float = TIMEOUT,
    ) -> None:
        self._server = RedisServer(url, timeout)
        self._max_bytes = max_bytes
        self._silence_ms = round(take_over_after * 1000)
        self._worker = secrets.token_hex(8)
        self._appends = itertools.count(secrets.randbelow(CLUSTER_STREAMS))
        self._first_to_read = 0

    def append(self, payload: bytes) -> list[Ticket]:
        with self._server.connected() as client:
            streams = _streams(client)
            stream = streams[next(self._appends) % len(streams)]
            entry = _run(client, _APPEND, stream, payload, self._max_bytes // len(streams))
        if not entry:
            raise self._full()
        return [Ticket(digest_of(payload), f"{stream} {entry.decode()}")]

    def trace(self, tickets: Sequence[Ticket]) -> list[TicketStatus]:
        by_stream: dict[str, list[Ticket]] = defaultdict(list)
        for ticket in tickets:
            by_stream[_stream_and_entry(ticket.position)[0]].append(ticket)
        statuses: dict[Ticket, TicketStatus] = {}
        outage = None
        for stream, of_stream in by_stream.items():
            try:
                for step in sliced(of_stream, STEP_BATCHES):
                    statuses |= self._trace(stream, step)
            except UnavailableError as error:
                outage = error  # The other shards may be up.
        if outage and not statuses:
            raise outage
        return [statuses.get(ticket, TicketStatus.WAITING) for ticket in tickets]

    def peek(self, max_bytes: int) -> list[Delivery]:
        with self._server.connected() as client:
            streams = _streams(client)
        first = self._first_to_read % len(streams)
        deliveries: list[Delivery] = []
        outage = None
        for stream in streams[first:] + streams[:first]:
            try:
                for delivery in self._read(stream, max_bytes):
                    deliveries.append(delivery)
                    max_bytes -= len(delivery.payload)
            except UnavailableError as error:
                outage = error  # The other shards may be up.
        if outage and not deliveries:
            raise outage
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        arguments_by_stream: dict[str, list[bytes | str | int]] = defaultdict(list)
        for delivery in deliveries:
            stream, entry = _stream_and_entry(delivery.receipt)
            arguments_by_stream[stream] += entry, len(delivery.payload), digest_of(delivery.payload)
        with self._server.connected() as client:
            for stream, values in arguments_by_stream.items():
                for step in sliced(values, 3 * STEP_BATCHES):
                    _run(client, _ACKNOWLEDGE, stream, *step)
        self._first_to_read += 1

    def dead_letter(self, delivery: Delivery) -> None:
        stream, entry = _stream_and_entry(delivery.receipt)
        payload = delivery.payload
        limits = KEPT_UNREADABLE, int(UNREADABLE_RETENTION)
        with self._server.connected() as client:
            _run(client, _DEAD_LETTER, stream, entry, payload, digest_of(payload), *limits)

    def unacknowledged(self) -> dict[str, range]:
        """Return, for each stream, the milliseconds from its oldest entry to its newest."""
        with self._server.connected() as client:
            ends = {stream: _run(client, _TRACE, stream)[0] for stream in _streams(client)}
        times = {
            stream: [_parse_entry_id(end.decode())[0] for end in ids]
            for stream, ids in ends.items()
        }
        return {stream: range(ms[0], ms[1] + 1) for stream, ms in times.items() if ms}

    def check(self) -> None:
        """Raise `UnavailableError` if Redis would refuse batches, or could evict them."""
        with self._server.connected() as client:
            streams = _streams(client)
            for stream in streams:
                # This write changes nothing, but a replica or too narrow an ACL refuses it.
                _run(client, _ACKNOWLEDGE, stream, "0-1", 0, b"")
                held = client.xlen(stream) and int(client.get(f"{stream}:bytes") or 0)
                if held >= self._max_bytes // len(streams):
                    raise self._full()
                if _may_evict(client, stream):
                    raise self._server.unavailable(
                        "it may evict clicks; set maxmemory-policy to volatile-lru"
                    )

    def close(self) -> None:
        self._server.close()

    def _read(self, stream: str, room: int) -> Iterator[Delivery]:
        with self._server.connected() as client:
            if room <= 0 or not client.xlen(stream):
                return
            _run(client, _TAKE_OVER, stream, self._worker, self._silence_ms, STEP_BATCHES)
            after = "0"
            while room > 0:
                step = min(room, STEP_BYTES), STEP_BATCHES
                entries = _run(client, _READ, stream, self._worker, after, *step)
                if not entries:
                    return
                for entry, payload in entries:
                    after = entry.decode()
                    room -= len(payload)
                    yield Delivery(f"{stream} {after}", payload)

    def _trace(self, stream: str, tickets: Sequence[Ticket]) -> dict[Ticket, TicketStatus]:
        with self._server.connected() as client:
            ends, confirmed = _run(client, _TRACE, stream, *(each.digest for each in tickets))
        bounds = [_parse_entry_id(end.decode()) for end in ends]
        statuses = {}
        for ticket, is_confirmed in zip(tickets, confirmed, strict=True):
            # An entry lost between two others is noticed only once the older one has gone.
            _, entry = _stream_and_entry(ticket.position)
            is_waiting = bounds and bounds[0] <= _parse_entry_id(entry) <= bounds[1]
            unconfirmed = TicketStatus.WAITING if is_waiting else TicketStatus.LOST
            statuses[ticket] = TicketStatus.STORED if is_confirmed else unconfirmed
        return statuses

    def _full(self) -> UnavailableError:
        return self._server.unavailable("the backlog of clicks is full; see that a worker runs")


def _streams(client: Client) -> list[str]:
    count = CLUSTER_STREAMS if isinstance(client, RedisCluster) else 1
    return [f"hopline:clicks:{{{number}}}" for number in range(count)]


def _stream_and_entry(receipt: int | str) -> tuple[str, str]:
    stream, entry = str(receipt).split()
    return stream, entry


def _parse_entry_id(entry: str) -> tuple[int, ...]:
    """Return an entry's milliseconds and sequence number, which sort in the stream's order."""
    return tuple(map(int, entry.split("-")))


def _run(client: Client, script: str, stream: str, *arguments: bytes | str | int) -> Any:
    keys = stream, f"{stream}:bytes", f"{stream}:unreadable", f"{stream}:stored"
    return client.eval(_PREAMBLE + script, len(keys), *keys, *arguments)


def _may_evict(client: Client, stream: str) -> bool:
    """Return whether the server may evict keys that have no TTL, or False if it will not say."""
    try:
        if isinstance(client, RedisCluster):
            memory = client.info("memory", target_nodes=client.get_node_from_key(stream))
        else:
            memory = client.info("memory")
    except NoPermissionError:
        return False
    return bool(memory.get("maxmemory")) and "allkeys" in memory.get("maxmemory_policy", "")
