import asyncio
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

from hopline.cache.models import Miss
from hopline.cache.store import RedirectSource
from hopline.edge import cache_misses
from hopline.edge.http.messages import Request
from hopline.edge.router import Router
from hopline.ratelimit.shedding import ONSET
from tests.support.edge import open_edge
from tests.support.visitors import BROWSER, Visitor, request
from tests.support.waiting import PATIENCE, soon

pytestmark = pytest.mark.anyio

BEHIND_A_PROXY = {"trusted_proxies": "127.0.0.1"}
MAX_BACKLOG = 3


async def statuses(edge, count, address="203.0.113.9", path="/a"):
    answers = [await edge.visit(path, x_forwarded_for=address) for _ in range(count)]
    return Counter(answer.status for answer in answers)


async def test_without_limits_nothing_stands_before_the_answer(edge):
    assert edge.parts.server_state.answer.__func__ is Router.answer


@pytest.mark.parametrize("settings", [BEHIND_A_PROXY | {"visit_rate": 2, "visit_burst": 4}])
async def test_an_address_has_a_burst_and_then_its_rate_and_others_have_theirs(edge, clock):
    await edge.create()
    assert await statuses(edge, 6, "2001:db8::1") == {302: 4, 429: 2}
    assert await statuses(edge, 1, "2001:db8:0:1::1") == {302: 1}
    clock.now += 1
    assert await statuses(edge, 3, "2001:db8::2") == {302: 2, 429: 1}
    assert (edge.parts.limits.address_refusals, await edge.recorded()) == (3, 7)


@pytest.mark.parametrize(
    "settings", [BEHIND_A_PROXY | {"visit_rate": 1, "visit_burst": 2, "edge_rate": 3}]
)
async def test_a_visit_that_one_limit_refuses_takes_nothing_from_the_other(edge, clock):
    await edge.create()
    assert await statuses(edge, 5) == {302: 2, 429: 3}
    assert await statuses(edge, 5, "203.0.113.10") == {302: 1, 503: 4}
    clock.now += 0.4
    assert await statuses(edge, 1, "203.0.113.10") == {302: 1}
    assert edge.parts.limits.process_refusals == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "https://sho.rt/go", **limit}
        for limit in ({"edge_rate": 1}, {"visit_rate": 1, "visit_burst": 1})
    ],
)
async def test_probes_neither_count_nor_are_refused(edge):
    paths = ["/-/health", "/go/a", "/go/a", "/-/ready?from=proxy", "/go/-/health"]
    health, first, second, *probes = [await edge.visit(path) for path in paths]
    assert [each.status for each in (health, first, *probes)] == [200, 404, 200, 200]
    assert "retry-after" in second.headers


class SlowDatabase:
    """Its loads can be held, and take the `durations` on the test's clock."""

    def __init__(self):
        self.is_open = threading.Event()
        self.is_open.set()
        self.durations = []


@pytest.fixture
async def slow(installation, api, clock, monkeypatch):
    database = SlowDatabase()

    class SlowSource(RedirectSource):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.is_local = False  # a read can only be held in a thread

        def load_with_tombstones(self, keys):
            database.is_open.wait(PATIENCE)
            clock.now += database.durations.pop() if database.durations else 0
            return super().load_with_tombstones(keys)

    monkeypatch.setattr("hopline.wiring.resources.RedirectSource", SlowSource)
    monkeypatch.setattr("hopline.core.concurrency.DEADLINE", PATIENCE)
    monkeypatch.setattr(cache_misses, "MAX_BACKLOG", MAX_BACKLOG)
    async with open_edge(installation, api, clock) as edge:
        for code in ("warm", *(f"cold{number}" for number in range(8))):
            await edge.create(code)
        await edge.caught_up()
        await edge.visit("/warm")
        yield edge, database
        database.is_open.set()


def statuses_in(visitor, count):
    return asyncio.to_thread(lambda: [visitor.read().status for _ in range(count)])


