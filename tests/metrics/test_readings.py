"""What happens to an edge and to the admin application shows in their metrics."""

import socket
import time
from contextlib import closing

import pytest

from hopline.clicks.queue.spool import Spool
from hopline.core.errors import UnavailableError
from hopline.metrics.models import combined, values_of
from hopline.metrics.prometheus import exposition
from hopline.storage.data_folder import DataFolder
from tests.support.console import Console
from tests.support.metrics import samples_in
from tests.support.waiting import soon

pytestmark = pytest.mark.anyio

METRICS = "http://admin/metrics"


def read(collectors):
    values = combined(values_of(collect()) for collect in collectors)
    return samples_in(exposition(values).decode())


def by_label(collectors, name):
    pairs = ((key.partition(" "), value) for key, value in read(collectors).items())
    return {label: value for (metric, _, label), value in pairs if metric == name and value}


async def test_each_answer_is_counted_by_status_timed_once_and_credited_to_its_tier(edge):
    await edge.create("a", status_code=301)
    await soon(lambda: edge.parts.links._filter.may_hold((0, "nothing")) is False)
    for path in ("/a", "/a", "/a", "/nothing", "/-/health"):
        await edge.visit(path)
    assert (await edge.visit("/a", cookie="c" * 40_000)).status == 431
    assert await edge.recorded() == 3
    assert by_label(edge.parts.collectors, "edge_answers_total") == {
        "200": 1,
        "301": 3,
        "404": 1,
        "431": 1,
    }
    assert by_label(edge.parts.collectors, "hits_total") == {"primary": 1, "memory": 2, "filter": 1}
    figures = read(edge.parts.collectors)
    # What was no request is not timed.
    assert figures["edge_latency_seconds_count"] == 5
    assert (figures["clicks_spooled_total"], figures["cached_links"]) == (3, 1)
    assert "nothing" not in str(figures)


async def test_the_latency_of_a_look_up_includes_its_wait(edge, monkeypatch):
    await edge.create("a")
    await edge.caught_up()
    source = edge.parts.links._primary._source
    load = source.load_with_tombstones
    monkeypatch.setattr(source, "load_with_tombstones", lambda keys: time.sleep(0.03) or load(keys))
    await edge.visit("/a")
    figures = read(edge.parts.collectors)
    assert figures["edge_latency_seconds_count"] == 1
    assert figures["edge_latency_seconds_bucket 0.025"] == 0


async def test_the_feed_s_lag_grows_while_it_cannot_be_read(edge, monkeypatch):
    def fail(*arguments):
        raise UnavailableError("down")

    with monkeypatch.context() as outage:
        outage.setattr(edge.parts.links._follower._feed, "page", fail)
        began = time.monotonic()
        await edge.caught_up()
        assert time.monotonic() - began <= read(edge.parts.collectors)["feed_lag_seconds"]
    ended = time.monotonic()
    await edge.caught_up()
    assert read(edge.parts.collectors)["feed_lag_seconds"] <= time.monotonic() - ended


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"visit_rate": 1, "visit_burst": 1}, "address"),
        ({"edge_rate": 1}, "process"),
        ({"scan_burst": 1, "trusted_proxies": "127.0.0.1"}, "scans"),
    ],
)
async def test_a_refused_visit_is_counted_under_its_limit(edge, limit):
    for _ in range(3):
        await edge.visit("/nothing", x_forwarded_for="203.0.113.9")
    assert by_label(edge.parts.collectors, "limiter_refusals_total") == {limit: 2}


@pytest.mark.parametrize("settings", [{"max_connections": 1}])
async def test_open_connections_are_counted_and_so_is_one_too_many(edge):
    with socket.create_connection(address := ("127.0.0.1", edge.port)):
        await soon(lambda: read(edge.parts.collectors)["edge_connections"] == 1)
        with socket.create_connection(address):
            await soon(lambda: by_label(edge.parts.collectors, "edge_answers_total") == {"503": 1})
    assert by_label(edge.parts.collectors, "limiter_refusals_total") == {"connections": 1}


