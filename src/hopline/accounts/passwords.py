"""Hashes and checks passwords with argon2id, never on the event loop."""

import unicodedata

import argon2

from hopline.threads import Pool

MAX_PASSWORD_LENGTH = 256
MAX_WAITING = 100

# OWASP's settings. A hash names its own, so they can rise without harm to stored ones.
_HASHER = argon2.PasswordHasher(time_cost=2, memory_cost=19 << 10, parallelism=1)


class Passwords:
    """One thread: a hash takes a core and 19 MB for some 50 ms."""

    def __init__(self) -> None:
        self._pool = Pool("passwords", 1, MAX_WAITING)

    async def hash(self, password: str) -> str:
        return await self._pool.run(_HASHER.hash, _as_typed_anywhere(password))

    async def matches(self, password_hash: str | None, password: str) -> bool:
        """Without a hash it takes as long to say no."""
        # An accent may arrive as characters of its own.
        if not 1 <= len(password) <= 4 * MAX_PASSWORD_LENGTH:
            return False
        if password_hash is None:
            await self.hash(password)
            return False
        try:
            return await self._pool.run(_HASHER.verify, password_hash, _as_typed_anywhere(password))
        except (argon2.exceptions.VerificationError, argon2.exceptions.InvalidHashError):
            return False


def _as_typed_anywhere(password: str) -> str:
    """Keyboards differ in how they encode accents, and Chinese ones may type full-width digits."""
    return unicodedata.normalize("NFKC", password)
