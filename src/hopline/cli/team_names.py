"""Turns the name of a team that a user types into its id, and a team's id back into its name."""

from typing import TYPE_CHECKING

from hopline.cli.output import fetch_pages
from hopline.core.errors import NotFoundError
from hopline.core.text import fold

if TYPE_CHECKING:
    from hopline.cli.client import Api

# In place of a team, the API takes this for the caller's own links outside any team.
PERSONAL = "personal"


def team_names(api: "Api") -> dict[str, str]:
    """Return the names of the teams that the caller may see, by their ids."""
    pages = fetch_pages(api, "/teams", {})
    return {team["id"]: team["name"] for page in pages for team in page["items"]}


def find_team_id(api: "Api", text: str) -> str:
    """Return the id of the team with this name, in any case, or else with this id.

    Raise `NotFoundError` if the caller can see no such team.
    """
    names, wanted = team_names(api), fold(text.strip())
    for team_id, name in names.items():
        if fold(name) == wanted:
            return team_id
    if wanted in names:
        return wanted
    raise NotFoundError(f"none of your teams has the name or id {text!r}; see `hopline team list`")


def team_parameter(api: "Api", text: str | None) -> str | None:
    """Return the API's `team` for the value of `--team`, which may be absent or `personal`."""
    if text is None:
        return None
    return PERSONAL if fold(text.strip()) == PERSONAL else find_team_id(api, text)