async def test_what_is_shed_is_counted_by_role(edge, admin, monkeypatch):
    for shedder in (edge.parts.lookups.shedder, admin.shedding.shedder):
        monkeypatch.setattr(shedder, "_room", 0)
        monkeypatch.setattr(shedder, "is_overloaded", True)
    assert ((await edge.visit("/a")).status, admin.shedding.shedder.admits()) == (503, False)
    assert by_label(edge.parts.collectors, "shed_requests_total") == {"edge": 1}
    assert by_label(admin.collectors, "shed_requests_total") == {"admin": 1}


async def test_a_refused_report_is_counted(edge):
    await edge.create("a")
    for _ in range(6):
        await edge.visit("/report", "POST", b"link=sho.rt/a&reason=spam")
    assert by_label(edge.parts.collectors, "limiter_refusals_total") == {"reports": 1}


async def test_the_admin_counts_its_answers_and_refused_sign_ins(admin, api, staff):
    user, stranger = await staff.join("member"), Console(admin)
    form = {"form_token": await stranger.form_token(), "email": user.user["email"], "password": "x"}
    statuses = [(await stranger.post("/sign-in", data=form)).status_code for _ in range(6)]
    await api.get("/links/nothing")
    answers = by_label(admin.collectors, "admin_answers_total")
    assert (statuses.count(429), answers["429"], answers["404"], answers["201"]) == (1, 1, 1, 2)
    assert read(admin.collectors)["admin_latency_seconds_count"] == sum(answers.values())
    assert by_label(admin.collectors, "limiter_refusals_total") == {"sign-ins": 1}


@pytest.mark.parametrize("settings", [{"create_rate": 1}])
async def test_a_refused_creation_is_counted(admin, api):
    for _ in range(3):
        await api.post("/links", json={"url": "https://example.com/"})
    assert by_label(admin.collectors, "limiter_refusals_total") == {"creations": 1}


@pytest.mark.parametrize("settings", [{"cdn": "varnish", "cdn_urls": "http://127.0.0.1:1"}])
async def test_purges_are_counted(admin, monkeypatch, clock):
    def fail(tags):
        raise UnavailableError("down")

    [purger] = admin.worker.purgers
    names = ("purges_total", "purge_failures_total", "purge_backlog")
    purger.purge_cdn()  # finds that every redirect is owed, a moment from now
    for purge, expected in [(fail, [0, 1, 1]), (lambda tags: None, [1, 1, 0])]:
        clock.now += 2
        monkeypatch.setattr(purger._zone, "purge", purge)
        purger.purge_cdn()
        assert [read(admin.worker.collectors)[name] for name in names] == expected


async def test_stored_clicks_are_counted(admin, edge):
    await edge.create("a")
    for _ in range(2):
        await edge.visit("/a")
    await edge.hand_over(admin)
    readings = read(admin.worker.collectors)
    assert {name: value for name, value in readings.items() if value} == {"clicks_stored_total": 2}


async def test_a_scrape_needs_a_key_with_its_permission(api, staff):
    scraper, moderator = await staff.join_with("metrics:read"), await staff.join("moderator")
    assert (await api.get(METRICS, headers={"Authorization": ""})).status_code == 401
    assert await moderator.status("GET", METRICS) == 403
    assert await scraper.status("POST", METRICS) == 405
    answer = await scraper("GET", METRICS)
    assert (answer.status_code, answer.headers["cache-control"]) == (200, "private, no-store")
    assert answer.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"


async def test_a_scrape_measures_the_spool_and_does_without_a_broken_one(api, installation):
    async def scrape():
        samples = samples_in((await api.get(METRICS)).raise_for_status().text)
        assert samples.pop("disk_free_bytes") > 0
        return samples

    path = DataFolder(installation.data).spool
    assert (await scrape(), path.exists()) == ({}, False)
    with closing(Spool(path, installation.spool_size)) as spool:
        for _ in range(3):
            spool.append(bytes(1_000_000))
        spool.acknowledge(spool.peek(1))
    assert await scrape() == {
        "spool_batches": 2,
        "spool_bytes": pytest.approx(2_000_000, rel=0.02),
        "spool_limit_bytes": installation.spool_size,
        "spool_wait_seconds": 0,
    }
    path.write_bytes(b"no database" * 1000)
    assert await scrape() == {}
