"""Splits the table `links` into the partitions of PostgreSQL or MySQL."""

import sqlalchemy as sa

from hopline.storage.schema import links

POSTGRES_PARTITIONS = 16
# The hash of MySQL and MariaDB is uneven for an even number of partitions. Of 16,000 links, each of
# 16 partitions held 654 to 2,116 random codes, or 493 to 3,428 sequential ones. Each of 17 held 891
# to 985, or 889 to 1,004.
MYSQL_PARTITIONS = 17


def partition(connection: sa.Connection) -> None:
    """Split the empty `links` table by a hash of the code, with the engine's own partitions."""
    if connection.dialect.name != "postgresql":
        connection.exec_driver_sql(
            f"ALTER TABLE links PARTITION BY KEY (code) PARTITIONS {MYSQL_PARTITIONS}"
        )
        return
    parent = links.to_metadata(sa.MetaData())
    parent.dialect_kwargs["postgresql_partition_by"] = "HASH (code)"
    links.drop(connection)
    parent.create(connection)
    for number in range(POSTGRES_PARTITIONS):
        connection.exec_driver_sql(
            f"CREATE TABLE links_{number} PARTITION OF links "
            f"FOR VALUES WITH (MODULUS {POSTGRES_PARTITIONS}, REMAINDER {number})"
        )


def is_partitioned(connection: sa.Connection) -> bool:
    """Return whether `links` is partitioned. Shards count as partitions."""
    query = (
        "SELECT 1 FROM pg_partitioned_table WHERE partrelid = to_regclass('links')"
        if connection.dialect.name == "postgresql"
        else "SELECT partition_name FROM information_schema.partitions "
        "WHERE table_schema = DATABASE() AND table_name = 'links' LIMIT 1"
    )
    return connection.exec_driver_sql(query).scalar() is not None
