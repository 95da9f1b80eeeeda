"""The first schema."""

import sqlalchemy as sa
from alembic import op

from hopline.storage.columns import ROW_ID, TABLE_OPTIONS, binary, exact_text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_links()
    _create_feed()
    op.create_table(
        "secrets",
        sa.Column("name", exact_text(64), primary_key=True),
        sa.Column("value", binary(32), nullable=False),
        sa.Column("expires_at", sa.Double),
        **TABLE_OPTIONS,
    )


def _create_links() -> None:
    op.create_table(
        "links",
        sa.Column("code", exact_text(64), primary_key=True),
        sa.Column("domain_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("id", sa.BigInteger, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("standing", sa.SmallInteger, nullable=False),
        sa.Column("owner_id", sa.BigInteger),
        sa.Column("fingerprint", binary(16)),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Index("links_by_age", "standing", "created_at", "id"),
        sa.Index("links_by_id", "id"),
        sa.Index("links_by_fingerprint", "fingerprint"),
        **TABLE_OPTIONS,
    )
    op.create_table(
        "link_counts",
        sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("clicks", sa.BigInteger, nullable=False),
        sa.Index("link_counts_by_clicks", "clicks", "link_id"),
        **TABLE_OPTIONS,
    )


def _create_feed() -> None:
    changes = op.create_table(
        "changes",
        sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("domain_id", sa.Integer, nullable=False),
        sa.Column("code", exact_text(64), nullable=False),
        **TABLE_OPTIONS,
    )
    counters = op.create_table(
        "counters",
        sa.Column("name", exact_text(64), primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
        **TABLE_OPTIONS,
    )
    # The feed is never empty: a follower finds its place by the last change that it saw.
    op.bulk_insert(changes, [{"position": 0, "made_at": 0.0, "domain_id": 0, "code": ""}])
    op.bulk_insert(counters, [{"name": "feed", "value": 0}])
