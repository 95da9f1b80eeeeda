"""Creates links: checks what a caller asks for, and hands it to `insert.py` to be stored.

The API, the console and Shlink's API all call `LinkCreateService.create_many`, which

1. requires the permission and charges the caller's rate limit (`CreationQuota`),
2. turns each `LinkRequest` into a `ValidatedLink` (`_validate`),
3. refuses harmful targets, redirect loops and codes that would take others' visitors (`screened`),
4. queues the rest for `LinkInserter`, which stores many requests' links in one commit.

An import validates its own rows, and joins at step 3 through `insert_validated`. So does a
campaign, through `insert_with`.
"""

from asyncio import sleep, to_thread
from collections.abc import Callable, Sequence
from uuid import uuid4

from hopline.auth.models import ANONYMOUS, Caller, Permission
from hopline.core.clock import MINUTE, Clock
from hopline.core.concurrency import GroupCommit
from hopline.core.errors import HoplineError, LimitedError, invalid_field
from hopline.domains.models import DomainRegistry
from hopline.domains.service import DomainService
from hopline.links.access import (
    placement_error,
    require_allowed_fields,
    team_of_new_link,
)
from hopline.links.codes import CodeRules
from hopline.links.models import LinkOptions, LinkRequest, ScanResult, fingerprint
from hopline.links.service.insert import (
    BatchKey,
    Companion,
    CreateResult,
    LinkInserter,
    Outcome,
    ValidatedLink,
)
from hopline.links.service.totals import CurrentTotals
from hopline.links.store.transaction import LinkTransaction
from hopline.links.takeovers import TakeoverCheck, takeover_error
from hopline.links.validation import LinkValidator, loop_error, screening_error, without_password
from hopline.ratelimit.buckets import Buckets, Limit, charge
from hopline.ratelimit.limiter import AddressLimit

# An IP address may create links at this many times a user's rate, since an office shares one.
USERS_OF_AN_ADDRESS = 5

MAX_BATCH = 1000  # links in one request

# A link of a batch that has passed the checks so far, or the error that has taken its place.
Checked = ValidatedLink | HoplineError


class CreationQuota:
    """Limits the rate at which each user and each IP address creates links."""

    def __init__(self, rate: int, anonymous_rate: int, clock: Clock) -> None:
        """Set the limits.

        `rate` is in links a second, or 0 for no limit. `anonymous_rate` is in links a minute.
        """
        self._rate = rate
        self._clock = clock
        self.refusals = 0
        self._anonymous = AddressLimit("anonymous", anonymous_rate, MINUTE / anonymous_rate)
        if rate:
            shared_rate = USERS_OF_AN_ADDRESS * rate
            self._by_user = Buckets(2 * rate, 1 / rate)
            self._by_address = AddressLimit("creations", 2 * shared_rate, 1 / shared_rate)

    def spend(self, caller: Caller, links: int) -> None:
        """Charge the caller for a number of links, or raise `LimitedError` if they are too many."""
        limits: list[Limit] = []
        if caller.user_id == ANONYMOUS.user_id:
            limits += self._anonymous.of(caller.client)
        if self._rate:
            if links > 2 * self._rate:
                raise invalid_field(
                    "links",
                    "can never fit the rate limit. Send at most {most} at once",
                    "over_rate_limit",
                    most=2 * self._rate,
                )
            limits += self._limits_of(caller)
        try:
            charge(limits, self._clock(), links)
        except LimitedError:
            self.refusals += 1
            raise

    async def pace(self, caller: Caller, links: int) -> None:
        """Charge the caller for any number of links, and wait wherever `spend` would refuse."""
        while self._rate and links:
            some = min(links, self._rate)
            try:
                charge(self._limits_of(caller), self._clock(), some)
            except LimitedError as limit:
                await sleep(limit.retry_after)
            else:
                links -= some

    def _limits_of(self, caller: Caller) -> list[Limit]:
        return [(self._by_user, caller.user_id), *self._by_address.of(caller.client)]


