"""Defines every metric, and how the readings of several processes are combined.

docs/reference/metrics.md lists the metrics with their labels' values.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

# A process reports once a second. After this many seconds without a report, it counts as silent.
SILENT_AFTER = 10.0
# The upper bounds of a histogram's buckets, in seconds. A last bucket takes what is slower.
BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
BUCKETS = (*(str(float(bound)) for bound in BOUNDS), "+Inf")
SUM = "sum"
# Numbers by a metric's name, and then by its label's value, or "" if it has no label. A histogram
# has its buckets and its sum in the place of label values.
Values = dict[str, dict[str, float]]


class Kind(Enum):
    """The type of a metric, which decides how several processes' values are combined."""

    COUNTER = auto()
    HISTOGRAM = auto()
    # Both are gauges. The processes' values of an amount add up, and of a peak the largest counts.
    AMOUNT = auto()
    PEAK = auto()

    @property
    def accumulates(self) -> bool:
        """Whether the value only grows, and so carries over to a restarted process."""
        return self in (Kind.COUNTER, Kind.HISTOGRAM)


@dataclass(frozen=True)
class Metric:
    """The definition of a metric. `meaning` is its help text in Prometheus."""

    name: str
    kind: Kind
    meaning: str
    label: str = ""  # The label's values are written in the code, and never come from a visitor.


METRICS: dict[str, Metric] = {}


def _define(name: str, kind: Kind, meaning: str, label: str = "") -> Metric:
    metric = Metric(f"hopline_{name}", kind, meaning, label)
    METRICS[metric.name] = metric
    return metric


EDGE_ANSWERS = _define("edge_answers_total", Kind.COUNTER, "Answers on the public port.", "status")
EDGE_LATENCY = _define(
    "edge_latency_seconds", Kind.HISTOGRAM, "From reading a visitor's request to its answer."
)
EDGE_CONNECTIONS = _define("edge_connections", Kind.AMOUNT, "Open connections of visitors.")
COMPILED_EDGES = _define("compiled_edges", Kind.AMOUNT, "Edges that use the compiled path.")
COMPILED_ANSWERS = _define(
    "compiled_answers_total", Kind.COUNTER, "Redirects that the compiled path gave by itself."
)
ADMIN_ANSWERS = _define("admin_answers_total", Kind.COUNTER, "Answers on the admin port.", "status")
ADMIN_LATENCY = _define(
    "admin_latency_seconds", Kind.HISTOGRAM, "From a request's head to the start of its answer."
)

HITS = _define("hits_total", Kind.COUNTER, "Codes that a tier answered for.", "tier")
CACHED_LINKS = _define("cached_links", Kind.PEAK, "Links in the memory of the fullest edge.")
HOT_LINKS = _define("hot_links", Kind.PEAK, "Hot links that the edges keep pinned.")
FEED_LAG = _define(
    "feed_lag_seconds", Kind.PEAK, "Since the slowest edge last had every change to links."
)
FEED_READS = _define("feed_reads_total", Kind.COUNTER, "Edges' reads of the change feed.", "source")
FILTER_LOADS = _define(
    "filter_loads_total", Kind.COUNTER, "Bloom filters that edges loaded or built.", "source"
)

CLICKS_SPOOLED = _define("clicks_spooled_total", Kind.COUNTER, "Clicks written to the spool.")
CLICKS_DROPPED = _define(
    "clicks_dropped_total", Kind.COUNTER, "Clicks lost because the spool could not take them."
)
CLICKS_STORED = _define("clicks_stored_total", Kind.COUNTER, "Clicks handed to the click store.")
SPOOL_BATCHES = _define("spool_batches", Kind.PEAK, "Batches of clicks that wait in the spool.")
SPOOL_WAIT = _define(
    "spool_wait_seconds", Kind.PEAK, "How long the oldest click in the spool has waited."
)
SPOOL_BYTES = _define("spool_bytes", Kind.PEAK, "The part of the spool that is in use.")
SPOOL_LIMIT = _define("spool_limit_bytes", Kind.PEAK, "The size at which the spool is full.")
DISK_FREE = _define("disk_free_bytes", Kind.PEAK, "Free space on the disk of the data folder.")

