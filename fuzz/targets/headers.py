"""Fuzzes the value of each request header that an edge or the worker reads.

Properties: only a trusted proxy's X-Forwarded-For is believed, and an address is read as the
standard library reads it. Names that are stored are short and printable.
"""

import ipaddress
import re

from fuzz.inputs import AWKWARD, encoded, words
from hopline.clicks.enrichment import MAX_HOST_LENGTH, referrer_host
from hopline.clicks.locations import country_in_header
from hopline.clicks.models.batches import MAX_HEADER_BYTES
from hopline.clicks.user_agents import MAX_NAME_LENGTH, parse_user_agent
from hopline.core import headers
from hopline.core.headers import first_language
from hopline.core.ip import TrustedProxies
from hopline.domains.models import parse_host

SEEDS = encoded(
    *("203.0.113.9", "198.51.100.1, 203.0.113.9:4711, 10.0.0.2", "[2001:db8::1]:443,fd00::1%eth0"),
    *("::ffff:203.0.113.9, unknown", "<<10.0.0.1,*40>>10.0.0.2", "XX, de", "Preview.SHO.rt.:8080"),
    *("zh-Hans-CN, en_US;q=0.8, *;q=0", "https://me@Bücher.example:8443/a?b", "curl/8.5.0"),
    "android-app://com.example.app/",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) Mobile/15E148 MicroMessenger/8.0.47",
    "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 Chrome/124.0 Mobile Safari/537.36",
)
WORDS = AWKWARD + words(", :: ::ffff: 10.0.0.1 [ ] % ;q= :// xn-- bot Windows iPad CFNetwork/")

_NETWORKS = [ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_network("fd00::/8")]
_PROXIES = TrustedProxies(_NETWORKS)
_PROXY, _VISITOR = bytes([10, 0, 0, 1]), bytes([192, 0, 2, 1])


def check(data):
    _check_forwarded_for(data)
    _check_languages(data)
    assert re.fullmatch("([A-Z]{2})?", country_in_header(data))
    assert country_in_header(data + b",DE") == "DE", "the proxy's own line counts"
    if host := parse_host(data.decode("latin-1")):
        assert re.fullmatch("[!-~]+", host)
    _check_names(data[:MAX_HEADER_BYTES])
    return _PROXIES.client(_PROXY, data) != _PROXY


def _check_forwarded_for(header):
    assert _PROXIES.sender(_VISITOR, header) == _VISITOR, "only a proxy is believed"
    for added in (b",192.0.2.1", b", 192.0.2.1:80, 10.0.0.2"):
        assert _PROXIES.sender(_PROXY, header + added) == _VISITOR, "a visitor's claim is not"
    client = _PROXIES.client(_PROXY, header)
    assert len(client) in (4, 16)
    try:
        address = ipaddress.ip_address(header.rpartition(b",")[2].strip().decode())
    except ValueError:
        return
    address = getattr(address, "ipv4_mapped", None) or address
    if not any(address in network for network in _NETWORKS):
        assert client == address.packed, "the standard library reads it alike"


def _check_languages(header):
    assert headers.page_language(header) in headers.LANGUAGES
    for tag in first_language(header[: headers.MAX_BYTES]):
        assert re.fullmatch("[-a-z0-9]+", tag)


def _check_names(header):
    """Check the names that are stored from a referrer or user agent, and shown in reports."""
    assert re.fullmatch(f"[!-~]{{0,{MAX_HOST_LENGTH}}}", referrer_host(header))
    for name in parse_user_agent(header)[1:]:
        assert name.isprintable()
        assert len(name) <= MAX_NAME_LENGTH
