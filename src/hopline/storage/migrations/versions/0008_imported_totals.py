"""Add the index with which a report sums imported totals without reading every link's total."""

import sqlalchemy as sa

from hopline.storage.migrations.steps import create_index

revision = "0008"
down_revision = "0007"

_IS_IMPORTED = sa.text("imported_clicks > 0")


def upgrade() -> None:
    create_index(
        "link_counts_by_imported",
        "link_counts",
        "imported_clicks",
        sqlite_where=_IS_IMPORTED,
        postgresql_where=_IS_IMPORTED,
    )
