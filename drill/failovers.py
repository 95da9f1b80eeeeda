"""PostgreSQL and Redis, each with a second server that can take over once."""

from contextlib import contextmanager

from drill.landing import require
from drill.relay import Relay
from tests.support import engines, redis
from tests.support.waiting import eventually


class PostgresPair:
    """A PostgreSQL primary with a synchronous standby."""

    def __init__(self, stack):
        self.primary = stack.enter_context(engines.postgresql())
        self.database = self.primary.new_url().rpartition("/")[2]
        self.standby = stack.enter_context(engines.postgresql(self.primary))
        # With the default interval, each restart of the primary would hold up writes for 5 s more.
        self.standby.run("ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'")
        self.standby.run("SELECT pg_reload_conf()")
        self.primary.run("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.primary.run("SELECT pg_reload_conf()")
        eventually(self._is_synchronous)

    def url(self, *ports):
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        return f"postgresql://root@{hosts}/{self.database}"

    @contextmanager
    def lagging(self):
        """Pause replay, so that the standby confirms commits but does not show them."""
        self.standby.run("SELECT pg_wal_replay_pause()")
        yield
        [(is_behind,)] = self.standby.run(
            "SELECT pg_last_wal_replay_lsn() < pg_last_wal_receive_lsn()"
        )
        self.standby.run("SELECT pg_wal_replay_resume()")
        require(is_behind)

    @contextmanager
    def failing_over(self):
        """Kill the primary, and promote the standby when the `with` block ends."""
        self.primary.kill()
        yield
        assert self.standby.run("SELECT pg_promote()") == [(True,)]

    @contextmanager
    def switching_over(self):
        """Swap the roles as for maintenance. The old primary keeps all its connections."""
        self.primary.set_read_only(True)
        [(written,)] = self.primary.run("SELECT CAST(pg_current_wal_lsn() AS text)")
        eventually(
            lambda: self.standby.run(f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{written}'")
        )
        assert self.standby.run("SELECT pg_promote()") == [(True,)]
        yield

    def _is_synchronous(self):
        return self.primary.run("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'")


class RedisPair:
    """A Redis primary behind a relay, with a replica and a Sentinel.

    Sentinel knows the primary by the relay's address. Its timeout is so long that it fails over
    only in `failing_over`.
    """

    def __init__(self, stack):
        self.primary = stack.enter_context(redis.single("repl-ping-replica-period 1"))
        self.relay = stack.enter_context(Relay(self.primary.port))
        # A cut also silences the replica's connection, which by default it would keep for a minute.
        lines = [f"replicaof 127.0.0.1 {self.relay.port}", "repl-timeout 3"]
        self._replica = stack.enter_context(redis.single(*lines))
        self._wait_for_replica()
        lines = ["appendonly no", f"sentinel monitor main 127.0.0.1 {self.relay.port} 1"]
        lines += ["sentinel down-after-milliseconds main 600000"]
        lines += ["sentinel failover-timeout main 3000"]
        self.sentinel = stack.enter_context(redis.single(*lines, arguments=["--sentinel"]))
        eventually(lambda: self.sentinel.ask("SENTINEL", "REPLICAS", "main"))
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/main"

    @contextmanager
    def failing_over(self):
        """Kill the primary, and wait after the `with` block until the replica is promoted."""
        self._wait_for_replica()
        self.sentinel.ask("SENTINEL", "SET", "main", "down-after-milliseconds", 1000)
        self.primary.kill()
        yield
        eventually(self._replica.is_primary)

    def _wait_for_replica(self):
        eventually(self._replica.is_replicating)
        written = self.primary.offset()
        eventually(lambda: self._replica.offset() >= written)
