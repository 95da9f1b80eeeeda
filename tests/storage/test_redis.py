import socket
import traceback
from contextlib import closing
from functools import partial

import pytest

from hopline.core.errors import SetupError, UnavailableError
from hopline.storage.redis import RedisServer
from hopline.storage.redis_reads import GroupReader
from tests.support import redis
from tests.support.ports import free_port
from tests.support.queues import patiently
from tests.support.servers import make_certificate
from tests.support.waiting import PATIENCE, eventually


def count(url, timeout=PATIENCE):
    with closing(RedisServer(redis.parsed(url), timeout)) as server, server.connected() as client:
        return client.incr("count")


def test_a_url_gives_the_user_the_password_and_the_database():
    with redis.single("user default off", "user edge on >p@ss/word ~* +@all") as node:
        url = f"redis://edge:p%40ss%2Fword@127.0.0.1:{node.port}"
        assert [count(url), count(f"{url}/0"), count(f"{url}/3")] == [1, 2, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("requirepass other", "invalid username-password"),
        ('rename-command AUTH ""', "unknown|not enabled"),
    ],
)
@pytest.mark.parametrize("scheme", ["redis", "redis+cluster", "redis+sentinel"])
def test_a_refused_password_stays_out_of_the_error(line, cause, scheme):
    password = "hunter2" * 30
    path = f"main?sentinel_password={password}" if "sentinel" in scheme else ""
    with redis.single(line) as node, pytest.raises(UnavailableError, match=cause) as refusal:
        count(f"{scheme}://:{password}@127.0.0.1:{node.port}/{path}")
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_tls_trusts_only_a_known_certificate(tmp_path):
    (certificate, key), port = make_certificate(tmp_path), free_port()
    files = [f"tls-cert-file {certificate}", f"tls-key-file {key}"]
    with redis.single(f"tls-port {port}", "tls-auth-clients no", *files):
        assert count(f"rediss://127.0.0.1:{port}?ca={certificate}") == 1
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            count(f"rediss://127.0.0.1:{port}")
        with pytest.raises(UnavailableError, match="No such file"):
            count(f"rediss://127.0.0.1:{port}?ca={tmp_path}/missing.pem")


def test_a_plain_url_of_one_node_reaches_the_whole_cluster():
    with redis.cluster(size=2) as cluster:
        assert [count(node.url) for node in cluster.nodes] == [1, 2]


def test_a_clusters_new_primary_is_found_unaided():
    bus = free_port()
    with (
        redis.cluster(size=1) as cluster,
        redis.single("cluster-enabled yes", f"cluster-port {bus}") as replica,
        closing(
            RedisServer(url := redis.parsed(f"{cluster.url},127.0.0.1:{replica.port}"), PATIENCE)
        ) as server,
        closing(RedisServer(url, PATIENCE)) as read_from,
    ):
        read = partial(GroupReader(read_from).read, [[b"count"]])

        def increment():
            with server.connected() as client:
                return client.incr("count")

        [primary] = cluster.nodes
        primary.ask("CLUSTER", "MEET", "127.0.0.1", replica.port, bus)
        name = primary.ask("CLUSTER", "MYID")
        eventually(lambda: name in replica.ask("CLUSTER", "NODES"))
        # A replica that has not yet heard of its primary's slots would take over none.
        eventually(lambda: replica.ask("CLUSTER", "SLOTS"))
        replica.ask("CLUSTER", "REPLICATE", name)
        eventually(replica.is_replicating)
        assert (patiently(increment), patiently(read)) == (1, [b"1"])
        eventually(lambda: b"db0:keys=1" in replica.ask("INFO", "keyspace"))
        primary.kill()
        replica.ask("CLUSTER", "FAILOVER", "TAKEOVER")
        assert (patiently(increment), patiently(read)) == (2, [b"2"])


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_cluster_in_which_no_node_claims_a_slot_is_an_outage_with_recovery(is_connected):
    """A node answers so for a moment in a failover, and redis-py then raises `IndexError`."""
    with (
        redis.cluster(size=1) as cluster,
        closing(RedisServer(redis.parsed(cluster.url), PATIENCE)) as server,
    ):

        def ask():
            with server.connected() as client:
                return client.set("key", "value") and client.publish("channel", "") == 0

        [node] = cluster.nodes
        assert not is_connected or ask()
        node.ask("CLUSTER", "DELSLOTSRANGE", 0, redis.SLOTS - 1)
        for _ in range(3):
            with pytest.raises(UnavailableError):
                ask()
        node.ask("CLUSTER", "ADDSLOTSRANGE", 0, redis.SLOTS - 1)
        assert patiently(ask)


def test_a_bug_in_hoplines_own_code_is_not_taken_for_an_outage():
    with (
        redis.single() as node,
        closing(RedisServer(redis.parsed(node.url), PATIENCE)) as server,
        pytest.raises(IndexError),
        server.connected() as client,
    ):
        client.keys()[0]


def test_a_plain_url_of_a_sentinel_is_told_what_to_write():
    with (
        redis.single("appendonly no", arguments=["--sentinel"]) as node,
        pytest.raises(UnavailableError, match=r"write redis\+sentinel://"),
    ):
        count(node.url)


@pytest.mark.parametrize("url", ["redis://{}", "redis+cluster://{}", "redis+sentinel://{}/main"])
def test_a_silent_server_is_tried_once(url):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with pytest.raises(UnavailableError, match="Timeout"):
            count(url.format(f"127.0.0.1:{silent.getsockname()[1]}"), timeout=0.1)
        silent.accept()[0].close()
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://127.0.0.1/clicks", "as a number"),
        ("redis://127.0.0.1:1,127.0.0.1:2", "to name several servers"),
        ("redis://127.0.0.1?colour=x", "no options but"),
        ("rediss://127.0.0.1?ssl_cert_reqs=maybe", "none, optional or required"),
        ("unix://run/redis.sock", "whole path"),
        ("redis://127.0.0.1?ca=ca.pem", "must start with rediss"),
        ("redis+sentinel://127.0.0.1", "must name the primary"),
        ("redis+cluster://127.0.0.1/1", "cannot name a database"),
    ],
)
def test_a_url_that_cannot_work_is_refused_at_once(url, advice):
    with pytest.raises(SetupError, match=advice):
        RedisServer(redis.parsed(url), 1)
