"""Clients of the API and the edges, which record each call and its outcome in the history."""

import itertools
import select
from contextlib import suppress

import httpx

from drill.history import NO_ANSWER, NOT_SENT, Visit, Write
from tests.support.processes import KEY
from tests.support.visitors import Visitor
from tests.support.waiting import PATIENCE

_CONNECTIONS = itertools.count()
# The end of every target. A browser would keep all of it unchanged, and so must Hopline.
_AWKWARD_END = "?to=a%2Fb&name=%E4%B8%AD+%20&&flag#part%2f"


def folder_of(name):
    """Return the URL prefix that all targets of the named link share, and no other link's."""
    return f"https://example.com/{name}/"


class ApiClient:
    """Writes links and blocks through one admin's API. Each thread needs its own client.

    A creation has a code, and a block an id, only if its write was acknowledged.
    """

    def __init__(self, admin, history, timeout):
        self._history = history
        self._versions = itertools.count()
        self._name = admin.name
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{admin.admin_port}/api/v1",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=timeout,
            trust_env=False,
            verify=False,
        )

    def close(self):
        self.http.close()

    def create(self, name):
        url = self._new_target(name)
        write, link = self._call("create", "", url, "POST", "/links", {"url": url})
        write.code = link["code"] if link else ""
        return write

    def create_many(self, names):
        """Create links in one batch, and return their codes.

        This runs before the faults, so a failure is raised instead of recorded.
        """
        urls, start = list(map(self._new_target, names)), self._history.now()
        batch = {"links": [{"url": url} for url in urls]}
        answer = self.http.post("/links/batch", json=batch, timeout=PATIENCE)
        codes = [each["link"]["code"] for each in answer.raise_for_status().json()["results"]]
        for code, url in zip(codes, urls, strict=True):
            self._history.add(Write("create", code, start, self._history.now(), 201, url))
        return codes

    def edit(self, code, name):
        url = self._new_target(name)
        return self._call("edit", code, url, "PATCH", f"/links/{code}", {"url": url})[0]

    def delete(self, code):
        return self._call("delete", code, "", "DELETE", f"/links/{code}")[0]

    def restore(self, code, url):
        """Restore a link from the trash. `url` is the target that it must come back with."""
        return self._call("restore", code, url, "POST", f"/links/{code}/restore")[0]

    def block(self, code, name):
        body = {"kind": "prefix", "value": folder_of(name)}
        block = self._call("block", code, "", "POST", "/blocks", body)[1]
        return block and block["id"]

    def unblock(self, code, block_id):
        return self._call("unblock", code, "", "DELETE", f"/blocks/{block_id}")[0]

    def _new_target(self, name):
        return f"{folder_of(name)}{self._name}-{next(self._versions)}{_AWKWARD_END}"

    def _call(self, kind, code, url, method, path, body=None):
        """Send and record a write. Return it, and the response's JSON if it created something."""
        start, made = self._history.now(), None
        try:
            answer = self.http.request(method, path, json=body)
            status, made = answer.status_code, answer.status_code == 201 and answer.json()
        except (httpx.ConnectError, httpx.ConnectTimeout):
            status = NOT_SENT
        except httpx.TransportError:
            status = NO_ANSWER
        self._history.add(write := Write(kind, code, start, self._history.now(), status, url))
        return write, made


class EdgeClient:
    """Visits links on one edge. Each thread needs its own client.

    Like a proxy, it keeps its connection open for as long as the edge does.
    """

    def __init__(self, edge, history, timeout, chance):
        self._edge, self._history, self._timeout, self._chance = edge, history, timeout, chance
        self._visitor, self._connection = None, next(_CONNECTIONS)

    def close(self):
        if self._visitor:
            self._visitor.__exit__()
        self._visitor, self._connection = None, next(_CONNECTIONS)

    def visit(self, code, method="GET"):
        """Request a code, and record and return the visit, whether or not it was answered."""
        if self._visitor and select.select([self._visitor.socket], [], [], 0)[0]:
            self.close()  # The edge has closed it while it was idle.
        visit = Visit(self._edge.name, self._connection, code, self._history.now(), 0, NOT_SENT)
        visit.method, answer = method, None
        # The range is reserved for documentation. With this many addresses, the edge takes none for
        # a scanner.
        address = f"198.51.100.{self._chance.randrange(256)}"
        with suppress(OSError):
            self._visitor = self._visitor or Visitor(self._edge.port)
            self._visitor.socket.settimeout(self._timeout)
            visit.status = NO_ANSWER
            answer = self._visitor.visit(f"/{code}", method, x_forwarded_for=address)
        visit.end = self._history.now()
        if answer:
            visit.status, visit.location = answer.status, answer.location or ""
            visit.has_retry_after = "retry-after" in answer.headers
        if not answer or answer.headers.get("connection") == "close":
            self.close()
        self._history.add(visit)
        return visit
