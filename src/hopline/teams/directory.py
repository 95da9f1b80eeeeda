"""Gives pages and files the names of teams and users, in place of their ids."""

from collections.abc import Collection

from hopline.accounts.models import Team
from hopline.accounts.store import AccountStore
from hopline.auth.models import ANONYMOUS, OPERATOR, Caller, Permission
from hopline.core.concurrency import in_thread
from hopline.core.text import fold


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
    def owner_names(self, owner_ids: Collection[int | None]) -> dict[int | None, str]:
        """Return each owner's email, "operator" or "anonymous". A deleted user is called `#ID`."""
        with self._store.reading() as tables:
            users = tables.users.among([each for each in owner_ids if each])
        names = {each.user_id: each.name for each in (OPERATOR, ANONYMOUS)}
        names |= {user.id: user.email for user in users}
        return {each: names.get(each, f"#{each}") for each in owner_ids}
