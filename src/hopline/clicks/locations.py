"""Finds where a click came from, by a trusted proxy's header or else by its IP address."""

import functools

from hopline.clicks.models.batches import Batch, DictColumn, Location
from hopline.clicks.ports import GeoIp

MAX_NAME_LENGTH = 100


def country_in_header(header: bytes) -> str:
    """Return the ISO code in a trusted proxy's country header, or an empty string."""
    # If the proxy appends its value to one that the visitor sent, the proxy's is the last.
    code = header.rpartition(b",")[2].strip().upper()
    # Cloudflare sends XX for an address that it cannot locate, and T1 for Tor.
    return code.decode() if len(code) == 2 and code.isalpha() and code != b"XX" else ""


@functools.lru_cache(maxsize=32_768)
def location_named(country: str, region: str = "", city: str = "") -> Location:
    """Return a location whose region and city end with their country, as in "England, GB".

    Several countries can have a place of the same name.
    """
    country = country.upper()
    return Location(
        country, *(name and f"{name[:MAX_NAME_LENGTH]}, {country}" for name in (region, city))
    )


def locations_of(batch: Batch, geoip: GeoIp | None) -> DictColumn[Location]:
    """Return each click's location, from a trusted proxy's header or else from its address."""
    by_header = batch.countries.map(lambda header: location_named(country_in_header(header)))
    if geoip is None:
        return by_header
    geoip.refresh()
    by_address = map(geoip.locate, batch.addresses)
    if any(location.country for location in by_header.values):
        return DictColumn.of(list(map(_reconcile, by_header.rows(), by_address)))
    return DictColumn.of(list(by_address))


def _reconcile(by_header: Location, by_address: Location) -> Location:
    """Prefer the header's country, as rules do. An address that agrees with it adds the rest."""
    return by_address if by_header.country in ("", by_address.country) else by_header
