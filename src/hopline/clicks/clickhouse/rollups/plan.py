"""Divides a report's range between the builds of all shards, and single clicks.

Builds serve the quarters of an hour for which every shard either has a current build or has no
clicks. The rest is read from `hopline_clicks`.
"""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.eraser import SWEEPS
from hopline.clicks.clickhouse.filtering import MAX_LISTED_LINKS, time_conditions
from hopline.clicks.clickhouse.rollups.periods import Overview, Period, UsableBuild, overview
from hopline.clicks.clickhouse.tables import CLICKS, ERASED_LINKS
from hopline.clicks.models.reports import STEP, ClickFilter
from hopline.core.clock import MICROSECONDS, microseconds

# Spans are written into the SQL, so only this many of the longest are served by builds.
MAX_SPANS = 100
_END_OF_TIME = STEP * 10**9


class Span(NamedTuple):
    """A range of seconds. Its end is exclusive."""

    start: int
    end: int


@dataclass(frozen=True)
class Plan:
    """The builds that a report reads, and the spans of time for which it reads them."""

    link_id: int  # whose breakdowns and visitors it reads, with 0 for all links
    spans: Sequence[Span]
    whole_builds: Sequence[UsableBuild]  # those that lie within a span
    cut_builds: Sequence[UsableBuild]  # those of which only some steps do
    is_rest: str  # the SQL condition that a click is in no span

    @property
    def builds(self) -> list[UsableBuild]:
        return [*self.whole_builds, *self.cut_builds]

    def is_in_spans(self, second: str) -> str:
        """Return the SQL condition that a second is in one of the spans."""
        return " OR ".join(f"{second} BETWEEN {start} AND {end - 1}" for start, end in self.spans)


def plan_for(server: ClickHouse, click_filter: ClickFilter, link_id: int) -> Plan | None:
    """Plan a report on the builds that have rows for `link_id`, or return None if none helps."""
    has_details = click_filter.filters or click_filter.rules or click_filter.arm is not None
    if has_details or click_filter.labels or len(click_filter.erased_ids) > MAX_LISTED_LINKS:
        return None
    first = microseconds(click_filter.start or 0)
    end = _END_OF_TIME * MICROSECONDS
    end = end if click_filter.end is None else min(microseconds(click_filter.end), end)
    step = STEP * MICROSECONDS
    aligned = Span(-(-first // step) * STEP, end // step * STEP)
    if aligned.start >= aligned.end:
        return None
    shards = server.on_each_shard(lambda shard: overview(shard, *aligned, link_id))
    builds = [build for shard in shards if shard for build in shard.builds]
    if not (builds and all(shards)):
        return None
    gaps = [gap for shard in shards if shard for gap in _gaps(shard)]
    if click_filter.link_ids is None:
        gaps += _hours_of_erased_links(server, click_filter)
    if not (spans := _spans_with_builds(_without(aligned, gaps), builds)):
        return None
    overlaps = [(build, _overlap(spans, build.period)) for build in builds]
    around = Span(first // step * STEP, -(-end // step) * STEP)
    return Plan(
        link_id,
        spans,
        [build for build, seconds in overlaps if seconds == _length(build.period)],
        [build for build, seconds in overlaps if 0 < seconds < _length(build.period)],
        " OR ".join(map(_is_within, _without(around, spans))) or "0",
    )


def is_still_valid(server: ClickHouse, plan: Plan) -> bool:
    """Return whether all builds of a plan are still current, so that none has lost any rows."""
    start, end = plan.spans[0].start, plan.spans[-1].end
    shards = server.on_each_shard(lambda shard: overview(shard, start, end, plan.link_id))
    return {build for shard in shards if shard for build in shard.builds}.issuperset(plan.builds)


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
    conditions = " AND ".join(["link_id IN given", *time_conditions(click_filter)])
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


def _is_within(span: Span) -> str:
    return " AND ".join(time_conditions(ClickFilter(start=span.start, end=span.end)))


def _span(period: Period) -> Span:
    return Span(period.start, period.end)


def _length(span: Span | Period) -> int:
    return span.end - span.start
