"""The routes for domains."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.admin.fields import STRICT, Target
from hopline.admin.services import services_of
from hopline.links.model import DEFAULT_DOMAIN, Domain

router = APIRouter(tags=["domains"])


@with_config(STRICT)
class DomainChanges(TypedDict, total=False):
    """A field that is left out stays as it is, and null clears it."""

    root_url: Annotated[Target | None, Field(description="Where the bare domain leads.")]
    not_found_url: Annotated[Target | None, Field(description="Where an unknown code leads.")]


class NewDomain(DomainChanges):
    """A host with codes of its own."""

    host: Annotated[str, Field(examples=["go.example.com"])]


class DomainView(TypedDict):
    id: str
    host: str
    is_default: bool
    root_url: str | None
    not_found_url: str | None


class DomainList(TypedDict):
    items: list[DomainView]
    next_cursor: str | None


@router.post("/domains", status_code=201)
async def add_domain(request: Request, domain: NewDomain) -> DomainView:
    choices = {name: url for name, url in domain.items() if name != "host"}
    return _view(await services_of(request).domains.add(domain["host"], choices))


@router.get("/domains")
async def list_domains(request: Request) -> DomainList:
    site = await services_of(request).domains.current()
    return DomainList(items=list(map(_view, site.domains)), next_cursor=None)


@router.get("/domains/{domain_id}")
async def get_domain(request: Request, domain_id: str) -> DomainView:
    return _view(await services_of(request).domains.find(domain_id))


@router.patch("/domains/{domain_id}")
async def edit_domain(request: Request, domain_id: str, changes: DomainChanges) -> DomainView:
    return _view(await services_of(request).domains.edit(domain_id, changes))


@router.delete("/domains/{domain_id}", status_code=204)
async def remove_domain(request: Request, domain_id: str) -> Response:
    await services_of(request).domains.remove(domain_id)
    return Response(status_code=204)


def _view(domain: Domain) -> DomainView:
    return {
        "id": str(domain.id),
        "host": domain.host,
        "is_default": domain.id == DEFAULT_DOMAIN,
        "root_url": domain.root_url,
        "not_found_url": domain.not_found_url,
    }
