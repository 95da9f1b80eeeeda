"""Lets concurrent callers share one commit."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from hopline.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_GROUP = 4000
MAX_WAITING = 20_000


class GroupCommit(Generic[Item, Result]):
    """Runs `commit` in a thread, one call at a time. What arrives meanwhile shares the next."""

    def __init__(self, commit: Callable[[list[Item]], list[Result]]) -> None:
        self._commit = commit
        self._queue: deque[tuple[Sequence[Item], asyncio.Future[list[Result]]]] = deque()
        self._waiting = 0
        self._runner: asyncio.Task[None] | None = None

    async def submit(self, items: Sequence[Item]) -> list[Result]:
        if self._waiting + len(items) > MAX_WAITING:
            raise UnavailableError("Too many writes are waiting. Try again shortly.")
        results: asyncio.Future[list[Result]] = asyncio.get_running_loop().create_future()
        self._queue.append((items, results))
        self._waiting += len(items)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        return await results

    async def _run(self) -> None:
        while self._queue:
            await self._commit_group()

    async def _commit_group(self) -> None:
        items: list[Item] = []
        shares = []
        while self._queue and len(items) < MAX_GROUP:
            submitted, future = self._queue.popleft()
            shares.append((future, slice(len(items), len(items) + len(submitted))))
            items += submitted
        self._waiting -= len(items)
        try:
            results = await asyncio.to_thread(self._commit, items)
        except Exception as error:  # noqa: BLE001 - raised again in every caller
            for future, _ in shares:
                if not future.done():
                    future.set_exception(error)
        else:
            for future, share in shares:
                if not future.done():
                    future.set_result(results[share])
