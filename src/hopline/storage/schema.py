"""The tables of the links database, alike on SQLite, PostgreSQL and MySQL.

`links` can be sharded by code: its only unique key starts with the code, and no table has a
foreign key. Times are seconds since 1970.
"""

import sqlalchemy as sa

from hopline.storage.columns import ROW_ID, TABLE_OPTIONS, binary, exact_text

metadata = sa.MetaData()

links = sa.Table(
    "links",
    metadata,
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

# Apart from `links`, so that a click rewrites a few bytes and never a row that redirects read.
link_counts = sa.Table(
    "link_counts",
    metadata,
    sa.Column("link_id", ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("clicks", sa.BigInteger, nullable=False),
    sa.Index("link_counts_by_clicks", "clicks", "link_id"),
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

secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("name", exact_text(64), primary_key=True),
    sa.Column("value", binary(32), nullable=False),
    sa.Column("expires_at", sa.Double),
    **TABLE_OPTIONS,
)
