"""The tables of the links database, which are alike on SQLite, PostgreSQL and MySQL.

`links` can be partitioned or sharded by code: its only unique key starts with the code, and no
table has a foreign key. Times are seconds since 1970.
"""

from typing import Any

import sqlalchemy as sa

from hopline.storage.columns import (
    EXACT_LONG_TEXT,
    LONG_BINARY,
    LONG_TEXT,
    ROW_ID,
    TABLE_OPTIONS,
    Json,
    binary,
    exact_text,
)

# Prefixes of the names in `link_labels`.
ARCHIVE_LABEL = "archive/"
TRASH_LABEL = "trash/"
DOMAIN_LABEL = "domain:"
TEAM_LABEL = "team:"
CAMPAIGN_LABEL = "campaign:"

metadata = sa.MetaData()

_IS_IMPORTED = sa.text("imported_clicks > 0")
_HAS_END = sa.text("ends_at IS NOT NULL")
_HAS_EXTERNAL_ID = sa.text("external_id IS NOT NULL")
_IS_ALIAS = sa.text("alias_of IS NOT NULL")


def _link_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("code", exact_text(64), nullable=False),
        sa.Column("domain_id", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("id", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        # These two hold a `Lifecycle`, or 3 in an alias's row, and a `CodeOrigin`.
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
        # JSON arrays, or NULL for an empty one.
        sa.Column("tags", sa.Text),
        sa.Column("rules", sa.Text),
        sa.Column("split", sa.Text),
        sa.Column("team_id", sa.BigInteger),
        sa.Column("campaign_id", sa.BigInteger),
        sa.Column("external_id", exact_text(200)),
        sa.Column("track_conversions", sa.Boolean),  # newer flags are NULL in the rows of 0.1.0
        sa.Column("aliases", sa.Text),  # a JSON array of codes, each of which has its own row
        sa.Column("alias_of", sa.BigInteger),  # in such a row or its tombstone, the link's id
        sa.Column("forward_path", sa.Boolean),
        sa.Column("card", sa.Text),  # a JSON object
        sa.Column("open_in_browser", sa.Boolean),
    ]


links = sa.Table(
    "links",
    metadata,
    *_link_columns(),
    sa.PrimaryKeyConstraint("code", "domain_id"),
    sa.Index("links_by_age", "standing", "created_at", "id"),
    sa.Index("links_by_id", "id"),
    sa.Index("links_by_fingerprint", "fingerprint"),
    sa.Index("links_by_end", "ends_at", sqlite_where=_HAS_END, postgresql_where=_HAS_END),
    sa.Index(
        "links_by_external_id",
        *("external_id", "standing", "created_at", "id"),
        sqlite_where=_HAS_EXTERNAL_ID,
        postgresql_where=_HAS_EXTERNAL_ID,
    ),
    sa.Index("links_by_alias", "alias_of", sqlite_where=_IS_ALIAS, postgresql_where=_IS_ALIAS),
    **TABLE_OPTIONS,
)

# Links that ended long ago. Each leaves an empty row in `links`, which keeps its code taken.
archived_links = sa.Table(
    "archived_links", metadata, *_link_columns(), sa.PrimaryKeyConstraint("id"), **TABLE_OPTIONS
)

# Deleted links that can still be restored. `updated_at` is the time of the deletion.
trashed_links = sa.Table(
    "trashed_links",
    metadata,
    *_link_columns(),
    sa.PrimaryKeyConstraint("id"),
    sa.Index("trashed_links_by_code", "code", "domain_id"),
    sa.Index("trashed_links_by_deletion", "updated_at"),
    **TABLE_OPTIONS,
)

# The links whose clicks must go. A row stays for good, since a click can arrive at any later time.
erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),  # in the change feed
    sa.Column("link_id", sa.BigInteger, nullable=False),
    sa.Column("erased_at", sa.Double, nullable=False),
    sa.Index("erasures_by_link", "link_id"),
    **TABLE_OPTIONS,
)

# Totals are kept apart from `links`, so that a click rewrites a few bytes, and never a row that
# redirects read. `clicks` is the click store's total plus `imported_clicks`, which another
# shortener counted.
link_counts = sa.Table(
    "link_counts",
    metadata,
    sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("clicks", sa.BigInteger, nullable=False),
    sa.Column("imported_clicks", sa.BigInteger, nullable=False),
    sa.Index("link_counts_by_clicks", "clicks", "link_id"),
    sa.Index(
        "link_counts_by_imported",
        "imported_clicks",
        sqlite_where=_IS_IMPORTED,
        postgresql_where=_IS_IMPORTED,
    ),
    **TABLE_OPTIONS,
)

