"""Real MySQL servers that replicate, and the steps with which an operator changes their roles."""

from contextlib import suppress

import sqlalchemy as sa

from tests.support import engines
from tests.support.ports import free_port
from tests.support.waiting import PATIENCE, eventually

NEVER = 2**32 - 1  # milliseconds until a primary would stop waiting for its replica


def replicating_mysql(*further_options):
    """Return a context manager for a durable server that can be a primary or a replica.

    It starts read-only every time, so that an old primary does not come back as a second one.
    """
    return engines.mysql(
        f"--server-id={free_port()}",  # any number that no other server has
        "--log-bin=binlog",
        "--relay-log=relay",
        "--relay-log-recovery=ON",
        "--gtid-mode=ON",
        "--enforce-gtid-consistency=ON",
        "--innodb-flush-log-at-trx-commit=1",
        "--super-read-only=ON",
        "--plugin-load=semisync_source.so;semisync_replica.so;mysql_clone.so",
        "--rpl-semi-sync-replica-enabled=ON",
        f"--rpl-semi-sync-source-timeout={NEVER}",
        *further_options,
    )


def follow(replica, primary):
    """Start replicating, and wait until the replica has every commit so far."""
    replica.run(
        f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {primary.port}, "
        "SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, "
        "SOURCE_RETRY_COUNT = 0"
    )
    replica.run("START REPLICA")
    wait_for(replica, applied(primary))


def make_semi_synchronous(primary):
    """Have the primary acknowledge a commit only once a replica has received it."""
    primary.run("SET GLOBAL rpl_semi_sync_source_enabled = ON")
    eventually(lambda: primary.run("SHOW STATUS LIKE 'Rpl_semi_sync_source_clients'")[0][1] != "0")


def promote(replica):
    """Apply all that the replica has received, and then let it take writes."""
    replica.run("STOP REPLICA IO_THREAD")
    replica.run("START REPLICA SQL_THREAD")
    wait_for(replica, received(replica))
    replica.run("STOP REPLICA")
    replica.run("RESET REPLICA ALL")
    replica.run("SET GLOBAL read_only = OFF")


def rebuild(server, donor):
    """Replace a server's data with a copy of the donor's, and restart it."""
    server.run("SET GLOBAL super_read_only = OFF")
    server.run(f"SET GLOBAL clone_valid_donor_list = '127.0.0.1:{donor.port}'")
    # A finished copy ends with an error, because no supervisor is there to restart the server.
    with suppress(sa.exc.OperationalError):
        server.run(f"CLONE INSTANCE FROM root@'127.0.0.1':{donor.port} IDENTIFIED BY ''")
    server.wait_until_ended()
    server.start()


def applied(server):
    """Return the set of the transactions that the server has applied, as MySQL spells it."""
    return server.run("SELECT @@gtid_executed")[0][0]


def received(replica):
    return replica.run("SHOW REPLICA STATUS")[0].Retrieved_Gtid_Set


def lacks(server, transactions):
    return not server.run(f"SELECT GTID_SUBSET('{transactions}', @@gtid_executed)")[0][0]


def wait_for(server, transactions):
    waiting = f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{transactions}', {PATIENCE})"
    assert server.run(waiting) == [(0,)], server.run("SHOW REPLICA STATUS")
