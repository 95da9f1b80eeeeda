"""Finds a visit's link in an edge's memory, in Redis or in a database, and keeps them in step.

`LinkCache` in `service.py` is the entry point. It tries these tiers in order:

1. The edge's own memory (`memory.py`).
2. A Bloom filter (`bloom/`), which answers for most unknown codes.
3. Redis, also called the shared cache (`redis.py`), if it is configured.
4. The database's replicas (`store.py`), if there are any.
5. The primary database (`store.py`).

`loaders.py` queues and batches the reads of the last three. The change feed tells an edge which
links to drop from memory, and whether a row from Redis or a replica is still current. The worker
writes changes to Redis (`jobs.py`), and edges add what they had to load from a database
(`backfill.py`).
"""
