import re
import socket
import time
from contextlib import closing

import pytest

from hopline.clicks.models.batches import Batch
from hopline.clicks.queue.spool import Spool
from hopline.metrics import models as metrics
from hopline.metrics.health import MAX_SPOOL_WAIT
from hopline.metrics.models import Histogram, HostSnapshot, ProcessSnapshot, values_of
from hopline.metrics.service import LOST_AFTER
from hopline.metrics.store import MetricsFile
from hopline.storage.data_folder import DataFolder
from hopline.wiring import metrics as wiring
from hopline.wiring.child import SUPERVISOR_ID
from tests.support import redis
from tests.support.console import text_of
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture
def metrics_file(installation):
    with (folder := DataFolder(installation.data)).holding_metrics_file(SUPERVISOR_ID):
        yield MetricsFile(folder.metrics_file(SUPERVISOR_ID))


def post(metrics_file, total, recent):
    # In the future, so that it does not fall silent on a slow machine.
    metrics_file.post(
        0, ProcessSnapshot("edge", time.monotonic() + PATIENCE, values_of(total), values_of(recent))
    )


def figure(page, name):
    return re.search(f'id="{name}">(.*?)<', page.text)[1]


def verdicts(page):
    return re.findall(r'class="notice .*?<span>(.*?)</span>', page.text, re.DOTALL)


async def test_it_shows_the_last_minute_and_the_totals_and_says_what_it_covers(
    console, metrics_file
):
    (latency := Histogram()).observe(0.0002)
    total = {metrics.EDGE_ANSWERS: {"302": 12345, "404": 9}, metrics.FEED_LAG: 0.0873}
    post(
        metrics_file,
        total,
        {metrics.EDGE_ANSWERS: {"302": 1200}, metrics.EDGE_LATENCY: latency.read()},
    )
    page = await console.get("/status")
    shown = [figure(page, name) for name in ("answers", "latency", "lag", "hot")]
    assert shown == ["1,200", "≤ 0.25 ms", "87.3 ms", "–"]
    assert "302 1,200 12,345 404 0 9" in text_of(page)
    assert "Only the processes that were started with this console" in text_of(page)
    assert verdicts(page) == ["All is well."]
    assert figure(await console.get("/status?lang=zh-CN"), "lag") == "87.3 毫秒"


async def test_it_warns_of_what_needs_an_operator(console, metrics_file):
    (latency := Histogram()).observe(60)
    recent = {metrics.CLICKS_DROPPED: 1, metrics.EDGE_LATENCY: latency.read()}
    post(metrics_file, {metrics.FEED_LAG: 61}, recent)
    metrics_file.post(1, ProcessSnapshot("edge", time.monotonic() - PATIENCE, {}, {}))
    text = text_of(await console.get("/status"))
    for words in ("being dropped", "cannot follow", "Silent: Edge × 1", "> 2.5 s", "61 s"):
        assert words in text


@pytest.mark.parametrize(
    ("recent", "words"),
    [
        ({metrics.EDGE_ANSWERS: {"503": 1200, "404": 5}}, "Visitors are getting errors: 1,200 in"),
        ({metrics.ADMIN_ANSWERS: {"500": 2, "401": 5}}, "the API are failing: 2 in"),
        ({metrics.FAILURES: {"store_clicks": 1}}, "Clicks cannot be stored"),
        ({metrics.FAILURES: {"archive_links": 1}}, "under: archive_links"),
        ({metrics.PURGE_FAILURES: 1}, "The CDN cannot be purged"),
    ],
)
async def test_the_top_line_names_a_trouble_until_a_minute_after_it(
    console, metrics_file, recent, words
):
    post(metrics_file, recent, recent)
    [verdict] = verdicts(await console.get("/status"))
    assert words in verdict
    post(metrics_file, recent, {})
    assert verdicts(await console.get("/status")) == ["All is well."]


async def test_the_gravest_trouble_comes_first(console, metrics_file):
    post(metrics_file, {}, {metrics.PURGE_FAILURES: 1, metrics.EDGE_ANSWERS: {"503": 1}})
    first, second = verdicts(await console.get("/status"))
    assert ("Visitors" in first, "CDN" in second) == (True, True)


async def test_clicks_that_nobody_takes_from_the_spool_are_a_trouble(
    console, metrics_file, installation, clock
):
    with closing(Spool(DataFolder(installation.data).spool, 1 << 30)) as spool:
        spool.append(Batch.of([clock(), 1, bytes(4), b"", b"", b"", 0]).encode())
    assert verdicts(await console.get("/status")) == ["All is well."]
    clock.now += MAX_SPOOL_WAIT + 1
    assert "Clicks cannot be stored" in verdicts(await console.get("/status"))[0]


async def test_a_full_disk_is_a_trouble(console, metrics_file, monkeypatch):
    monkeypatch.setattr("hopline.metrics.health.MIN_FREE_BYTES", 1 << 60)
    [verdict] = verdicts(await console.get("/status"))
    assert f"is full, or nearly so, on {socket.gethostname()}" in verdict


async def test_an_unnamed_proxy_gets_advice_and_is_no_trouble(console, metrics_file):
    post(metrics_file, {metrics.UNNAMED_PROXY: 1}, {})
    verdict, advice = verdicts(await console.get("/status"))
    assert (verdict, "TRUSTED_PROXIES" in advice) == ("All is well.", True)


async def test_it_needs_its_permission(console_of, staff, metrics_file):
    for user, status in (
        (await staff.join("moderator"), 403),
        (await staff.join_with("metrics:read"), 200),
    ):
        assert (await (await console_of(user)).get("/status")).status_code == status


class TestWithRedis:
    @pytest.fixture
    def node(self, monkeypatch):
        monkeypatch.setattr(wiring, "REGISTRY_TIMEOUT", PATIENCE)
        with redis.single() as node:
            yield node

    @pytest.fixture
    def installation(self, installation, node):
        return installation.model_copy(update={"redis_url": redis.parsed(node.url)})

    async def test_an_installation_without_an_edge_is_not_well(self, console, metrics_file):
        assert verdicts(await console.get("/status")) == [
            "No edge is running, so no link redirects."
        ]

    async def test_it_covers_all_machines_while_it_can(
        self, console, metrics_file, installation, node, clock
    ):
        post(metrics_file, *[answers := {metrics.EDGE_ANSWERS: {"302": 5}}] * 2)
        values = values_of(answers)
        with wiring.open_host_registry(installation, clock) as registry:
            registry.post(HostSnapshot(SUPERVISOR_ID, "this one", clock(), values, values))
            registry.post(HostSnapshot("b", "<b>other", clock(), values, values))
            registry.post(HostSnapshot("c", "killed", clock() - LOST_AFTER - 1, values, values))
        page = await console.get("/status")
        assert (figure(page, "answers"), "&lt;b&gt;other" in page.text) == ("10", True)
        assert re.search("All machines.*killed Silent since", text_of(page))
        node.kill()
        page = await console.get("/status")
        assert figure(page, "answers") == "5"
        assert re.search("Only the processes.*Redis does not answer", text_of(page))
