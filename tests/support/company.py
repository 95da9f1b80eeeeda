"""Two teams whose links are full of markers, and every kind of caller that a team can have.

The tests that walk all routes look for the markers in each response.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.support.clicks import import_clicks
from tests.support.staff import Holder

# The first three have no role but that in Sales. The next two have roles that list much.
USERS = ["manager", "editor", "viewer", "another team's member", "leaver"]
KEYS = ["team's key", "manager's read-only key"]
OUTSIDERS = USERS[3:]

# A marker is a team's word followed by one of these, as in `salestitle`.
PARTS = {"code", "target", "title", "tag", "referrer", "trashed", "name"}


@dataclass
class MarkedTeam:
    """A team with a link in use and a link in the trash."""

    word: str
    id: str
    link_id: str
    trashed_id: str
    member_id: str

    @property
    def code(self):
        return f"{self.word}code"

    @property
    def trashed_code(self):
        return f"{self.word}codegone"

    @property
    def tag(self):
        return f"{self.word}tag"

    def parts_in(self, response):
        """Return the parts whose markers are in a response, other than those that were sent."""
        request, marker = response.request, f"{self.word}({'|'.join(PARTS)})"
        sent = re.findall(marker, f"{request.url} {request.content}")
        return set(re.findall(marker, f"{response.headers.raw} {response.text}")) - set(sent)


# It names what does not exist, and another team's things must be answered like it.
NO_TEAM = MarkedTeam("nobodys", "999", "999999", "999998", "999")


@dataclass
class Company:
    sales: MarkedTeam
    people: MarkedTeam
    callers: dict[str, Holder]  # by the names in USERS and KEYS

    def hidden_from(self, kind):
        """Return the teams of which a caller must learn nothing."""
        if kind == "leaver":
            return [self.sales, self.people]
        return [self.sales if kind in OUTSIDERS else self.people]

    def leaks(self, kind, responses):
        """Return the requests whose responses hold a marker that the caller must not see."""
        return {
            f"{response.request.method} {response.request.url}": (team.word, parts)
            for response in responses
            for team in self.hidden_from(kind)
            if (parts := team.parts_in(response))
        }

    def filters(self):
        """Return query strings that ask a list for each team's links, in each way."""
        queries = ["", "deleted=true", "archived=true", "q=example", "sort=-clicks", "format=csv"]
        queries.append(f"owner={self.callers['leaver'].user['id']}")
        for team in (self.sales, self.people):
            queries += [f"team={team.id}", f"team={team.id}&deleted=true", f"tag={team.tag}"]
            queries += [f"code={team.code}", f"q=https://sho.rt/{team.code}"]
            queries.append(f"kind=link&subject_id={team.link_id}")
        return queries


async def found_company(admin, api, staff, team_with, clock):
    """Create the teams Sales and People. The leaver made all their links, and then left both."""
    manager, editor, viewer = [await staff.join() for _ in range(3)]
    widely = ("links:read", "links:write", "audit:read", "hot:write")
    other, leaver = [await staff.join_with(*widely) for _ in range(2)]
    sales = await team_with("salesname", manager=manager, editor=editor, viewer=viewer)
    people = await team_with("peoplename", manager=other)
    for team in (sales, people):
        await api.put(f"/teams/{team}/members/{leaver.user['id']}", json={"role": "manager"})
    # Each team's link began in the other team, which must lose its history too.
    marked = [
        await _add_links(api, leaver, clock, "sales", people, sales, viewer),
        await _add_links(api, leaver, clock, "people", sales, people, other),
    ]
    for team in (sales, people):
        (await api.delete(f"/teams/{team}/members/{leaver.user['id']}")).raise_for_status()
    admin.worker.run_inline()

    async def key_of(holder, **fields):
        fields |= {"name": "made", "user_id": holder.user["id"]}
        return Holder(api, (await api.post("/keys", json=fields)).raise_for_status().json())

    # An administrator's key has the most to give away, if its team does not limit it.
    team_key = await (await staff.join("admin")).make_key(team=sales)
    keys = [team_key, await key_of(manager, permissions=["links:read"])]
    callers = dict(zip(USERS + KEYS, [manager, editor, viewer, other, leaver, *keys], strict=True))
    return Company(*marked, callers)


async def _add_links(api, maker, clock, word, first_team, team, member):
    code, fields = f"{word}code", {"title": f"{word}title", "tags": [f"{word}tag"]}
    link = await maker.shorten(code, f"https://example.com/{word}target", team=first_team, **fields)
    gone = await maker.shorten(f"{code}gone", f"https://example.com/{word}trashed", team=team)
    time = datetime.fromtimestamp(clock(), UTC).isoformat()
    click = {"time": time, "referer": f"https://{word}referrer.example/"}
    await import_clicks(api, click | {"code": code}, click | {"code": gone["code"]})
    (await maker("PUT", f"/hot/{code}")).raise_for_status()
    (await maker("PATCH", f"/links/{code}", team=team)).raise_for_status()
    (await maker("DELETE", f"/links/{gone['code']}")).raise_for_status()
    return MarkedTeam(word, team, link["id"], gone["id"], member.user["id"])


async def state_of(api, team):
    """Return all that a caller could change about a team, as the operator sees it."""
    paths = [f"/{each}?team={team.id}" for each in ("links", "hot")]
    paths += [
        f"/links?team={team.id}&deleted=true",
        f"/teams/{team.id}",
        f"/teams/{team.id}/members",
    ]
    return [(await api.get(path)).raise_for_status().json() for path in paths]
