"""Builds the SQL that selects links by scope, tags, domain and text.

Hopline's own lists (`search.py`) and Shlink's (`shlink/store.py`) both start from a `FilterSql`.

A filter becomes a label wherever it can. `link_labels` has a row for each of a link's labels (its
owner, its team, its tags and its domain) and is indexed in every sort order. It also stays on the
coordinator when `links` is sharded, so a query that needs only labels reaches no shard. The
operator and the default domain have no label, so like text they are conditions on the link's row.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from hopline.core.text import fold
from hopline.domains.models import DEFAULT_DOMAIN
from hopline.links.lists import LinkQuery
from hopline.links.models import Lifecycle
from hopline.links.scopes import Scope
from hopline.links.store.rows import (
    LABEL_PREFIXES,
    TABLES,
    TAG_LABEL,
    campaign_label,
    labels_for,
    owner_label,
    team_label,
)
from hopline.storage.schema import DOMAIN_LABEL, link_labels

Condition = sa.ColumnElement[bool]
# Labels of which a link must have one, such as those of the teams in a scope. None has two of them.
LabelChoice = list[str]

MAX_SEARCH_WORDS = 10

# Makes LIKE match `%` and `_` literally. The escape character is the backslash because Spider drops
# the ESCAPE clause, and its shards then assume that one.
_LITERALLY: dict[str, Any] = {"autoescape": True, "escape": "\\"}
# For subqueries, since the outer query may read `link_labels` too.
_OTHER = link_labels.alias("other")
_NO_LINK = "nobody"  # a label that no link has


class FilterSql:
    """The SQL for the links that match a scope, all of some tags, a domain, texts and so on.

    It covers the links in use, the archive or the trash. A query reads the rows of `link_labels`
    that have one of the `index_labels`, if there are any, and adds `other_labels` and
    `row_conditions`.
    """

    def __init__(
        self,
        scope: Scope,
        tags: Iterable[str] = (),
        domain_id: int | None = None,
        texts: Sequence[str] = (),
        *,
        text_domain_id: int | None = None,
        owner_id: int | None = None,
        campaign_id: int | None = None,
        external_id: str | None = None,
        lifecycle: Lifecycle = Lifecycle.PRESENT,
        text_in_tags: bool = False,
    ) -> None:
        self.lifecycle = lifecycle
        self.table = TABLES[lifecycle]
        self._prefix = LABEL_PREFIXES[lifecycle]
        self._is_on_default_domain = domain_id == DEFAULT_DOMAIN

        labels, conditions = _scope_sql(scope, self.table)
        if campaign_id is not None:
            # It goes first, since a campaign nearly always lies within one scope.
            labels.insert(0, [campaign_label(campaign_id)])
        if owner_id is not None:
            labels.append([owner_label(owner_id), owner_label(owner_id, is_in_team=True)])
        labels += [[label] for label in labels_for(tags, domain_id)]
        if external_id is not None:
            conditions.append(self.table.c.external_id == external_id)
        if texts:
            has_texts = sa.and_(*(_contains(self.table, text, text_in_tags) for text in texts))
            if text_domain_id is not None:
                has_texts |= self.table.c.domain_id == text_domain_id
            conditions.append(has_texts)
        self._needs_rows = bool(conditions)
        if self._is_on_default_domain:
            conditions.insert(0, self.table.c.domain_id == DEFAULT_DOMAIN)

        self.labels = [[self._prefix + label for label in choice] for choice in labels]
        # `links` has an index of external ids, which lists far fewer links than any label.
        self._has_index_label = external_id is None or lifecycle is not Lifecycle.PRESENT
        self.row_conditions = conditions  # on the columns of `table`

    @property
    def index_labels(self) -> LabelChoice:
        """The labels whose links a query goes through. Without any, it goes through all in use."""
        if self.labels and self._has_index_label:
            return self.labels[0]
        return [self._prefix] if self._prefix else []

    @property
    def other_choices(self) -> list[LabelChoice]:
        """The labels that a link must have besides one of the `index_labels`."""
        return self.labels[1:] if self._has_index_label else self.labels

    def other_labels(self, link_id: sa.Column[Any]) -> list[Condition]:
        """Return the conditions that a link has the labels other than `index_labels`."""
        return [has_any_label(link_id, choice) for choice in self.other_choices]

    def by_labels_alone(self, link_id: sa.Column[Any]) -> list[Condition] | None:
        """Return what replaces `other_labels` and `row_conditions` without reading `table`.

        The result is None if only the links' own rows can decide.
        """
        if self._needs_rows:
            return None
        conditions = self.other_labels(link_id)
        if self._is_on_default_domain:
            is_a_domain = _OTHER.c.label.startswith(self._prefix + DOMAIN_LABEL)
            conditions.append(~_has(link_id, is_a_domain))
        return conditions


def filters_of(query: LinkQuery) -> FilterSql:
    """Return the SQL for all of a query's filters except its state."""
    return FilterSql(
        query.scope,
        query.tags,
        query.domain_id,
        search_words(query.text),
        text_domain_id=query.text_domain_id,
        owner_id=query.owner_id,
        campaign_id=query.campaign_id,
        external_id=query.external_id,
        lifecycle=query.lifecycle,
    )


