"""Converts a link to what the console's forms and pages show, and a submitted form to changes.

A form shows less than a link holds, such as times without their seconds, and others may edit the
link while it is open. So the form carries a digest of each option as it was shown, in the field
`was.NAME`, and only an option that then differs from its digest is saved.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from msgspec.structs import asdict

from hopline.clicks.periods import zone_named
from hopline.core.errors import UnavailableError, invalid_field
from hopline.core.text import as_line, check_line
from hopline.core.urls import check_typed_url, unicode_hostname
from hopline.domains.models import DEFAULT_DOMAIN, DomainRegistry
from hopline.links.access import manages, may_edit
from hopline.links.models import Card, Lifecycle, Link, LinkOptions, Rule, State
from hopline.links.utm import NO_UTM, Utm, read_utm, with_utm
from hopline.links.validation import MAX_UTM_LENGTH
from hopline.web.deps import Services
from hopline.web.forms import Form, rows_of, with_rows
from hopline.web.rendering import with_query
from hopline.web.translation import Formats
from hopline.web.viewer import Viewer

_CHECKBOX_CONDITIONS = ("os", "device")
_TEXT_CONDITIONS = ("browser", "language", "country")
_LISTS = ("rules", "split")
# Tags are separated by commas, Chinese ones included. A tag with a comma is quoted as in CSV.
_TAG = re.compile(r'\s{0,9}"((?:[^"]|""){1,200})"\s{0,9}(?=[,，、]|$)|([^,，、]+)')

# For each of the form's UTM fields, its name in the API's `utm`.
UTM_FIELDS = {f"utm_{name}": name for name in Utm._fields}
# For each of the form's fields for the social card, its name in the API's `card`.
_CARD_FIELDS = {f"card.{name}": name for name in Card.__struct_fields__}


def form_of(options: LinkOptions, formats: Formats) -> Form:
    """Return the filled-in form for a link's options, with the digest of each."""
    form = Form(
        url=options.url,
        # A browser would drop the line ends.
        title=re.sub("[\r\n]+", " ", options.title or ""),
        tags=_join_tags(options.tags),
        zone=formats.zone.key,
        starts_at=formats.for_input(options.starts_at),
        expires_at=formats.for_input(options.expires_at),
        max_clicks=str(options.max_clicks or ""),
        status_code=str(options.status_code),
        forward_query="on" if options.forward_query else "",
        enabled="on" if options.enabled else "",
        cache_seconds=str(options.cache_seconds or ""),
        external_id=options.external_id or "",
        track_conversions="on" if options.track_conversions else "",
        forward_path="on" if options.forward_path else "",
        open_in_browser="on" if options.open_in_browser else "",
        **{field: getattr(options.card, name, None) or "" for field, name in _CARD_FIELDS.items()},
        **dict(zip(UTM_FIELDS, map(as_line, read_utm(options.url)), strict=True)),
    )
    form = with_rows(form, "rules", list(map(_rule_row, options.rules)))
    variants = [Form(url=variant.url, weight=str(variant.weight)) for variant in options.split]
    form = with_rows(form, "split", variants)
    names = (*_READERS, *UTM_FIELDS, *_CARD_FIELDS)
    digests = [(f"was.{name}", _digest(form, name)) for name in names]
    return Form([*form.multi_items(), *digests, ("was.page", _page_digest(form))])


def changes_in(form: Form, card: Card | None = None) -> dict[str, Any]:
    """Return the options that the user changed. One without a digest was shown empty.

    A card is saved whole, so the link's present `card` supplies the parts that were not changed.
    """
    changes = {name: read(form, name) for name, read in _READERS.items() if _differs(form, name)}
    utm = {
        name: check_line(form.text(field).strip(), field, MAX_UTM_LENGTH, 0)
        for field, name in UTM_FIELDS.items()
        if _differs(form, field)
    }
    if utm:
        changes["utm"] = utm
    parts = {
        name: _text(form, field) for field, name in _CARD_FIELDS.items() if _differs(form, field)
    }
    if parts:
        check_typed_url(parts.get("image", ""), "card.image")
        changes["card"] = asdict(card or Card()) | parts
    password, is_removed = form.text("password"), _is_checked(form, "remove_password")
    if password.isspace():
        raise invalid_field("password", "cannot be only spaces")
    if password and is_removed:
        raise invalid_field("password", "cannot be set and removed at once")
    if password or is_removed:
        changes["password"] = password or None
    return changes


def leads_elsewhere(form: Form) -> bool:
    """Return whether the user changed more of the target than the UTM values in it."""
    return _page_digest(form) != form.text("was.page")


def without_empty_rows(form: Form) -> Form:
    """Return the form without the rules and variants that the user left blank."""

    def is_filled(row: Form) -> bool:
        return any(value.strip() for field, value in row.multi_items() if field != "weight")

    for name in _LISTS:
        form = with_rows(form, name, list(filter(is_filled, rows_of(form, name))))
    return form


