"""The REST routes that list individual clicks, as JSON or CSV, and that import them."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Required
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, SkipValidation, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from hopline.auth.models import Caller
from hopline.clicks.api.stats import ClickParameters, ManyLinksParameters, OneLinkParameters
from hopline.clicks.service.importing import MAX_CLICKS, ByCode, ByRequest, ExternalClick
from hopline.clicks.service.listing import ArrivalPage, ClickPage
from hopline.clicks.service.selection import StatsRequest
from hopline.core.clock import MICROSECONDS
from hopline.core.errors import HoplineError, invalid_field
from hopline.core.ip import pack_address
from hopline.core.spreadsheets import BYTE_ORDER_MARK, as_csv, marked_as_text
from hopline.domains.models import DomainRegistry
from hopline.links.resolution import host_and_path
from hopline.web.deps import CurrentCaller, Services, ServicesDep
from hopline.web.errors import Problem, invalid, problem_of
from hopline.web.schemas import STRICT, Moment, PageParameters, json_response

router = APIRouter(tags=["clicks"])

_ALSO_AS_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
# A spreadsheet would read such a cell as a number or a date, if it looks like one.
_TYPED_BY_USERS = frozenset({"code", "utm_source", "utm_medium", "utm_campaign"})

ClickId = Annotated[
    str,
    Field(
        max_length=200,
        description="A click with the same id, link and time as an earlier one is skipped.",
        examples=["line-1"],
    ),
]


class ClickView(TypedDict):
    """One click. Unknown values are empty, and so are the code and domain of a deleted link."""

    time: str
    link_id: str
    code: str
    domain: str
    visitor: str
    referrer: str
    country: str
    region: str
    browser: str
    os: str
    device: str
    arm: str
    city: str
    language: str
    trigger: str
    utm_source: str
    utm_medium: str
    utm_campaign: str
    rule: str
    id: NotRequired[Annotated[str, Field(description="Only with `order=arrival`.")]]


class ClickList(TypedDict):
    """A page of clicks. With `order=arrival`, even the last page has a cursor, to go on later."""

    items: list[ClickView]
    next_cursor: str | None
    has_more: NotRequired[Annotated[bool, Field(description="Only with `order=arrival`.")]]


class _ListParameters(ClickParameters, PageParameters):
    # With `order=arrival`, it has up to 90 characters for each shard of ClickHouse.
    cursor: str = Field("", max_length=6000, description="The `next_cursor` of the page before.")
    format: Literal["json", "csv"] = Field(
        "json", description="A CSV file holds all clicks, without paging."
    )
    order: Literal["newest", "arrival"] = Field(
        "newest", description="`arrival` lists every click once, in the order of storing."
    )


class LinkClicksParameters(OneLinkParameters, _ListParameters):
    """The query parameters of a list of one link's clicks."""


class ClicksParameters(ManyLinksParameters, _ListParameters):
    """The query parameters of a list of many links' clicks."""


@with_config(STRICT)
class NewClick(TypedDict, total=False):
    """A click to import. It names its link either by code and domain or by short URL."""

    id: Required[ClickId]
    time: Required[Moment]
    code: Annotated[str, Field(examples=["spring"])]
    domain: str | None
    short_url: Annotated[
        str, Field(description="The URL that the visitor requested, instead of code and domain.")
    ]
    ip: str | None
    forwarded_for: str | None
    country: str | None
    user_agent: str | None
    referer: str | None
    cached: Annotated[bool, Field(description="A CDN answered it, so no imported total has it.")]


@with_config(STRICT)
class NewClicks(TypedDict):
    """The clicks to import."""

    # The route validates the clicks one by one, so that a bad click fails alone.
    clicks: Annotated[list[SkipValidation[NewClick]], Field(max_length=MAX_CLICKS)]


class RefusedClick(TypedDict):
    """A click that was not imported, with its index in the request and the reason."""

    index: int
    error: Problem


class ClickImportResult(TypedDict):
    """How many clicks were added or skipped as repeats, and which were refused."""

    added: int
    repeated: int
    refused: list[RefusedClick]


_NEW_CLICK = TypeAdapter(NewClick)


@router.get("/clicks", response_model=ClickList, responses=_ALSO_AS_CSV)
async def list_clicks(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[ClicksParameters, Query()]
) -> Response:
    """Lists the individual clicks on all links that the caller may see."""
    return await _clicks(app, caller, query.for_all_links(), query)


@router.get("/links/{code}/clicks", response_model=ClickList, responses=_ALSO_AS_CSV)
async def list_link_clicks(
    app: ServicesDep,
    caller: CurrentCaller,
    code: str,
    query: Annotated[LinkClicksParameters, Query()],
) -> Response:
    """Lists the individual clicks on one link."""
    return await _clicks(app, caller, query.for_link(code), query)


@router.post("/clicks")
async def import_clicks(
    app: ServicesDep, caller: CurrentCaller, body: NewClicks
) -> ClickImportResult:
    """Adds up to 5,000 clicks that were counted elsewhere. Each succeeds or fails by itself."""
    imported = await app.click_importer.add(caller, list(map(_external_click, body["clicks"])))
    refused = [
        RefusedClick(index=index, error=problem_of(error))
        for index, error in imported.refused.items()
    ]
    return {"added": imported.added, "repeated": imported.repeated, "refused": refused}


