"""The small pieces of state that an installation's processes share in the links database.

They are counters, secrets, leases, the note of the time, and settings that the first start fixes.
Everything here does blocking I/O, and raises `UnavailableError` in an outage.
"""

from collections.abc import Callable, Sequence
from secrets import token_bytes

import sqlalchemy as sa

from hopline.core.clock import DAY
from hopline.core.concurrency import retried
from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.schema import changes, counters, fixed_settings, leases, secrets

# Names of rows in `fixed_settings`.
INSTALLATION = "installation"
_CLOCK = "clock"

# The change feed is pruned while a worker runs, so its oldest change is close to the end of the
# last run. Its newest change could have been made under the wrong clock. Its first row has no time.
_OLDEST_CHANGE = (
    sa.select(changes.c.made_at).where(changes.c.made_at > 0).order_by(changes.c.position).limit(1)
)


class Counters:
    """Named numbers, some of which hand out ranges of numbers. One that was never changed is 0."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def values(self) -> dict[str, int]:
        """Return by name how many numbers each counter has handed out or skipped."""
        with self._database.reading() as connection:
            return {row.name: row.value for row in connection.execute(sa.select(counters))}

    @retried
    def reserve(self, name: str, count: int) -> range:
        """Reserve `count` numbers, from 0 upwards, that no other call with this name ever gets."""
        named = counters.c.name == name
        advance = counters.update().where(named).values(value=counters.c.value + count)
        self._create_if_missing(name)
        with self._database.writing() as connection:
            connection.execute(advance)
            end = connection.execute(sa.select(counters.c.value).where(named)).scalar_one()
        return range(end - count, end)

    def read(self, name: str) -> int:
        """Return the counter's value."""
        with self._database.reading() as connection:
            return connection.scalar(sa.select(counters.c.value).filter_by(name=name)) or 0

    @retried
    def change(self, name: str, new_value: Callable[[int], int]) -> None:
        """Replace the counter's value by what `new_value` makes of it, in one atomic step."""
        self._create_if_missing(name)
        locked = sa.select(counters.c.value).filter_by(name=name).with_for_update()
        with self._database.writing() as connection:
            value = new_value(connection.execute(locked).scalar_one())
            connection.execute(counters.update().filter_by(name=name).values(value=value))

    def _create_if_missing(self, name: str) -> None:
        # This is a separate transaction: on MySQL, updates after a skipped insert can deadlock.
        with self._database.writing() as connection:
            insert_new(connection, counters, [(name, 0)])


class Secrets:
    """Random keys that every process of an installation must share."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @retried
    def secrets(
        self, names: Sequence[str], expires_at: float | None = None, size: int = 32
    ) -> list[bytes]:
        """Return the random bytes of each name, and create `size` bytes for one that is missing.

        Every caller gets the same bytes until the secret has expired and is deleted.
        """
        query = sa.select(secrets.c.name, secrets.c.value).where(secrets.c.name.in_(names))
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        if len(rows) < len(names):
            with self._database.writing() as connection:
                # The names are sorted, so that two writers cannot deadlock.
                new = [(name, token_bytes(size), expires_at) for name in sorted(names)]
                insert_new(connection, secrets, new)
                rows = connection.execute(query).all()
        values = {name: bytes(value) for name, value in rows}
        return [values[name] for name in names]

    def forget_expired(self, now: float) -> None:
        """Delete the secrets that have expired."""
        with self._database.writing() as connection:
            connection.execute(secrets.delete().where(secrets.c.expires_at <= now))


class SqlLeases:
    """Leases, by which one of several processes is chosen for some work."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, name: str, holder: str, now: float, until: float) -> bool:
        """Take or renew a lease. Return False if another holder's lease is still running."""
        # A lease that ends far later than any term was taken under a wrong clock.
        is_void = sa.or_(leases.c.until <= now, leases.c.until > until + DAY)
        is_free = sa.or_(leases.c.holder == holder, is_void)
        update = leases.update().where(leases.c.name == name, is_free)
        with self._database.writing() as connection:
            if connection.execute(update.values(holder=holder, until=until)).rowcount:
                return True
        # This is a separate transaction: on MySQL, updates after a skipped insert can deadlock.
        with self._database.writing() as connection:
            return insert_new(connection, leases, [(name, holder, until)]) == 1

    def give_up(self, name: str, holder: str) -> None:
        """Release the lease, if this holder has it."""
        with self._database.writing() as connection:
            connection.execute(leases.delete().filter_by(name=name, holder=holder))


class SqlClockNotes:
    """Stores the time that an installation believes it to be, for `core.clock_guard`.

    Every job that deletes or archives by age compares the clock with this note, and waits until a
    jump of the clock is confirmed.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self) -> tuple[float, float] | None:
        """Return the note. Until a worker has written one, the change feed gives the time."""
        with self._database.reading() as connection:
            if text := connection.scalar(sa.select(fixed_settings.c.value).filter_by(name=_CLOCK)):
                time, doubted_for = map(float, text.split())
                return time, doubted_for
            made_at = connection.scalar(_OLDEST_CHANGE)
        return (made_at, 0) if made_at else None

    @retried
    def write(self, note: tuple[float, float]) -> None:
        """Replace the note: the believed time, and the seconds for which the clock was doubted."""
        text = " ".join(f"{seconds:.1f}" for seconds in note)
        with self._database.writing() as connection:
            update = fixed_settings.update().filter_by(name=_CLOCK).values(value=text)
            if not connection.execute(update).rowcount:
                insert_new(connection, fixed_settings, [(_CLOCK, text)])


@retried
def fix_setting(database: Database, name: str, value: str) -> str:
    """Store the value unless the setting has one already, and return the stored value."""
    query = sa.select(fixed_settings.c.value).where(fixed_settings.c.name == name)
    with database.reading() as connection:
        fixed: str | None = connection.scalar(query)
    if fixed is None:
        with database.writing() as connection:
            insert_new(connection, fixed_settings, [(name, value)])
            fixed = connection.execute(query).scalar_one()
    return fixed


def installation_in(database: Database) -> str | None:
    """Return the installation's id, or None if the database has not been given one."""
    with database.reading() as connection:
        return read_fixed(connection, INSTALLATION)


def read_fixed(connection: sa.Connection, name: str) -> str | None:
    """Return the value of a row of `fixed_settings`, or None if there is no such row."""
    value: str | None = connection.scalar(sa.select(fixed_settings.c.value).filter_by(name=name))
    return value
