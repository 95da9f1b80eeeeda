"""The console's pages for the blocklist and the threat feeds."""

from fastapi import APIRouter, Response

from hopline.auth.models import Permission
from hopline.core.errors import HoplineError
from hopline.core.records import Paging
from hopline.core.urls import check_typed_url
from hopline.safety.models import BlockKind
from hopline.safety.service.blocks import check_value
from hopline.safety.suffixes import is_shared_ending
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import Form
from hopline.web.rendering import local_path
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/blocks", include_in_schema=False)


@router.get("")
async def list_blocks(
    app: ServicesDep, viewer: CurrentViewer, q: str = "", cursor: str = ""
) -> Response:
    return await _list(app, viewer, q, cursor)


@router.post("")
async def add_block(app: ServicesDep, viewer: CurrentViewer) -> Response:
    try:
        if question := _question(viewer, "/blocks"):
            return question
        block = await once(viewer, lambda: app.blocks.add(viewer.caller, _changes(viewer.form)))
    except HoplineError as error:
        return await _list(app, viewer, error=error)
    await app.reports.close_covered(viewer.caller, [block])
    return viewer.redirect("/blocks", viewer.gettext("Blocked %(name)s.", name=block.value))


@router.get("/{block_id}")
async def show_block(app: ServicesDep, viewer: CurrentViewer, block_id: str) -> Response:
    return viewer.render("block.html", block=await app.blocks.get(viewer.caller, block_id))


@router.post("/{block_id}")
async def edit_block(app: ServicesDep, viewer: CurrentViewer, block_id: str) -> Response:
    block = await app.blocks.get(viewer.caller, block_id)
    try:
        if question := _question(viewer, f"/blocks/{block.id}"):
            return question
        block = await app.blocks.edit(viewer.caller, block_id, _changes(viewer.form))
    except HoplineError as error:
        return viewer.render("block.html", error, block=block)
    await app.reports.close_covered(viewer.caller, [block])
    return viewer.redirect("/blocks", viewer.gettext("Saved %(name)s.", name=block.value))


@router.post("/{block_id}/switch")
async def switch_block(app: ServicesDep, viewer: CurrentViewer, block_id: str) -> Response:
    """Switch a block on or off."""
    block = await app.blocks.edit(viewer.caller, block_id, {"enabled": "on" in viewer.form})
    await app.reports.close_covered(viewer.caller, [block])
    if block.enabled:
        flash = viewer.gettext("Blocked %(name)s.", name=block.value)
    else:
        flash = viewer.gettext("Switched off the block on %(name)s.", name=block.value)
    return viewer.redirect(local_path(viewer.here), flash)


@router.post("/{block_id}/delete")
async def delete_block(app: ServicesDep, viewer: CurrentViewer, block_id: str) -> Response:
    await app.blocks.delete(viewer.caller, block_id)
    return viewer.redirect("/blocks", viewer.gettext("The block is removed."))


async def _list(
    app: Services,
    viewer: Viewer,
    text: str = "",
    cursor: str = "",
    error: HoplineError | None = None,
) -> Response:
    page = await app.blocks.page(viewer.caller, Paging(cursor=cursor), text)
    feeds = await app.blocks.feeds(viewer.caller)
    return viewer.render("blocks.html", error, page=page, feeds=feeds, q=text)


def _question(viewer: Viewer, path: str) -> Response | None:
    """Return a page that asks before a form at `path` blocks a whole ending, such as `com`."""
    form = viewer.form
    viewer.caller.require(Permission.BLOCKS_WRITE)
    is_changed = {"kind", "value"} & _changes(form).keys()
    if "confirmed" in form or not is_changed or form.text("kind") != BlockKind.DOMAIN:
        return None
    host, _ = check_value(BlockKind.DOMAIN, form.text("value"))
    if not is_shared_ending(host):
        return None
    return viewer.render("block_question.html", path=path, suffix=host)


def _changes(form: Form) -> dict[str, str]:
    check_typed_url(form.text("value"), "value")
    changed = form.changed_texts("kind", "value", "remark")
    return {name: text.replace("\r\n", "\n") for name, text in changed.items()}
