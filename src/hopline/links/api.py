"""The REST routes for links, and the public route that creates one without an account."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import replace
from pydantic import Field, TypeAdapter, ValidationError

from hopline.auth.models import ANONYMOUS
from hopline.core.errors import HoplineError, invalid_field
from hopline.links import qr
from hopline.links.models import Link, LinkRequest
from hopline.links.schemas import (
    BatchResult,
    BatchResults,
    DeleteParameters,
    HandOver,
    HandOverResult,
    LinkChanges,
    LinkView,
    ListParameters,
    NewLink,
    NewLinks,
    WhichLink,
    to_link_request,
    view,
    with_notices,
)
from hopline.web.deps import CurrentCaller, Services, ServicesDep, caller_of, services_of
from hopline.web.errors import invalid, problem_of
from hopline.web.requests import refuse_other_sites
from hopline.web.schemas import DomainParameters, Listed, json_response

router = APIRouter(tags=["links"])
public_router = APIRouter(include_in_schema=False)

PATH = "/public/links"  # the one route of `public_router`, which needs no credentials

OnDomain = Annotated[DomainParameters, Query()]
_NEW_LINK = TypeAdapter(NewLink)
_IMAGE_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
_DOMAIN_IN_QUERY: dict[str, Any] = {
    "parameters": [
        {
            "name": "domain",
            "in": "query",
            "schema": DomainParameters.model_json_schema()["properties"]["domain"],
        }
    ]
}


class QrParameters(DomainParameters):
    """The format, the size and the look of a QR code."""

    format: qr.Format = "svg"
    scale: int = Field(
        qr.DEFAULT_SCALE, ge=1, le=qr.MAX_SCALE, description="The width of one square, in pixels."
    )
    track: bool = Field(
        False, description="Marks the code, so that its scans have the trigger `qr`."
    )
    color: str = Field(
        "000000", description="The squares' colour in hex, clearly darker than the background."
    )
    background: str = Field("ffffff", description="The background's colour in hex.")
    level: qr.Level | None = Field(
        None, description="The error correction: at least `m` by default, and `h` with a logo."
    )
    logo: bool = Field(False, description="Puts the domain's logo into the middle.")


@router.post(
    "/links",
    status_code=201,
    response_model=LinkView,
    responses={200: {"model": LinkView, "description": "An existing link was reused"}},
    openapi_extra=_DOMAIN_IN_QUERY,
)
async def create_link(request: Request, link: NewLink) -> Response:
    """Makes a short link, or returns the caller's equal one. It is safe to repeat."""
    # This route avoids FastAPI's dependencies, because they cost more than storing a link.
    app, caller = await services_of(request), await caller_of(request)
    result = await app.link_creator.create(caller, to_link_request(link, _domain_in_query(request)))
    return json_response(_saved_view(app, result.link), 200 if result.reused else 201)


@router.post("/links/batch", response_model=BatchResults)
async def create_links(
    app: ServicesDep, caller: CurrentCaller, batch: NewLinks, query: OnDomain
) -> Response:
    """Makes up to 1,000 links. Each succeeds or fails by itself, and results keep the order."""
    requests = [_parse_link(item, query.domain) for item in batch["links"]]
    outcomes = await app.link_creator.create_many(caller, requests)
    registry, now = app.domains.registry, app.clock()

    def saved(link: Link) -> LinkView:
        shown = view(link, registry, link.state(now, is_blocked=False))
        return with_notices(shown, app.link_policy.notices(link.options, now))

    results: list[BatchResult] = [
        {"error": problem_of(outcome)}
        if isinstance(outcome, HoplineError)
        else {"link": saved(outcome.link)}
        for outcome in outcomes
    ]
    return json_response(BatchResults(results=results))


@router.get("/links", response_model=Listed[LinkView])
async def list_links(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[ListParameters, Query()]
) -> Response:
    """Lists the links that the caller may see. The list ends only when `next_cursor` is null."""
    page = await app.link_reader.page(caller, query.to_query(caller, await app.domains.current()))
    next_cursor = str(page.next_cursor) if page.next_cursor else None
    items = [_view(app, link) for link in page.links]
    return json_response(Listed(items=items, next_cursor=next_cursor))


@router.get("/links/{code}", response_model=LinkView)
async def get_link(app: ServicesDep, caller: CurrentCaller, code: str, query: OnDomain) -> Response:
    """Returns one link, even if it is archived."""
    return json_response(_view(app, await app.link_reader.get(caller, code, query.domain)))


