"""Hashes a click's user agent and IP address into a visitor id, with a salt for each UTC day.

The hash is the AES-CBC-MAC of two blocks, the user agent's digest and the address, with the salt as
its key. For messages of one fixed length, CBC-MAC is a pseudorandom function. It was chosen because
two calls of AES serve a whole batch, whereas `hashlib` needs a call for each click.
"""

import functools
from array import array
from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b, blake2s
from itertools import repeat

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hopline.clicks.models.batches import Batch
from hopline.clicks.user_agents import CACHED_AGENTS
from hopline.core.clock import DAY, Clock
from hopline.storage.installation import Secrets

# A day's salt is kept long enough for late batches. Once it is gone, that day's visitor ids cannot
# be traced to an address.
SALT_LIFETIME = 3 * DAY

_SALT_BYTES = 16
_BLOCK_BYTES = 16


class VisitorHasher:
    """Makes visitor ids, with salts that all workers share through the links database."""

    def __init__(self, secrets: Secrets, clock: Clock) -> None:
        self._secrets = secrets
        self._clock = clock
        self._salts_of = functools.lru_cache(maxsize=2)(self._fetch_salts)

    def ids_of(self, batch: Batch) -> bytes:
        """Return an id of 8 bytes for each click. May do blocking I/O."""
        agents, addresses = batch.user_agents.map(_digest).rows(), batch.addresses
        if (day := min(batch.times) // DAY) == max(batch.times) // DAY:
            [salt] = self._salts_of(day)
            return _hash(salt, agents, addresses).tobytes()
        rows_by_day = defaultdict(list)
        for row, time in enumerate(batch.times):
            rows_by_day[time // DAY].append(row)
        ids = array("q", [0]) * len(addresses)
        for salt, rows in zip(self._salts_of(*rows_by_day), rows_by_day.values(), strict=True):
            hashed = _hash(salt, [agents[row] for row in rows], [addresses[row] for row in rows])
            for row, visitor in zip(rows, hashed, strict=True):
                ids[row] = visitor
        return ids.tobytes()

    def _fetch_salts(self, *days: float) -> list[bytes]:
        names = [f"visitors:{day:.0f}" for day in days]
        return self._secrets.secrets(names, self._clock() + SALT_LIFETIME, _SALT_BYTES)


def _hash(salt: bytes, agents: Sequence[bytes], addresses: Sequence[bytes]) -> "array[int]":
    """Return the first half of the CBC-MAC of each pair of an agent's digest and an address."""
    if len(salt) != _SALT_BYTES:
        return _hash_as_0_1_0(salt, agents, addresses)
    # ECB applies the bare cipher to each click's block, and the chaining is done here.
    encrypt = Cipher(algorithms.AES(salt), modes.ECB()).encryptor().update
    first = encrypt(b"".join(agents))
    second = b"".join(map(bytes.rjust, addresses, repeat(_BLOCK_BYTES), repeat(b"\0")))
    if len(second) != len(first):
        raise ValueError(f"an address is longer than {_BLOCK_BYTES} bytes")
    chained = (int.from_bytes(first) ^ int.from_bytes(second)).to_bytes(len(first))
    return array("q", encrypt(chained))[::2]


def _hash_as_0_1_0(
    salt: bytes, agents: Sequence[bytes], addresses: Sequence[bytes]
) -> "array[int]":
    """Finish a day whose longer salt 0.1.0 made with its hash, so that nobody counts twice."""
    pairs = zip(agents, addresses, strict=True)
    return array("q", b"".join(blake2s(salt + b"".join(pair)).digest()[:8] for pair in pairs))


@functools.lru_cache(CACHED_AGENTS)
def _digest(user_agent: bytes) -> bytes:
    return blake2b(user_agent, digest_size=_BLOCK_BYTES).digest()
