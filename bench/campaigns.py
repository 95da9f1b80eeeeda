"""The scenario that makes a campaign of a million rows, and downloads its sheet."""

import csv
import json
import random

from bench import report
from bench.measure import expect
from bench.servers import peak_megabytes
from bench.transfers import ROUNDS, cost_of, run_hopline

URL = "https://www.example.com/sale?c={customer_id}&utm_source=sms&utm_campaign=spring"
CITIES = ["北京", "上海", "广州", "深圳", "成都"]


def campaigns(bench):
    """Measure the cost and memory of making a campaign, and of downloading it in each format."""
    # SQLite's page cache has a fixed size, and takes about 170,000 rows to fill.
    few, many = 2 * bench.links, 10 * bench.links
    with bench.stock.serve(bench.links) as server:
        _create(server, _sheet_of(bench, few), few)
        for ending in ("csv", "xlsx"):
            _download(server, bench.folder / f"sheet.{ending}", few)
        small_peak = peak_megabytes(server.admin())
    file, rounds, downloads, peaks = _sheet_of(bench, many), [], {"csv": [], "xlsx": []}, []
    for _ in range(min(ROUNDS, bench.yardstick.rounds)):
        with bench.stock.serve(bench.links) as server:
            rounds.append(cost_of(bench, server, many, _create, file, many))
            for ending, costs in downloads.items():
                output = bench.folder / f"sheet.{ending}"
                costs.append(cost_of(bench, server, many, _download, output, many))
            peaks.append(peak_megabytes(server.admin()))
    report.cost(f"campaign of {many:,} rows of CSV", rounds, 10)
    for ending, costs in downloads.items():
        report.cost(f"its sheet as {ending}", costs)
    name = f"the admin process's peak memory, with both downloads, {few:,} rows"
    report.figure(name, small_peak, " MB")
    report.figure(f"the same for {many:,}, over that", max(peaks) / small_peak, "×", 1.1, digits=2)


def _sheet_of(bench, size):
    """Write a CSV file of customers, with numbers, names, phone numbers and cities."""
    file, dice = bench.folder / f"recipients-{size}.csv", random.Random(size)
    with file.open("w", newline="", encoding="utf-8") as stream:
        rows = csv.writer(stream)
        rows.writerow(["customer_id", "name", "phone", "city"])
        for number in dice.sample(range(10**9), size):
            phone = f"+86 138 {number // 10**4 % 10**4:04} {number % 10**4:04}"
            rows.writerow([f"{number:010}", f"客户{number % 1000}", phone, dice.choice(CITIES)])
    return file


def _create(server, file, size):
    options = ["--name", "spring", "--url", URL, "--id-column", "customer_id", "--json"]
    summary = json.loads(run_hopline(server, "campaign", "create", file, *options))
    expect(summary["added"] == size, f"the campaign got {summary['added']} links")


def _download(server, output, size):
    run_hopline(server, "campaign", "sheet", "spring", "--output", output)
    if output.suffix == ".csv":
        with output.open("rb") as lines:
            expect(sum(b",http" in line for line in lines) == size, "the sheet left links out")
