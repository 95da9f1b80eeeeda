"""Turns load into cost. Every round lies between two of nginx, because machines are noisy."""

import statistics
from dataclasses import dataclass

from bench.load import Load

NGINX_SECONDS = 4


@dataclass(frozen=True)
class Round:
    load: Load
    cpu: float  # seconds a request
    n: float  # nginx's seconds a request, just before and just after

    @property
    def cost(self):
        return self.cpu / self.n


class Yardstick:
    def __init__(self, nginx, wrk, codes_file, rounds):
        self._nginx = nginx
        self._wrk = wrk
        self._codes_file = codes_file
        self.rounds = rounds
        self.nginx_rounds = []

    def n(self):
        before = self._nginx.cpu_seconds()
        load = self._wrk.visit(self._nginx.port, self._codes_file, "log-uniform", NGINX_SECONDS)
        expect(load.refused == 0, "nginx refused a link")
        cpu = (self._nginx.cpu_seconds() - before) / load.answered
        self.nginx_rounds.append(Round(load, cpu, cpu))
        return cpu

    def measure(self, server, make_load):
        """Counts all of the server's processes, until they have finished what the load began."""
        rounds, n_before = [], self.n()
        for _ in range(self.rounds):
            before = server.cpu_seconds()
            load = make_load()
            server.settle()
            cpu = (server.cpu_seconds() - before) / load.answered
            n_after = self.n()
            rounds.append(Round(load, cpu, (n_before + n_after) / 2))
            n_before = n_after
        return rounds


def median(rounds):
    cost = statistics.median_low(each.cost for each in rounds)
    return next(each for each in rounds if each.cost == cost)


def expect(condition, complaint):
    if not condition:
        raise SystemExit(f"the benchmark is void: {complaint}")
