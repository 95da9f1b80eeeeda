"""The servers that are measured. Each is started here, on loopback, and stopped by its id."""

import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import psutil

from hopline.clicks.queue.spool import Spool

MAX_SPOOLED = 50  # batches
PATIENCE = 1800
REST_SECONDS = 6  # longer than any job pauses while it has work left

_NGINX = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log {folder}/access.log combined buffer=64k flush=1s;
    {temporary_paths}
    keepalive_requests 1000000000;
    map_hash_max_size 1048576;
    map_hash_bucket_size 256;
    map $uri $target {{ include {folder}/links.map; }}
    server {{
        listen 127.0.0.1:{port};
        if ($target = "") {{ return 404; }}
        return 302 $target;
    }}
}}
"""


def find_nginx():
    return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.1)


def peak_megabytes(process):
    """Return the most resident memory that the process has had."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def environment(**variables):
    """Return this process's environment without Hopline's settings, plus the given variables."""
    return {k: v for k, v in os.environ.items() if not k.startswith("HOPLINE_")} | variables


class Server:
    """A server process. Entering the `with` block waits until it is ready, and leaving stops it."""

    def __init__(self, command, port, log, **variables):
        self.port = port
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                command, env=environment(**variables), stdout=output, stderr=output, cwd=log.parent
            )

    def __enter__(self):
        try:
            wait_until(self._has_started, "a server to start")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        self._process.terminate()
        self._process.wait(PATIENCE)

    def processes(self):
        leader = psutil.Process(self._process.pid)
        return [leader, *leader.children(recursive=True)]

    def cpu_seconds(self):
        return sum(map(cpu_seconds, self.processes()))

    def megabytes(self):
        return sum(map(megabytes, self.processes()))

    def settle(self):
        """Wait for the background work that the requests so far have caused."""

    def _has_started(self):
        if self._process.poll() is not None:
            raise SystemExit(f"a server did not start:\n{self._log.read_text()}")
        return self._is_ready()

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def megabytes(process):
    return process.memory_info().rss / 1e6


def nginx(folder, links):
    """Start nginx with the links in a static map."""
    port = free_port()
    # An nginx map ignores case, and refuses two codes that differ in nothing else.
    distinct = {code.lower(): url for code, url in links.items()}
    (folder / "links.map").write_text("".join(f'/{c} "{url}";\n' for c, url in distinct.items()))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary_paths = " ".join(f"{kind}_temp_path {folder}/nginx-temp;" for kind in kinds)
    config = folder / "nginx.conf"
    config.write_text(_NGINX.format(folder=folder, port=port, temporary_paths=temporary_paths))
    return Server([find_nginx(), "-e", "stderr", "-c", config], port, folder / "nginx.log")


def bare_fastapi(folder, links):
    port = free_port()
    links_file = folder / "links.json"
    links_file.write_text(json.dumps(links))
    command = [sys.executable, "-m", "uvicorn", "bare_fastapi:app", "--no-access-log"]
    command += ["--port", str(port), "--app-dir", Path(__file__).parent]
    return Server(command, port, folder / "fastapi.log", LINKS_FILE=str(links_file))


class Hopline(Server):
    """`hopline serve` with one edge process, and a client for its API."""

    KEY = "the-benchmark-key-for-loopback"

    def __init__(self, data, **variables):
        port, self.admin_port = free_port(), free_port()
        self._data = data
        command = [sys.executable, "-m", "hopline", "serve", "--data", data, "--workers", "1"]
        command += ["--port", str(port), "--admin-port", str(self.admin_port)]
        super().__init__(
            command,
            port,
            data.with_suffix(".log"),
            HOPLINE_ADMIN_KEY=self.KEY,
            HOPLINE_TRUSTED_PROXIES="127.0.0.1",
            HOPLINE_LOG_LEVEL="debug",
            HOPLINE_CREATE_RATE="1000000",
            **variables,
        )
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{self.admin_port}/api/v1",
            headers={"Authorization": f"Bearer {self.KEY}"},
            timeout=PATIENCE,
            trust_env=False,
        )

    def stop(self):
        self.api.close()
        super().stop()

    def edge(self):
        return self._child("edge")

    def admin(self):
        return self._child("admin")

    def event(self, name):
        """Return the last log entry for this event, or None."""
        lines = self._log.read_text().splitlines()
        events = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
        return next((event for event in reversed(events) if event["event"] == name), None)

    def address(self, code):
        return f"http://127.0.0.1:{self.port}/{code}"

    def location(self, code, headers=None):
        """Return where a code redirects to. This uses HEAD, which counts no click."""
        return self.api.head(self.address(code), headers=headers).headers.get("location")

    def spool(self, batches):
        """Append batches to the spool as an edge would, and wait until they are stored."""
        with closing(Spool(self._data / "spool.db", 1 << 30)) as spool:
            for batch in batches:
                wait_until(lambda: self._spooled() < MAX_SPOOLED, "the worker to catch up")
                spool.append(batch.encode())
        self.settle()

    def warm_up(self):
        """Read the links database into the system's page cache.

        Some virtual machines drop a file's pages after a minute without use, however much memory
        is free. The larger of two databases would then pay for the disk, and the smaller would not.
        """
        with (self._data / "links.db").open("rb") as file:
            while file.read(1 << 20):
                pass

    def stored_clicks(self):
        stats = self.api.get("/stats").raise_for_status().json()
        return stats["clicks"] + stats["bots"]

    def settle(self):
        """Wait until every click is stored, and the worker has stopped being busy.

        The order by clicks may still be behind. It is refreshed at a bounded rate, so its cost
        belongs to the time that passes and not to each click.
        """
        time.sleep(0.4)
        wait_until(self._spool_is_empty, "the last click to be stored")
        wait_until(lambda: self._is_idle() and self._spool_is_empty(), "the worker to rest")

    def rest(self):
        """Wait until the background jobs have ended too, even those that pause between steps."""
        self.settle()
        wait_until(lambda: self._is_idle(REST_SECONDS, 0.06), "the background jobs to end")

    def _is_ready(self):
        return self.event("serving") and self.event("filter built")

    def _child(self, role):
        [child] = [process for process in self.processes() if role in process.cmdline()]
        return child

    def _spool_is_empty(self):
        return self._spooled() == 0

    def _spooled(self):
        with closing(sqlite3.connect(self._data / "spool.db")) as spool:
            return spool.execute("SELECT count(*) FROM batches").fetchone()[0]

    def _is_idle(self, seconds=0.3, share=0.13):
        """Return whether the server uses less than this share of a core in the next seconds."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return self.cpu_seconds() - before < seconds * share
