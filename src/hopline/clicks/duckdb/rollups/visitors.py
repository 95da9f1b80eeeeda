"""Counts a report's visitors, or estimates them from a share of all visitor ids.

Whether a visitor is in the share depends only on the id. So it does not matter how often or how
late the visitor's clicks come, and an estimate is as good for any range or selection of links.
"""

import math

from hopline.clicks.duckdb.filtering import FilteredQuery
from hopline.clicks.duckdb.rollups.tables import BUCKETS, ITS_BUCKET, SAMPLES, rolled_up_to
from hopline.clicks.models.reports import MAX_EXACT_CLICKS

# An estimate from this many visitors has a standard error of at most 0.22%. Fewer than one in
# 100,000 is then off by 1%.
MIN_SAMPLED = 200_000
# A share is chosen this much larger than needed, so that a second try is rare.
MARGIN = 1.05


def count_visitors(filtered: FilteredQuery, clicks: int) -> tuple[int, bool]:
    """Return the visitors of a filter with this many single clicks, and whether it is estimated."""
    if clicks <= MAX_EXACT_CLICKS:
        return _visitors_in(filtered, BUCKETS) if clicks else 0, False
    buckets, visitors = BUCKETS, clicks  # the first guess is that every click has its own visitor
    while (buckets := math.ceil(buckets * MARGIN * MIN_SAMPLED / max(visitors, 1))) < BUCKETS:
        if (visitors := _visitors_in(filtered, buckets)) >= MIN_SAMPLED:
            return min(round(visitors * BUCKETS / buckets), clicks), True
    return _visitors_in(filtered, BUCKETS), False


def _visitors_in(filtered: FilteredQuery, buckets: int) -> int:
    """Count the visitors in the first buckets, with the smallest sample that has them all."""
    rows = "SELECT visitor FROM people"
    samples = [table for table, held in SAMPLES.items() if held >= buckets]
    if samples and not filtered.details:
        rows += f" WHERE arrival > {rolled_up_to(filtered.cursor)}"
        rows += f" UNION ALL SELECT visitor FROM {samples[0]} WHERE {filtered.scope}"
    is_wanted = f"{ITS_BUCKET} < {buckets}" if buckets < BUCKETS else "true"
    [(visitors,)] = filtered.rows(f"SELECT count(DISTINCT visitor) FROM ({rows}) WHERE {is_wanted}")
    return int(visitors)
