"""The drill's load: writers and visitors, each in a thread, whose choices follow from the seed."""

import itertools
import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from drill.clients import ApiClient, EdgeClient
from drill.history import Stall

WRITERS = 4
WRITE_PAUSE = 0.1
VISITORS = 8
VISIT_PAUSE = 0.02
STEADY_LINKS = 10
COLD_LINKS = 500
BUSY_LINKS = 4  # each writer keeps changing this many of its newest links
STALL_PROBE = 0.01
STALL = 0.03
_DEEDS = ["create"] * 4 + ["edit"] * 6 + ["delete", "restore", "block", "unblock"] * 2


@dataclass
class _Link:
    name: str
    code: str
    url: str | None  # None once a write of unknown outcome has left the target in doubt
    is_blocked: bool = False
    block_id: str | None = None


class Workload:
    """Creates, changes and visits a site's links, and watches for stalls of the machine."""

    def __init__(self, site, history, seed, timeout):
        self._site, self._history, self._seed, self._timeout = site, history, seed, timeout
        self._stopping = threading.Event()
        self._changed = deque(maxlen=40)
        self.steady, self.codes = [], []

    def chance(self, purpose):
        """Return a random generator that depends only on the seed and the purpose."""
        return random.Random(f"{self._seed} {purpose}")

    @contextmanager
    def clients(self, purpose):
        """Yield two lists of new clients: one for each admin, and one for each edge."""
        history, timeout, chance = self._history, self._timeout, self.chance(purpose)
        admins = [ApiClient(admin, history, timeout) for admin in self._site.admins]
        edges = [EdgeClient(edge, history, timeout, chance) for edge in self._site.edges]
        with ExitStack() as stack:
            for client in admins + edges:
                stack.enter_context(closing(client))
            yield admins, edges

    @contextmanager
    def running(self):
        """Create the first links, and keep the load running during the `with` block."""
        with self.clients("stock") as (admins, _):
            self.codes += admins[0].create_many(f"s{n}" for n in range(STEADY_LINKS + COLD_LINKS))
        self.steady += self.codes[:STEADY_LINKS]
        self._changed.append(self.steady[0])
        with ThreadPoolExecutor(WRITERS + VISITORS + 1) as threads:
            work = [threads.submit(self._write, number) for number in range(WRITERS)]
            work += [threads.submit(self._visit, number) for number in range(VISITORS)]
            work += [threads.submit(self._watch_for_stalls)]
            try:
                yield
            finally:
                self._stopping.set()
        for each in work:
            each.result()

    def _write(self, number):
        chance, links = self.chance(f"writer {number}"), deque(maxlen=BUSY_LINKS)
        trash = deque(maxlen=BUSY_LINKS)
        names = (f"w{number}-{count}" for count in itertools.count())
        with self.clients(f"addresses of writer {number}") as (admins, edges):
            while not self._stopping.wait(WRITE_PAUSE):
                admin, deed = chance.choice(admins), chance.choice(_DEEDS)
                if link := _fit_for(deed, links, trash, chance):
                    self._changed.append(link.code)
                    _change(admin, deed, link, links, trash)
                elif code := (made := admin.create(name := next(names))).code:
                    # Visit at once, to test promise 1. That also caches the link, for promise 3.
                    for edge in edges:
                        edge.visit(code)
                    links.append(_Link(name, code, made.url))
                    self.codes.append(code)
                    self._changed.append(code)

    def _visit(self, number):
        chance, edges = self.chance(f"visitor {number}"), self._site.edges
        edge = EdgeClient(edges[number % len(edges)], self._history, self._timeout, chance)
        # Half of the visitors ask only for steady links, which need no database, so that an outage
        # does not thin out their visits.
        weights = (1, 0, 0, 0) if number >= VISITORS // 2 else (2, 12, 5, 1)
        with closing(edge):
            while not self._stopping.wait(VISIT_PAUSE):
                unknown = [f"none-{chance.randrange(1000)}"]
                [codes] = chance.choices((self.steady, self._changed, self.codes, unknown), weights)
                edge.visit(chance.choice(codes))

    def _watch_for_stalls(self):
        due = self._history.now() + STALL_PROBE
        while not self._stopping.wait(STALL_PROBE):
            if (now := self._history.now()) - due > STALL:
                self._history.add(Stall(due, now))
            due = now + STALL_PROBE


def _fit_for(deed, links, trash, chance):
    """Return a link that the action can apply to, or None if a new link must be created."""
    fit = {
        "create": [],
        "delete": links,
        "restore": trash,
        "unblock": [link for link in links if link.block_id],
    }.get(deed, [link for link in links if not link.is_blocked])
    return chance.choice(fit) if fit else None


def _change(admin, deed, link, links, trash):
    if deed == "edit":
        edit = admin.edit(link.code, link.name)
        link.url = edit.url if link.url and edit.is_acknowledged else None
    elif deed == "delete":
        links.remove(link)
        # The checker must know which target a restore brings back.
        if admin.delete(link.code).is_acknowledged and link.url:
            trash.append(link)
    elif deed == "restore":
        trash.remove(link)
        if admin.restore(link.code, link.url).is_acknowledged:
            links.append(link)
    elif deed == "block":
        link.is_blocked, link.block_id = True, admin.block(link.code, link.name)
    else:
        link.is_blocked = not admin.unblock(link.code, link.block_id).is_acknowledged
        link.block_id = None
