"""Gives pages and files the names of teams and users, in place of their ids."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from more_itertools import chunked, collapse

from hopline.accounts.models import Team, User
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_access import may_see_team
from hopline.audit.models import AuditEntry
from hopline.auth.models import ANONYMOUS, OPERATOR, Caller, Permission
from hopline.core.concurrency import in_thread
from hopline.core.text import fold

_IDS_IN_A_QUERY = 10_000  # the engines limit the number of a statement's parameters


@dataclass(frozen=True)
class EntryNames:
    """Names by id, for a page of audit entries. An id is missing if its name is lost or hidden."""

    users: dict[int, str]
    teams: dict[int, str]
    keys: dict[int, str]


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
    def owner_names(self, owner_ids: Collection[int | None]) -> dict[int | None, str]:
        """Return each owner's email, "operator" or "anonymous". A deleted user is called `#ID`."""
        with self._store.reading() as tables:
            users = tables.users.among([each for each in owner_ids if each])
        names = {each.user_id: each.name for each in (OPERATOR, ANONYMOUS)}
        names |= {user.id: user.email for user in users}
        return {each: names.get(each, f"#{each}") for each in owner_ids}

    @in_thread
    def names_in(self, caller: Caller, entries: Iterable[AuditEntry]) -> EntryNames:
        """Return the names of the users, teams and keys that audit entries mention by id."""
        user_ids: set[int] = set()
        team_ids: set[int] = set()
        key_ids: set[int] = set()
        for entry in entries:
            user_ids |= _ids_in(entry, "owner", "user_id")
            team_ids |= _ids_in(entry, "team", "team_id", "teams")
            team_ids.update(filter(None, [entry.team_id]))
            key_ids.update(filter(None, [entry.key_id]))
        team_ids = {team_id for team_id in team_ids if may_see_team(caller, team_id)}
        with self._store.reading() as tables:
            users = {user.id: user.email for user in tables.users.among(user_ids)}
            teams = {team.id: team.name for team in tables.teams.among(team_ids)}
            keys = {key.id: key.name for key in tables.keys.among(key_ids)}
            return EntryNames(
                users=_with_deleted(tables, "user", user_ids, users),
                teams=_with_deleted(tables, "team", team_ids, teams),
                keys=_with_deleted(tables, "key", key_ids, keys),
            )


def _ids_in(entry: AuditEntry, *fields: str) -> set[int]:
    """Return the ids that these fields had before or after a change. A field may hold a list."""
    values = [value for name in fields for value in entry.changes.get(name, {}).values() if value]
    return {int(each) for each in collapse(values)}


def _with_deleted(
    tables: AccountTables, kind: str, ids: set[int], present: dict[int, str]
) -> dict[int, str]:
    """Add the names under which the audit log last knew those records that no longer exist."""
    return present | {
        record_id: entry.subject
        for record_id in ids - present.keys()
        for entry in tables.audit.newest(1, kind=kind, subject_id=record_id)
    }
