"""The routes for links."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import TypeAdapter, ValidationError

from hopline.admin.fields import DomainParameters, json_response
from hopline.admin.link_schemas import (
    BatchResult,
    BatchResults,
    LinkChanges,
    LinkList,
    LinkView,
    ListParameters,
    NewLink,
    NewLinks,
    QrParameters,
    draft_of,
    view,
)
from hopline.admin.problems import invalid, problem_of
from hopline.admin.services import services_of
from hopline.errors import HoplineError
from hopline.links.model import Draft, Link
from hopline.links.qr import draw_qr

router = APIRouter(tags=["links"])

OnDomain = Annotated[DomainParameters, Query()]
_NEW_LINK = TypeAdapter(NewLink)
_IMAGE_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
_DOMAIN_IN_QUERY: dict[str, Any] = {
    "parameters": [{"name": "domain", "in": "query", "schema": {"type": "string"}}]
}


@router.post(
    "/links",
    status_code=201,
    response_model=LinkView,
    responses={200: {"model": LinkView, "description": "An existing link was reused"}},
    openapi_extra=_DOMAIN_IN_QUERY,
)
async def create_link(request: Request, link: NewLink) -> Response:
    draft = draft_of(link, _domain_in_query(request))
    creation = await services_of(request).links.create(request.state.caller, draft)
    return _link_response(request, creation.link, 200 if creation.reused else 201)


@router.post("/links/batch", response_model=BatchResults)
async def create_links(request: Request, batch: NewLinks, query: OnDomain) -> Response:
    services = services_of(request)
    drafts = [_draft(item, query.domain) for item in batch["links"]]
    outcomes = await services.links.create_many(request.state.caller, drafts)
    site, now = services.domains.site, services.clock()
    results: list[BatchResult] = [
        {"error": problem_of(outcome)}
        if isinstance(outcome, HoplineError)
        else {"link": view(outcome.link, site, now)}
        for outcome in outcomes
    ]
    return json_response(BatchResults(results=results))


@router.get("/links", response_model=LinkList)
async def list_links(request: Request, query: Annotated[ListParameters, Query()]) -> Response:
    services = services_of(request)
    page = await services.links.page(query.listing(await services.domains.current()))
    site, now = services.domains.site, services.clock()
    items = [view(link, site, now) for link in page.links]
    next_cursor = str(page.next_cursor) if page.next_cursor else None
    return json_response(LinkList(items=items, next_cursor=next_cursor))


@router.get("/links/{code}", response_model=LinkView)
async def get_link(request: Request, code: str, query: OnDomain) -> Response:
    return _link_response(request, await services_of(request).links.get(code, query.domain))


@router.patch("/links/{code}", response_model=LinkView)
async def edit_link(request: Request, code: str, changes: LinkChanges, query: OnDomain) -> Response:
    link = await services_of(request).links.edit(code, changes, query.domain)
    return _link_response(request, link)


@router.delete("/links/{code}", status_code=204)
async def delete_link(request: Request, code: str, query: OnDomain) -> Response:
    await services_of(request).links.delete(code, query.domain)
    return Response(status_code=204)


@router.get(
    "/links/{code}/qr",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in _IMAGE_TYPES.values()}}},
)
async def get_qr(request: Request, code: str, query: Annotated[QrParameters, Query()]) -> Response:
    services = services_of(request)
    link = await services.links.get(code, query.domain)
    short_url = services.domains.site.short_url(*link.key)
    image = await asyncio.to_thread(draw_qr, short_url, query.format, query.scale)
    return Response(image, media_type=_IMAGE_TYPES[query.format])


def _domain_in_query(request: Request) -> str | None:
    """Read by hand, because FastAPI's way would cost every creation, and few have a query."""
    if not request.scope["query_string"]:
        return None
    try:
        return DomainParameters.model_validate(dict(request.query_params)).domain
    except ValidationError as error:
        raise invalid(error.errors(), "The query") from None


def _draft(item: object, domain: str | None) -> Draft | HoplineError:
    try:
        return draft_of(_NEW_LINK.validate_python(item), domain)
    except ValidationError as error:
        return invalid(error.errors(), "A link")


def _link_response(request: Request, link: Link, status: int = 200) -> Response:
    services = services_of(request)
    return json_response(view(link, services.domains.site, services.clock()), status)
