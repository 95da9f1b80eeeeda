"""Adding, listing, renaming and deleting teams."""

import unicodedata
from collections.abc import Collection

from msgspec.structs import replace

from hopline.accounts.models import Team
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_access import (
    TO_ADMINISTER_TEAMS,
    may_see_all_teams,
    may_see_members,
    may_see_team,
    own_teams,
    team_not_found,
)
from hopline.accounts.team_members import remove_membership
from hopline.audit.models import audit_entry
from hopline.auth.models import Caller
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ConflictError, invalid_field, taken_field
from hopline.core.records import NEW, RECORD_ID, Paging, RecordPage, check_id
from hopline.core.text import check_line, check_search, fold
from hopline.storage.repository import with_id
from hopline.teams.store import count_members, has_campaigns, has_links

MAX_TEAMS = 10_000
MAX_NAME_LENGTH = 200
# Filters, commands and files take this word in place of a team, for links outside any team.
_RESERVED_NAME = "personal"


class TeamService:
    """Manages teams. Their managers cannot rename them, because a name can be an SSO group's."""

    def __init__(self, store: AccountStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    @in_thread
    def page(
        self, caller: Caller, paging: Paging, name: str = "", text: str = ""
    ) -> RecordPage[Team]:
        """Return a page of the teams that the caller may see, newest first.

        `name` must match a whole name, and `text` a part of one, both in any case.
        """
        whole, part = _comparable(name), _comparable(check_search(text))
        before_id = check_id(paging.cursor, "cursor") if paging.cursor else None
        with self._store.reading() as tables:
            sees_all = may_see_all_teams(caller)
            visible = tables.teams.all() if sees_all else tables.teams.among(own_teams(caller))
        # The engines disagree about the case of letters outside ASCII, so Python compares names.
        teams = [
            team
            for team in sorted(visible, key=lambda team: -team.id)
            if (before_id is None or team.id < before_id)
            and (not name or _comparable(team.name) == whole)
            and (not part or part in _comparable(team.name))
        ]
        items = teams[: paging.limit]
        return RecordPage(items, str(items[-1].id) if len(teams) > len(items) else None)

    @in_thread
    def get(self, caller: Caller, team_id: str) -> Team:
        with self._store.reading() as tables:
            return require_visible_team(tables, caller, team_id)

    @in_thread
    def sizes(self, caller: Caller, team_ids: Collection[int]) -> dict[int, int]:
        """Return the number of members of each team whose members the caller may see."""
        visible = [team_id for team_id in team_ids if may_see_members(caller, team_id)]
        with self._store.reading() as tables:
            return dict.fromkeys(visible, 0) | count_members(tables, visible)

    @in_thread
    def add(self, caller: Caller, name: str) -> Team:
        """Create a team without members."""
        caller.require_all(TO_ADMINISTER_TEAMS, "add a team")
        team = Team(NEW, _check_name(name), self._clock())
        with self._store.writing() as tables:
            if tables.teams.count() >= MAX_TEAMS:
                raise invalid_field(
                    "name", "would be over the limit of {most} teams", most=MAX_TEAMS
                )
            _require_free_name(tables, team)
            team = tables.teams.add(team)
            self._audit(tables, caller, team, None, team)
        return team

    @in_thread
    def rename(self, caller: Caller, team_id: str, name: str | None) -> Team:
        """Give a team another name. For None, it keeps its name."""
        with self._store.writing() as tables:
            old = require_visible_team(tables, caller, team_id)
            caller.require_all(TO_ADMINISTER_TEAMS, "rename a team")
            new = old if name is None else replace(old, name=_check_name(name))
            if new == old:
                return old
            # With single sign-on, the new name lets the group of that name into the team.
            caller.require_lasting("rename a team", "name")
            _require_free_name(tables, new)
            tables.teams.put(new)
            self._audit(tables, caller, new, old, new)
        return new

    @in_thread
    def delete(self, caller: Caller, team_id: str) -> None:
        """Delete a team that has no links or campaigns, with its memberships and its keys.

        A domain that is reserved for the team keeps its id, since an empty list would open the
        domain to everyone. No other team ever gets that id.
        """
        with self._store.writing() as tables:
            team, now = require_visible_team(tables, caller, team_id), self._clock()
            caller.require_all(TO_ADMINISTER_TEAMS, "delete a team")
            if has_links(tables, team.id):
                raise ConflictError(
                    "The team has links. Move or delete them first, archived ones too.",
                    code="team_in_use",
                )
            if has_campaigns(tables, team.id):
                raise ConflictError(
                    "The team has campaigns. Delete them first.", code="team_in_use"
                )
            for key in tables.keys.all(team_id=team.id):
                subject = (key.id, key.name)
                tables.audit.add(audit_entry(caller, now, "key", subject, key, None, team.id))
            tables.keys.delete(team_id=team.id)
            tables.shares.delete(team_id=team.id)
            for membership in tables.memberships.all(team_id=team.id):
                if user := tables.users.first(id=membership.user_id):
                    remove_membership(tables, caller, now, membership, user)
            tables.teams.delete(id=team.id)
            self._audit(tables, caller, team, team, None)

    def _audit(
        self, tables: AccountTables, caller: Caller, team: Team, old: Team | None, new: Team | None
    ) -> None:
        subject = (team.id, team.name)
        tables.audit.add(audit_entry(caller, self._clock(), "team", subject, old, new, team.id))


def require_visible_team(tables: AccountTables, caller: Caller, team_id: str) -> Team:
    """Return the team, or raise "not found" if it is missing or hidden from the caller."""
    team = with_id(tables.teams, team_id, "team")
    if not may_see_team(caller, team.id):
        raise team_not_found()
    return team


def _check_name(text: str) -> str:
    """Return a team's name as it is stored, with single spaces between its words."""
    name = " ".join(check_line(text.strip(), "name", MAX_NAME_LENGTH).split())
    # Commands take a team's name or its id in the same place.
    if RECORD_ID.fullmatch(name) or fold(name) == _RESERVED_NAME:
        raise invalid_field("name", "cannot be a number or the word {word!r}", word=_RESERVED_NAME)
    return unicodedata.normalize("NFC", name)


def _comparable(name: str) -> str:
    return fold(" ".join(name.split()))


def _require_free_name(tables: AccountTables, team: Team) -> None:
    name = fold(team.name)
    if any(fold(other.name) == name and other.id != team.id for other in tables.teams.all()):
        raise taken_field("name", "is taken", "team_taken")
