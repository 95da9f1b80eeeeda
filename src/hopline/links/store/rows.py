"""Converts a link to its rows in `links` and `link_labels`, and back."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from hopline.core.text import fold
from hopline.core.urls import decoded_for_search
from hopline.links.models import Card, CodeOrigin, Lifecycle, Link, LinkOptions, Rule, Variant
from hopline.storage.columns import cut_to_fit_text
from hopline.storage.schema import (
    ARCHIVE_LABEL,
    CAMPAIGN_LABEL,
    DOMAIN_LABEL,
    TEAM_LABEL,
    TRASH_LABEL,
    archived_links,
    links,
    trashed_links,
)

TAG_LABEL = "tag:"  # the prefix of a tag's label
ALIAS_STANDING = 3  # takes the place of a `Lifecycle` in an alias's row; see aliases.py
LINK_ID = sa.func.coalesce(links.c.alias_of, links.c.id)  # of the link that a row stands for
UNDELETED = (Lifecycle.PRESENT, Lifecycle.ARCHIVED)

# The table that holds the whole of a link in each lifecycle, and the prefix of its labels there.
TABLES = {
    Lifecycle.PRESENT: links,
    Lifecycle.ARCHIVED: archived_links,
    Lifecycle.DELETED: trashed_links,
}
LABEL_PREFIXES = {
    Lifecycle.PRESENT: "",
    Lifecycle.ARCHIVED: ARCHIVE_LABEL,
    Lifecycle.DELETED: TRASH_LABEL,
}

# The options that are stored as JSON. Every other field of `LinkOptions` is stored as it is, in the
# column of its name, so a new one needs no change here.
_JSON_OPTIONS: dict[str, msgspec.json.Decoder[Any]] = {
    "tags": msgspec.json.Decoder(tuple[str, ...]),
    "rules": msgspec.json.Decoder(tuple[Rule, ...]),
    "split": msgspec.json.Decoder(tuple[Variant, ...]),
    "aliases": msgspec.json.Decoder(tuple[str, ...]),
    "card": msgspec.json.Decoder(Card),
}
_SCALAR_OPTIONS = [name for name in LinkOptions.__struct_fields__ if name not in _JSON_OPTIONS]
_in_column_order = itemgetter(*links.c.keys())


def to_row(link: Link, **instead: object) -> tuple[object, ...]:
    """Return a link's values in the order of the columns of `links`, the archive and the trash.

    `instead` has columns whose values do not come from the link.
    """
    values = asdict(link) | asdict(link.options)
    for name in _JSON_OPTIONS:
        values[name] = msgspec.json.encode(values[name]).decode() if values[name] else None
    values["standing"], values["origin"] = int(link.standing), int(link.origin)
    values["ends_at"], values["search_text"] = link.ends_at, _search_text(link)
    values["alias_of"] = None
    values.update(instead)
    row: tuple[object, ...] = _in_column_order(values)
    return row


def from_row(row: sa.Row[Any]) -> Link:
    """Return the link in a row, which must also have `clicks` and `imported_clicks`."""
    # NULL gives an option its default, as in the columns that were added after a row was written.
    options = {name: value for name in _SCALAR_OPTIONS if (value := getattr(row, name)) is not None}
    for name, decoder in _JSON_OPTIONS.items():
        if text := getattr(row, name):
            options[name] = decoder.decode(text)
    return Link(
        code=row.code,
        domain_id=row.domain_id,
        id=row.id,
        version=row.version,
        standing=Lifecycle(row.standing),
        origin=CodeOrigin(row.origin),
        owner_id=row.owner_id,
        fingerprint=row.fingerprint,
        created_at=row.created_at,
        updated_at=row.updated_at,
        options=LinkOptions(**options),
        uses=row.uses,
        clicks=row.clicks or 0,
        imported_clicks=row.imported_clicks or 0,
        team_id=row.team_id,
        campaign_id=row.campaign_id,
    )


def tombstone(link: Link) -> Link:
    """Return what stays in `links` for a deleted or archived link: all but its options."""
    return replace(link, options=LinkOptions(url="", enabled=False), fingerprint=None)


def index_labels(link: Link) -> list[str]:
    """Return the names under which `link_labels` lists a link, in use, archived or in the trash."""
    names = labels_for(link.options.tags, link.domain_id)
    if link.team_id is not None:
        names.append(team_label(link.team_id))
    if link.campaign_id is not None:
        names.append(campaign_label(link.campaign_id))
    if link.owner_id is not None:
        names.append(owner_label(link.owner_id, is_in_team=link.team_id is not None))
    prefix = LABEL_PREFIXES[link.standing]
    return [prefix, *(prefix + name for name in names)] if prefix else names


def owner_label(user_id: int, is_in_team: bool = False) -> str:
    """Return the label of a user's personal links, or of those that they own in teams.

    The operator's links have neither.
    """
    return f"team-owner:{user_id}" if is_in_team else f"owner:{user_id}"


def team_label(team_id: int) -> str:
    return f"{TEAM_LABEL}{team_id}"


def campaign_label(campaign_id: int) -> str:
    return f"{CAMPAIGN_LABEL}{campaign_id}"


def labels_for(tags: Iterable[str], domain_id: int | None = None) -> list[str]:
    """Return the labels of some tags and of a domain. The default domain has none."""
    names = [TAG_LABEL + fold(tag) for tag in tags]
    return [*names, f"{DOMAIN_LABEL}{domain_id}"] if domain_id else names


def _search_text(link: Link) -> str | None:
    """Return a case-folded copy of the text that a search cannot find in `code` and `url`.

    That is the title, a code that is not ASCII (SQL folds only ASCII), the aliases, the targets of
    rules and variants, and the decoded form of any target with escapes or Punycode. Only the rules
    and the variants can make it too long for its column, so they come last.
    """
    options, texts = link.options, list(link.options.aliases)
    if options.title:
        texts.append(options.title)
    if not link.code.isascii():
        texts.append(link.code)
    if (decoded := decoded_for_search(options.url)) != options.url:
        texts.append(decoded)
    for url in options.targets[1:]:
        texts += dict.fromkeys((decoded_for_search(url), url))
    return cut_to_fit_text(fold("\n".join(texts))) if texts else None