ORDER_LAG = _define(
    "click_order_behind_seconds", Kind.PEAK, "For how long the order by clicks has been behind."
)
PURGES = _define("purges_total", Kind.COUNTER, "Calls to the CDN that succeeded.")
PURGE_FAILURES = _define("purge_failures_total", Kind.COUNTER, "Calls to the CDN that failed.")
PURGE_BACKLOG = _define("purge_backlog", Kind.AMOUNT, "Tags that wait for their first purge.")
WEBHOOK_ATTEMPTS = _define(
    "webhook_attempts_total", Kind.COUNTER, "Requests to the receivers of webhooks.", "outcome"
)
WEBHOOK_GIVEN_UP = _define(
    "webhook_given_up_total", Kind.COUNTER, "Deliveries whose last attempt failed."
)
WEBHOOK_OUTBOX = _define(
    "webhook_outbox_events", Kind.PEAK, "Events that some webhook has not read yet."
)
WEBHOOKS_FAILING = _define("webhooks_failing", Kind.PEAK, "Webhooks that get nothing through.")
WEBHOOKS_MISSING = _define(
    "webhooks_missing_events", Kind.PEAK, "Webhooks whose unread events were dropped within a day."
)
REFUSALS = _define(
    "limiter_refusals_total", Kind.COUNTER, "Requests that a limit refused.", "limit"
)
SHED = _define("shed_requests_total", Kind.COUNTER, "Requests refused in an overload.", "role")
FAILURES = _define(
    "failures_total", Kind.COUNTER, "Attempts that failed because of an outage.", "work"
)
UNNAMED_PROXY = _define(
    "unnamed_proxy", Kind.PEAK, "1 once X-Forwarded-For was believed with TRUSTED_PROXIES unset."
)

PROCESSES = _define("processes", Kind.AMOUNT, "Processes that report their figures.", "role")
SILENT_PROCESSES = _define(
    "silent_processes", Kind.AMOUNT, "Processes that have stopped reporting.", "role"
)
RESTARTS = _define("process_restarts_total", Kind.COUNTER, "Processes started again.", "role")

# A metric with a label has a number for each of the label's values.
Readings = Mapping[Metric, float | Mapping[str, float]]
# A collector for one part of a process. It reads plain attributes, and must do no blocking I/O.
Source = Callable[[], Readings]


class Histogram:
    """Counts durations in the buckets of `BOUNDS`."""

    def __init__(self) -> None:
        self._counts = [0] * len(BUCKETS)
        self._sum = 0.0

    def observe(self, seconds: float, times: int = 1) -> None:
        """Count a duration, as many times as `times` says."""
        self._counts[bisect_left(BOUNDS, seconds)] += times
        self._sum += seconds * times

    def read(self) -> dict[str, float]:
        """Return each bucket's own count, which is not cumulative, and the sum of the durations."""
        return dict(zip(BUCKETS, self._counts, strict=True)) | {SUM: self._sum}


class ProcessSnapshot(msgspec.Struct, frozen=True):
    """The metrics of one process. Its counters continue those of the process that it replaced."""

    role: str
    at: float  # The time on the machine's monotonic clock.
    values: Values
    recent: Values  # What the counters gained in the last minute.


class HostSnapshot(msgspec.Struct, frozen=True):
    """The combined metrics of all processes under one supervisor, whose id is `id`."""

    id: str
    host: str
    at: float
    values: Values
    recent: Values


def values_of(readings: Readings) -> Values:
    """Convert readings to the form in which they are stored and combined."""
    return {
        metric.name: dict(reading) if isinstance(reading, Mapping) else {"": reading}
        for metric, reading in readings.items()
    }


def combined(parts: Iterable[Values]) -> Values:
    """Merge several sets of values: peaks by their maximum, and all others by their sum.

    Metrics that only another version of Hopline knows are left out.
    """
    whole: Values = {}
    for part in parts:
        for name in part.keys() & METRICS.keys():
            is_peak, series = METRICS[name].kind is Kind.PEAK, whole.setdefault(name, {})
            for label, value in part[name].items():
                known = series.get(label, 0)
                series[label] = max(known, value) if is_peak else known + value
    return whole


def counters_in(values: Values) -> Values:
    """Return only the counters and histograms, without the gauges."""
    names = values.keys() & METRICS.keys()
    return {name: values[name] for name in names if METRICS[name].kind.accumulates}


def gains(before: Values, after: Values) -> Values:
    """Return how much each counter has risen. Those that did not move are left out."""
    moved: Values = {}
    for name, series in counters_in(after).items():
        for label, value in series.items():
            if gain := value - before.get(name, {}).get(label, 0):
                moved.setdefault(name, {})[label] = gain
    return moved


def add_up(snapshots: Iterable[ProcessSnapshot], now: float) -> tuple[Values, Values]:
    """Return the combined values of the processes, and their combined recent gains.

    A silent process keeps its counters, but not its gauges.
    """
    values, recent = [], []
    for snapshot in snapshots:
        role, is_silent = snapshot.role, now - snapshot.at > SILENT_AFTER
        presence = {PROCESSES: {role: int(not is_silent)}, SILENT_PROCESSES: {role: int(is_silent)}}
        values += [
            values_of(presence),
            counters_in(snapshot.values) if is_silent else snapshot.values,
        ]
        recent += [] if is_silent else [snapshot.recent]
    return combined(values), combined(recent)


def bound_for(histogram: Mapping[str, float], share: float) -> float | None:
    """Estimate a quantile: return the lowest bucket bound that covers `share` of the durations.

    Return None if the histogram is empty.
    """
    counts = [histogram.get(bucket, 0) for bucket in BUCKETS]
    wanted, covered = share * sum(counts), 0.0
    for bucket, count in zip(BUCKETS, counts, strict=True):
        covered += count
        if count and covered >= wanted:
            return float(bucket)
    return None
