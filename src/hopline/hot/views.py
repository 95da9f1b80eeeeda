"""The console's page of hot links, with its forms to pin and unpin a link."""

from fastapi import APIRouter, Response

from hopline.core.errors import ForbiddenError, HoplineError
from hopline.links.forms import host_choices, shown
from hopline.links.service.writing import require_same_link
from hopline.web.deps import Services, ServicesDep
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/hot", include_in_schema=False)


@router.get("")
async def list_hot_links(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Show the hot links that the viewer may see."""
    return await _page(app, viewer)


@router.post("")
async def pin(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Pin a link, or show the page again with the reason why it cannot be pinned."""
    code, domain = viewer.form.text("code").strip(), viewer.form.text("domain")
    try:
        await _require_shown_link(app, viewer, code, domain)
        await app.hot.pin(viewer.caller, code, domain)
    except ForbiddenError:
        raise
    except HoplineError as error:
        return await _page(app, viewer, error)
    return viewer.redirect(viewer.in_team("/hot"), viewer.gettext("Pinned %(code)s.", code=code))


@router.post("/unpin")
async def unpin(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Unpin a link, and go back to the page."""
    code, domain = viewer.form.text("code"), viewer.form.text("domain")
    await _require_shown_link(app, viewer, code, domain)
    await app.hot.unpin(viewer.caller, code, domain)
    return viewer.redirect(viewer.in_team("/hot"), viewer.gettext("Unpinned %(code)s.", code=code))


async def _require_shown_link(app: Services, viewer: Viewer, code: str, domain: str) -> None:
    """Refuse a row's button if the row's code now belongs to another link.

    A code that was typed into the form comes without an id, and is not checked.
    """
    if link_id := viewer.form.number("link_id"):
        require_same_link(await app.link_reader.get(viewer.caller, code, domain), link_id)


async def _page(app: Services, viewer: Viewer, error: HoplineError | None = None) -> Response:
    statuses = await app.hot.all(viewer.caller, viewer.team)
    rows = [(shown(app, viewer, link), hot) for link, hot in statuses]
    hosts = host_choices(await app.domains.current())
    return viewer.render("hot.html", error, rows=rows, hosts=hosts, rules=app.hot.rules)
