"""The SQL that finds links by their labels in `hopline_mirrored_links`, without reading them all.

A link has a row under each of its labels, and every row repeats all of them. Nothing is deleted
when a link loses a label. Instead, every version of a code but the first has one more row, under
the label `EDITED`, and the highest version among a code's rows is the true one. So a writer only
inserts, and any number of them can do so in any order.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from hopline.changefeed.models import FeedPosition
from hopline.clicks.clickhouse.database import ClickHouse
from hopline.clicks.clickhouse.tables import MIRROR_PROGRESS, MIRRORED_LINKS
from hopline.clicks.mirror.models import GROUP_LABELS, SPELLING_LABEL, MirroredLink, MirrorProgress
from hopline.clicks.models.reports import LabelFilter

EDITED = ""
# The group key of a link that is in no team, tag or campaign.
NO_GROUP = 0
# From this many rows on, a selection reads all edits. A set of its codes, by which it would
# otherwise seek its own, cannot spill to disk.
MAX_SOUGHT_ROWS = 1_000_000
TAG_SEPARATOR = r"'\n'"  # in SQL; no tag has a control character

# Conditions on the label under which a row is kept.
IS_A_TAG = "startsWith(label, 'tag:')"
IS_A_GROUP = f"""({" OR ".join(f"startsWith(label, '{kind}')" for kind in GROUP_LABELS)})"""

_PROGRESS = f"""
SELECT generation, max(reached), max(filled_to), max(erased_to), max(converted_to)
FROM {MIRROR_PROGRESS} GROUP BY generation ORDER BY generation DESC LIMIT 1
"""

_SPELLINGS = f"arrayFilter(each -> startsWith(each, '{SPELLING_LABEL}'), labels)"
# Each value has an `argMax` of its own, because that of a tuple or an array is many times slower.
_LINKS = f"""
SELECT its_id AS link_id, latest AS version, its_key AS group_key, tags FROM (
    SELECT argMax(link_id, version) AS its_id, max(version) AS latest,
        argMax(group_key, version) AS its_key,
        argMax(arrayStringConcat({_SPELLINGS}, {TAG_SEPARATOR}), version) AS tags
    FROM {{rows}} AND ({{is_under}} OR label = '{EDITED}' AND {{is_sought}})
    GROUP BY domain_id, code HAVING argMax({{is_selected}}, version)
)"""


class Selection(NamedTuple):
    """A query for links' present `link_id`, `version`, `group_key` and `tags`.

    `tags` has the link's labels of spellings, joined by `TAG_SEPARATOR`.
    """

    query: str
    parameters: dict[str, list[str]]
    is_large: bool  # whether it reads `MAX_SOUGHT_ROWS` or more


def mirror_progress(server: ClickHouse) -> MirrorProgress | None:
    """Return the progress of the mirror's highest generation, or None if there is none yet."""
    if not (rows := server.rows(_PROGRESS)):
        return None
    [(generation, reached, *rest)] = rows
    return MirrorProgress(generation, FeedPosition(*reached), *rest)


def rows_of(link: MirroredLink) -> Iterator[tuple[object, ...]]:
    """Yield a link's rows. Each has a label, a group key, and the link's first five fields."""
    fields = (_group_key(link.labels), *link[:5])
    if not link.has_new_code:
        yield EDITED, *fields
    for label in link.labels:
        if not label.startswith(SPELLING_LABEL):
            yield label, *fields


def mirror_rows(server: ClickHouse, generation: int) -> str:
    """Return the `FROM` and `WHERE` clauses for a generation's rows, outdated ones included."""
    return f"{server.source(MIRRORED_LINKS)} WHERE generation = {generation:d}"


def tagged_links(server: ClickHouse, generation: int) -> Selection:
    """Return the query for the links that have any tag."""
    return _selection(server, generation, IS_A_TAG, f"notEmpty({_SPELLINGS})", {})


def selection_of(server: ClickHouse, labels: LabelFilter) -> Selection:
    """Return the query for the links that a filter selects."""
    choices = {f"labels_{index}": list(choice) for index, choice in enumerate(labels.choices)}
    # A group is likely to be the narrowest choice. Otherwise the last is, as a domain comes first.
    groups = (name for name, choice in choices.items() if all(map(_is_a_group, choice)))
    narrowest = next(groups, list(choices)[-1])
    is_under = f"label IN {{{narrowest}:Array(String)}}"
    conditions = " AND ".join(f"hasAny(labels, {{{name}:Array(String)}})" for name in choices)
    return _selection(server, labels.generation, is_under, conditions, choices)


def _selection(
    server: ClickHouse,
    generation: int,
    is_under: str,
    is_selected: str,
    parameters: dict[str, list[str]],
) -> Selection:
    """Select by a condition on `labels`. Every such link must have a row that meets `is_under`."""
    rows = mirror_rows(server, generation)
    under = f"FROM {rows} AND {is_under}"
    [(size,)] = server.rows(
        f"SELECT count() FROM (SELECT 1 {under} LIMIT {MAX_SOUGHT_ROWS})", parameters
    )
    is_large = size == MAX_SOUGHT_ROWS
    is_sought = "1" if is_large else f"(domain_id, code) IN (SELECT domain_id, code {under})"
    names = {"is_under": is_under, "is_sought": is_sought, "is_selected": is_selected}
    return Selection(_LINKS.format(rows=rows, **names), parameters, is_large)


def _group_key(labels: Sequence[str]) -> int:
    """Return a number that the links with the same team, tags and campaign share.

    It only keeps their clicks together, so a collision does no harm.
    """
    groups = sorted(filter(_is_a_group, labels))
    return crc32("\n".join(groups).encode()) + 1 if groups else NO_GROUP


def _is_a_group(label: str) -> bool:
    return label.startswith(GROUP_LABELS)
