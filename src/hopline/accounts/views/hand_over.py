"""The console's pages that hand the links of a user, even a deleted one, to someone else."""

from fastapi import APIRouter, Response

from hopline.accounts.service.users import check_email
from hopline.auth.models import Caller
from hopline.core.errors import HoplineError, InvalidError, NotFoundError, invalid_field
from hopline.core.records import RECORD_ID, Paging
from hopline.links.access import TO_HAND_OVER
from hopline.web.deps import Services, ServicesDep
from hopline.web.viewer import CurrentViewer, Viewer

# It comes before the users' router, which would take "deleted" for an id.
router = APIRouter(prefix="/users", include_in_schema=False)


@router.get("/deleted")
async def list_deleted_users(app: ServicesDep, viewer: CurrentViewer, cursor: str = "") -> Response:
    """List deleted users, as far back as the audit log goes, and say who still owns links."""
    viewer.caller.require_all(TO_HAND_OVER, "hand over a user's links")
    page = await app.users.deletions(viewer.caller, Paging(cursor=cursor))
    owners = {
        entry.subject_id
        for entry in page.items
        if entry.subject_id and await app.hand_overs.has_links(viewer.caller, entry.subject_id)
    }
    return viewer.render("deleted_users.html", page=page, owners=owners)


@router.get("/{user_id}/hand-over")
async def hand_over_form(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    return await _page(app, viewer, user_id)


@router.post("/{user_id}/hand-over")
async def hand_over(app: ServicesDep, viewer: CurrentViewer, user_id: str) -> Response:
    caller, email, team = viewer.caller, viewer.form.text("owner"), viewer.form.text("team")
    try:
        if not (email.strip() or team):
            raise invalid_field("owner", "must be filled in, unless you choose a team")
        owner = await _id_of(app, caller, email) if email.strip() else None
        moved = await app.hand_overs.hand_over(caller, user_id, owner, team or None)
    except HoplineError as error:
        return await _page(app, viewer, user_id, error)
    flash = viewer.ngettext("%(num)s link is handed over.", "%(num)s links are handed over.", moved)
    return viewer.redirect("/users", flash)


async def has_links_to_hand_over(app: Services, caller: Caller, user_id: str) -> bool:
    """Return whether the user owns links that the caller may hand over."""
    is_possible = caller.may_all(TO_HAND_OVER) and RECORD_ID.fullmatch(user_id) and int(user_id)
    return bool(is_possible) and await app.hand_overs.has_links(caller, int(user_id))


async def _id_of(app: Services, caller: Caller, email: str) -> str:
    try:
        users = (await app.users.page(caller, Paging(), check_email(email))).items
    except InvalidError:
        users = []
    if not (users and users[0].enabled):
        raise invalid_field("owner", "must be the email of a user who is enabled")
    return str(users[0].id)


async def _page(
    app: Services, viewer: Viewer, user_id: str, error: HoplineError | None = None
) -> Response:
    viewer.caller.require_all(TO_HAND_OVER, "hand over a user's links")
    if not RECORD_ID.fullmatch(user_id):
        raise NotFoundError("No user has this id.")
    name = await app.users.email_at_deletion(viewer.caller, int(user_id))
    return viewer.render(
        "hand_over.html",
        error,
        user_id=user_id,
        name=name or (await app.directory.owner_names([int(user_id)]))[int(user_id)],
        has_links=await has_links_to_hand_over(app, viewer.caller, user_id),
    )
