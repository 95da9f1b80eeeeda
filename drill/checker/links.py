"""The states that each link has had, or may have had, worked out from the writes to it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from drill.history import History, Visit, Write

DELETED, BLOCKED, CLEAR = "deleted", "blocked", "clear"

_VALUES = {"delete": DELETED, "block": BLOCKED, "unblock": CLEAR}


@dataclass(frozen=True)
class State:
    """A written value, which took effect between `start` and `end`, if at all."""

    value: str
    start: float
    end: float  # infinite if nothing shows that the write took effect

    def replaces(self, other: "State") -> bool:
        """Return whether this state is certain to have replaced the other.

        No earlier edit takes effect after a deletion, however long the edit was under way.
        """
        deletes = self.value == DELETED and other.value != DELETED and other.start <= self.start
        is_later = other.end <= self.start or deletes
        return is_later and self is not other and self.end < math.inf


@dataclass
class Register:
    """The states of one property of a link: its target, or whether it is blocked."""

    states: list[State] = field(default_factory=list)

    def outdated_at(self, value: str, visit: Visit) -> float | None:
        """Return the time by which the value was certainly replaced, or infinity if never.

        Return None if no write of the value had begun by the end of the visit.
        """
        return max(
            (
                min((each.end for each in self.states if each.replaces(state)), default=math.inf)
                for state in self.states
                if state.value == value and state.start <= visit.end
            ),
            default=None,
        )

    def settled_at(self, moment: float) -> float:
        """Return the time by which all writes that began before `moment` were over."""
        return max((each.end for each in self.states if each.start <= moment), default=-math.inf)


@dataclass
class Link:
    """What was written to one link. Deletions and restores count as states of its target."""

    target: Register = field(default_factory=Register)
    block: Register = field(default_factory=lambda: Register([State(CLEAR, -math.inf, -math.inf)]))

    def may_be_deleted(self, start: float = math.inf, end: float = math.inf) -> bool:
        """Return whether the link may be deleted at some time in a period, or after the run."""
        return any(
            deletion.start <= end
            and not any(each.replaces(deletion) and each.end <= start for each in self._targets())
            for deletion in self._deletions()
        )

    def deleted_at(self, visit: Visit) -> float:
        """Return when the link was certainly deleted, or infinity if it may be back for a visit."""
        begun = max((each.start for each in self._targets() if each.start <= visit.end), default=0)
        return min(
            (each.end for each in self._deletions() if each.start >= begun), default=math.inf
        )

    def _deletions(self) -> list[State]:
        return [each for each in self.target.states if each.value == DELETED]

    def _targets(self) -> list[State]:
        return [each for each in self.target.states if each.value != DELETED]


class Links(dict[str, Link]):
    """The links of a history, by code."""

    def __init__(self, history: History) -> None:
        super().__init__()
        first_seen: dict[str, float] = defaultdict(lambda: math.inf)
        for visit in history.of(Visit):
            if visit.location:
                first_seen[visit.location] = min(first_seen[visit.location], visit.end)
        for write in history.of(Write):
            if write.code and (write.is_acknowledged or write.is_unknown):
                link = self.setdefault(write.code, Link())
                register = link.block if write.kind in ("block", "unblock") else link.target
                # Only a restore repeats a target. A visit that sees any other proves that its write
                # is over.
                proven = math.inf if write.kind == "restore" else first_seen[write.url]
                end = write.end if write.is_acknowledged else proven
                register.states.append(State(_VALUES.get(write.kind, write.url), write.start, end))
