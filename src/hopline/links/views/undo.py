"""Carries the ids of just deleted links to the list, which offers to undo the deletion.

They travel in a cookie beside the flash message, so the offer too is shown once.
"""

from collections.abc import Sequence

from fastapi import Response

from hopline.core.clock import MINUTE
from hopline.core.records import RECORD_ID
from hopline.web.cookies import set_cookie
from hopline.web.viewer import Viewer

COOKIE = "hopline_undo"
# Proxies commonly allow 4 KiB for all of a response's headers. More are restored from the trash.
MAX_UNDO_LINKS = 200


def redirect_with_undo(viewer: Viewer, path: str, flash: str, link_ids: Sequence[int]) -> Response:
    """Redirect to a list of links, where the `flash` message comes with an "Undo" button."""
    if len(link_ids) > MAX_UNDO_LINKS:
        advice = viewer.gettext("You can restore them from the trash.")
        return viewer.redirect(path, f"{flash} {advice}")
    response = viewer.redirect(path, flash)
    set_cookie(viewer.request, response, COOKIE, ".".join(map(str, link_ids)), MINUTE)
    return response


def ids_to_undo(viewer: Viewer) -> list[int]:
    """Return the ids that `redirect_with_undo` left for this page."""
    texts = viewer.request.cookies.get(COOKIE, "").split(".")
    return [int(text) for text in texts if RECORD_ID.fullmatch(text)]
