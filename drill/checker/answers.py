"""Promises 1 to 3: no link is lost, and each answer is one that was written and is not stale."""

import math
from collections import Counter

from drill.checker.links import BLOCKED, CLEAR, DELETED, Link, Links
from drill.checker.timeline import Timeline
from drill.checker.verdict import Rule, Verdict
from drill.history import History, Visit, Write


def judge_answers(history: History, links: Links, timeline: Timeline, verdict: Verdict) -> None:
    """Check each write, and each visit's answer, against the states that its link has had."""
    _judge_writes(history.of(Write), links, verdict)
    visits = history.of(Visit)
    ever_found = {visit.code for visit in visits if visit.status in (302, 403)}
    for visit in visits:
        if visit.status not in (302, 403, 404):
            continue
        link = links.get(visit.code)
        if link is None:
            if visit.status != 404:
                verdict.breaks(Rule.WRONG_ANSWER, visit)
        elif visit.status != 404 or link.may_be_deleted(-math.inf, visit.end):
            _judge_age(visit, link, timeline, verdict)
        # No fault excuses this 404, and there is no grace period after a link's creation.
        elif visit.start >= link.target.states[0].end:
            is_outage = timeline.is_parted(visit) and visit.code in ever_found
            verdict.breaks(Rule.OUTAGE_AS_404 if is_outage else Rule.LOST_LINK, visit)


def _judge_writes(writes: list[Write], links: Links, verdict: Verdict) -> None:
    made = Counter(each.code for each in writes if each.kind == "create" and each.is_acknowledged)
    for code, times in made.items():
        if times > 1:
            verdict.breaks(Rule.REPEATED_CODE, f"{code} was given to {times} links")
    for write in writes:
        if write.status == 404 and _must_find(write, links):
            verdict.breaks(Rule.LOST_LINK, write)


def _must_find(write: Write, links: Links) -> bool:
    """Return whether the write's link must exist. A restore follows an acknowledged deletion."""
    if write.kind in ("edit", "delete"):
        return not links[write.code].may_be_deleted(write.start, write.end)
    return write.kind == "restore"


def _judge_age(visit: Visit, link: Link, timeline: Timeline, verdict: Verdict) -> None:
    """Check that a write explains the answer, and that no overdue change has replaced it."""
    if visit.status == 302:
        target = link.target.outdated_at(visit.location, visit)
        block = link.block.outdated_at(CLEAR, visit)
    elif visit.status == 404:
        target, block = link.target.outdated_at(DELETED, visit), math.inf
    else:
        # The warning page shows no target, so only a deletion or an unblocking can outdate it.
        target, block = link.deleted_at(visit), link.block.outdated_at(BLOCKED, visit)
    if target is None or block is None:
        verdict.breaks(Rule.WRONG_ANSWER, visit)
    elif (changed_at := min(target, block)) < visit.start:
        since = timeline.in_reach_since(visit.edge, changed_at, visit.end)
        verdict.oldest_answer = max(verdict.oldest_answer, visit.start - since)
        if timeline.is_overdue(since, visit.start):
            verdict.breaks(Rule.STALE_ANSWER, f"{visit.start - since:.2f} s old: {visit}")
