"""One run: start a site, put it under load, inject faults in turn, and then check every link."""

import itertools
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass

import httpx

from drill.breakages import BREAKAGES
from drill.checker import judge
from drill.checker.effort import MIN_CACHED_VISITS, MIN_VISITS_IN_A_FAULT, lacking_operations
from drill.checker.timeline import Timeline
from drill.checker.verdict import PROMISED, Bounds, Rule
from drill.faults import name_of
from drill.history import Count, Fault, History, Mishap, Visit
from drill.landing import MissedError
from drill.nodes import Build
from drill.sites import SITES
from drill.workload import Workload
from tests.support.waiting import PATIENCE, eventually

CALM = 1.2  # seconds between two faults, so that changes become overdue
RECOUNT = 1.0


@dataclass(frozen=True)
class Plan:
    """The settings of one run: its site, its faults and their lengths, and any deliberate bugs."""

    site: str
    seed: int = 1
    bounds: Bounds = PROMISED
    only: tuple[str, ...] = ()  # the names of the faults to inject, or empty for all
    holds: tuple[float, float] = (2, 5)  # seconds that a fault lasts, at least and at most
    build: Build = Build()  # noqa: RUF009 - it is a tuple
    # How many seconds to wait for missing clicks while no count changes.
    click_patience: float = PATIENCE

    @classmethod
    def for_breakages(cls, breakages, seed=1):
        """Return a short plan with these bugs patched in. They must all show on the same site."""
        [(site, only)] = {(BREAKAGES[name].site, BREAKAGES[name].faults) for name in breakages}
        loses_clicks = any(BREAKAGES[name].rule is Rule.LOST_CLICKS for name in breakages)
        patience = 6 if loses_clicks else PATIENCE
        # The bugs are patched into Python, which the compiled path would bypass.
        build = Build(breakages, is_compiled=False)
        return cls(site, seed, only=only, holds=(1.5, 1.5), build=build, click_patience=patience)


def run(plan, folder, tell=lambda name, fault: None):
    """Carry out a plan, and return the path of the saved history.

    The logs and `history.jsonl` are left in the folder. `tell` is called after each fault.
    """
    history = History()
    with ExitStack() as stack:
        site = SITES[plan.site](stack, folder, plan.build)
        try:
            _Run(plan, site, history, tell).go()
        except (AssertionError, httpx.HTTPError):
            history.add(Mishap(traceback.format_exc()))
        for node in site.nodes:
            history.events += map(Mishap, node.complaints())
    history.save(file := folder / "history.jsonl")
    return file


