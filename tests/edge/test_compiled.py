"""The compiled path says what Python says, and counts what Python counts."""

import asyncio
import fcntl
import random
import socket
from contextlib import closing
from datetime import UTC, datetime

import pytest

from fuzz.inputs import reworded, stretched
from fuzz.targets.compiled import LINKS, WORDS, pairs_in
from hopline.cache.memory import REFRESH_AFTER
from hopline.clicks.models.batches import Batch
from hopline.clicks.queue.click_file import FULL_BYTES, ClickFile, recover_click_files
from hopline.wiring.edge import read_port
from tests.support.compiled import require_compiled_path
from tests.support.edge import TARGET
from tests.support.visitors import Visitor, request
from tests.support.waiting import PATIENCE, soon

CODES = [*LINKS, "shop/tea", "A", "a/", "a+", "%61", "unknown", "", "-/health", '"<>\\^`{|}']
QUERIES = [
    "",
    "?",
    "?x=1",
    "?utm_source=sms&b=%20",
    "?hl_qr=1",
    "?blocked",
    "?a?b",
    "?a#b",
    '?"<{|',
]
USUAL_HEADERS = [
    "Connection: keep-alive",
    "connection:Keep-Alive",
    "Connection: close",
    "Accept: */*",
    "User-Agent: Mozilla/5.0 (iPhone) MicroMessenger/8.0",
    "user-agent: Twitterbot/1.0",
    f"User-Agent: {'long ' * 150}one",
    "Referer: https://t.example/a",
    "Referer:",
    "Accept-Language: de-DE,de;q=0.9",
    "X-Forwarded-For: 192.0.2.7",
    "X-Forwarded-For: 192.0.2.7, 10.0.0.2",
    "X-Forwarded-For: 192.0.2.007",
    "X-Forwarded-For: [2001:db8::2]:80",
    "X-Forwarded-For:",
    "X-Country: CN",
    "CF-Ray: 1",
    "CDN-Loop: cloudflare",
]
ODD_HEADERS = [
    *("Connection: CLOSE", "Connection: keep-alive, close", "Connection:", f"{'N' * 65}: b"),
    *("Connection: Close", "Proxy-Connection: close"),
    *("Connection: upgrade\r\nUpgrade: h2c", "Content-Length: 0", "Content-Length: 5"),
    *("Transfer-Encoding: chunked", "Expect: 100-continue", "Sec-Purpose: prefetch"),
    *("Host: sho.rt", "Referer: https://t.example/ ", "Referer:\thttps://t.example/", "A b: c"),
    *("User-Agent: a\r\n folded", "Referer: https://t.example/é", ": empty", "Accept : */*"),
    *(
        "A: b\nC: d",
        "A: b\rc",
        "A: \0",
        "A: \x7f",
        f"Cookie: {'c' * 5000}",
        "A: b\r\n" * 60 + "C: d",
    ),
]


def some_request(chance):
    """Return a request that is usual more often than not, and otherwise odd in some way."""

    def mostly(usual, *others):
        return usual if chance.random() < 0.93 else chance.choice(others)

    code = chance.choice(CODES if chance.random() < 0.4 else ["a", "moved", "bare", "own"])
    query = chance.choice(QUERIES) if chance.random() < 0.5 else ""
    line = f"{mostly('GET', 'HEAD', 'POST', 'get')} /{code}{query} HTTP/{mostly('1.1', '1.0', '2')}"
    host = mostly("sho.rt", "SHO.RT", "preview.sho.rt", "", "a,b")
    headers = [f"Host: {host}", *chance.sample(USUAL_HEADERS, chance.randrange(4))]
    headers += mostly([], *([each] for each in ODD_HEADERS))
    chance.shuffle(headers)
    data = "\r\n".join([line, *headers, "", ""]).encode()
    return stretched(reworded(data, WORDS, chance)) if chance.random() < 0.1 else data


def some_packets(chance):
    """Return the packets of one connection: whole requests, split ones and pipelined ones."""
    packets = []
    for _ in range(chance.randrange(1, 8)):
        data, way = some_request(chance), chance.random()
        cut = chance.choice([1, 2, len(data) - 1, len(data) - 2, chance.randrange(len(data))])
        if way < 0.1:
            packets += [data[:cut], data[cut:]]
        elif way < 0.2 and packets:
            packets[-1] += data
        elif way < 0.3 and packets:
            packets[-1] += data[:cut]
            packets += chance.choice([[data[cut:]], []])
        else:
            packets.append(data)
    return packets


def test_both_paths_give_the_same_bytes_and_clicks_for_any_requests(tmp_path):
    require_compiled_path()
    chance = random.Random(1)
    with pairs_in(tmp_path) as (pairs, run):
        for pair in pairs:
            answered = sum(run(pair.compare(some_packets(chance), chance)) for _ in range(700))
            assert answered > 300, "the comparison means little if Python answers nearly all"


