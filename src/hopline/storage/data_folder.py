"""The data folder, which holds one machine's stores and token, and the locks on it."""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hopline.core.errors import SetupError

# Seconds for which a server tries for the lock. A command that looks for a server holds it briefly.
CLAIM_TIMEOUT = 0.5
# Seconds to wait for a server's address, which it writes right after taking the lock and its ports.
ADDRESS_TIMEOUT = 5.0

# The pattern is strict, because the folder may hold a user's files too.
_METRICS_FILE = re.compile(r"metrics\.[0-9a-f]{12}")


class DataFolder:
    """Names the files in a data folder, and guards them against loss and concurrent use.

    A start refuses to make a store anew if the folder or the links' totals show that there was one:
    see `require_links` and `require_clicks`. The methods do blocking I/O.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.links = path / "links.db"
        self.spool = path / "spool.db"
        self.clicks = path / "clicks.duckdb"
        self.token = path / "token"
        self.restoring = path / "restore.tmp"
        self.demo_marker = path / "demo"
        self._installation = path / "installation"
        self._has_had_clicks = path / "has-clicks"
        self._set_up = path / "set-up"
        self._lock = path / "server.lock"
        self._snapshots = path / "backup.tmp"

    def prepare(self) -> None:
        """Create the folder and its token, and make every file that this process writes private."""
        try:
            if self.restoring.exists():
                raise SetupError(
                    f"a restore into the data folder {self.path} has not finished; "
                    "wait for it, or run `hopline restore` again"
                )
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.umask(0o077)
            if not os.access(self.path, os.R_OK | os.W_OK | os.X_OK):
                raise PermissionError(0, "Permission denied")
            # A folder that holds other things, such as a home folder, keeps its mode.
            if self.path.stat().st_uid == os.geteuid() and not any(self.path.iterdir()):
                self.path.chmod(0o700)
            if not self._has_token():
                self._make_token()
        except FileExistsError:
            raise self.unusable("it is a file") from None
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def read_token(self) -> str:
        """Return the token, which gives the operator's rights to whoever can read the folder."""
        try:
            return self.token.read_text(errors="replace").strip()
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def installation(self) -> str:
        """Return the id of the links database that was last used with this folder, or ""."""
        try:
            return self._installation.read_text() if self._installation.exists() else ""
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def bind(self, installation: str) -> None:
        """Record which links database the folder is used with.

        Refuse a different one if the folder has clicks: they name links by ids, which another
        database has given to other links.
        """
        try:
            known = self.installation()
            if known and known != installation and self.clicks.exists():
                raise SetupError(
                    f"the data folder {self.path} holds the clicks of another links database; "
                    "check DATABASE_URL, or choose a new folder with --data"
                )
            if known != installation:
                # Write and rename, so that processes that start together never read half of it.
                temporary = self._installation.with_suffix(f".{os.getpid()}")
                temporary.write_text(installation)
                temporary.rename(self._installation)
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def is_installation(self) -> bool:
        """Say whether Hopline has kept links or clicks here, or a server is running here."""
        try:
            return any(map(Path.exists, (self.links, self.clicks))) or self.is_claimed()
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def require_links(self, is_known_to_have_had: bool = False) -> None:
        """Refuse to go on if `links.db` is gone, since a new one would answer 404 to every link."""
        # A running edge makes its spool again in an emptied folder. Clicks name links by ids,
        # which a new database would give to other links.
        has_clicks = self.clicks.exists() or self.spool.exists()
        was_in_use = is_known_to_have_had or self.installation() or has_clicks
        if was_in_use and not (self.links.exists() and self.links.stat().st_size):
            raise SetupError(
                f"{self.links.absolute()} is missing or empty, but this folder has been in use; "
                "set DATABASE_URL if the links are on a server, put the file back, or run "
                "`hopline restore` with a new folder. To start afresh, move this folder aside"
            )

    def has_had_clicks(self) -> bool:
        """Say whether this folder has ever had `clicks.duckdb`."""
        # Release 0.1.0 left no note, but its server wrote `set-up` after opening the click store.
        return self._has_had_clicks.exists() or self._set_up.exists()

    def require_clicks(self, is_known_to_have_had: bool = False) -> None:
        """Refuse to let an empty `clicks.duckdb` take the place of one that has held clicks."""
        was_in_use = is_known_to_have_had or self.has_had_clicks()
        if was_in_use and not self.clicks.exists():
            raise SetupError(
                f"{self.clicks.absolute()} is missing, but this installation has had a click "
                "store; put the file back, restore it from a backup as "
                "docs/how-to/back-up-and-restore.md describes, or set CLICKHOUSE_URL if the clicks "
                "are there. To go on without them, run `hopline migrate --accept-lost-clicks`"
            )

    def note_clicks(self) -> None:
        """Remember that this folder has `clicks.duckdb`. On a full disk, a later start will."""
        with suppress(OSError):
            self._has_had_clicks.touch()

    def write_setup_token(self, token: str) -> None:
        """Pass the set-up token to the supervisor, which does not open the database.

        The token is empty once there is an administrator.
        """
        self._set_up.write_text(token)

    def setup_token(self) -> str:
        """Return the token for the page that creates the first administrator, or ""."""
        return self._set_up.read_text()

    @contextmanager
    def claimed(self, insists: bool) -> Iterator[bool]:
        """Hold the folder for one server during the block, and yield whether it was free.

        With `insists`, raise `SetupError` if it was not. The system releases the lock if the server
        dies.
        """
        with self._open_lock(self._lock) as lock:
            deadline = time.monotonic() + CLAIM_TIMEOUT
            while not (is_held := _try_lock(lock, fcntl.LOCK_EX)) and time.monotonic() < deadline:
                time.sleep(0.02)
            if is_held:
                lock.truncate(0)
            elif insists:
                raise SetupError(
                    f"another server is already running on the data folder {self.path}; "
                    "stop it, or choose another folder with --data"
                )
            yield is_held

    @contextmanager
    def being_copied(self) -> Iterator[None]:
        """Refuse a second `hopline copy`, which could write older rows over the first one's."""
        with self._open_lock(self.path / "copy.lock") as lock:
            if not _try_lock(lock, fcntl.LOCK_EX):
                raise SetupError(f"another copy of the data folder {self.path} is running")
            yield

    def stored_bytes(self) -> int:
        """Return the size of the three stores, with their write-ahead logs."""
        size = 0
        for store in (self.links, self.spool, self.clicks):
            for suffix in ("", "-wal", ".wal"):
                with suppress(FileNotFoundError):
                    size += store.with_name(store.name + suffix).stat().st_size
        return size

    @contextmanager
    def holding_snapshots(self) -> Iterator["DataFolder | None"]:
        """Yield an empty folder for a backup's snapshots, or None while another backup has it."""
        with self._open_lock(self.path / "backup.lock") as lock:
            if not _try_lock(lock, fcntl.LOCK_EX):
                yield None
                return
            try:
                shutil.rmtree(self._snapshots, ignore_errors=True)
                self._snapshots.mkdir(mode=0o700)
                yield DataFolder(self._snapshots)
            finally:
                shutil.rmtree(self._snapshots, ignore_errors=True)

    def drop_abandoned_snapshots(self) -> None:
        """Delete a killed backup's snapshots, which are large and hold visitors' addresses."""
        if self._snapshots.exists():
            with suppress(OSError), self.holding_snapshots():
                pass

    def is_claimed(self) -> bool:
        """Return whether a server holds the folder. This creates no file."""
        if not self._lock.exists():
            return False
        with self._open_lock(self._lock) as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)

    def metrics_file(self, supervisor_id: str) -> Path:
        """Return the path of the file to which a supervisor's children post their metrics."""
        return self.path / f"metrics.{supervisor_id}"

    @contextmanager
    def holding_metrics_file(self, supervisor_id: str) -> Iterator[None]:
        """Keep a supervisor's metrics file during the block, and delete those of killed ones."""
        with self.locked():
            for leftover in self.path.glob("metrics.*"):
                with suppress(OSError), leftover.open() as file:
                    if _METRICS_FILE.fullmatch(leftover.name) and _try_lock(file, fcntl.LOCK_EX):
                        leftover.unlink()
            own_file = self._open_lock(self.metrics_file(supervisor_id))
            fcntl.flock(own_file, fcntl.LOCK_EX)
        with own_file:
            try:
                yield
            finally:
                with suppress(OSError):
                    self.metrics_file(supervisor_id).unlink()

    def announce(self, admin_url: str) -> None:
        """Write the server's admin URL into the lock file, where commands find it."""
        try:
            self._lock.write_text(admin_url)
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def server_url(self) -> str | None:
        """Return the admin URL of the server that holds the folder, or None if none does."""
        deadline = time.monotonic() + ADDRESS_TIMEOUT
        while time.monotonic() < deadline:
            with self._open_lock(self._lock) as lock:
                if _try_lock(lock, fcntl.LOCK_SH):
                    return None
                lock.seek(0)
                if url := lock.read():
                    return url
            time.sleep(0.05)
        raise SetupError(f"the server on the data folder {self.path} has not finished starting")

    def _open_lock(self, path: Path) -> IO[str]:
        try:
            return path.open("a+")
        except OSError as error:
            raise self.unusable(error.strerror) from None

    def _has_token(self) -> bool:
        return self.token.exists() and bool(self.read_token())

    def _make_token(self) -> None:
        # Lock, write and rename, so that nobody reads half a token or replaces a whole one.
        with self.locked():
            if not self._has_token():
                temporary = self.token.with_suffix(".new")
                with temporary.open("w") as file:
                    file.write(secrets.token_urlsafe(32) + "\n")
                    file.flush()
                    os.fsync(file.fileno())
                temporary.rename(self.token)

    @contextmanager
    def locked(self, waits: bool = True) -> Iterator[None]:
        """Lock the folder itself. Without `waits`, raise `BlockingIOError` if it is locked."""
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            yield
        finally:
            os.close(folder)

    def unusable(self, reason: str | None) -> SetupError:
        """Build the error for a folder that cannot be read or written."""
        return SetupError(
            f"cannot use the data folder {self.path} ({reason}); choose another with --data"
        )


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
