"""Makes, lists and revokes shared reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from hopline.accounts.authentication import maker_of, recheck_caller
from hopline.accounts.models import SignInRules
from hopline.accounts.store import AccountStore, AccountTables
from hopline.accounts.team_access import team_not_found
from hopline.accounts.tokens import new_token
from hopline.audit.models import audit_entry
from hopline.auth.models import Caller, Permission
from hopline.core.clock import Clock
from hopline.core.concurrency import in_thread
from hopline.core.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    Message,
    NotFoundError,
    invalid_field,
)
from hopline.core.records import NEW, Paging, check_id
from hopline.links.access import PERSONAL, link_not_found, may_see
from hopline.links.service.read import LinkReadService
from hopline.links.validation import check_tag
from hopline.shares.models import (
    MAX_SHARES_OF_A_MAKER,
    PATH,
    Share,
    ShareKind,
    ShareState,
    Subject,
    may_revoke,
    may_share,
)
from hopline.shares.store import shares_in, subject_of, subjects_of
from hopline.storage.repository import with_id

# Who sees a share depends on where its subject is today, so a list reads all shares in steps.
SHARES_IN_A_STEP = 1000
MAX_STEPS = 20  # after these, a list returns what it has found, with a cursor to go on from


@dataclass(frozen=True)
class ShareRequest:
    """What to share: exactly one of `code`, `tag`, `campaign` and `team`."""

    code: str | None = None
    tag: str | None = None
    campaign: str | None = None
    team: str | None = None
    expires_at: float | None = None
    domain: str | None = None  # the domain of `code`
    within: str | None = None  # limits `tag` to a team's links, or to `personal` ones


@dataclass(frozen=True)
class DescribedShare:
    """A share as one caller may see it. `subject` is None if it is gone or hidden from them."""

    share: Share
    subject: Subject | None
    state: ShareState


@dataclass(frozen=True)
class SharePage:
    """One page of shares. `next_cursor` is None on the last page."""

    items: list[DescribedShare]
    next_cursor: str | None


class ShareService:
    """Manages shares, for callers who may edit what they are about."""

    def __init__(
        self, store: AccountStore, links: LinkReadService, rules: SignInRules, clock: Clock
    ) -> None:
        self._store = store
        self._links = links
        self._rules = rules
        self._clock = clock

    async def preview(self, caller: Caller, request: ShareRequest) -> DescribedShare:
        """Return the share that `add` would make, or raise what it would raise."""
        return await self._describe_draft(caller, await self._draft(caller, request))

    async def add(self, caller: Caller, request: ShareRequest) -> tuple[DescribedShare, str]:
        """Make a share, and return it with its address, which cannot be shown again."""
        token, digest = new_token()
        draft = replace(await self._draft(caller, request), digest=digest)
        return await self._insert(caller, draft), self._rules.address(PATH, token)

    async def page(self, caller: Caller, paging: Paging) -> SharePage:
        """Return a page of the shares that the caller may revoke, newest first."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        page = await self._page(caller, paging)
        await self._refresh_domains(page.items)
        return page

    async def get(self, caller: Caller, share_id: str) -> DescribedShare:
        caller.require_somewhere(Permission.LINKS_WRITE)
        described = await self._get(caller, share_id)
        await self._refresh_domains([described])
        return described

    @in_thread
    def revoke(self, caller: Caller, share_id: str) -> None:
        """Delete a share, so that its address stops working."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        with self._store.writing() as tables:
            share, subject = _require_revocable(tables, caller, share_id)
            shares_in(tables).delete(id=share.id)
            _audit(tables, caller, self._clock(), share, subject, is_new=False)

    async def _draft(self, caller: Caller, request: ShareRequest) -> Share:
        """Validate a request, and turn it into a share that has no token yet."""
        caller.require_somewhere(Permission.LINKS_WRITE)
        caller.require_somewhere(Permission.LINKS_READ)
        _check_request(request, now := self._clock())
        key_id = caller.key.id if caller.key else None
        draft = Share(NEW, ShareKind.LINK, b"", caller.user_id, key_id, now, request.expires_at)
        if request.code is not None:
            link = await self._links.get(caller, request.code, request.domain)
            return replace(draft, link_id=link.id)
        if request.campaign is not None:
            campaign_id = check_id(request.campaign, "campaign")
            return replace(draft, kind=ShareKind.CAMPAIGN, campaign_id=campaign_id)
        if request.team is not None:
            return replace(draft, kind=ShareKind.TEAM, team_id=check_id(request.team, "team"))
        draft = replace(draft, kind=ShareKind.TAG, tag=check_tag(request.tag or "", "tag"))
        if request.within == PERSONAL:
            return replace(draft, is_personal=True)
        if request.within:
            return replace(draft, team_id=check_id(request.within, "team"))
        return replace(draft, team_id=caller.key.team_id if caller.key else None)

    @in_thread
    def _describe_draft(self, caller: Caller, draft: Share) -> DescribedShare:
        with self._store.reading() as tables:
            subject = _require_right_to_share(tables, caller, draft)
        return DescribedShare(draft, subject, ShareState.ACTIVE)

    @in_thread
    def _insert(self, caller: Caller, draft: Share) -> DescribedShare:
        with self._store.writing() as tables:
            recheck_caller(tables, caller)
            subject, shares = _require_right_to_share(tables, caller, draft), shares_in(tables)
            if shares.count(maker_id=caller.user_id) >= MAX_SHARES_OF_A_MAKER:
                raise ConflictError(
                    "You have {most:,} shared reports, which is the limit. Revoke some first.",
                    most=MAX_SHARES_OF_A_MAKER,
                    code="too_many_shares",
                )
            share = shares.add(draft)
            _audit(tables, caller, share.created_at, share, subject, is_new=True)
        return DescribedShare(share, subject, ShareState.ACTIVE)

    @in_thread
    def _page(self, caller: Caller, paging: Paging) -> SharePage:
        before_id = check_id(paging.cursor, "cursor") if paging.cursor else None
        items: list[DescribedShare] = []
        with self._store.reading() as tables:
            for _ in range(MAX_STEPS):
                step = shares_in(tables).newest(SHARES_IN_A_STEP, before_id)
                for share, subject in zip(step, subjects_of(tables, step), strict=True):
                    if not may_revoke(caller, share, subject):
                        continue
                    if len(items) == paging.limit:
                        return SharePage(items, str(items[-1].share.id))
                    items.append(self._describe(tables, caller, share, subject))
                if len(step) < SHARES_IN_A_STEP:
                    return SharePage(items, None)
                before_id = step[-1].id
        return SharePage(items, str(before_id))

    @in_thread
    def _get(self, caller: Caller, share_id: str) -> DescribedShare:
        with self._store.reading() as tables:
            return self._describe(tables, caller, *_require_revocable(tables, caller, share_id))

    def _describe(
        self, tables: AccountTables, caller: Caller, share: Share, subject: Subject | None
    ) -> DescribedShare:
        now = self._clock()
        state = share.state(maker_of(tables, share, now), subject, now)
        is_visible = subject is not None and (share.spans_teams or may_see(caller, subject))
        return DescribedShare(share, subject if is_visible else None, state)

    async def _refresh_domains(self, items: Sequence[DescribedShare]) -> None:
        subjects = (each.subject for each in items if each.subject)
        await self._links.refresh_for([subject.link for subject in subjects if subject.link])


def _check_request(request: ShareRequest, now: float) -> None:
    named = (request.code, request.tag, request.campaign, request.team)
    if sum(each is not None for each in named) != 1:
        raise InvalidError("Give exactly one of code, tag, campaign and team.")
    if request.domain and request.code is None:
        raise invalid_field("domain", "can be given only with a code")
    if request.within and request.tag is None:
        raise invalid_field("team", "can limit only a tag")
    if request.expires_at is not None and request.expires_at <= now:
        raise invalid_field("expires_at", "must be in the future")


def _require_right_to_share(tables: AccountTables, caller: Caller, draft: Share) -> Subject:
    """Return the subject. One that the caller cannot see is "not found", as a missing one is."""
    subject = subject_of(tables, draft)
    if subject is None or not (draft.spans_teams or may_see(caller, subject)):
        if draft.kind is ShareKind.CAMPAIGN:
            raise NotFoundError("No {kind} has this id.", kind=Message("campaign"))
        raise link_not_found() if draft.kind is ShareKind.LINK else team_not_found()
    if not may_share(caller, draft, subject):
        raise ForbiddenError("To share a report, you need the right to edit its links.")
    return subject


def _require_revocable(
    tables: AccountTables, caller: Caller, share_id: str
) -> tuple[Share, Subject | None]:
    share = with_id(shares_in(tables), share_id, "shared report")
    if not may_revoke(caller, share, subject := subject_of(tables, share)):
        raise NotFoundError("No {kind} has this id.", kind=Message("shared report"))
    return share, subject


def _audit(
    tables: AccountTables,
    caller: Caller,
    now: float,
    share: Share,
    subject: Subject | None,
    is_new: bool,
) -> None:
    fields = {"expires_at": share.expires_at}
    old, new = (None, fields) if is_new else (fields, None)
    name = f"{share.kind}: {subject.name}" if subject else share.kind.value
    team_id = subject.team_id if subject else share.team_id
    tables.audit.add(audit_entry(caller, now, "share", (share.id, name), old, new, team_id))
