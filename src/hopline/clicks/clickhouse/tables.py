"""Hopline's tables in ClickHouse.

ClickHouse has no transactions, and its insert token recognises only an identical retry. The tables
are therefore designed so that any process can repeat any write at any time:

- `hopline_clicks` has a row for each click, keyed by link, time and a mark. The mark is a
  deduplication key. It comes from the batch's id and the click's index in the batch, or from the
  import or the `hopline copy` that brought the click. A second insert replaces the first.
- `hopline_notes` has the pending changes to totals: for a batch, people's clicks by link, and for
  an import or `hopline copy`, the links to recount. A note that is done keeps only its key, which
  hides the note of a batch that comes again.
- `hopline_sums` has the numbered steps in which notes are added to the totals, and the last one
  that the links database has. That row's `marks` say how far copying has got since (see `copier`).
- `hopline_tallies` has each link's imported clicks by the hour, and its clicks from `hopline copy`
  by the day. They are recounted from `hopline_clicks`, and the larger count stays.
- `hopline_totals` has each link's total, in two parts, and the last sum that raised it. The largest
  value of each column stays.
- `hopline_arrivals` and `hopline_feed_state` give clicks an order of arrival (see `feed`).
- `hopline_mirrored_links`, `hopline_erased_links`, `hopline_conversions` and
  `hopline_mirror_progress` are the mirror (see `clicks.mirror`), with a partition for each
  generation. `labels` explains the rows of the first.
- `hopline_placements` exists only in a cluster, and says which shards take each hour's clicks.
- `hopline_periods`, `hopline_grouped_clicks`, `hopline_timelines` and the tables
  `hopline_…_rollups` hold what is prepared for reports (see `rollups`).

An insert is synced to disk before its batches are acknowledged. It becomes visible atomically in
each 32-day partition that it touches.
"""

from enum import IntEnum

from hopline.clicks.models.reports import Dimension
from hopline.clicks.models.results import AMOUNT
from hopline.core.clock import DAY, HOUR, MICROSECONDS

FORMAT = 2
# Format 1 lacks only tables and columns, which are then added. Its view keeps that number,
# because Hopline's user need not have the right to replace a view.
OLDEST_FORMAT = 1
PARTITION_DAYS = 32
PARTITION_SUMS = 1024
PARTITION_ARRIVALS = 1 << 19  # in sums, of which there is about one a second

FORMAT_VIEW = "hopline_format"
INSTALLATION_VIEW = "hopline_installation"
SHARD_VIEW = "hopline_shard"  # only in a cluster, where it holds the number of the shard
CLICKS = "hopline_clicks"
NOTES = "hopline_notes"
SUMS = "hopline_sums"
TALLIES = "hopline_tallies"
TOTALS = "hopline_totals"
MIRRORED_LINKS = "hopline_mirrored_links"
ERASED_LINKS = "hopline_erased_links"
MIRROR_PROGRESS = "hopline_mirror_progress"
CONVERSIONS = "hopline_conversions"
ARRIVALS = "hopline_arrivals"
FEED_STATE = "hopline_feed_state"
PLACEMENTS = "hopline_placements"
PERIODS = "hopline_periods"
LINK_ROLLUPS = "hopline_link_rollups"
BREAKDOWN_ROLLUPS = "hopline_breakdown_rollups"
VISITOR_ROLLUPS = "hopline_visitor_rollups"
GROUPED_CLICKS = "hopline_grouped_clicks"
TIMELINES = "hopline_timelines"

# Estimates a number of visitors with a standard error of 0.3%.
VISITOR_SKETCH = "uniqCombined64"


class ClickOrigin(IntEnum):
    """Where a row of `hopline_clicks` came from. `COPY` stands for `hopline copy`."""

    BATCH = 0
    IMPORT = 1
    SUMMARY = 2
    COPY = 3


# The link id of an imported click's stub, if `hopline copy` brought the stub. If the source knew
# the link, its id is in the column `visitor`, where only an erasure looks for it.
NO_LINK = 0

# A row of `CLICKS` is a click, a summary, or the stub that is left of a summarised click. A stub
# has the click's key and a higher version, so it also hides the click if that is inserted again.
IS_CLICK = "(summarised_at = 0)"
IS_SUMMARY = f"(origin = {ClickOrigin.SUMMARY})"
IS_COPIED_SUMMARY = f"({IS_SUMMARY} AND mark < 0)"
IS_COUNTED = f"({IS_CLICK} OR {IS_SUMMARY})"

_DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"

_BY_PARTITION = f"PARTITION BY intDiv(microsecond, {PARTITION_DAYS * DAY * MICROSECONDS})"
_LARGEST = "SimpleAggregateFunction(max, UInt64)"

CREATE_FORMAT_VIEW = f"CREATE VIEW IF NOT EXISTS {FORMAT_VIEW} AS SELECT {FORMAT} AS format"

_DAY_AND_HOUR = f"""
    day Int64 MATERIALIZED intDiv(microsecond, {DAY * MICROSECONDS}),
    hour Int64 MATERIALIZED intDiv(microsecond, {HOUR * MICROSECONDS})
"""

