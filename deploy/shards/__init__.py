"""A tool that spreads the `links` table over several database servers.

docs/how-to/shard-the-database.md says how to run it. Hopline connects to one server, the
coordinator, which forwards queries to the shards. The indexes of tags and owners stay on the
coordinator, and take a few small rows for each link. A page of links fetches about a page from each
shard. A step of a search looks at 10,000 links. It is slowest within a tag or an owner's links, or
when sorted by clicks, because the coordinator then sends the links' ids to the shards.

If you write a migration: it runs on the coordinator, where it adds columns and non-unique indexes
as on any database. `--upgrade` gives the shards whatever `storage/schema.py` has and they lack. A
new column must be nullable or have a server default, because older processes keep inserting without
it. To drop or change a column, this tool would need a further step.

Other engines are untried. These notes come from their manuals:

- Citus would need `create_distributed_table('links', 'code')` after the first start. The primary
  key holds the code, as Citus requires. It allows `SELECT … FOR UPDATE` on one shard only, so the
  archive's search for ended links would have to change.
- Vitess would need `links` in a sharded keyspace with a hash vindex on `code`, and the other tables
  in an unsharded one. Writes span both, so `transaction_mode` must be `multi` or `twopc`, and the
  change feed must not show a change before its shard does.
- TiDB spreads tables by itself. It would need a `mysql://` URL without HOPLINE_PARTITIONED, and
  pessimistic transactions. It has `utf8mb4_bin` and `GET_LOCK`, but waits an hour at most for that
  lock, which limits the wait for another process's migration.
"""
