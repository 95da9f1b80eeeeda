"""Turns the raw clicks that an edge recorded into the form in which they are stored.

An IP address becomes a location and a hashed visitor id, and is then dropped. A Referer header is
reduced to its host, and a User-Agent header to a browser, a system and a device.

This code runs for every click. Its caches therefore use `functools.lru_cache` and `OrderedDict`,
which are over twice as fast as cachetools on a hit.
"""

import functools
import re
from array import array
from collections import OrderedDict
from hashlib import blake2b, blake2s

import ada_url

from hopline.clicks.locations import locations_of
from hopline.clicks.models.batches import Batch, DictColumn, EnrichedBatch, UtmStamp, Visit
from hopline.clicks.ports import GeoIp
from hopline.clicks.user_agents import CACHED_AGENTS, UserAgentParser, parse_user_agent
from hopline.core.clock import DAY, Clock
from hopline.ratelimit.buckets import Buckets
from hopline.storage.installation import Secrets

MAX_HOST_LENGTH = 253

# The name under which the referrers that `ReferrerLimiter` refuses are stored.
OTHER = "(other)"
# How many referrer hosts the limiter remembers.
KNOWN_HOSTS = 50_000
# Each link may bring a burst of this many unknown hosts, and one more in every interval (seconds).
NEW_HOSTS = 5000
NEW_HOST_INTERVAL = 10.0

# A day's salt is kept long enough for late batches. Once it is gone, that day's visitor ids cannot
# be traced to an address.
SALT_LIFETIME = 3 * DAY

_AUTHORITY = re.compile(rb"[A-Za-z][-+.A-Za-z0-9]*://([^/?#\\]+)")
# The URL parser would return such a host unchanged, at twenty times the cost.
_PLAIN_HOST = re.compile(rb"(?:[-a-z0-9]+\.)+[a-z]+")


class Enricher:
    """Enriches batches column by column, with one parse for each distinct header."""

    def __init__(
        self, geoip: GeoIp | None, secrets: Secrets, clock: Clock, limits_new_headers: bool
    ) -> None:
        """Set `limits_new_headers` to rate-limit new user agents and referrers.

        That is needed for live traffic, where anyone can send a flood of new headers.
        """
        self._geoip = geoip
        self._secrets = secrets
        self._clock = clock
        self._parse_agent = UserAgentParser(clock).read if limits_new_headers else parse_user_agent
        self._referrer_limiter = ReferrerLimiter(clock) if limits_new_headers else None
        self._salts_of = functools.lru_cache(maxsize=2)(self._fetch_salts)

    def enrich(self, batch: Batch) -> EnrichedBatch:
        """Return the batch as it is stored. May do blocking I/O for a salt or the GeoIP file."""
        hosts = batch.referrers.map(referrer_host)
        if self._referrer_limiter:
            hosts = self._referrer_limiter.limit(hosts, batch.link_ids)
        return EnrichedBatch(
            id=batch.id,
            times=batch.times,
            link_ids=batch.link_ids,
            visitors=self._visitor_ids(batch),
            agents=batch.user_agents.map(self._parse_agent),
            referrers=hosts,
            places=locations_of(batch, self._geoip),
            arms=batch.arms,
            visits=DictColumn.of([Visit()] * len(batch.times)),
            utms=DictColumn.of([UtmStamp()] * len(batch.times)),
        )

    def _visitor_ids(self, batch: Batch) -> bytes:
        """Hash each click's daily salt, user agent and address into an 8-byte visitor id.

        The salt goes first, because BLAKE2 can safely be keyed by a prefix.
        """
        agents = batch.user_agents.map(_digest).rows()
        inputs = map(b"".join, zip(self._salts(batch.times), agents, batch.addresses, strict=True))
        digests = b"".join(map(blake2s.digest, map(blake2s, inputs)))
        return array("q", digests)[:: blake2s.MAX_DIGEST_SIZE // 8].tobytes()

    def _salts(self, times: list[float]) -> list[bytes]:
        if (day := min(times) // DAY) == max(times) // DAY:
            return self._salts_of(day) * len(times)
        days = DictColumn.of([time // DAY for time in times])
        return list(DictColumn(self._salts_of(*days.values), days.indexes).rows())

    def _fetch_salts(self, *days: float) -> list[bytes]:
        names = [f"visitors:{day:.0f}" for day in days]
        return self._secrets.secrets(names, self._clock() + SALT_LIFETIME)


class ReferrerLimiter:
    """Limits the rate at which each link can bring in new referrer hosts.

    Anyone can send any referrer, and each new host is one more name that reports must read.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_link = Buckets(NEW_HOSTS, NEW_HOST_INTERVAL)
        self._known: OrderedDict[str, None] = OrderedDict()

    def limit(self, hosts: DictColumn[str], link_ids: list[int]) -> DictColumn[str]:
        """Return the column with `OTHER` in place of each new host whose link is over its limit."""
        new = set()
        for host in filter(None, hosts.values):
            if host in self._known:
                self._known.move_to_end(host)
            else:
                new.add(host)
        if not new:
            return hosts
        link_of = dict(zip(hosts.rows(), link_ids, strict=True))
        refused = {host for host in new if not self._admit(host, link_of[host])}
        return hosts.map(lambda host: OTHER if host in refused else host)

    def _admit(self, host: str, link_id: int) -> bool:
        if not self._by_link.try_take(link_id, self._clock()):
            return False
        self._known[host] = None
        if len(self._known) > KNOWN_HOSTS:
            self._known.popitem(last=False)
        return True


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


@functools.lru_cache(CACHED_AGENTS)
def _digest(user_agent: bytes) -> bytes:
    return blake2b(user_agent, digest_size=16).digest()