# The columns that tell to which build a row of a rollup belongs.
_OF_A_BUILD = "build Int64, first_hour Int64, hours UInt8, version UInt64"
# A row counts one link's clicks or, with link 0, those of all links. It covers a quarter of an hour
# or, with `is_whole`, its build's whole period.
_OF_A_LINK_AND_STEP = "link_id Int64, is_whole UInt8, step Int64 COMMENT 'its first second'"
_BY_DAY = "PARTITION BY intDiv(first_hour, 24)"

# The types of the columns that a table of format 1 may lack. Adding one rewrites no data.
LATER_COLUMNS = {
    CLICKS: {
        **{dimension.value: "LowCardinality(String)" for dimension in Dimension},
        "rule": "Int32",
        "delivery": "Int64 COMMENT 'the mark of its note'",
    },
    NOTES: {
        "first_hour": f"Int64 DEFAULT intDiv(microsecond, {HOUR * MICROSECONDS}) - 1",
        "is_listed": "UInt8 COMMENT 'it was done by a version that writes hopline_arrivals'",
    },
}
_LATER = {
    table: ", ".join(map(" ".join, columns.items())) for table, columns in LATER_COLUMNS.items()
}

# The columns of `CLICKS` that reports need, and that the builds' copies therefore have too.
_COPIED = {
    "link_id": "Int64",
    "microsecond": "Int64 CODEC(T64, LZ4)",
    "origin": "UInt8",
    "summarised_at": "UInt64",
    **dict.fromkeys(("clicks", "bots", "visitors"), "UInt32"),
    "visitor": "Int64",
    **dict.fromkeys(("arm", "rule"), "Int32"),
    **{dimension.value: "LowCardinality(String)" for dimension in Dimension},
}
COPIED_COLUMNS = ", ".join(_COPIED)
_OF_A_COPY = ", ".join(map(" ".join, _COPIED.items()))

