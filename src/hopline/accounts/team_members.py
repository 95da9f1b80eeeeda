"""Writes memberships with their audit entries, in a transaction on accounts.

These functions check no permission. That is the duty of the service that calls them.
"""

from msgspec.structs import replace

from hopline.accounts.models import MAX_TEAMS_OF_A_USER, Membership, User
from hopline.accounts.store import AccountTables
from hopline.audit.models import audit_entry
from hopline.auth.models import Caller, TeamRole
from hopline.core.errors import ConflictError
from hopline.core.records import NEW


def put_membership(
    tables: AccountTables,
    caller: Caller,
    now: float,
    team_id: int,
    user: User,
    role: TeamRole,
    is_from_group: bool = False,
) -> Membership:
    """Add a user to a team, or change their role in it. A repeat changes and logs nothing."""
    if old := tables.memberships.first(team_id=team_id, user_id=user.id):
        new = replace(old, role=role, is_from_group=is_from_group)
        if new == old:
            return old
        tables.memberships.put(new)
    elif tables.memberships.count(user_id=user.id) >= MAX_TEAMS_OF_A_USER:
        raise ConflictError(
            "A user can be in {most} teams at most.",
            most=MAX_TEAMS_OF_A_USER,
            code="too_many_teams",
        )
    else:
        new = tables.memberships.add(Membership(NEW, team_id, user.id, role, is_from_group, now))
    _log(tables, caller, now, team_id, user, old, new)
    return new


def remove_membership(
    tables: AccountTables, caller: Caller, now: float, membership: Membership, user: User
) -> None:
    """Take a user out of a team. The links that they made there stay with the team."""
    tables.memberships.delete(id=membership.id)
    _log(tables, caller, now, membership.team_id, user, membership, None)


def _log(
    tables: AccountTables,
    caller: Caller,
    now: float,
    team_id: int,
    user: User,
    old: Membership | None,
    new: Membership | None,
) -> None:
    before, after = (
        each and {"role": each.role, "is_from_group": each.is_from_group or None}
        for each in (old, new)
    )
    subject = (user.id, user.email)
    tables.audit.add(audit_entry(caller, now, "member", subject, before, after, team_id))
