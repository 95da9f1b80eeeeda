"""Slows down an address that asks for many unknown codes."""

import logging
from ipaddress import ip_network

from hopline.buckets import Buckets
from hopline.safety.addresses import Networks, network_of

log = logging.getLogger(__name__)

_INSIDE = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16")
_PRIVATE = Networks(map(ip_network, (*_INSIDE, "100.64.0.0/10", "::1", "fc00::/7", "fe80::/10")))


class ScanLimit:
    def __init__(self, rate: int, burst: int) -> None:
        self._buckets = Buckets(burst, 1 / rate)
        self._has_warned = False

    def admits(self, address: bytes, is_peer: bool, now: float) -> bool:
        """Charges for a look-up beforehand, so that many sent together gain nothing."""
        if self._buckets.try_take(network_of(address), now):
            return True
        if not (is_peer and _PRIVATE.contain(address)):
            return False
        # Probably a proxy, behind which all visitors would be shut out together.
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "a private address asks for many unknown codes and is not limited; "
                "if it is a proxy, name it in TRUSTED_PROXIES and have it send X-Forwarded-For"
            )
        return True

    def refund(self, address: bytes, now: float) -> None:
        """The look-up was for no unknown code."""
        self._buckets.give_back(network_of(address), now)
