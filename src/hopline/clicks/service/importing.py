"""Imports clicks that were counted elsewhere, such as by another shortener or by a CDN."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain

import msgspec

from hopline.auth.models import Caller, Permission
from hopline.clicks.enrichment import Enricher
from hopline.clicks.models.batches import Batch, Click
from hopline.clicks.ports import ClickReader, ClickStore
from hopline.core.clock import DAY, Clock
from hopline.core.concurrency import BoundedExecutor
from hopline.core.errors import HoplineError, NotFoundError, invalid_field
from hopline.links.models import Arrival, LinkKey
from hopline.links.service.read import LinkReadService, ShortUrls
from hopline.links.store.links import LinkStore
from hopline.links.store.totals import ArrivalStore
from hopline.storage.installation import Secrets

# A link's id and the time of a click on it.
LinkAndTime = tuple[int, float]

# The most clicks in one request.
MAX_CLICKS = 5000
MAX_WAITING_IMPORTS = 8
# Without this limit, one mistyped year would stretch every all-time chart.
MAX_YEARS_AHEAD = 10

# Stands in where the source kept no User-Agent header. An empty header would count as a bot's.
_GENERIC_BROWSER = "Mozilla/5.0"
_REQUIRED_PERMISSIONS = (
    Permission.LINKS_READ_ALL,
    Permission.LINKS_WRITE,
    Permission.LINKS_WRITE_ALL,
)


class ByCode(msgspec.Struct, frozen=True, gc=False):
    """Names a link by its code and domain."""

    code: str
    domain: str | None


class ByRequest(msgspec.Struct, frozen=True, gc=False):
    """Names a link by the host and the path that a visitor requested."""

    host: str
    path: str


LinkReference = ByCode | ByRequest


class ExternalClick(msgspec.Struct, frozen=True, gc=False):
    """A click that another system recorded."""

    id: str  # together with the link and the time, it identifies a repeated click
    time: float
    link: LinkReference
    peer: bytes  # the packed address of the connection, or empty
    forwarded_for: str
    country: str
    user_agent: str | None
    referrer: str
    is_cached: bool = False  # a CDN answered it, so no imported total includes it


@dataclass(frozen=True)
class ClickImportOutcome:
    """How many of the offered clicks were added, were repeats or were refused."""

    added: int
    repeated: int
    refused: dict[int, HoplineError]  # by index among the offered clicks


def may_import_clicks(caller: Caller) -> bool:
    """Return whether the caller has every permission that importing clicks needs."""
    return all(map(caller.may, _REQUIRED_PERMISSIONS))


def require_importing_clicks(caller: Caller) -> None:
    """Raise `ForbiddenError` unless the caller may import clicks."""
    for permission in _REQUIRED_PERMISSIONS:
        caller.require(permission)


class ClickImporter:
    """Validates, enriches and stores external clicks, and skips those that it already has."""

    def __init__(
        self,
        store: ClickStore,
        clicks: ClickReader,
        arrivals: ArrivalStore,
        enricher: Enricher,
        secrets: Secrets,
        reader: LinkReadService,
        short_urls: ShortUrls,
        links: LinkStore | None,
        find_visitor_address: Callable[[bytes, bytes], bytes],
        clock: Clock,
    ) -> None:
        """Take the stores and services that an import needs.

        `find_visitor_address` is given a peer's address and its X-Forwarded-For header.

        If `links` is None, updating links' totals is left to the leader. With a shared click store,
        every import would otherwise wait for the totals of the whole cluster to be written.
        """
        self._store = store
        self._arrivals = arrivals
        self._totals = ImportedTotals(arrivals, clicks)
        self._enricher = enricher
        self._secrets = secrets
        self._reader = reader
        self._short_urls = short_urls
        self._links = links
        self._find_visitor_address = find_visitor_address
        self._clock = clock
        self._imports = BoundedExecutor("imports", 1, MAX_WAITING_IMPORTS)

    async def add(
        self, caller: Caller, offered: Sequence[ExternalClick | HoplineError]
    ) -> ClickImportOutcome:
        """Import clicks, each of which succeeds or fails by itself.

        An error in `offered` stands for a click that could not be parsed. It is reported as
        refused, under its own index.
        """
        require_importing_clicks(caller)
        references = {each.link for each in offered if isinstance(each, ExternalClick)}
        link_ids = await self.link_ids(caller, references)
        found = {each for each in link_ids.values() if isinstance(each, int)}
        arrivals = await asyncio.to_thread(self._arrivals.find, found)
        accepted, refused = [], {}
        for index, click in enumerate(offered):
            if isinstance(click, HoplineError):
                refused[index] = click
            elif isinstance(link_id := link_ids[click.link], HoplineError):
                refused[index] = link_id
            elif reason := self._time_error(click.time, arrivals.get(link_id)):
                refused[index] = reason
            else:
                accepted.append((link_id, click))
        added = await self._imports.run(self._store_new, accepted) if accepted else 0
        return ClickImportOutcome(added, len(accepted) - added, refused)

    def _time_error(self, time: float, arrival: Arrival | None) -> HoplineError | None:
        """Return the reason why a link cannot have had a click at this time, or None.

        The arrival says whether the link took over the code of a deleted link.
        """
        if time > self._clock() + MAX_YEARS_AHEAD * 365 * DAY:
            return invalid_field("time", "is over {years} years ahead", years=MAX_YEARS_AHEAD)
        if arrival and arrival.is_code_reused and arrival.is_after(time):
            return NotFoundError(
                "This click is older than the link that has its code now. "
                "The earlier link with that code has been deleted."
            )
        return None

    async def link_ids(
        self, caller: Caller, references: Set[LinkReference]
    ) -> dict[LinkReference, int | NotFoundError]:
        """Resolve each reference to a link's id, or to the error that says why there is none.

        One query finds nearly all of them, and the rest are looked up one by one.
        """
        keys = {}
        for reference in references:
            with suppress(NotFoundError):
                keys[reference] = await self._key(reference)
        ids = await self._reader.ids_by_key(caller, keys.values())
        found = {reference: ids[key] for reference, key in keys.items() if key in ids}
        return found | {
            reference: await self._link_id(caller, reference)
            for reference in references - found.keys()
        }

    async def _key(self, reference: LinkReference) -> LinkKey:
        if isinstance(reference, ByRequest):
            return await self._short_urls.key_at(reference.host, reference.path)
        return await self._reader.key(reference.code, reference.domain)

    async def _link_id(self, caller: Caller, reference: LinkReference) -> int | NotFoundError:
        try:
            if isinstance(reference, ByRequest):
                return (await self._short_urls.link_at(caller, reference.host, reference.path)).id
            return (await self._reader.as_stored(caller, reference.code, reference.domain)).id
        except NotFoundError as error:
            return error

    def _store_new(self, accepted: Sequence[tuple[int, ExternalClick]]) -> int:
        added = 0
        for is_cached, adjusting in ((False, self._totals.replacing), (True, self._totals.adding)):
            if clicks := [each for each in accepted if each[1].is_cached is is_cached]:
                with adjusting([(link_id, click.time) for link_id, click in clicks]):
                    added += self._add_to_store(clicks)
        if self._links:
            # Lowering an imported total has moved its link down in the order by clicks.
            self._store.copy_totals(self._links.set_clicks, len(accepted))
        return added

    def _add_to_store(self, accepted: Sequence[tuple[int, ExternalClick]]) -> int:
        # The hash is keyed, because a click's id may be derived from the visitor's address.
        [secret] = self._secrets.secrets(["imported clicks"])
        unique = {_deduplication_key(secret, *each): self._as_recorded(*each) for each in accepted}
        batch = self._enricher.enrich(Batch.of(list(chain.from_iterable(unique.values()))))
        return self._store.add_imported(batch, list(unique))

    def _as_recorded(self, link_id: int, click: ExternalClick) -> Click:
        address = self._find_visitor_address(click.peer, _encoded(click.forwarded_for))
        agent = _encoded(_GENERIC_BROWSER if click.user_agent is None else click.user_agent)
        referrer, country = _encoded(click.referrer), _encoded(click.country)
        return click.time, link_id, address, agent, referrer, country, 0


class ImportedTotals:
    """Keeps a click from counting twice if it is imported both in a total and individually.

    A link's `imported_clicks` is the part of its imported total that the click store lacks. It is
    lowered by what the store holds from before the link's arrival, which is when the link came to
    Hopline, as the table `link_arrivals` records. That amount is worked out anew each time, so
    repeating an import that was cut off finishes it.

    Its methods do blocking I/O.
    """

    def __init__(self, arrivals: ArrivalStore, clicks: ClickReader) -> None:
        self._arrivals = arrivals
        self._clicks = clicks

    @contextmanager
    def replacing(self, clicks: Sequence[LinkAndTime]) -> Iterator[None]:
        """Wrap the storing of clicks that replace a part of their links' imported totals.

        Only clicks from before a link's arrival are subtracted from its total.
        """
        arrivals = self._arrivals_after(clicks)
        unknown = [each for each in arrivals if arrivals[each].earlier_clicks is None]
        arrivals |= self._keep_totals({each: arrivals[each] for each in unknown})
        yield
        stored, lowered = self._stored_before(arrivals), {}
        for link_id, arrival in arrivals.items():
            assert arrival.earlier_clicks is not None
            missing = max(arrival.earlier_clicks - stored[link_id], 0)
            if missing < arrival.imported_clicks:
                lowered[link_id] = arrival._replace(imported_clicks=missing)
        if lowered:
            self._arrivals.save(lowered)

    @contextmanager
    def adding(self, clicks: Sequence[LinkAndTime]) -> Iterator[None]:
        """Wrap the storing of clicks that count on top of imported totals, whatever their time."""
        yield
        self._keep_totals(self._arrivals_after(clicks))

    def _arrivals_after(self, clicks: Collection[LinkAndTime]) -> dict[int, Arrival]:
        """Return the arrivals of links that have an imported total and an earlier click here."""
        arrivals = self._arrivals.find({link_id for link_id, _ in clicks})
        return {
            link_id: arrival
            for link_id, time in clicks
            if (arrival := arrivals.get(link_id))
            and arrival.imported_clicks
            and time < arrival.second
        }

    def _keep_totals(self, arrivals: Mapping[int, Arrival]) -> dict[int, Arrival]:
        """Record that the earlier clicks stored so far must not lower the totals any further."""
        stored = self._stored_before(arrivals)
        kept = {
            link_id: arrival._replace(earlier_clicks=arrival.imported_clicks + stored[link_id])
            for link_id, arrival in arrivals.items()
        }
        if kept:
            self._arrivals.save(kept)
        return kept

    def _stored_before(self, arrivals: Mapping[int, Arrival]) -> dict[int, int]:
        """Count the stored visits before each arrival.

        Bots are included, because other shorteners have them in their totals.
        """
        ends = {link_id: arrival.second for link_id, arrival in arrivals.items()}
        return dict.fromkeys(ends, 0) | (self._clicks.visits_before(ends) if ends else {})


def _deduplication_key(secret: bytes, link_id: int, click: ExternalClick) -> int:
    text = f"{link_id} {click.time:.6f} {click.id}"
    digest = blake2b(_encoded(text), digest_size=8, key=secret).digest()
    return int.from_bytes(digest, signed=True)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
