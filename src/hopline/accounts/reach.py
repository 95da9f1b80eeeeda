"""Keeps a caller from gaining a team by acting as one of its members."""

from hopline.accounts.store import AccountTables
from hopline.accounts.team_access import may_change_members
from hopline.auth.models import TO_EDIT_ALL_LINKS, TO_READ_ALL_LINKS, Caller, Permission, TeamRole
from hopline.core.errors import ForbiddenError


def reaches(caller: Caller, team_id: int, role: TeamRole) -> bool:
    """Return whether the caller can already do all that this role in this team allows."""
    if role is TeamRole.VIEWER:
        return caller.may_in(team_id, Permission.LINKS_READ) or caller.may_all(TO_READ_ALL_LINKS)
    if role is TeamRole.EDITOR:
        edits = caller.may_in(team_id, Permission.LINKS_WRITE) or caller.may_all(TO_EDIT_ALL_LINKS)
        return edits and reaches(caller, team_id, TeamRole.VIEWER)
    return may_change_members(caller, team_id)


def require_teams_within_reach(tables: AccountTables, caller: Caller, user_id: int) -> None:
    """Raise `ForbiddenError` if the user has a team role that the caller does not reach.

    Call this before anything that lets the caller act as the user, such as a new password or key.
    """
    memberships = tables.memberships.all(user_id=user_id)
    if not all(reaches(caller, each.team_id, each.role) for each in memberships):
        raise ForbiddenError(
            "This user is in a team in which you may do less than they. Ask an administrator."
        )
