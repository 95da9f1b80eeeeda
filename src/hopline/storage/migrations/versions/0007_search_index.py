"""Add the search index. It starts empty, and the worker fills it."""

import sqlalchemy as sa
from alembic import op

from hopline.storage.columns import LONG_BINARY, ROW_ID
from hopline.storage.migrations.steps import create_table

revision = "0007"
down_revision = "0006"

# SQLite's table is made by the worker, because a file can move to an SQLite with or without FTS5.
_FULL_TEXT_TABLES = {
    "sqlite": [],
    "postgresql": [
        "CREATE TABLE IF NOT EXISTS search_index "
        "(block bigint PRIMARY KEY, tokens tsvector NOT NULL)",
        # Every search would have to read through a list of pending entries.
        "CREATE INDEX IF NOT EXISTS search_index_by_token ON search_index "
        "USING gin (tokens) WITH (fastupdate = off)",
    ],
    "mysql": [
        "CREATE TABLE IF NOT EXISTS search_index (block BIGINT PRIMARY KEY, "
        "tokens MEDIUMTEXT NOT NULL, FULLTEXT search_index_by_token (tokens)) "
        "CHARSET latin1 COLLATE latin1_bin"
    ],
}


def upgrade() -> None:
    create_table(
        "search_blocks",
        sa.Column("block", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("document", LONG_BINARY, nullable=False),
    )
    create_table(
        "search_progress",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("next_block", sa.BigInteger, nullable=False),
        sa.Column("erasures", sa.BigInteger, nullable=False),
        sa.Column("rewrites", sa.BigInteger, nullable=False),
    )
    create_table(
        "search_removals", sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False)
    )
    for statement in _FULL_TEXT_TABLES[op.get_bind().dialect.name]:
        op.execute(statement)
