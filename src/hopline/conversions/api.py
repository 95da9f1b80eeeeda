"""The REST routes that record conversions and list them."""

from typing import Annotated, NotRequired

from fastapi import APIRouter, Query, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.conversions.models import ConversionRequest, ConversionView, view
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import STRICT, DomainParameters, Listed, PageParameters, listed

router = APIRouter(tags=["conversions"])


@with_config(STRICT)
class NewConversion(TypedDict):
    """An order, a sign-up or another result of a click."""

    click_id: Annotated[str, Field(description="The parameter `hl_click` that the target got.")]
    name: Annotated[str, Field(description="The kind of result.", examples=["purchase"])]
    external_id: Annotated[
        str, Field(description="Your own id for it, which counts once.", examples=["order-1042"])
    ]
    amount: NotRequired[
        Annotated[str | None, Field(description="A decimal string.", examples=["19.90"])]
    ]
    currency: NotRequired[
        Annotated[str | None, Field(description="An ISO 4217 code.", examples=["EUR"])]
    ]


class ConversionParameters(DomainParameters, PageParameters):
    """The link's domain, and the page of its conversions."""


@router.post(
    "/conversions",
    status_code=201,
    responses={200: {"model": ConversionView, "description": "It was recorded before"}},
)
async def record_conversion(
    app: ServicesDep, caller: CurrentCaller, conversion: NewConversion, response: Response
) -> ConversionView:
    """Records what a click led to. Needs `conversions:write`, and is safe to repeat."""
    recorded = await app.conversions.record(caller, ConversionRequest(**conversion))
    response.status_code = 201 if recorded.is_new else 200
    return view(recorded.conversion, recorded.link, app.domains.registry)


@router.get("/links/{code}/conversions")
async def list_conversions(
    app: ServicesDep,
    caller: CurrentCaller,
    code: str,
    query: Annotated[ConversionParameters, Query()],
) -> Listed[ConversionView]:
    """Lists a link's conversions, the newest first."""
    link, page = await app.conversions.page(caller, code, query.domain, query.paging)
    return listed(page, lambda conversion: view(conversion, link, app.domains.registry))
