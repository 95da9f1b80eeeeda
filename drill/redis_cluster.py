"""A Redis Cluster of three masters with a replica each, and what can happen to it."""

from contextlib import ExitStack, contextmanager

from redis.crc import key_slot

from drill.faults import LEAST_LOST_BATCHES
from drill.landing import require, require_soon
from tests.support import redis
from tests.support.waiting import PATIENCE, eventually

STREAMS = [f"hopline:clicks:{{{number}}}" for number in range(4)]
# The hash tags of the rate limits, the live counters, the streams and 32 of the cache's shards.
_MOVED_TAGS = ["limits", "live", *map(str, range(32))]
_ALL_KEYS = 1_000_000


class RedisCluster:
    """Six nodes without persistence, which fail over by themselves.

    A master that has failed stays away until `old_master_returning`, so that Hopline must recover
    without it.
    """

    def __init__(self, stack):
        lines = ["appendonly no", "cluster-node-timeout 2000", "cluster-replica-validity-factor 0"]
        group = stack.enter_context(redis.cluster(3, *lines, has_replicas=True))
        self.url, self._nodes = group.url, group.nodes
        self._absence = stack.enter_context(ExitStack())
        self._absent = None

    def masters(self):
        return [node for node in self._present() if node.is_primary()]

    def listeners(self):
        """Return how many edges listen for wake-ups at each node that is there."""

        def count(node):
            channels = node.ask("PUBSUB", "CHANNELS", "hopline:changes:*")
            return sum(node.ask("PUBSUB", "NUMSUB", *channels)[1::2])

        return {node: count(node) for node in self._present()}

    @contextmanager
    def master_killed(self):
        """Kill the master of the rate limits, once its replica has missed the latest writes."""
        self._bring_back()
        master = self._owner(key_slot(b"limits"))
        replica = self._replica_of(master)
        # With a wrong password, the replica cannot connect again.
        replica.ask("CONFIG", "SET", "masterauth", "wrong")
        master.ask("CLIENT", "KILL", "TYPE", "replica")
        require_soon(lambda: master.offset() > replica.offset() + 20_000)
        with self._failing_over(master, master.killed()):
            replica.ask("CONFIG", "SET", "masterauth", "")
            yield

    @contextmanager
    def master_frozen(self):
        """Freeze the master at which most edges listen for wake-ups."""
        self._bring_back()
        master = max(self.masters(), key=self.listeners().get)
        with self._failing_over(master, master.frozen()):
            yield

    @contextmanager
    def old_master_returning(self):
        """Restart or thaw the failed master, which at first takes itself for one still."""
        require(self._absent)
        self._bring_back()
        yield

    @contextmanager
    def shard_killed(self):
        """Kill a master together with its replica. Both come back empty."""
        self._bring_back()
        master = self._owner(key_slot(STREAMS[0].encode()))
        with self._replica_of(master).killed(), master.killed():
            yield
        self._wait_until_whole()

    @contextmanager
    def flushed(self, workers):
        """Flush every master while it holds clicks that no worker has read."""
        with ExitStack() as stack:
            for worker in workers:
                stack.enter_context(worker.frozen("worker"))
            require_soon(lambda: self._backlog() >= LEAST_LOST_BATCHES)
            for master in self.masters():
                master.flush()
        yield

    @contextmanager
    def slots_moving(self):
        """Move slots to other masters. During the `with` block, half of their keys have moved."""
        masters, moves = self.masters(), []
        for slot in {key_slot(tag.encode()) for tag in [*_MOVED_TAGS, self._tag_of_questions()]}:
            source = self._owner(slot)
            target = masters[masters.index(source) - 1]
            target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.ask("CLUSTER", "MYID"))
            source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.ask("CLUSTER", "MYID"))
            _migrate(source, target, source.ask("CLUSTER", "GETKEYSINSLOT", slot, _ALL_KEYS)[::2])
            moves.append((slot, source, target))
        yield
        for slot, source, target in moves:
            while keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, _ALL_KEYS):
                _migrate(source, target, keys)
            for node in dict.fromkeys([target, source, *masters]):
                node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.ask("CLUSTER", "MYID"))

    @contextmanager
    def _failing_over(self, master, fault):
        replica, self._absent = self._replica_of(master), master
        self._absence.enter_context(fault)
        yield
        require_soon(replica.is_primary)

    def _bring_back(self):
        self._absence.close()
        self._absent = None
        self._wait_until_whole()

    def _wait_until_whole(self):
        eventually(lambda: redis.has_a_replica_each(self._nodes))

    def _present(self):
        return [node for node in self._nodes if node is not self._absent]

    def _owner(self, slot):
        ranges = self.masters()[0].ask("CLUSTER", "SLOTS")
        [port] = [master[1] for first, last, master, *_ in ranges if first <= slot <= last]
        return next(node for node in self._nodes if node.port == port)

    def _replica_of(self, master):
        return next(node for node in self._present() if node.ask("ROLE")[2] == master.port)

    def _tag_of_questions(self):
        """Return the hash tag of the edges' questions, which includes the installation's id."""
        state = self.masters()[0].ask("KEYS", "hopline:links*")[0].decode()
        return f"feed:{state.split(':')[2]}"

    def _backlog(self):
        return sum(self._owner(key_slot(each.encode())).ask("XLEN", each) for each in STREAMS)


def _migrate(source, target, keys):
    if keys:
        source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 1000 * PATIENCE, "KEYS", *keys)