@pytest.mark.parametrize("settings", [BEHIND_A_PROXY | {"scan_burst": 1}])
async def test_an_overloaded_edge_refuses_loads_at_once_and_serves_from_memory(slow):
    edge, database = slow
    database.is_open.clear()
    with ExitStack() as stack:
        waiting = [stack.enter_context(Visitor(edge.port)) for _ in range(MAX_BACKLOG)]
        for number, visitor in enumerate(waiting):
            visitor.send(request(f"/cold{number}"))
        await soon(lambda: edge.parts.lookups.backlog == MAX_BACKLOG)
        for _ in range(ONSET):
            edge.parts.lookups.shedder.check()
        cold, warm, ready = [await edge.visit(path) for path in ("/cold7", "/warm).", "/-/ready")]
        assert (cold.status, warm.status, ready.status) == (503, 302, 200)
        assert (cold.headers["retry-after"], cold.headers["cache-control"]) == (
            "5",
            "private, no-store",
        )
        assert await statuses(edge, 2, path="/cold7") == {503: 2}
        database.is_open.set()
        assert [await statuses_in(visitor, 1) for visitor in waiting] == [[302]] * MAX_BACKLOG
    # What was shed has not been taken for a scan, and what fits is still loaded.
    assert edge.parts.lookups.shedder.is_overloaded
    assert await statuses(edge, 1, path="/cold7") == {302: 1}
    assert edge.parts.lookups.shed == 3


async def test_codes_that_pass_the_filter_go_before_a_scan_of_unknown_ones(slow, monkeypatch):
    edge, _ = slow
    links, held = edge.parts.links, []
    await soon(lambda: not links.may_hold((0, "unknown")))
    with ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(links._follower, "after_next_read", held.append)
            for number in range(MAX_BACKLOG):
                stack.enter_context(Visitor(edge.port)).send(request(f"/unknown{number}"))
            await soon(lambda: len(held) == MAX_BACKLOG)
        for _ in range(ONSET):
            edge.parts.lookups.shedder.check()
        paths = ["/unknown", "/cold0", "/COLD1", "/cold2/more"]
        assert [(await edge.visit(path)).status for path in paths] == [503, 302, 302, 302]


async def test_text_after_a_code_in_memory_is_ignored_while_the_feed_cannot_be_read(
    slow, monkeypatch
):
    edge, _ = slow
    links = edge.parts.links
    await edge.create("warm/cold")
    await edge.caught_up()
    await soon(lambda: not links.may_hold((0, "warm/more")))
    monkeypatch.setattr(links, "fetch", lambda key, waiter, _: waiter(Miss.UNAVAILABLE))
    paths = ["/warm/more", "/WARM", "/warm/cold", "/unknown"]
    assert [(await edge.visit(path)).status for path in paths] == [302, 302, 503, 503]


@pytest.mark.parametrize("settings", [BEHIND_A_PROXY | {"scan_burst": 1}])
async def test_an_address_past_the_scan_limit_reaches_a_link_in_memory_by_any_reading(slow):
    edge, _ = slow
    await soon(lambda: not edge.parts.links.may_hold((0, "unknown")))
    assert await statuses(edge, 3, path="/unknown") == {404: 1, 429: 2}
    assert await statuses(edge, 2, path="/warm/more") == {302: 2}


async def test_slow_loads_hold_up_a_pipeline_only_for_a_while(slow, clock):
    edge, database = slow
    database.durations = [0.2] * 8
    with Visitor(edge.port) as visitor:
        visitor.send(b"".join(request(f"/cold{n}") + request("/warm") for n in range(7)))
        answers = await statuses_in(visitor, 14)
        assert (answers[::2], answers[1::2]) == ([302] * 3 + [503] * 4, [302] * 7)
        clock.now += 0.2
        visitor.send(request("/cold7"))
        assert await statuses_in(visitor, 1) == [302]
    assert edge.parts.lookups.shed == 4


async def test_one_pause_costs_a_pipeline_nothing(slow):
    edge, database = slow
    database.durations = [3600]
    with Visitor(edge.port) as visitor:
        visitor.send(b"".join(request(f"/cold{number}") for number in range(8)))
        assert await statuses_in(visitor, 8) == [302] * 8


async def test_a_client_that_waits_for_each_answer_holds_up_nobody_and_is_served(slow):
    edge, database = slow
    database.durations = [1] * 8
    with Visitor(edge.port) as visitor:
        answers = await asyncio.to_thread(lambda: [visitor.visit(f"/cold{n}") for n in range(8)])
    assert [answer.status for answer in answers] == [302] * 8


async def test_only_so_many_visits_wait_to_spend_a_use(edge, monkeypatch):
    monkeypatch.setattr("hopline.edge.handlers.tasks.MAX_WAITING", 2)
    await edge.create(max_clicks=9)
    await edge.visit(method="HEAD")
    headers = {"host": b"localhost", "user-agent": BROWSER.encode(), "accept-language": b"en"}
    heads = []
    for _ in range(3):
        visit = Request(b"GET", "/a", headers, b"", False, True)
        edge.parts.server_state.answer(visit, lambda response: heads.append(response.head))
    await soon(lambda: len(heads) == 3)
    assert [head.split()[1] for head in heads] == [b"503", b"302", b"302"]
