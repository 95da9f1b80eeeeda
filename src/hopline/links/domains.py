"""What callers can do with domains."""

import asyncio
import re
import time
from collections.abc import Iterable

from msgspec.structs import replace

from hopline.clock import Clock
from hopline.errors import ConflictError, NotFoundError, SetupError, invalid_field
from hopline.links.model import DEFAULT_DOMAIN, Choices, Domain
from hopline.links.ports import DomainStore, DomainTransaction
from hopline.links.site import PREVIEW_PREFIX, Site, hostname_of, parse_host

MAX_DOMAINS = 1000
# Seconds for which a process believes what it has read about the domains.
MAX_AGE = 0.25
# A host that an edge does not know yet is the default domain's, where the same code may lead
# elsewhere. So a new domain is acknowledged only when every process has had time to see it.
SPREADING_TIME = 2 * MAX_AGE

_HOSTNAME = re.compile(r"(?=.{1,253}$)[-_a-z0-9]{1,63}(\.[-_a-z0-9]{1,63})*")


class DomainService:
    def __init__(self, store: DomainStore, base_url: str, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._reading = asyncio.Lock()
        self._read_at = time.monotonic()
        self.site = open_site(base_url, store.all())

    async def current(self, needed_ids: Iterable[int] = ()) -> Site:
        """Afterwards `site` knows the domains with these ids, and always will."""
        if self._is_stale() or not self.site.by_id.keys() >= set(needed_ids):
            await self._refresh()
        return self.site

    async def find(self, domain_id: str) -> Domain:
        return _with_id(await self._refresh(), domain_id)

    async def add(self, host: str, choices: Choices) -> Domain:
        domain = await asyncio.to_thread(self._add, _check_host(host), choices)
        await self._refresh()
        await asyncio.sleep(SPREADING_TIME)
        return domain

    async def edit(self, domain_id: str, choices: Choices) -> Domain:
        domain = await asyncio.to_thread(self._edit, domain_id, choices)
        await self._refresh()
        return domain

    async def remove(self, domain_id: str) -> None:
        await asyncio.to_thread(self._remove, domain_id)
        await self._refresh()

    def _is_stale(self) -> bool:
        return time.monotonic() - self._read_at > MAX_AGE

    async def _refresh(self) -> Site:
        """Callers who wait together share a read, if it began after they asked."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at <= asked_at:
                began = time.monotonic()
                self.site = Site(self.site.base_url, await asyncio.to_thread(self._store.all))
                self._read_at = began
        return self.site

    def _add(self, host: str, choices: Choices) -> Domain:
        with self._store.transaction() as transaction:
            site = self._site_in(transaction)
            if taken := site.named(host):
                raise ConflictError(
                    f"host is taken by the domain {taken.host}.", field="host", code="domain_taken"
                )
            new = Domain(_id_for(host, site), host)
            site = Site(site.base_url, [*site.by_id.values(), new])
            domain = _with_choices(new, choices, site)
            transaction.put(domain, self._clock())
        return domain

    def _edit(self, domain_id: str, choices: Choices) -> Domain:
        with self._store.transaction() as transaction:
            site = self._site_in(transaction)
            domain = _with_choices(_with_id(site, domain_id), choices, site)
            transaction.put(domain, self._clock())
        return domain

    def _remove(self, domain_id: str) -> None:
        with self._store.transaction() as transaction:
            domain = _with_id(self._site_in(transaction), domain_id)
            if domain.id == DEFAULT_DOMAIN:
                raise _in_use("The default domain comes from BASE_URL, and cannot be removed.")
            if transaction.has_links(domain.id):
                raise _in_use("The domain has links. Delete them first, archived ones too.")
            transaction.put(Domain(domain.id, domain.host, is_removed=True), self._clock())

    def _site_in(self, transaction: DomainTransaction) -> Site:
        return Site(self.site.base_url, transaction.all())


def open_site(base_url: str, domains: Iterable[Domain]) -> Site:
    """Refuses a base URL under which two sets of codes would share a host."""
    site = Site(base_url, domains)
    hostname = hostname_of(site.default.host)
    for domain in site.domains:
        if domain is not site.default and hostname_of(domain.host) == hostname:
            raise SetupError(f"BASE_URL cannot be on {hostname}, which has codes of its own")
    return site


def _check_host(text: str) -> str:
    host = parse_host(text)
    if host is None or host.endswith(":0") or not _HOSTNAME.fullmatch(hostname_of(host)):
        raise invalid_field("host", "must be a name such as go.example.com, with no scheme or path")
    if host.startswith(PREVIEW_PREFIX):
        raise invalid_field("host", f"cannot start with {PREVIEW_PREFIX!r}, which is for previews")
    return host


def _id_for(host: str, site: Site) -> int:
    for domain in site.by_id.values():
        if hostname_of(domain.host) == hostname_of(host):
            return domain.id
    if len(site.by_id) > MAX_DOMAINS:
        raise invalid_field("host", f"would be over the limit of {MAX_DOMAINS} domains")
    return max(site.by_id) + 1


def _with_id(site: Site, domain_id: str) -> Domain:
    for domain in site.domains:
        if str(domain.id) == domain_id:
            return domain
    raise NotFoundError("No domain has this id.")


def _with_choices(domain: Domain, choices: Choices, site: Site) -> Domain:
    urls = {
        field: None if text is None else site.check_fallback(text, field)
        for field, text in choices.items()
    }
    return replace(domain, **urls)


def _in_use(detail: str) -> ConflictError:
    return ConflictError(detail, code="domain_in_use")
