"""Reads links' totals for a command that runs without a server."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from hopline.clicks.duckdb.database import DuckDbFile
from hopline.clicks.duckdb.writer import DuckDbClickStore
from hopline.core.clock import Clock

# In seconds. That is enough for another command's read, and a server never gives the file back.
OPEN_TIMEOUT = 3.0


class BorrowedCounts:
    """Implements `ClickCounts`, and has the DuckDB file open only during each read.

    Only one process can have the file. An export that kept it, perhaps while it waits for a slow
    pipe, would keep a server from starting.
    """

    def __init__(self, path: Path, max_memory: int, clock: Clock) -> None:
        self._path = path
        self._max_memory = max_memory
        self._clock = clock

    def totals_of(self, link_ids: Sequence[int]) -> dict[int, int]:
        with self._store() as store:
            return store.totals_of(link_ids)

    def are_totals_copied(self) -> bool:
        with self._store() as store:
            return store.are_totals_copied()

    @contextmanager
    def _store(self) -> Iterator[DuckDbClickStore]:
        with closing(DuckDbFile(self._path, self._max_memory, OPEN_TIMEOUT)) as file:
            yield DuckDbClickStore(file, self._clock)
