"""Looks up the codes that are not in memory, for those who are not scanning."""

from hopline.caching.loader import Waiter
from hopline.caching.service import LinkCache
from hopline.edge.messages import Request
from hopline.edge.visitors import Visitors
from hopline.links.model import LinkKey
from hopline.safety.scanning import ScanLimit


class Lookups:
    def __init__(self, links: LinkCache, scans: ScanLimit | None, visitors: Visitors) -> None:
        self._links = links
        self._scans = scans
        self._visitors = visitors

    def begin(self, request: Request, key: LinkKey, waiter: Waiter, now: float) -> bool:
        """False if the visitor is over the limit. A request pays once, however many it needs."""
        if self._scans and request.charged_address is None:
            address = self._visitors.address(request)
            if not self._scans.admits(address, address == request.peer, now):
                return False
            request.charged_address = address
        self._links.fetch(key, waiter)
        return True

    def refund(self, request: Request, now: float) -> None:
        if self._scans and request.charged_address is not None:
            self._scans.refund(request.charged_address, now)
