"""Reads `Accept-Language`."""

import re

# Callers read this much of the header, which is room for some thirty languages.
MAX_BYTES = 256
_MAX_PARTS = 5
_SCRIPT_LENGTH = 4

_PREFERENCE = re.compile(
    rb"\s*([a-z]{1,8}(?:[-_][a-z0-9]{1,8})*)\s*(?:;\s*q\s*=\s*([01](?:\.\d*)?)\s*)?"
)


def preferred_languages(header: bytes) -> tuple[str, ...]:
    """Lower-case language tags, best first."""
    matches = filter(None, map(_PREFERENCE.fullmatch, header.lower().split(b",")))
    weighted = [(float(match[2] or 1), match[1].decode().replace("_", "-")) for match in matches]
    weighted.sort(key=lambda preference: -preference[0])
    return tuple(tag for weight, tag in weighted if weight > 0)


def covering(tag: str) -> tuple[str, ...]:
    """The tags that cover one: for `zh-hans-cn` also `zh`, `zh-hans` and `zh-cn`."""
    parts = tag.split("-")[:_MAX_PARTS]
    tags = ["-".join(parts[:count]) for count in range(1, len(parts) + 1)]
    if len(parts) > 2 and len(parts[1]) == _SCRIPT_LENGTH:
        tags.append(f"{parts[0]}-{parts[2]}")
    return tuple(tags)
