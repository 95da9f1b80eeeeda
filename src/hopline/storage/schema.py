"""The tables of the links database, alike on SQLite, PostgreSQL and MySQL.

`links` can be sharded by code: its only unique key starts with the code, and no table has a
foreign key. Times are seconds since 1970.
"""

from typing import Any

import sqlalchemy as sa

from hopline.storage.columns import EXACT_LONG_TEXT, ROW_ID, TABLE_OPTIONS, binary, exact_text

metadata = sa.MetaData()

_HAS_END = sa.text("ends_at IS NOT NULL")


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
        # JSON arrays, or NULL for an empty one.
        sa.Column("tags", sa.Text),
        sa.Column("rules", sa.Text),
        sa.Column("split", sa.Text),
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
    **TABLE_OPTIONS,
)

archived_links = sa.Table(
    "archived_links", metadata, *_link_columns(), sa.PrimaryKeyConstraint("id"), **TABLE_OPTIONS
)

# Apart from `links`, so that a click rewrites a few bytes and never a row that redirects read.
link_counts = sa.Table(
    "link_counts",
    metadata,
    sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("clicks", sa.BigInteger, nullable=False),
    sa.Index("link_counts_by_clicks", "clicks", "link_id"),
    **TABLE_OPTIONS,
)

# The lists that a link is on: its tags, a domain other than the default, and the archive. A row
# repeats what lists are sorted by, so that any page is one stretch of an index.
link_labels = sa.Table(
    "link_labels",
    metadata,
    sa.Column("link_id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("label", exact_text(255), primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("clicks", sa.BigInteger, nullable=False),
    sa.Index("link_labels_by_age", "label", "created_at", "link_id"),
    sa.Index("link_labels_by_clicks", "label", "clicks", "link_id"),
    sqlite_with_rowid=False,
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
    **TABLE_OPTIONS,
)

changes = sa.Table(
    "changes",
    metadata,
    sa.Column("position", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("made_at", sa.Double, nullable=False),
    sa.Column("domain_id", sa.Integer, nullable=False),
    sa.Column("code", exact_text(64), nullable=False),
    **TABLE_OPTIONS,
)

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

secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("value", binary(32), nullable=False),
    sa.Column("expires_at", sa.Double),
    **TABLE_OPTIONS,
)
