"""The team switcher in the console's frame, and the page that finds one team among many.

The choice is kept in the address, as `?team=`, so that Back and a second tab work.
"""

from urllib.parse import parse_qs, urlsplit

from fastapi import APIRouter, Response

from hopline.accounts.models import Team
from hopline.auth.models import Permission
from hopline.core.text import fold
from hopline.links.access import PERSONAL
from hopline.web.rendering import local_path, with_query
from hopline.web.viewer import CurrentViewer, Viewer

# The pages that follow the choice.
TEAM_PAGES = ("/", "/links", "/tags", "/campaigns", "/analytics", "/hot", "/transfers")
TEAMS_IN_THE_FRAME = 8
TEAMS_ON_A_PAGE = 100

router = APIRouter(include_in_schema=False)


class TeamSwitcher:
    """Says what the switcher offers to a viewer, and where each choice leads."""

    def __init__(self, viewer: Viewer, page: str | None = None) -> None:
        """Set up the switcher for the `page` at this address, by default the present one."""
        self._viewer = viewer
        address = urlsplit(local_path(page or viewer.here))
        self._path, self._query = address.path, parse_qs(address.query)
        if self._path not in TEAM_PAGES:
            section = "/".join(self._path.split("/")[:2])
            self._path, self._query = section if section in TEAM_PAGES else "/links", {}
        elif "code" in self._query:
            self._query = {}  # The page is about one link, which the next team does not have.

    @property
    def has_personal_links(self) -> bool:
        return any(map(self._viewer.caller.may, (Permission.LINKS_READ, Permission.LINKS_WRITE)))

    @property
    def shortlist(self) -> list[Team]:
        """The teams that fit into the frame, by name: the chosen one, the viewer's own, others."""
        viewer, chosen = self._viewer, self._viewer.chosen_team
        ranked = sorted(
            viewer.teams, key=lambda team: (team is not chosen, team.id not in viewer.caller.teams)
        )
        return sorted(ranked[:TEAMS_IN_THE_FRAME], key=lambda team: fold(team.name))

    def path_for(self, team: int | str | None) -> str:
        """Return the page's address with another choice. Its other filters stay."""
        return with_query(self._path, **(self._query | {"team": team, "cursor": None}))

    def carried_to(self, path: str) -> str:
        """Return a menu item's address, with the choice if that is valid and the page takes it."""
        is_valid = self._viewer.chosen_team or self._viewer.team == PERSONAL
        return self._viewer.in_team(path) if is_valid and path in TEAM_PAGES else path


@router.get("/switch-team")
async def find_team(viewer: CurrentViewer, name: str = "", page: str = "/links") -> Response:
    """List the viewer's teams whose names contain a text, each with a way back to `page`."""
    wanted = fold(name.strip())
    found = [team for team in viewer.teams if wanted in fold(team.name)]
    # A team whose whole name was typed must be on the page, however many others contain that.
    found.sort(key=lambda team: fold(team.name) != wanted)
    return viewer.render(
        "switch_team.html",
        switcher=TeamSwitcher(viewer, page),
        name=name,
        found=found[:TEAMS_ON_A_PAGE],
        total=len(found),
    )