def search_words(text: str) -> list[str]:
    """Return the words that a link must all have, in any order. A long text is one phrase."""
    words = list(dict.fromkeys(text.split()))
    return words if len(words) <= MAX_SEARCH_WORDS else [text]


def has_label(link_id: sa.Column[Any], label: str) -> Condition:
    """Return the condition that a link has a label."""
    return _has(link_id, _OTHER.c.label == label)


def has_any_label(link_id: sa.Column[Any], labels: list[str]) -> Condition:
    """Return the condition that a link has one of the labels. It is tested link by link."""
    return _has(link_id, _OTHER.c.label.in_(labels))


def ids_with_any_label(labels: list[str]) -> sa.Select[Any]:
    """Return a query for the ids of the links that have one of the labels."""
    return sa.select(_OTHER.c.link_id).where(_OTHER.c.label.in_(labels))


def is_tag(label: sa.ColumnElement[str], text: str) -> Condition:
    """Return the condition that a label is a tag's, and that the tag contains the text."""
    # The prefix is written as a range, for which every engine uses the index.
    has_prefix = (label > TAG_LABEL) & (label < TAG_LABEL[:-1] + chr(ord(TAG_LABEL[-1]) + 1))
    tag = sa.func.substr(label, len(TAG_LABEL) + 1, type_=sa.String)
    return has_prefix & tag.contains(fold(text), **_LITERALLY) if text else has_prefix


def owned_within(scope: Scope, table: sa.Table) -> Condition:
    """Return the condition that a row's own `owner_id` and `team_id` put it in a scope."""
    if scope.is_everyone:
        return sa.true()
    is_owners = sa.or_(sa.false(), *(table.c.owner_id == each for each in scope.owners))
    return (table.c.team_id.is_(None) & is_owners) | table.c.team_id.in_(scope.teams)


def _scope_sql(scope: Scope, table: sa.Table) -> tuple[list[LabelChoice], list[Condition]]:
    """Return the labels that a link in the scope has, and the conditions that its row meets.

    Only here and in `owned_within` does a `Scope` become SQL.
    """
    if scope.is_everyone:
        return [], []
    if scope.is_empty:
        return [[_NO_LINK]], []
    if None in scope.owners:
        # The operator is in no team, so their scope holds nothing else.
        return [], [table.c.owner_id.is_(None), table.c.team_id.is_(None)]
    owners = [owner_label(each) for each in scope.owners if each is not None]
    return [[*owners, *map(team_label, sorted(scope.teams))]], []


def _contains(table: sa.Table, text: str, in_tags: bool) -> Condition:
    """Return the condition that a link's codes, targets or title have the text, in any case."""
    link, folded = table.c, fold(text)
    # SQL folds only ASCII, so all other text is searched in the folded copy, `search_text`.
    columns = (link.code, link.url) if folded.isascii() else ()
    matches = [column.icontains(folded, **_LITERALLY) for column in columns]
    matches.append(link.search_text.contains(folded, **_LITERALLY))
    if in_tags:
        matches.append(link.tags.is_not(None) & _has(link.id, is_tag(_OTHER.c.label, text)))
    return sa.or_(*matches)


def _has(link_id: sa.Column[Any], which_label: Condition) -> Condition:
    return sa.exists().where(_OTHER.c.link_id == link_id, which_label)
