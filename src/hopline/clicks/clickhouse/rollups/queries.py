"""Answers from the builds of a plan, together with the single clicks that are in none of them."""

from collections.abc import Callable, Sequence
from typing import Any

from hopline.clicks.clickhouse.database import ClickHouse, T
from hopline.clicks.clickhouse.filtering import (
    IS_PERSON,
    MAX_LISTED_LINKS,
    FilteredQuery,
    is_one_of,
    step_of,
    time_conditions,
)
from hopline.clicks.clickhouse.groups import CLICKS_BY_LINK, COUNTS, grouped_clicks, largest_groups
from hopline.clicks.clickhouse.labels import IS_A_TAG, mirror_rows
from hopline.clicks.clickhouse.rollups.plan import Plan, is_within, plan_for, while_valid
from hopline.clicks.clickhouse.tables import (
    BREAKDOWN_ROLLUPS,
    COPIED_COLUMNS,
    LINK_ROLLUPS,
    TIMELINES,
    VISITOR_ROLLUPS,
    VISITOR_SKETCH,
)
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import HOUR

# For each row of the top links, this many links are looked at as candidates.
CANDIDATES_FOR_A_ROW = 4
SPARE_CANDIDATES = 100  # for ties, when few rows are asked for

_IS_WHOLE = "build IN (SELECT build FROM given WHERE is_whole = 1)"
_IS_CUT = "build IN (SELECT build FROM given WHERE is_whole = 0)"
# The second at which a `quarter` among the `steps` of a link's rollup begins.
_ITS_SECOND = f"first_hour * {HOUR} + quarter * {STEP}"

# Timelines lack the clicks of busy links, and those are quick to find among the single ones.
_IS_BUSY = "link_id IN (SELECT busy_link FROM given)"
_WITH_TIMELINES = f"""
WITH filtered AS (
    SELECT {COPIED_COLUMNS} FROM ({{single}})
    UNION ALL
    SELECT {COPIED_COLUMNS} FROM {{timelines}} WHERE {_IS_CUT} AND {{is_in_ends}} AND NOT {_IS_BUSY}
)"""


