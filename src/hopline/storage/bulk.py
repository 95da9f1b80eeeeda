"""Statements that run for many rows at once.

Rows go to the driver as tuples, because SQLAlchemy's work on each row of parameters costs more
than SQLite's insert.
"""

import functools
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

Rows = Sequence[tuple[object, ...]]


def insert_new(connection: sa.Connection, table: sa.Table, rows: Rows) -> int:
    """Insert whole rows, skip those whose key is taken, and return how many were inserted."""
    if not rows:
        return 0
    if connection.dialect.name == "postgresql" and len(rows) > 1:
        return _insert_as_json(connection, table, rows)
    # A column that is NULL in every row is left out: Python's sqlite3 is slow to bind None.
    columns = {
        name: values
        for name, values in zip(table.c.keys(), zip(*rows, strict=True), strict=True)
        if values.count(None) < len(values)
    }
    sql = _insert_new_sql(connection.dialect, table, tuple(columns))
    return connection.exec_driver_sql(sql, list(zip(*columns.values(), strict=True))).rowcount


def run_for_each(connection: sa.Connection, statement: sa.Insert | sa.Update, rows: Rows) -> None:
    """Run the statement for each row, which holds its parameters in the order of the SQL text."""
    if rows:
        connection.exec_driver_sql(compiled(connection.dialect, statement), rows)


def padded(values: Sequence[object]) -> tuple[object, ...]:
    """Repeat the last value up to a power of two, so that a few prepared `IN`s serve any count."""
    size = 1 << (len(values) - 1).bit_length()
    return (*values, *[values[-1]] * (size - len(values)))


def placeholders(count: int) -> list[sa.BindParameter[Any]]:
    """Return `count` bound parameters, for an `IN` whose values `padded` supplies."""
    return [sa.bindparam(f"value{number}") for number in range(count)]


def _insert_as_json(connection: sa.Connection, table: sa.Table, rows: Rows) -> int:
    """Insert the rows as one JSON array.

    psycopg would send them one by one, which costs several times as much as storing them.
    """
    names = table.c.keys()
    records = [dict(zip(names, row, strict=True)) for row in rows]
    for name in [column.name for column in table.c if isinstance(column.type, sa.LargeBinary)]:
        for record in records:
            if isinstance(value := record[name], bytes):
                record[name] = f"\\x{value.hex()}"
    rows_of_text = f"json_populate_recordset(CAST(NULL AS {table.name}), CAST(%s AS json))"
    sql = f"INSERT INTO {table.name} SELECT * FROM {rows_of_text} ON CONFLICT DO NOTHING"
    return connection.exec_driver_sql(sql, (msgspec.json.encode(records).decode(),)).rowcount


@functools.lru_cache(maxsize=64)
def _insert_new_sql(dialect: sa.Dialect, table: sa.Table, columns: tuple[str, ...]) -> str:
    insert = table.insert().values({name: sa.bindparam(name) for name in columns})
    if dialect.name in ("mysql", "mariadb"):
        return str(insert.prefix_with("IGNORE").compile(dialect=dialect))
    # It names no conflict target, because postgres_fdw refuses one.
    return f"{insert.compile(dialect=dialect)} ON CONFLICT DO NOTHING"


@functools.lru_cache(maxsize=512)
def compiled(dialect: sa.Dialect, statement: sa.ClauseElement) -> str:
    """Return the statement's SQL text, which is cached by the statement's identity."""
    return str(statement.compile(dialect=dialect))


def with_limit(limit: int, query: sa.Select[Any]) -> sa.Select[Any]:
    """Add a literal `LIMIT`, because `limit()` adds parameters that differ between engines."""
    return query.suffix_with(f"LIMIT {limit:d}")


@functools.lru_cache(maxsize=512)
def with_column(query: sa.Select[Any], sql: str) -> sa.Select[Any]:
    """Return the query with one more column, as the same object each time, which `fetch` needs."""
    return query.add_columns(sa.literal_column(sql))
