"""Both ports, over real sockets."""

import itertools
import json
import random
import socket
import time

import pytest

from tests.support.processes import KEY, Server
from tests.support.visitors import Visitor, request

AUTHORISED = {"authorization": f"Bearer {KEY}"}


@pytest.fixture(params=["port", "admin_port"])
def port(request, server):
    return getattr(server, request.param)


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("impatient")
    with Server(folder, request_timeout="1s", idle_timeout="1s") as server:
        yield server
    assert '"level": "error"' not in server.log


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"not http at all\r\n\r\n", 400),
        (request("/a", "POST", content_length="abc"), 400),
        (request("/a", cookie="c" * 40_000), 431),
        (request("/a", cookie="c" * 3_000_000), 431),
        (request("/api/v1/links", "POST", content_length=10**9, **AUTHORISED), 413),
        (request("/api/v1/links", "POST", b" " * 17_000_000, **AUTHORISED), 413),
    ],
    ids=["garbage", "length", "headers", "endless headers", "declared body", "sent body"],
)
def test_a_bad_request_is_refused_and_the_client_gets_to_read_why(port, data, status):
    with Visitor(port) as visitor:
        visitor.send(data)
        assert visitor.read().status == status


def test_large_cookies_are_within_the_limit(port):
    with Visitor(port) as visitor:
        assert [visitor.visit("/-/health", cookie="c" * 30_000).status for _ in range(3)] == [
            200
        ] * 3


@pytest.mark.parametrize("port_name", ["port", "admin_port"])
@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"GET /a HTTP/1.1\r\nHost: l",
        request("/api/v1/links", "POST", content_length=100, **AUTHORISED) + b"{",
        request("/api/v1/links", "POST", content_length=100) + b"{",
        request("/-/health"),
        request("/-/health") + b"GET /",
    ],
    ids=["silent", "in the head", "in the body", "no key", "idle", "in a second head"],
)
def test_a_stalled_client_is_closed(impatient, port_name, data):
    with Visitor(getattr(impatient, port_name)) as visitor:
        visitor.send(data)
        statuses = []
        try:
            while answer := visitor.read():
                statuses.append(answer.status)
        except ConnectionResetError:
            pass
        assert set(statuses) <= {200, 401, 408}


def test_any_split_of_pipelined_requests_gets_the_same_answers(edges):
    dice = random.Random(2)
    for edge in edges * 10:
        cold = edges[0].create()
        data = request(f"/{cold['code']}") + request("/unknown") + request(f"/{cold['code']}.")
        cuts = [0, *sorted(dice.sample(range(1, len(data)), 8)), len(data)]
        with Visitor(edge.port) as visitor:
            for start, end in itertools.pairwise(cuts):
                visitor.send(data[start:end])
                time.sleep(0.001)
            visitor.socket.shutdown(socket.SHUT_WR)
            answers = [(answer.status, answer.location) for answer in iter(visitor.read, None)]
        assert answers == [(302, cold["url"]), (404, None), (302, cold["url"])]


def test_a_client_that_sends_without_reading_is_held_back_and_loses_nothing(server):
    link = server.create("https://example.com/".ljust(8000, "a"))
    one = request(f"/{link['code']}", "HEAD")
    with Visitor(server.port) as greedy:
        greedy.socket.settimeout(1)
        sent = 0
        with pytest.raises(TimeoutError):  # noqa: PT012
            while sent < 10**6:
                greedy.send(one)
                sent += 1
        assert server.visit("/-/health").status == 200
        greedy.socket.settimeout(60)
        assert all(greedy.read().location == link["url"] for _ in range(sent))


def test_an_offer_of_http_2_is_declined_and_the_request_is_served(server):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", **AUTHORISED}
    with Visitor(server.admin_port) as client:
        for number in range(2):
            body = json.dumps({"url": f"example.com/h2c/{number}"}).encode()
            assert client.visit("/api/v1/links", "POST", body, **offer).status == 201


def test_the_admin_port_refuses_in_problem_documents(server):
    with Visitor(server.admin_port) as visitor:
        visitor.send(b"\x16\x03\x01")
        assert json.loads(visitor.read().body)["code"] == "unreadable"
