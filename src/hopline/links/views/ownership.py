"""The teams and owners that the console's forms offer for a link, and how their choices are read.

A place is a team's id or `PERSONAL`, as in the address. The services check every choice again.
"""

import contextlib
from collections.abc import Sequence

from hopline.auth.models import Permission
from hopline.core.errors import InvalidError, invalid_field
from hopline.core.records import RECORD_ID, Paging
from hopline.links.access import PERSONAL, editable_scope, manages, team_of_new_link
from hopline.links.forms import ShownLink
from hopline.links.models import Link
from hopline.links.service.ownership import OWNERSHIP_FIELDS
from hopline.web.deps import Services
from hopline.web.forms import Form
from hopline.web.viewer import Viewer


def place_of(link: Link) -> str:
    return PERSONAL if link.team_id is None else str(link.team_id)


def team_id_of(place: str) -> int | None:
    return None if place == PERSONAL else int(place)


def open_places(viewer: Viewer) -> dict[str, str]:
    """Return the places in which the viewer may create links, with their names."""
    may_have_own = viewer.caller.may(Permission.LINKS_WRITE)
    personal = {PERSONAL: viewer.gettext("Personal links")} if may_have_own else {}
    return personal | _editable_teams(viewer)


def place_of_new_links(viewer: Viewer) -> str | None:
    """Return where the viewer's new links go, or None if they must first choose another place."""
    place = viewer.team or str(team_of_new_link(viewer.caller, None) or PERSONAL)
    return place if place in open_places(viewer) else None


def require_known_place(viewer: Viewer, place: str) -> None:
    """Refuse a team that has been deleted, or that the viewer has left, since a form was shown."""
    if place != PERSONAL and all(str(team.id) != place for team in viewer.teams):
        raise InvalidError("This team is not one of yours, or no longer exists. Choose another.")


def destinations(viewer: Viewer, rows: Sequence[ShownLink]) -> dict[str, str]:
    """Return the places to which the viewer may move at least one of the links, by name."""
    sources = {(row.link.team_id, row.link.domain_id): row for row in rows if row.is_movable}

    def may_go(row: ShownLink, place: str) -> bool:
        is_open = row.registry.by_id[row.link.domain_id].is_open_to(team_id_of(place))
        return place != place_of(row.link) and (is_open or viewer.caller.is_administrator)

    places = {PERSONAL: viewer.gettext("No team (personal)")} | _editable_teams(viewer)
    return {
        place: name
        for place, name in places.items()
        if any(may_go(row, place) for row in sources.values())
    }


def name_of_place(viewer: Viewer, link: Link) -> str:
    """Return the name of a link's team, for a message that says where the link is."""
    names = (team.name for team in viewer.teams if team.id == link.team_id)
    return next(names, viewer.gettext("No team (personal)"))


async def possible_owners(app: Services, viewer: Viewer, link: Link) -> dict[str, str]:
    """Return the emails, by id, of the team members to whom the viewer may give a link."""
    if link.team_id is None or not manages(viewer.caller, link.team_id):
        return {}
    return {str(user.id): user.email for user in await app.directory.members_of(link.team_id)}


def typed_ownership(form: Form) -> dict[str, str]:
    """Return those of the fields `team` and `owner` that the form has and the viewer changed."""
    return form.changed_texts(*(name for name in OWNERSHIP_FIELDS if name in form))


async def ownership_changes(app: Services, viewer: Viewer, link: Link) -> dict[str, str]:
    """Return the `team` and the `owner` for an edit, as far as the viewer changed them."""
    changes = typed_ownership(viewer.form)
    if "team" in changes:
        require_known_place(viewer, changes["team"])
    if "owner" not in changes:
        return changes
    # An administrator may choose among all users, so they type an email instead.
    if viewer.caller.is_administrator:
        return changes | {"owner": await _id_of_user(app, viewer, changes["owner"].strip())}
    # The service would refuse this too, but in the API's terms.
    team_id = team_id_of(changes.get("team", PERSONAL)) or link.team_id
    if team_id is not None and manages(viewer.caller, link.team_id):
        members = await app.directory.members_of(team_id)
        if all(str(user.id) != changes["owner"] for user in members):
            raise invalid_field("owner", "must be a member of the chosen team")
    return changes


async def owners_to_filter_by(
    app: Services, viewer: Viewer, rows: Sequence[ShownLink], chosen: str
) -> dict[str, str]:
    """Return names by id: the viewer's, and those of the chosen team and of the links' owners."""
    caller, team = viewer.caller, viewer.chosen_team
    members = await app.directory.members_of(team.id) if team else []
    names = {str(user.id): user.email for user in members}
    names |= {str(row.link.owner_id): row.owner for row in rows if row.link.owner_id is not None}
    if chosen not in names and RECORD_ID.fullmatch(chosen):
        # Anyone can put an id into the address, so it must not reveal a stranger's email.
        known = await app.directory.owner_names([int(chosen)])
        names[chosen] = known[int(chosen)] if caller.may(Permission.USERS_READ) else f"#{chosen}"
    names.pop(str(caller.user_id), None)
    others = dict(sorted(names.items(), key=lambda each: each[1]))
    return {str(caller.user_id): caller.name} | others


async def _id_of_user(app: Services, viewer: Viewer, email: str) -> str:
    with contextlib.suppress(InvalidError):
        users = (await app.users.page(viewer.caller, Paging(1, ""), email)).items if email else []
        if users and users[0].enabled:
            return str(users[0].id)
    raise invalid_field("owner", "must be the email of a user who is enabled")


def _editable_teams(viewer: Viewer) -> dict[str, str]:
    scope = editable_scope(viewer.caller)
    teams = (team for team in viewer.teams if scope.is_everyone or team.id in scope.teams)
    return {str(team.id): team.name for team in teams}
