"""After an erasure, no file and no server of a running installation has the link's data."""

import uuid
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest
from psycopg import sql
from redis import Redis

from hopline.clicks.clickhouse.server import SingleServer
from hopline.clicks.clickhouse.tables import DEFINITIONS
from hopline.core.service_urls import CLICKHOUSE_SCHEMES, ServiceUrl
from tests.support import redis
from tests.support.processes import Server
from tests.support.waiting import eventually

# Each is one word that compression leaves in one piece.
TARGET, OLD_TARGET, TITLE, TAG, REFERRER = SECRETS = (
    "zqxjtarget",
    "wvkearlier",
    "jxqheading",
    "kzvlabel",
    "qwzsource",
)


def make_links(server):
    """Creates a link with a history of edits and clicks, among others that must stay."""
    for _ in range(30):
        server.create()
    link = server.create(f"https://example.com/{OLD_TARGET}", code="gone", title=TITLE, tags=[TAG])
    server.create(code="kept")
    edit = {"url": f"https://example.com/{TARGET}"}
    server.api.patch("/links/gone", json=edit).raise_for_status()
    referrer = f"https://{REFERRER}.example/"
    for code, referer in (("gone", referrer), ("kept", "https://kept.example/")):
        assert server.visit(f"/{code}", referer=referer).status == 302
    logged = {"id": uuid.uuid4().hex, "code": "gone", "time": link["created_at"]}
    server.api.post("/clicks", json={"clicks": [logged | {"referer": referrer}]}).raise_for_status()
    eventually(lambda: server.api.get("/stats", params={"tag": TAG}).json()["clicks"] == 2)
    eventually(lambda: server.stats()["clicks"] == 3)


def erase(server):
    # This click is still on its way when the link is erased.
    assert server.visit("/gone", referer=f"https://{REFERRER}.example/").status == 302
    server.api.delete("/links/gone", params={"erase": "true"}).raise_for_status()
    assert_only_the_other_link_is_left(server)


def assert_only_the_other_link_is_left(server):
    assert server.stats()["referrers"] == [{"name": "kept.example", "clicks": 1}]
    assert [click["code"] for click in server.api.get("/clicks").json()["items"]] == ["kept"]


def secrets_in(content):
    return {secret for secret in SECRETS if secret.encode() in content}


def files_of(folder):
    """Returns the bytes of all files below a folder, the servers' logs among them."""
    content = b""
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            content += file.read_bytes()
    return content


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_data_folder_and_the_log_keep_nothing(tmp_path, is_killed):
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path))
        make_links(server)
        assert secrets_in(files_of(tmp_path)) == set(SECRETS)
        erase(server)
        if is_killed:
            server.kill()
            server = stack.enter_context(Server(tmp_path))
        eventually(lambda: not secrets_in(files_of(tmp_path)))
        assert_only_the_other_link_is_left(server)
        assert server.visit("/kept").status == 302
        eventually(lambda: server.stats()["clicks"] == 2)
    assert not secrets_in(files_of(tmp_path))
    assert '"level": "error"' not in server.log


def rows_of_postgresql(url):
    with psycopg.connect(url) as connection:
        listed = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        queries = [
            sql.SQL("SELECT * FROM {}").format(sql.Identifier(table))
            for (table,) in connection.execute(listed).fetchall()
        ]
        return repr([connection.execute(query).fetchall() for query in queries]).encode()


def rows_of_clickhouse(url):
    """Without FINAL, this also has the rows that a newer one only hides."""
    with closing(SingleServer(ServiceUrl.parse(url, CLICKHOUSE_SCHEMES))) as server:
        return repr([server.rows(f"SELECT * FROM {table}") for table in DEFINITIONS]).encode()


def values_of_redis(server):
    with closing(Redis("127.0.0.1", server.port)) as client:
        client.config_set("rdbcompression", "no")
        return b"".join(key + (client.dump(key) or b"") for key in client.scan_iter(count=1000))


def test_the_servers_of_a_cluster_keep_nothing(tmp_path, postgresql, clickhouse):
    with redis.single() as cache, clickhouse.database() as clicks_url:
        links_url = postgresql.new_url()

        def found():
            servers = rows_of_postgresql(links_url), rows_of_clickhouse(clicks_url)
            return list(map(secrets_in, (*servers, values_of_redis(cache), files_of(tmp_path))))

        urls = {"database_url": links_url, "clickhouse_url": clicks_url, "redis_url": cache.url}
        with Server(tmp_path, **urls) as server:
            make_links(server)
            eventually(lambda: TARGET in found()[2])
            assert found()[:2] == [{TARGET, OLD_TARGET, TITLE, TAG}, {TAG, REFERRER}]
            erase(server)
            eventually(lambda: not any(found()))
            assert_only_the_other_link_is_left(server)
    assert '"level": "error"' not in server.log
