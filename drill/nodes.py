"""A machine of the drill: one `hopline` command with its own ports, data folder and clock."""

import json
import os
import struct
import time
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import NamedTuple

import psutil

from drill.landing import require, require_soon
from tests.support.ports import free_port
from tests.support.processes import HOPLINE, Server
from tests.support.visitors import visit
from tests.support.waiting import eventually, freeze, has_ended

_HERE = Path(__file__).parent
# A process has good reason to log these errors while its database or its disk is failing.
_EXPECTED_ERRORS = ("child cannot start", "Exception during reset or similar")


class Build(NamedTuple):
    """Which Hopline the nodes run."""

    breakages: tuple[str, ...] = ()
    is_compiled: bool = True  # whether edges use the compiled path, if it was built


class Node:
    """Runs one `hopline` command, and injects faults into its processes."""

    def __init__(self, name, role, folder, build, **settings):
        self.name, self.role, self.folder = name, role, folder / name
        self.has_edges = role in ("serve", "edge")
        self.folder.mkdir()
        self.data = self.folder / "hopline-data"
        self.port, self.admin_port, self.metrics_port = free_port(), free_port(), free_port()
        self._clock = self.folder / "clock"
        self._clock.write_bytes(struct.pack("d", 0))
        path = [_HERE / "startup", _HERE.parent, *filter(None, [os.environ.get("PYTHONPATH")])]
        self._command = ["env", f"PYTHONPATH={os.pathsep.join(map(str, path))}"]
        self._command += [
            f"DRILL_CLOCK={self._clock}",
            f"DRILL_BREAKAGES={','.join(build.breakages)}",
        ]
        self._settings = {
            "port": self.port,
            "admin_port": self.admin_port,
            "metrics_port": self.metrics_port,
            "base_url": "http://localhost",
            "trusted_proxies": "127.0.0.1",
            "log_level": "info",
            "compiled": build.is_compiled,
        } | settings
        self._server = None
        self._killed = set()

    def launch(self):
        """Start the command without waiting for it to serve."""
        self._server = Server(self.folder, self.role, [*self._command, *HOPLINE], **self._settings)
        self._server.api.close()

    def wait_until_serving(self):
        self._server.__enter__()

    def start(self):
        self.launch()
        self.wait_until_serving()

    def kill(self):
        if self._server:
            self._server.kill()

    def processes(self):
        """Return the supervisor, followed by its children."""
        return [supervisor := psutil.Process(self._server.process.pid), *supervisor.children()]

    @contextmanager
    def child_killed(self, role):
        """Kill one child of this role. Its supervisor must start another."""
        child = eventually(lambda: self._server.children(role))[0]
        self._killed.add(child.pid)
        child.kill()
        eventually(lambda: has_ended(child))
        yield

    @contextmanager
    def supervisor_killed(self):
        """Kill the supervisor, and start again once its children have stopped by themselves."""
        supervisor, *children = self.processes()
        supervisor.kill()
        yield
        eventually(lambda: all(map(has_ended, children)))
        self.kill()
        self.start()

    @contextmanager
    def killed(self):
        """Kill all of the node's processes, and start again after the `with` block."""
        self.kill()
        yield
        self.start()

    @contextmanager
    def stopped(self):
        """Stop the node gracefully, and start again after the `with` block."""
        status = self._server.stop()
        assert status == 0, f"{self.name} stopped with the status {status}"
        yield
        self.start()

    @contextmanager
    def frozen(self, role):
        require(children := self._server.children(role))
        try:
            for child in children:
                freeze(child.pid)
            yield
        finally:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.resume()

    @contextmanager
    def clock_set_back(self, seconds):
        self._shift_clock(-seconds)
        if self.has_edges:
            require_soon(lambda: self._time_at_the_edge() < time.time() - seconds / 2)
        yield
        self._shift_clock(0)

    def log_entries(self):
        for file in self.folder.glob("*.log"):
            for line in file.read_text().splitlines():
                with suppress(ValueError):
                    yield json.loads(line)

    def complaints(self):
        """Return the unexpected errors in its logs, and deaths that the drill did not cause."""
        return [f"{self.name}: {each}" for each in self.log_entries() if self._is_complaint(each)]

    def _time_at_the_edge(self):
        return parsedate_to_datetime(visit(self.port, "/-/health").headers["date"]).timestamp()

    def _is_complaint(self, entry):
        if entry["event"].startswith("child died"):
            return entry["child_pid"] not in self._killed
        return entry["level"] == "error" and entry["event"] not in _EXPECTED_ERRORS

    def _shift_clock(self, seconds):
        with self._clock.open("r+b") as file:
            file.write(struct.pack("d", seconds))
