"""What `hopline doctor` says about signing in, the search index and ClickHouse's shards."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

from hopline.links.store.text_index.engines import SqliteIndex
from hopline.links.store.text_index.writer import IndexWriter
from hopline.ops.doctor import Verdict, examine
from hopline.settings import Settings
from hopline.storage.schema import changes
from tests.support.ports import free_port

CONSOLE = "https://links.example.com/console"


@pytest.fixture
def findings(tmp_path):
    def about(subject, **settings):
        found = examine(Settings(data=tmp_path, **settings))
        return [(each.verdict, each.text) for each in found if each.subject == subject]

    return about


@pytest.fixture
def issuer():
    """A stand-in for a provider, which has only its metadata. Sign-ins are tested on a real one."""

    class Metadata(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.startswith("/.well-known/") else 404)
            self.end_headers()
            metadata = {"issuer": url, "authorization_endpoint": f"{url}/authorize"}
            self.wfile.write(json.dumps(metadata).encode())

    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield url
        server.shutdown()


def test_settings_that_would_strand_or_expose_users_get_a_warning(findings, issuer):
    assert findings("signing in") == findings("signing in", admin_url=CONSOLE) == []
    for settings, advice in [
        ({"oidc_issuer": issuer, "oidc_client_id": "hopline"}, "set ADMIN_URL"),
        ({"admin_url": "http://links.example.com"}, "lacks https"),
        ({"password_sign_in": False}, "nobody can use the console"),
    ]:
        [(verdict, text)] = findings("signing in", **settings)
        assert verdict is Verdict.WARNING
        assert advice in text


def test_the_provider_is_asked_for_its_metadata(findings, issuer):
    settings = {"admin_url": CONSOLE, "oidc_client_id": "hopline"}
    [(verdict, text)] = findings("single sign-on", oidc_issuer=issuer, **settings)
    assert verdict is Verdict.OK
    assert text.endswith(f"{CONSOLE}/sign-in/sso/callback")
    [(verdict, _)] = findings("single sign-on", oidc_issuer=f"{issuer}/realm", **settings)
    assert verdict is Verdict.FAILED


def test_the_mail_server_is_tried_and_its_password_never_shown(findings):
    server = Controller(Sink(), "127.0.0.1", port := free_port())

    def mail(login=""):
        url = f"smtp://{login}127.0.0.1:{port}"
        [finding] = findings("mail", smtp_url=url, mail_from="links@example.com")
        return finding

    server.start()
    try:
        assert mail()[0] is Verdict.OK
        verdict, text = mail("hopline:hunter2@")
    finally:
        server.stop()
    assert verdict is Verdict.FAILED
    assert "hunter2" not in text
    assert mail()[0] is Verdict.FAILED


def test_a_search_index_that_is_behind_or_impossible_gets_a_warning(findings, sqlite, monkeypatch):
    with sqlite.writing() as connection:
        connection.execute(changes.update().values(position=60_000))
    [(verdict, text)] = findings("search index")
    assert (verdict, "60,000 links behind" in text) == (Verdict.WARNING, True)
    IndexWriter(sqlite).index_next()
    assert findings("search index") == [(Verdict.OK, "searches can use it")]
    monkeypatch.setattr(SqliteIndex, "obstacle", lambda *_: "it lacks FTS5")
    warning = "a search reads every link, because it lacks FTS5"
    assert findings("search index") == [(Verdict.WARNING, warning)]


def test_each_shard_of_clickhouse_is_reported_and_one_that_is_down_fails(findings, clickhouse):
    with clickhouse.cluster(shards=2) as cluster:
        settings = {"clickhouse_url": cluster.url(), "clickhouse_cluster": cluster.name}
        assert [verdict for verdict, _ in findings("click store", **settings)] == [Verdict.OK] * 3
        with cluster.down("shard2"):
            first, second, _ = findings("click store", **settings)
    assert first == (Verdict.OK, f"shard 1: {cluster.url()} has 0 rows of clicks")
    assert second[0] is Verdict.FAILED
    assert second[1].startswith(f"shard 2: {cluster.url('shard2')} fails")
