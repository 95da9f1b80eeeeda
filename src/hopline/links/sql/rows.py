"""A link as rows of the tables, and back."""

from typing import Any
from urllib.parse import unquote

import msgspec
import sqlalchemy as sa

from hopline.links.hostnames import unicode_hostname
from hopline.links.model import DEFAULT_DOMAIN, Link, Options, Origin, Standing
from hopline.links.routing import decode_rules, decode_split
from hopline.links.texts import fold


def row_of(link: Link) -> tuple[object, ...]:
    """In the order of the columns of `links` and `archived_links`."""
    options = link.options
    return (
        link.code,
        link.domain_id,
        link.id,
        link.version,
        int(link.standing),
        int(link.origin),
        link.owner_id,
        link.fingerprint,
        link.created_at,
        link.updated_at,
        link.ends_at,
        link.uses,
        options.url,
        _search_text(link),
        options.title,
        options.starts_at,
        options.expires_at,
        options.max_clicks,
        options.password_hash,
        options.status_code,
        options.forward_query,
        options.enabled,
        options.cache_seconds,
        _json(options.tags) if options.tags else None,
        _json(options.rules) if options.rules else None,
        _json(options.split) if options.split else None,
    )


def stub_of(link: Link) -> Link:
    """What stays in the place of a deleted or archived link."""
    return msgspec.structs.replace(link, options=Options(url="", enabled=False), fingerprint=None)


def link_of(row: sa.Row[Any]) -> Link:
    """The row also has `clicks`."""
    return Link(
        code=row.code,
        domain_id=row.domain_id,
        id=row.id,
        version=row.version,
        standing=Standing(row.standing),
        origin=Origin(row.origin),
        owner_id=row.owner_id,
        fingerprint=row.fingerprint,
        created_at=row.created_at,
        updated_at=row.updated_at,
        options=Options(
            url=row.url,
            title=row.title,
            tags=tuple(msgspec.json.decode(row.tags)) if row.tags else (),
            starts_at=row.starts_at,
            expires_at=row.expires_at,
            max_clicks=row.max_clicks,
            password_hash=row.password_hash,
            status_code=row.status_code,
            forward_query=row.forward_query,
            enabled=row.enabled,
            cache_seconds=row.cache_seconds,
            rules=decode_rules(row.rules),
            split=decode_split(row.split),
        ),
        uses=row.uses,
        clicks=row.clicks or 0,
    )


def label(archived: bool, tag: str | None = None, domain_id: int | None = None) -> str | None:
    """The name in `link_labels` of one list of links. None for the list of all that are in use."""
    name = f"tag:{fold(tag)}" if tag else f"domain:{domain_id}" if domain_id else ""
    return f"archive/{name}" if archived else name or None


def labels_of(link: Link) -> set[str]:
    """Empty for most links, so that they cost no further rows."""
    archived = link.standing is Standing.ARCHIVED
    is_ordinary = not (archived or link.options.tags) and link.domain_id == DEFAULT_DOMAIN
    if is_ordinary or link.standing is Standing.DELETED:
        return set()
    names = [label(archived), label(archived, domain_id=link.domain_id)]
    names += [label(archived, tag) for tag in link.options.tags]
    return set(filter(None, names))


def _search_text(link: Link) -> str | None:
    """What a search cannot find in the code and the target as they are. SQL folds only ASCII."""
    url, texts = link.options.url, []
    if link.options.title:
        texts.append(link.options.title)
    if not link.code.isascii():
        texts.append(link.code)
    if "%" in url or "xn--" in url:
        scheme, _, host, rest = url.split("/", 3)
        texts.append(f"{scheme}//{unicode_hostname(host)}/{unquote(rest)}".replace("\0", ""))
    return fold("\n".join(texts)) if texts else None


def _json(items: tuple[object, ...]) -> str:
    return msgspec.json.encode(items).decode()