def with_split_of(saved: Form, form: Form) -> Form:
    """Return `form` with the split of `saved`, as if it had been shown with that."""
    return with_rows(with_digest_of(saved, form, "split"), "split", rows_of(saved, "split"))


def with_digest_of(saved: Form, form: Form, name: str) -> Form:
    """Return `form` as if it had been shown with the value that one option has in `saved`."""
    fields = [item for item in form.multi_items() if item[0] != f"was.{name}"]
    return Form([*fields, (f"was.{name}", saved.text(f"was.{name}"))])


def contested_list(saved: Form, form: Form) -> str | None:
    """Return the name of a list that both this form and someone else have changed, differently.

    A list is saved whole, so saving it would drop the items that the other person added.
    """
    for name in ("tags", *_LISTS):
        present = saved.text(f"was.{name}")
        if len({form.get(f"was.{name}", present), present, _digest(form, name)}) == 3:
            return name
    return None


def filled_fields(row: Form) -> frozenset[tuple[str, str]]:
    """Return the fields of a row that are not empty, by which two rows are compared."""
    return frozenset(item for item in row.multi_items() if item[1])


def split_tags(text: str) -> list[str]:
    """Return the tags in a text field."""
    tags = (quoted.replace('""', '"') or bare.strip() for quoted, bare in _TAG.findall(text))
    return list(filter(None, tags))


def _join_tags(tags: Iterable[str]) -> str:
    return ", ".join(
        '"' + tag.replace('"', '""') + '"' if re.search('[,，、"]', tag) else tag for tag in tags
    )


def _differs(form: Form, name: str) -> bool:
    return _digest(form, name) != form.get(f"was.{name}", _digest(Form(), name))


def _page_digest(form: Form) -> str:
    """Return a hash of the target without its UTM values."""
    return _digest(Form(url=with_utm(form.text("url").strip(), NO_UTM._asdict())), "url")


def _digest(form: Form, name: str) -> str:
    """Return a hash of one option's fields.

    It ignores empty fields and the order within a row, because browsers leave out unchecked boxes
    and send the rest in the page's order.
    """
    rows = rows_of(form, name) if name in _LISTS else [Form(value=_text(form, name))]
    filled = [sorted(filled_fields(row)) for row in rows]
    return hashlib.blake2b(repr(filled).encode(), digest_size=8).hexdigest()


def _text(form: Form, name: str) -> str:
    """Return a field's text with plain line feeds, which a browser sends as CRLF."""
    return re.sub("\r\n?", "\n", form.text(name))


def _rule_row(rule: Rule) -> Form:
    when = rule.when
    ticked = [
        (f"when.{name}", v.lower()) for name in _CHECKBOX_CONDITIONS for v in when.get(name, ())
    ]
    typed = [(f"when.{name}", ", ".join(when.get(name, ()))) for name in _TEXT_CONDITIONS]
    return Form([*ticked, *typed, ("url", rule.url)])


def _rules(form: Form, name: str) -> list[dict[str, Any]]:
    return [
        {"when": _conditions(row), "url": check_typed_url(row.text("url"), f"{name}[{index}].url")}
        for index, row in enumerate(rows_of(form, name))
    ]


def _conditions(row: Form) -> dict[str, list[str]]:
    when = {name: row.getlist(f"when.{name}") for name in _CHECKBOX_CONDITIONS}
    for name in _TEXT_CONDITIONS:
        # A browser's name may have a space in it.
        separator = "[,，、]" if name == "browser" else r"[\s,，、]"
        when[name] = list(
            filter(None, map(str.strip, re.split(separator, row.text(f"when.{name}"))))
        )
    return {name: values for name, values in when.items() if values}


def _variants(form: Form, name: str) -> list[dict[str, Any]]:
    variants = []
    for index, row in enumerate(rows_of(form, name)):
        field = f"{name}[{index}].weight"
        if (weight := form.number(field)) is None:
            raise invalid_field(field, "is required")
        url = check_typed_url(row.text("url"), f"{name}[{index}].url")
        variants.append({"url": url, "weight": weight})
    return variants


def _moment(form: Form, name: str) -> float | None:
    """Read a time field, in the time zone that the form was shown in."""
    return form.moment(name, zone_named(form.text("zone")) or ZoneInfo("UTC"))


def _is_checked(form: Form, name: str) -> bool:
    return bool(form.text(name))


