"""Random keys that every process of an installation must share."""

from secrets import token_bytes

import sqlalchemy as sa

from hopline.storage.bulk import insert_new
from hopline.storage.database import Database
from hopline.storage.schema import secrets


class SqlSecrets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def secret(self, name: str, expires_at: float | None = None) -> bytes:
        with self._database.writing() as connection:
            insert_new(connection, secrets, [(name, token_bytes(32), expires_at)])
            value = connection.execute(sa.select(secrets.c.value).where(secrets.c.name == name))
            return bytes(value.scalar_one())

    def forget_expired(self, now: float) -> None:
        with self._database.writing() as connection:
            connection.execute(secrets.delete().where(secrets.c.expires_at <= now))
