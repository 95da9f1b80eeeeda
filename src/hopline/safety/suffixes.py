"""Recognises a blocked domain that is the ending of many unrelated sites, such as `com`."""

import re

# A top-level domain, or the usual second level under a country's, such as `com.cn` and `co.uk`.
# This only prompts a question, so it need not know the whole Public Suffix List.
_SHARED_ENDING = re.compile(r"[a-z][-a-z0-9]+|(ac|co|com|edu|go|gov|ne|net|or|org)\.[a-z]{2}")


def is_shared_ending(host: str) -> bool:
    """Return whether unrelated sites register their names under a host, which is canonical."""
    return host != "localhost" and _SHARED_ENDING.fullmatch(host) is not None
