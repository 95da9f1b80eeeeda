"""Turns links' text into tokens, and a search into terms that every matching link's tokens meet.

A search finds any part of a word. Every part of a word is the start of one of its suffixes, so the
suffixes are the tokens, and a term is a prefix. Trigrams would not do: there are only a thousand
of digits, so the work of intersecting their lists grows with the number of links.

A *joint* is a further token for two neighbouring words, such as `log_pri` for `/blog/pricing`. It
finds a rare path that is made of common words.

One *document* holds the words of a *block* of links with consecutive ids, so that what their URLs
share is indexed once. A change to the tokens needs a migration that empties the index.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from hopline.core.text import fold

BLOCK_SIZE = 16  # consecutive ids
MAX_TOKEN_BYTES = 9  # of a suffix in UTF-8, which is three Chinese characters
JOINT_SIDE = 3  # characters that a joint takes from each of its words
# A longer document could pass PostgreSQL's limit for a row's tokens. It is replaced by `OVERSIZED`,
# which every search proposes.
MAX_DOCUMENT_BYTES = 90_000
OVERSIZED = "_oversized"

# All ASCII characters except letters and digits separate words. Any other character is a letter.
_SEPARATORS_TO_SPACES = bytes(
    byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256)
)
_SUFFIXES = re.compile(f"(?=([^ ]{{1,{MAX_TOKEN_BYTES}}}))")
_WINDOW_STRIDE = 4  # characters between the terms for one long word


class Term(NamedTuple):
    """A token, or the start of one, that a block must have."""

    text: str
    is_prefix: bool

    @property
    def weight(self) -> int:
        """A guess from the length of how rare the term is. Joints repeat more than words do."""
        return len(self.text.encode()) - (JOINT_SIDE if "_" in self.text else 0)

    def seems_in(self, document: str) -> bool:
        """Return whether a document appears to have the term. This serves only for estimates."""
        return (self.text if self.is_prefix else f"{self.text} ") in document


def document_of(codes: Iterable[str], urls: Iterable[str], folded_texts: Iterable[str]) -> str:
    """Return a block's distinct words on one line, and its joints on another."""
    plain_codes: list[str] = []
    addresses = list(urls)
    for code in codes:
        (plain_codes if code.isascii() and code.isalnum() else addresses).append(code)
    # MySQL makes a plain `i` of the dotted capital, where Python adds a combining dot.
    lowered = " ".join(addresses).replace("İ", "i").lower()
    words = _words(" ".join([lowered, *folded_texts]))
    distinct = dict.fromkeys(words + " ".join(plain_codes).lower().split())
    joints = {f"{left[-JOINT_SIDE:]}_{right[:JOINT_SIDE]}" for left, right in set(pairwise(words))}
    document = f"{' '.join(distinct)} \n{' '.join(sorted(joints))} "
    return document if len(document.encode()) <= MAX_DOCUMENT_BYTES else f"\n{OVERSIZED} "


def tokens_of(document: str) -> list[str]:
    """Return a document's tokens, some of which may repeat."""
    words, _, joints = document.partition("\n")
    suffixes: list[str] = _SUFFIXES.findall(words)
    if not words.isascii():
        suffixes = list(map(_cut, suffixes))
    return suffixes + joints.split(" ")[:-1] if joints.strip(" ") else suffixes


def terms_of(texts: Iterable[str]) -> list[Term]:
    """Return terms that all hold for any block with a link that has all of these texts."""
    return list(dict.fromkeys(term for text in texts for term in _terms(fold(text))))


def _terms(folded: str) -> Iterator[Term]:
    """Yield the terms for one text, which may begin and end in the middle of a link's words."""
    words = _words(folded)
    starts_inside = bool(words) and folded.startswith(words[0])
    ends_inside = bool(words) and folded.endswith(words[-1])
    for number, word in enumerate(words):
        may_go_on = ends_inside and number == len(words) - 1
        for start in _window_starts(word):
            window = _cut(word[start:])
            yield Term(window, may_go_on and word[start:] == window and _has_room(window))
        if number and not (number == 1 and starts_inside and len(words[0]) < JOINT_SIDE):
            joint = f"{words[number - 1][-JOINT_SIDE:]}_{word[:JOINT_SIDE]}"
            yield Term(joint, may_go_on and len(word) < JOINT_SIDE)


def _window_starts(word: str) -> list[int]:
    """Return where a word's terms start: at its ends first, and then between them."""
    last = max(len(word) - len(_cut(word[::-1])), 0)
    return list(dict.fromkeys([0, last, *range(_WINDOW_STRIDE, last, _WINDOW_STRIDE)]))


def _has_room(token: str) -> bool:
    return len(token.encode()) < MAX_TOKEN_BYTES


def _cut(word: str) -> str:
    return word[:MAX_TOKEN_BYTES].encode()[:MAX_TOKEN_BYTES].decode(errors="ignore")


def _words(text: str) -> list[str]:
    # `str.split` would also split at spaces outside ASCII, which are letters here.
    spaced = text.encode().translate(_SEPARATORS_TO_SPACES)
    return spaced.decode().split() if spaced.isascii() else list(map(bytes.decode, spaced.split()))
