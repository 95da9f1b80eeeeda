"""Turns the raw clicks that an edge recorded into the form in which they are stored.

An IP address becomes a location and a hashed visitor id, and is then dropped. A Referer header is
reduced to its host, a User-Agent header to a browser, a system and a device, and an
Accept-Language header to one language.

This code runs for every click. Its caches therefore use `functools.lru_cache` and `OrderedDict`,
which are over twice as fast as cachetools on a hit.
"""

import functools
import re

import ada_url

from hopline.clicks.limiter import OTHER, NewValueLimiter
from hopline.clicks.locations import locations_of
from hopline.clicks.models.batches import Batch, DictColumn, EnrichedBatch, UtmStamp, Visit
from hopline.clicks.ports import GeoIp
from hopline.clicks.targets import TargetSource
from hopline.clicks.user_agents import UserAgentParser, parse_user_agent
from hopline.clicks.visitors import VisitorHasher
from hopline.core.clock import Clock
from hopline.core.headers import preferred_languages
from hopline.storage.installation import Secrets

MAX_HOST_LENGTH = 253

# Each link may bring a burst of this many unknown hosts, and one more in every interval (seconds).
NEW_HOSTS = 5000
NEW_HOST_INTERVAL = 10.0
# The same for languages, and for the UTM values in visitors' forwarded queries.
NEW_LANGUAGES = 500
NEW_LANGUAGE_INTERVAL = 600.0
NEW_UTMS = 1000
NEW_UTM_INTERVAL = 60.0

_AUTHORITY = re.compile(rb"[A-Za-z][-+.A-Za-z0-9]*://([^/?#\\]+)")
# The URL parser would return such a host unchanged, at twenty times the cost.
_PLAIN_HOST = re.compile(rb"(?:[-a-z0-9]+\.)+[a-z]+")
# A language, its script and its region, at the start of a tag in lower case.
_LANGUAGE = re.compile(r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-([a-z]{2}|[0-9]{3}))?(?:-|$)")


class Enricher:
    """Enriches batches column by column, with one parse for each distinct header."""

    def __init__(
        self,
        geoip: GeoIp | None,
        secrets: Secrets,
        clock: Clock,
        limits_new_headers: bool,
        targets: TargetSource | None = None,
    ) -> None:
        """Set `limits_new_headers` to rate-limit new user agents, referrers and languages.

        That is needed for live traffic, where anyone can send a flood of new headers. With
        `targets`, clicks that came without UTM values get those of their links.
        """
        self._geoip = geoip
        self._visitors = VisitorHasher(secrets, clock)
        self._parse_agent = UserAgentParser(clock).read if limits_new_headers else parse_user_agent
        self._targets = targets
        self._limits_new_headers = limits_new_headers
        self._new_hosts = NewValueLimiter(clock, NEW_HOSTS, NEW_HOST_INTERVAL, OTHER)
        self._new_languages = NewValueLimiter(clock, NEW_LANGUAGES, NEW_LANGUAGE_INTERVAL, OTHER)
        self._new_utms: NewValueLimiter[UtmStamp | None] = NewValueLimiter(
            clock, NEW_UTMS, NEW_UTM_INTERVAL, UtmStamp(OTHER, OTHER, OTHER)
        )

    def enrich(self, batch: Batch) -> EnrichedBatch:
        """Return the batch as it is stored. May do blocking I/O."""
        hosts = batch.referrers.map(referrer_host)
        if self._limits_new_headers:
            hosts = self._new_hosts.limit(hosts, batch.link_ids)
        return EnrichedBatch(
            id=batch.id,
            times=batch.times,
            link_ids=batch.link_ids,
            visitors=self._visitors.ids_of(batch),
            agents=batch.user_agents.map(self._parse_agent),
            referrers=hosts,
            places=locations_of(batch, self._geoip),
            arms=batch.arms,
            visits=self._visits(batch),
            utms=self._utm_stamps(batch),
        )

    def _visits(self, batch: Batch) -> DictColumn[Visit]:
        if (raw := batch.visits) is None:
            return DictColumn.of([Visit()] * len(batch.times))
        languages = raw.map(lambda visit: language_in(visit.languages))
        if self._limits_new_headers:
            languages = self._new_languages.limit(languages, batch.link_ids)
        visits = [
            Visit(language, "qr" if visit.is_scan else "link", visit.rule)
            for language, visit in zip(languages.values, raw.values, strict=True)
        ]
        return DictColumn(visits, raw.indexes)

    def _utm_stamps(self, batch: Batch) -> DictColumn[UtmStamp]:
        """Return the UTM values of each click's target, with those of a query that it forwarded."""
        own = self._own_stamps(batch)
        if batch.visits is None or not any(visit.forwarded for visit in batch.visits.values):
            return own
        forwarded = batch.visits.map(lambda visit: visit.forwarded)
        if self._limits_new_headers:
            forwarded = self._new_utms.limit(forwarded, batch.link_ids)
        if len(own.values) == 1:  # this saves a step for each click
            return forwarded.map(functools.partial(_with_forwarded, own.values[0]))
        pairs = DictColumn.of(list(zip(own.indexes, forwarded.indexes, strict=True)))
        return pairs.map(
            lambda pair: _with_forwarded(own.values[pair[0]], forwarded.values[pair[1]])
        )

    def _own_stamps(self, batch: Batch) -> DictColumn[UtmStamp]:
        if batch.utm_parameters:
            return batch.utm_parameters.map(_stamp_in)
        stamps = self._targets.stamps_of(set(batch.link_ids)) if self._targets else {}
        unknown = UtmStamp()
        return DictColumn.of([stamps.get(link_id, unknown) for link_id in batch.link_ids])


@functools.lru_cache(maxsize=4096)
def _stamp_in(parameters: bytes) -> UtmStamp:
    return UtmStamp.of("?" + parameters.decode(errors="replace"))


def _with_forwarded(own: UtmStamp, forwarded: UtmStamp | None) -> UtmStamp:
    """Fill in the values that a target lacks. Its own come first in the query, so they count."""
    if forwarded is None:
        return own
    return UtmStamp(*(first or second for first, second in zip(own, forwarded, strict=True)))


@functools.lru_cache(maxsize=4096)
def language_in(header: bytes) -> str:
    """Return the first choice in `Accept-Language`, such as `zh-CN`, or an empty string.

    Phones send `zh-Hans-CN` for what others call `zh-CN`, so a region replaces a script.
    """
    preferred = preferred_languages(header)
    if not (preferred and (match := _LANGUAGE.match(preferred[0]))):
        return ""
    language, script, region = match.groups("")
    return "-".join(filter(None, (language, region.upper() or script.title())))


def referrer_host(referrer: bytes) -> str:
    """Return the host in a Referer header, or an empty string if the header is not a URL."""
    match = _AUTHORITY.match(referrer)
    host = _host(match[1]) if match else ""
    return host if len(host) <= MAX_HOST_LENGTH else ""


@functools.lru_cache(maxsize=8192)
def _host(authority: bytes) -> str:
    if _PLAIN_HOST.fullmatch(authority):
        return authority.decode()
    try:
        return ada_url.URL("https://" + authority.decode()).hostname
    except ValueError:
        return ""
