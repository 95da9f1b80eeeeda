"""Opens SQLite files that several processes share, and notices if such a file is lost."""

import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from hopline.core.errors import UnavailableError
from hopline.storage.files import FileWatch

LOCK_TIMEOUT = 5.0  # seconds
# Writers wait during `scrub`, so these keep it well below their timeout.
SCRUB_LOCK_TIMEOUT = 0.5
MAX_REBUILT_BYTES = 64 << 20


def files_of(path: Path) -> list[Path]:
    """Return the database, its write-ahead log and the log's index. All three exist while open."""
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def connect(path: Path, *pragmas: str, may_create: bool = True) -> sqlite3.Connection:
    """Open a connection in WAL mode. It begins no transaction by itself, and may change threads."""
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={'rwc' if may_create else 'rw'}",
        uri=True,
        timeout=LOCK_TIMEOUT,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        _use_wal(connection)
        # Visitors' addresses and erased links must not linger in free pages.
        connection.execute("PRAGMA secure_delete = ON")
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def scrub(path: Path) -> None:
    """Remove what is left of deleted rows from a database's files, while others use it.

    SQLite overwrites a deleted row, but the write-ahead log still has the page as it was. A page
    from which the row was once moved can have a copy in its unused space too. Only rebuilding the
    file removes that, which is done if the file is small.

    Raises `UnavailableError` if a long read, such as a backup's, keeps the log from being emptied.
    """
    timeout = f"busy_timeout = {SCRUB_LOCK_TIMEOUT * 1000:.0f}"
    try:
        with closing(connect(path, timeout, "synchronous = FULL", may_create=False)) as connection:
            _empty_log(connection)
            if path.stat().st_size <= MAX_REBUILT_BYTES:
                connection.execute("VACUUM")
                _empty_log(connection)
    except (sqlite3.Error, OSError) as error:
        raise UnavailableError.because(f"cannot clear deleted rows from {path}: {error}") from error


def _empty_log(connection: sqlite3.Connection) -> None:
    [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_blocked:
        raise sqlite3.OperationalError("its write-ahead log is in use")


def _use_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for a lock here, so processes that meet on a new file must retry.
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class HeldFile:
    """An SQLite file that a process uses for its whole life, and that must stay in its place.

    All its connections lead to the file that the first one found or created.
    """

    def __init__(self, path: Path, *pragmas: str) -> None:
        self._path = path
        self._pragmas = pragmas
        self._lock = threading.Lock()
        # This connection stays open, so that SQLite itself never deletes the write-ahead log.
        self._anchor: sqlite3.Connection | None = None
        self._watch: FileWatch | None = None
        self._is_salvaged = False

    def connect(self, *pragmas: str) -> sqlite3.Connection:
        """Open another connection. Raise `sqlite3.OperationalError` if the file is gone."""
        with self._lock:
            watch = self._watch or self._hold()
        if loss := watch.loss():
            raise sqlite3.OperationalError(str(loss))
        return connect(self._path, *self._pragmas, *pragmas, may_create=False)

    def check(self, message: str) -> None:
        """Raise `UnavailableError` if the file or one of its logs is gone."""
        if watch := self._watch:
            try:
                watch.check(message)
            except UnavailableError:
                if not self._is_salvaged:
                    self._salvage()
                raise
            self._is_salvaged = False

    def data_version(self) -> int:
        """Return SQLite's number that changes whenever any connection commits to the file."""
        with self._lock:
            if self._anchor is None:
                self._hold()
            assert self._anchor
            [(version,)] = self._anchor.execute("PRAGMA data_version").fetchall()
        return int(version)

    def close(self) -> None:
        """Let go of the file. If it is gone, first save the commits in its write-ahead log."""
        if self._watch and self._watch.loss():
            self._salvage()
        with self._lock:
            if self._anchor is not None:
                self._anchor.close()
            self._anchor = self._watch = None

    def _hold(self) -> FileWatch:
        anchor = connect(self._path, *self._pragmas)
        try:
            anchor.execute("PRAGMA user_version").fetchall()  # The first read opens the logs.
        except sqlite3.Error:
            anchor.close()
            raise
        self._anchor, self._watch = anchor, FileWatch(*files_of(self._path))
        return self._watch

    def _salvage(self) -> None:
        """Empty the write-ahead log into the file that it belongs to, wherever that is now.

        This saves the commits of a deleted log, and makes a moved file whole. It also keeps SQLite
        from applying the log to another file that has taken this one's place.
        """
        self._is_salvaged = True
        with self._lock, suppress(sqlite3.Error):
            if self._anchor is not None:
                self._anchor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
