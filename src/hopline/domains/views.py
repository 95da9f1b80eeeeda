"""The console's pages that list, add, edit and remove domains."""

from collections.abc import Sequence

from fastapi import APIRouter, Response

from hopline.auth.models import Permission
from hopline.core.errors import HoplineError
from hopline.core.records import RawFields
from hopline.core.urls import check_typed_url
from hopline.domains.service import teams_shown
from hopline.web.deps import Services, ServicesDep
from hopline.web.forms import Form
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/domains", include_in_schema=False)


@router.get("")
async def list_domains(app: ServicesDep, viewer: CurrentViewer) -> Response:
    domains = await app.domains.all(viewer.caller)
    names = await app.directory.team_names(
        {team_id for domain in domains for team_id in teams_shown(viewer.caller, domain)}
    )
    return viewer.render("domains.html", domains=domains, team_names=names)


@router.get("/new")
async def new_domain(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Show the form for a new domain."""
    return await _page(app, viewer)


@router.post("/new")
async def add_domain(app: ServicesDep, viewer: CurrentViewer) -> Response:
    """Add a domain. Sending the form twice adds it once."""
    try:
        host, fields = viewer.form.text("host"), _changes(viewer.form, ())
        domain = await once(viewer, lambda: app.domains.add(viewer.caller, host, fields))
    except HoplineError as error:
        return await _page(app, viewer, error=error)
    return viewer.redirect("/domains", viewer.gettext("Added %(name)s.", name=domain.host))


@router.get("/{domain_id}")
async def show_domain(app: ServicesDep, viewer: CurrentViewer, domain_id: str) -> Response:
    """Show the form for an existing domain."""
    return await _page(app, viewer, domain_id)


@router.post("/{domain_id}")
async def edit_domain(app: ServicesDep, viewer: CurrentViewer, domain_id: str) -> Response:
    """Save those of a domain's URLs and teams that the viewer changed."""
    try:
        viewer.caller.require(Permission.DOMAINS_WRITE)
        old = await app.domains.find(viewer.caller, domain_id)
        domain = await app.domains.edit(viewer.caller, domain_id, _changes(viewer.form, old.teams))
    except HoplineError as error:
        return await _page(app, viewer, domain_id, error)
    return viewer.redirect("/domains", viewer.gettext("Saved %(name)s.", name=domain.host))


@router.post("/{domain_id}/delete")
async def remove_domain(app: ServicesDep, viewer: CurrentViewer, domain_id: str) -> Response:
    try:
        await app.domains.remove(viewer.caller, domain_id)
    except HoplineError as error:
        return await _page(app, viewer, domain_id, error)
    return viewer.redirect("/domains", viewer.gettext("The domain is removed."))


async def _page(
    app: Services, viewer: Viewer, domain_id: str | None = None, error: HoplineError | None = None
) -> Response:
    viewer.caller.require(Permission.DOMAINS_WRITE)
    domain = None if domain_id is None else await app.domains.find(viewer.caller, domain_id)
    # The domain's own teams are offered even if they are deleted or hidden from the viewer.
    choices = await app.directory.team_names(domain.teams if domain else ())
    choices |= {team.id: team.name for team in viewer.teams}
    return viewer.render("domain.html", error, domain=domain, team_choices=choices)


def _changes(form: Form, present_teams: Sequence[int]) -> RawFields:
    """Return the fields that the viewer changed. A team that another tab added meanwhile stays."""
    present = list(map(str, present_teams))
    teams = form.merge_checkboxes("teams", present) if "was.teams" in form else present
    return {**_changed_urls(form), **({} if teams == present else {"teams": teams})}


def _changed_urls(form: Form) -> RawFields:
    """Return the URLs that the viewer changed, with None for one that they cleared."""
    changed = form.changed_texts("root_url", "not_found_url")
    return {name: check_typed_url(text, name).strip() or None for name, text in changed.items()}
