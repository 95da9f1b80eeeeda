"""The settings of MySQL and MariaDB under which an acknowledged link can be lost.

Each function takes the server's global variables and status, by their names in lower case.
"""

from collections.abc import Iterator, Mapping

from hopline.core.clock import DAY

# A primary should wait at least this long for a replica before it goes on without one.
LEAST_SEMI_SYNC_TIMEOUT = DAY
_LONGEST_TIMEOUT = 2**32 - 1  # milliseconds

_CRASH = "a crash can lose acknowledged links"
_FAILOVER = "a failover can lose acknowledged links"


def crash_risks(state: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each log that a commit does not sync."""
    if state["innodb_flush_log_at_trx_commit"] not in ("1", "3"):
        yield f"{_CRASH}; set innodb_flush_log_at_trx_commit to 1"
    if state.get("log_bin") == "ON" and state.get("sync_binlog") != "1":
        yield f"{_CRASH}; set sync_binlog to 1"


def failover_risks(state: Mapping[str, str], has_standbys: bool) -> Iterator[str]:
    """Yield a sentence for each way in which a commit is acknowledged before a replica has it."""
    # MariaDB and MySQL's older plugin use the older words.
    is_older = state.get("rpl_semi_sync_master_enabled") or "MariaDB" in state["version"]
    primary, replica = ("master", "slave") if is_older else ("source", "replica")
    prefix = f"rpl_semi_sync_{primary}"
    if state.get(f"{prefix}_enabled") != "ON":
        if has_standbys and not has_own_failover(state):
            yield f"replication is asynchronous, so {_FAILOVER}; turn {prefix}_enabled on"
        return
    if state.get(f"{prefix}_status") == "OFF":
        yield f"commits no longer wait for a replica, so {_FAILOVER}; see that one replicates"
    if (timeout := int(state[f"{prefix}_timeout"]) / 1000) < LEAST_SEMI_SYNC_TIMEOUT:
        yield (
            f"commits wait only {timeout:g} s for a replica, and then {_FAILOVER}; "
            f"set {prefix}_timeout to {_LONGEST_TIMEOUT}"
        )
    if state.get(name := f"{prefix}_wait_no_{replica}") == "OFF":
        yield f"commits do not wait while no replica is connected, so {_FAILOVER}; turn {name} on"
    if state.get(name := f"{prefix}_wait_point") == "AFTER_COMMIT":
        yield f"visitors can see a link that a failover then loses; set {name} to AFTER_SYNC"


def has_own_failover(state: Mapping[str, str]) -> bool:
    """Return whether the server is in Group Replication or Galera, which agree on each commit."""
    return bool(state.get("group_replication_group_name")) or state.get("wsrep_on") == "ON"
