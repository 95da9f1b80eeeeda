"""Reads a visitor's address, country, language and device from a request."""

import functools
from collections.abc import Sequence

import msgspec

from hopline.clicks.bots import is_bot
from hopline.clicks.devices import device_of, system_of
from hopline.clicks.locations import country_in_header
from hopline.clicks.models.batches import MAX_HEADER_BYTES
from hopline.clicks.ports import GeoIp
from hopline.core import headers
from hopline.core.headers import first_language
from hopline.core.ip import Client, TrustedProxies, network_of
from hopline.edge.crawlers import is_card_crawler
from hopline.edge.http.messages import Request
from hopline.links.browsers import APPS, browser_names


class RequestVisitor(msgspec.Struct, gc=False):
    """The visitor of one request, as rules and splits see them.

    Each property is worked out only when it is asked for.
    """

    request: Request
    address: bytes
    geoip: GeoIp | None
    countries: tuple[str, ...] = ()  # cached, because every rule would look it up again

    def trait(self, name: str) -> Sequence[str]:
        """Return the visitor's values for a rule's condition, such as `os` or `country`."""
        if name == "country":
            self.countries = self.countries or (self._country().lower(),)
            return self.countries
        if name == "language":
            header = self.request.headers.get("accept-language", b"")
            return first_language(header[: headers.MAX_BYTES])
        if name == "browser":
            return _browser_names(self._user_agent())
        return _system_and_device(self._user_agent())[name == "device"]

    def network(self) -> bytes:
        """Return the part of the address that identifies the visitor's network."""
        return network_of(self.address)

    def identity(self) -> bytes:
        """Return the bytes that tell this visitor from others: the network and the user agent."""
        return self.network() + self._user_agent()

    def is_bot(self) -> bool:
        return _is_bot(self._user_agent())

    def is_card_crawler(self) -> bool:
        """Return whether the visitor fetches the link to show a preview of it."""
        return _is_card_crawler(self._user_agent())

    def app(self) -> str:
        """Return the app in whose browser a person has opened the link, or an empty string."""
        return next((APPS[name] for name in self.trait("browser") if name in APPS), "")

    def _user_agent(self) -> bytes:
        return self.request.headers.get("user-agent", b"")[:MAX_HEADER_BYTES]

    def _country(self) -> str:
        """Return the country that a trusted proxy names, or else the GeoIP database's."""
        request = self.request
        if request.from_proxy and (code := country_in_header(request.headers.get("country", b""))):
            return code
        return self.geoip.country(self.address) if self.geoip else ""


class VisitorReader:
    """Identifies the visitor behind a request. It believes only trusted proxies' headers."""

    def __init__(self, proxies: TrustedProxies, geoip: GeoIp | None) -> None:
        self.proxies = proxies
        self._geoip = geoip

    def address(self, request: Request) -> bytes:
        """Return the visitor's packed IP address."""
        if not request.address:
            request.address = request.peer
            if request.from_proxy:
                forwarded_for = request.headers.get("x-forwarded-for", b"")
                request.address = self.proxies.client(request.peer, forwarded_for)
        return request.address

    def client(self, request: Request) -> Client:
        """Return the client against whom rate limits count this request."""
        return self.proxies.identify(request.peer, request.headers.get("x-forwarded-for", b""))

    def of(self, request: Request) -> RequestVisitor:
        """Return the visitor who made the request."""
        return RequestVisitor(request, self.address(request), self._geoip)


def is_prefetch(request: Request) -> bool:
    """Return whether a browser or a CDN made the request in advance, without a person's click."""
    return headers.marks_prefetch(request.headers.get("purpose", b""))


@functools.lru_cache(maxsize=2048)
def _system_and_device(user_agent: bytes) -> tuple[tuple[str], tuple[str]]:
    text = user_agent.decode("latin-1")
    system = system_of(text)
    return (system.lower(),), (device_of(text, system),)


@functools.lru_cache(maxsize=2048)
def _browser_names(user_agent: bytes) -> tuple[str, ...]:
    """Return the header's values for a rule. As in reports, a bot has no browser."""
    names = browser_names(user_agent.decode("latin-1"))
    return () if not names or _is_bot(user_agent) else names


@functools.lru_cache(maxsize=2048)
def _is_card_crawler(user_agent: bytes) -> bool:
    return is_card_crawler(user_agent.decode("latin-1"))


@functools.lru_cache(maxsize=2048)
def _is_bot(user_agent: bytes) -> bool:
    return is_bot(user_agent.decode("latin-1"))