class RolledQuery:
    """Runs queries on a plan. In them, the view `filtered` has only the clicks outside its spans.

    A filter may name one link or all. For `trends`, it may name several. The table `given` lists
    the plan's builds.
    """

    def __init__(
        self, server: ClickHouse, click_filter: ClickFilter, plan: Plan, link_id: int
    ) -> None:
        """`link_id` is the link whose breakdowns and visitors are read, or 0 for all links."""
        self._link_id = link_id
        self._server = server
        self._filter = click_filter
        self._plan = plan

    def rows(self, query: str, with_ends: bool = True) -> Sequence[Sequence[Any]]:
        """Run a query. Without `with_ends`, `filtered` also lacks the clicks of the plan's ends."""
        plan, clicks = self._plan, FilteredQuery(self._server, self._filter)
        given = {
            "build": [build.id for build in plan.builds],
            "is_whole": [1] * len(plan.whole_builds) + [0] * len(plan.cut_builds),
            "generation": [build.generation for build in plan.builds],
        }
        if not with_ends:
            view = clicks.view(plan.is_rest(plan.ends))
        elif self._filter.link_ids is None and (ends := plan.timeline_ends):
            busy_links = {link_id for each in plan.builds_in(ends) for link_id in each.busy_links}
            given["busy_link"] = list(busy_links)
            in_ends = [
                f"({is_within(ends, has_days=False)})",
                *time_conditions(self._filter, has_days=False),
            ]
            view = _WITH_TIMELINES.format(
                single=clicks.select(f"{plan.is_rest(ends)} OR {_IS_BUSY} AND ({is_within(ends)})"),
                timelines=self._server.source(TIMELINES),
                is_in_ends=" AND ".join(in_ends),
            )
        else:
            view = clicks.view(plan.is_rest())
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

    def clicks_of_tagged_links(self, generation: int) -> str:
        """Return a query for `link_id` and `of_link`, for at least the links that have a tag now.

        A link may have several rows to add up.
        """
        may_be_tagged = f"""(
            is_tagged = 1
            OR build IN (SELECT build FROM given WHERE generation != {generation:d})
            OR link_id IN (
                SELECT link_id FROM {mirror_rows(self._server, generation)}
                AND {IS_A_TAG} AND {self._plan.may_have_changed}
            )
        )"""
        return f"{CLICKS_BY_LINK} UNION ALL {self._rolled_links(may_be_tagged)}"

    def trends(self, grain: int) -> Sequence[Sequence[Any]]:
        """Return rows of a link, a second and clicks, in steps of a multiple of `STEP`."""
        return self.rows(f"""
            SELECT link_id, {step_of(grain)} AS step, sum(clicks) FROM filtered
            GROUP BY link_id, step
            UNION ALL
            SELECT link_id, intDiv({_ITS_SECOND}, {grain}) * {grain} AS step, sum(in_step)
            FROM {self._server.source(LINK_ROLLUPS)}
            ARRAY JOIN steps AS quarter, step_clicks AS in_step
            WHERE build IN (SELECT build FROM given) AND ({self._plan.is_in_spans(_ITS_SECOND)})
                AND {is_one_of("link_id", self._filter.link_ids or ())}
            GROUP BY link_id, step""")

    def _rollup(self, table: str) -> str:
        """Return the `FROM` and `WHERE` clauses for the plan's rows of breakdowns or visitors."""
        return (
            f"{self._server.source(table)} WHERE link_id = {self._link_id:d} AND ("
            f"is_whole = 1 AND {_IS_WHOLE} "
            f"OR is_whole = 0 AND {_IS_CUT} AND ({self._plan.is_in_spans('step')}))"
        )

    def _rolled_links(self, condition: str) -> str:
        """Return a query for the clicks that builds hold of the links which meet a condition."""
        rows = self._link_rows(condition)
        return (
            f"SELECT link_id, sum(in_spans) AS of_link FROM ({rows}) "
            "GROUP BY link_id HAVING of_link > 0"
        )

    def _link_rows(self, condition: str) -> str:
        """Return a query for links' clicks `in_spans` and `in_ends`, in a row for each build."""
        in_spans, in_ends = (
            f"arraySum((n, quarter) -> if({is_in(_ITS_SECOND)}, n, 0), step_clicks, steps)"
            for is_in in (self._plan.is_in_spans, self._plan.is_in_ends)
        )
        return " UNION ALL ".join(
            f"SELECT link_id, cutoff, {counts} FROM {self._server.source(LINK_ROLLUPS)} "
            f"WHERE {is_read} AND {condition}"
            for counts, is_read, builds in [
                ("clicks AS in_spans, 0 AS in_ends", _IS_WHOLE, self._plan.whole_builds),
                (f"{in_spans} AS in_spans, {in_ends} AS in_ends", _IS_CUT, self._plan.cut_builds),
            ]
            if builds
        )

    def _candidates(self, top: int) -> dict[int, bool] | None:
        """Return links among which the `top` most clicked must be, or None if any link may be.

        Each link's value says whether it is known to be a leader wherever it has clicks.

        Only the builds' leaders are read. Where a link is no leader, it has at most the build's
        cutoff, and in the range's ends at most the clicks of those whole steps. That gives an upper
        bound on its clicks. If `top` links are sure to have more, the link is no candidate. This
        fails only if clicks are spread evenly over many links.
        """
        cutoffs = sum(build.cutoff for build in self._plan.builds)
        limit = CANDIDATES_FOR_A_ROW * top + SPARE_CANDIDATES
        query = f"""
            SELECT link_id, sum(in_spans) AS at_least, {cutoffs} - sum(cutoff) AS unseen,
                at_least + sum(in_ends) + unseen AS at_most
            FROM (
                SELECT link_id, 0 AS cutoff, sum(clicks) AS in_spans, 0 AS in_ends
                FROM filtered GROUP BY link_id
                UNION ALL {self._link_rows("is_leader = 1")}
            ) GROUP BY link_id ORDER BY at_most DESC LIMIT {limit:d}"""
        if len(bounds := self.rows(query, with_ends=False)) < top:
            return None
        needed = sorted(at_least for _, at_least, *_ in bounds)[-top]
        if cutoffs >= needed or (len(bounds) == limit and bounds[-1][-1] >= needed):
            return None
        return {link_id: not unseen for link_id, _, unseen, at_most in bounds if at_most >= needed}


def from_rollups(
    server: ClickHouse, click_filter: ClickFilter, link_id: int, read: Callable[[RolledQuery], T]
) -> T | None:
    """Return what `read` makes of the rollups, or None if single clicks must answer.

    Only the builds in which `link_id` is busy are used or, if it is 0, all builds.
    """
    if len(click_filter.link_ids or ()) > MAX_LISTED_LINKS:
        return None
    return while_valid(
        server,
        lambda: plan_for(server, click_filter, link_id),
        lambda plan: read(RolledQuery(server, click_filter, plan, link_id)),
    )
