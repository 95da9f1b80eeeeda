"""The value that says whose links a list, a report or an export covers."""

from dataclasses import dataclass
from typing import Protocol


class Owned(Protocol):
    """Anything that says whom a link belongs to, such as the link itself or its tombstone."""

    @property
    def owner_id(self) -> int | None: ...

    @property
    def team_id(self) -> int | None: ...


@dataclass(frozen=True)
class Scope:
    """Everyone's links, or else the personal links of some owners and the links of some teams.

    A link is personal if it is in no team. The operator is the owner whose user id is None, and
    anonymous links belong to the user id 0. `store/filters.py` turns a scope into SQL.
    """

    is_everyone: bool = False
    owners: frozenset[int | None] = frozenset()
    teams: frozenset[int] = frozenset()

    @classmethod
    def owner(cls, user_id: int | None) -> "Scope":
        """Return the scope of one owner's personal links."""
        return cls(owners=frozenset({user_id}))

    @classmethod
    def team(cls, team_id: int) -> "Scope":
        """Return the scope of one team's links."""
        return cls(teams=frozenset({team_id}))

    @property
    def is_empty(self) -> bool:
        return not (self.is_everyone or self.owners or self.teams)

    def includes(self, link: Owned) -> bool:
        if link.team_id is None:
            return self.is_everyone or link.owner_id in self.owners
        return self.is_everyone or link.team_id in self.teams

    def intersection(self, other: "Scope") -> "Scope":
        """Return the scope of the links that are in both."""
        if self.is_everyone or other.is_everyone:
            return other if self.is_everyone else self
        return Scope(owners=self.owners & other.owners, teams=self.teams & other.teams)

    def __str__(self) -> str:
        """Name the scope. The name is stored while a tag is renamed, so it must not change."""
        if self.is_everyone:
            return "everyone"
        owners = ("operator" if each is None else f"user {each}" for each in self.owners)
        return ", ".join([*sorted(owners), *(f"team {each}" for each in sorted(self.teams))])


EVERYONE = Scope(is_everyone=True)
