"""Divides a report's range between the builds of all shards, and single clicks.

Builds serve the steps, which are quarters of an hour, for which every shard either has a current
build or has no clicks. The rest is read from `hopline_clicks`. A step that is only partly in the
range is an end, and needs single clicks too, which a build's timeline may have.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from more_itertools import chunked

from hopline.clicks.clickhouse.database import ClickHouse, T
from hopline.clicks.clickhouse.eraser import SWEEPS
from hopline.clicks.clickhouse.filtering import MAX_LISTED_LINKS, time_conditions
from hopline.clicks.clickhouse.rollups.periods import (
    NO_GENERATION,
    Overview,
    Period,
    UsableBuild,
    are_current,
    overview,
)
from hopline.clicks.clickhouse.tables import CLICKS, ERASED_LINKS
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import MICROSECONDS, microseconds

# Spans are written into the SQL, so only this many of the longest are served by builds.
MAX_SPANS = 100
# So are the mirror's positions at which builds were made. Neighbours are joined to keep this many.
MAX_MARKS = 32
# How often a report is planned before it gives up on builds that keep being replaced.
MAX_ATTEMPTS = 3

_STEP = STEP * MICROSECONDS
_END_OF_TIME = _STEP * 10**9


class Span(NamedTuple):
    """A range of seconds. Its end is exclusive."""

    start: int
    end: int


@dataclass(frozen=True)
class Plan:
    """The builds that a report reads, and the spans of time for which it reads them."""

    spans: Sequence[Span]
    whole_builds: Sequence[UsableBuild]  # those that lie within a span
    cut_builds: Sequence[UsableBuild]  # those of which only some steps are in spans or ends
    ends: Sequence[Span]  # the steps that are only partly in the range, if builds have them
    around: Span  # the range, widened to whole steps

    @property
    def builds(self) -> list[UsableBuild]:
        return [*self.whole_builds, *self.cut_builds]

    @property
    def timeline_ends(self) -> list[Span]:
        """The ends for which every build has a timeline."""
        return [
            end for end in self.ends if all(each.has_timeline for each in self.builds_in([end]))
        ]

    @property
    def may_have_changed(self) -> str:
        """SQL on a link's `link_id` and `version`, for whether a build may have other labels."""
        labelled = (build for build in self.builds if build.generation != NO_GENERATION)
        marks = sorted({(build.last_link, build.mirrored_to) for build in labelled})
        runs = chunked(marks, len(marks) // MAX_MARKS + 1)
        conditions = (
            f"link_id <= {run[-1][0]:d} AND version > {min(position for _, position in run):d}"
            for run in runs
        )
        return f"({' OR '.join(conditions) or 0})"

    def is_rest(self, also_without: Sequence[Span] = ()) -> str:
        """Return the SQL condition that a click is in no span, nor in some further ones."""
        return is_within(_without(self.around, [*self.spans, *also_without]))

    def builds_in(self, spans: Sequence[Span]) -> list[UsableBuild]:
        """Return the builds that share time with some sorted spans."""
        return [build for build in self.builds if _overlap(spans, build.period)]

    def is_in_spans(self, second: str) -> str:
        """Return the SQL condition that a second is in one of the spans."""
        return _is_in(self.spans, second)

    def is_in_ends(self, second: str) -> str:
        """Return the SQL condition that a second is in one of the ends."""
        return _is_in(self.ends, second)


def plan_for(server: ClickHouse, click_filter: ClickFilter, link_id: int) -> Plan | None:
    """Plan a report on the counts that builds have of a busy link, or with link 0 of all links.

    Returns None if no build helps.
    """
    has_details = click_filter.filters or click_filter.rules or click_filter.arm is not None
    if has_details or click_filter.labels or len(click_filter.erased_ids) > MAX_LISTED_LINKS:
        return None
    first, end = _bounds(click_filter)
    whole_steps = Span(-(-first // _STEP) * STEP, end // _STEP * STEP)
    is_useful = f"has(build.busy_links, {link_id:d})" if link_id else "1"
    return _plan(server, click_filter, whole_steps, is_useful)


def plan_for_groups(server: ClickHouse, click_filter: ClickFilter) -> Plan | None:
    """Plan a report on the builds' copies of single clicks, which also serve parts of a step."""
    assert click_filter.labels is not None
    is_useful = f"build.generation = {click_filter.labels.generation:d}"
    return _plan(server, click_filter, _steps_around(click_filter), is_useful)


def while_valid(
    server: ClickHouse, make_plan: Callable[[], Plan | None], read: Callable[[Plan], T | None]
) -> T | None:
    """Return what `read` makes of a plan, or None if single clicks must answer.

    If one of the builds is outdated meanwhile, it may have lost rows, so the report starts again.
    """
    for _ in range(MAX_ATTEMPTS):
        if not (plan := make_plan()) or (answer := read(plan)) is None:
            break
        if are_current(server, plan.builds):
            return answer
    return None


def _plan(
    server: ClickHouse, click_filter: ClickFilter, wanted: Span, is_useful: str
) -> Plan | None:
    if wanted.start >= wanted.end:
        return None
    around, is_group = _steps_around(click_filter), click_filter.labels is not None
    uses_copies = is_group or wanted != around
    shards = server.on_each_shard(lambda shard: overview(shard, *around, is_useful, uses_copies))
    builds = [build for shard in shards if shard for build in shard.builds]
    if not (builds and all(shards)):
        return None
    gaps = [gap for shard in shards if shard for gap in _gaps(shard)]
    if click_filter.link_ids is None and not is_group:
        gaps += _hours_of_erased_links(server, click_filter)
    if not (spans := _spans_with_builds(_without(wanted, gaps), builds)):
        return None
    ends = [end for end in _without(around, [wanted]) if _without(end, gaps) == [end]]
    overlaps = [(build, _overlap(spans, build.period)) for build in builds]
    return Plan(
        spans,
        [build for build, seconds in overlaps if seconds == _length(build.period)],
        [
            build
            for build, seconds in overlaps
            if 0 < seconds < _length(build.period) or _overlap(ends, build.period)
        ],
        ends,
        around,
    )


def _bounds(click_filter: ClickFilter) -> tuple[int, int]:
    """Return the microseconds at which a filter's range begins and ends."""
    end = _END_OF_TIME if click_filter.end is None else microseconds(click_filter.end)
    return microseconds(click_filter.start or 0), min(end, _END_OF_TIME)


def _steps_around(click_filter: ClickFilter) -> Span:
    first, end = _bounds(click_filter)
    return Span(first // _STEP * STEP, -(-end // _STEP) * STEP)


def _gaps(shard: Overview) -> list[Span]:
    """Return the spans in which a shard may have clicks that are in no build."""
    hours = [_span(build.period) for build in shard.builds if build.period.hours == 1]
    return [gap for day in shard.unbuilt_days for gap in _without(_span(day), hours)]


def _hours_of_erased_links(server: ClickHouse, click_filter: ClickFilter) -> list[Span]:
    """Return the hours that still have clicks of erased links, which their builds may count."""
    unswept = f"SELECT link_id FROM {server.source(ERASED_LINKS)} FINAL WHERE sweeps < {SWEEPS}"
    link_ids = [*click_filter.erased_ids, *(link_id for (link_id,) in server.rows(unswept))]
    if not link_ids:
        return []
    conditions = f"link_id IN given AND {is_within([_steps_around(click_filter)])}"
    query = f"SELECT DISTINCT hour FROM {server.source(CLICKS)} WHERE {conditions}"
    return [_span(Period(hour, 1)) for (hour,) in server.rows(query, given={"link_id": link_ids})]


def _spans_with_builds(spans: Sequence[Span], builds: Sequence[UsableBuild]) -> list[Span]:
    """Return, in order, the `MAX_SPANS` longest of the spans that some build overlaps."""
    periods = {build.period for build in builds}
    useful = {span for period in periods for span in _overlapping(spans, period)}
    return sorted(sorted(useful, key=_length)[-MAX_SPANS:])


def _without(whole: Span, holes: Iterable[Span]) -> list[Span]:
    """Return, in order, the parts of a span that are in none of the holes."""
    parts, start = [], whole.start
    for hole in sorted(holes):
        parts.append(Span(start, min(hole.start, whole.end)))
        start = max(start, hole.end)
    return [part for part in (*parts, Span(start, whole.end)) if part.start < part.end]


def _overlapping(spans: Sequence[Span], period: Period) -> Sequence[Span]:
    """Return those of some sorted spans that share time with a period."""
    first = bisect(spans, period.start, key=lambda span: span.end)
    return spans[first : bisect(spans, period.end - 1, key=lambda span: span.start)]


def _overlap(spans: Sequence[Span], period: Period) -> int:
    """Return how many seconds of a period lie in the spans."""
    shared = _overlapping(spans, period)
    return sum(min(end, period.end) - max(start, period.start) for start, end in shared)


def _is_in(spans: Sequence[Span], second: str) -> str:
    return " OR ".join(f"{second} BETWEEN {start} AND {end - 1}" for start, end in spans) or "0"


def is_within(spans: Sequence[Span], has_days: bool = True) -> str:
    """Return the SQL condition that a click is in one of some spans, as `time_conditions` does."""
    conditions = (time_conditions(ClickFilter(None, *span), has_days) for span in spans)
    return " OR ".join(map(" AND ".join, conditions)) or "0"


def _span(period: Period) -> Span:
    return Span(period.start, period.end)


def _length(span: Span | Period) -> int:
    return span.end - span.start
