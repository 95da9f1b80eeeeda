"""The rows of the mirror, its progress, and the labels that links and selections have."""

from collections.abc import Iterable
from typing import NamedTuple

from hopline.changefeed.models import FeedPosition
from hopline.clicks.models.reports import LabelFilter
from hopline.core.text import fold
from hopline.links.lists import LinkQuery

# The value of `MirrorProgress.filled_to` once every link has been read.
ALL_LINKS = 2**63 - 1

# A tag's second label holds both its folded name and the name as the link spells it. No tag has a
# control character.
SPELLING_LABEL = "spelling:"
SPELLING_SEPARATOR = "\x1e"

# The beginnings of the labels that put a link into a group with a report of its own.
GROUP_LABELS = ("team:", "tag:", "campaign:")


class MirroredLink(NamedTuple):
    """The link that has a code, with its labels. A deleted link or an alias has none."""

    domain_id: int
    code: str
    link_id: int
    version: int
    labels: list[str]
    # True if no earlier version had this code, so a store need not search its older rows.
    has_new_code: bool = False


class MirrorProgress(NamedTuple):
    """How far one generation of the mirror has come. Within it, every field only rises."""

    generation: int
    reached: FeedPosition  # the changes up to here have been applied
    filled_to: int = 0  # the links that are older than the generation have been read up to this id
    erased_to: int = 0  # the erasures up to this position are in the click store's own list
    converted_to: int = 0  # the conversions up to this id have been copied

    @property
    def is_filled(self) -> bool:
        return self.filled_to == ALL_LINKS


class MirrorView(NamedTuple):
    """The generation of the mirror that a report reads, and what it will find there."""

    generation: int = 0
    has_all_labels: bool = False
    has_conversions: bool = False


def labels_of(
    owner_id: int | None,
    team_id: int | None,
    domain_id: int,
    tags: Iterable[str],
    campaign_id: int | None,
) -> list[str]:
    """Return the labels of a link that is not deleted.

    They are stored, so a new or changed kind of label needs a new generation.
    """
    holder = _personal_label(owner_id) if team_id is None else _team_label(team_id)
    labels = [holder, _domain_label(domain_id)]
    for tag in tags:
        labels += [_tag_label(tag), f"{SPELLING_LABEL}{fold(tag)}{SPELLING_SEPARATOR}{tag}"]
    return labels if campaign_id is None else [*labels, _campaign_label(campaign_id)]


def label_filter(query: LinkQuery, generation: int) -> LabelFilter:
    """Return the filter for the links that have a query's scope, tags, domain and campaign."""
    required = list(map(_tag_label, query.tags))
    if query.domain_id is not None:
        required.append(_domain_label(query.domain_id))
    if query.campaign_id is not None:
        required.append(_campaign_label(query.campaign_id))
    choices = [[label] for label in required]
    if not (scope := query.scope).is_everyone:
        choices.append([*map(_personal_label, scope.owners), *map(_team_label, scope.teams)])
    return LabelFilter(generation, choices)


def _personal_label(owner_id: int | None) -> str:
    return "owner:operator" if owner_id is None else f"owner:{owner_id}"


def _team_label(team_id: int) -> str:
    return f"team:{team_id}"


def _tag_label(tag: str) -> str:
    return f"tag:{fold(tag)}"


def _campaign_label(campaign_id: int) -> str:
    return f"campaign:{campaign_id}"


def _domain_label(domain_id: int) -> str:
    return f"domain:{domain_id}"
