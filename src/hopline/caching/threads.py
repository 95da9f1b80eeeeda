"""Keeps a blocking store off the event loop."""

import asyncio
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from hopline.errors import UnavailableError

Result = TypeVar("Result")

DEADLINE = 2.0


class StoreThread:
    """Makes one call at a time, with a deadline.

    While a call that missed its deadline still hangs, further calls fail at once, so nothing
    piles up behind a frozen store. The thread is a daemon, so it cannot hold up a stop either.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = (
            queue.SimpleQueue()
        )
        self._busy = False
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def call(self, function: Callable[[], Result], deadline: float = DEADLINE) -> Result:
        if self._busy:
            raise _too_slow()
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._busy = True
        self._calls.put((function, future))
        timer = loop.call_later(deadline, _expire, future)
        try:
            return await future
        finally:
            timer.cancel()

    def _work(self) -> None:
        while True:
            function, future = self._calls.get()
            result = failure = None
            try:
                result = function()
            except Exception as error:  # noqa: BLE001 - raised again in the caller
                failure = error
            try:
                future.get_loop().call_soon_threadsafe(self._finish, future, result, failure)
            except RuntimeError:  # the loop has closed
                return

    def _finish(self, future: asyncio.Future[Any], result: Any, failure: Exception | None) -> None:
        self._busy = False
        if future.done():
            return
        if failure is None:
            future.set_result(result)
        else:
            future.set_exception(failure)


def _expire(future: asyncio.Future[Any]) -> None:
    if not future.done():
        future.set_exception(_too_slow())


def _too_slow() -> UnavailableError:
    return UnavailableError("The store did not answer in time.")
