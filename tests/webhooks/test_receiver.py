"""One request to a receiver on loopback."""

import ssl
import subprocess
import time
from contextlib import aclosing
from email.utils import formatdate
from ipaddress import ip_address, ip_network

import pytest

from hopline.webhooks import receiver as receiver_module
from hopline.webhooks.addresses import AddressGuard
from hopline.webhooks.messages import secret_text, signed_headers
from hopline.webhooks.models import Failure
from hopline.webhooks.receiver import Receiver
from tests.support.prerequisites import find_program

pytestmark = pytest.mark.anyio

LOOPBACK = [ip_network("127.0.0.1")]


async def to_loopback(host):
    return [ip_address("127.0.0.1")]


async def post(url, allowed=LOOPBACK, now=0):
    async with aclosing(Receiver(url, AddressGuard(allowed, to_loopback), lambda: now)) as receiver:
        return await receiver.post({}, b"{}")


def test_the_signature_is_that_of_the_standards_algorithm():
    secret = bytes(range(32))
    headers = signed_headers(secret, "msg_1", 1_700_000_000.9, b'{"type":"link.created"}')
    assert secret_text(secret) == "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
    assert headers["webhook-signature"] == "v1,sBShoEFmMhSOnbJkSJdFiqiLpHGvY4jijt5aQKYq6z0="


async def test_the_address_is_checked_again_as_the_socket_opens(new_receiver):
    server = new_receiver()
    for url in (server.url, f"http://shop:{server.port}/"):
        assert (await post(url, allowed=())).error is Failure.ADDRESS_REFUSED
    assert server.requests == []


async def test_the_request_goes_to_the_checked_address_with_the_urls_credentials(new_receiver):
    server = new_receiver()
    assert (await post(f"http://ann:p%40ss@shop:{server.port}/in?token=1")).is_success
    [request] = server.requests
    assert (request.path, request.headers["host"]) == ("/in?token=1", f"shop:{server.port}")
    assert request.headers["authorization"] == "Basic YW5uOnBAc3M="


async def test_a_proxy_in_the_environment_is_not_used(new_receiver, monkeypatch):
    server, proxy = new_receiver(), new_receiver()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert (await post(f"http://shop:{server.port}/")).is_success
    assert (len(server.requests), proxy.requests) == (1, [])


async def test_a_redirect_is_a_failure_and_is_not_followed(new_receiver):
    server, other = new_receiver(), new_receiver()
    server.status, server.headers = 307, {"Location": other.url}
    attempt = await post(server.url)
    assert (attempt.status, attempt.is_success, other.requests) == (307, False, [])


async def test_an_answer_that_trickles_in_ends_at_the_timeout(new_receiver, monkeypatch):
    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
        while not server.released.wait(0.02):
            handler.wfile.write(b"x")

    monkeypatch.setattr(receiver_module, "TIMEOUT", 0.3)
    (server := new_receiver()).behaviour = trickle
    assert (await post(server.url)).error is Failure.TIMEOUT


async def test_an_endless_body_is_left_unread_and_its_status_counts(new_receiver, monkeypatch):
    def flood(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(1000):
            handler.wfile.write(bytes(1 << 20))
        was_all_read.append(True)

    monkeypatch.setattr(receiver_module, "ANSWER_BODY_TIMEOUT", 60)
    (server := new_receiver()).behaviour, was_all_read = flood, []
    attempt = await post(server.url)
    assert (attempt.status, attempt.error, was_all_read) == (200, None, [])


@pytest.mark.parametrize(
    "answer", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: " + b"x" * 200_000], ids=len
)
async def test_what_is_no_http_answer_is_a_failed_connection(new_receiver, answer):
    (server := new_receiver()).behaviour = lambda handler: handler.wfile.write(answer)
    assert (await post(server.url)).error is Failure.CONNECTION


async def test_retry_after_is_read_as_seconds_or_as_a_date(new_receiver):
    server, now = new_receiver(), int(time.time())
    server.status = 429
    waits = {"120": 120, formatdate(now + 90, usegmt=True): 90, "soon": None, "-1": None}
    for text, seconds in waits.items():
        server.headers = {"Retry-After": text}
        assert (await post(server.url, now=now)).retry_after == seconds


@pytest.fixture
def pem(tmp_path):
    """A file with a key and a self-signed certificate for the host `shop`."""
    pem = tmp_path / "shop.pem"
    command = "req -x509 -newkey ed25519 -nodes -subj /CN=shop -addext subjectAltName=DNS:shop"
    subprocess.run(
        [find_program("openssl"), *command.split(), "-keyout", pem, "-out", pem],
        check=True,
        capture_output=True,
    )
    return pem


async def test_a_certificate_must_be_trusted_and_for_the_urls_host(new_receiver, pem, monkeypatch):
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    port = new_receiver(tls=tls).port
    assert (await post(f"https://shop:{port}/")).error is Failure.TLS
    monkeypatch.setattr(
        receiver_module, "_tls_context", lambda: ssl.create_default_context(cafile=pem)
    )
    assert (await post(f"https://shop:{port}/")).is_success
    assert (await post(f"https://other:{port}/")).error is Failure.TLS
