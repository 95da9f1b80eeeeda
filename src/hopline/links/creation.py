"""Stores new links, many to a commit. The unique key decides who gets a code."""

from collections.abc import Sequence

import msgspec

from hopline.clock import Clock
from hopline.errors import HoplineError, TakenError, UnavailableError
from hopline.links.codes import CodeRules
from hopline.links.generation import MAX_ATTEMPTS, CodeGenerator
from hopline.links.model import Link, Options, Standing
from hopline.links.ports import LinkStore, LinkTransaction


class Order(msgspec.Struct, frozen=True, gc=False):
    """A draft that has passed every check."""

    owner_id: int | None
    domain_id: int
    code: str | None
    options: Options
    fingerprint: bytes | None


class Creation(msgspec.Struct, frozen=True, gc=False):
    link: Link
    reused: bool = False


Outcome = Creation | HoplineError


class LinkCreator:
    """Blocks, and is for one thread at a time."""

    def __init__(
        self, store: LinkStore, generator: CodeGenerator, codes: CodeRules, clock: Clock
    ) -> None:
        self._store = store
        self._generator = generator
        self._codes = codes
        self._clock = clock

    def create(self, orders: Sequence[Order]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        pending = dict(enumerate(orders))
        failure = UnavailableError("No free code was found. Try again.")
        for attempt in range(MAX_ATTEMPTS):
            try:
                outcomes |= self._attempt(pending, attempt)
            except UnavailableError as error:
                failure = error
                break
            pending = {index: order for index, order in pending.items() if index not in outcomes}
            if not pending:
                break
        return [outcomes.get(index, failure) for index in range(len(orders))]

    def _attempt(self, orders: dict[int, Order], attempt: int) -> dict[int, Outcome]:
        """One commit. An order whose generated code was taken gets no outcome."""
        self._generator.prepare(sum(order.code is None for order in orders.values()))
        with self._store.transaction() as transaction:
            plans = self._plan(transaction, orders, attempt)
            refused = transaction.insert([plan.link for plan in plans.values() if not plan.reused])
            outcomes: dict[int, Outcome] = {}
            for index, plan in plans.items():
                if plan.link.id not in refused:
                    outcomes[index] = plan
                elif orders[index].code is not None:
                    outcomes[index] = _take_again(transaction, plan.link)
        return outcomes

    def _plan(
        self, transaction: LinkTransaction, orders: dict[int, Order], attempt: int
    ) -> dict[int, Creation]:
        now = self._clock()
        fingerprints = {order.fingerprint for order in orders.values() if order.fingerprint}
        reusable = transaction.find_reusable(fingerprints, now)
        plans = {}
        for index, order in orders.items():
            if order.fingerprint and (twin := reusable.get(order.fingerprint)):
                plans[index] = Creation(twin, reused=True)
                continue
            code = order.code or self._generator.generate(attempt)
            if self._codes.is_reserved(code):
                continue
            link = _new_link(order, code, transaction.next_position(), now)
            plans[index] = Creation(link)
            if order.fingerprint:
                reusable[order.fingerprint] = link
        return plans


def _new_link(order: Order, code: str, position: int, now: float) -> Link:
    return Link(
        code=code,
        domain_id=order.domain_id,
        id=position,
        version=position,
        standing=Standing.PRESENT,
        owner_id=order.owner_id,
        fingerprint=order.fingerprint,
        created_at=now,
        updated_at=now,
        options=order.options,
    )


def _take_again(transaction: LinkTransaction, link: Link) -> Outcome:
    holder = transaction.find(link.key)
    if holder is None or holder.standing is not Standing.DELETED:
        return TakenError(f"code {link.code!r} is taken. Choose another.", field="code")
    transaction.replace(holder, link)
    return Creation(link)
