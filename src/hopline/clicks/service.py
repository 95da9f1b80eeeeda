"""What callers can learn about clicks."""

from hopline.clicks.model import Counts, Selection
from hopline.clicks.ports import ClickStore
from hopline.errors import invalid_field
from hopline.links.service import LinkService
from hopline.threads import Pool

MAX_WAITING_REPORTS = 100


class StatsService:
    def __init__(self, store: ClickStore, links: LinkService) -> None:
        self._store = store
        self._links = links
        self._reports = Pool("reports", 2, MAX_WAITING_REPORTS)

    async def count(
        self, code: str | None, domain: str | None, start: float | None, end: float | None
    ) -> Counts:
        """For one link, or for all when `code` is None."""
        if start is not None and end is not None and end < start:
            raise invalid_field("to", "must not be before from")
        link_id = None if code is None else (await self._links.get(code, domain)).id
        return await self._reports.run(self._store.count, Selection(link_id, start, end))
