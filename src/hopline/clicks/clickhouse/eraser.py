"""Removes erased links from ClickHouse.

A writer drops the clicks of the links in `hopline_erased_links`. It can have checked that list just
before a link was added, though, and insert only after the sweep. Each link is therefore swept a
second time, when every such insert has ended or timed out. Reports leave the links out throughout.
"""

from collections.abc import Collection, Sequence

from hopline.clicks.clickhouse.database import QUERY_TIMEOUT, ClickHouse
from hopline.clicks.clickhouse.rollups.builder import RollupBuilder
from hopline.clicks.clickhouse.rollups.periods import Periods
from hopline.clicks.clickhouse.tables import (
    ARRIVALS,
    CLICKS,
    CONVERSIONS,
    ERASED_LINKS,
    MIRRORED_LINKS,
    NO_LINK,
    NOTES,
    TALLIES,
    TOTALS,
)
from hopline.clicks.clickhouse.totals import Notes, Totals
from hopline.core.clock import Clock

# The ids are written into the SQL, which ClickHouse limits to 256 KiB.
MAX_LINKS_IN_A_SWEEP = 10_000
# Up to this many erased links, fetching them all is cheaper than sending a round's links.
MAX_FETCHED = 20_000
SWEEPS = 2
SECOND_SWEEP_AFTER = 5 * QUERY_TIMEOUT

# The link of a row of `hopline_clicks`. An import mark from `hopline copy` has it in `visitor`.
LINK_OF_ROW = f"if(link_id = {NO_LINK}, visitor, link_id)"

_DUE = f"""
SELECT DISTINCT link_id FROM {ERASED_LINKS} FINAL
WHERE sweeps < {SWEEPS} AND due <= {{now:UInt64}} ORDER BY sweeps LIMIT {MAX_LINKS_IN_A_SWEEP}
"""
# The rows are replaced and not deleted, because they also lead to other links' clicks.
_ARRIVALS_WITHOUT = f"""
INSERT INTO {ARRIVALS} WITH {{ids}} AS erased
SELECT number, delivery, first_hour, last_hour, arrayFilter(id -> NOT has(erased, id), link_ids)
FROM {ARRIVALS} WHERE hasAny(link_ids, erased)
"""
_NOTE_SWEEP = f"""
INSERT INTO {ERASED_LINKS} SELECT generation, link_id, sweeps + 1, {{due}}
FROM {ERASED_LINKS} FINAL WHERE link_id IN {{ids}} AND sweeps < {SWEEPS}
"""


class ClickHouseEraser:
    """Implements `ClickEraser` on ClickHouse. Only partitions that hold a link are rewritten."""

    def __init__(self, server: ClickHouse, clock: Clock) -> None:
        self._server = server
        self._clock = clock

    def due(self) -> Sequence[int]:
        return [link_id for (link_id,) in self._server.rows(_DUE, {"now": int(self._clock())})]

    def erase(self, link_ids: Sequence[int]) -> None:
        ids = f"[{','.join(f'{each:d}' for each in link_ids)}]"
        self._server.on_each_shard(lambda shard: self._sweep(shard, ids))
        _delete(self._server, CONVERSIONS, f"link_id IN {ids}")
        # A row without labels stays, because it hides the older rows of its code.
        _delete(self._server, MIRRORED_LINKS, f"link_id IN {ids} AND notEmpty(labels)")
        self._server.run(_NOTE_SWEEP.format(ids=ids, due=int(self._clock() + SECOND_SWEEP_AFTER)))

    def _sweep(self, shard: ClickHouse, ids: str) -> None:
        """Remove the links' clicks from one shard, with all that was derived from them."""
        # Only the clicks tell which rollups count the links. Any later build leaves them out.
        hours = shard.rows(f"SELECT DISTINCT hour FROM {CLICKS} WHERE link_id IN {ids}")
        Periods(shard, self._clock).touch([hour for (hour,) in hours])
        RollupBuilder(shard, self._clock).drop_outdated()
        _delete(shard, CLICKS, f"link_id IN {ids}")
        _delete(shard, CLICKS, f"link_id = {NO_LINK} AND visitor IN {ids}")
        # A waiting note would bring a total back. One that is done loses its links when it merges.
        Totals(shard, Notes(shard, self._clock)).add_up()
        for partition in shard.partitions(NOTES, f"hasAny(link_ids, {ids})"):
            shard.run(f"OPTIMIZE TABLE {NOTES} PARTITION {partition:d} FINAL")
        if partitions := shard.partitions(ARRIVALS, f"hasAny(link_ids, {ids})"):
            shard.run(_ARRIVALS_WITHOUT.format(ids=ids))
        for partition in partitions:
            shard.run(f"OPTIMIZE TABLE {ARRIVALS} PARTITION {partition:d} FINAL")
        for table in (TALLIES, TOTALS):
            if shard.rows(f"SELECT 1 FROM {table} WHERE link_id IN {ids} LIMIT 1"):
                shard.run(f"ALTER TABLE {table} DELETE WHERE link_id IN {ids}")


def _delete(server: ClickHouse, table: str, condition: str) -> None:
    for partition in server.partitions(table, condition):
        server.run(f"ALTER TABLE {table} DELETE IN PARTITION {partition:d} WHERE {condition}")


def refuse_clicks(server: ClickHouse, generation: int, link_ids: Sequence[int]) -> None:
    """Add links to the list of erased ones."""
    if link_ids:
        generations = [generation] * len(link_ids)
        server.insert(ERASED_LINKS, {"generation Int64": generations, "link_id Int64": link_ids})


def erased_among(server: ClickHouse, link_ids: Collection[int]) -> set[int]:
    """Return those of the links that have been erased."""
    [(erased,)] = server.rows(f"SELECT groupArray({MAX_FETCHED + 1})(link_id) FROM {ERASED_LINKS}")
    if len(erased) <= MAX_FETCHED:
        return set(erased).intersection(link_ids) if erased else set()
    query = f"SELECT link_id FROM {ERASED_LINKS} WHERE link_id IN given"
    return {link_id for (link_id,) in server.rows(query, given={"link_id": list(set(link_ids))})}
