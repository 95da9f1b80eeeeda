"""Reads from a blocking store without letting it hold up the event loop."""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from hopline.errors import UnavailableError

Result = TypeVar("Result")

DEADLINE = 2.0
SLOW_READ = 0.05
# After a slow read on the loop, reads use the thread for this many times as long as it took.
PENALTY = 20


class StoreReader:
    """Makes one read at a time, in a thread and with a deadline.

    While a read that missed its deadline still hangs, further reads fail at once, so nothing
    piles up behind a frozen store. The thread is a daemon, so it cannot hold up a stop either.

    A local file is read on the loop itself for as long as that is quick: a thread must win the
    interpreter's lock from a busy loop for every row, which costs many times the read.
    """

    def __init__(self, is_local: bool) -> None:
        self._threaded_until = 0.0 if is_local else math.inf
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]]
        self._calls = queue.SimpleQueue()
        self._busy = False
        threading.Thread(target=self._work, name="reader", daemon=True).start()

    async def read(self, function: Callable[[], Result]) -> Result:
        began = time.monotonic()
        if self._busy or began < self._threaded_until:
            return await self.read_in_thread(function, DEADLINE)
        try:
            return function()
        finally:
            if (seconds := time.monotonic() - began) > SLOW_READ:
                self._threaded_until = began + seconds * PENALTY

    async def read_in_thread(self, function: Callable[[], Result], deadline: float) -> Result:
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