# For each option, the function that reads it from a form.
_READERS: dict[str, Callable[[Form, str], object]] = {
    "url": lambda form, name: check_typed_url(form.text(name)),
    "title": Form.text,
    "tags": lambda form, name: split_tags(form.text(name)),
    "enabled": _is_checked,
    "starts_at": _moment,
    "expires_at": _moment,
    "max_clicks": Form.number,
    "rules": _rules,
    "split": _variants,
    "status_code": Form.number,
    "forward_query": _is_checked,
    "cache_seconds": Form.number,
    "external_id": Form.text,
    "track_conversions": _is_checked,
    "forward_path": _is_checked,
    "open_in_browser": _is_checked,
}


def link_path(link: Link, registry: DomainRegistry, below: str = "", **parameters: object) -> str:
    """Return the path of a link's page in the console, or of the page `below` it."""
    path = f"/links/{quote(link.code, safe='')}{below}"
    return with_query(path, domain=host_unless_default(link, registry), **parameters)


def host_unless_default(link: Link, registry: DomainRegistry) -> str | None:
    """Return the host of a link's domain, or None for the default domain."""
    return None if link.domain_id == DEFAULT_DOMAIN else registry.host_of(link.domain_id)


@dataclass(frozen=True)
class ShownLink:
    """A link with everything that the console's templates show about it."""

    link: Link
    registry: DomainRegistry
    state: State
    is_changeable: bool  # whether to show the viewer the controls; the service checks again
    trend: Sequence[int]  # the clicks of each recent day, or empty if they are unknown
    is_movable: bool = False  # whether the viewer may take it out of where it is
    chosen_team: str | None = None  # the viewer's choice in the switcher, which addresses keep
    owner: str = ""  # the owner's name, if `in_full` has looked it up
    team: str = ""  # the team's name, likewise. It is empty for a personal link

    @property
    def short_url(self) -> str:
        return self.registry.short_url(*self.link.key)

    @property
    def readable_url(self) -> str:
        """The short URL without its escapes. It differs only if the code is not ASCII."""
        return unquote(self.short_url)

    @property
    def alias_urls(self) -> dict[str, tuple[str, str]]:
        """For each alias, its short URL without and with escapes."""
        domain_id, aliases = self.link.domain_id, self.link.options.aliases
        urls = {alias: self.registry.short_url(domain_id, alias) for alias in aliases}
        return {alias: (unquote(url), url) for alias, url in urls.items()}

    @property
    def name(self) -> str:
        """The short URL without its scheme and its escapes, as people would say it."""
        return unquote(self.short_url.partition("//")[2])

    @property
    def is_archived(self) -> bool:
        return self.link.standing is Lifecycle.ARCHIVED

    @property
    def analytics_path(self) -> str:
        host = host_unless_default(self.link, self.registry)
        return with_query("/analytics", code=self.link.code, domain=host, team=self.chosen_team)

    @property
    def share_path(self) -> str:
        host = host_unless_default(self.link, self.registry)
        return with_query("/shares/new", code=self.link.code, domain=host)

    def path(self, below: str = "", **parameters: object) -> str:
        """Return the address of the link's page, or of the page `below` it."""
        kept = {} if below == "/qr" else {"team": self.chosen_team}
        return link_path(self.link, self.registry, below, **(kept | parameters))


def shown(app: Services, viewer: Viewer, link: Link, trend: Sequence[int] = ()) -> ShownLink:
    """Return a link prepared for one viewer."""
    caller, state = viewer.caller, app.link_reader.state_of(link)
    is_changeable = may_edit(caller, link)
    is_own = link.team_id is None and link.owner_id == caller.user_id
    is_movable = is_changeable and (is_own or manages(caller, link.team_id))
    return ShownLink(
        link, app.domains.registry, state, is_changeable, trend, is_movable, viewer.team
    )


async def in_full(app: Services, viewer: Viewer, links: Sequence[Link]) -> list[ShownLink]:
    """Return the links prepared for a viewer, with their owners, teams and recent clicks.

    While the click store is unavailable, the links are shown without the clicks.
    """
    if not links:
        return []
    trends: dict[int, list[int]] = {}
    if not (links[0].is_deleted or app.link_reader.totals.is_store_down):
        with contextlib.suppress(UnavailableError):
            trends = await app.stats.recent_days(links, viewer.zone)
    owners = await app.directory.owner_names({link.owner_id for link in links})
    owners |= {None: viewer.gettext("The operator"), 0: viewer.gettext("Anonymous")}
    teams = {team.id: team.name for team in viewer.teams}
    return [
        replace(
            shown(app, viewer, link, trends.get(link.id, ())),
            owner=owners[link.owner_id],
            team="" if link.team_id is None else teams.get(link.team_id, f"#{link.team_id}"),
        )
        for link in links
    ]


def host_choices(registry: DomainRegistry) -> dict[str, str]:
    """Return each domain's host with its Unicode spelling, for a drop-down list."""
    return {domain.host: unicode_hostname(domain.host) for domain in registry.domains}
