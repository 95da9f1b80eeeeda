"""The console's list of links, and the actions on several selected links at once."""

from fastapi import APIRouter, Response
from pydantic import ValidationError

from hopline.auth.models import Permission
from hopline.core.errors import HoplineError, InvalidError, invalid_field
from hopline.core.records import check_id
from hopline.links.forms import host_choices, shown, split_tags, with_trends
from hopline.links.models import Lifecycle, LinkPage, LinkQuery
from hopline.links.schemas import ListParameters
from hopline.links.service.edit import BulkChange
from hopline.links.service.writing import Outcomes
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import Form, not_offered
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(include_in_schema=False)

selection_router = APIRouter(include_in_schema=False)


@router.get("/links")
async def link_list(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Show one page of links, filtered as the address says."""
    return await _page(app, viewer)


@router.post("/links")
async def act_on_links(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Apply an action to the selected links. Those for which it fails stay selected."""
    viewer.caller.require(Permission.LINKS_WRITE)
    try:
        outcomes = await _act(app, viewer)
    except HoplineError as error:
        return await _page(app, viewer, error)
    failed = {key: each for key, each in outcomes.items() if isinstance(each, HoplineError)}
    if not failed:
        return viewer.redirect(viewer.here_with(), _notice(viewer, len(outcomes)))
    viewer.form = Form([("tags", viewer.form.text("tags")), *(("id", str(key)) for key in failed)])
    summary = InvalidError(
        "Done for {done} of {total} links. The rest failed: {reason}",
        done=len(outcomes) - len(failed),
        total=len(outcomes),
        reason=next(iter(failed.values())).message,
    )
    return await _page(app, viewer, summary)


async def _act(app: Services, viewer: Viewer) -> Outcomes:
    if not (ids := [check_id(text, "id") for text in viewer.form.getlist("id")]):
        raise InvalidError("Select at least one link first.")
    if viewer.form.text("action") == "delete":
        return await app.link_editor.delete_many(viewer.caller, ids)
    return await app.link_editor.change_many(viewer.caller, ids, _change(viewer.form))


def _change(form: Form) -> BulkChange:
    action = form.text("action")
    if action in ("enable", "disable"):
        return BulkChange(enabled=action == "enable")
    if not (tags := split_tags(form.text("tags"))):
        raise invalid_field("tags", "must name at least one tag")
    return BulkChange(remove_tags=tags) if action == "untag" else BulkChange(add_tags=tags)


def _notice(viewer: Viewer, count: int) -> str:
    if viewer.form.text("action") == "delete":
        return viewer.ngettext("Deleted %(num)s link.", "Deleted %(num)s links.", count)
    return viewer.ngettext("Updated %(num)s link.", "Updated %(num)s links.", count)


async def _page(app: Services, viewer: Viewer, error: HoplineError | None = None) -> Response:
    viewer.caller.require(Permission.LINKS_READ)
    registry, query = await app.domains.current(), viewer.request.query_params
    given = {name: query.get(name) for name in ListParameters.model_fields}
    tags = [tag for tag in query.getlist("tag") if tag]
    filters = {name: value for name, value in (given | {"tag": tags}).items() if value}
    link_query, page = LinkQuery(), LinkPage([], None)
    try:
        link_query = ListParameters.model_validate(filters).to_query(viewer.caller, registry)
        page = await app.link_reader.page(viewer.caller, link_query)
    except ValidationError as invalid:
        error = not_offered(str(invalid.errors()[0]["loc"][0]))
    except InvalidError as refused:
        error = refused
    return viewer.render(
        "links.html",
        error,
        rows=await with_trends(app, viewer, page.links),
        next_cursor=page.next_cursor,
        filters=filters,
        is_archive=link_query.lifecycle is Lifecycle.ARCHIVED,
        hosts=host_choices(registry),
    )


@selection_router.post("/selection")
async def ask_about_selection(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Ask for confirmation before the selected links are deleted or disabled.

    This page is for browsers without scripts. Its address keeps the list's filters, to go back to.
    """
    viewer.caller.require(Permission.LINKS_WRITE)
    if (action := viewer.form.text("action")) not in ("delete", "disable"):
        raise not_offered("action")
    ids = [check_id(text, "id") for text in viewer.form.getlist("id")]
    links = await app.link_reader.with_ids(viewer.caller, ids)
    rows = [shown(app, viewer, link) for link in links]
    return viewer.render("selection.html", action=action, rows=rows)
