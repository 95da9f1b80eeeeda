"""What callers can learn about clicks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from hopline.clicks.model import Counts, Selection
from hopline.clicks.ports import ClickStore
from hopline.errors import InvalidError, UnavailableError
from hopline.links.service import LinkService

MAX_WAITING_REPORTS = 100


class StatsService:
    def __init__(self, store: ClickStore, links: LinkService) -> None:
        self._store = store
        self._links = links
        # Threads of their own, so that slow reports hold up neither creation nor ingestion.
        self._threads = ThreadPoolExecutor(2, thread_name_prefix="reports")
        self._waiting = 0

    async def count(self, code: str | None, start: float | None, end: float | None) -> Counts:
        """For one link, or for all when `code` is None."""
        if start is not None and end is not None and end < start:
            raise InvalidError("to must not be before from.", field="to")
        link_id = None if code is None else (await self._links.get(code)).id
        if self._waiting >= MAX_WAITING_REPORTS:
            raise UnavailableError("Too many reports are waiting. Try again shortly.")
        self._waiting += 1
        try:
            loop = asyncio.get_running_loop()
            selection = Selection(link_id, start, end)
            return await loop.run_in_executor(self._threads, self._store.count, selection)
        finally:
            self._waiting -= 1
