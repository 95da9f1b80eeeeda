"""The manifest of a backup, and the rule for how many codes a restore skips."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import msgspec

from hopline.core.errors import ConflictError

FORMAT = 1
LINKS, CLICKS = "links.db", "clicks.duckdb"
PARTS = (LINKS, CLICKS)

# One machine makes fewer links than this in a second.
SKIPPED_EACH_SECOND = 10_000
# This minimum allows for bursts, and for a clock that is somewhat wrong.
LEAST_SKIPPED = 10_000_000


class Contents(msgspec.Struct, frozen=True):
    """A summary of a backup: when it was taken, its stores' versions, and its counts."""

    taken_at: Annotated[datetime, msgspec.Meta(tz=True)]
    hopline: str  # The version of Hopline that took the backup.
    links_schema: str
    clicks_format: int
    links: int
    users: int
    clicks: int


class Part(msgspec.Struct, frozen=True):
    """The size in bytes and the checksum of one store's file in a backup."""

    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: str


class Manifest(msgspec.Struct, frozen=True):
    """The first member of a backup file, which describes the others."""

    format: int
    contents: Contents
    parts: Mapping[str, Part]


def refuse_servers(has_database_url: bool, has_clickhouse_url: bool) -> None:
    """Raise `ConflictError` if the links or the clicks are on a server, and not in the folder."""
    if has_database_url:
        raise ConflictError(
            "With DATABASE_URL set, the links are not in the data folder. Back them up with "
            "pg_dump or mysqldump, as docs/how-to/back-up-and-restore.md describes.",
            code="not_one_machine",
        )
    if has_clickhouse_url:
        raise ConflictError(
            "With CLICKHOUSE_URL set, the clicks are not in the data folder. Back them up with "
            "ClickHouse's BACKUP, and then links.db with sqlite3, as "
            "docs/how-to/back-up-and-restore.md describes.",
            code="not_one_machine",
        )


def numbers_to_skip(contents: Contents, now: float) -> int:
    """Return a count that exceeds the numbers that any counter has used since the backup.

    It applies to the code counters of all strategies and lengths, and to the ids of links and
    conversions. It grows with time, so a second restore of one file also skips what the first went
    on to use.

    An operator who gives `--skip-codes` instead should give ten times the links made, because a
    process reserves more numbers than it uses.
    """
    age = max(now - contents.taken_at.timestamp(), 0)
    return LEAST_SKIPPED + int(age * SKIPPED_EACH_SECOND)
