"""Add the tables in which the worker saves the Bloom filter for edges."""

import sqlalchemy as sa

from hopline.storage.columns import LONG_BINARY, ROW_ID, exact_text
from hopline.storage.migrations.steps import create_table

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    create_table(
        "filter_state",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("content", LONG_BINARY, nullable=False),
    )
    create_table(
        "filter_pieces",
        sa.Column("first_code", exact_text(64), primary_key=True),
        sa.Column("content", LONG_BINARY, nullable=False),
    )
    create_table(
        "filter_additions",
        sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("content", LONG_BINARY, nullable=False),
    )