@router.patch("/links/{code}", response_model=LinkView)
async def edit_link(
    app: ServicesDep, caller: CurrentCaller, code: str, changes: LinkChanges, query: OnDomain
) -> Response:
    """Changes the fields that are sent. Any edit brings an archived link back."""
    link = await app.link_editor.edit(caller, code, changes, query.domain)
    return json_response(_saved_view(app, link))


@router.delete("/links/{code}", status_code=204)
async def delete_link(
    app: ServicesDep, caller: CurrentCaller, code: str, query: Annotated[DeleteParameters, Query()]
) -> Response:
    """Moves a link to the trash, or erases it. No stranger can take its code again."""
    delete = app.trash.erase if query.erase else app.link_editor.delete
    await delete(caller, code, query.domain, query.link_id)
    return Response(status_code=204)


@router.post("/links/{code}/restore", response_model=LinkView)
async def restore_link(
    app: ServicesDep, caller: CurrentCaller, code: str, query: Annotated[WhichLink, Query()]
) -> Response:
    """Brings a link back from the trash, with its id and its clicks."""
    link = await app.trash.restore(caller, code, query.domain, query.link_id)
    return json_response(_view(app, link))


@router.post("/users/{user_id}/hand-over", response_model=HandOverResult)
async def hand_over_links(
    app: ServicesDep, caller: CurrentCaller, user_id: str, heir: HandOver
) -> Response:
    """Gives the links of a user, even a deleted one, to a user or a team. It is safe to repeat."""
    moved = await app.hand_overs.hand_over(caller, user_id, heir.get("owner"), heir.get("team"))
    return json_response(HandOverResult(links=moved))


@router.get(
    "/links/{code}/qr",
    summary="Get QR code",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _IMAGE_TYPES.values()}}},
)
async def get_qr(
    app: ServicesDep, caller: CurrentCaller, code: str, query: Annotated[QrParameters, Query()]
) -> Response:
    """Returns the short URL as a QR code."""
    link = await app.link_reader.as_stored(caller, code, query.domain)
    short_url = app.domains.registry.short_url(*link.key)
    content = qr.scan_url(short_url) if query.track else short_url
    color, background = qr.check_colours(query.color, query.background)
    logo = await app.domain_assets.logo(caller, link.domain_id) if query.logo else None
    if query.logo and not logo:
        raise invalid_field("logo", "is not set for this domain. An administrator can upload one")
    style = qr.QrStyle(color, background, query.level, logo)
    image = await asyncio.to_thread(qr.draw_qr, content, query.format, query.scale, style)
    return Response(image, media_type=_IMAGE_TYPES[query.format])


def _domain_in_query(request: Request) -> str | None:
    """Return the `domain` parameter, if there is one.

    It is read by hand, because FastAPI's parsing would slow every creation, and few have a query.
    """
    if not request.scope["query_string"]:
        return None
    try:
        return DomainParameters.model_validate(dict(request.query_params)).domain
    except ValidationError as error:
        raise invalid(error.errors(), "The query") from None


def _parse_link(item: object, domain: str | None) -> LinkRequest | HoplineError:
    try:
        return to_link_request(_NEW_LINK.validate_python(item), domain)
    except ValidationError as error:
        return invalid(error.errors(), "A link")


def _view(app: Services, link: Link) -> LinkView:
    return view(link, app.domains.registry, app.link_reader.state_of(link))


def _saved_view(app: Services, link: Link) -> LinkView:
    return with_notices(_view(app, link), app.link_policy.notices(link.options, app.clock()))


@public_router.post(PATH)
async def create_publicly(request: Request, app: ServicesDep, link: NewLink) -> Response:
    """Create a link for a caller without an account."""
    made, is_new = await shorten_anonymously(request, app, to_link_request(link, None))
    return json_response(made, 201 if is_new else 200)


async def shorten_anonymously(
    request: Request, app: Services, link_request: LinkRequest
) -> tuple[dict[str, str], bool]:
    """Create a link without an account, and return its public fields and whether it is new.

    Only the code, the short URL and the target are returned, since a reused link may be a
    stranger's.
    """
    # Otherwise another site's page could use up its visitors' rate limits instead of its own.
    refuse_other_sites(request)
    result = await app.link_creator.create(
        replace(ANONYMOUS, client=request.state.client), link_request
    )
    link = result.link
    short_url = app.domains.registry.short_url(*link.key)
    return {"code": link.code, "short_url": short_url, "url": link.options.url}, not result.reused
