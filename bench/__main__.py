"""The benchmark's command line: `python -m bench [SCENARIO ...]`."""

import argparse
import shutil
import tempfile
from pathlib import Path

from bench import report
from bench.load import Wrk
from bench.measure import Yardstick
from bench.scenarios import SCENARIOS, USUAL, Bench
from bench.servers import find_nginx, nginx
from bench.stock import Stock


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument(
        "scenarios",
        nargs="*",
        help=f"any of {', '.join(SCENARIOS)}; default all but the last seven",
    )
    parser.add_argument("--seconds", type=int, default=8, help="of load in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--links", type=int, default=100_000, help="the other sizes scale with it")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="reuse the links made there")
    arguments = parser.parse_args()
    if strays := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(strays)}")
    return arguments


def main():
    arguments = parse_arguments()
    if not (find_nginx() and shutil.which("wrk")):
        raise SystemExit("The benchmark needs nginx and wrk: apt-get install nginx-light wrk")
    with tempfile.TemporaryDirectory(prefix="hopline-bench-") as name:
        folder = Path(name)
        if arguments.keep:
            arguments.keep.mkdir(parents=True, exist_ok=True)
        stock = Stock((arguments.keep or folder).absolute())
        wrk = Wrk(folder, arguments.seconds)
        with nginx(folder, stock.links(arguments.links)) as reference:
            yardstick = Yardstick(
                reference, wrk, stock.codes_file(arguments.links), arguments.rounds
            )
            bench = Bench(folder, wrk, stock, yardstick, reference, arguments.links)
            report.heading()
            for scenario in arguments.scenarios or USUAL:
                SCENARIOS[scenario](bench)


main()
