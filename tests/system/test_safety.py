"""The worker's part in safety, in real processes."""

import time

from tests.support.outside import GOOGLE_KEY, Google, serve_outside
from tests.support.processes import Server
from tests.support.waiting import eventually


def test_a_block_reaches_every_edge(edges):
    path = f"/{edges[0].create('https://blocked-everywhere.example/')['code']}"
    assert {edge.visit(path).status for edge in edges} == {302}
    block = {"kind": "domain", "value": "blocked-everywhere.example"}
    edges[0].api.post("/blocks", json=block).raise_for_status()
    eventually(lambda: {edge.visit(path).status for edge in edges} == {403})


def test_the_worker_follows_a_feed_and_google_by_itself_and_logs_no_key(tmp_path):
    feed = tmp_path / "feed.txt"
    with serve_outside() as outside:
        google = outside.answer = Google(time.time)
        settings = {"threat_feeds": feed, "threat_feed_interval": "1s", "recheck_rate": 6000}
        settings |= {"web_risk_key": GOOGLE_KEY, "google_url": outside.url}
        with Server(tmp_path, **settings) as server:
            for code in ("listed", "suspected"):
                server.create(f"https://{code}.example/", code=code)
            google.listed.add("suspected.example/")
            feed.write_text("listed.example\n")
            eventually(lambda: server.visit("/listed").status == 403)
            eventually(lambda: "Google" in server.visit("/suspected").text)
            google.status = 403
            server.create()
        assert ("answered 403" in server.log, GOOGLE_KEY in server.log) == (True, False)
    with Server(tmp_path, "edge") as edge:
        assert edge.visit("/listed").status == 403
