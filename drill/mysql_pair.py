"""A MySQL primary with a semi-synchronous replica, which can swap roles any number of times."""

from contextlib import contextmanager

from drill.landing import require, require_soon
from tests.support import mysql_replication as replication


class MySqlPair:
    """Two MySQL servers, and an operator who fails over between them.

    After a failover the new primary is alone, until `old_primary_rejoining`.
    """

    def __init__(self, stack):
        self._servers = [stack.enter_context(replication.replicating_mysql()) for _ in range(2)]
        self._primary, self._replica = self._servers
        self._primary.run("SET GLOBAL read_only = OFF")
        self._database = self._primary.new_url().rpartition("/")[2]
        self._pair_up()

    @property
    def url(self):
        """The URL with both servers. Its user is root, whom `read_only` alone does not stop."""
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in self._servers)
        return f"mysql://root@{hosts}/{self._database}"

    @contextmanager
    def replica_lagging(self):
        """Stop applying, so that the replica confirms commits but does not show them."""
        self._replica.run("STOP REPLICA SQL_THREAD")
        yield
        is_behind = self._is_behind()
        self._replica.run("START REPLICA SQL_THREAD")
        require(is_behind)

    @contextmanager
    def replication_stopped(self):
        """Stop receiving too, so that the primary's commits wait."""
        self._replica.run("STOP REPLICA")
        yield
        self._replica.run("START REPLICA")

    def replica_killed(self):
        return self._replica.killed()

    def replica_frozen(self):
        return self._replica.frozen()

    def primary_frozen(self):
        return self._primary.frozen()

    @contextmanager
    def primary_killed(self):
        """Kill the primary, and let it come back in the same role."""
        with self._primary.killed():
            yield
        replication.make_semi_synchronous(self._primary)
        self._primary.run("SET GLOBAL read_only = OFF")

    @contextmanager
    def switching_over(self):
        """Swap the roles as for maintenance. The old primary keeps all its connections."""
        self._require_a_replica()
        self._primary.run("SET GLOBAL read_only = ON")
        replication.wait_for(self._replica, replication.applied(self._primary))
        self._primary.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
        self._promote()
        yield

    @contextmanager
    def failing_over(self, is_frozen):
        """Kill or freeze the primary, and promote the replica when the `with` block ends.

        The replica has not applied the last commits by then, so they are only in its relay log.
        """
        self._require_a_replica()
        self._replica.run("STOP REPLICA SQL_THREAD")
        require_soon(self._is_behind)
        (self._primary.freeze if is_frozen else self._primary.kill)()
        yield
        self._promote()

    @contextmanager
    def old_primary_returning(self):
        """Start the old primary again. It is read-only, and its data stay as they were."""
        require(not self._is_paired)
        self._restart_replica()
        yield

    @contextmanager
    def old_primary_rejoining(self):
        """Make the old primary a replica, which has much to catch up on."""
        require(not self._is_paired)
        self._require_a_replica()
        yield

    def _restart_replica(self):
        self._replica.kill()
        self._replica.start()
        self._is_replica_up = True

    def _require_a_replica(self):
        if self._is_paired:
            return
        if not self._is_replica_up:
            self._restart_replica()
        # A commit that was never acknowledged may have reached only the old primary.
        if replication.lacks(self._primary, replication.applied(self._replica)):
            replication.rebuild(self._replica, self._primary)
        self._pair_up()

    def _pair_up(self):
        replication.follow(self._replica, self._primary)
        replication.make_semi_synchronous(self._primary)
        # The commits from before that moment did not wait for the replica.
        replication.wait_for(self._replica, replication.applied(self._primary))
        self._is_paired = self._is_replica_up = True

    def _promote(self):
        replication.promote(self._replica)
        self._primary, self._replica = self._replica, self._primary
        self._is_paired = self._is_replica_up = False

    def _is_behind(self):
        return replication.lacks(self._replica, replication.received(self._replica))
