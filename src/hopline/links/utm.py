"""Reads and writes the UTM parameters in a target, and leaves every other byte of it alone."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote_plus

_PREFIX = "utm_"


class Utm(NamedTuple):
    """A target's UTM values. One that the target lacks is empty."""

    source: str = ""
    medium: str = ""
    campaign: str = ""
    term: str = ""
    content: str = ""


NO_UTM = Utm()
_NAMES = {_PREFIX + name: name for name in Utm._fields}


def read_utm(url: str) -> Utm:
    """Return the UTM values in a URL's query. Of a repeated parameter, the first counts."""
    if _PREFIX not in url:
        return NO_UTM
    values: dict[str, str] = {}
    for parameter in _split(url)[1]:
        key, _, value = parameter.partition("=")
        if key in _NAMES:
            values.setdefault(_NAMES[key], unquote_plus(value))
    return Utm(**values)


def with_utm(url: str, values: Mapping[str, str]) -> str:
    """Return the URL with these UTM values. An empty one is removed, and an absent one stays."""
    present = read_utm(url)._asdict()
    changed = {
        name: values[name] for name in present if values.get(name, present[name]) != present[name]
    }
    if not changed:
        return url
    address, parameters, fragment = _split(url)
    kept = [each for each in parameters if _NAMES.get(each.partition("=")[0]) not in changed]
    kept += [f"{_PREFIX}{name}={quote(value, safe='')}" for name, value in changed.items() if value]
    return address + ("?" + "&".join(kept) if kept else "") + fragment


def _split(url: str) -> tuple[str, list[str], str]:
    """Return what precedes the query, the query's parameters, and the fragment with its `#`."""
    rest, hash_mark, fragment = url.partition("#")
    address, _, query = rest.partition("?")
    return address, query.split("&") if query else [], hash_mark + fragment
