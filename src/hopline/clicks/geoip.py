"""Looks up locations in a GeoIP file in MaxMind's format.

The file may be replaced or damaged at any time while Hopline runs.
"""

import contextlib
import functools
import logging
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from maxminddb_rust import InvalidDatabaseError, Reader, open_database

from hopline.clicks.locations import location_named
from hopline.clicks.models.batches import Location
from hopline.core.errors import UnavailableError
from hopline.core.logs import OutageLogger

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 30
CACHED_LOCATIONS = 1 << 16

# Where a record has its names: nested in MaxMind's and DB-IP's files, and flat in other vendors'.
_Paths = list[tuple[str | int, ...]]
_REGION_PATHS: _Paths = [("subdivisions", 0, "names", "en"), ("region",)]
_CITY_PATHS: _Paths = [("city", "names", "en"), ("city",)]


class MaxMindFile:
    """Implements `GeoIp` on an .mmdb file.

    It reads a private duplicate in the folder `scratch`, because truncating a memory-mapped file
    would kill the process. An unreadable file is logged as a warning if `warns` is set.
    """

    def __init__(self, file: Path, scratch: Path, warns: bool) -> None:
        self._file = file
        self._scratch = scratch
        self._outage = OutageLogger(
            log, "reading GEOIP_FILE", logging.WARNING if warns else logging.INFO
        )
        self._reader: Reader | None = None
        self._version: tuple[int, int, int] | None = None
        self._refreshing = threading.Lock()
        self.locate = functools.lru_cache(CACHED_LOCATIONS)(self._locate)

    def country(self, address: bytes) -> str:
        return self._look_up(address, _country_in)

    def refresh(self) -> None:
        with self._refreshing:
            self._refresh()

    def _refresh(self) -> None:
        try:
            status = self._file.stat()
            version = (status.st_ino, status.st_size, status.st_mtime_ns)
            if version == self._version:
                return
            self._version = version
            self._reader = self._open_private_file()
        except (OSError, UnavailableError) as error:
            self._reader = None
            if isinstance(error, OSError):  # it may be temporary, so try the same file again
                self._version = None
            self._outage.failed(error)
        else:
            self._outage.succeeded()
        self.locate.cache_clear()

    def _locate(self, address: bytes) -> Location:
        if not (country := self.country(address)):
            return Location()
        region, city = self._look_up(address, _region_in), self._look_up(address, _city_in)
        return location_named(country, region, city)

    def _look_up(self, address: bytes, read: Callable[[Reader, str], str]) -> str:
        if (reader := self._reader) is None:
            return ""
        family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
        try:
            return read(reader, socket.inet_ntop(family, address))
        except ValueError:  # the address is empty, or it is IPv6 and the file has only IPv4
            return ""
        except InvalidDatabaseError as error:
            self._outage.failed(error)
            return ""

    def _open_private_file(self) -> Reader:
        open_file(self._file).close()
        with tempfile.NamedTemporaryFile(dir=self._scratch, prefix="geoip-") as private:
            shutil.copyfile(self._file, private.name)
            return open_file(Path(private.name))


def open_file(file: Path) -> Reader:
    """Open an .mmdb file, or raise `UnavailableError` with the reason why it is unusable."""
    if not file.is_file():
        raise UnavailableError("there is no such file")
    if file.stat().st_size > MAX_BYTES:
        raise UnavailableError("it is larger than 4 GB")
    try:
        return open_database(file)
    except (InvalidDatabaseError, ValueError):
        raise UnavailableError("it is not a whole .mmdb file; unpack it if it is packed") from None


def _country_in(reader: Reader, address: str) -> str:
    """Return the country code of an address, or an empty string.

    MaxMind and DB-IP nest the code, and other vendors have it at the top as `country` or
    `country_code`. Only that field is read: decoding a whole record costs more than a redirect.
    """
    try:
        code = reader.get_path(address, ("country", "iso_code"))
    except InvalidDatabaseError:  # also raised if `country` is a plain value
        code = reader.get_path(address, ("country",))
    if not _is_country_code(code):
        code = reader.get_path(address, ("country_code",))
    return str(code) if _is_country_code(code) else ""


def _region_in(reader: Reader, address: str) -> str:
    return _name_in(reader, address, _REGION_PATHS)


def _city_in(reader: Reader, address: str) -> str:
    return _name_in(reader, address, _CITY_PATHS)


def _name_in(reader: Reader, address: str, paths: _Paths) -> str:
    for path in paths:
        with contextlib.suppress(InvalidDatabaseError):
            if isinstance(name := reader.get_path(address, path), str):
                return name
    return ""


def _is_country_code(value: object) -> bool:
    return isinstance(value, str) and len(value) == 2
