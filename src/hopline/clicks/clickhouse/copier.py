"""Passes the totals that have changed in ClickHouse on to the links database, in bounded steps.

A row of `hopline_sums` marks the last sum that the links database has whole. The links that later
sums have raised are walked in the order of their ids, and each step records in that row how far it
got. While a walk takes several steps, half of each goes to the largest totals that have risen since
the step before. That keeps the top of a list by clicks current.
"""

from functools import partial
from typing import NamedTuple

from more_itertools import sliced

from hopline.clicks.clickhouse.database import ClickHouse, Columns
from hopline.clicks.clickhouse.tables import PARTITION_SUMS, SUMS, TOTALS
from hopline.clicks.ports import TOTALS_PAGE, TotalsPage, TotalsReceiver, pages_of_totals

_CHANGED = f"""
SELECT max(from_batches) + max(from_tallies) AS total, link_id FROM {TOTALS}
WHERE last_sum > {{copied:UInt64}} AND link_id > {{after:Int64}}
GROUP BY link_id HAVING total > 0 ORDER BY link_id LIMIT {{limit:UInt64}}
SETTINGS optimize_aggregation_in_order = 1
"""

# Without grouping, this needs memory only for its result. A link may then come several times.
_LARGEST = f"""
SELECT from_batches + from_tallies AS total, link_id FROM {TOTALS}
WHERE last_sum > {{seen:UInt64}} AND total > 0 ORDER BY total DESC LIMIT {{limit:UInt64}}
"""

_WALK = f"SELECT max(marks) FROM {SUMS} WHERE is_copied = 1 AND number = {{copied:UInt64}}"


class _Walk(NamedTuple):
    """How far the totals have been copied since the last sum that the links database has whole."""

    goal: int  # the sum that it will have whole when this walk ends
    after: int  # the id of the last link that has been copied
    seen: int  # the last sum that was finished at that time


class TotalsCopier:
    """Copies changed totals. Any process can make the next step, or repeat one."""

    def __init__(self, server: ClickHouse) -> None:
        self._server = server

    def copy(self, receive: TotalsReceiver, most: int | None, copied: int, finished: int) -> bool:
        """Pass on totals that the sums after `copied` have raised. Return whether more wait."""
        if most is None:
            for page in pages_of_totals(partial(self._changed, copied)):
                receive(page)
            self._mark_copied(copied, finished)
            return False
        [(recorded,)] = self._server.rows(_WALK, {"copied": copied})
        walk = _Walk(*recorded) if recorded else _Walk(finished, -1, copied)
        totals = self._changed(copied, walk.after, most + 1)
        if len(totals) <= most:
            _pass_on(totals, receive)
            self._mark_copied(copied, walk.goal)
            return finished > walk.goal
        in_turn = totals[: most - most // 2]
        largest = self._server.rows(_LARGEST, {"seen": walk.seen, "limit": most // 2})
        _pass_on(in_turn + [(total, link_id) for total, link_id in largest], receive)
        self._record(copied, _Walk(walk.goal, after=in_turn[-1][1], seen=finished))
        return True

    def _changed(self, copied: int, after: int, limit: int) -> TotalsPage:
        rows = self._server.rows(_CHANGED, {"copied": copied, "after": after, "limit": limit})
        return [(total, link_id) for total, link_id in rows]

    def _mark_copied(self, before: int, number: int) -> None:
        """Record that the links database has a sum whole, and drop the sums long before it."""
        self._record(number, None)
        if (partition := number // PARTITION_SUMS) > before // PARTITION_SUMS:
            is_old = f"number < {(partition - 1) * PARTITION_SUMS:d}"
            for old in self._server.partitions(SUMS, is_old):
                self._server.run(f"ALTER TABLE {SUMS} DROP PARTITION {old:d}")

    def _record(self, copied: int, walk: _Walk | None) -> None:
        columns: Columns = {
            "number UInt64": [copied],
            "is_copied UInt8": [1],
            "marks Array(Int64)": [list(walk or ())],
        }
        self._server.insert(SUMS, columns)


def _pass_on(totals: TotalsPage, receive: TotalsReceiver) -> None:
    """Pass on each link's largest total, in the order of the links' ids."""
    by_link = {link_id: total for total, link_id in sorted(totals)}
    for page in sliced([(by_link[each], each) for each in sorted(by_link)], TOTALS_PAGE):
        receive(page)
