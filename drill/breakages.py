"""Bugs that are patched into Hopline's processes on purpose, to show that the checker sees them.

Each patches one method at start; Hopline has no switch for them. These run on the site `mixed`.
The drill fails unless the checker names the right promise, whose number is in brackets here.

- `does-not-store` (1): every tenth link is acknowledged but not stored.
- `repeats-codes` (1): every tenth creation gets an old code.
- `decodes-targets` (2): `%2F` in a target becomes `/`.
- `ignores-the-feed` (3): an edge keeps links that have changed.
- `counts-twice` (4): every tenth batch is spooled again under a new id.
- `loses-clicks` (4): every tenth batch is not spooled.
- `outage-is-404` (5): an edge answers 404 in place of 503.
- `forgets-links` (5): five lookups in a row, out of every ten, miss the memory cache.

Three run on other sites, each with the fault that brings it out.

- `stays-with-old-primary` (1): an edge goes on reading from a MySQL primary that has stepped down.
- `believes-replicas` (3): an edge takes a row from a replica that lacks its latest change.
- `believes-the-broker` (4): an edge takes a batch that Redis Cluster has lost for a stored one.

Two more are run in the drill of webhooks instead.

- `never-retries`: a delivery whose attempt failed is recorded as delivered.
- `overfills-queues`: a webhook's queue always seems empty, so it takes every event.
"""

import itertools
import pkgutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest import mock

import msgspec

from drill.checker.verdict import Rule
from hopline.clicks.models.batches import Batch
from hopline.clicks.queue.forwarder import TicketStatus
from hopline.storage.database import Database

EVERY = 10  # an intermittent bug shows once in this many calls


@dataclass(frozen=True)
class Breakage:
    """A deliberate bug: a replacement for one method, in the processes of one role."""

    rule: Rule  # the rule that the checker must find broken
    role: str
    method: str
    # The replacement. It takes the real method, the number of this call, and then the call's own
    # arguments.
    instead: Callable
    site: str = "mixed"
    faults: tuple[str, ...] = ()  # the names of those that bring the bug out, or empty for all

    def patch(self):
        """Return a patcher that installs the bug once it is started."""
        true, calls = pkgutil.resolve_name(self.method), itertools.count(1)

        def method(*arguments, **keywords):
            return self.instead(partial(true, arguments[0]), next(calls), *arguments, **keywords)

        return mock.patch(self.method, method)


def _do_nothing(true, call, *arguments):
    pass


def _say_not_found(notice, call, pages, kind, request):
    kinds = type(kind)
    return notice(kinds.not_found if kind is kinds.unavailable else kind, request)


def _miss_now_and_then(get, call, memory, key, now):
    """Miss several times in a row, because a visit looks again after a miss."""
    return None if call % EVERY < 5 else get(key, now)


def _repeat_under_a_new_id(append, call, spool, payload):
    append(payload)
    if call % EVERY == 1:
        append(msgspec.structs.replace(Batch.decode(payload), id=uuid.uuid4()).encode())


def _skip_a_batch(append, call, spool, payload):
    if call % EVERY != 1:
        append(payload)


def _skip_an_insert(insert, call, transaction, links, outdated):
    return insert(links, outdated) if call % EVERY or len(links) > 1 else set()


def _answer_with_an_old_link(create, call, creator, orders):
    outcomes = create(orders)
    first = vars(creator).setdefault("first_outcome", outcomes[0])
    return outcomes if call % EVERY else [first, *outcomes[1:]]


def _decode_the_target(redirect, call, row):
    found = redirect()
    return msgspec.structs.replace(found, url=found.url.replace(b"%2F", b"/"))


def _read_unchecked(true, call, database, *arguments):
    return Database._rows(database, *arguments)


def _say_yes(true, call, *arguments):
    return True


def _call_lost_ones_stored(trace, call, streams, tickets):
    return [TicketStatus.STORED if each is TicketStatus.LOST else each for each in trace(tickets)]


def _call_all_delivered(put_results, call, table, deliveries):
    put_results([msgspec.structs.replace(each, state="delivered") for each in deliveries])


def _count_none(true, call, *arguments):
    return 0


WEBHOOK_BREAKAGES = {
    "never-retries": Breakage(
        Rule.LOST_EVENT,
        "admin",
        "hopline.webhooks.store.DeliveryTable.put_results",
        _call_all_delivered,
    ),
    "overfills-queues": Breakage(
        Rule.UNBOUNDED_EVENTS,
        "admin",
        "hopline.webhooks.store.DeliveryTable.count_pending",
        _count_none,
    ),
}

BREAKAGES = {
    "ignores-the-feed": Breakage(
        Rule.STALE_ANSWER, "edge", "hopline.cache.service.LinkCache.forget", _do_nothing
    ),
    "outage-is-404": Breakage(
        Rule.OUTAGE_AS_404, "edge", "hopline.edge.pages.Pages.notice", _say_not_found
    ),
    "forgets-links": Breakage(
        Rule.CACHED_LINK_FAILED,
        "edge",
        "hopline.cache.memory.MemoryCache.get",
        _miss_now_and_then,
    ),
    "decodes-targets": Breakage(
        Rule.WRONG_ANSWER, "edge", "hopline.cache.models.LinkRow.to_cached_link", _decode_the_target
    ),
    "counts-twice": Breakage(
        Rule.EXTRA_CLICKS,
        "edge",
        "hopline.clicks.queue.spool.Spool.append",
        _repeat_under_a_new_id,
    ),
    "loses-clicks": Breakage(
        Rule.LOST_CLICKS, "edge", "hopline.clicks.queue.spool.Spool.append", _skip_a_batch
    ),
    "does-not-store": Breakage(
        Rule.LOST_LINK,
        "admin",
        "hopline.links.store.transaction.LinkTransaction.insert",
        _skip_an_insert,
    ),
    "repeats-codes": Breakage(
        Rule.REPEATED_CODE,
        "admin",
        "hopline.links.service.insert.LinkInserter.create",
        _answer_with_an_old_link,
    ),
    "stays-with-old-primary": Breakage(
        Rule.LOST_LINK,
        "edge",
        "hopline.storage.servers.ServerDatabase._rows",
        _read_unchecked,
        "mysql",
        ("switchover",),
    ),
    "believes-replicas": Breakage(
        Rule.STALE_ANSWER,
        "edge",
        "hopline.cache.models.FeedWindow.is_fresh",
        _say_yes,
        "mysql",
        ("replica lags",),
    ),
    "believes-the-broker": Breakage(
        Rule.LOST_CLICKS,
        "edge",
        "hopline.clicks.queue.redis.RedisStreams.trace",
        _call_lost_ones_stored,
        "redis-cluster",
        ("cluster flushed",),
    ),
    **WEBHOOK_BREAKAGES,
}
