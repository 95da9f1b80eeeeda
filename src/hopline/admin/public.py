"""Creation without an account. It is all under /public/, so that a proxy can expose just that."""

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from hopline.accounts.model import ANONYMOUS
from hopline.admin.fields import json_response
from hopline.admin.forms import go_to, page, refuse_other_sites, typed_into
from hopline.admin.link_schemas import NewLink, draft_of
from hopline.admin.services import App, Services
from hopline.errors import HoplineError
from hopline.links.model import Draft

PATHS = ("/public", "/public/", "/public/links")

router = APIRouter(include_in_schema=False)


@router.get("/public")
async def add_slash(request: Request) -> Response:
    return go_to(request, "public/")


@router.api_route("/public/", methods=["GET", "POST"])
async def public_form(request: Request, app: App) -> Response:
    if request.method == "GET":
        return page("public", typed={})
    typed = await typed_into(request)
    try:
        made, _ = await _shorten(request, app, Draft({"url": typed.get("url", "")}))
    except HoplineError as error:
        return page("public", error, typed=typed)
    return page("public", typed={}, made=made)


@router.post("/public/links")
async def create_publicly(request: Request, app: App, link: NewLink) -> Response:
    made, is_new = await _shorten(request, app, draft_of(link, None))
    return json_response(made, 201 if is_new else 200)


async def _shorten(request: Request, app: Services, draft: Draft) -> tuple[dict[str, str], bool]:
    """Tells no more than the caller needs, since a reused link may be a stranger's."""
    # Or a page could spend its visitors' limits in the place of its own.
    refuse_other_sites(request)
    creation = await app.link_maker.create(replace(ANONYMOUS, network=request.state.network), draft)
    link = creation.link
    short_url = app.domains.site.short_url(*link.key)
    return {"code": link.code, "short_url": short_url, "url": link.options.url}, not creation.reused
