"""The console's page for the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import ConfigDict

from hopline.audit.api import AuditParameters
from hopline.web.deps import ServicesDep
from hopline.web.viewer import CurrentViewer

router = APIRouter(include_in_schema=False)


class _Filters(AuditParameters):
    """The API's filters, ignoring any other query parameter that the page's address has."""

    model_config = ConfigDict(extra="ignore")


@router.get("/audit")
async def list_entries(
    app: ServicesDep, viewer: CurrentViewer, query: Annotated[_Filters, Query()]
) -> Response:
    page = await app.audit.page(viewer.caller, query.paging, **query.fields())
    names = await app.directory.names_in(viewer.caller, page.items)
    return viewer.render("audit.html", page=page, query=query, names=names)
