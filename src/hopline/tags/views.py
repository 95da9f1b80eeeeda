"""The console's list of tags, and the page that renames, merges or removes one.

A tag's name is in the query, because a browser would resolve a name such as `..` in a path.
"""

import contextlib

from fastapi import APIRouter, Response

from hopline.auth.models import Permission
from hopline.core.errors import HoplineError, NotFoundError
from hopline.core.records import Paging
from hopline.core.text import fold
from hopline.links.access import editable_scope, named_scope
from hopline.links.validation import check_tag
from hopline.tags.models import TagOrder, TagUse
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import not_offered
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/tags", include_in_schema=False)


@router.get("")
async def list_tags(
    app: ServicesDep, viewer: CurrentViewer, q: str = "", sort: str = "", cursor: str = ""
) -> Response:
    """Show one page of tags, with their links and clicks."""
    if sort not in ("", *TagOrder):
        raise not_offered("sort")
    order = TagOrder(sort or TagOrder.NAME)
    page = await app.tags.page(viewer.caller, q, viewer.team, order, Paging(cursor=cursor))
    editable = editable_scope(viewer.caller).intersection(named_scope(viewer.caller, viewer.team))
    return viewer.render(
        "tags.html", page=page, text=q, order=order, may_edit=not editable.is_empty
    )


@router.get("/edit")
async def show_tag(app: ServicesDep, viewer: CurrentViewer, tag: str = "") -> Response:
    """Show the form for one tag."""
    return await _page(app, viewer, tag)


@router.post("/edit")
async def rename_tag(app: ServicesDep, viewer: CurrentViewer, tag: str = "") -> Response:
    """Rename a tag. If another tag has the new name, ask first, as a merge cannot be undone."""
    viewer.caller.require_somewhere(Permission.LINKS_WRITE)

    async def rename() -> tuple[TagUse, bool]:
        """Return the tag with the new name, and whether the links have been changed."""
        name = check_tag(viewer.form.text("name"), "name")
        if fold(name) not in (fold(tag), fold(viewer.form.text("merge_into"))):
            with contextlib.suppress(NotFoundError):
                return await app.tags.require(viewer.caller, name, viewer.team), False
        return await app.tags.merge(viewer.caller, tag, name, viewer.team), True

    try:
        result, is_done = await once(viewer, rename)
    except HoplineError as error:
        return await _page(app, viewer, tag, error)
    if not is_done:
        return await _page(app, viewer, tag, other=result)
    notice = viewer.gettext("The tag %(old)s is now %(new)s.", old=tag, new=result.name)
    return viewer.redirect(viewer.in_team("/tags"), notice)


@router.post("/delete")
async def delete_tag(app: ServicesDep, viewer: CurrentViewer, tag: str = "") -> Response:
    """Take a tag off its links. If a second click or another tab has done so, that is no error."""
    with contextlib.suppress(NotFoundError):
        await app.tags.delete(viewer.caller, tag, viewer.team)
    notice = viewer.gettext("Removed the tag %(name)s.", name=tag)
    return viewer.redirect(viewer.in_team("/tags"), notice)


async def _page(
    app: Services,
    viewer: Viewer,
    name: str,
    error: HoplineError | None = None,
    other: TagUse | None = None,
) -> Response:
    """Render a tag's form. `other` is the tag that it would be merged into."""
    viewer.caller.require_somewhere(Permission.LINKS_WRITE)
    tag = await app.tags.require(viewer.caller, name, viewer.team)
    return viewer.render("tag.html", error, tag=tag, other=other)
