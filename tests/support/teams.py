"""Puts teams and members straight into the database, for tests that are about something else."""

from hopline.accounts.models import Membership, Team
from hopline.accounts.store import open_account_store
from hopline.auth.models import TeamRole
from hopline.core.records import NEW


def add_team(database, name="Sales", roles=None):
    """Store a team whose members have these roles, by user id, and return the team's id."""
    with open_account_store(database).writing() as tables:
        team = tables.teams.add(Team(NEW, name, 0))
        for user_id, role in (roles or {}).items():
            tables.memberships.add(Membership(NEW, team.id, int(user_id), TeamRole(role), False, 0))
    return team.id
