"""Shlink's endpoints that create, read, edit, delete and list short URLs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, TypeVar

from msgspec.structs import replace
from pydantic import Field
from starlette.responses import PlainTextResponse, Response

from hopline.core.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from hopline.core.records import RawFields
from hopline.links.models import Link
from hopline.shlink.models import Column, Ordering, ShlinkFilter, Tags
from hopline.shlink.schemas.errors import ShlinkError, invalid_data
from hopline.shlink.schemas.requests import (
    MAX_PAGE_NUMBER,
    Call,
    Dated,
    Fields,
    ShortUrlFields,
    with_defaults,
)
from hopline.shlink.schemas.responses import long_url_of, short_url_view
from hopline.shlink.service.visits import VisitTotals
from hopline.web.schemas import json_response

Key = TypeVar("Key")

_COLUMNS = {
    "dateCreated": Column.CREATED,
    "shortCode": Column.CODE,
    "longUrl": Column.URL,
    "title": Column.TITLE,
    "nonBotVisits": Column.CLICKS,
    "visits": None,  # No column has this total, because only the click store counts bots.
}


class OnDomain(Fields):
    """The query parameter that says which domain a short URL is on."""

    domain: str | None = None


class _Format(Fields):
    format: Literal["json", "txt"] | None = None


class _Shortening(_Format):
    api_key: str | None = None
    long_url: str | None = None


class _ListQuery(Dated):
    flags = ("excludeMaxVisitsReached", "excludePastValidUntil")
    lists = ("tags", "excludeTags")

    items_per_page: int = Field(10, le=MAX_PAGE_NUMBER)
    search_term: str = ""
    tags: tuple[str, ...] = ()
    tags_mode: Literal["any", "all"] = "any"
    exclude_tags: tuple[str, ...] = ()
    exclude_tags_mode: Literal["any", "all"] = "any"
    domain: str | None = None
    exclude_max_visits_reached: bool = False
    exclude_past_valid_until: bool = False
    order_by: str = "dateCreated-DESC"
    api_key_name: str | None = None


async def create(call: Call) -> Response:
    """Create a short URL from a JSON body."""
    return await _create(call, call.body(ShortUrlFields), call.query(_Format))


async def shorten(call: Call) -> Response:
    """Create a short URL from a GET request's query string."""
    query = call.query(_Shortening)
    return await _create(call, ShortUrlFields.model_validate({"longUrl": query.long_url}), query)


async def show(call: Call) -> Response:
    """Return one short URL."""
    with named_link(call, call.query(OnDomain).domain) as (code, host):
        return await _link_response(
            call, await call.services.link_reader.get(call.caller, code, host)
        )


async def edit(call: Call) -> Response:
    """Change the fields of a short URL that the body names."""
    fields = call.body(ShortUrlFields)
    with named_link(call, call.query(OnDomain).domain) as (code, host):
        await _refuse_new_address(call, fields, code, host)
        changes = await _without_unused_target(call, fields.changes(), code, host)
        link = await call.services.link_editor.edit(call.caller, code, changes, host)
    return await _link_response(call, link)


async def delete(call: Call) -> Response:
    """Move a short URL to the trash."""
    with named_link(call, call.query(OnDomain).domain) as (code, host):
        await call.services.link_editor.delete(call.caller, code, host)
    return Response(status_code=204)


