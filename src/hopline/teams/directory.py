"""Gives pages and files the names of teams and users, in place of their ids."""

from collections.abc import Collection

from more_itertools import chunked

from hopline.accounts.models import Team, User
from hopline.accounts.store import AccountStore
from hopline.auth.models import ANONYMOUS, OPERATOR, Caller, Permission
from hopline.core.concurrency import in_thread
from hopline.core.text import fold

_IDS_IN_A_QUERY = 10_000  # the engines limit the number of a statement's parameters


class Directory:
    """Looks up names. It needs no permission, so ask only about what the caller already sees."""

    def __init__(self, store: AccountStore) -> None:
        self._store = store

    @in_thread
    def teams_of(self, caller: Caller) -> list[Team]:
        """Return by name the caller's teams, or all teams if they may see everyone's links."""
        with self._store.reading() as tables:
            if caller.may(Permission.LINKS_READ_ALL):
                teams = tables.teams.all()
            else:
                teams = tables.teams.among(list(caller.teams)) if caller.teams else []
        return sorted(teams, key=lambda team: fold(team.name))

    @in_thread
    def team_names(self, team_ids: Collection[int]) -> dict[int, str]:
        """Return each team's name by its id. A deleted team is called `#ID`."""
        with self._store.reading() as tables:
            names = {team.id: team.name for team in tables.teams.among(team_ids)}
        return {each: names.get(each, f"#{each}") for each in team_ids}

    @in_thread
    def members_of(self, team_id: int) -> list[User]:
        """Return those of a team's members who are enabled, by email."""
        with self._store.reading() as tables:
            ids = [membership.user_id for membership in tables.memberships.all(team_id=team_id)]
            users = [
                user for some in chunked(ids, _IDS_IN_A_QUERY) for user in tables.users.among(some)
            ]
        return sorted((user for user in users if user.enabled), key=lambda user: user.email)

    @in_thread
    def key_names(self, key_ids: Collection[int]) -> dict[int, str]:
        """Return the names of those of the keys that still exist, by their ids."""
        with self._store.reading() as tables:
            return {key.id: key.name for key in tables.keys.among(key_ids)}

    @in_thread
    def owner_names(self, owner_ids: Collection[int | None]) -> dict[int | None, str]:
        """Return each owner's email, "operator" or "anonymous". A deleted user is called `#ID`."""
        with self._store.reading() as tables:
            users = tables.users.among([each for each in owner_ids if each])
        names = {each.user_id: each.name for each in (OPERATOR, ANONYMOUS)}
        names |= {user.id: user.email for user in users}
        return {each: names.get(each, f"#{each}") for each in owner_ids}
