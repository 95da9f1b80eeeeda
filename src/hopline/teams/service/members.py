"""Listing a team's members, and adding, changing and removing them."""

from msgspec.structs import replace

from hopline.accounts.authentication import caller_for, recheck_caller
from hopline.accounts.models import Membership, Team, User
from hopline.accounts.service.users import check_email
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_access import may_see_members, require_right_to_change_members
from hopline.accounts.team_members import put_membership, remove_membership
from hopline.auth.models import Caller, Permission, TeamRole
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import NotFoundError, invalid_field, taken_field
from hopline.core.records import RECORD_ID, Paging, Record, RecordPage
from hopline.storage.repository import page_of, with_id
from hopline.teams.service.teams import require_visible_team


class Member(Record, frozen=True):
    """A membership together with its user. The id is the user's."""

    user: User
    membership: Membership


class MemberService:
    """Manages who is in a team. A member who is set here no longer depends on an SSO group."""

    def __init__(self, store: AccountStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    @in_thread
    def page(self, caller: Caller, team_id: str, paging: Paging) -> RecordPage[Member]:
        """Return a page of a team's members, those who joined last first."""
        with self._store.reading() as tables:
            team = require_visible_team(tables, caller, team_id)
            if not may_see_members(caller, team.id):
                caller.require(Permission.USERS_READ)
            page = page_of(tables.memberships, paging, team_id=team.id)
            found = tables.users.among([membership.user_id for membership in page.items])
        users = {user.id: user for user in found}
        members = [
            Member(user.id, user, membership)
            for membership in page.items
            if (user := users.get(membership.user_id))
        ]
        return RecordPage(members, page.next_cursor)

    @in_thread
    def put(self, caller: Caller, team_id: str, user_id: str, role: str) -> Member:
        """Add a user to a team, or change their role in it."""
        with self._store.writing() as tables:
            team = _require_changeable(tables, caller, team_id)
            return self._put(tables, caller, team, with_id(tables.users, user_id, "user"), role)

    @in_thread
    def add(self, caller: Caller, team_id: str, email: str, role: str) -> Member:
        """Add a user by their email or id. This needs no `users:read`, and changes no role."""
        with self._store.writing() as tables:
            team = _require_changeable(tables, caller, team_id)
            user = _user_named(tables, email.strip())
            old = tables.memberships.first(team_id=team.id, user_id=user.id)
            if old and old.role != role:
                raise taken_field("email", "belongs to a member of this team", "already_member")
            return self._put(tables, caller, team, user, role)

    @in_thread
    def change_role(self, caller: Caller, team_id: str, user_id: str, role: str) -> Member:
        """Change a member's role. Unlike `put`, this does not bring back one who was removed."""
        with self._store.writing() as tables:
            team = _require_changeable(tables, caller, team_id)
            return self._put(tables, caller, team, _find_member(tables, team, user_id).user, role)

    @in_thread
    def remove(self, caller: Caller, team_id: str, user_id: str) -> Member:
        """Take a user out of a team, and return the member that they were."""
        with self._store.writing() as tables:
            member = _find_member(tables, _require_changeable(tables, caller, team_id), user_id)
            remove_membership(tables, caller, self._clock(), member.membership, member.user)
        return member

    def _put(
        self, tables: AccountTables, caller: Caller, team: Team, user: User, role_name: str
    ) -> Member:
        role = _check_role(role_name)
        old = tables.memberships.first(team_id=team.id, user_id=user.id)
        if old is None or old.is_from_group or not old.role.includes(role):
            caller.require_lasting("give a user more permissions", "role")
        membership = put_membership(tables, caller, self._clock(), team.id, user, role)
        return Member(user.id, user, membership)


def _user_named(tables: AccountTables, text: str) -> User:
    """Return the user with an email or id. An email that anyone could have claimed is refused."""
    is_id = bool(RECORD_ID.fullmatch(text))
    user = (
        tables.users.first(id=int(text)) if is_id else tables.users.first(email=check_email(text))
    )
    if user is None:
        raise invalid_field("email", "belongs to no user; send an invitation instead")
    if user.is_email_unproven and not is_id:
        raise invalid_field(
            "email",
            "is unproven. Ask its owner whether the account is theirs, and then type its id, {id}",
            id=user.id,
        )
    return user


def _check_role(name: str) -> TeamRole:
    try:
        return TeamRole(name)
    except ValueError:
        raise invalid_field("role", "must be viewer, editor or manager") from None


def _require_changeable(tables: AccountTables, caller: Caller, team_id: str) -> Team:
    """Return the team, if the caller may still change its members now that the lock is held."""
    recheck_caller(tables, caller)
    team = with_id(tables.teams, team_id, "team")
    require_right_to_change_members(caller, team.id)
    if caller.user_id and (present := caller_for(tables, caller.user_id)):
        require_right_to_change_members(replace(present, key=caller.key), team.id)
    return team


def _find_member(tables: AccountTables, team: Team, user_id: str) -> Member:
    user = tables.users.first(id=int(user_id)) if RECORD_ID.fullmatch(user_id) else None
    if user and (membership := tables.memberships.first(team_id=team.id, user_id=user.id)):
        return Member(user.id, user, membership)
    raise NotFoundError("This user is not a member of the team.")
