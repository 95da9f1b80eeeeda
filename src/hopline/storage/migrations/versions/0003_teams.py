"""Add teams, the trash, erasures, and the new ways of signing in."""

import sqlalchemy as sa

from hopline.storage.columns import (
    EXACT_LONG_TEXT,
    ROW_ID,
    Json,
    binary,
    exact_text,
)
from hopline.storage.migrations.steps import add_column, create_index, create_records, create_table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_teams()
    _add_trash()
    _add_signing_in()


def _add_teams() -> None:
    for table in ("links", "archived_links", "api_keys", "audit_log"):
        add_column(table, sa.Column("team_id", sa.BigInteger))
    add_column("domains", sa.Column("teams", Json))
    create_records(
        "teams",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    create_records(
        "memberships",
        sa.Column("team_id", sa.BigInteger, nullable=False),
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("role", exact_text(32), nullable=False),
        sa.Column("is_from_group", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    create_index("memberships_by_user", "memberships", "user_id", "team_id", unique=True)
    create_index("memberships_by_team", "memberships", "team_id", "id")


def _add_trash() -> None:
    create_table(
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
    create_index("trashed_links_by_code", "trashed_links", "code", "domain_id")
    create_index("trashed_links_by_deletion", "trashed_links", "updated_at")
    create_table(
        "erasures",
        sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("link_id", sa.BigInteger, nullable=False),
        sa.Column("erased_at", sa.Double, nullable=False),
    )
    create_index("erasures_by_link", "erasures", "link_id")


def _add_signing_in() -> None:
    add_column(
        "users",
        sa.Column("is_email_unproven", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    create_records(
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
    create_index("invitations_by_digest", "invitations", "digest", unique=True)
    create_index("invitations_by_email", "invitations", "email")
    create_records(
        "user_tokens",
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("purpose", exact_text(32), nullable=False),
        sa.Column("digest", binary(32), nullable=False),
        sa.Column("maker_id", sa.BigInteger),
        sa.Column("maker_key_id", sa.BigInteger),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    create_index("user_tokens_by_digest", "user_tokens", "digest", unique=True)
    create_index("user_tokens_by_user", "user_tokens", "user_id")
    create_records(
        "identities",
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("issuer", exact_text(255), nullable=False),
        sa.Column("subject", exact_text(255), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    create_index("identities_by_subject", "identities", "issuer", "subject", unique=True)
    create_index("identities_by_user", "identities", "user_id")
    create_records(
        "second_factors",
        sa.Column("user_id", sa.BigInteger, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("last_step", sa.BigInteger, nullable=False),
        sa.Column("recovery_digests", Json, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("locked_until", sa.Double, nullable=False),
    )
    create_index("second_factors_by_user", "second_factors", "user_id", unique=True)
