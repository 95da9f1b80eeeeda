"""The file through which a supervisor's children share their metrics.

It needs no lock, and no more space on a disk that has filled up. Each child has a slot of two
pages, which it writes alternately. So whether the child is writing, frozen or killed, one page is
whole.
"""

import os
import struct
import zlib
from pathlib import Path

import msgspec
from more_itertools import sliced

from hopline.core.errors import UnavailableError
from hopline.metrics.models import ProcessSnapshot

PAGE_BYTES = 24 << 10
SLOT_BYTES = 2 * PAGE_BYTES

_HEAD = struct.Struct("!II")  # The snapshot's length and checksum.


class MetricsFile:
    """Holds the latest snapshot of each of a supervisor's children. Does blocking I/O."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def post(self, slot: int, snapshot: ProcessSnapshot) -> None:
        """Write the snapshot over the older of the slot's two pages."""
        payload = msgspec.msgpack.encode(snapshot)
        page = (_HEAD.pack(len(payload), zlib.crc32(payload)) + payload).ljust(PAGE_BYTES, b"\0")
        assert len(page) == PAGE_BYTES
        start = slot * SLOT_BYTES
        try:
            with self._path.open("r+b", buffering=0) as file:
                pages = _snapshots_in(os.pread(file.fileno(), SLOT_BYTES, start))
                times = [each.at if each else -1 for each in pages]
                os.pwrite(file.fileno(), page, start + times.index(min(times)) * PAGE_BYTES)
        except OSError as error:
            raise _unusable(error) from error

    def snapshots(self) -> dict[int, ProcessSnapshot]:
        """Return the newest whole snapshot in each slot, by slot number."""
        try:
            content = self._path.read_bytes()
        except FileNotFoundError:  # No supervisor has started this application.
            return {}
        except OSError as error:
            raise _unusable(error) from error
        latest = {}
        for slot, stored in enumerate(sliced(content, SLOT_BYTES)):
            if whole := list(filter(None, _snapshots_in(stored))):
                latest[slot] = max(whole, key=lambda snapshot: snapshot.at)
        return latest


def _snapshots_in(slot: bytes) -> list[ProcessSnapshot | None]:
    return [_snapshot_on(slot[:PAGE_BYTES]), _snapshot_on(slot[PAGE_BYTES:])]


def _snapshot_on(page: bytes) -> ProcessSnapshot | None:
    length, checksum = _HEAD.unpack_from(page.ljust(_HEAD.size, b"\0"))
    payload = page[_HEAD.size : _HEAD.size + length]
    is_whole = payload and zlib.crc32(payload) == checksum
    return msgspec.msgpack.decode(payload, type=ProcessSnapshot) if is_whole else None


def _unusable(error: OSError) -> UnavailableError:
    return UnavailableError.because(f"The metrics file is unusable: {error.strerror}")
