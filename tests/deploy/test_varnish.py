"""deploy/varnish/hopline.vcl in a real Varnish."""

import asyncio
import http.client
from contextlib import ExitStack, closing
from functools import partial

import pytest

from hopline.clicks.models.batches import Batch
from hopline.core.errors import UnavailableError
from hopline.links.models import REDIRECT_STATUSES
from tests.support import processes
from tests.support.cdns import run_purgers
from tests.support.edge import TARGET
from tests.support.ports import free_port
from tests.support.prerequisites import require_address
from tests.support.varnish import is_hit, varnish
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.anyio

OTHER = "https://example.com/other"
LONGEST = "https://example.com/".ljust(8192, "x")


@pytest.fixture
def ports():
    """Of two nodes. The first is down unless a test starts it."""
    return free_port(), free_port()


@pytest.fixture
def settings(ports):
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    return {"cdn": "varnish", "cdn_urls": urls, "trusted_proxies": "127.0.0.1"}


@pytest.fixture
async def start_node(edge):
    """The edge is on the test's loop, which must not stop while Varnish probes it."""
    with ExitStack() as nodes:
        yield lambda port: asyncio.to_thread(nodes.enter_context, varnish(edge.port, port=port))


@pytest.fixture
async def node(start_node, ports):
    return await start_node(ports[1])


@pytest.fixture
def visit(node):
    return partial(asyncio.to_thread, node.visit, host="sho.rt")


async def test_only_a_link_that_opts_in_is_kept_and_for_every_visitor_alike(edge, visit):
    for status in REDIRECT_STATUSES:
        await edge.create(f"s{status}", LONGEST, status_code=status, cache_seconds=600)
        first = await visit(f"/s{status}", cookie="a=1")
        again = await visit(f"/s{status}?from=mail", cookie="a=2", authorization="Basic eA==")
        assert (is_hit(first), is_hit(again), "surrogate-key" in again.headers) == (0, 1, 0)
        assert (again.status, again.location) == (status, LONGEST)
        browser_age = 600 if status in (301, 308) else 0
        assert again.headers["cache-control"] == f"private, max-age={browser_age}"
    assert await edge.recorded() == 5
    assert (await visit("/s302", host="preview.sho.rt")).status == 200
    assert (await visit("/s302", "POST", b"a=1")).status == 405
    assert (await visit("/s308", "PROPFIND")).status == 308

    await edge.create("ordinary")
    await edge.create("query", LONGEST, forward_query=True)
    for path in ("/ordinary", "/none", "/s302+", "/-/ready", "/robots.txt") * 2:
        assert not is_hit(await visit(path))
    for query in ("a" * 8192, "b"):
        assert (await visit(f"/query?{query}")).location == f"{LONGEST}?{query}"

    await edge.create("once", max_clicks=1)
    assert [(await visit("/once", how)).status for how in ("HEAD", "GET", "GET")] == [200, 302, 410]


async def test_no_grace_outlives_an_expiry(edge, visit, clock):
    await edge.create("brief", cache_seconds=600, expires_at="2027-01-15T08:00:01Z")
    assert (await visit("/brief")).status == 302
    clock.now += 1
    await asyncio.sleep(1.05)  # Varnish keeps real time
    assert (await visit("/brief")).status == 410


async def test_each_node_is_purged_and_prewarmed_by_itself(
    admin, api, edge, node, visit, start_node, ports, clock
):
    work = partial(run_purgers, admin.worker.purgers, clock)
    work(60)
    codes = "abcdefghijk"  # so that one tag starts with another
    for code in codes:
        await edge.create(code, cache_seconds=600)
        await visit(f"/{code}")
    await edge.edit("/links/a", url=OTHER)
    await api.delete("/links/b")
    await edge.caught_up()
    work(1)
    answers = [await visit(f"/{code}") for code in codes]
    assert [answer.location for answer in answers] == [OTHER, None] + [TARGET] * 9
    assert list(map(is_hit, answers)) == [False] * 2 + [True] * 9
    assert [purger.backlog for purger in admin.worker.purgers] == [3, 0]

    await edge.create("活动", cache_seconds=600)
    clicks, path = await edge.recorded(), "/%E6%B4%BB%E5%8A%A8"
    prewarm = partial(asyncio.to_thread, admin.worker.backends.cdn.prewarm, f"https://sho.rt{path}")
    with pytest.raises(UnavailableError, match=f"{ports[0]}: ConnectError"):
        await prewarm()
    assert is_hit(await visit(path))
    late = await start_node(ports[0])
    await prewarm()
    assert is_hit(late.visit(path, host="sho.rt"))
    assert await edge.recorded() == clicks

    await api.post("/blocks", json={"kind": "domain", "value": "example.com"})
    await edge.caught_up()
    work(9)
    for each in (node, late):
        assert (await asyncio.to_thread(each.visit, path, host="sho.rt")).status == 403


async def test_only_a_worker_may_purge_and_a_visitor_is_known_by_its_own_address(edge, node, visit):
    def from_outside(method, path, **headers):
        outside = (require_address("127.0.0.2"), 0)
        with closing(http.client.HTTPConnection("127.0.0.1", node.port, PATIENCE, outside)) as to:
            to.request(method, path, headers={"Host": "sho.rt"} | headers)
            return to.getresponse().status

    await edge.create(cache_seconds=600)
    await visit("/a")
    assert from_outside("PURGE", "/", **{"Surrogate-Key": "hopline"}) == 403
    proxied = await visit("/", "PURGE", surrogate_key="hopline", x_forwarded_for="192.0.2.1")
    assert proxied.status == 403
    for tags in (None, ".*", "hopline && obj.status > 0"):
        assert (await visit("/", "PURGE", surrogate_key=tags)).status == 400
    most = " ".join(f"hopline-{10**12 + n}" for n in range(200))
    assert (await visit("/", "PURGE", surrogate_key=most)).status == 200
    assert is_hit(await visit("/a"))

    await edge.create("b")
    await asyncio.to_thread(from_outside, "GET", "/b", **{"X-Forwarded-For": "192.0.2.1"})
    await visit("/b", x_forwarded_for="192.0.2.1")
    await edge.recorded()
    addresses = [each for batch in edge.batches for each in Batch.decode(batch).addresses]
    assert addresses[1:] == [bytes([127, 0, 0, 2]), bytes([192, 0, 2, 1])]


def test_real_servers_purge_after_a_crash_and_lose_no_visit_with_an_edge(tmp_path):
    port = free_port()
    settings = {"cdn": "varnish", "cdn_urls": f"http://127.0.0.1:{port}"}
    with (
        processes.Server(tmp_path, **settings) as server,
        processes.Server(tmp_path, "edge", cdn="varnish") as other_edge,
        varnish(server.port, other_edge.port, port=port) as node,
    ):
        server.create(TARGET, code="a", cache_seconds=600)
        server.create(TARGET, code="ordinary")
        eventually(lambda: is_hit(node.visit("/a")))
        server.api.patch("/links/a", json={"url": OTHER}).raise_for_status()
        server.kill()
        assert {node.visit("/ordinary").location for _ in range(20)} == {TARGET}
        eventually(lambda: "sick" in node.admin("backend.list"))
        with processes.Server(tmp_path, "admin", **settings):
            eventually(lambda: node.visit("/a").location == OTHER)
