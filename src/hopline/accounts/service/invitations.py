"""Inviting people by a one-time address, and accepting, listing and revoking invitations."""

from collections.abc import Sequence
from dataclasses import dataclass

from hopline.accounts.authentication import caller_of_user, maker_of, recheck_caller
from hopline.accounts.mail import Delivery, Mailer, Translate
from hopline.accounts.models import Invitation, SignInRules, Team, User
from hopline.accounts.service.users import (
    check_email,
    check_name,
    check_roles,
    hash_new_password,
    insert_user,
)
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_access import (
    may_administer_teams,
    may_change_members,
    require_right_to_change_members,
    team_not_found,
)
from hopline.accounts.team_members import put_membership
from hopline.accounts.tokens import new_token
from hopline.audit.models import audit_entry
from hopline.auth.models import MEMBER, Caller, Permission, TeamRole, digest_of
from hopline.auth.passwords import Passwords
from hopline.core.clock import DAY, Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import (
    ForbiddenError,
    HoplineError,
    Message,
    NotFoundError,
    UnavailableError,
    invalid_field,
    taken_field,
)
from hopline.core.ip import Client
from hopline.core.records import NEW, RECORD_ID, Paging, RecordPage, check_id
from hopline.ratelimit.limiter import Limiter, SharedLimit
from hopline.storage.repository import page_of

PATH = "/invitation"
LIFETIME = 7 * DAY
MAX_PENDING = 1000  # for each team, and for no team


@dataclass(frozen=True)
class InvitationRequest:
    """Whom to invite. Without `roles`, they get none if there is a team, and otherwise `member`."""

    email: str
    roles: Sequence[str] | None = None
    team: str | None = None
    team_role: str | None = None


@dataclass(frozen=True)
class SentInvitation:
    """A new invitation with its address, which cannot be shown again."""

    invitation: Invitation
    url: str
    mail: Delivery


@dataclass(frozen=True)
class Offer:
    """What the page behind an invitation's address shows."""

    invitation: Invitation
    team: Team | None
    has_account: bool


class InvitationService:
    """Manages invitations. One for an email that has an account can only add a team to it."""

    def __init__(
        self,
        store: AccountStore,
        passwords: Passwords,
        mailer: Mailer,
        limiter: Limiter,
        rules: SignInRules,
        clock: Clock,
    ) -> None:
        self._store = store
        self._passwords = passwords
        self._mailer = mailer
        self._limiter = limiter
        self._rules = rules
        self._clock = clock
        # An invitation sends mail to any address, and a team's manager may be an outsider.
        self._by_manager = SharedLimit("invitations:manager", burst=100, interval=60)

    async def invite(
        self, caller: Caller, request: InvitationRequest, say: Translate = str
    ) -> SentInvitation:
        """Create an invitation and mail it. It replaces one for the same email and team."""
        if not caller.may(Permission.USERS_WRITE):
            await self._limiter.charge([(self._by_manager, caller.user_id)])
        invitation, team, token = await self._add(caller, request)
        url = self._rules.address(PATH, token)
        if team:
            opening = Message("You are invited to the team {team} in Hopline.", team=team.name)
        else:
            opening = Message("You are invited to Hopline, a link shortener.")
        paragraphs = [
            say(opening),
            *([say(Message("Invited by: {email}", email=caller.name))] if caller.user_id else []),
            say(Message("To accept, open this address within 7 days. It works once.")),
            url,
        ]
        subject = say(Message("Your invitation to Hopline"))
        mail = await self._mailer.send(invitation.email, subject, paragraphs)
        return SentInvitation(invitation, url, mail)

    @in_thread
    def page(
        self, caller: Caller, paging: Paging, team: str | None = None
    ) -> RecordPage[Invitation]:
        """Return a page of the invitations that can still be accepted, newest first."""
        team_id = check_id(team, "team") if team else None
        if team_id is None or not may_change_members(caller, team_id):
            caller.require(Permission.USERS_READ)
        wanted = {} if team_id is None else {"team_id": team_id}
        with self._store.reading() as tables:
            page = page_of(tables.invitations, paging, **wanted)
            pending = [each for each in page.items if is_pending(tables, each, self._clock())]
        return RecordPage(pending, page.next_cursor)

    @in_thread
    def revoke(self, caller: Caller, invitation_id: str) -> Invitation:
        """Delete an invitation, so that its address stops working."""
        if not any(may_change_members(caller, team_id) for team_id in caller.teams):
            caller.require(Permission.USERS_WRITE)
        with self._store.writing() as tables:
            is_id = RECORD_ID.fullmatch(invitation_id)
            invitation = tables.invitations.first(id=int(invitation_id)) if is_id else None
            if invitation is None or not may_revoke(caller, invitation):
                raise NotFoundError("No invitation has this id.")
            _delete(tables, caller, self._clock(), invitation)
        return invitation

    @in_thread
    def offer(self, token: str) -> Offer:
        """Return what an address offers, without spending it."""
        with self._store.reading() as tables:
            invitation = _require_pending(tables, token, self._clock())
            team = tables.teams.first(id=invitation.team_id) if invitation.team_id else None
            return Offer(invitation, team, tables.users.count(email=invitation.email) > 0)

    async def accept_as_new(self, token: str, name: str, password: str, client: Client) -> User:
        """Create the invited account."""
        self._rules.require_passwords()
        await self.offer(token)  # A stranger must not be able to keep the hashing thread busy.
        name, password_hash = check_name(name), await hash_new_password(self._passwords, password)
        return await self._create_account(token, name, password_hash, client)

    @in_thread
    def accept_as(self, caller: Caller, token: str) -> None:
        """Add the signed-in user, whose email the invitation names, to its team."""
        with self._store.writing() as tables:
            invitation = _require_pending(tables, token, self._clock())
            user = tables.users.first(email=invitation.email, enabled=True)
            if user is None or user.id != caller.user_id:
                raise ForbiddenError("This invitation is for another account.")
            redeem(tables, caller, self._clock(), invitation, user)

    @in_thread
    def _create_account(self, token: str, name: str, password_hash: str, client: Client) -> User:
        with self._store.writing() as tables:
            invitation = _require_pending(tables, token, now := self._clock())
            # The inviter saw the address too, and may be the one who is accepting it.
            inviter = maker_of(tables, invitation, now)
            is_unproven = not (inviter and may_administer_teams(inviter))
            email, roles = invitation.email, invitation.roles
            user = User(NEW, email, name, password_hash, roles, True, now, is_unproven)
            user = insert_user(tables, user, client)
            redeem(tables, caller_of_user(user, client), now, invitation, user)
        return user

    @in_thread
    def _add(
        self, caller: Caller, request: InvitationRequest
    ) -> tuple[Invitation, Team | None, str]:
        team_id = None if request.team is None else check_id(request.team, "team")
        roles = ([] if team_id else [MEMBER]) if request.roles is None else request.roles
        token, digest = new_token()
        with self._store.writing() as tables:
            recheck_caller(tables, caller)
            roles, team = _require_right_to_invite(tables, caller, roles, team_id)
            caller.require_lasting("invite someone", "email")
            email, now = check_email(request.email), self._clock()
            team_role = _check_team_role(request.team_role, team)
            if (roles or not team) and tables.users.first(email=email):
                raise taken_field("email", "belongs to another user", "email_taken")
            for earlier in tables.invitations.all(email=email, team_id=team_id):
                _delete(tables, caller, now, earlier)
            if tables.invitations.count(team_id=team_id) >= MAX_PENDING:
                raise invalid_field(
                    "email", "would be over the limit of {most} invitations", most=MAX_PENDING
                )
            maker = (caller.user_id, caller.key.id if caller.key else None)
            invitation = tables.invitations.add(
                Invitation(
                    NEW, email, roles, team_id, team_role, digest, *maker, now, now + LIFETIME
                )
            )
            _audit(tables, caller, now, invitation, is_new=True)
        return invitation, team, token


