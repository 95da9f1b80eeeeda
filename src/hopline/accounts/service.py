"""Tells who is calling from the key that they present."""

import hmac
from collections.abc import Iterable

from hopline.accounts.model import OPERATOR, Caller


class Authenticator:
    def __init__(self, operator_keys: Iterable[str]) -> None:
        self._operator_keys = [key.encode() for key in operator_keys if key]

    def identify(self, key: bytes) -> Caller | None:
        if any(hmac.compare_digest(key, known) for known in self._operator_keys):
            return OPERATOR
        return None
