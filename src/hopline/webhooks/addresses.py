"""Decides which addresses a webhook may reach, so that users cannot aim it at inner services."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import ada_url

from hopline.core.errors import invalid_field
from hopline.core.ip import PRIVATE_NETWORKS

MAX_URL_LENGTH = 2000
CREATION_LOOKUP_TIMEOUT = 3.0  # seconds

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
# Returns a host name's addresses, or raises `OSError`.
Resolver = Callable[[str], Awaitable[Sequence[Address]]]

# The networks are spelt out, because `is_global` differs between Python's patch releases.
_SPECIAL_NETWORKS = (
    "0.0.0.0/8",  # reaches this machine
    "168.63.129.16/32",  # Azure's agent, on the host of each virtual machine
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",  # multicast, reserved and broadcast
    "2001::/23",  # includes Teredo, which wraps an IPv4 address
    "2001:db8::/32",
    "2002::/16",  # 6to4, which does so too
    "3fff::/20",
)
_NOT_PUBLIC = (*PRIVATE_NETWORKS, *map(ip_network, _SPECIAL_NETWORKS))
_GLOBAL_IPV6 = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")

# A look-up cannot be cancelled. These threads are many, so that slow ones hold up no other.
_LOOKUPS = ThreadPoolExecutor(256, "webhook look-ups")


def may_reach(address: Address, allowed: Iterable[Network] = ()) -> bool:
    """Return whether an address is public, or in one of the networks that the operator allows."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if any(address in network for network in allowed):
        return True
    if address.version == 6 and address not in _GLOBAL_IPV6:
        return False
    return not any(address in network for network in _NOT_PUBLIC)


async def look_up(host: str) -> list[Address]:
    """Resolve a name with the system's resolver. RFC 6761 fixes the answer for two endings."""
    ending = host.removesuffix(".").rpartition(".")[2]
    if ending == "localhost":
        return [IPv4Address("127.0.0.1"), IPv6Address("::1")]
    if ending == "invalid":
        raise socket.gaierror(socket.EAI_NONAME, "The name does not exist")
    found = await asyncio.get_running_loop().run_in_executor(
        _LOOKUPS, socket.getaddrinfo, host.encode(), None, socket.AF_UNSPEC, socket.SOCK_STREAM
    )
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


class AddressGuard:
    """Finds those of a host's addresses that a webhook may reach."""

    def __init__(self, allowed: Iterable[Network], resolve: Resolver = look_up) -> None:
        self._allowed = tuple(allowed)
        self._resolve = resolve

    async def addresses_of(self, host: str) -> list[Address]:
        """Return the addresses to connect to, which may be none. Raise `OSError` if unknown."""
        found: Sequence[Address]
        try:
            found = [ip_address(host.strip("[]"))]
        except ValueError:
            found = await self._resolve(host)
        return [address for address in found if may_reach(address, self._allowed)]

    async def check_url(self, text: str) -> str:
        """Return a receiver's URL as it is stored, or raise `InvalidError`.

        A name that does not resolve is accepted, since its receiver may not be set up yet. Every
        connection is checked again.
        """
        url = _parse_url(text)
        with suppress(OSError):  # which includes a timeout
            async with asyncio.timeout(CREATION_LOOKUP_TIMEOUT):
                addresses = await self.addresses_of(url.hostname)
            if not addresses:
                raise invalid_field(
                    "url",
                    "leads to a private or local address, which the operator must first list in "
                    "HOPLINE_WEBHOOK_NETWORKS",
                    "private_address",
                )
        return url.href


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port. All the rest may hold a secret, even the path."""
    return ada_url.URL(url).origin


def _parse_url(text: str) -> ada_url.URL:
    """Parse a URL as a browser does, which turns hosts such as `0x7f.1` into plain addresses."""
    text = text.strip()
    is_url = len(text) <= MAX_URL_LENGTH and text.isprintable() and ada_url.check_url(text)
    url = ada_url.URL(text) if is_url else None
    if url is not None:
        url.hash = ""
    if url is None or url.protocol not in ("http:", "https:") or len(url.href) > MAX_URL_LENGTH:
        raise invalid_field(
            "url",
            "must be a URL that starts with https:// or http://, of up to {most} characters",
            most=MAX_URL_LENGTH,
        )
    if url.port == "0":
        raise invalid_field("url", "cannot have the port 0")
    return url