def may_revoke(caller: Caller, invitation: Invitation) -> bool:
    """Return whether the caller may revoke an invitation, so that a page can offer it."""
    is_manager = invitation.team_id is not None and may_change_members(caller, invitation.team_id)
    return is_manager or caller.may(Permission.USERS_WRITE)


def is_pending(tables: AccountTables, invitation: Invitation, now: float) -> bool:
    """Return whether an invitation can be accepted: its maker could still make it today."""
    if now >= invitation.expires_at or (maker := maker_of(tables, invitation, now)) is None:
        return False
    try:
        _require_right_to_invite(tables, maker, invitation.roles, invitation.team_id)
    except UnavailableError:
        raise
    except HoplineError:
        return False
    return invitation.team_id is not None or not tables.users.first(email=invitation.email)


def redeem(
    tables: AccountTables, caller: Caller, now: float, invitation: Invitation, user: User
) -> None:
    """Spend an invitation, and give the user its team role unless they have a higher one."""
    _delete(tables, caller, now, invitation)
    if invitation.team_id and invitation.team_role:
        old = tables.memberships.first(team_id=invitation.team_id, user_id=user.id)
        # An equal role is put too, so that it no longer depends on a group at the provider.
        if old is None or invitation.team_role.includes(old.role):
            put_membership(tables, caller, now, invitation.team_id, user, invitation.team_role)


def _require_pending(tables: AccountTables, token: str, now: float) -> Invitation:
    invitation = tables.invitations.first(digest=digest_of(token.encode()))
    if invitation is None or not is_pending(tables, invitation, now):
        raise NotFoundError(
            "This invitation has been used, has expired or was withdrawn. Ask for a new one."
        )
    return invitation


def _require_right_to_invite(
    tables: AccountTables, caller: Caller, roles: Sequence[str], team_id: int | None
) -> tuple[tuple[str, ...], Team | None]:
    """Return the checked roles and the team, if the caller could give both directly."""
    team = None
    if team_id is not None:
        require_right_to_change_members(caller, team_id)
        if (team := tables.teams.first(id=team_id)) is None:
            raise team_not_found()
    if roles or team is None:
        caller.require(Permission.USERS_WRITE)
    return check_roles(tables, caller, roles), team


def _check_team_role(name: str | None, team: Team | None) -> TeamRole | None:
    if team is None:
        if name is not None:
            raise invalid_field("team_role", "needs a team")
        return None
    try:
        return TeamRole.EDITOR if name is None else TeamRole(name)
    except ValueError:
        raise invalid_field("team_role", "must be viewer, editor or manager") from None


def _delete(tables: AccountTables, caller: Caller, now: float, invitation: Invitation) -> None:
    tables.invitations.delete(id=invitation.id)
    _audit(tables, caller, now, invitation, is_new=False)


def _audit(
    tables: AccountTables, caller: Caller, now: float, invitation: Invitation, is_new: bool
) -> None:
    shown = ("email", "roles", "team_id", "team_role", "expires_at")
    fields = {name: getattr(invitation, name) for name in shown}
    old, new = (None, fields) if is_new else (fields, None)
    subject = (invitation.id, invitation.email)
    tables.audit.add(audit_entry(caller, now, "invitation", subject, old, new, invitation.team_id))