async def _clicks(
    app: Services, caller: Caller, request: StatsRequest, query: _ListParameters
) -> Response:
    if query.order == "arrival":
        if query.format == "csv":
            raise invalid_field("format", "must be json for the order of arrival")
        arrived = await app.click_lister.arrivals(caller, request, query.cursor, query.limit)
        items = list(arrival_views(arrived, app.domains.registry, query.tz))
        return json_response(
            ClickList(items=items, next_cursor=arrived.cursor, has_more=arrived.has_more)
        )
    if query.format == "csv":
        return await csv_download(app, caller, request, query.tz)
    page = await app.click_lister.page(caller, request, query.paging)
    items = list(views_of(page, app.domains.registry, query.tz))
    return json_response(ClickList(items=items, next_cursor=str(page.end) if page.end else None))


def arrival_views(
    page: ArrivalPage, registry: DomainRegistry, zone: ZoneInfo
) -> Iterator[ClickView]:
    """Yield the clicks of a page of the feed as the API shows them, each with its id."""
    for view, click_id in zip(views_of(page, registry, zone), page.ids, strict=True):
        view["id"] = click_id
        yield view


def views_of(
    page: ClickPage | ArrivalPage, registry: DomainRegistry, zone: ZoneInfo
) -> Iterator[ClickView]:
    """Yield a page's clicks as the API shows them, with their times in `zone`."""
    variant_urls = {
        (link.id, variant.variant_id): variant.url
        for link in page.links.values()
        for variant in link.options.split
    }
    rule_urls = {
        (link.id, rule.rule_id): rule.url
        for link in page.links.values()
        for rule in link.options.rules
    }
    for click in page.clicks:
        link, time = page.links.get(click.link_id), click.microsecond / MICROSECONDS
        yield {
            "time": datetime.fromtimestamp(time, zone).isoformat().replace("+00:00", "Z"),
            "link_id": str(click.link_id),
            "code": link.code if link else "",
            "domain": registry.host_of(link.domain_id) if link else "",
            # The prefix keeps a spreadsheet from reading the id as a number.
            "visitor": f"v{click.visitor % 2**64:016x}",
            "referrer": click.referrer,
            "country": click.country,
            "region": click.region,
            "browser": click.browser,
            "os": click.os,
            "device": click.device,
            "arm": variant_urls.get((click.link_id, click.arm), ""),
            "city": click.city,
            "language": click.language,
            "trigger": click.trigger,
            "utm_source": click.utm_source,
            "utm_medium": click.utm_medium,
            "utm_campaign": click.utm_campaign,
            "rule": rule_urls.get((click.link_id, click.rule), ""),
        }


async def csv_download(
    app: Services, caller: Caller, request: StatsRequest, zone: ZoneInfo
) -> StreamingResponse:
    """Stream all clicks of a request as a CSV file.

    The first page is read before the response starts, so that an error gets its own HTTP status.
    """
    pages = app.click_lister.pages(caller, request)
    first = await anext(pages)

    async def lines() -> AsyncIterator[str]:
        yield BYTE_ORDER_MARK + as_csv(
            [[each for each in ClickView.__annotations__ if each != "id"]]
        )
        page: ClickPage | None = first
        while page:
            rows = map(_cells, views_of(page, app.domains.registry, zone))
            yield await asyncio.to_thread(as_csv, rows)
            page = await anext(pages, None)

    disposition = {"Content-Disposition": 'attachment; filename="clicks.csv"'}
    return StreamingResponse(lines(), headers=disposition, media_type="text/csv")


def _cells(view: ClickView) -> Iterator[str]:
    return (
        marked_as_text(str(value)) if name in _TYPED_BY_USERS else str(value)
        for name, value in view.items()
    )


def _external_click(item: object) -> ExternalClick | HoplineError:
    try:
        click = _NEW_CLICK.validate_python(item)
    except ValidationError as error:
        return invalid(error.errors(), "A click")
    # Access logs write a dash for a missing value.
    ip, referrer = (
        (text or "").strip().removeprefix("-") for text in (click.get("ip"), click.get("referer"))
    )
    if (address := pack_address(ip) if ip else b"") is None:
        return invalid_field("ip", "must be an IPv4 or IPv6 address")
    if isinstance(link := _link_reference(click), HoplineError):
        return link
    return ExternalClick(
        id=click["id"],
        time=click["time"],
        link=link,
        peer=address,
        forwarded_for=click.get("forwarded_for") or "",
        country=click.get("country") or "",
        user_agent=click.get("user_agent"),
        referrer=referrer if "://" in referrer else f"https://{referrer}",
        is_cached=click.get("cached", False),
    )


def _link_reference(click: NewClick) -> ByCode | ByRequest | HoplineError:
    if "short_url" in click:
        if "code" in click or click.get("domain"):
            return invalid_field("short_url", "cannot go with code or domain")
        return ByRequest(*host_and_path(click["short_url"]))
    if "code" not in click:
        return invalid_field("code", "is required")
    return ByCode(click["code"], click.get("domain"))
