"""The scenario that imports a million links from a file, and exports them again."""

import csv
import json
import random
import resource
import statistics
import string
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from bench import report
from bench.lists import RATE
from bench.load import Load
from bench.measure import Round, expect
from bench.samples import some_tagged, target
from bench.servers import environment, peak_megabytes
from bench.steady import SteadyLoad

ROUNDS = 3


def imports(bench):
    """Measure the cost and memory of imports and an export, and redirects during an import."""
    few, many = bench.links, 10 * bench.links
    file = _export_of(bench, many)
    _, small_peak = _import_once(bench, _export_of(bench, few), few)
    rounds, peaks = zip(*(_import_once(bench, file, many) for _ in range(ROUNDS)), strict=True)
    report.cost(f"import of {many:,} rows of CSV", rounds, 8)
    report.figure(f"the admin process's peak memory, {few:,} rows", small_peak, " MB")
    report.figure(f"the same for {many:,}, over that", max(peaks) / small_peak, "×", 1.1, digits=2)
    with bench.stock.serve(few) as server:
        _redirect_meanwhile(bench, server, file, many)
        report.cost("the same file again", [cost_of(bench, server, many, _import, file, 0)])
        report.cost("export as CSV", [cost_of(bench, server, few + many, _export, few + many)])
        report.figure("the admin process's peak memory", peak_megabytes(server.admin()), " MB")


def _export_of(bench, size):
    """Write a CSV file as Shlink exports it, with random codes, titles and click totals."""
    file, dice = bench.folder / f"import-{size}.csv", random.Random(size)
    with file.open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(
            ["createdAt", "domain", "shortCode", "shortUrl", "longUrl", "title", "tags", "visits"]
        )
        for number in range(size):
            code = "".join(dice.choices(string.ascii_letters + string.digits, k=9))
            created = datetime.fromtimestamp(1_750_000_000 - 100 * number, UTC).isoformat()
            link = [code, f"https://s.example/{code}", target(number), f"春季活动, 第 {number} 期"]
            tags = "|".join(some_tagged(number).get("tags", []))
            rows.writerow([created, "s.example", *link, tags, int(dice.paretovariate(1)) - 1])
    return file


def _import_once(bench, file, size):
    with bench.stock.serve(bench.links) as server:
        return cost_of(bench, server, size, _import, file, size), peak_megabytes(server.admin())


def cost_of(bench, server, rows, command, *arguments):
    """Run a command, and return a `Round` with its CPU time and the server's for each row."""

    def cpu_seconds():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return server.cpu_seconds() + children.ru_utime + children.ru_stime

    n_before = bench.yardstick.n()
    before, began = cpu_seconds(), time.monotonic()
    command(server, *arguments)
    load = Load(rows, rows, 0, 0, time.monotonic() - began, 0)
    server.settle()
    cpu = (cpu_seconds() - before) / rows
    return Round(load, cpu, (n_before + bench.yardstick.n()) / 2)


def _redirect_meanwhile(bench, server, file, size):
    load, seconds = SteadyLoad(server.port, bench.stock.codes(bench.links), RATE), bench.wrk.seconds
    bench.warm(server, bench.links)
    quiet, busy = load.p99(seconds), []
    with ThreadPoolExecutor(1) as thread:
        importing = thread.submit(_import, server, file, size)
        while not importing.done():
            busy.append(load.p99(seconds))
        importing.result()
    report.figure(f"p99 at {RATE:,} redirects a second", quiet * 1e3, " ms", digits=1)
    name = f"the same during the import, with none failed (at worst {max(busy) * 1e3:.1f})"
    report.figure(name, statistics.median(busy) * 1e3, " ms", digits=1)


def _import(server, file, added):
    summary = json.loads(run_hopline(server, "import", file, "--json"))
    expect(summary["added"] == added, f"the import added {summary['added']} links")


def _export(server, size):
    expect(run_hopline(server, "export").count(b"\n") == size + 1, "the export left links out")


def run_hopline(server, *arguments):
    url = f"http://127.0.0.1:{server.admin_port}"
    variables = environment(HOPLINE_URL=url, HOPLINE_KEY=server.KEY)
    command = [sys.executable, "-m", "hopline", *arguments]
    return subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
