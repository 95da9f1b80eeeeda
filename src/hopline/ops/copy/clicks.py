"""Copies the days of clicks in which a target differs from its source."""

from collections.abc import Mapping
from datetime import UTC, datetime

from hopline.core.clock import DAY
from hopline.ops.copy.duckdb import DuckDbClickSource
from hopline.ops.copy.models import (
    ClickTarget,
    Comparison,
    CopiedKind,
    CopiedPart,
    Digest,
    Progress,
)

Digests = Mapping[CopiedPart, Digest]


def copy_clicks(source: DuckDbClickSource, target: ClickTarget, progress: Progress) -> Comparison:
    """Copy the parts whose digests differ, and name the days that are still unequal afterwards."""
    # A link that either side has erased must neither come back nor count as a difference.
    source.leave_out(target.add_erased_links(source.erased_links()))
    wanted, held = source.digests(), target.digests()
    parts = [part for part in _unequal(wanted, held) if _is_safe_to_copy(part.day, wanted, held)]
    written, total = 0, sum(wanted[part].rows for part in parts if part in wanted)
    # Clear all parts before adding any, or a day that the source has summarised would count twice.
    for part in parts:
        if part in held and held[part].content is not None:
            target.clear(part)
    for part in parts:
        for page in source.pages(part):
            target.add(part, page)
            written += len(page)
            progress("clicks", written, total)
    target.recount()
    days = {part.day for part in _unequal(wanted, target.digests() if parts else held)}
    dates = [str(datetime.fromtimestamp(day * DAY, UTC).date()) for day in sorted(days)]
    return Comparison(sum(digest.rows for digest in wanted.values()), written, dates)


def _unequal(wanted: Digests, held: Digests) -> list[CopiedPart]:
    return sorted(
        part
        for part in wanted.keys() | held.keys()
        if part not in wanted or not wanted[part].is_matched_by(held.get(part))
    )


def _is_safe_to_copy(day: int, wanted: Digests, held: Digests) -> bool:
    """Return whether copying the day would neither lose clicks nor count them twice."""
    clicks, summaries = CopiedPart(day, CopiedKind.CLICK), CopiedPart(day, CopiedKind.SUMMARY)
    fewer = {
        part
        for kind in CopiedKind
        if _rows(wanted, part := CopiedPart(day, kind)) < _rows(held, part)
    }
    if _rows(wanted, summaries) <= _rows(held, summaries):
        return not fewer
    # The source has summarised clicks since. The target must not have done so by itself.
    return fewer <= {clicks} and (clicks not in held or held[clicks].content is not None)


def _rows(digests: Digests, part: CopiedPart) -> int:
    return digests[part].rows if part in digests else 0
