"""The REST routes for the blocklist and the threat feeds."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from fastapi import APIRouter, Response
from pydantic import Field, with_config
from typing_extensions import TypedDict

from hopline.safety.models import Block, BlockKind, Feed
from hopline.web.deps import CurrentCaller, ServicesDep
from hopline.web.schemas import STRICT, Listed, Paged, as_time, as_time_if_any, listed, on_one_page

router = APIRouter(tags=["blocks"])

Kind = Literal["domain", "prefix", "url"]


@with_config(STRICT)
class NewBlock(TypedDict):
    """A block to create, on a domain, a URL prefix or one URL."""

    kind: Kind
    value: Annotated[str, Field(description="A host, or a URL.", examples=["bad.example"])]
    remark: NotRequired[str | None]
    enabled: NotRequired[bool]


@with_config(STRICT)
class BlockChanges(TypedDict, total=False):
    """Changes to a block. Fields that are left out stay as they are."""

    kind: Kind
    value: str
    remark: str | None
    enabled: Annotated[bool, Field(description="False switches it off.", examples=[False])]


class BlockView(TypedDict):
    """An entry of the blocklist."""

    id: str
    kind: BlockKind
    value: str
    remark: str | None
    enabled: bool
    created_at: datetime


class FeedView(TypedDict):
    """The state of a threat feed."""

    name: str
    entries: int
    skipped: int
    changed_at: datetime | None
    checked_at: datetime | None
    error: str | None


@router.post("/blocks", status_code=201)
async def add_block(app: ServicesDep, caller: CurrentCaller, block: NewBlock) -> BlockView:
    """Block a target. New links to it are refused, and existing ones stop. Needs `blocks:write`."""
    added = await app.blocks.add(caller, block)
    await app.reports.close_covered(caller, [added])
    return _view(added)


@router.get("/blocks")
async def list_blocks(app: ServicesDep, caller: CurrentCaller, query: Paged) -> Listed[BlockView]:
    """List blocks, newest first. Needs `blocks:read`."""
    return listed(await app.blocks.page(caller, query.paging), _view)


@router.get("/blocks/{block_id}")
async def get_block(app: ServicesDep, caller: CurrentCaller, block_id: str) -> BlockView:
    """Get a block. Needs `blocks:read`."""
    return _view(await app.blocks.get(caller, block_id))


@router.patch("/blocks/{block_id}")
async def edit_block(
    app: ServicesDep, caller: CurrentCaller, block_id: str, changes: BlockChanges
) -> BlockView:
    """Change the fields that are sent. Needs `blocks:write`."""
    edited = await app.blocks.edit(caller, block_id, changes)
    await app.reports.close_covered(caller, [edited])
    return _view(edited)


@router.delete("/blocks/{block_id}", status_code=204)
async def delete_block(app: ServicesDep, caller: CurrentCaller, block_id: str) -> Response:
    """Delete a block, so that its links work again. Needs `blocks:write`."""
    await app.blocks.delete(caller, block_id)
    return Response(status_code=204)


@router.get("/feeds")
async def list_feeds(app: ServicesDep, caller: CurrentCaller) -> Listed[FeedView]:
    """List the state of each threat feed in the settings. Needs `blocks:read`."""
    feeds = await app.blocks.feeds(caller)
    return on_one_page(map(_feed_view, feeds, await app.blocks.skipped_lines(caller, feeds)))


def _view(block: Block) -> BlockView:
    return {
        "id": str(block.id),
        "kind": block.kind,
        "value": block.value,
        "remark": block.remark,
        "enabled": block.enabled,
        "created_at": as_time(block.created_at),
    }


def _feed_view(feed: Feed, skipped: int) -> FeedView:
    return {
        "name": feed.name,
        "entries": feed.entries,
        "skipped": skipped,
        "changed_at": as_time_if_any(feed.changed_at),
        "checked_at": as_time_if_any(feed.checked_at),
        "error": feed.error,
    }