DEFINITIONS = {
    CLICKS: f"""(
        {_DAY_AND_HOUR},
        link_id Int64,
        microsecond Int64 CODEC(T64, LZ4),
        origin UInt8,
        mark Int64,
        summarised_at UInt64,
        clicks UInt32,
        bots UInt32,
        visitors UInt32 COMMENT 'of a summary',
        visitor Int64,
        arm Int32,
        {_LATER[CLICKS]}
    )
    ENGINE = ReplacingMergeTree(summarised_at)
    {_BY_PARTITION}
    PRIMARY KEY (day, link_id, hour, microsecond)
    ORDER BY (day, link_id, hour, microsecond, origin, mark)
    SETTINGS index_granularity = 2048, {_DURABLE}
    """,
    # The row that marks a note as done is kept, and hides the note of a batch that comes again.
    NOTES: f"""(
        microsecond Int64 CODEC(Delta, ZSTD),
        mark Int64,
        is_done UInt8,
        written UInt64 CODEC(Delta, ZSTD),
        due UInt64,
        link_ids Array(Int64),
        clicks Array(UInt32) COMMENT 'of each link in a batch',
        hours Array(Int64) COMMENT 'or the hour of each link that is to be recounted',
        {_LATER[NOTES]},
        INDEX by_is_done is_done TYPE minmax GRANULARITY 8
    )
    ENGINE = ReplacingMergeTree(is_done)
    {_BY_PARTITION}
    ORDER BY (microsecond, mark)
    SETTINGS index_granularity = 256, {_DURABLE}
    """,
    SUMS: f"""(
        number UInt64,
        is_copied UInt8 COMMENT 'such a row only says that the links database has this sum',
        needs_recount UInt8,
        microseconds Array(Int64) COMMENT 'with marks, the keys of its notes',
        marks Array(Int64)
    )
    ENGINE = ReplacingMergeTree
    PARTITION BY intDiv(number, {PARTITION_SUMS})
    ORDER BY (is_copied, number)
    SETTINGS index_granularity = 64, non_replicated_deduplication_window = 1000, {_DURABLE}
    """,
    # In this table and the next, counts only ever rise, so the larger of two is the later one.
    TALLIES: f"""(link_id Int64, day Int64, hour Int64, clicks UInt64)
    ENGINE = ReplacingMergeTree(clicks)
    ORDER BY (link_id, day, hour)
    SETTINGS index_granularity = 512, {_DURABLE}
    """,
    TOTALS: f"""(
        link_id Int64,
        from_batches {_LARGEST},
        from_tallies {_LARGEST},
        last_sum {_LARGEST},
        INDEX by_last_sum last_sum TYPE minmax GRANULARITY 1
    )
    ENGINE = AggregatingMergeTree
    ORDER BY link_id
    SETTINGS index_granularity = 256, {_DURABLE}
    """,
    ARRIVALS: f"""(
        number Int64 COMMENT 'of the sum',
        delivery Int64,
        first_hour Int64,
        last_hour Int64,
        link_ids Array(Int64) CODEC(ZSTD)
    )
    ENGINE = ReplacingMergeTree
    PARTITION BY intDiv(number, {PARTITION_ARRIVALS})
    ORDER BY (number, delivery)
    SETTINGS index_granularity = 256, {_DURABLE}
    """,
    FEED_STATE: f"""(key UInt8, copied_at {_LARGEST}, summarised_to {_LARGEST})
    ENGINE = AggregatingMergeTree
    ORDER BY key
    SETTINGS {_DURABLE}
    """,
    PERIODS: f"""(
        hours UInt8,
        first_hour Int64,
        writes SimpleAggregateFunction(sum, UInt64),
        quiet_at {_LARGEST} COMMENT 'the second before which it is not built',
        latest_build SimpleAggregateFunction(max, Tuple(
            version UInt64, id Int64, size UInt64, cutoff UInt64, busy_links Array(Int64),
            last_link Int64, generation Int64, mirrored_to UInt64, has_timeline UInt8
        ))
    )
    ENGINE = AggregatingMergeTree
    ORDER BY (hours, first_hour)
    SETTINGS {_DURABLE}
    """,
    LINK_ROLLUPS: f"""(
        {_OF_A_BUILD},
        is_leader UInt8,
        is_tagged UInt8,
        link_id Int64 CODEC(Delta, LZ4),
        group_key Int64,
        cutoff UInt64 COMMENT 'of its build',
        clicks UInt64,
        bots UInt64,
        steps Array(UInt8) COMMENT 'quarters of an hour, counted from first_hour',
        step_clicks Array(UInt64) CODEC(T64, LZ4)
    )
    ENGINE = MergeTree
    {_BY_DAY}
    ORDER BY (build, is_leader, is_tagged, link_id)
    SETTINGS index_granularity = 512, {_DURABLE}
    """,
    BREAKDOWN_ROLLUPS: f"""(
        {_OF_A_BUILD},
        {_OF_A_LINK_AND_STEP},
        kind LowCardinality(String),
        number Int64,
        name String,
        weight UInt64,
        bots UInt64,
        without_details UInt64,
        summarised_visitors UInt64
    )
    ENGINE = MergeTree
    {_BY_DAY}
    ORDER BY (build, link_id, is_whole, step)
    SETTINGS index_granularity = 1024, {_DURABLE}
    """,
    VISITOR_ROLLUPS: f"""(
        {_OF_A_BUILD},
        {_OF_A_LINK_AND_STEP},
        sketch AggregateFunction({VISITOR_SKETCH}, Int64)
    )
    ENGINE = MergeTree
    {_BY_DAY}
    ORDER BY (build, link_id, is_whole, step)
    SETTINGS index_granularity = 8, {_DURABLE}
    """,
    GROUPED_CLICKS: f"""({_OF_A_BUILD}, group_key Int64, {_OF_A_COPY})
    ENGINE = MergeTree
    {_BY_DAY}
    ORDER BY (build, group_key, link_id)
    SETTINGS index_granularity = 2048, {_DURABLE}
    """,
    TIMELINES: f"""({_OF_A_BUILD}, {_OF_A_COPY})
    ENGINE = MergeTree
    {_BY_DAY}
    ORDER BY (build, microsecond)
    SETTINGS {_DURABLE}
    """,
    CONVERSIONS: f"""(
        {_DAY_AND_HOUR},
        generation Int64,
        id Int64,
        link_id Int64,
        microsecond Int64 COMMENT 'of its click',
        second Int64 COMMENT 'at which it was reported',
        currency LowCardinality(String),
        amount {AMOUNT},
        decimals UInt8
    )
    ENGINE = ReplacingMergeTree
    PARTITION BY generation
    ORDER BY (link_id, microsecond, id)
    SETTINGS {_DURABLE}
    """,
    MIRRORED_LINKS: f"""(
        generation Int64,
        label LowCardinality(String),
        group_key Int64,
        domain_id Int32,
        code String,
        link_id Int64,
        version UInt64,
        labels Array(LowCardinality(String))
    )
    ENGINE = ReplacingMergeTree(version)
    PARTITION BY generation
    ORDER BY (label, domain_id, code)
    SETTINGS index_granularity = 1024, {_DURABLE}
    """,
    ERASED_LINKS: f"""(
        generation Int64,
        link_id Int64,
        sweeps UInt8,
        due UInt64 COMMENT 'the second from which the next sweep is due'
    )
    ENGINE = ReplacingMergeTree(sweeps)
    PARTITION BY generation
    ORDER BY link_id
    SETTINGS {_DURABLE}
    """,
    MIRROR_PROGRESS: f"""(
        generation Int64,
        reached SimpleAggregateFunction(max, Tuple(Int64, Float64)),
        filled_to {_LARGEST},
        erased_to {_LARGEST},
        converted_to {_LARGEST}
    )
    ENGINE = AggregatingMergeTree
    PARTITION BY generation
    ORDER BY generation
    SETTINGS {_DURABLE}
    """,
}

CLUSTER_DEFINITIONS = {
    PLACEMENTS: f"""(number UInt64, shards UInt32, hours Array(Int64))
    ENGINE = ReplacingMergeTree
    ORDER BY number
    SETTINGS index_granularity = 64, non_replicated_deduplication_window = 1000, {_DURABLE}
    """,
}
