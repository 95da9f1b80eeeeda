"""The benchmark's test data: data folders with links and clicks in them."""

import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing

from bench.clicks import month_of_clicks
from bench.load import Load
from bench.measure import expect
from bench.samples import some_tagged, target
from bench.servers import Hopline, environment
from hopline.clicks.jobs import COMPACT_INTERVAL

BATCH = 1000
CODE_LENGTH = 7
KEPT_CHANGES = 10_000  # more than the saved Bloom filter can be behind


def create_in_batches(server, numbers, fields=lambda number: {}):
    """Create a link for each number through the API, and return the codes and the `Load`."""
    codes, waits = [], []
    for start in range(numbers.start, numbers.stop, BATCH):
        batch = range(start, min(start + BATCH, numbers.stop))
        links = [{"url": target(number), **fields(number)} for number in batch]
        began = time.monotonic()
        response = server.api.post("/links/batch", json={"links": links}).raise_for_status()
        waits.append(time.monotonic() - began)
        codes += [result["link"]["code"] for result in response.json()["results"]]
    expect(len(set(codes)) == len(numbers), "codes were repeated")
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1] if waits[1:] else waits[0]
    return codes, Load(len(codes), len(codes), 0, 0, sum(waits), p99)


class Stock:
    """Makes and keeps a data folder for each number of links.

    Each size is made once, from the next smaller one, and every scenario works on a copy.
    """

    def __init__(self, folder):
        self.folder = folder

    def codes_file(self, size):
        """Return a file of all codes with no separators, making the links first if necessary."""
        file = self.folder / f"codes-{size}.txt"
        if not file.exists():
            file.write_text("".join(self._make(size)))
        return file

    def codes(self, size):
        text = self.codes_file(size).read_text()
        return [text[start : start + CODE_LENGTH] for start in range(0, len(text), CODE_LENGTH)]

    def links(self, size):
        """Return each link's target by its code."""
        return {code: target(number) for number, code in enumerate(self.codes(size))}

    def serve(self, size, name="data", **variables):
        """Start Hopline on a fresh copy of the folder of this size."""
        self.codes_file(size)
        return Hopline(self.copy(self.folder / f"links-{size}", name), **variables)

    def copy_to(self, size, database_url):
        """Copy links to a database with `hopline copy`, and return the matching data folder."""
        self.codes_file(size)
        data = self.copy(self.folder / f"links-{size}", "data")
        print(f"  (copying {size:,} links)", flush=True)
        command = [sys.executable, "-m", "hopline", "copy", "--data", data]
        variables = environment(HOPLINE_DATABASE_URL=database_url)
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        expect(done.returncode == 0, done.stdout + done.stderr[-1000:])
        return data

    def clicked_codes(self, size):
        """Return the codes from the busiest to the quietest. The order is unrelated to age."""
        return random.Random(size).sample(self.codes(size), size)

    def clicked(self, size, clicks):
        """Return a folder with that many links and clicks, making it if necessary."""
        folder = self.folder / f"clicks-{size}-{clicks}"
        if not folder.exists():
            print(f"  (storing {clicks:,} clicks)", flush=True)
            with self.serve(size) as server:
                ids = _ids_by_code(server)
                server.spool(month_of_clicks(clicks, [ids[c] for c in self.clicked_codes(size)]))
                time.sleep(COMPACT_INTERVAL)
                server.settle()
            (self.folder / "data").rename(folder)
        return folder

    def serve_clicked(self, size, clicks, name):
        return Hopline(self.copy(self.clicked(size, clicks), name))

    def _make(self, size):
        made = [int(file.stem.partition("-")[2]) for file in self.folder.glob("codes-*.txt")]
        start = max((other for other in made if other < size), default=0)
        print(f"  (making links {start:,} to {size:,})", flush=True)
        data = self.copy(self.folder / f"links-{start}", f"links-{size}")
        with Hopline(data) as server:
            codes, _ = create_in_batches(server, range(start, size), some_tagged)
            server.rest()
        prune_feed(data)
        return (self.codes(start) if start else []) + codes

    def copy(self, source, name):
        """Replace the named folder with a copy of the source, if any, and return its path."""
        destination = self.folder / name
        shutil.rmtree(destination, ignore_errors=True)
        if source.exists():
            shutil.copytree(source, destination)
        return destination


def prune_feed(data):
    """Delete nearly all changes from a stopped server's feed, as its worker would in an hour.

    Otherwise a later scenario would pay for deleting the changes that made its links.
    """
    with closing(sqlite3.connect(data / "links.db")) as database, database:
        last = "(SELECT max(position) FROM changes)"
        database.execute(f"DELETE FROM changes WHERE position < {last} - {KEPT_CHANGES}")


def _ids_by_code(server):
    ids, cursor = {}, ""
    while cursor is not None:
        page = server.api.get("/links", params={"limit": BATCH, "cursor": cursor}).json()
        ids |= {link["code"]: int(link["id"]) for link in page["items"]}
        cursor = page["next_cursor"]
    return ids
