"""Rollups, which spare reports from reading every click.

A period is a UTC day or an hour. Once a period has ended and nobody writes to it, a worker counts
its clicks and stores the counts under a random id. That is a build. A build is never added to: a
late, imported, summarised or erased click makes it outdated, and the period is built again. So a
repeated batch, a killed worker or two workers at once cannot make a count wrong.

- `periods` records the writes to each period, and says which builds are current.
- `builder` decides what to build and deletes outdated builds, and `counting` writes their rows.
- `plan` divides a report's range between builds and single clicks.
- `queries` reads both for all links or a busy one, and `grouped` for a team, tag or campaign.

Every shard has its own periods and builds.
"""
