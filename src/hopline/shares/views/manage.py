"""The console's pages for sharing a report, and for listing and revoking shares."""

from urllib.parse import unquote

from fastapi import APIRouter, Response

from hopline.core.errors import HoplineError, NotFoundError
from hopline.core.records import Paging
from hopline.domains.models import DomainRegistry
from hopline.links.forms import host_unless_default
from hopline.shares.models import Share, Subject
from hopline.shares.service.shares import ShareRequest
from hopline.web.deps import Services, ServicesDep
from hopline.web.rendering import with_query
from hopline.web.submissions import once
from hopline.web.viewer import CurrentViewer, Viewer

router = APIRouter(prefix="/shares", include_in_schema=False)


@router.get("")
async def list_shares(app: ServicesDep, viewer: CurrentViewer, cursor: str = "") -> Response:
    page = await app.shares.page(viewer.caller, Paging(cursor=cursor))
    makers = await app.directory.owner_names({each.share.maker_id for each in page.items})
    return viewer.render(
        "shares.html",
        page=page,
        makers=makers | {None: viewer.gettext("The operator")},
        **_template_functions(app),
    )


@router.get("/new")
async def new_share(app: ServicesDep, viewer: CurrentViewer) -> Response:
    return await _form(app, viewer)


@router.post("/new")
async def share_report(app: ServicesDep, viewer: CurrentViewer) -> Response:
    try:
        request = _request(viewer, viewer.form.moment("expires_at", viewer.zone))
        await _require_same_link(app, viewer)
        made, url = await once(viewer, lambda: app.shares.add(viewer.caller, request))
    except HoplineError as error:
        return await _form(app, viewer, error)
    return viewer.render("new_share.html", item=made, url=url, **_template_functions(app))


@router.post("/{share_id}/delete")
async def revoke_share(app: ServicesDep, viewer: CurrentViewer, share_id: str) -> Response:
    await app.shares.revoke(viewer.caller, share_id)
    return viewer.redirect("/shares", viewer.gettext("The shared report is revoked."))


def subject_name(subject: Subject, registry: DomainRegistry) -> str:
    """Name what a report is about. A link goes by its short URL, without the scheme."""
    if subject.link is None:
        return subject.name
    return unquote(registry.short_url(*subject.link.key).partition("//")[2])


async def _form(app: Services, viewer: Viewer, error: HoplineError | None = None) -> Response:
    draft = await app.shares.preview(viewer.caller, _request(viewer))
    return viewer.render("new_share.html", error, item=draft, url=None, **_template_functions(app))


async def _require_same_link(app: Services, viewer: Viewer) -> None:
    """Refuse the form if its code has gone to another link since the page was opened."""
    if shown_id := viewer.form.number("link_id"):
        draft = await app.shares.preview(viewer.caller, _request(viewer))
        if draft.share.link_id != shown_id:
            raise NotFoundError("Another link has taken this code since.")


def _request(viewer: Viewer, expires_at: float | None = None) -> ShareRequest:
    """Read what to share from the address. Beside anything else, `team` is only the switcher's."""
    given = {name: text for name, text in viewer.request.query_params.items() if text}
    code, tag, campaign = given.get("code"), given.get("tag"), given.get("campaign")
    return ShareRequest(
        code=code,
        tag=tag,
        campaign=campaign,
        team=None if code or tag or campaign else viewer.team,
        expires_at=expires_at,
        domain=given.get("domain"),
        within=viewer.team if tag else None,
    )


def _template_functions(app: Services) -> dict[str, object]:
    registry = app.domains.registry

    def dashboard_path(share: Share, subject: Subject) -> str:
        if link := subject.link:
            host = host_unless_default(link, registry)
            return with_query("/analytics", code=link.code, domain=host)
        return with_query(
            "/analytics", tag=share.tag, campaign=share.campaign_id, team=share.team_filter
        )

    return {
        "name_of": lambda subject: subject_name(subject, registry),
        "dashboard_path": dashboard_path,
    }
