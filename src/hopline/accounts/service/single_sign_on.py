"""Single sign-on: finds or makes the account for an identity, and maps its groups to teams."""

import logging
from collections.abc import Collection

from msgspec.structs import replace

from hopline.accounts.authentication import caller_of_user
from hopline.accounts.models import (
    MAX_TEAMS_OF_A_USER,
    Identity,
    Profile,
    ProviderVisit,
    SignInRules,
    User,
)
from hopline.accounts.ports import IdentityProvider
from hopline.accounts.service.invitations import is_pending, redeem
from hopline.accounts.service.two_factor import remove_second_factor
from hopline.accounts.service.users import (
    MAX_NAME_LENGTH,
    check_email,
    end_credentials,
    end_sign_ins,
    insert_user,
    log_user_change,
    require_right_to_open,
)
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_members import put_membership, remove_membership
from hopline.auth.models import MEMBER, Caller, TeamRole
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import ForbiddenError, NotFoundError
from hopline.core.ip import Client
from hopline.core.records import NEW
from hopline.core.text import as_line, fold
from hopline.ratelimit.limiter import AddressLimit, Limiter

log = logging.getLogger(__name__)

START_PATH = "/sign-in/sso"
CALLBACK_PATH = "/sign-in/sso/callback"


class SingleSignOnService:
    """Signs people in through the provider. An identity is an issuer together with a subject."""

    def __init__(
        self,
        store: AccountStore,
        provider: IdentityProvider | None,
        email_domains: Collection[str],
        limiter: Limiter,
        rules: SignInRules,
        clock: Clock,
    ) -> None:
        # On the host that the provider returns to, since the browser's cookie must come along.
        self.start_url = rules.console_url + START_PATH if provider else None
        self._store = store
        self._provider = provider
        self._email_domains = email_domains
        self._limiter = limiter
        self._redirect_uri = rules.console_url + CALLBACK_PATH
        self._clock = clock
        # Each step makes requests to the provider, and an office shares one address.
        self._by_address = AddressLimit("sign-ins:sso", burst=200, interval=0.5)

    async def begin(self, client: Client) -> tuple[str, ProviderVisit]:
        """Return the provider's address for the browser, and what the browser must bring back."""
        return await (await self._admit(client)).begin(self._redirect_uri)

    async def finish(self, visit: ProviderVisit, code: str, client: Client) -> User:
        """Return the user who has come back from the provider with this code."""
        profile = await (await self._admit(client)).finish(self._redirect_uri, visit, code)
        return await self._user_for(profile, client)

    @in_thread
    def unlink(self, caller: Caller, user_id: str) -> User:
        """Forget a user's identities, so that their verified email can join the account anew."""
        with self._store.writing() as tables:
            user = require_right_to_open(tables, caller, user_id)
            if tables.identities.count(user_id=user.id):
                tables.identities.delete(user_id=user.id)
                end_sign_ins(tables, user)
                _log_link(tables, caller, self._clock(), user, is_linked=False)
        return user

    async def _admit(self, client: Client) -> IdentityProvider:
        if self._provider is None:
            raise NotFoundError("Single sign-on is not set up here.")
        await self._limiter.charge(self._by_address.of(client))
        return self._provider

    @in_thread
    def _user_for(self, profile: Profile, client: Client) -> User:
        with self._store.writing() as tables:
            now = self._clock()
            identity = tables.identities.first(issuer=profile.issuer, subject=profile.subject)
            user = tables.users.first(id=identity.user_id) if identity else None
            user = user or self._link(tables, profile, client, now)
            if not user.enabled:
                raise ForbiddenError("Your account is disabled. Ask an administrator.")
            if profile.groups is not None:
                _follow_groups(tables, caller_of_user(user, client), now, user, profile.groups)
        return user

    def _link(self, tables: AccountTables, profile: Profile, client: Client, now: float) -> User:
        """Tie a new identity to the account that has its verified email, or to a new account."""
        if not profile.verified_email:
            raise ForbiddenError("The provider has not verified your email. Ask an administrator.")
        email = check_email(profile.verified_email)
        if (user := tables.users.first(email=email)) is None:
            user = self._create_account(tables, email, profile.name, client, now)
        elif tables.identities.count(user_id=user.id, issuer=profile.issuer):
            # The provider has given a leaver's address to someone else.
            raise ForbiddenError(
                "The account for {email} belongs to another identity at the provider. "
                "Ask an administrator.",
                email=email,
            )
        elif user.is_email_unproven:
            user = _take_back(tables, caller_of_user(user, client), now, user)
        tables.identities.add(Identity(NEW, user.id, profile.issuer, profile.subject, now))
        _log_link(tables, caller_of_user(user, client), now, user, is_linked=True)
        return user

    def _create_account(
        self, tables: AccountTables, email: str, name: str, client: Client, now: float
    ) -> User:
        """Create an account with what its invitations offer, or else as a member."""
        invitations = [
            each for each in tables.invitations.all(email=email) if is_pending(tables, each, now)
        ]
        local_part, _, domain = email.rpartition("@")
        if not invitations and domain not in self._email_domains:
            raise ForbiddenError(
                "{email} has no account here. Ask an administrator for an invitation.", email=email
            )
        offered = tuple(dict.fromkeys(role for each in invitations for role in each.roles))
        name = (as_line(name).strip() or local_part)[:MAX_NAME_LENGTH]
        user = User(NEW, email, name, "", offered if invitations else (MEMBER,), True, now)
        user = insert_user(tables, user, client)
        for invitation in invitations[:MAX_TEAMS_OF_A_USER]:
            redeem(tables, caller_of_user(user, client), now, invitation, user)
        return user


def _take_back(tables: AccountTables, caller: Caller, now: float, old: User) -> User:
    """Shut out whoever has used an account before the owner of its email arrived.

    A team's manager can invite any email and accept the invitation themselves. Their password must
    not open the account once it has the real person's teams.
    """
    new = replace(old, password_hash="", is_email_unproven=False)
    tables.users.put(new)
    end_credentials(tables, caller, now, new)
    remove_second_factor(tables, caller, now, new)
    if old.password_hash:
        log_user_change(tables, caller, now, new, old, new)
    return new


def _follow_groups(
    tables: AccountTables, caller: Caller, now: float, user: User, groups: Collection[str]
) -> None:
    """Make the user an editor of the teams that are named like their groups.

    Only memberships that a group gave are taken away, and one that a person gave is never changed.
    """
    # Keycloak writes a group as a path, such as /Sales.
    names = {fold(" ".join(name.split())) for each in groups for name in (each, each.lstrip("/"))}
    wanted = {team.id for team in tables.teams.all() if fold(team.name) in names}
    held = set()
    for membership in tables.memberships.all(user_id=user.id):
        if membership.is_from_group and membership.team_id not in wanted:
            remove_membership(tables, caller, now, membership, user)
        else:
            held.add(membership.team_id)
    missing, room = sorted(wanted - held), max(0, MAX_TEAMS_OF_A_USER - len(held))
    for team_id in missing[:room]:
        put_membership(tables, caller, now, team_id, user, TeamRole.EDITOR, is_from_group=True)
    if len(missing) > room:
        log.warning("a user's groups name too many teams", extra={"user_id": user.id})


def _log_link(
    tables: AccountTables, caller: Caller, now: float, user: User, is_linked: bool
) -> None:
    old, new = {"single_sign_on": not is_linked}, {"single_sign_on": is_linked}
    log_user_change(tables, caller, now, user, old, new)
