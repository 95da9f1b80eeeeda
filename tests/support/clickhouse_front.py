"""A stand-in for the part of ClickHouse's HTTP interface that Hopline uses.

The queries go to chdb, which is ClickHouse's real engine but cannot listen on a port. This script
runs in chdb's own environment, as `python clickhouse_front.py FOLDER PORT`.

chdb can read a `Distributed` table only if all its shards are the table's own database, as in the
clusters of `CONFIG`. A cluster of several databases is listed in `default.clusters` instead, and a
`Merge` table stands in for each of its `Distributed` ones.
"""

import io
import re
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb
import lz4.frame

NOT_SETTINGS = re.compile(
    r"query|query_id|database|wait_end_of_query|client_protocol_version|param_.*|given_.*"
)
# On a few rows, compiling a query to machine code takes longer than all the rest.
NO_COMPILING = dict.fromkeys(
    ("compile_expressions", "compile_aggregate_expressions", "compile_sort_description"), 0
)
INSERT_WITH_DATA = re.compile(rb"(INSERT INTO [^\n]*) FORMAT (\w+)\n(.*)", re.DOTALL)

LOCAL_SHARD = "<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>"
CONFIG = f"""<clickhouse><tcp_port>{{port}}</tcp_port><remote_servers>
<once>{LOCAL_SHARD}</once><twice>{LOCAL_SHARD * 2}</twice>
</remote_servers></clickhouse>"""
CREATE_CLUSTERS = """
CREATE OR REPLACE TABLE default.clusters ENGINE = Memory
AS SELECT cluster, shard_num, replica_num, host_name, default_database FROM system.clusters
"""
OVER_DATABASES = re.compile(r"Distributed\('(\w+)', '', '(\w+)'\)")


class Front(BaseHTTPRequestHandler):
    """Runs the query of each POST request in chdb, and answers as a ClickHouse server would."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that was killed
            super().handle()

    def do_GET(self):
        """Answer with the CPU seconds that the engine has used, without those of this front."""
        self._send(200, b"%f" % (time.process_time() - sum(self.server.own_seconds)))

    def do_POST(self):
        began, self._engine_seconds = time.thread_time(), 0
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = self._body()
        try:
            # A connection for each request, so that none inherits another's settings.
            with closing(chdb.connect(self.server.folder)) as engine:
                status, answer = 200, self._answer(engine, options, body)
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self._send(status, answer)
        self.server.own_seconds.append(time.thread_time() - began - self._engine_seconds)

    @contextmanager
    def _as_engine(self):
        """Count this thread's time as the engine's, for work that a real server does too."""
        began = time.thread_time()
        try:
            yield
        finally:
            self._engine_seconds += time.thread_time() - began

    def _send(self, status, answer):
        self.send_response(status)
        if status != 200 and (code := re.search(rb"Code: (\d+)", answer)):
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode())
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass

    def _body(self):
        if "Content-Length" in self.headers:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        else:
            body = b"".join(iter(self._chunk, b""))
        if self.headers["Content-Encoding"] != "lz4":
            return body
        with self._as_engine(), lz4.frame.open(io.BytesIO(body)) as frames:
            return frames.read()

    def _chunk(self):
        length = int(self.rfile.readline(), 16)
        return self.rfile.read(length + len(b"\r\n"))[:length]

    def _answer(self, engine, options, body):
        rows = None
        if boundary := self.headers.get_boundary():
            # A form holds the external table, and the query and its parameters if those are long.
            fields, body = dict(form_fields(body, boundary)), b""
            rows = fields.pop("given", None)
            options |= {name: value.decode() for name, value in fields.items()}
        apply_options(engine, options)
        if rows is not None:
            engine.query(f"CREATE TEMPORARY TABLE given ({options['given_structure']})")
            self._insert(engine, "INSERT INTO given", options["given_format"], rows)
        if "query" in options:
            body = options["query"].encode() + b"\n" + body
        if found := INSERT_WITH_DATA.fullmatch(body):
            self._insert(engine, found[1].decode(), found[2].decode(), found[3])
            return b""
        query = body.decode().replace("system.clusters", "default.clusters")
        query = OVER_DATABASES.sub(r"Merge(REGEXP('^\1_'), '^\2$')", query)
        form = re.search(r"\sFORMAT (\w+)\s*$", query)
        parameters = {
            name.removeprefix("param_"): value
            for name, value in options.items()
            if name.startswith("param_")
        }
        with self._as_engine():
            return engine.query(query, form[1] if form else "TSV", params=parameters).bytes()

    def _insert(self, engine, statement, form, rows):
        """Run an INSERT with its data, which is handed to chdb in a temporary file."""
        with tempfile.NamedTemporaryFile() as file:
            file.write(rows)
            file.flush()
            with self._as_engine():
                engine.query(f"{statement} FROM INFILE '{file.name}' FORMAT {form}")


def form_fields(body, boundary):
    """Yield the name and the bytes of each part of a multipart form."""
    for part in body.split(f"--{boundary}".encode())[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        yield re.search(rb' name="(\w+)"', head)[1].decode(), content.removesuffix(b"\r\n")


def apply_options(engine, options):
    """Apply the database and the settings from a request's query string."""
    if "database" in options:
        engine.query(f"USE `{options['database']}`")
    settings = [
        f"{name} = '{value}'"
        for name, value in (NO_COMPILING | options).items()
        if not NOT_SETTINGS.fullmatch(name)
    ]
    engine.query(f"SET {', '.join(settings)}")


def serve(folder, port):
    config = Path(f"{folder}.xml")
    config.write_text(CONFIG.format(port=port))
    folder = f"{folder}?config-file={config}"
    # The engine stops when its last connection closes.
    with (
        closing(chdb.connect(folder)) as engine,
        ThreadingHTTPServer(("127.0.0.1", int(port)), Front) as front,
    ):
        engine.query(CREATE_CLUSTERS)
        front.folder, front.own_seconds = folder, []
        front.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
