"""Enforces `max_clicks` exactly, however many edge processes serve a link.

Each visit to a link with a click limit spends one use in the links database before it is
redirected. A receipt identifies one submission of a form, so that sending it twice spends one use.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from hopline.core.clock import DAY, Clock
from hopline.core.concurrency import GroupCommit, in_thread, retried
from hopline.core.errors import UnavailableError
from hopline.links.models import Lifecycle, Link, LinkKey
from hopline.links.service.totals import CurrentTotals
from hopline.links.store.click_limits import ClickLimitStore
from hopline.links.store.links import LinkStore

log = logging.getLogger(__name__)

# For this many seconds after a form has spent a use, the same form gets in again without one.
RECEIPT_LIFETIME = 10

# A hold ends by itself after this many seconds, in case the process that made it has died.
MAX_HOLD = 15
# Clicks that an outage has delayed past the hold still count if they arrive within this time.
RECOUNT_PERIOD = 7 * DAY
# The totals of this many such links are copied ahead of all others.
MAX_RECOUNTED = 1000
_RECOUNT = "recount "

# Waits for the clicks that are on their way, and returns the click store's total for a link's id.
SettledTotal = Callable[[int], Awaitable[int]]


class SpendResult(Enum):
    """The answer to a visit that asks for one of a link's uses."""

    GRANTED = auto()
    LAST = auto()  # granted, and none is left
    REPEATED = auto()  # granted a moment ago, for the same receipt
    HELD = auto()  # undecided, because the link's earlier clicks are still being counted
    DENIED = auto()


class _Claim(NamedTuple):
    """One visit's request for a use."""

    key: LinkKey
    link_id: int
    receipt: str | None
    may_spend: bool


def hold_note(link_id: int) -> str:
    """Return the name of the note that stops a link from spending uses for a moment."""
    return f"hold {link_id}"


def recount_note(link_id: int) -> str:
    """Return the name of the note that raises a link's uses to its clicks, if those are more."""
    return f"{_RECOUNT}{link_id}"


def links_to_recount(store: ClickLimitStore, now: float) -> list[int]:
    """Return the ids of the links that last got a limit which late clicks still count against."""
    names = store.latest_notes(_RECOUNT, now, MAX_RECOUNTED)
    return [int(name.removeprefix(_RECOUNT)) for name in names]