@pytest.fixture
def is_compiled():
    return True


async def by_module(edge, path="/a", **headers):
    """Visit a path, and return the answer with whether the module gave it."""
    meter = edge.parts.server_state.batcher.meter
    read_port(edge.parts.server_state)
    before, answer = meter.compiled, await edge.visit(path, **headers)
    read_port(edge.parts.server_state)
    return answer.location or answer.status, meter.compiled > before


@pytest.mark.anyio
async def test_python_serves_a_cold_links_first_visitor_and_the_module_the_next(api, edge):
    await edge.create()
    assert [await by_module(edge) for _ in range(2)] == [(TARGET, False), (TARGET, True)]
    await edge.edit("/links/a", url=(new := "https://example.com/new"))
    assert [await by_module(edge) for _ in range(2)] == [(new, False), (new, True)]

    await api.post("/blocks", json={"kind": "domain", "value": "other.example"})
    await edge.caught_up()
    assert [await by_module(edge) for _ in range(2)] == [(new, False), (new, True)]
    await api.post("/blocks", json={"kind": "domain", "value": "example.com"})
    await edge.caught_up()
    assert [await by_module(edge) for _ in range(2)] == [(403, False)] * 2
    assert await edge.recorded() == 6


@pytest.mark.anyio
async def test_the_module_leaves_an_old_entry_and_an_expired_link_to_python(edge, clock):
    await edge.create(
        expires_at=datetime.fromtimestamp(clock() + 2 * REFRESH_AFTER, UTC).isoformat()
    )
    await edge.visit()
    clock.now += REFRESH_AFTER + 1
    assert await by_module(edge) == (TARGET, False)
    await soon(lambda: edge.parts.links.counts()["primary_loads"] == 2)
    assert await by_module(edge) == (TARGET, True)
    clock.now += REFRESH_AFTER - 1
    assert await by_module(edge) == (410, False)


@pytest.mark.anyio
@pytest.mark.parametrize("settings", [{"visit_rate": 100}, {"edge_rate": 100}])
async def test_a_limit_on_visits_leaves_every_visit_to_python(edge):
    await edge.create()
    assert [await by_module(edge) for _ in range(2)] == [(TARGET, False)] * 2


@pytest.mark.anyio
@pytest.mark.parametrize(
    "settings", [{"cdn": "varnish", "cdn_urls": "http://127.0.0.1:9", "cdn_hot_links": True}]
)
async def test_the_module_leaves_a_link_that_a_cdn_may_keep_to_python(edge, clock):
    link = await edge.create()
    assert [await by_module(edge) for _ in range(2)] == [(TARGET, False), (TARGET, True)]
    edge.parts.links.hot_links.cdn_until[int(link["id"])] = clock() + 60
    assert (await edge.visit()).headers["cache-control"] == "public, max-age=0, s-maxage=60"


@pytest.mark.anyio
@pytest.mark.parametrize("settings", [{"base_url": "https://sho.rt/go"}])
async def test_the_module_answers_only_under_the_base_path(edge):
    await edge.create()
    answers = [await by_module(edge, path) for path in ("/go/a", "/go/a", "/a")]
    assert answers == [(TARGET, False), (TARGET, True), (404, False)]


@pytest.mark.anyio
async def test_a_proxy_that_nobody_named_is_noticed_when_the_module_believes_it(edge):
    await edge.create()
    await edge.visit()
    proxies = edge.parts.server_state.proxies
    assert not proxies.has_believed_unnamed
    assert await by_module(edge, x_forwarded_for="192.0.2.7") == (TARGET, True)
    assert proxies.has_believed_unnamed


@pytest.mark.anyio
async def test_the_modules_answers_keep_a_connection_open_until_the_edge_drains(edge):
    await edge.create()
    await edge.visit()
    state = edge.parts.server_state
    await soon(lambda: not state.connections)
    with Visitor(edge.port) as visitor:
        for _ in range(3):
            answer = await asyncio.to_thread(visitor.visit, "/a")
            assert answer.headers["connection"] == "keep-alive"
            [connection] = state.connections
            for _ in range(state.idle_timeout - 1):
                connection.tick()
        state.draining = True
        assert (await asyncio.to_thread(visitor.visit, "/a")).headers["connection"] == "close"
    read_port(state)
    assert state.batcher.meter.compiled == 3


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["1.1\r\nConnection: close", "1.0\r\nConnection: close", "1.0"])
async def test_the_module_answers_a_visit_that_closes_its_connection(edge, ending):
    await edge.create()
    await edge.visit(host="sho.rt")
    reader, writer = await asyncio.open_connection("127.0.0.1", edge.port)
    with closing(writer):
        writer.write(f"GET /a HTTP/{ending}\r\nHost: sho.rt\r\n\r\n".encode())
        answer = (await asyncio.wait_for(reader.read(), PATIENCE)).decode()
    assert TARGET in answer
    assert answer.endswith("Connection: close\r\n\r\n")
    read_port(edge.parts.server_state)
    assert (edge.parts.server_state.batcher.meter.compiled, await edge.recorded()) == (1, 2)


