"""Turns an owner's email into a user's id, and the ids in a link into names for display.

A caller who may not list users, such as a team's manager, still learns the members of their teams.
"""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hopline.cli.output import Record, fetch_pages
from hopline.cli.team_names import team_names
from hopline.core.errors import ForbiddenError, HoplineError, NotFoundError
from hopline.core.text import fold

if TYPE_CHECKING:
    from hopline.cli.client import Api

_OWNERS_WITHOUT_ACCOUNT = {None: "operator", "0": "anonymous"}
# What a caller gets for a list that they may not read, or that an earlier release does not have.
_REFUSALS = (ForbiddenError.code, NotFoundError.code)


def find_owner_id(api: "Api", text: str) -> str:
    """Return the id of the user with this email, or raise `NotFoundError`. An id stays as it is."""
    if text.isdecimal():
        return text
    # An empty address would list everyone.
    users = _readable(api, "/users", {"email": text}) if text else []
    if users:
        return str(users[0]["id"])
    if users is not None:
        raise NotFoundError(f"no user has the email {text}")
    for team_id in team_names(api):
        for user_id, email in _members(api, team_id).items():
            if fold(email) == fold(text.strip()):
                return user_id
    raise NotFoundError(f"no member of your teams has the email {text}")


class LinkLabeller:
    """Names the teams and owners of links, and asks the API about each only once."""

    def __init__(self, api: "Api") -> None:
        self._api = api
        self._teams = {team["id"]: team["name"] for team in _readable(api, "/teams", {}) or []}
        self._members_of = functools.cache(functools.partial(_members, api))

    @property
    def has_teams(self) -> bool:
        """Whether the caller can see any team. If not, no output mentions teams."""
        return bool(self._teams)

    def labelled(self, links: Iterable[Record]) -> list[Record]:
        """Return the links with names as `team` and `owner`, or unchanged without any team."""
        if not self.has_teams:
            return list(links)
        return [
            link | {"team": self._teams.get(link["team"], link["team"]), "owner": self._owner(link)}
            for link in links
        ]

    def _owner(self, link: Record) -> str:
        if (owner_id := link["owner"]) in _OWNERS_WITHOUT_ACCOUNT:
            return _OWNERS_WITHOUT_ACCOUNT[owner_id]
        # A personal link is usually the caller's own, and they are a member of any of their teams.
        emails = self._users or self._members_of(link["team"] or next(iter(self._teams)))
        return emails.get(owner_id, f"#{owner_id}")

    @functools.cached_property
    def _users(self) -> dict[str, str]:
        return {user["id"]: user["email"] for user in _readable(self._api, "/users", {}) or []}


def _members(api: "Api", team_id: str) -> dict[str, str]:
    members = _readable(api, f"/teams/{team_id}/members", {}) or []
    return {member["user_id"]: member["email"] for member in members}


def _readable(api: "Api", path: str, query: dict[str, str]) -> list[Record] | None:
    """Return all records of a list, or None if the caller cannot read it."""
    try:
        return [record for page in fetch_pages(api, path, query) for record in page["items"]]
    except HoplineError as error:
        if error.code not in _REFUSALS:
            raise
        return None
