import asyncio
import socket
import time
from contextlib import ExitStack

import httpcore
import pytest

from tests.support.receivers import Receiver
from tests.support.waiting import FakeClock
from tests.teams.conftest import on_every_engine  # noqa: F401

LINK_EVENTS = ("link.created", "link.updated", "link.deleted")


@pytest.fixture
def clock():
    """The library refuses a timestamp that is five minutes off the real time."""
    return FakeClock(float(int(time.time())))


@pytest.fixture
def settings():
    return {"webhook_networks": "127.0.0.1"}


@pytest.fixture(autouse=True)
def own_ports(monkeypatch):
    """Keep every test from opening a connection to anything but its own receivers.

    That holds even if the guard fails. No name reaches the system's resolver either.
    """
    ports, strays = set(), []
    connect, resolve = httpcore.AnyIOBackend.connect_tcp, socket.getaddrinfo

    async def connect_to_own(backend, host, port, *arguments):
        if host != "127.0.0.1" or port not in ports:
            strays.append((host, port))
            raise httpcore.ConnectError
        return await connect(backend, host, port, *arguments)

    def resolve_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            raise socket.gaierror(socket.EAI_NONAME, "no such name in the tests")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(httpcore.AnyIOBackend, "connect_tcp", connect_to_own)
    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    yield ports
    assert not strays


@pytest.fixture
def new_receiver(own_ports):
    def start(**options):
        own_ports.add((receiver := stack.enter_context(Receiver(**options))).port)
        return receiver

    with ExitStack() as stack:
        yield start


@pytest.fixture
def subscribe(api, new_receiver):
    """Starts a receiver and adds its webhook, whose path in the API becomes `receiver.path`."""

    async def add(*events, by=None, **fields):
        receiver = new_receiver()
        fields = {"url": receiver.url, "events": events or LINK_EVENTS} | fields
        response = await (
            by("POST", "/webhooks", **fields) if by else api.post("/webhooks", json=fields)
        )
        assert response.status_code == 201, response.text
        receiver.secret, receiver.path = (
            response.json()["secret"],
            f"/webhooks/{response.json()['id']}",
        )
        return receiver

    return add


@pytest.fixture
def jobs(admin):
    admin.worker.backends.clicks.storage.open()
    return admin.worker.webhooks


@pytest.fixture
def deliver(jobs):
    """Does one round of the worker's jobs for webhooks."""

    async def run():
        jobs.events.queue_events()
        jobs.clicks.queue_clicks()
        await asyncio.gather(*await jobs.sender.start_due())

    return run


@pytest.fixture
def shorten(api):
    async def create(code, **fields):
        fields = {"url": f"https://example.com/{code}", "code": code} | fields
        return (await api.post("/links", json=fields)).raise_for_status().json()

    return create


@pytest.fixture
def read(api):
    async def get(path):
        return (await api.get(path)).raise_for_status().json()

    return get


@pytest.fixture
def rows(admin):
    """Returns all rows of a table."""

    def select(table):
        with admin.worker.backends.database.reading() as connection:
            return connection.execute(table.select()).all()

    return select
