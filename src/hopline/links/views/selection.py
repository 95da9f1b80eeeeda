"""Carries out what the list's form asks for the selected links, and words the outcome."""

from collections.abc import Sequence

from hopline.auth.models import Permission
from hopline.core.errors import ConflictError, HoplineError, InvalidError, invalid_field
from hopline.core.records import check_id
from hopline.links.access import may_see
from hopline.links.forms import split_tags
from hopline.links.models import Link
from hopline.links.service.edit import BulkChange
from hopline.links.service.writing import Outcomes
from hopline.links.views.ownership import name_of_place, require_known_place
from hopline.web.deps import Services
from hopline.web.forms import Form
from hopline.web.viewer import Viewer


def action_of(form: Form) -> str:
    """Return the form's action. A row's own "Restore" button sends its link's id instead of one."""
    return "restore" if "restore" in form else form.text("action")


async def act(app: Services, viewer: Viewer) -> Outcomes:
    """Apply the form's action to its links, each of which succeeds or fails by itself."""
    form, action = viewer.form, action_of(viewer.form)
    ids = [check_id(text, "id") for text in form.getlist("restore") or form.getlist("id")]
    if not ids:
        raise InvalidError("Select at least one link first.")
    if action == "delete":
        return await app.link_editor.delete_many(viewer.caller, ids)
    if action == "restore":
        return await _restore(app, viewer, ids)
    if action == "move":
        if not (place := form.text("destination")):
            raise InvalidError("Choose the team to move the links to.")
        require_known_place(viewer, place)
        return await app.link_editor.move_many(viewer.caller, ids, place)
    return await app.link_editor.change_many(viewer.caller, ids, _change(form))


def success_notice(viewer: Viewer, action: str, links: Sequence[Link]) -> str:
    """Say what an action did to the links for which it succeeded."""
    count = len(links)
    if action == "delete":
        return viewer.ngettext("Deleted %(num)s link.", "Deleted %(num)s links.", count)
    if action == "restore" and count == 1:
        return viewer.gettext("Restored %(code)s.", code=links[0].code)
    if action == "restore":
        return viewer.ngettext("Restored %(num)s link.", "Restored %(num)s links.", count)
    if action == "move":
        return _move_notice(viewer, links)
    return viewer.ngettext("Updated %(num)s link.", "Updated %(num)s links.", count)


def failure_summary(action: str, errors: Sequence[HoplineError], total: int) -> HoplineError:
    """Return the error that says for how many links an action failed, and why."""
    done, reason = total - len(errors), errors[0].message
    if action == "restore" and total == 1:
        if isinstance(errors[0], ConflictError):
            return ConflictError("The link stays in the trash. {reason}", reason=reason)
        return errors[0]
    if len({str(error) for error in errors}) > 1:
        return InvalidError(
            "Done for {done} of {total} links. The rest failed for several reasons, which the list "
            "shows. The first: {reason}",
            done=done,
            total=total,
            reason=reason,
        )
    return InvalidError(
        "Done for {done} of {total} links. The rest failed: {reason}",
        done=done,
        total=total,
        reason=reason,
    )


async def _restore(app: Services, viewer: Viewer, ids: Sequence[int]) -> Outcomes:
    """Restore links. One that is back already, as after an undo in another tab, counts as done."""
    outcomes = await app.trash.restore_many(viewer.caller, ids)
    failed = [key for key, each in outcomes.items() if isinstance(each, HoplineError)]
    if failed and viewer.caller.may_somewhere(Permission.LINKS_READ):
        back = await app.link_reader.with_ids(viewer.caller, failed)
        outcomes |= {link.id: link for link in back}
    return outcomes


def _change(form: Form) -> BulkChange:
    action = form.text("action")
    if action in ("enable", "disable"):
        return BulkChange(enabled=action == "enable")
    if not (tags := split_tags(form.text("tags"))):
        raise invalid_field("tags", "must name at least one tag")
    return BulkChange(remove_tags=tags) if action == "untag" else BulkChange(add_tags=tags)


def _move_notice(viewer: Viewer, links: Sequence[Link]) -> str:
    if links[0].team_id is not None:
        return viewer.ngettext(
            "Moved %(num)s link to %(team)s.",
            "Moved %(num)s links to %(team)s.",
            len(links),
            team=name_of_place(viewer, links[0]),
        )
    notice = viewer.ngettext(
        "%(num)s link is now personal.", "%(num)s links are now personal.", len(links)
    )
    if hidden := sum(not may_see(viewer.caller, link) for link in links):
        notice += " " + viewer.ngettext(
            "%(num)s went to its owner, and you can no longer see it.",
            "%(num)s went to their owners, and you can no longer see them.",
            hidden,
        )
    return notice
