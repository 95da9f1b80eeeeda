"""Data folders with links in them, made through the API."""

import shutil
import statistics
import time

from bench.load import Load
from bench.measure import expect
from bench.samples import some_tagged, target
from bench.servers import Hopline

BATCH = 1000
CODE_LENGTH = 7


def create_in_batches(server, numbers, fields=lambda number: {}):
    """Returns the codes and the load."""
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
    """Each size is made once, from the next smaller, and every scenario works on a copy."""

    def __init__(self, folder):
        self._folder = folder

    def codes_file(self, size):
        file = self._folder / f"codes-{size}.txt"
        if not file.exists():
            file.write_text("".join(self._make(size)))
        return file

    def codes(self, size):
        text = self.codes_file(size).read_text()
        return [text[start : start + CODE_LENGTH] for start in range(0, len(text), CODE_LENGTH)]

    def links(self, size):
        return {code: target(number) for number, code in enumerate(self.codes(size))}

    def serve(self, size, name="data", **variables):
        self.codes_file(size)
        return Hopline(self._copy(size, self._folder / name), **variables)

    def _make(self, size):
        made = [int(file.stem.partition("-")[2]) for file in self._folder.glob("codes-*.txt")]
        start = max((other for other in made if other < size), default=0)
        print(f"  (making links {start:,} to {size:,})", flush=True)
        with Hopline(self._copy(start, self._folder / f"links-{size}")) as server:
            codes, _ = create_in_batches(server, range(start, size), some_tagged)
        return (self.codes(start) if start else []) + codes

    def _copy(self, size, destination):
        shutil.rmtree(destination, ignore_errors=True)
        if size:
            shutil.copytree(self._folder / f"links-{size}", destination)
        return destination
