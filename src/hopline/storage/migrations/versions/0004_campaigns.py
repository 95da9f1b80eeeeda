"""Add campaigns, conversions, shared reports and webhooks."""

import sqlalchemy as sa

from hopline.storage.columns import LONG_TEXT, ROW_ID, Json, binary, exact_text
from hopline.storage.migrations.steps import add_column, create_index, create_records, create_table

revision = "0004"
down_revision = "0003"

_HAS_EXTERNAL_ID = sa.text("external_id IS NOT NULL")


def upgrade() -> None:
    _extend_links()
    _add_campaigns()
    _add_conversions()
    _add_shares()
    _add_webhooks()


def _extend_links() -> None:
    for table in ("links", "archived_links", "trashed_links"):
        add_column(table, sa.Column("campaign_id", sa.BigInteger))
        add_column(table, sa.Column("external_id", exact_text(200)))
        add_column(
            table,
            sa.Column("track_conversions", sa.Boolean),
        )
    create_index(
        "links_by_external_id",
        "links",
        *("external_id", "standing", "created_at", "id"),
        sqlite_where=_HAS_EXTERNAL_ID,
        postgresql_where=_HAS_EXTERNAL_ID,
    )


def _add_campaigns() -> None:
    create_records(
        "campaigns",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folded_name", exact_text(600), nullable=False),
        sa.Column("owner_id", sa.BigInteger),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("plan", Json, nullable=False),
        sa.Column("file_digest", binary(32), nullable=False),
        sa.Column("header", Json),
        sa.Column("rows_read", sa.BigInteger, nullable=False),
        sa.Column("links", sa.BigInteger, nullable=False),
        sa.Column("refused", sa.BigInteger, nullable=False),
        sa.Column("percent", sa.Integer, nullable=False),
        sa.Column("failure", Json),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double),
        sa.Column("forgotten_at", sa.Double),
    )
    create_index("campaigns_by_name", "campaigns", "folded_name")
    create_table(
        "recipients",
        sa.Column("id", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("link_id", sa.BigInteger),
        sa.Column("cells", Json),
        sa.Column("refusal", Json),
    )
    create_index("recipients_by_link", "recipients", "link_id", "id")


def _add_shares() -> None:
    create_records(
        "shares",
        sa.Column("kind", exact_text(32), nullable=False),
        sa.Column("digest", binary(32), nullable=False),
        sa.Column("maker_id", sa.BigInteger),
        sa.Column("maker_key_id", sa.BigInteger),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Column("link_id", sa.BigInteger),
        sa.Column("tag", sa.Text),
        sa.Column("campaign_id", sa.BigInteger),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("is_personal", sa.Boolean, nullable=False),
    )
    create_index("shares_by_digest", "shares", "digest", unique=True)
    create_index("shares_by_maker", "shares", "maker_id")
    create_index("shares_by_link", "shares", "link_id")


def _add_conversions() -> None:
    create_records(
        "conversions",
        sa.Column("link_id", sa.BigInteger, nullable=False),
        sa.Column("click_microsecond", sa.BigInteger, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("external_id", exact_text(200), nullable=False),
        sa.Column("amount", sa.Text),
        sa.Column("currency", exact_text(3)),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    create_index("conversions_by_link", "conversions", "link_id", "id")
    create_index("conversions_by_external_id", "conversions", "external_id")


def _add_webhooks() -> None:
    create_records(
        "webhooks",
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("events", Json, nullable=False),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("maker_id", sa.BigInteger),
        sa.Column("maker_key_id", sa.BigInteger),
        sa.Column("secret", binary(32), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("disabled_reason", exact_text(32)),
        sa.Column("position", sa.BigInteger),
        sa.Column("click_cursor", sa.Text),
        sa.Column("missed_at", sa.Double),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("failing_since", sa.Double),
        sa.Column("paused_until", sa.Double, nullable=False),
        sa.Column("lease_holder", exact_text(64)),
        sa.Column("lease_until", sa.Double, nullable=False),
    )
    create_table(
        "webhook_events",
        sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("type", exact_text(32), nullable=False),
        sa.Column("link_id", sa.BigInteger, nullable=False),
        sa.Column("owner_id", sa.BigInteger),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("data", LONG_TEXT, nullable=False),
    )
    create_index("webhook_events_by_link", "webhook_events", "link_id")
    create_records(
        "webhook_deliveries",
        sa.Column("webhook_id", sa.BigInteger, nullable=False),
        sa.Column("event_id", exact_text(64), nullable=False),
        sa.Column("type", exact_text(32), nullable=False),
        sa.Column("made_at", sa.Double, nullable=False),
        sa.Column("state", exact_text(32), nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("attempted_at", sa.Double),
        sa.Column("status", sa.Integer),
        sa.Column("error", exact_text(32)),
        sa.Column("seconds", sa.Double),
        sa.Column("link_id", sa.BigInteger),
        sa.Column("owner_id", sa.BigInteger),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("link_ids", sa.Text, nullable=False),
        sa.Column("data", LONG_TEXT, nullable=False),
    )
    create_index("webhook_deliveries_by_webhook", "webhook_deliveries", "webhook_id", "id")
    create_index(
        "webhook_deliveries_by_state", "webhook_deliveries", "webhook_id", "state", "due_at", "id"
    )
    create_index("webhook_deliveries_by_link", "webhook_deliveries", "link_id")
