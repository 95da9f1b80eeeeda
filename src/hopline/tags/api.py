"""The REST routes for tags."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.tags.models import TagOrder, TagUse
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.requests import TeamFilter
from hopline.web.schemas import STRICT, Listed, PageParameters, Parameters

router = APIRouter(tags=["tags"])


class TagListParameters(PageParameters):
    """The query parameters that select and order tags."""

    q: str = Field("", description="Text to find in the name, in any case.")
    team: TeamFilter
    sort: TagOrder = TagOrder.NAME


class TeamParameters(Parameters):
    """The query parameter that narrows a change to the links of one team."""

    team: TeamFilter


@with_config(STRICT)
class TagChanges(TypedDict):
    """A tag's new name. If another tag has it, the two become one."""

    name: Annotated[str, Field(examples=["spring"])]


class TagView(TypedDict):
    """A tag, with the totals of the links in use that the caller may see."""

    name: str
    links: int
    clicks: int


InTeam = Annotated[TeamParameters, Query()]


@router.get("/tags")
async def list_tags(
    app: ServicesDep, caller: CurrentCaller, query: Annotated[TagListParameters, Query()]
) -> Listed[TagView]:
    """Lists the tags of the links that the caller may see, with their links and clicks."""
    page = await app.tags.page(caller, query.q, query.team, query.sort, query.paging)
    return {"items": list(map(_view, page.items)), "next_cursor": page.next_cursor}


@router.patch("/tags/{name:path}")
async def rename_tag(
    app: ServicesDep, caller: CurrentCaller, name: str, changes: TagChanges, query: InTeam
) -> TagView:
    """Renames or merges a tag on the links that the caller may edit. Repeat it if it is cut off."""
    return _view(await app.tags.merge(caller, name, changes["name"], query.team))


@router.delete("/tags/{name:path}", status_code=204)
async def delete_tag(app: ServicesDep, caller: CurrentCaller, name: str, query: InTeam) -> Response:
    """Takes a tag off the links that the caller may edit. The links stay."""
    await app.tags.delete(caller, name, query.team)
    return Response(status_code=204)


def _view(tag: TagUse) -> TagView:
    return {"name": tag.name, "links": tag.links, "clicks": tag.clicks}