# The lists that a link is on: its owner, its team, its tags, a domain other than the default, the
# archive and the trash. A row repeats what lists are sorted by, so a page is one range of an index.
link_labels = sa.Table(
    "link_labels",
    metadata,
    sa.Column("link_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("label", exact_text(255), primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("clicks", sa.BigInteger, nullable=False),
    sa.Column("imported_clicks", sa.BigInteger, nullable=False),
    sa.Index("link_labels_by_age", "label", "created_at", "link_id"),
    sa.Index("link_labels_by_clicks", "label", "clicks", "link_id"),
    sqlite_with_rowid=False,
    **TABLE_OPTIONS,
)

# When a link began here, for the links whose imported clicks depend on it: those that came with a
# total of clicks, and those that took a deleted link's code. See `links.store.totals`.
link_arrivals = sa.Table(
    "link_arrivals",
    metadata,
    sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("arrived_at", sa.Double, nullable=False),
    sa.Column("is_code_reused", sa.Boolean, nullable=False),
    sa.Column("earlier_clicks", sa.BigInteger, nullable=False),
    **TABLE_OPTIONS,
)

# The search index, which `links.store.text_index` explains. It can be rebuilt from the links. The
# table `search_index` belongs to it too, but differs between the engines and is not listed here.
search_blocks = sa.Table(
    "search_blocks",
    metadata,
    sa.Column("block", ROW_ID, primary_key=True, autoincrement=False),
    # Compressed. FTS5 needs a document's tokens again to remove them.
    sa.Column("document", LONG_BINARY, nullable=False),
    **TABLE_OPTIONS,
)

search_progress = sa.Table(
    "search_progress",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),  # 1, in the only row
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("next_block", sa.BigInteger, nullable=False),
    sa.Column("erasures", sa.BigInteger, nullable=False),
    sa.Column("rewrites", sa.BigInteger, nullable=False),
    **TABLE_OPTIONS,
)

# The links that have left the trash for good, which the change feed does not record.
search_removals = sa.Table(
    "search_removals",
    metadata,
    sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False),
    **TABLE_OPTIONS,
)

domains = sa.Table(
    "domains",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("root_url", sa.Text),
    sa.Column("not_found_url", sa.Text),
    sa.Column("is_removed", sa.Boolean, nullable=False),
    sa.Column("teams", Json),
    **TABLE_OPTIONS,
)

# The image in the middle of a domain's QR codes.
domain_logos = sa.Table(
    "domain_logos",
    metadata,
    sa.Column("domain_id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("content", LONG_BINARY, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    **TABLE_OPTIONS,
)

# The change feed. `repository.FeedWriter` writes it, and the package `changefeed` reads it.
changes = sa.Table(
    "changes",
    metadata,
    sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("made_at", sa.Double, nullable=False),
    sa.Column("domain_id", sa.Integer, nullable=False),
    sa.Column("code", exact_text(64), nullable=False),
    sa.Column("outdates", sa.BigInteger),
    **TABLE_OPTIONS,
)

# The Bloom filter that the worker saves for edges. It is derived from `links` and the change feed,
# so backups and `hopline copy` leave it out.
filter_state = sa.Table(
    "filter_state",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("content", LONG_BINARY, nullable=False),
    **TABLE_OPTIONS,
)

filter_pieces = sa.Table(
    "filter_pieces",
    metadata,
    sa.Column("first_code", exact_text(64), primary_key=True),
    sa.Column("content", LONG_BINARY, nullable=False),
    **TABLE_OPTIONS,
)

filter_additions = sa.Table(
    "filter_additions",
    metadata,
    sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("content", LONG_BINARY, nullable=False),
    **TABLE_OPTIONS,
)

FILTER_TABLES = (filter_state, filter_pieces, filter_additions)

# For each CDN zone, the position in the change feed up to which it has been purged.
purge_marks = sa.Table(
    "purge_marks",
    metadata,
    sa.Column("zone", exact_text(64), primary_key=True),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("made_at", sa.Double, nullable=False),
    **TABLE_OPTIONS,
)

# `storage.installation` explains `counters`, `fixed_settings`, `leases` and `secrets`.
counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
    **TABLE_OPTIONS,
)