@pytest.fixture
def click_file(tmp_path, monkeypatch):
    """The click file of the `edge` fixture, which a test must name after this one."""
    with closing(ClickFile(tmp_path / "click-files")) as file:
        monkeypatch.setattr("hopline.clicks.queue.buffer.ClickFile", lambda: file)
        yield file


@pytest.mark.anyio
@pytest.mark.parametrize(
    "settings", [{"trusted_proxies": "127.0.0.1", "country_header": "X-Country"}]
)
async def test_the_clicks_that_a_kill_leaves_are_those_that_would_have_been_spooled(
    click_file, edge, tmp_path
):
    await edge.create(url=f"{TARGET}?utm_medium=own", forward_query=True)
    longest = b"GET /a HTTP/1.1\r\nUser-Agent: %b\r\nHost: a\r\n\r\n" % (b"\xff" * 30_000)
    with Visitor(edge.port) as visitor:
        await asyncio.to_thread(visitor.send, longest)
        assert (await asyncio.to_thread(visitor.read)).status == 302
    await edge.visit()
    headers = {"user_agent": "u" * 600, "referer": "https://t.example/", "accept_language": "de"}
    headers |= {"x_forwarded_for": "2001:db8::2", "x_country": "CN"}
    for path, sent in (("/a", {}), ("/a", headers), ("/a?utm_source=sms", headers)):
        assert (await by_module(edge, path, **sent))[1]

    fcntl.flock(click_file.descriptor, fcntl.LOCK_UN)
    recover_click_files(tmp_path / "click-files", (recovered := []).extend)
    assert await edge.recorded() == 5
    left, spooled = (
        {batch.id: batch for batch in map(Batch.decode, each)} for each in (recovered, edge.batches)
    )
    assert left == spooled


@pytest.mark.anyio
async def test_the_module_answers_pipelined_requests_up_to_the_first_that_needs_python(edge):
    await edge.create(forward_query=True)
    await edge.visit()
    paths = ["/a?1", "/a?2", "/a?3", "/unknown", "/a?4"]
    with Visitor(edge.port) as visitor:
        visitor.send(b"".join(map(request, paths)))
        answers = [await asyncio.to_thread(visitor.read) for _ in paths]
    assert [each.location for each in answers] == [
        *(f"{TARGET}?{number}" for number in (1, 2, 3)),
        None,
        f"{TARGET}?4",
    ]
    read_port(edge.parts.server_state)
    assert (edge.parts.server_state.batcher.meter.compiled, await edge.recorded()) == (3, 5)


@pytest.mark.anyio
async def test_a_batch_that_fills_its_slot_is_sealed_at_once(click_file, edge):
    await edge.create()
    await edge.visit()
    await edge.recorded()
    edge.batches.clear()
    data, count = request("/a", referer="r" * 3500), FULL_BYTES // 3500 + 1

    def visit_often():
        with Visitor(edge.port) as visitor:
            for _ in range(count):
                visitor.send(data)
                visitor.read()

    await asyncio.to_thread(visit_often)
    assert (await edge.recorded(), len(edge.batches)) == (count, 2)


@pytest.mark.anyio
async def test_responses_that_a_socket_cannot_take_at_once_arrive_whole_and_in_order(edge):
    await edge.create(url=(url := f"{TARGET}/{'a' * 8000}"), forward_query=True)
    await edge.visit()
    state = edge.parts.server_state
    await soon(lambda: not state.connections)
    with Visitor(edge.port) as visitor:
        await soon(lambda: state.connections)
        [connection] = state.connections
        transport, sent = connection._transport, 0
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        while transport.get_write_buffer_size() < 2 * len(url):
            visitor.send(request(f"/a?{sent}"))
            sent += 1
            await soon(lambda sent=sent: read_port(state) and state.batcher.meter.compiled == sent)
        # The socket has room again, while the transport still holds the end of a response.
        locations = [visitor.read().location]
        visitor.send(request(f"/a?{sent}"))
        locations += [(await asyncio.to_thread(visitor.read)).location for _ in range(sent)]
    assert locations == [f"{url}?{number}" for number in range(sent + 1)]