@contextmanager
def named_link(call: Call, domain: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield the code and host of the link in the path.

    A `NotFoundError` inside the block becomes Shlink's error, which names the code and the domain.
    """
    code = call.path_params["code"].replace("%2F", "/")
    try:
        yield code, call.host(domain)
    except NotFoundError as error:
        raise ShlinkError(
            404, "short-url-not-found", error.detail, shortCode=code, domain=domain
        ) from None


async def _create(call: Call, fields: ShortUrlFields, query: _Format) -> Response:
    """Create or reuse a link, and answer in JSON or, if the client asks, in plain text."""
    services, link_request = (
        call.services,
        replace(fields.link_request(), domain=call.host(fields.domain)),
    )
    link = (
        await services.existing_links.find(call.caller, link_request)
        if link_request.reuse
        else None
    )
    is_new = False
    if link is None:
        link_request = replace(link_request, fields=with_defaults(link_request.fields))
        try:
            result = await services.link_creator.create(call.caller, link_request)
        except ConflictError as error:
            detail = f"customSlug {error.reason}"
            raise ShlinkError(
                400, "non-unique-slug", detail, customSlug=link_request.code, domain=fields.domain
            ) from None
        except InvalidError as error:
            if error.field != "team":
                raise
            detail = "Shlink's API cannot say which team a link is for. Use that team's key."
            raise ShlinkError(403, "forbidden", detail) from None
        link, is_new = result.link, not result.reused
    accepted = call.request.headers.get("accept", "").lower().lstrip()
    if query.format == "txt" or (query.format is None and accepted.startswith("text/plain")):
        return PlainTextResponse(services.domains.registry.short_url(*link.key))
    return await _link_response(call, link, is_new)


async def _link_response(call: Call, link: Link, is_new: bool = False) -> Response:
    [visits] = [VisitTotals(0, 0)] if is_new else await call.services.visits.of_links([link])
    return json_response(short_url_view(link, visits, call.services.domains.registry))


async def _without_unused_target(
    call: Call, changes: RawFields, code: str, host: str | None
) -> RawFields:
    """Drop `longUrl` from the changes to a link with a split, and refuse it if it differs.

    The client was shown one variant's URL, and sends that back with every edit.
    """
    if "url" not in changes:
        return changes
    try:
        link = await call.services.link_reader.get(call.caller, code, host)
    except (ForbiddenError, NotFoundError):  # A caller may edit a link that they cannot read.
        return changes
    if not link.options.split:
        return changes
    if changes["url"] != long_url_of(link):
        raise invalid_data("longUrl", "cannot change while the link has a split. Use the console")
    return {name: value for name, value in changes.items() if name != "url"}


async def _refuse_new_address(
    call: Call, fields: ShortUrlFields, code: str, host: str | None
) -> None:
    """Refuse an edit that changes the link's code or domain. It may repeat the current ones."""
    registry = await call.services.domains.current()
    moves = {
        "domain": fields.domain
        and registry.resolve(call.host(fields.domain)) != registry.resolve(host),
        "customSlug": fields.custom_slug not in (None, code),
        "shortCodeLength": fields.short_code_length not in (None, len(code)),
        "pathPrefix": not code.startswith(fields.path_prefix or ""),
    }
    for element, is_moved in moves.items():
        if is_moved:
            raise invalid_data(element, "cannot change, since the link may be in print")


async def short_urls(call: Call) -> Response:
    """Return one page of short URLs, filtered and sorted as the query asks."""
    services, query = call.services, call.query(_ListQuery)
    column, is_descending = order_of(query.order_by, _COLUMNS)
    wanted = await _filter(call, query)
    if column is None:
        page = await services.visits.ranking(call.caller, wanted, is_descending, query.window)
    else:
        ordering = Ordering(column, is_descending)
        page = await services.shlink_lists.page(call.caller, wanted, ordering, query.window)
    counted = zip(page.items, await services.visits.of_links(page.items), strict=True)
    data = [short_url_view(link, visits, services.domains.registry) for link, visits in counted]
    return json_response({"shortUrls": query.listed(data, page.total)})


def order_of(text: str, keys: Mapping[str, Key]) -> tuple[Key, bool]:
    """Return the value in `keys` that an `orderBy` names, and whether the order is descending."""
    name, _, direction = text.partition("-")
    if name not in keys or direction not in ("", "ASC", "DESC"):
        raise invalid_data("orderBy", f"must be one of {', '.join(keys)}, then -ASC or -DESC")
    return keys[name], direction == "DESC"


async def _filter(call: Call, query: _ListQuery) -> ShlinkFilter:
    if query.api_key_name:
        raise invalid_data("apiKeyName", "cannot be used, since links belong to users, not keys")
    registry, (start, end) = await call.services.domains.current(), query.range()
    return ShlinkFilter(
        domain_id=registry.check_domain(call.host(query.domain)).id if query.domain else None,
        text=query.search_term,
        tags=Tags(query.tags, query.tags_mode == "all"),
        without=Tags(query.exclude_tags, query.exclude_tags_mode == "all"),
        created_from=start,
        created_before=end,
        unexpired_at=call.services.clock() if query.exclude_past_valid_until else None,
        has_uses_left=query.exclude_max_visits_reached,
    )
