"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from hopline.storage.columns import EXACT_LONG_TEXT, ROW_ID, TABLE_OPTIONS, binary, exact_text

revision = "0001"
down_revision = None

_HAS_END = sa.text("ends_at IS NOT NULL")


def upgrade() -> None:
    _create_links()
    _create_lists()
    _create_feed()
    op.create_table(
        "domains",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("root_url", sa.Text),
        sa.Column("not_found_url", sa.Text),
        sa.Column("is_removed", sa.Boolean, nullable=False),
        **TABLE_OPTIONS,
    )
    op.create_table(
        "fixed_settings",
        sa.Column("name", exact_text(64), primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        **TABLE_OPTIONS,
    )
    op.create_table(
        "secrets",
        sa.Column("name", exact_text(64), primary_key=True),
        sa.Column("value", binary(32), nullable=False),
        sa.Column("expires_at", sa.Double),
        **TABLE_OPTIONS,
    )


def _link_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("code", exact_text(64), nullable=False),
        sa.Column("domain_id", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("id", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("standing", sa.SmallInteger, nullable=False),
        sa.Column("origin", sa.SmallInteger, nullable=False),
        sa.Column("owner_id", sa.BigInteger),
        sa.Column("fingerprint", binary(16)),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double),
        sa.Column("uses", sa.BigInteger, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("search_text", EXACT_LONG_TEXT),
        sa.Column("title", sa.Text),
        sa.Column("starts_at", sa.Double),
        sa.Column("expires_at", sa.Double),
        sa.Column("max_clicks", sa.BigInteger),
        sa.Column("password_hash", sa.Text),
        sa.Column("status_code", sa.SmallInteger, nullable=False),
        sa.Column("forward_query", sa.Boolean, nullable=False),
        sa.Column("enabled", sa.Boolean, nullable=False),
        sa.Column("cache_seconds", sa.Integer, nullable=False),
        sa.Column("tags", sa.Text),
        sa.Column("rules", sa.Text),
        sa.Column("split", sa.Text),
    ]


def _create_links() -> None:
    op.create_table(
        "links",
        *_link_columns(),
        sa.PrimaryKeyConstraint("code", "domain_id"),
        sa.Index("links_by_age", "standing", "created_at", "id"),
        sa.Index("links_by_id", "id"),
        sa.Index("links_by_fingerprint", "fingerprint"),
        sa.Index("links_by_end", "ends_at", sqlite_where=_HAS_END, postgresql_where=_HAS_END),
        **TABLE_OPTIONS,
    )
    op.create_table(
        "archived_links", *_link_columns(), sa.PrimaryKeyConstraint("id"), **TABLE_OPTIONS
    )


def _create_lists() -> None:
    op.create_table(
        "link_labels",
        sa.Column("link_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("label", exact_text(255), primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("clicks", sa.BigInteger, nullable=False),
        sa.Index("link_labels_by_age", "label", "created_at", "link_id"),
        sa.Index("link_labels_by_clicks", "label", "clicks", "link_id"),
        sqlite_with_rowid=False,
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
