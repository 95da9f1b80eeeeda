"""Seals and opens the click ids that tie an order to the click that led to it."""

import binascii
import re
from base64 import urlsafe_b64decode
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from hopline.storage.installation import Secrets

# The parameter that carries a click id to the target.
CLICK_PARAMETER = "hl_click"

# Two fields of 7 bytes and a tag of 16 make exactly 40 characters of Base64. No bit is left over,
# so an id has only one spelling. The microseconds last until the year 4253.
_FIELD_BITS = 56
_PLAINTEXT_BYTES = 14
_SEALED = re.compile(r"[-_A-Za-z0-9]{40}")
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


class ClickReference(NamedTuple):
    """What a click id says. The click store finds the click by these two numbers."""

    link_id: int
    microsecond: int


class ClickIds:
    """Encrypts and authenticates click ids, so that nobody can read one or make one up.

    AES-SIV needs no nonce, which keeps an id short and lets all edges share one key safely.
    """

    def __init__(self, key: bytes) -> None:
        self._cipher = AESSIV(key)

    @classmethod
    def load(cls, secrets: Secrets) -> "ClickIds":
        """Return an instance with the installation's key. Does blocking I/O."""
        return cls(*secrets.secrets(["click ids"]))

    def seal(self, link_id: int, microsecond: int) -> bytes:
        """Return a click's id, in characters that need no escaping in a URL."""
        plaintext = (link_id << _FIELD_BITS | microsecond).to_bytes(_PLAINTEXT_BYTES)
        sealed = self._cipher.encrypt(plaintext, None)
        return binascii.b2a_base64(sealed, newline=False).translate(_URL_SAFE)

    def open(self, click_id: str) -> ClickReference | None:
        """Return what a click id says, or None if this installation did not seal it."""
        if not _SEALED.fullmatch(click_id):
            return None
        try:
            plaintext = self._cipher.decrypt(urlsafe_b64decode(click_id), None)
        except InvalidTag:
            return None
        return ClickReference(*divmod(int.from_bytes(plaintext), 1 << _FIELD_BITS))