class _Run:
    """Drives the workload and the faults on a site that has started."""

    def __init__(self, plan, site, history, tell):
        self._plan, self._site, self._history, self._tell = plan, site, history, tell
        self._workload = Workload(site, history, plan.seed, plan.bounds.answer)
        self._chance = self._workload.chance("faults")
        self._probes = (f"p{number}" for number in itertools.count())

    def go(self):
        attacks = self._chance.sample(self._site.attacks, len(self._site.attacks))
        attacks += self._site.last_attacks
        if strays := set(self._plan.only) - set(names := list(map(name_of, attacks))):
            raise SystemExit(f"There is no fault {strays.pop()!r}, only: {', '.join(names)}")
        with self._workload.running():
            self._warm_up()
            for attack in attacks:
                if not self._plan.only or name_of(attack) in self._plan.only:
                    self._inflict(attack)
                    time.sleep(CALM)
        calm_since = self._history.now()
        self._count_clicks(not_before=calm_since + self._site.redelivery)
        time.sleep(max(0, calm_since + self._plan.bounds.change - self._history.now()))
        self._visit_every_link()

    def _warm_up(self):
        """Wait until the workload has done enough for the checker.

        This counts operations instead of seconds, so that a slow machine only takes longer.
        """
        history, began = self._history, self._history.now()
        while (now := history.now()) < began + 2 * PATIENCE:
            # A link is known to stay in memory only once its creation is overdue.
            are_at_rest = Timeline(history, self._plan.bounds).is_overdue(began, now)
            if are_at_rest and not lacking_operations(history):
                break
            time.sleep(0.2)
        self._wait_for_visits(history.now())

    def _inflict(self, attack):
        """Inject an attack's faults, hold them, undo them, and wait for recovery."""
        faults, now = [], self._history.now
        try:
            with ExitStack() as stack:
                for blow in attack:
                    faults.append(fault := Fault(blow.name, now(), 0, 0, None, blow.effects))
                    self._history.add(fault)
                    stack.callback(lambda fault=fault: setattr(fault, "end", now()))
                    stack.enter_context(blow.in_force())
                    fault.struck = now()
                self._hold(attack)
        except MissedError:
            faults[-1].has_landed = False
        self._wait_for_recovery()
        self._wait_for_visits(faults[-1].start)
        for fault in faults:
            fault.recovered = now()
        self._tell(name_of(attack), faults[-1])
        for probe in self._site.probes:
            probe(self._workload)

    def _hold(self, attack):
        seconds = self._chance.uniform(*self._plan.holds)
        if any(blow.is_lasting for blow in attack):
            began = self._history.now()
            time.sleep(seconds)
            if not any(blow.effects.silenced for blow in attack):
                self._wait_for_visits(began)

    def _wait_for_visits(self, since):
        least = 10 * max(MIN_VISITS_IN_A_FAULT, MIN_CACHED_VISITS)

        def are_enough():
            latest = [each for each in self._history.events[-5 * least :] if type(each) is Visit]
            return sum(visit.start > since for visit in latest) >= least

        eventually(are_enough)

    def _wait_for_recovery(self):
        """Wait until each admin makes a link that each edge serves.

        Each edge is asked on several new connections, so as to reach all of its processes.
        """
        with self._workload.clients("probes") as (admins, edges):

            def works(admin):
                if not (code := admin.create(next(self._probes)).code):
                    return time.sleep(0.1)
                self._workload.codes.append(code)
                return all(self._is_served(edge, code) for edge in edges for _ in range(8))

            for admin in admins:
                eventually(lambda admin=admin: works(admin))

    def _is_served(self, edge, code):
        edge.close()
        return edge.visit(code, "HEAD").status == 302

    def _count_clicks(self, not_before):
        """Record the click counts once they are stable and complete, or stable for too long."""
        with self._workload.clients("counts") as (admins, _):
            api, counts, changed_at = admins[0].http, None, self._history.now()
            api.timeout = PATIENCE
            deadline = changed_at + 3 * PATIENCE
            while (now := self._history.now()) < deadline:
                last, counts = counts, eventually(lambda: _read_counts(api, self._workload.steady))
                if counts != last:
                    changed_at = now
                elif now > not_before and (
                    now - changed_at > self._plan.click_patience or self._are_complete(counts)
                ):
                    break
                time.sleep(RECOUNT)
        self._history.events += counts

    def _are_complete(self, counts):
        """Return whether the counts hold every click that must be kept.

        A total that merely lags behind its report must not pass for clicks that a kill has lost.
        """
        totals = {each.code: each.clicks for each in counts if each.source == "link"}
        if any(each.clicks != totals.get(each.code) for each in counts):
            return False
        verdict = judge(History(self._history.events + counts), self._plan.bounds)
        return Rule.LOST_CLICKS not in verdict.broken

    def _visit_every_link(self):
        with self._workload.clients("last look") as (_, edges):
            for edge, code in itertools.product(edges, self._workload.codes):
                eventually(lambda e=edge, c=code: e.visit(c, "HEAD").status in (302, 403, 404))


def _read_counts(api, reported_codes):
    """Return each link's total and the given codes' reported clicks, or None in an outage."""
    counts, query = [], {"limit": 1000}
    try:
        while query.get("cursor", "first"):
            page = api.get("/links", params=query).raise_for_status().json()
            counts += [Count(link["code"], link["clicks"]) for link in page["items"]]
            query["cursor"] = page["next_cursor"]
        for code in sorted({count.code for count in counts}.intersection(reported_codes)):
            report = api.get(f"/links/{code}/stats").raise_for_status().json()
            counts.append(Count(code, report["clicks"], "report"))
    except httpx.HTTPError:
        return None
    return counts
