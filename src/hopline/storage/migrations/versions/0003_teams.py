"""Add teams, the trash, erasures, and the new ways of signing in.

Every step can be repeated, because MySQL commits each at once and a start may be killed midway.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from hopline.storage.columns import (
    EXACT_LONG_TEXT,
    ROW_ID,
    TABLE_OPTIONS,
    Json,
    binary,
    exact_text,
)

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_teams()
    _add_trash()
    _add_signing_in()


def _add_teams() -> None:
    for table in ("links", "archived_links", "api_keys", "audit_log"):
        _add_column(table, sa.Column("team_id", sa.BigInteger))
    _add_column("domains", sa.Column("teams", Json))
    _create_records(
        "teams",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    _create_records(
        "memberships",
        sa.Column("team_id", sa.BigInteger, nullable=False),
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("role", exact_text(32), nullable=False),
        sa.Column("is_from_group", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    _create_index("memberships_by_user", "memberships", "user_id", "team_id", unique=True)
    _create_index("memberships_by_team", "memberships", "team_id", "id")


def _add_trash() -> None:
    _create_table(
        "trashed_links",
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
        sa.Column("team_id", sa.BigInteger),
        sa.PrimaryKeyConstraint("id"),
    )
    _create_index("trashed_links_by_code", "trashed_links", "code", "domain_id")
    _create_index("trashed_links_by_deletion", "trashed_links", "updated_at")
    _create_table(
        "erasures",
        sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("link_id", sa.BigInteger, nullable=False),
        sa.Column("erased_at", sa.Double, nullable=False),
    )
    _create_index("erasures_by_link", "erasures", "link_id")


def _add_signing_in() -> None:
    _add_column(
        "users",
        sa.Column("is_email_unproven", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    _create_records(
        "invitations",
        sa.Column("email", exact_text(254), nullable=False),
        sa.Column("roles", Json, nullable=False),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("team_role", exact_text(32)),
        sa.Column("digest", binary(32), nullable=False),
        sa.Column("maker_id", sa.BigInteger),
        sa.Column("maker_key_id", sa.BigInteger),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    _create_index("invitations_by_digest", "invitations", "digest", unique=True)
    _create_index("invitations_by_email", "invitations", "email")
    _create_records(
        "user_tokens",
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("purpose", exact_text(32), nullable=False),
        sa.Column("digest", binary(32), nullable=False),
        sa.Column("maker_id", sa.BigInteger),
        sa.Column("maker_key_id", sa.BigInteger),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    _create_index("user_tokens_by_digest", "user_tokens", "digest", unique=True)
    _create_index("user_tokens_by_user", "user_tokens", "user_id")
    _create_records(
        "identities",
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("issuer", exact_text(255), nullable=False),
        sa.Column("subject", exact_text(255), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    _create_index("identities_by_subject", "identities", "issuer", "subject", unique=True)
    _create_index("identities_by_user", "identities", "user_id")
    _create_records(
        "second_factors",
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("last_step", sa.BigInteger, nullable=False),
        sa.Column("recovery_digests", Json, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("locked_until", sa.Double, nullable=False),
    )
    _create_index("second_factors_by_user", "second_factors", "user_id", unique=True)


def _create_table(name: str, *parts: sa.schema.SchemaItem, **options: Any) -> None:
    op.create_table(name, *parts, if_not_exists=True, **options, **TABLE_OPTIONS)


def _create_records(name: str, *columns: sa.Column[Any]) -> None:
    key = sa.Column("id", ROW_ID, primary_key=True)
    _create_table(name, key, *columns, sqlite_autoincrement=True)


def _add_column(table: str, column: sa.Column[Any]) -> None:
    if column.name not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)


def _create_index(name: str, table: str, *columns: str, unique: bool = False) -> None:
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, list(columns), unique=unique)
