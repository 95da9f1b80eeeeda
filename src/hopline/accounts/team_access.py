"""The rules about who may see and change teams and their members.

`links.access` has the rules about a team's links.
"""

from hopline.auth.models import TEAM_PERMISSIONS, TO_EDIT_ALL_LINKS, Caller, Permission, TeamRole
from hopline.core.errors import ForbiddenError, Message, NotFoundError

# Whoever changes the members of any team can join it, so they must reach its links already.
TO_ADMINISTER_TEAMS = (Permission.USERS_WRITE, *TO_EDIT_ALL_LINKS)


def may_administer_teams(caller: Caller) -> bool:
    """Return whether the caller may add, rename and delete teams, and change any team's members."""
    return caller.may_all(TO_ADMINISTER_TEAMS)


def has_to_do_with_teams(caller: Caller) -> bool:
    """Return whether the caller is in a team or may add one, so that the menu offers teams."""
    return bool(caller.teams) or may_administer_teams(caller)


def may_see_all_teams(caller: Caller) -> bool:
    return caller.may(Permission.LINKS_READ_ALL)


def own_teams(caller: Caller) -> frozenset[int]:
    """Return the ids of the caller's teams, or none for a key that has no right to any link."""
    return frozenset().union(*map(caller.teams_with, TEAM_PERMISSIONS))


def may_see_team(caller: Caller, team_id: int) -> bool:
    """Return whether the caller may know that a team exists, and its name."""
    return may_see_all_teams(caller) or any(
        caller.may_in(team_id, permission) for permission in TEAM_PERMISSIONS
    )


def may_see_members(caller: Caller, team_id: int) -> bool:
    """Return whether the caller may list a team's members, with their emails."""
    if team_id in caller.teams and _acts_as_the_user(caller):
        return True
    has_right = caller.may(Permission.USERS_READ) or may_administer_teams(caller)
    return has_right and may_see_team(caller, team_id)


def may_change_members(caller: Caller, team_id: int) -> bool:
    is_manager = caller.teams.get(team_id) is TeamRole.MANAGER
    return may_administer_teams(caller) or (is_manager and _acts_as_the_user(caller))


def require_right_to_change_members(caller: Caller, team_id: int) -> None:
    """Raise unless `may_change_members` holds. A team that the caller cannot see is "not found"."""
    if may_change_members(caller, team_id):
        return
    if not may_see_team(caller, team_id):
        raise team_not_found()
    if caller.teams.get(team_id) is TeamRole.MANAGER:
        raise ForbiddenError("A key with a list of permissions cannot change a team's members.")
    raise ForbiddenError("Only a team's managers can change its members.")


def team_not_found() -> NotFoundError:
    """Return the error for a team that does not exist, or that the caller may not see."""
    return NotFoundError("No {kind} has this id.", kind=Message("team"))


def _acts_as_the_user(caller: Caller) -> bool:
    """Return whether the credential is a sign-in, or a key that is limited in no way but time."""
    return caller.key is None or (caller.key.permissions is None and caller.key.team_id is None)
