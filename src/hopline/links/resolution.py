"""Decides which link a request means.

`resolve` turns a host and a path into a domain and a short list of candidate codes. The first
candidate that finds a row decides. A deleted link's tombstone decides too, and gives 404.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

import msgspec

from hopline.domains.models import Domain, DomainRegistry
from hopline.links.codes import MAX_CODE_LENGTH, MAX_SEGMENTS, CodeRules, leading_code_characters
from hopline.links.models import CodeHolder, LinkKey

_PREVIEW = "preview/"
_LEADING_ASCII = re.compile(r"[!-~]*")
_LONE_PLUS = re.compile(r"\+(?![+0-9A-Za-z])")
# A proxy may send the whole URL in the place of a path.
_HOST_AND_PATH = re.compile(r"(?:[A-Za-z]+://([^/?#]*))?([^?#]*)")


class Candidate(msgspec.Struct, frozen=True, gc=False):
    """A code that a path may mean, and the kinds of link that it finds."""

    code: str
    finds_custom: bool = True
    finds_generated: bool = True

    def finds(self, is_custom: bool) -> bool:
        """Return whether this candidate matches a link with a custom, or a generated, code."""
        return self.finds_custom if is_custom else self.finds_generated


class ResolvedPath(msgspec.Struct, frozen=True, gc=False):
    """What a request asks for: a domain, the codes to try in order, and perhaps a preview."""

    domain: Domain
    candidates: list[Candidate]
    wants_preview: bool = False

    @property
    def keys(self) -> list[LinkKey]:
        return [(self.domain.id, candidate.code) for candidate in self.candidates]

    def key_among(self, holders: Mapping[LinkKey, CodeHolder]) -> LinkKey | None:
        """Return the key of the link or alias that answers here, given the holders of `keys`."""
        for candidate, key in zip(self.candidates, self.keys, strict=True):
            holder = holders.get(key)
            if holder and holder.is_deleted:
                return None
            if holder and candidate.finds(holder.is_custom):
                return key
        return None


def resolve(registry: DomainRegistry, rules: CodeRules, host: str, path: str) -> ResolvedPath:
    """Return the domain and the candidate codes for a host and a path, both as they were sent."""
    domain, is_preview_host = registry.for_request(host)
    root = registry.base_path + "/"
    rest = unquote(path[len(root) :]) if path.startswith(root) else ""
    has_prefix = rest[: len(_PREVIEW)].lower() == _PREVIEW
    text = rules.spell(rest[len(_PREVIEW) :] if has_prefix else rest)
    code = leading_code_characters(text)
    wants_preview = is_preview_host or has_prefix or _has_preview_mark(code, text[len(code) :])
    return ResolvedPath(domain, candidates_for(code, rules), wants_preview)


def candidates_for(code: str, rules: CodeRules) -> list[Candidate]:
    """Return each reading of a code exactly and then in lower case, the longest reading first."""
    if rules.is_plain(code):
        return plain_candidates(code)
    candidates = []
    for reading in readings_of(code, rules):
        candidates.append(reading)
        # Only custom codes, or a scanner would have far fewer generated ones to try.
        if reading.finds_custom and (lower := lower_case(reading.code)) != reading.code:
            candidates.append(Candidate(lower, finds_generated=False))
    return candidates


def plain_candidates(code: str) -> list[Candidate]:
    """Return the candidates for a code that has passed `is_plain`, and so has only one reading."""
    if (lower := code.lower()) == code:
        return [Candidate(code)]
    return [Candidate(code), Candidate(lower, finds_generated=False)]


def readings_of(code: str, rules: CodeRules) -> Iterable[Candidate]:
    """Yield the code itself, and then what is left without message text or trailing segments."""
    return (each for each in _shortenings(code, rules) if 0 < len(each.code) <= MAX_CODE_LENGTH)


def lower_case(code: str) -> str:
    """Return the code in lower case, if `spellings_of` each letter would lead back to it."""
    lower = code.lower()
    if code.isascii():
        return lower
    is_reversible = len(lower) == len(code) and all(
        typed in spellings_of(letter) for typed, letter in zip(code, lower, strict=True)
    )
    return lower if is_reversible else code


def spellings_of(letter: str) -> list[str]:
    """Return a lower-case character and, if it has one, its capital."""
    capital = letter.upper()
    return [letter, capital] if capital != letter and len(capital) == 1 else [letter]


def host_and_path(url: str) -> tuple[str, str]:
    """Split a URL or a request's target, without its query. A bare path has an empty host."""
    match = _HOST_AND_PATH.match(url)
    assert match
    return match[1] or "", match[2]


def _has_preview_mark(code: str, rest: str) -> bool:
    """Return whether the code is followed by the `+` that asks for a preview.

    After a slash, a plus can also stand for a space or belong to a name, as in /docs/c++.
    """
    if "/" not in code:
        return rest.startswith("+")
    return not code.endswith("/") and bool(_LONE_PLUS.match(rest))


def _shortenings(code: str, rules: CodeRules) -> Iterator[Candidate]:
    """Yield the code and ever shorter readings of it, dropping one segment at a time."""
    code = "/".join(code.split("/", MAX_SEGMENTS)[:MAX_SEGMENTS])
    while code := code.rstrip("./"):
        yield Candidate(code)
        parent, slash, segment = code.rpartition("/")
        # Phones take the text after a link for part of it, as in /aZ3k9Qx回T退订.
        match = _LEADING_ASCII.match(segment)
        if match and (head := match[0].rstrip(".")) and head != segment:
            # `/sale活动` may be a mistyped code of its own, so it does not lead to `sale`. Below a
            # slash, the only other outcome would be the parent's target.
            finds_any = bool(slash) or len(head) == rules.generated_length
            if finds_any or rules.is_plain(head):
                yield Candidate(parent + slash + head, finds_custom=finds_any)
        code = parent