class LinkCreateService:
    """Creates links for a caller, one at a time or in batches."""

    def __init__(
        self,
        inserter: LinkInserter,
        domains: DomainService,
        codes: CodeRules,
        takeovers: TakeoverCheck,
        validator: LinkValidator,
        quota: CreationQuota,
        totals: CurrentTotals,
        clock: Clock,
    ) -> None:
        self._totals = totals
        self._inserter = inserter
        self._inserts = GroupCommit(inserter.create)
        self._domains = domains
        self._codes = codes
        self._takeovers = takeovers
        self._validator = validator
        self._quota = quota
        self._clock = clock

    async def create(self, caller: Caller, request: LinkRequest) -> CreateResult:
        """Create one link, or return an equal one of the caller's if the request allows reuse."""
        [outcome] = await self.create_many(caller, [request])
        if isinstance(outcome, HoplineError):
            raise outcome
        return outcome

    async def create_many(
        self, caller: Caller, requests: Sequence[LinkRequest | HoplineError]
    ) -> list[Outcome]:
        """Create links, and return a result or an error for each request, in the same order.

        Each succeeds or fails by itself. A route passes an error in place of a request that it
        could not parse, and gets it back in that place.
        """
        caller.require_somewhere(Permission.LINKS_WRITE)
        self._quota.spend(caller, len(requests))
        outcomes = await self.insert_validated(await self._validate_all(caller, requests))
        reused = {
            index: outcome.link
            for index, outcome in enumerate(outcomes)
            if isinstance(outcome, CreateResult) and outcome.reused
        }
        if reused and await self._totals.are_behind():
            links = await self._totals.applied_to(list(reused.values()))
            for index, link in zip(reused, links, strict=True):
                outcomes[index] = CreateResult(link, reused=True)
        return outcomes

    async def insert_validated(self, links: Sequence[Checked]) -> list[Outcome]:
        """Screen validated links, store those that pass, and return an outcome for each.

        Imports start here. Whoever calls this has checked the permission and charged the quota.
        """
        links, scan = await self.screened(links)
        passed = _valid(links)
        stored = await self._inserts.submit(passed) if passed else []
        await self._follow_up(stored, scan)
        return _merged(links, stored)

    async def insert_with(self, links: Sequence[Checked], companion: Companion) -> None:
        """Do as `insert_validated` does, in one transaction in which `companion` writes too.

        The companion gets an outcome for each of `links`. See `LinkInserter.create_with`.
        """
        links, scan = await self.screened(links)
        stored: list[Outcome] = []

        def with_refusals(transaction: LinkTransaction, outcomes: list[Outcome]) -> None:
            stored[:] = outcomes
            companion(transaction, _merged(links, outcomes))

        await to_thread(self._inserter.create_with, _valid(links), with_refusals)
        await self._follow_up(stored, scan)

    async def _follow_up(self, stored: list[Outcome], scan: ScanResult) -> None:
        if scan.unknown:
            created = (each.link for each in stored if isinstance(each, CreateResult))
            await self._validator.follow_up(created, scan)

    async def screened(
        self, links: Sequence[Checked], registry: DomainRegistry | None = None
    ) -> tuple[Sequence[Checked], ScanResult]:
        """Return the links with an error in place of each that is refused, and the targets' scan.

        A link is refused for a team or a domain that is closed to its caller, for a harmful target,
        for a target that is a short link, and for a code that would take another owner's visitors.
        Nothing is stored, so a dry run uses this too, with a `registry` of the domains it imagines.
        """
        domains = (registry or self._domains.registry).by_id
        links = _refuse(
            links, lambda link: placement_error(link.caller, link.team_id, domains[link.domain_id])
        )
        targets = (url for link in _valid(links) for url in link.options.targets)
        scan = await self._validator.scanner.examine(targets)
        if scan.refused or scan.unknown:
            links = _refuse(links, lambda link: screening_error(link.options, scan))
        links = await self._refuse_loops(links)
        return await self._refuse_takeovers(links), scan

    async def _validate_all(
        self, caller: Caller, requests: Sequence[LinkRequest | HoplineError]
    ) -> list[Checked]:
        registry = await self._domains.current()
        batch = uuid4() if len(requests) > 1 else None
        links: list[Checked] = []
        for request in requests:
            if isinstance(request, HoplineError):
                links.append(request)
                continue
            try:
                links.append(await self._validate(caller, request, registry, batch))
            except HoplineError as error:
                links.append(error)
        return links

    async def _validate(
        self, caller: Caller, request: LinkRequest, registry: DomainRegistry, batch: BatchKey | None
    ) -> ValidatedLink:
        """Check a request's domain, code and options. This reads no links."""
        fields, length, policy = request.fields, request.code_length, self._validator.policy
        require_allowed_fields(
            caller,
            {
                "code": request.code,
                "code_length": length,
                "domain": request.domain,
                "team": request.team,
                **fields,
            },
        )
        domain_id = registry.check_domain(request.domain).id
        code, team_id = self._custom_code(request), team_of_new_link(caller, request.team)
        if "password" in fields:
            # The other fields are checked first, so that a batch of bad links costs no hashes.
            policy.new(without_password(fields), registry)
            fields = await self._validator.with_hash(fields)
        sent, now = policy.new(fields, registry), self._clock()
        is_reusable = request.reuse and code is None and _can_be_reused(sent, now)
        digest = (
            fingerprint(caller.user_id, domain_id, length, sent, team_id) if is_reusable else None
        )
        options = policy.with_lifetime(sent, now)
        return ValidatedLink(
            caller, domain_id, code, length, options, digest, batch, team_id=team_id
        )

    def _custom_code(self, request: LinkRequest) -> str | None:
        """Check `code` and `code_length`, and return the custom code as it is stored, if any."""
        if request.code_length is not None:
            if request.code is not None:
                raise invalid_field("code_length", "cannot go with a code of your own")
            self._codes.check_length(request.code_length)
        return None if request.code is None else self._codes.check_custom(request.code)

    async def _refuse_loops(self, links: Sequence[Checked]) -> Sequence[Checked]:
        """Refuse the links that lead to a short link through `www.` and one of the domains.

        A link that is imported with its code is exempt. It may be in print, and the old shortener
        did not answer for `www.`, so that host is probably the company's website.
        """
        new = [link for link in _valid(links) if not link.is_imported_with_code]
        loops = await self._validator.loops.short_links_among(
            (url for link in new for url in link.options.targets),
            self._domains.registry,
            new_keys=[key for link in new for key in link.chosen_keys],
        )
        if not loops:
            return links
        return _refuse(
            links,
            lambda link: None if link.is_imported_with_code else loop_error(link.options, loops),
        )

    async def _refuse_takeovers(self, links: Sequence[Checked]) -> Sequence[Checked]:
        """Refuse the codes and aliases that would take others' visitors. All have one caller."""
        valid = _valid(links)
        if not (keys := {key for link in valid for key in link.chosen_keys}):
            return links
        refusals = await self._takeovers.refusals(valid[0].caller, keys)
        return _refuse(
            links,
            lambda link: takeover_error(refusals, link.domain_id, link.code, link.options.aliases),
        )


def _valid(links: Sequence[Checked]) -> list[ValidatedLink]:
    return [link for link in links if isinstance(link, ValidatedLink)]


def _merged(links: Sequence[Checked], stored: list[Outcome]) -> list[Outcome]:
    """Return the outcomes of the valid links and the errors of the others, in the links' order."""
    outcomes = iter(stored)
    return [next(outcomes) if isinstance(link, ValidatedLink) else link for link in links]


def _refuse(
    links: Sequence[Checked], error_for: Callable[[ValidatedLink], HoplineError | None]
) -> list[Checked]:
    """Return the links, with each that `error_for` has an error for replaced by that error."""
    return [
        (error_for(link) or link) if isinstance(link, ValidatedLink) else link for link in links
    ]


def _can_be_reused(options: LinkOptions, now: float) -> bool:
    """Return whether one link with these options can serve several requests."""
    if options.password_hash or options.max_clicks or options.aliases:
        return False
    return options.state(now).is_live
