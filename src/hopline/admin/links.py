"""The routes for links."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import ValidationError

from hopline.admin.fields import json_response
from hopline.admin.link_schemas import (
    BatchResult,
    BatchResults,
    LinkChanges,
    LinkList,
    LinkView,
    ListParameters,
    NewLink,
    NewLinks,
    view,
)
from hopline.admin.problems import invalid, problem_of
from hopline.admin.services import services_of
from hopline.errors import HoplineError
from hopline.links.listing import Cursor, Listing
from hopline.links.model import Draft, Link

router = APIRouter(tags=["links"])


@router.post(
    "/links",
    status_code=201,
    response_model=LinkView,
    responses={200: {"model": LinkView, "description": "An existing link was reused"}},
)
async def create_link(request: Request, link: NewLink) -> Response:
    creation = await services_of(request).links.create(request.state.caller, link.draft())
    return _link_response(request, creation.link, 200 if creation.reused else 201)


@router.post("/links/batch", response_model=BatchResults)
async def create_links(request: Request, batch: NewLinks) -> Response:
    services = services_of(request)
    drafts = [_draft(item) for item in batch.links]
    outcomes = await services.links.create_many(request.state.caller, drafts)
    now = services.clock()
    results: list[BatchResult] = [
        {"error": problem_of(outcome)}
        if isinstance(outcome, HoplineError)
        else {"link": view(outcome.link, services.site, now)}
        for outcome in outcomes
    ]
    return json_response(BatchResults(results=results))


@router.get("/links", response_model=LinkList)
async def list_links(request: Request, query: Annotated[ListParameters, Query()]) -> Response:
    services = services_of(request)
    after = Cursor.parse(query.cursor, query.sort) if query.cursor else None
    page = await services.links.page(Listing(query.sort, query.limit, after))
    now = services.clock()
    items = [view(link, services.site, now) for link in page.links]
    next_cursor = str(page.next_cursor) if page.next_cursor else None
    return json_response(LinkList(items=items, next_cursor=next_cursor))


@router.get("/links/{code}", response_model=LinkView)
async def get_link(request: Request, code: str) -> Response:
    return _link_response(request, await services_of(request).links.get(code))


@router.patch("/links/{code}", response_model=LinkView)
async def edit_link(request: Request, code: str, changes: LinkChanges) -> Response:
    return _link_response(request, await services_of(request).links.edit(code, changes.changes()))


@router.delete("/links/{code}", status_code=204)
async def delete_link(request: Request, code: str) -> Response:
    await services_of(request).links.delete(code)
    return Response(status_code=204)


def _draft(item: object) -> Draft | HoplineError:
    try:
        return NewLink.model_validate(item).draft()
    except ValidationError as error:
        return invalid(error.errors(), "A link")


def _link_response(request: Request, link: Link, status: int = 200) -> Response:
    services = services_of(request)
    return json_response(view(link, services.site, services.clock()), status)
