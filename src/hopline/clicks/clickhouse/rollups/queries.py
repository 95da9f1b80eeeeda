"""Answers from the builds of a plan, together with the single clicks that are in none of them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.filtering import (
    IS_PERSON,
    MAX_LISTED_LINKS,
    FilteredQuery,
    is_one_of,
    step_of,
)
from hopline.clicks.clickhouse.groups import CLICKS_BY_LINK, COUNTS, grouped_clicks, largest_groups
from hopline.clicks.clickhouse.rollups.plan import Plan, is_still_valid, plan_for
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    LINK_ROLLUPS,
    VISITOR_ROLLUPS,
    VISITOR_SKETCH,
)
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import HOUR

T = TypeVar("T")

# How often a report is planned before it gives up on builds that keep being replaced.
MAX_ATTEMPTS = 3
# For each row of the top links, this many links are looked at as candidates.
CANDIDATES_FOR_A_ROW = 4
SPARE_CANDIDATES = 100  # for ties, when few rows are asked for

_IS_WHOLE = "build IN (SELECT build FROM given WHERE is_whole = 1)"
_IS_CUT = "build IN (SELECT build FROM given WHERE is_whole = 0)"


class RolledQuery:
    """Runs queries on a plan. In them, the view `filtered` has only the clicks outside its spans.

    A filter may name one link or all. For `trends`, it may name several.
    """

    def __init__(self, server: ClickHouse, click_filter: ClickFilter, plan: Plan) -> None:
        self._server = server
        self._filter = click_filter
        self._plan = plan

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        plan = self._plan
        given = {
            "build": [build.id for build in plan.builds],
            "is_whole": [1] * len(plan.whole_builds) + [0] * len(plan.cut_builds),
        }
        view = FilteredQuery(self._server, self._filter).view(plan.is_rest)
        return self._server.rows(f"{view} {query}", given=given)

    def groups(self, top: int) -> Sequence[Sequence[Any]]:
        """Return the rows of `largest_groups`, without visitors."""
        is_one_link = self._filter.is_one_link
        counts = ("weight", "bots", "without_details", "summarised_visitors")
        parts = [
            f"SELECT kind, number, name, {', '.join(f'sum({each})' for each in counts)} "
            f"FROM {self._rollup(BREAKDOWN_ROLLUPS)} GROUP BY kind, number, name"
        ]
        is_wanted = "1"
        if not is_one_link:
            is_read = "1"
            if candidates := self._candidates(top):
                is_wanted = f"kind != 'part' OR {is_one_of('number', candidates)}"
                sometimes = [link_id for link_id, always in candidates.items() if not always]
                is_read = (
                    f"(is_leader = 1 AND {is_one_of('link_id', candidates)} "
                    f"OR is_leader = 0 AND {is_one_of('link_id', sometimes)})"
                )
            links = self._rolled_links(is_read)
            parts.append(f"SELECT 'part', link_id, '', of_link, 0, 0, 0 FROM ({links})")
        single = (
            f"SELECT kind, number, name, {', '.join(COUNTS)} "
            f"FROM ({grouped_clicks('arm' if is_one_link else 'link_id')}) WHERE {is_wanted}"
        )
        return self.rows(largest_groups(" UNION ALL ".join([single, *parts]), top, is_one_link))

    def estimate_visitors(self) -> int:
        """Estimate the visitors of the clicks that have not been summarised."""
        [(visitors,)] = self.rows(f"""
            SELECT {VISITOR_SKETCH}Merge(part) FROM (
                SELECT {VISITOR_SKETCH}State(visitor) AS part FROM filtered WHERE {IS_PERSON}
                UNION ALL
                SELECT {VISITOR_SKETCH}MergeState(sketch) FROM {self._rollup(VISITOR_ROLLUPS)}
            )""")
        return int(visitors)

    def bots(self) -> int:
        [(bots,)] = self.rows(f"""
            SELECT sum(part) FROM (
                SELECT sum(bots) AS part FROM filtered
                UNION ALL SELECT sum(bots) FROM {self._rollup(BREAKDOWN_ROLLUPS)}
            )""")
        return int(bots)

    def clicks_by_link(self) -> str:
        """Return a query for `link_id` and `of_link`. A link may have several rows to add up."""
        return f"{CLICKS_BY_LINK} UNION ALL {self._rolled_links('1')}"

    def trends(self, grain: int) -> Sequence[Sequence[Any]]:
        """Return rows of a link, a second and clicks, in steps of a multiple of `STEP`."""
        second = f"first_hour * {HOUR} + quarter * {STEP}"
        return self.rows(f"""
            SELECT link_id, {step_of(grain)} AS step, sum(clicks) FROM filtered
            GROUP BY link_id, step
            UNION ALL
            SELECT link_id, intDiv({second}, {grain}) * {grain} AS step, sum(in_step)
            FROM {self._server.source(LINK_ROLLUPS)}
            ARRAY JOIN steps AS quarter, step_clicks AS in_step
            WHERE build IN (SELECT build FROM given) AND ({self._plan.is_in_spans(second)})
                AND {is_one_of("link_id", self._filter.link_ids or ())}
            GROUP BY link_id, step""")

    def _rollup(self, table: str) -> str:
        """Return the `FROM` and `WHERE` clauses for the plan's rows of breakdowns or visitors."""
        return (
            f"{self._server.source(table)} WHERE link_id = {self._plan.link_id:d} AND ("
            f"is_whole = 1 AND {_IS_WHOLE} "
            f"OR is_whole = 0 AND {_IS_CUT} AND ({self._plan.is_in_spans('step')}))"
        )

    def _rolled_links(self, condition: str, more_columns: str = "") -> str:
        """Return a query for the clicks that builds hold of the links which meet a condition."""
        is_in_spans = self._plan.is_in_spans(f"first_hour * {HOUR} + quarter * {STEP}")
        in_spans = f"arraySum((n, quarter) -> if({is_in_spans}, n, 0), step_clicks, steps)"
        return " UNION ALL ".join(
            f"SELECT link_id, sum({clicks}) AS of_link{more_columns} "
            f"FROM {self._server.source(LINK_ROLLUPS)} WHERE {is_read} AND {condition} "
            "GROUP BY link_id HAVING of_link > 0"
            for clicks, is_read, builds in [
                ("clicks", _IS_WHOLE, self._plan.whole_builds),
                (in_spans, _IS_CUT, self._plan.cut_builds),
            ]
            if builds
        )

    def _candidates(self, top: int) -> dict[int, bool] | None:
        """Return links among which the `top` most clicked must be, or None if any link may be.

        Each link's value says whether it is known to be a leader wherever it has clicks.

        Only the builds' leaders are read. Where a link is no leader, it has at most the build's
        cutoff, which gives an upper bound on its clicks. If `top` links are sure to have more than
        that, the link is no candidate. This fails only if clicks are spread evenly over many links.
        """
        unseen = sum(build.cutoff for build in self._plan.builds)
        limit = CANDIDATES_FOR_A_ROW * top + SPARE_CANDIDATES
        bounds = self.rows(f"""
            SELECT link_id, sum(of_link) AS at_least, at_least + {unseen} - sum(seen) AS at_most
            FROM (
                SELECT link_id, sum(clicks) AS of_link, 0 AS seen FROM filtered GROUP BY link_id
                UNION ALL {self._rolled_links("is_leader = 1", ", sum(cutoff)")}
            ) GROUP BY link_id ORDER BY at_most DESC LIMIT {limit:d}""")
        if len(bounds) < top:
            return None
        needed = sorted(at_least for _, at_least, _ in bounds)[-top]
        if unseen >= needed or (len(bounds) == limit and bounds[-1][2] >= needed):
            return None
        return {link_id: least == most for link_id, least, most in bounds if most >= needed}


def from_rollups(
    server: ClickHouse, click_filter: ClickFilter, link_id: int, read: Callable[[RolledQuery], T]
) -> T | None:
    """Return what `read` makes of the rollups, or None if single clicks must answer.

    Only the builds in which `link_id` is busy are used or, if it is 0, all builds.
    """
    if len(click_filter.link_ids or ()) > MAX_LISTED_LINKS:
        return None
    for _ in range(MAX_ATTEMPTS):
        if not (plan := plan_for(server, click_filter, link_id)):
            break
        answer = read(RolledQuery(server, click_filter, plan))
        if is_still_valid(server, plan):
            return answer
    return None
