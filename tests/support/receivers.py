"""A receiver of webhooks on loopback, which verifies with the Standard Webhooks library."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from tests.support.waiting import PATIENCE


@dataclass
class Received:
    """One request, and the status that it got, which is None if it got no answer."""

    path: str
    headers: dict
    body: bytes
    at: float
    status: int | None = None

    @property
    def id(self):
        return self.headers["webhook-id"]

    @cached_property
    def message(self):
        return json.loads(self.body)


class Receiver:
    """Answers with `status` and `headers`, unless `behaviour` is set, which gets the handler."""

    def __init__(self, tls=None):
        self.requests, self.status, self.headers, self.behaviour = [], 204, {}, None
        self.secret = None
        self.released = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def accepted(self):
        return [each for each in self.requests if each.status and each.status < 300]

    def verify(self, request):
        """Return a request's message, or raise if its signature or its timestamp is wrong."""
        return Webhook(self.secret).verify(request.body, request.headers)

    def heard(self):
        """Return the type and the data of each accepted message, once it is verified."""
        return [(each["type"], each["data"]) for each in map(self.verify, self.accepted)]

    def hang(self, handler):
        """A behaviour: give no answer, and close the connection once `released` is set."""
        self.released.wait(PATIENCE)

    def hang_up(self, handler):
        """A behaviour: close the connection without an answer."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """A sender that gives up or is killed resets its connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        receiver, size = self.server.receiver, int(self.headers["content-length"])
        if len(body := self.rfile.read(size)) < size:
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        receiver.requests.append(request := Received(self.path, headers, body, time.time()))
        if behaviour := receiver.behaviour:
            self.close_connection = True
            with suppress(OSError):
                behaviour(self)
            return
        request.status = receiver.status(request) if callable(receiver.status) else receiver.status
        self.send_response(request.status)
        for name, value in (receiver.headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