class ClickLimitCounter:
    """Spends the uses of links with a click limit.

    Visits that arrive during one commit are decided together after it, with one write for each
    link.
    """

    def __init__(self, store: ClickLimitStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._claims = GroupCommit(self._commit_claims)

    async def spend(self, key: LinkKey, link_id: int, receipt: str | None = None) -> SpendResult:
        """Take one use. Visits with the same `receipt`, of up to 64 characters, share one."""
        return await self._submit(_Claim(key, link_id, receipt, may_spend=True))

    async def check(self, key: LinkKey, link_id: int, receipt: str | None = None) -> SpendResult:
        """Return what `spend` would, but `DENIED` where that would take a use."""
        return await self._submit(_Claim(key, link_id, receipt, may_spend=False))

    async def _submit(self, claim: _Claim) -> SpendResult:
        [outcome] = await self._claims.submit([claim])
        if isinstance(outcome, UnavailableError):
            raise outcome
        return outcome

    def _commit_claims(self, claims: list[_Claim]) -> list[SpendResult | UnavailableError]:
        """Decide claims link by link. An outage half-way does not undo what was granted before."""
        by_link: dict[int, list[_Claim]] = defaultdict(list)
        for claim in claims:
            by_link[claim.link_id].append(claim)
        outcomes: dict[int, list[SpendResult]] = {}
        failure = UnavailableError("The use was not recorded.")
        try:
            for link_id, on_link in by_link.items():
                # Only the last use needs the change feed, which tells the edges of the link's end.
                taken = self._commit_link(on_link, with_feed=False) or self._commit_link(
                    on_link, with_feed=True
                )
                outcomes[link_id] = taken[::-1]
        except UnavailableError as error:
            failure = error
        return [
            outcomes[claim.link_id].pop() if claim.link_id in outcomes else failure
            for claim in claims
        ]

    @retried
    def _commit_link(self, claims: Sequence[_Claim], with_feed: bool) -> list[SpendResult]:
        """Decide and store the claims on one link.

        If they spend the last use and `with_feed` is False, store nothing and return an empty list.
        """
        # An edit locks the link and then its aliases, so locking an alias first could deadlock.
        key = self._store.own_key(claims[0].key)
        with self._store.transaction(with_feed) as transaction:
            link, now = transaction.find(key), self._clock()
            if link is None or link.id != claims[0].link_id or not _is_open(link):
                return [SpendResult.DENIED] * len(claims)
            if link.options.max_clicks is None:
                return [
                    SpendResult.GRANTED if claim.may_spend else SpendResult.DENIED
                    for claim in claims
                ]
            receipts = [claim.receipt for claim in claims if claim.receipt]
            notes = transaction.noted([hold_note(link.id), recount_note(link.id), *receipts], now)
            outcomes, uses, new_receipts = _decide_claims(link, claims, notes)
            if uses == link.uses:
                return outcomes
            if not link.options.is_used_up(uses):
                transaction.set_uses(link, uses)
            elif with_feed:
                version = transaction.next_position()
                transaction.replace(link, replace(link, uses=uses, version=version, updated_at=now))
            else:
                return []
            transaction.note(new_receipts, now + RECEIPT_LIFETIME)
        return outcomes


def _decide_claims(
    link: Link, claims: Sequence[_Claim], notes: Collection[str]
) -> tuple[list[SpendResult], int, set[str]]:
    """Return each claim's outcome, the link's uses after them, and the receipts that spent one."""
    uses = max(link.uses, link.clicks) if recount_note(link.id) in notes else link.uses
    outcomes, new_receipts = [], set[str]()
    for claim in claims:
        if claim.receipt in notes or claim.receipt in new_receipts:
            outcomes.append(SpendResult.REPEATED)
        elif not claim.may_spend or link.options.is_used_up(uses):
            outcomes.append(SpendResult.DENIED)
        elif hold_note(link.id) in notes:
            outcomes.append(SpendResult.HELD)
        else:
            uses += 1
            outcomes.append(
                SpendResult.LAST if link.options.is_used_up(uses) else SpendResult.GRANTED
            )
            if claim.receipt:
                new_receipts.add(claim.receipt)
    return outcomes, uses, new_receipts


def _is_open(link: Link) -> bool:
    return link.standing is Lifecycle.PRESENT and link.options.enabled


class ClickLimitStarter:
    """Starts a new click limit from all of its link's clicks, even those not yet stored.

    A link without a limit spends no uses, and its total of clicks lags by seconds. So while a limit
    is added, the link's visitors are held until that total has caught up.
    """

    def __init__(
        self,
        links: LinkStore,
        store: ClickLimitStore,
        totals: CurrentTotals,
        settled_total: SettledTotal,
        clock: Clock,
    ) -> None:
        self._totals = totals
        self._links = links
        self._store = store
        self._counter = ClickLimitCounter(store, clock)
        self._settled_total = settled_total
        self._clock = clock

    async def add_limit(self, old: Link, edit: Callable[[], Awaitable[Link]]) -> Link:
        """Run `edit`, which gives `old` a click limit, and return the link with its true uses."""
        await self._hold(old.id)
        try:
            # The limit starts from the stored total if the wait below fails, so raise that first.
            if (clicks := (await self._totals.of([old]))[0]) > old.clicks:
                counted = [(clicks - old.imported_clicks, old.id)]
                await asyncio.to_thread(self._links.set_clicks, counted)
            return await self._recounted(await edit())
        finally:
            await self._release(old.id)

    async def _recounted(self, link: Link) -> Link:
        """Wait for the link's total of clicks, raise its uses to that, and return the link.

        The edit is committed by now, so an outage must not fail it.
        """
        try:
            total = await self._settled_total(link.id)
            await asyncio.to_thread(self._links.set_clicks, [(total, link.id)])
            await self._counter.check(link.key, link.id)
            found = await asyncio.to_thread(self._links.find_by_ids, [link.id])
        except UnavailableError as error:
            log.warning(
                "a new click limit may lack the latest clicks until they are stored",
                extra={"link_id": link.id, "reason": error.diagnosis},
            )
            return link
        return found[0] if found else link

    @in_thread
    def _hold(self, link_id: int) -> None:
        with self._store.transaction() as transaction:
            transaction.note([hold_note(link_id)], self._clock() + MAX_HOLD)
            transaction.note([recount_note(link_id)], self._clock() + RECOUNT_PERIOD)

    @in_thread
    def _release(self, link_id: int) -> None:
        """End the hold on a link. In an outage, the hold is left to expire."""
        with suppress(UnavailableError), self._store.transaction() as transaction:
            transaction.forget([hold_note(link_id)])
