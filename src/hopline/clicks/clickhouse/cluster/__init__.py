"""Spreads clicks over the shards of a ClickHouse cluster.

Each shard stands alone: it has all of Hopline's tables, with its own clicks, totals and feed, and
Hopline writes to it directly. Only the first shard has rows in the mirror and in the placements.
Reports run there, and read all shards through a `Distributed` table beside each table.

`topology` reads and checks the cluster's members, `shard` talks to one shard's replicas,
`placement` picks a click's shard, and `cluster` ties these together. `store` writes clicks, and
`health` describes the servers.
"""
