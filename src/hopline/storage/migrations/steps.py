"""Steps for migrations, which skip what is there already. Released ones use them, so they stay.

Each must be safe to repeat, because MySQL commits it at once and a start may be killed midway.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from hopline.storage.columns import ROW_ID, TABLE_OPTIONS


def create_table(name: str, *parts: sa.schema.SchemaItem, **options: Any) -> None:
    op.create_table(name, *parts, if_not_exists=True, **options, **TABLE_OPTIONS)


def create_records(name: str, *columns: sa.Column[Any]) -> None:
    """Create a table of records, with a column `id` whose values are never reused."""
    key = sa.Column("id", ROW_ID, primary_key=True)
    create_table(name, key, *columns, sqlite_autoincrement=True)


def add_column(table: str, column: sa.Column[Any]) -> None:
    if column.name not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)


def create_index(name: str, table: str, *columns: str, **options: Any) -> None:
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, list(columns), **options)