fixed_settings = sa.Table(
    "fixed_settings",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    **TABLE_OPTIONS,
)

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("holder", exact_text(64), nullable=False),
    sa.Column("until", sa.Double, nullable=False),
    **TABLE_OPTIONS,
)

# The list of hot links, and the clicks that each worker has counted recently.
hot_lists = sa.Table(
    "hot_lists",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("content", Json, nullable=False),
    **TABLE_OPTIONS,
)

secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("value", binary(32), nullable=False),
    sa.Column("expires_at", sa.Double),
    **TABLE_OPTIONS,
)


def _records(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    """Define a table of records, whose ids are never reused."""
    key = sa.Column("id", ROW_ID, primary_key=True)
    return sa.Table(name, metadata, key, *parts, sqlite_autoincrement=True, **TABLE_OPTIONS)


# The files that edges serve on a domain, such as those that tie it to an app.
domain_files = _records(
    "domain_files",
    sa.Column("domain_id", sa.Integer, nullable=False),
    sa.Column("path", exact_text(255), nullable=False),
    sa.Column("content", LONG_BINARY, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    sa.Index("domain_files_by_path", "domain_id", "path", unique=True),
)

users = _records(
    "users",
    sa.Column("email", exact_text(254), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("password_hash", sa.Text, nullable=False),
    sa.Column("roles", Json, nullable=False),
    sa.Column("enabled", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("is_email_unproven", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("users_by_email", "email", unique=True),
)

roles = _records(
    "roles",
    sa.Column("name", exact_text(64), nullable=False),
    sa.Column("permissions", Json, nullable=False),
)

teams = _records(
    "teams",
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)

memberships = _records(
    "memberships",
    sa.Column("team_id", sa.BigInteger, nullable=False),
    sa.Column("user_id", sa.BigInteger, nullable=False),
    sa.Column("role", exact_text(32), nullable=False),
    sa.Column("is_from_group", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Index("memberships_by_user", "user_id", "team_id", unique=True),
    sa.Index("memberships_by_team", "team_id", "id"),
)

api_keys = _records(
    "api_keys",
    sa.Column("user_id", sa.BigInteger),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("digest", binary(32), nullable=False),
    sa.Column("prefix", sa.Text, nullable=False),
    sa.Column("permissions", Json),
    sa.Column("expires_at", sa.Double),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("team_id", sa.BigInteger),
    sa.Column("yourls_token", sa.Text),  # kept whole, because YOURLS's timed signatures need it
    sa.Index("api_keys_by_digest", "digest", unique=True),
    sa.Index("api_keys_by_user", "user_id", "id"),
)

sessions = _records(
    "sessions",
    sa.Column("user_id", sa.BigInteger, nullable=False),
    sa.Column("digest", binary(32), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Index("sessions_by_digest", "digest", unique=True),
    sa.Index("sessions_by_user", "user_id"),
)

invitations = _records(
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
    sa.Index("invitations_by_digest", "digest", unique=True),
    sa.Index("invitations_by_email", "email"),
)

user_tokens = _records(
    "user_tokens",
    sa.Column("user_id", sa.BigInteger, nullable=False),
    sa.Column("purpose", exact_text(32), nullable=False),
    sa.Column("digest", binary(32), nullable=False),
    sa.Column("maker_id", sa.BigInteger),
    sa.Column("maker_key_id", sa.BigInteger),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Index("user_tokens_by_digest", "digest", unique=True),
    sa.Index("user_tokens_by_user", "user_id"),
)

identities = _records(
    "identities",
    sa.Column("user_id", sa.BigInteger, nullable=False),
    sa.Column("issuer", exact_text(255), nullable=False),
    sa.Column("subject", exact_text(255), nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Index("identities_by_subject", "issuer", "subject", unique=True),
    sa.Index("identities_by_user", "user_id"),
)

second_factors = _records(
    "second_factors",
    sa.Column("user_id", sa.BigInteger, nullable=False),
    sa.Column("secret", sa.Text, nullable=False),
    sa.Column("last_step", sa.BigInteger, nullable=False),
    sa.Column("recovery_digests", Json, nullable=False),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("locked_until", sa.Double, nullable=False),
    sa.Index("second_factors_by_user", "user_id", unique=True),
)

audit_log = _records(
    "audit_log",
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("user_id", sa.BigInteger),
    sa.Column("key_id", sa.BigInteger),
    sa.Column("action", exact_text(32), nullable=False),
    sa.Column("kind", exact_text(32), nullable=False),
    sa.Column("subject_id", sa.BigInteger),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("changes", Json, nullable=False),
    sa.Column("team_id", sa.BigInteger),
    sa.Index("audit_log_by_age", "at"),
    sa.Index("audit_log_by_subject", "subject_id", "id"),
    sa.Index("audit_log_by_user", "user_id", "id"),
)

campaigns = _records(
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
    sa.Index("campaigns_by_name", "folded_name"),
)

# The rows of campaigns' sheets, which are personal data. A row's id is its campaign's id times
# this number, plus its place in the sheet, so that a sheet is one range of the key.
RECIPIENT_IDS_PER_CAMPAIGN = 1 << 32
recipients = sa.Table(
    "recipients",
    metadata,
    sa.Column("id", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("link_id", sa.BigInteger),
    sa.Column("cells", Json),
    sa.Column("refusal", Json),
    sa.Index("recipients_by_link", "link_id", "id"),
    **TABLE_OPTIONS,
)

# A conversion names its click by the link and the time, which the sealed click id carries.
conversions = _records(
    "conversions",
    sa.Column("link_id", sa.BigInteger, nullable=False),
    sa.Column("click_microsecond", sa.BigInteger, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("external_id", exact_text(200), nullable=False),
    sa.Column("amount", sa.Text),  # a decimal number, which SQLite could not hold exactly
    sa.Column("currency", exact_text(3)),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Index("conversions_by_link", "link_id", "id"),
    sa.Index("conversions_by_external_id", "external_id"),
)

shares = _records(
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
    sa.Index("shares_by_digest", "digest", unique=True),
    sa.Index("shares_by_maker", "maker_id"),
    sa.Index("shares_by_link", "link_id"),
)

# `webhooks.models` explains the columns of these three.
webhooks = _records(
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

# The outbox. `links.store.outbox` writes it.
webhook_events = sa.Table(
    "webhook_events",
    metadata,
    sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("made_at", sa.Double, nullable=False),
    sa.Column("type", exact_text(32), nullable=False),
    sa.Column("link_id", sa.BigInteger, nullable=False),
    sa.Column("owner_id", sa.BigInteger),
    sa.Column("team_id", sa.BigInteger),
    sa.Column("data", LONG_TEXT, nullable=False),
    sa.Index("webhook_events_by_link", "link_id"),
    **TABLE_OPTIONS,
)

webhook_deliveries = _records(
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
    sa.Index("webhook_deliveries_by_webhook", "webhook_id", "id"),
    sa.Index("webhook_deliveries_by_state", "webhook_id", "state", "due_at", "id"),
    sa.Index("webhook_deliveries_by_link", "link_id"),
)

blocks = _records(
    "blocks",
    sa.Column("kind", exact_text(32), nullable=False),
    sa.Column("value", sa.Text, nullable=False),
    sa.Column("canonical", EXACT_LONG_TEXT, nullable=False),
    sa.Column("remark", sa.Text),
    sa.Column("enabled", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)

threat_feeds = _records(
    "threat_feeds",
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("edition", sa.Text, nullable=False),
    sa.Column("entries", sa.BigInteger, nullable=False),
    sa.Column("changed_at", sa.Double),
    sa.Column("checked_at", sa.Double),
    sa.Column("error", sa.Text),
)

threat_feed_parts = _records(
    "threat_feed_parts",
    sa.Column("feed_id", sa.BigInteger, nullable=False),
    sa.Column("hashes", LONG_BINARY, nullable=False),
    sa.Index("threat_feed_parts_by_feed", "feed_id", "id"),
)

advisories = _records(
    "advisories",
    sa.Column("link_id", sa.BigInteger, nullable=False),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("source", exact_text(32), nullable=False),
    sa.Column("threat", exact_text(32), nullable=False),
    sa.Column("until", sa.Double, nullable=False),
    sa.Index("advisories_by_link", "link_id"),
)

unchecked_links = _records(
    "unchecked_links",
    sa.Column("link_id", sa.BigInteger, nullable=False),
    sa.Index("unchecked_links_by_link", "link_id"),
)

reports = _records(
    "reports",
    sa.Column("link_id", sa.BigInteger, nullable=False),
    sa.Column("short_url", sa.Text, nullable=False),
    sa.Column("targets", Json, nullable=False),
    sa.Column("reason", exact_text(32), nullable=False),
    sa.Column("details", sa.Text, nullable=False),
    sa.Column("status", exact_text(32), nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Index("reports_by_status", "status", "id"),
    sa.Index("reports_by_link", "link_id"),
)
