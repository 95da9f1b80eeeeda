"""One spelling for all the ways to write an address. For comparing only, never for redirecting."""

import ipaddress
import posixpath
import re
from urllib.parse import unquote

_MAX_DECODINGS = 16


def canonical_host(hostname: str) -> str:
    """`hostname` is as the URL standard serialises it: lower case, Punycode, plain IPv4."""
    if hostname.startswith("["):
        mapped = ipaddress.IPv6Address(hostname[1:-1]).ipv4_mapped
        return str(mapped) if mapped else hostname
    return ".".join(filter(None, hostname.split(".")))


def canonical_path(path: str) -> str:
    """Fully decoded, without dot segments, repeated slashes or a slash at the end."""
    for _ in range(_MAX_DECODINGS):
        if (decoded := unquote(path)) == path:
            break
        path = decoded
    return posixpath.normpath(re.sub("/+", "/", "/" + path))
